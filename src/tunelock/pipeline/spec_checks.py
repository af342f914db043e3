"""Finds the mistakes in a spec that its schema cannot: in targets, names and secrets."""

import os
import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tunelock.backends import backend_class
from tunelock.errors import InputError, suggest
from tunelock.evaluation.metrics import JUDGE
from tunelock.evaluation.spec_problems import evaluation_problems, unknown_metrics
from tunelock.evaluation.suites import declared_suites
from tunelock.job.placeholders import PLACEHOLDER
from tunelock.matching import BUILT_IN_REWARDS
from tunelock.runs.endpoints import reward_judge
from tunelock.secret_detection import find_in_settings, token_variables
from tunelock.spec.loading import section
from tunelock.spec.problems import Problem, problems_of
from tunelock.spec.root import Spec, Target
from tunelock.spec.yaml import Location

_SHORTEST_SECRET = 8
# These refuse a secret as they are read, each with a remedy of its own.
_CHECK_THEMSELVES = re.compile(
    r"(source(\.path|\.git)?|(notify|secrets)(\..*)?|.*\.build_args\..*)"
)


def check_spec(
    values: dict[str, Any], folder: Path, stored: dict[str, Any] | None = None
) -> Iterator[Problem]:
    """Check a raw spec, so that these mistakes are reported together with all others.

    `stored` is the spec of the run that is being continued. Refusing a secret that is in the store
    already would only lock the user out of that run.
    """
    yield from _targets(values)
    yield from _names(values)
    yield from unknown_metrics(values)
    yield from _placeholders(values)
    yield from _secret_placeholders(values)
    texts, stored_texts = dict(_texts(values, ())), dict(_texts(stored, ()))
    for at, kind in dict(_secret_values(values)).items():
        if at not in stored_texts or stored_texts[at] != texts.get(at):
            what = at[-1] if isinstance(at[-1], str) else "this"
            message = f"{what} looks like a secret ({kind}), and a spec is stored."
            yield Problem(at, f"{message} {_remedy(at)}")
    try:
        spec = Spec.model_validate(values)
    except ValidationError:
        return
    yield from evaluation_problems(spec)
    yield from _endpoints(spec)
    if spec.model == f"run:{spec.name}":
        yield Problem(
            ("model",),
            f"'{spec.model}' would train on its own last result each time. Give a run's id.",
        )


def _targets(values: dict[str, Any]) -> Iterator[Problem]:
    chosen = values.get("target", "local")
    for name in section(values, "targets"):
        target = section(values, "targets", name)
        try:
            backend = backend_class(str(target.get("backend", "local")))
        except InputError as error:
            # A shared spec may name a backend that only a colleague has installed.
            if name == chosen:
                yield Problem(("targets", name, "backend"), str(error))
            continue
        if target and "backend" not in target and name != "local" and "store" not in target:
            yield Problem(
                ("targets", name, "backend"), "is missing. Add it, like 'backend: local'."
            )
        options = {key: value for key, value in target.items() if key not in Target.model_fields}
        known = [*Target.model_fields, *backend.Options.model_fields]
        for key in [key for key in options if key not in known]:
            yield Problem(("targets", name, key), f"unknown key. {suggest(key, known)}")
            del options[key]
        try:
            backend.Options.model_validate(options)
        except ValidationError as error:
            yield from problems_of(error, backend.Options, ("targets", name))


def _names(values: dict[str, Any]) -> Iterator[Problem]:
    train = section(values, "train")
    rewards = train.get("rewards")
    for index, reward in enumerate(rewards if isinstance(rewards, list) else [rewards]):
        name = reward.get("name") if isinstance(reward, dict) else reward
        if isinstance(name, str) and name not in BUILT_IN_REWARDS and ".py:" not in name:
            hint = f"{suggest(name, BUILT_IN_REWARDS)} Name your own like rewards.py:my_reward."
            yield Problem(("train", "rewards", index), f"'{name}' is not built in. {hint}")


