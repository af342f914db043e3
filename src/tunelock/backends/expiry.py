"""Finds credentials that would expire before a job ends. A job cannot renew what it is given."""

import math
import os
import time
from collections.abc import Iterator
from datetime import datetime

from tunelock.findings import Finding
from tunelock.job.description import Job
from tunelock.words import duration

AWS_SESSION = "AWS_SESSION_TOKEN"

_CHECK = "expiry"
_AWS_EXPIRY = "AWS_CREDENTIAL_EXPIRATION"
"""`aws configure export-credentials` sets this beside temporary keys."""


def check_lasts(
    job: Job, what: str, expires_at: float, remedy: str, timeout: int | None = None
) -> Finding:
    """Compare a credential's expiry with the job's time limit. `timeout` is the target's own."""
    own = 60 * (job.recovery.get("max_minutes") or 0)
    limit = min(filter(None, (timeout, job.time_limit, own)), default=math.inf)
    left = expires_at - time.time()
    if left <= 0:
        return Finding(_CHECK, "failed", f"{what} has expired.", f"{remedy}.")
    expires = f"{what} expires in {duration(left)}"
    if left >= limit:
        return Finding(_CHECK, "ok", f"{expires}, after the job's time limit.")
    key = "the target's time limit" if timeout else "'recovery.max_minutes'"
    runs = "has no time limit" if limit == math.inf else f"may run for {duration(limit)}"
    return Finding(
        _CHECK,
        "warning" if limit == math.inf else "failed",
        f"{expires}, and the job {runs}. It could then store nothing more.",
        f"{remedy}, or end the job sooner with {key}.",
    )


def check_aws_keys(job: Job, timeout: int | None = None) -> Iterator[Finding]:
    """Check this shell's temporary AWS keys, for a job that reaches its store with them."""
    if not job.store.startswith("s3://"):
        return
    try:
        expires_at = datetime.fromisoformat(os.environ[_AWS_EXPIRY]).timestamp()
    except (KeyError, ValueError):
        problem = "The job's AWS keys are temporary, and may expire before it ends."
        remedy = f"Export {_AWS_EXPIRY} too, as `aws configure export-credentials` does."
        yield Finding(_CHECK, "warning", problem, remedy)
    else:
        yield check_lasts(job, AWS_SESSION, expires_at, "Export keys that last longer", timeout)
