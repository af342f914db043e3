"""Adds the libraries that a job needs, and an image may lack, to its requirements."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from tunelock.job import clients
from tunelock.job.description import Job
from tunelock.matching import NEED_MATH_VERIFY

RUNNER_NEEDS = tuple(map(clients.requirement, clients.OLDEST))
TESTED = {
    "transformers": "5.27.1",
    "trl": "1.20.0",
    "peft": "0.22.0",
    "accelerate": "1.16.0",
    "datasets": "5.2.0",
}
"""The versions of constraints.txt. torch is left to the image, whose build suits its CUDA."""
TORCH = "torch>=2.8"
"""For a machine that may have none. It is a floor, so that the machine's own build stays."""
MATH_VERIFY = "math-verify"
_TESTED_MATH_VERIFY = "0.9.0"
_OPENAI = "openai>=3.76,<4"

_NAME = re.compile(r"^\s*([A-Za-z0-9][\w.-]*)|#egg=([\w.-]+)", re.MULTILINE)


def with_training_libraries(requirements: str, *, torch: bool = False) -> str:
    """Add what the recipes import, at the tested versions unless the user has chosen any."""
    named = _named(requirements)
    # One library at another version may rule out the tested versions of the rest.
    is_free = named.isdisjoint(TESTED)
    added = [f"{name}=={TESTED[name]}" if is_free else name for name in TESTED if name not in named]
    added += [TORCH] if torch and "torch" not in named else []
    return "".join(f"{line}\n" for line in (*requirements.splitlines(), *added))


def optional_libraries(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the libraries that a recipe's `train` settings call for, each with its key."""
    return {
        **({"bitsandbytes": "train.quantize"} if settings.get("quantize") else {}),
        **({"deepspeed": "train.sharding"} if settings.get("sharding") == "zero3" else {}),
    }


def rewards_of(job: Job) -> list[str]:
    """Return the names of the rewards that a job computes, in training or in evaluation."""
    settings = [job.config, *job.config.get("sets", [])]
    return [reward["name"] for each in settings for reward in each.get("rewards") or []]


def reward_libraries(rewards: Iterable[str], requirements: str, *, pinned: bool) -> list[str]:
    """Return the lines to add to `requirements` for what these built-in rewards import."""
    names, lines = {*rewards}, {}
    if not names.isdisjoint(NEED_MATH_VERIFY):
        lines[MATH_VERIFY] = f"{MATH_VERIFY}=={_TESTED_MATH_VERIFY}" if pinned else MATH_VERIFY
    if "judge" in names:
        # It keeps its replies in the store, which may be on S3.
        lines |= {"openai": _OPENAI, "boto3": clients.requirement("boto3")}
    return [line for name, line in lines.items() if name not in _named(requirements)]


def benchmark_libraries(job: Job) -> list[str]:
    """Return the line for lm-eval, at the version that tried the job's benchmarks."""
    sets = job.config.get("sets", [])
    versions = {each["benchmark"]["version"] for each in sets if "benchmark" in each}
    return [f"lm-eval[ifeval]=={version}" for version in sorted(versions)]


def _named(requirements: str) -> set[str]:
    return {(name or egg).lower().replace("_", "-") for name, egg in _NAME.findall(requirements)}
