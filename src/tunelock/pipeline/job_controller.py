"""Submits a job and waits for it, so that any number of commands share one job."""

import random
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tunelock.backends.base import Backend
from tunelock.budget.budget import Budget, Reservation
from tunelock.errors import (
    AccessDeniedError,
    BusyError,
    DamagedError,
    InputError,
    LoginError,
    NoQuotaError,
    OutageError,
    OverBudgetError,
    TunelockError,
)
from tunelock.job.description import Job
from tunelock.job.failures import OUT_OF_TOKENS, JobFailed
from tunelock.job.retry import retry_transient
from tunelock.job.runtime import ARCHIVE, write_runtime
from tunelock.pipeline.job_notes import JobNotes, emit_progress
from tunelock.pipeline.job_packages import check_environment, with_recipe_libraries
from tunelock.runs import events
from tunelock.runs.attempts import Attempt, Attempts
from tunelock.runs.cancel import end_unsubmitted, write_stop_record
from tunelock.runs.context import Context
from tunelock.runs.finalize import adopt_artifacts, finalize_job, platform_facts
from tunelock.runs.follow_up import FollowUp
from tunelock.runs.formatting import format_step_size
from tunelock.runs.jobs import claimable_name, expected_gpus, with_last_refresh, with_stored_tokens
from tunelock.runs.report import StepState
from tunelock.runs.secrets import resolve_secrets
from tunelock.runs.stored import Claim, JobResult
from tunelock.store import Store
from tunelock.store.records import create_record
from tunelock.store.trees import keep_tree, remove_tree

_BUCKET_POLL_SECONDS = 1


@dataclass(frozen=True)
class Submission:
    """The attempt that a submit has started or found."""

    number: int
    state: StepState
    is_underway: bool = False
    busy: str | None = None
    """Why the job of a claimed attempt is not on the platform yet."""


class JobEnded(TunelockError):
    """A job ended without success."""

    code = "job_ended"

    def __init__(self, attempt: Attempt) -> None:
        job, reason = attempt.job, attempt.result.reason
        what = "job" if job.is_training else "evaluation"
        verb = "failed" if attempt.state == "failed" else "was lost"
        ending = f"{verb} in attempt {job.attempt}: {reason}"
        ending = "was cancelled" if attempt.state == "cancelled" else ending
        super().__init__(f"The {what} of {job.run} {ending}.")
        self.args = (attempt,)
        self.attempt = attempt


def lost_login(cause: str, run: str) -> OutageError:
    """Return the error for a login that has expired while a run's job was waited for."""
    return OutageError(
        f"{cause} The job of {run} is not stopped, and is billed until it ends.",
        f"Sign in again. Then attach with the same command or `tunelock run {run}`, or stop it "
        f"with `tunelock cancel {run}`.",
    )


