"""The result of one preflight check."""

from dataclasses import dataclass
from typing import Literal

FindingState = Literal["ok", "warning", "failed", "could_not_check", "skipped"]

TRY_A_SHORT_RUN = "Try a short run first, with train.args.max_steps: 2."
"""The remedy where only a real job can tell."""


@dataclass(frozen=True)
class Finding:
    """A check's result. Only `failed` blocks a job, and what could not be checked is never `ok`."""

    check: str
    """The name that `--skip-check` takes."""
    state: FindingState
    """How the check went."""
    message: str
    """What it found."""
    remedy: str = ""
    """What to do about it. Every finding that is not `ok` has one."""
