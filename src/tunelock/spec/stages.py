"""The `stages` section, and the ordinary spec that each stage stands for."""

import copy
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import field_validator

from tunelock.spec.data import DataSection
from tunelock.spec.evaluate import Evaluate
from tunelock.spec.fields import Section, Text
from tunelock.spec.image import ImageField
from tunelock.spec.problems import Problem
from tunelock.spec.source import SourceSection
from tunelock.spec.train import Train

STAGE_PREFIX = re.compile(r"^stages\.[^.]+\.")
"""What precedes a stage's own keys in a dotted key."""

_LONGEST_RUN_NAME = 64
_IN_STAGES_ONLY = ("data", "train")
_FOR_THE_LAST = ("evaluate", "publish", "export")


class Stage(Section):
    """One training of a chain. It starts from the model of the stage before it."""

    name: Text
    """The stage's name in its run ids and in `--set`: up to 20 letters, digits, `_` and `-`."""
    data: DataSection | None = None
    """The stage's rows."""
    train: Train | None = None
    """How the stage trains. To share settings among stages, use a YAML anchor."""
    evaluate: Evaluate | None = None
    """Compares the stage with the model that it starts from.

    A failed gate stops the chain, with exit code 3. The last stage has either this or the top-level
    `evaluate`.
    """
    target: Text | None = None
    """Replaces the spec's `target`, unless `--target` is given.

    Stages may have different stores.
    """
    source: SourceSection | None = None
    """Replaces the spec's `source`."""
    image: ImageField | None = None
    """Replaces the spec's `image`."""
    requirements: Text | None = None
    """Replaces the spec's `requirements`."""

    @field_validator("name")
    @classmethod
    def _usable_in_keys(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z][\w-]{0,19}", name, re.ASCII):
            raise ValueError(
                f"{name!r} cannot name a stage. Use up to 20 letters, digits, '_' and '-', "
                "starting with a letter"
            )
        return name


def stage_run_name(spec: str, stage: str) -> str:
    """Return the name of the runs of a stage that is not the last."""
    return f"{spec[: _LONGEST_RUN_NAME - len(stage) - 1]}-{stage}"


def raw_stages(values: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the stages of a raw spec. One that is malformed is empty."""
    stages = values.get("stages")
    return [s if isinstance(s, dict) else {} for s in stages] if isinstance(stages, list) else []


def split_stages(values: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield each stage of a raw spec as a raw spec of its own, still with the spec's `model`."""
    stages = raw_stages(values)
    for index, stage in enumerate(stages):
        is_last = index == len(stages) - 1
        left_out = ("stages", *_IN_STAGES_ONLY, *(() if is_last else _FOR_THE_LAST))
        spec = {key: value for key, value in values.items() if key not in left_out}
        spec |= _own_sections(stage)
        if not is_last and "name" in spec:
            spec["name"] = stage_run_name(str(spec["name"]), str(stage.get("name")))
        if not is_last and (judge := _rewarding_judge(values, stage)):
            spec["evaluate"] = {"judge": judge, **spec.get("evaluate", {})}
        yield copy.deepcopy(spec)


def in_stage(problem: Problem, values: dict[str, Any], index: int) -> Problem:
    """Return a mistake in a stage's own spec, at the key under which the user has written it."""
    is_own = problem.at[0] in (*_IN_STAGES_ONLY, *_own_sections(raw_stages(values)[index]))
    return replace(problem, at=("stages", index, *problem.at)) if is_own else problem


def chain_problems(values: dict[str, Any]) -> Iterator[Problem]:
    """Yield the mistakes in how a raw spec's stages and its top level fit together."""
    stages = raw_stages(values)
    names = [stage.get("name") for stage in stages]
    for key in _IN_STAGES_ONLY:
        if values.get(key) is not None:
            yield Problem((key,), f"belongs in a stage. Write it like stages.{names[-1]}.{key}.")
    if values.get("model") is None:
        yield Problem(("model",), "is missing. The first stage starts from it.")
    for index, name in enumerate(names):
        if name is not None and name in names[:index]:
            yield Problem(("stages", index, "name"), f"'{name}' is taken. Choose another.")
    if stages[-1].get("evaluate") is not None and values.get("evaluate") is not None:
        yield Problem(
            ("stages", len(stages) - 1, "evaluate"),
            "the top-level 'evaluate' is the last stage's too. Make this one of its 'suites'.",
        )


def _rewarding_judge(values: dict[str, Any], stage: dict[str, Any]) -> Any:
    """Return the top-level `evaluate.judge`, if the stage's GRPO has the reward `judge`."""
    train, shared, own = stage.get("train"), values.get("evaluate"), stage.get("evaluate", {})
    if not (isinstance(train, dict) and isinstance(shared, dict) and isinstance(own or {}, dict)):
        return None
    rewards = train.get("rewards")
    for reward in rewards if isinstance(rewards, list) else [rewards]:
        if (reward.get("name") if isinstance(reward, dict) else reward) == "judge":
            return shared.get("judge")
    return None


def _own_sections(stage: dict[str, Any]) -> dict[str, Any]:
    own = Stage.model_fields.keys() - {"name"}
    return {key: value for key, value in stage.items() if key in own and value is not None}