class JobController:
    """Drives the attempts of one job: a run's training, or one of its evaluations."""

    def __init__(
        self,
        store: Store,
        backend: Backend,
        job: Job,
        resolve_secrets: Callable[[list[str]], Mapping[str, str]],
        before_claim: Callable[[], None] = lambda: None,
        automatic: bool = False,
        budget: Budget | None = None,
        blocks: bool = True,
    ) -> None:
        """With `automatic`, as in `reconcile`, a failed or cancelled job is never continued."""
        self.before_launch: Callable[[Attempt], None] = lambda attempt: None
        """Called before each try to submit a claimed job. It may raise to prevent that."""
        self.complete: Callable[[Job], Job] = lambda job: job
        """Called with each job that is about to be claimed. It returns the job to claim."""
        self.blocks = blocks
        self._automatic = automatic
        self._budget = budget
        self.attempts = Attempts(store, job.work)
        self.job = job
        self._store = store
        self._backend = backend
        self._resolve_secrets = resolve_secrets
        self._before_claim = before_claim
        self._claimed: set[str] = set()
        self._notes = JobNotes()
        self._first: Submission | None = None
        self._chosen_numbers: dict[int | None, int] = {}

    def submit(self, replacing: int | None = None) -> Submission:
        """Make sure that there is a job or a result. Calling it again starts nothing more.

        With `replacing`, the job wanted is the one after that lost attempt. Without, the call
        is an explicit `run`, which also continues a cancelled or failed one. Nothing is claimed
        if the budget is used up (`OverBudgetError`) or held by other jobs (`BusyError`).
        """
        if replacing not in self._chosen_numbers:
            self._chosen_numbers[replacing] = (
                self._next_number() if replacing is None else replacing + 1
            )
        number = self._chosen_numbers[replacing]
        if self.attempts.count() < number:
            self._remind_of_budget()
            try:
                self._claim(number, replacing)
            except (BusyError, OverBudgetError):
                # The budget may have gone to a command that has claimed this very attempt.
                if self.attempts.count() < number:
                    raise
        elif self._budget:
            self._budget.join_sweep()
        try:
            attempt = self._launch(self.attempts.inspect(number))
        except BusyError as error:
            busy = f"The platform has no room for the job yet. {error}"
            return Submission(number, "pending", is_underway=True, busy=busy)
        state: StepState = "cached" if attempt.state == "succeeded" else "attached"
        state = "ran" if attempt.job.name in self._claimed else state
        is_over = attempt.has_ended or attempt.awaits_collection or attempt.is_overdue
        if self._budget and state == "attached" and not is_over:
            self._remind_of_budget()
            if warning := self._budget.overrun_warning(attempt):
                events.warn(warning)
        return Submission(number, state, not is_over)

    def wait(self, number: int) -> Attempt:
        """Return an attempt once it has ended. An outage is retried, and never ends a job."""
        shown = JobResult()
        retry_seconds = self.job.recovery["outage_seconds"]

        def poll() -> tuple[Attempt, JobResult]:
            attempt = self._launch(self.attempts.inspect(number))
            if attempt.awaits_collection:
                adopt_artifacts(self.attempts, attempt)
                attempt = self.attempts.inspect(number)
            self.attempts.settle(attempt)
            return attempt, attempt.result or self.attempts.progress(number)

        while True:
            try:
                attempt, progress = retry_transient(poll, retry_seconds, events.warn)
            except LoginError as error:
                raise lost_login(error.message, self.job.run) from error
            self._notes.platform_status(attempt)
            if not shown and attempt.state == "succeeded" and attempt.job.name not in self._claimed:
                # The events and output of a job that ended long ago would look like a new start.
                progress = progress.model_copy(update={"timeline": [], "lines": 0})
            if progress != shown:
                emit_progress(progress, shown)
                shown = progress
            if attempt.has_ended:
                if damaged := attempt.result.damaged:
                    remove_tree(self._store, damaged)
                if not retry_transient(partial(self._goes_on, attempt), retry_seconds, events.warn):
                    finalize_job(self.attempts, attempt)
                # A short job may have ended before the first poll.
                with suppress(TunelockError):
                    if attempt.job.name in self._claimed:
                        self._notes.console_link(platform_facts(self.attempts, attempt))
                return attempt
            events.emit(events.JobPolled(self.job.work))
            shortest = _BUCKET_POLL_SECONDS if "://" in self._store.url else 0
            time.sleep(max(attempt.backend.poll_seconds, shortest))

    def run_to_completion(
        self,
        submission: Submission,
        submit: Callable[[int], Submission] | None = None,
        collect: Callable[[Attempt], None] = lambda attempt: None,
    ) -> tuple[Submission, Attempt | None]:
        """Wait for a successful attempt, replacing lost machines within `max_attempts`.

        Return the last submission and that attempt, or None for it if a job runs and `blocks`
        is off. A job that used up its share of a budget is continued while there is more,
        and one that reached the platform's time limit as often as the backend's `continuations`.
        `submit` replaces an attempt, and `collect` raises `DamagedError` to have it replaced.
        """
        # A later call, as after a damaged download, counts from the command's first attempt too.
        first = self._first = self._first or submission
        number, allowed = submission.number, self.job.recovery["max_attempts"]
        fallbacks, continuations = self._backend.fallbacks, self._backend.continuations
        start = first.number

        def is_continued(ended: Attempt) -> bool:
            return continuations > 0 and self.attempts.can_be_continued(ended)

        def allow_extra_attempt(ended: Attempt) -> None:
            nonlocal allowed, fallbacks, continuations
            if ended.ran_out_of_budget or ended.was_withdrawn:
                allowed += 1
            elif is_continued(ended):
                allowed, continuations = allowed + 1, continuations - 1
            elif fallbacks and ended.result.cause == "capacity":
                allowed, fallbacks = allowed + 1, fallbacks - 1

        # Count earlier replacements, so that `max_attempts` holds across reconcile passes.
        while self._automatic and self.attempts.claim(start).replaces:
            start -= 1
        for earlier in range(start, number):
            allow_extra_attempt(self.attempts.inspect(earlier))
        last = submission
        while self.blocks or not last.is_underway:
            attempt = self.wait(number)
            if attempt.state == "succeeded":
                try:
                    collect(attempt)
                    return last, attempt
                except DamagedError as error:
                    self.attempts.void(number, str(error).rstrip("."))
                    attempt = self.attempts.inspect(number)
            # An output that was found damaged long after its job has cost this command nothing.
            used = number - start + (first.state != "cached")
            goes_on = is_continued(attempt)
            allow_extra_attempt(attempt)
            if goes_on:
                events.note(f"Attempt {number} has reached its time limit. The next one goes on.")
            elif attempt.ran_out_of_budget:
                what = "tokens" if attempt.result.reason == OUT_OF_TOKENS else "time"
                events.note(f"Attempt {number} has used up the {what} that the budget gave it.")
            elif not attempt.was_withdrawn:
                if attempt.state != "lost" or used >= allowed:
                    raise JobEnded(attempt)
                events.warn(f"{JobEnded(attempt)} Starting attempt {number + 1}.")
            last = (submit or self.submit)(number)
            number = last.number
        events.emit(events.JobPolled(self.job.work))
        return last, None

    def _goes_on(self, ended: Attempt) -> bool:
        """Return whether a training's job runs its follow-up. The evaluation waits for that."""
        follow_up = FollowUp.of(self.attempts, ended.number) if ended.job.follow_up else None
        return follow_up is not None and follow_up.inspect(1).is_live

    def _remind_of_budget(self) -> None:
        if self._budget and not self._automatic and (reminder := self._budget.reminder):
            self._notes.once(reminder)

    def _next_number(self) -> int:
        latest = self.attempts.latest()
        if latest is not None and latest.state == "claimed" and self._is_stopped(latest):
            latest = end_unsubmitted(self.attempts, latest)
        if latest is None:
            return 1
        if self._automatic:
            return latest.number
        if latest.is_live and self.attempts.stop_record(latest.number):
            events.note(f"Attempt {latest.number} is stopping. Waiting for its last checkpoint.")
            latest = self.wait(latest.number)
        if not latest.has_ended or latest.state == "succeeded":
            return latest.number
        self.attempts.settle(latest)
        finalize_job(self.attempts, latest)
        return latest.number + 1

    def _claim(self, number: int, replacing: int | None) -> None:
        self._resolve_secrets(self.job.secrets)
        backend = self._backend
        if replacing is None:
            if self._budget:
                self._budget.check(number)
            self._before_claim()
        else:
            lost = self.attempts.inspect(replacing)
            backend = backend.instead_of(lost.claim.place, lost.result.cause)
        job = replace(
            self.job,
            name=claimable_name(self._store, self.job, number, backend),
            attempt=number,
            store=self._store.url,
            runtime=_stage_runtime(self._store),
            gpus=expected_gpus(self.job, backend),
        )
        job = self.complete(with_stored_tokens(job, self._store))
        place, origins = backend.place(), backend.origins()
        paid = (
            self._budget.reserve(job, backend, place) if self._budget else Reservation(job, {}, [])
        )
        self._claimed.add(job.name)
        claim = Claim(
            job=paid.job.to_json(),
            place=place,
            replaces=replacing,
            claimed_at=time.time(),
            **paid.record,
        )
        stored = Claim.from_json(create_record(self._store, job.paths.claim, claim.to_json()))
        if stored == claim:
            for line in (*origins, *paid.notes):
                self._notes.once(line)
            if job.is_recipe and job.is_training:
                self._notes.once(format_step_size(job))
        else:
            self._claimed.discard(job.name)
        # Under the same name our claim may have stood for a moment, and have been submitted.
        if stored.job.name != job.name:
            paid.release()

    def _launch(self, attempt: Attempt) -> Attempt:
        """Submit a claimed job that is absent, whoever claimed it: the claimant may have died.

        A job that has waited too long for its machine is stopped, so that it can be replaced.
        """
        if attempt.is_overdue:
            self.attempts.abandon(attempt)
        while attempt.state == "claimed":
            if self._is_stopped(attempt):
                return end_unsubmitted(self.attempts, attempt)
            job = replace(attempt.job, store=self._store.url)
            secrets = self._resolve_secrets(job.secrets)
            self.before_launch(attempt)
            try:
                _check_expiry(job, attempt.backend)
                attempt.backend.submit(job, secrets)
                return Attempt(attempt.claim, "queued")
            except BusyError as error:
                if not self.blocks:
                    raise
                self._notes.once(f"Waiting for room: {error}")
            except (DamagedError, InputError) as error:
                if isinstance(error, NoQuotaError) and attempt.claim.replaces:
                    return self.attempts.pass_over(attempt, error.message.rstrip("."), error.hint)
                # The claim fixes its place and its runtime for good: only a new one can differ.
                if isinstance(error, DamagedError):
                    remove_tree(self._store, job.runtime)
                self._refuse(attempt, error)
                raise
            time.sleep(attempt.backend.poll_seconds * random.uniform(1, 3))
            attempt = self.attempts.inspect(attempt.number)
        return attempt

    def _refuse(self, attempt: Attempt, error: TunelockError) -> None:
        """End an attempt that the platform will not take, unless another command got it in."""
        if attempt.backend.find(attempt.job.name) is None:
            write_stop_record(self.attempts, attempt.number, "refusal")
            failure = JobResult.from_json(JobFailed.from_error(error).to_json())
            refused = Attempt(attempt.claim, "failed", failure)
            self.attempts.settle(refused)
            finalize_job(self.attempts, refused)

    def _is_stopped(self, attempt: Attempt) -> bool:
        """Return whether an attempt, or the one that it replaces, was told to stop."""
        replaced = attempt.claim.replaces
        if replaced and (record := self.attempts.stop_record(replaced)):
            write_stop_record(self.attempts, attempt.number, record["by"])
        return self.attempts.stop_record(attempt.number) is not None


