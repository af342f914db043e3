"""The exception for a job's failure, which carries its reason and diagnosis."""

from __future__ import annotations

import re
import signal
from dataclasses import asdict
from typing import Any

from tunelock.errors import (
    AccessDeniedError,
    DamagedError,
    InputError,
    NotFoundError,
    OverBudgetError,
    PaymentRequiredError,
    StorageFullError,
    TransientError,
)
from tunelock.job.diagnosis import Diagnosis, diagnose

OUT_OF_TOKENS = "its judge used up the share that the budget gave it"

# A recipe prints its own errors in one such line, which holds the cause and the remedy.
_RECIPES_ERROR = re.compile(r"^tunelock\.errors\.\w+: (.+)", re.MULTILINE)
# tunelock's own errors hold their remedy, so the advice is short. The first match wins.
_FIX = "Fix this, and run it again."
_DIAGNOSIS_BY_ERROR = (
    (TransientError, "network", True, "Run it again once that has passed."),
    (DamagedError, "missing_artifact", True, "Run the spec again: what is missing is stored anew."),
    (PaymentRequiredError, "quota", False, _FIX),
    (StorageFullError, "disk_full", False, _FIX),
    (AccessDeniedError, "auth", False, _FIX),
    (NotFoundError, "missing_artifact", False, _FIX),
    (InputError, "bad_config", False, _FIX),
)


class JobFailed(Exception):
    """A failure of the job. Its fields are stored in the job's result."""

    def __init__(self, reason: str, diagnosis: Diagnosis, exit_code: int | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.diagnosis = diagnosis
        self.exit_code = exit_code

    def to_json(self) -> dict[str, Any]:
        diagnosis = asdict(self.diagnosis)
        return {"reason": self.reason, "diagnosis": diagnosis, "exit_code": self.exit_code}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> JobFailed:
        return cls(record["reason"], Diagnosis(**record["diagnosis"]), record["exit_code"])

    @classmethod
    def from_reason(cls, reason: str, log: str = "", exit_code: int | None = None) -> JobFailed:
        """Return a failure that the runner noticed itself, such as a hang."""
        return cls(reason, diagnose(log, exit_code, reason), exit_code)

    @classmethod
    def over_budget(cls, reason: str, exit_code: int | None = None) -> JobFailed:
        """Return the failure of a job that has used up the time or tokens that a budget gave it."""
        advice = "It continues from its newest checkpoint once the budget allows."
        return cls(reason, Diagnosis("budget", False, [reason], advice), exit_code)

    @classmethod
    def from_exit(cls, what: str, log: str, exit_code: int) -> JobFailed:
        """Return the failure of a command that exited with an error, diagnosed from its log."""
        if f"tunelock.errors.{OverBudgetError.__name__}: " in log:
            return cls.over_budget(OUT_OF_TOKENS, exit_code)
        how = f"exited with code {exit_code}"
        if -exit_code in signal.Signals.__members__.values():
            how = f"was killed by {signal.Signals(-exit_code).name}"
        if printed := _RECIPES_ERROR.search(log):
            how += f": {printed[1].rstrip('.')}"
        return cls(f"{what} {how}", diagnose(log, exit_code), exit_code)

    @classmethod
    def from_error(cls, error: Exception) -> JobFailed:
        """Return the failure for an exception that was raised outside the program."""
        reason = str(error).rstrip(".")
        for kind, cause, retry, advice in _DIAGNOSIS_BY_ERROR:
            if isinstance(error, kind):
                return cls(reason, Diagnosis(cause, retry, [reason], advice))
        return cls(reason, diagnose(f"{type(error).__name__}: {error}", 1))
