"""Follows a job's log, and describes what happened in each attempt."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from tunelock.errors import ElsewhereError, TransientError
from tunelock.runs.attempts import Attempts
from tunelock.runs.finalize import platform_facts
from tunelock.runs.follow_up import FollowUp
from tunelock.runs.run import Run
from tunelock.runs.secrets import masker_for
from tunelock.store.records import Record

_QUICKEST_POLL_SECONDS = 0.25


def logged_attempts(run: Run) -> Iterator[tuple[str, Attempts, int]]:
    """Yield each attempt's kind, work and number, including those claimed meanwhile."""
    yield from _numbered("training", run.training)
    for work in run.evaluations():
        # A follow-up writes to its training's log.
        if not isinstance(work, FollowUp):
            yield from _numbered("evaluation", work)


def _numbered(kind: str, work: Attempts) -> Iterator[tuple[str, Attempts, int]]:
    number = 1
    while number <= work.count():
        yield kind, work, number
        number += 1


def follow_log(attempts: Attempts, number: int) -> Iterator[str]:
    """Yield each line once, until the attempt has ended. A dropped stream is picked up again."""
    cursor: Any = None
    is_following, shown = False, 0
    while True:
        pause = _QUICKEST_POLL_SECONDS
        with suppress(TransientError):
            # The state is read before the log, so that no line of an ended job is missed.
            attempt = attempts.inspect(number)
            follow_up = None if is_following else FollowUp.of(attempts, number)
            is_generating = follow_up and follow_up.inspect(1).is_live
            if attempt.has_ended and not (is_following or is_generating):
                for line in islice(attempts.log(number), shown, None):
                    shown += 1
                    yield line
                return
            backend = attempt.backend
            pause = max(pause, backend.poll_seconds)
            job_id = backend.find(attempt.job.name)
            is_following, mask = True, masker_for(attempt.job).text
            # A result is in the store before the platform has the log's last lines.
            is_over = attempt.has_ended and not (job_id and backend.status(job_id).state != "ended")
            while job_id:
                lines, cursor = backend.logs(job_id, cursor)
                if not lines:
                    break
                shown += len(lines)
                yield from map(mask, lines)
            if is_over:
                rest = attempts.rest_of_moved_log(number, backend, job_id, shown) if job_id else ()
                for line in rest:
                    shown += 1
                    yield mask(line)
                return
        time.sleep(pause)


def timeline(attempts: Attempts) -> list[Record]:
    """Return the description of each attempt, oldest first."""
    return [describe_attempt(attempts, number) for number in range(1, attempts.count() + 1)]


def describe_attempt(attempts: Attempts, number: int) -> Record:
    """Return an attempt's state, events and metrics as JSON, with secrets masked."""
    claim = attempts.claim(number)
    platform: Record = {}
    try:
        attempt = attempts.inspect(number)
        detail = attempt.status and attempt.status.detail
        platform = {**({"status": detail} if detail else {}), **platform_facts(attempts, attempt)}
        state = "uncollected" if attempt.awaits_collection else str(attempt.state)
        known = (attempt.result or attempts.progress(number)).to_json()
    except (ElsewhereError, TransientError) as error:
        state, known = "unreachable", {**attempts.progress(number).to_json(), "reason": str(error)}
    known = masker_for(claim.job).value(known)
    return {
        "attempt": number,
        "job": claim.job.name,
        "backend": claim.backend_name,
        "state": state,
        "platform": platform,
        "claimed_at": claim.claimed_at,
        "restarts": known.get("restarts", 0),
        "events": known.get("timeline", []),
        **{key: known.get(key) for key in ("ended_at", "step", "total", "reason", "diagnosis")},
        **{key: known.get(key, {}) for key in ("metrics", "versions")},
    }
