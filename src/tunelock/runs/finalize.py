"""Finishes a job on its platform: collects its files, records its bill and cleans up."""

import time
from contextlib import suppress
from dataclasses import replace

from tunelock.backends.base import Backend
from tunelock.errors import ElsewhereError, TransientError, TunelockError
from tunelock.job.artifacts.outputs import METRICS, read_metrics
from tunelock.runs import events
from tunelock.runs.attempts import Attempt, Attempts, job_status
from tunelock.runs.follow_up import FollowUp
from tunelock.runs.scratch import scratch_folder
from tunelock.runs.secrets import masker_for
from tunelock.store import paths
from tunelock.store.records import Record, create_record, read_record, write_record
from tunelock.store.trees import files_under, put_tree

SHUTDOWN_SECONDS = 600
"""How long a job may go on running after it has stored its result."""


def adopt_artifacts(attempts: Attempts, attempt: Attempt) -> None:
    """Store the output of an image that ran without the runner, and write its result."""
    job, backend = attempt.job, attempt.backend
    with scratch_folder() as folder:
        backend.fetch_artifacts(backend.find(job.name) or job.name, folder)
        files = files_under(folder)
        metrics = read_metrics(files.get(job.metrics or METRICS), events.warn)
        result = {"status": "succeeded", "metrics": metrics, "ended_at": time.time()}
        if files:
            put_tree(attempts.store, job.paths.output, files)
        else:
            reason = "outputs are missing: the image completed and left no file"
            advice = "Have it write to /opt/ml/model or /opt/ml/output/data."
            cause = {"cause": "missing_artifact", "retry": False, "evidence": [], "advice": advice}
            result |= {"status": "failed", "reason": reason, "diagnosis": cause}
    create_record(attempts.store, job.paths.result, result)


def finalize_job(attempts: Attempts, attempt: Attempt) -> None:
    """Wait until the platform has ended a job, clean up, and store its facts. It may be repeated.

    The job's result is already stored, so no failure here is an error. A clean-up that is left
    undone gets a warning, and a record from which `reconcile` tries it again.
    """
    if isinstance(attempts, FollowUp):
        # The platform knows only the training's job.
        number, attempts = attempts.training_number, attempts.training
        attempt = Attempt(attempts.claim(number), "succeeded")
    store, job, facts = attempts.store, attempt.job, None
    with suppress(TunelockError):
        if store.read(job.paths.platform) is not None:
            return
        try:
            facts = _await_shutdown(attempts, attempt)
            attempt.backend.clean_up(job)
        except ElsewhereError:
            return
        except TunelockError as error:
            if facts is not None or job.secrets:
                events.warn(f"{not_cleaned_up(job.name, error)} `tunelock reconcile` tries again.")
                write_record(store, paths.leftover(job.name), attempt.claim.to_json())
        if facts is not None:
            write_record(store, job.paths.platform, facts)


def not_cleaned_up(job: str, error: TunelockError) -> str:
    return f"The job {job} is not cleaned up. {error}"


def _await_shutdown(attempts: Attempts, attempt: Attempt) -> Record:
    """Return the platform's facts of a job once it has ended there."""
    job, backend = attempt.job, attempt.backend
    deadline = time.monotonic() + SHUTDOWN_SECONDS
    if (job_id := backend.find(job.name)) is None:
        return {}
    while (status := job_status(backend, job_id, job)).state != "ended":
        if time.monotonic() > deadline:
            events.warn(f"{job.name} has its result but still runs, so it is stopped.")
            backend.cancel(job_id)
            raise TransientError("It has not ended yet.")
        time.sleep(backend.poll_seconds)
    if backend.keeps_logs_on_disk:
        _keep_log_once(attempts, attempt, backend, job_id)
    return status.facts


def _keep_log_once(attempts: Attempts, attempt: Attempt, backend: Backend, job_id: str) -> None:
    """Remove the backend's copy of a log if the store has every line of it.

    Both then count lines alike, so whoever is reading the one can go on in the other.
    """
    job, stored = attempt.job, attempts.stored_log(attempt.number)
    page = backend.logs(job_id)[0]
    first = next(replace(stored, chunks=stored.chunks[:1]).lines(), None)
    if first not in page:
        return
    # What was printed before the runner started, such as the wait for a GPU.
    before = "".join(f"{line}\n" for line in page[: page.index(first)])
    if data := masker_for(job).text(before).encode():
        path = paths.numbered(job.paths.stream("log"), 0, paths.written_by(0, 0))
        attempts.store.write(path, data)
    backend.remove_log(job_id, len(data) + stored.size)


def platform_facts(attempts: Attempts, attempt: Attempt) -> Record:
    """Return what the platform says of a job, such as its link and its billed time."""
    if isinstance(attempts, FollowUp):
        return {}
    if attempt.status:
        return attempt.status.facts
    kept = read_record(attempts.store, attempt.job.paths.platform)
    with suppress(TunelockError):
        if kept is None and (job_id := attempt.backend.find(attempt.job.name)):
            return job_status(attempt.backend, job_id, attempt.job).facts
    return kept or {}
