"""Stops a run's jobs, and waits until they have ended."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from tunelock.errors import ElsewhereError, TransientError, TunelockError
from tunelock.runs import events
from tunelock.runs.attempts import Attempt, Attempts
from tunelock.runs.finalize import adopt_artifacts, finalize_job
from tunelock.runs.run import Run
from tunelock.store import paths
from tunelock.store.records import write_record
from tunelock.store.trees import in_parallel

_FINAL_UPLOAD_SECONDS = 120
_SAVE_POLL_SECONDS = 2


class Detached(BaseException):
    """Ends a command's wait for a job that goes on. Like Ctrl-C, it is no failure of the run."""


def stop_run(
    run: Run, by: str, *, force: bool = False, sparing: Collection[str] = ()
) -> list[Attempt]:
    """Stop a run's training and its evaluations. Return the attempts that had not ended.

    `sparing` holds the prefixes of those that go on.
    """
    is_shared = any(f"{work}/".startswith(f"{run.paths.prefix}/") for work in sparing)
    for name in () if is_shared else run.store.children(run.paths.waiters):
        run.store.remove(f"{run.paths.waiters}/{name}")
        events.note("A command was waiting for this run's budget. It will submit nothing.")
    # Whoever waits for a training needs its follow-up too.
    inside = tuple(f"{paths.attempts(work)}/" for work in sparing)
    others = (w for w in run.work() if w.work not in sparing and not w.work.startswith(inside))
    stopped = (stop(work, by, force=force) for work in others)
    return [attempt for attempt in stopped if attempt]


def stop_runs(runs: Sequence[Run], by: str, *, sparing: Collection[str] = ()) -> None:
    """Stop runs in parallel, since each may take minutes. Raise any error only afterwards."""

    def stop_one(run: Run) -> TunelockError | None:
        try:
            stop_run(run, by, sparing=sparing)
        except TunelockError as error:
            return error
        return None

    for error in filter(None, in_parallel(stop_one, runs)):
        raise error


def interrupt(run: Run) -> str:
    """Handle Ctrl-C: stop a local job, or leave a remote one running. Return the message."""
    left = (
        f"The job goes on. Attach with `tunelock run {run.id}`, "
        f"or stop it with `tunelock cancel {run.id}`."
    )
    try:
        for work in run.work():
            attempt = work.latest()
            if attempt is None or attempt.has_ended:
                continue
            if not attempt.backend.stops_on_interrupt:
                return f"Detached. {left}"
            left = f"The job is still stopping. Look with `tunelock show {run.id}`."
            events.note("Stopping the job after a checkpoint. Ctrl-C again skips the wait for it.")
            stop(work, "interrupt")
    except (KeyboardInterrupt, TunelockError):
        return f"Interrupted. {left}"
    return "Interrupted. The same command continues from here."


def stop(attempts: Attempts, by: str, *, force: bool = False) -> Attempt | None:
    """Stop the latest attempt and wait for its end. Return it if it had not ended before.

    The stop record comes first, so that no waiting flow replaces the job. `force` records a job
    that cannot be reached as cancelled.
    """
    stopped, number = None, 0
    # Counted again after each record: a replacement may have been claimed just before it.
    while (latest := attempts.count()) > number:
        number = latest
        _adopt_if_completed(attempts, number)
        recorded = attempts.recorded(attempts.claim(number))
        if recorded and recorded.state == "succeeded":
            break
        write_stop_record(attempts, number, by)
        if recorded is None:
            stopped = _await_end(attempts, number, force)
        else:
            finalize_job(attempts, recorded)
    return stopped


def _adopt_if_completed(attempts: Attempts, number: int) -> None:
    """Store the output of a completed image without the runner, so that no cancel loses it."""
    if not attempts.claim(number).job.has_runner:
        with suppress(ElsewhereError, TransientError):
            if (attempt := attempts.inspect(number)).awaits_collection:
                adopt_artifacts(attempts, attempt)


def write_stop_record(attempts: Attempts, number: int, by: str) -> None:
    """Ask an attempt's job to stop, and keep any waiting command from replacing it."""
    write_record(attempts.store, attempts.paths(number).stop, {"by": by, "at": time.time()})


def end_unsubmitted(attempts: Attempts, attempt: Attempt) -> Attempt:
    """End a stopped attempt that has no job. A job that starts late finds its stop record."""
    cancelled = Attempt(attempt.claim, "cancelled")
    attempts.settle(cancelled)
    finalize_job(attempts, cancelled)
    return cancelled


def _await_checkpoint(attempts: Attempts, number: int, seconds: float) -> None:
    """Give a started runner time to find its stop record and store a checkpoint."""
    deadline = time.monotonic() + seconds
    if attempts.store.read(attempts.paths(number).started) is None:
        return
    events.note("Stopping the job after a checkpoint.")
    while time.monotonic() < deadline:
        with suppress(TransientError):
            if not attempts.inspect(number).is_live:
                return
        time.sleep(_SAVE_POLL_SECONDS)


def _await_end(attempts: Attempts, number: int, force: bool) -> Attempt:
    """Cancel an attempt's job on its platform, and return the attempt once it has ended."""
    unconfirmed = Attempt(attempts.claim(number), "claimed")
    backend, job = unconfirmed.backend, unconfirmed.job
    seconds = job.recovery["stop_seconds"] + _FINAL_UPLOAD_SECONDS
    try:
        if job_id := backend.find(job.name):
            if backend.kills_on_cancel:
                _await_checkpoint(attempts, number, seconds)
            backend.cancel(job_id)
    except (ElsewhereError, TransientError):
        if force:
            return end_unsubmitted(attempts, unconfirmed)
        raise
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(TransientError):
            attempt = attempts.inspect(number)
            if attempt.state == "claimed":
                return end_unsubmitted(attempts, attempt)
            if attempt.has_ended:
                attempts.settle(attempt)
                finalize_job(attempts, attempt)
                return attempt
        time.sleep(backend.poll_seconds)
    raise TransientError(
        f"The job {job.name} was told to stop and has not ended yet; it may still be uploading.",
        f"Look with `tunelock logs {job.run}`.",
    )
