"""Loads a spec from a file and overrides, and reports all of its mistakes at once."""

import copy
import glob
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tunelock.errors import InputError, nearest_word, suggest
from tunelock.home import home
from tunelock.spec.overrides import apply_override, parse_override
from tunelock.spec.problems import Problem, problems_of
from tunelock.spec.root import Spec
from tunelock.spec.stages import STAGE_PREFIX, chain_problems, in_stage, raw_stages, split_stages
from tunelock.spec.train import NEEDS_RUNNER, RECIPES, misplaced_keys
from tunelock.spec.yaml import Document, Location, read_yaml

Overrides = Sequence[str] | Mapping[str, Any]
Check = Callable[[dict[str, Any], Path], Iterable[Problem]]
"""Finds mistakes in a raw spec that only higher layers can know of."""

_PATH_KEY = re.compile(
    r"model|requirements|data|(data\.(train|eval|validation)|source|train\.inputs\.[^.]+)(\.path)?"
    r"|evaluate(\.suites\.[^.]+)?\.(data(\.path)?|base|baseline(\.model)?)"
)


@dataclass
class Draft:
    """A spec before validation: plain values, with the file and line that each came from."""

    values: dict[str, Any]
    folder: Path
    """The folder that its paths are relative to."""
    shown_as: str
    places: dict[Location, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    @classmethod
    def from_file(cls, path: Path, shown_as: str | None = None) -> "Draft":
        shown_as = shown_as or str(path)
        document = read_yaml(path, shown_as)
        if not isinstance(document.value, dict):
            raise InputError(
                f"{shown_as} is not a spec: it must be a mapping with keys such as 'name' and "
                "'train'.",
                "`tunelock init` writes an example.",
            )
        draft = cls(document.value, path.absolute().parent.resolve(), shown_as)
        draft._record_lines(document, shown_as)
        return draft

    @classmethod
    def from_values(cls, values: Mapping[str, Any], folder: Path, shown_as: str) -> "Draft":
        return cls(copy.deepcopy(dict(values)), folder, shown_as)

    def override(self, overrides: Overrides, flag: str = "--set") -> None:
        """Apply `--set` overrides. Errors in their values then name `flag` in place of a line."""
        pairs = (
            overrides.items() if isinstance(overrides, Mapping) else map(parse_override, overrides)
        )
        for key, value in pairs:
            at = apply_override(self.values, key, self._resolve_paths(key, value))
            if not isinstance(value, Mapping):
                self.places = {old: p for old, p in self.places.items() if old[: len(at)] != at}
            for depth in range(1, len(at)):
                self.places.setdefault(at[:depth], flag)
            self.places[at] = flag

    def add_user_config(self) -> None:
        """Add the targets and endpoints of the user's config file. The spec's own keys win."""
        path = home() / "config.yaml"
        if not path.is_file():
            return
        document = read_yaml(path, str(path))
        config = document.value or {}
        if not isinstance(config, dict) or not all(
            key in ("targets", "endpoints") and isinstance(shared or {}, dict)
            for key, shared in config.items()
        ):
            raise InputError(f"{path} may hold only 'targets' and 'endpoints', each by name.")
        for key, shared in config.items():
            own = self.values.get(key) or {}
            if shared and isinstance(own, dict):
                self.values[key] = own | {
                    name: _merged(key, each, own.get(name, {})) for name, each in shared.items()
                }
        self._record_lines(document, str(path))

    def validate(self, check: Check | None = None) -> Spec:
        """Return the validated spec, or raise one error that lists every mistake."""
        spec, found = self._check_stages(check) if raw_stages(self.values) else self._check(check)
        if problems := list(dict.fromkeys([*self.problems, *found])):
            raise InputError(self._format_problems(problems))
        assert spec is not None
        return spec

    def _check(self, check: Check | None) -> tuple[Spec | None, list[Problem]]:
        spec, problems = None, [*_across_sections(self.values)]
        try:
            spec = Spec.model_validate(self.values)
        except ValidationError as error:
            problems += map(self._with_own_keys, problems_of(error, Spec))
        return spec, [*problems, *(check(self.values, self.folder) if check else ())]

    def _check_stages(self, check: Check | None) -> tuple[Spec | None, list[Problem]]:
        """Check each stage as the ordinary spec that it stands for, and then what joins them."""
        spec, problems = None, [*chain_problems(self.values)]
        joined = {problem.at for problem in problems}
        for index, values in enumerate(split_stages(self.values)):
            _, found = Draft(values, self.folder, self.shown_as)._check(check)
            problems += (in_stage(p, self.values, index) for p in found if p.at not in joined)
        try:
            spec = Spec.model_validate(self.values)
        except ValidationError as error:
            seen = {problem.at for problem in problems}
            problems += (_in_chain(p) for p in problems_of(error, Spec) if p.at not in seen)
        return spec, problems

    def _with_own_keys(self, problem: Problem) -> Problem:
        """Point an unknown key to the option of that name that the spec already sets."""
        for name in ("args", "lora") if problem.is_unknown_key else ():
            if (key := problem.at[-1]) in section(self.values, "train", name):
                return Problem(problem.at, f"unknown key. Did you mean 'train.{name}.{key}'?")
        return problem

    def _resolve_paths(self, key: str, value: Any) -> Any:
        """Resolve a path from the working directory, if it does not exist beside the spec."""
        if isinstance(value, Mapping):
            return {
                name: self._resolve_paths(f"{key}.{name}", item) for name, item in value.items()
            }
        if not (isinstance(value, str) and _PATH_KEY.fullmatch(STAGE_PREFIX.sub("", key))):
            return value
        if not _exists(self.folder, value) and _exists(Path.cwd(), value):
            return str(Path.cwd() / value)
        return value

    def _record_lines(self, document: Document, shown_as: str) -> None:
        for at, line in document.lines.items():
            self.places.setdefault(at, f"{shown_as}:{line}")
        self.problems += [
            Problem(at, f"is given again on line {line}. Keep one.")
            for at, line in document.duplicates
        ]

    def _format_problems(self, problems: list[Problem]) -> str:
        placed = sorted(((self._place(problem.at), problem) for problem in problems), key=_by_line)
        lines = [
            f"{place}: {'.'.join(map(str, problem.at))}: {problem.message}"
            for place, problem in placed
        ]
        if len(lines) == 1:
            return lines[0]
        return "\n  ".join([f"The spec has {len(lines)} mistakes:", *lines])

    def _place(self, at: Location) -> str:
        while at and at not in self.places:
            at = at[:-1]
        return self.places.get(at, self.shown_as)


def _merged(key: str, shared: Any, own: Any) -> Any:
    """Return a target or an endpoint of the user's config file, under the spec's own keys."""
    if not (isinstance(shared, dict) and isinstance(own, dict)):
        return own or shared
    # The user's key and price are for their server, and not for one that a spec names.
    is_elsewhere = key == "endpoints" and own.get("url", shared.get("url")) != shared.get("url")
    return own if is_elsewhere else shared | own


def _in_chain(problem: Problem) -> Problem:
    if problem.is_unknown_key and len(problem.at) == 3 and problem.at[-1] in Spec.model_fields:
        return Problem(problem.at, "is not set for one stage. Move it to the top level.")
    return problem


def _exists(folder: Path, pattern: str) -> bool:
    # Unlike Path.glob, this takes an absolute pattern.
    matches = glob.iglob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    return os.path.lexists(folder / pattern) or next(matches, None) is not None


def _by_line(placed: tuple[str, Problem]) -> tuple[str, int]:
    file, _, line = placed[0].rpartition(":")
    return (file, int(line)) if line.isdecimal() else (placed[0], 0)


def section(values: Any, *keys: str) -> dict[str, Any]:
    """Return a mapping inside a raw spec, or an empty one if it is absent or malformed."""
    for key in keys:
        values = values.get(key) if isinstance(values, dict) else None
    return values if isinstance(values, dict) else {}


def _has_own_rows(values: dict[str, Any]) -> bool:
    """Return whether the evaluation of a raw spec brings rows: its `data`, or a benchmark."""
    main, suites = section(values, "evaluate"), section(values, "evaluate", "suites")
    benchmarks = (section(suites, name).get("benchmark") for name in suites)
    return bool(main.get("data") or main.get("benchmark") or any(benchmarks))


def _across_sections(values: dict[str, Any]) -> Iterable[Problem]:
    train = section(values, "train")
    target = values.get("target", "local")
    image = section(values, "targets", str(target)).get("image") or values.get("image", "stock")
    is_image_alone = image != "stock" and not values.get("source") and not train.get("entry")
    for key, message in sorted(misplaced_keys(train, is_image_alone).items()):
        yield Problem(("train", key), f"{message}.")
    method = str(train.get("method", "sft")).lower()
    if method == "script" and is_image_alone:
        for key in ("model", "backup"):
            if values.get(key):
                yield Problem((key,), f"{NEEDS_RUNNER}.")
    if method in RECIPES:
        for key, example in (("model", "owner/name"), ("data", "{train: train.jsonl}")):
            only_evaluates = key == "data" and not train and _has_own_rows(values)
            if values.get(key) is None and not only_evaluates:
                yield Problem((key,), f"is missing. {method} needs it, like '{key}: {example}'.")
    known = {"local", *section(values, "targets")}
    nightly = section(values, "smoke").get("targets")
    named: list[tuple[Location, Any]] = [(("target",), target)]
    named += [(("evaluate", "target"), section(values, "evaluate").get("target"))]
    named += [
        (("smoke", "targets"), n) for n in (nightly if isinstance(nightly, list) else [nightly])
    ]
    for at, name in named:
        if isinstance(name, str) and name not in known:
            hint = suggest(name, known)
            if len(known) == 1 and not nearest_word(name, known):
                hint = f"Add it, like 'targets: {{{name}: {{backend: sagemaker}}}}'."
            yield Problem(at, f"'{name}' is not under 'targets'. {hint}")
