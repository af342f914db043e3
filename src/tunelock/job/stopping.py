"""Stops a job on request, or early enough to save before a time limit.

The limit is `recovery.max_minutes`, the platform's own, or the time that a budget pays for.
"""

from __future__ import annotations

import math
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from tunelock.job.description import Job
from tunelock.job.failures import JobFailed
from tunelock.job.retry import retry_transient
from tunelock.store import Store
from tunelock.store.records import read_record, write_record

LIMIT_VARIABLE = "TUNELOCK_TIME_LIMIT"
"""The seconds that the job may take."""
START_VARIABLE = "TUNELOCK_STARTED_AT"
"""The Unix time from which the platform counts them."""
FIRST_START = "first"
"""As that time, it means the job's first start, however often the platform starts it again."""
OUT_OF_BUDGET = "Job timeout: it used up the time that the budget gave it"
STORE_REFUSED = "the store has refused the job"

_UPLOAD_SECONDS = 120
_LARGEST_SHARE = 0.25


class JobStopped(Exception):
    """A signal or a stop record has asked the job to stop."""


class StopFlag:
    """Says whether a stop was requested. A signal handler sets it, so it takes no lock."""

    def __init__(self) -> None:
        self.raised = False
        self.at_limit = False
        """Whether a time limit has asked for it, on this node or on another."""

    def set(self) -> None:
        self.raised = True

    def check(self) -> None:
        """Raise `JobStopped` if a stop was requested."""
        if self.raised:
            raise JobStopped

    def sleep(self, seconds: float) -> None:
        """Sleep, but raise `JobStopped` as soon as a stop is requested."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self.raised:
            time.sleep(0.05)
        self.check()


def _stop_margin(limit: float, stop_seconds: float) -> float:
    """Return how long before its limit a job begins to stop."""
    return min(stop_seconds + _UPLOAD_SECONDS, limit * _LARGEST_SHARE)


def out_of_budget() -> JobFailed:
    """Return the failure of a job that used up the time that its budget paid for."""
    return JobFailed.over_budget(OUT_OF_BUDGET)


def machine_started_at(claimed_at: float) -> float:
    """Return the earliest time from which SageMaker can have billed: the boot or the claim.

    SageMaker bills for the image's download too, and does not tell a job when that began.
    """
    with suppress(OSError, ValueError, IndexError):
        booted = time.time() - float(Path("/proc/uptime").read_text().split()[0])
        return min(max(booted, claimed_at), time.time())
    return time.time()


class TimeLimit:
    """Sets the stop flag shortly before the job's nearest time limit."""

    def __init__(self, stop: StopFlag) -> None:
        self.stop = stop
        self._seconds = float(os.environ.pop(LIMIT_VARIABLE, 0))
        start = os.environ.pop(START_VARIABLE, time.time())
        self._spans_restarts = start == FIRST_START
        self._started_at = time.time() if self._spans_restarts else float(start)
        self._owner = "platform"
        """Whose limit is the nearest: the `platform`'s, the `budget`'s or the `spec`'s."""

    def arm(self, job: Job, billed_since: float | None = None) -> None:
        """Start the timer. A budget's limit counts from `billed_since`, if that is given."""
        due = math.inf
        since = billed_since if billed_since and self._spans_restarts else self._started_at
        if job.time_limit and job.time_limit <= (self._seconds or math.inf):
            self._seconds, since, self._owner = job.time_limit, billed_since or since, "budget"
        if self._seconds:
            due = since + self._seconds - _stop_margin(self._seconds, job.recovery["stop_seconds"])
        own = 60 * (job.recovery.get("max_minutes") or math.inf)
        if self._started_at + own < due:
            due, self._seconds, self._owner = self._started_at + own, own, "spec"
        if due == math.inf:
            return
        left = due - time.time()
        signal.signal(signal.SIGALRM, lambda *_: self._on_limit())
        if left > 0:
            signal.setitimer(signal.ITIMER_REAL, left)
        else:
            self._on_limit()

    def record_timeout(self, store: Store, job: Job) -> None:
        """Record a stop at the limit as a failure: replacing the job would multiply the limit.

        `timed_out` marks the platform's own limit, after which some backends go on.
        """

        def rewrite() -> None:
            result = read_record(store, job.paths.result) or {}
            if result.get("status") == "stopped" and store.read(job.paths.stop) is None:
                reason = f"Job timeout: it was stopped to keep its limit of {self._seconds:g} s"
                is_budget = self._owner == "budget"
                failure = out_of_budget() if is_budget else JobFailed.from_reason(reason)
                result.update(failure.to_json(), status="failed")
                if self._owner == "platform":
                    result["timed_out"] = True
                write_record(store, job.paths.result, result)

        if self.stop.at_limit:
            retry_transient(rewrite, job.recovery["outage_seconds"], print)

    def _on_limit(self) -> None:
        self.stop.at_limit = True
        self.stop.set()