def _check_expiry(job: Job, backend: Backend) -> None:
    """Refuse a job that would outlive its credentials. A replacement gets no preflight checks."""
    for finding in backend.check_expiry(job):
        if finding.state == "failed":
            raise AccessDeniedError(finding.message, finding.remedy)
        # On a paid target the preflight checks have shown it.
        if finding.state == "warning" and not backend.is_paid:
            events.warn(f"{finding.message} {finding.remedy}")


def _stage_runtime(store: Store) -> str:
    with tempfile.TemporaryDirectory() as folder:
        write_runtime(Path(folder, ARCHIVE))
        return keep_tree(store, {ARCHIVE: Path(folder, ARCHIVE)})


def controller_for(
    context: Context, job: Job, admit: Callable[[], None] = lambda: None, on: Context | None = None
) -> JobController:
    """Return the controller of a job, with the context's backend, store and budget.

    `admit` is called before a first claim, once the job is known to be able to start. `on` is the
    same spec on another target, which runs the job in its own store on the budget of `context`.
    """
    backend, store = (on or context).backend, (on or context).store
    complete = with_last_refresh(with_recipe_libraries(job, backend), context)

    def before_claim() -> None:
        check_environment(complete, backend)
        admit()

    budget = Budget(context, complete, on)
    automatic, wait = context.options.automatic, context.options.wait
    return JobController(
        store, backend, complete, resolve_secrets, before_claim, automatic, budget, wait
    )