def _endpoints(spec: Spec) -> Iterator[Problem]:
    named: dict[Location, object] = {("data", "teacher"): spec.data and spec.data.teacher}
    for suite in declared_suites(spec):
        own = spec.evaluate.suites.get(suite.name, spec.evaluate)
        named[*suite.location, "baseline"] = own.baseline and own.baseline.endpoint
        named[*suite.location, "judge"] = own.judge and own.judge.endpoint
    judged: list[Location] = [
        ("train", "rewards", i) for i, r in enumerate(spec.train.rewards) if r.name == JUDGE
    ]
    for place in judged[1:]:
        yield Problem(place, "is a second judge. Keep one, with all that counts in its rubric.")
    try:
        named |= dict.fromkeys(judged[:1], (judge := reward_judge(spec)) and judge.endpoint)
    except ValidationError:
        usage = "Add 'evaluate.judge', or give it 'args: {endpoint: NAME, rubric: TEXT}' alone."
        yield Problem(judged[0], f"needs a judge. {usage}")
    for place, name in named.items():
        if name is not None and name not in spec.endpoints:
            example = f"Add it, like 'endpoints: {{{name}: {{url: URL, model: MODEL}}}}'."
            hint = suggest(str(name), spec.endpoints) or example
            yield Problem(place, f"'{name}' is not under 'endpoints'. {hint}")
    if spec.data and spec.data.teacher and spec.train.method not in ("sft", "grpo"):
        yield Problem(("data", "teacher"), "answers the rows of sft and grpo alone. Remove it.")


def _placeholders(values: dict[str, Any]) -> Iterator[Problem]:
    known = ["output_dir", "checkpoint_dir", "data_dir", "run_id", "tracker_run_id"]
    known += ["model_dir"] if values.get("model") else []
    known += [f"inputs.{name}" for name in section(values, "train", "inputs")]
    for key in ("args", "extra_args", "env"):
        for at, text in _texts(section(values, "train").get(key), ("train", key)):
            for name in PLACEHOLDER.findall(text):
                # Other braces are the program's own, such as a prompt's {question} or {output}.
                is_typo = "_" in name and get_close_matches(name, known, cutoff=0.88)
                if name not in known and (
                    is_typo or name.startswith("inputs.") or name == "model_dir"
                ):
                    yield Problem(at, f"{{{name}}} stands for nothing here. {suggest(name, known)}")


def _secret_placeholders(values: dict[str, Any]) -> Iterator[Problem]:
    declared = [name for _, name in _texts(values.get("secrets"), ())]
    is_script = str(section(values, "train").get("method")).lower() == "script"
    filled_in = [("train", key) for key in ("env", *(("args", "extra_args") if is_script else ()))]
    for at, text in _texts(values, ()):
        for name in re.findall(r"\{secrets\.([\w.-]+)\}", text):
            if at[:2] not in filled_in:
                yield Problem(
                    at,
                    f"{{secrets.{name}}} works only in a script's arguments and in train.env. "
                    f"Each name under 'secrets' is also a variable of the job: read ${name}.",
                )
            elif name not in declared:
                yield Problem(at, f"{name} is not under 'secrets'. Add 'secrets: [{name}]'.")


def _secret_values(values: dict[str, Any]) -> Iterator[tuple[Location, str]]:
    """Yield where a spec holds a secret, and what kind."""
    for found in find_in_settings(values):
        if not _CHECK_THEMSELVES.fullmatch(".".join(map(str, found.path))):
            yield found.path, found.kind
    keys = [
        section(values, "endpoints", name).get("secret") for name in section(values, "endpoints")
    ]
    declared = (
        name for _, name in _texts([values.get("secrets"), keys], ()) if name.isidentifier()
    )
    for name in sorted({"HF_TOKEN", *declared, *token_variables(os.environ)}):
        if len(secret := os.environ.get(name, "")) >= _SHORTEST_SECRET:
            held = (at for at, text in _texts(values, ()) if secret in text)
            yield from ((at, f"the value of {name}") for at in held)


def _remedy(at: Location) -> str:
    declare = "Export it as a variable, add the variable's NAME to 'secrets'"
    if at[0] == "endpoints":
        return "Export it as a variable, and give the variable's NAME as the endpoint's 'secret'."
    if at[:2] == ("train", "setup"):
        return f"{declare}, and write $NAME here."
    if at[:2] == ("train", "env") or at[-2:-1] == ("environment",):
        return f"Export it in your shell, and write 'secrets: [{at[-1]}]' in its place."
    if at[:2] in (("train", "args"), ("train", "extra_args")):
        return (
            f"{declare}, and have the program read that. "
            'A script that needs it as an argument can be given "{secrets.NAME}".'
        )
    return "Take it out. A job gets a secret as a variable whose name is under 'secrets'."


def _texts(value: Any, at: Location) -> Iterator[tuple[Location, str]]:
    if isinstance(value, str):
        yield at, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, (*at, key))
