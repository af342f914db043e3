"""Retries a call while it fails with a transient error."""

from __future__ import annotations

import random
import time
from typing import Callable, TypeVar

from tunelock.errors import OutageError, TransientError

CLAIM_RETRY_SECONDS = 300
"""How long a job tries to read its claim, which holds its own `outage_seconds`."""

Result = TypeVar("Result")


def retry_transient(
    call: Callable[[], Result], seconds: float, log: Callable[[str], None]
) -> Result:
    """Repeat a call, with backoff and jitter, until it works or has failed for `seconds`."""
    deadline = time.monotonic() + seconds
    pause = 0.5
    has_logged = False
    while True:
        try:
            return call()
        except TransientError as error:
            if isinstance(error, OutageError) or time.monotonic() >= deadline:
                raise OutageError(str(error)) from error
            if not has_logged:
                log(f"{str(error).rstrip('.')}. Trying again for up to {seconds:g} s.")
                has_logged = True
        time.sleep(pause * random.uniform(0.5, 1.5))
        pause = min(pause * 2, 20)
