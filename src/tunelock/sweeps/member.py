"""One run of a sweep. The sweep advances it whenever its job has ended, and never blocks on it.

Its steps are not Prefect tasks, because thousands of those would overload the server.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from tunelock.errors import InputError, LoginError, OverBudgetError, TransientError, TunelockError
from tunelock.pipeline.advance import advance, prepare
from tunelock.pipeline.job_controller import lost_login
from tunelock.pipeline.reporter import Reporter
from tunelock.pipeline.stages import first_stage, later_stages, next_stage, staged_stand_in
from tunelock.runs import events
from tunelock.runs.attempts import Attempt, Attempts
from tunelock.runs.context import Context
from tunelock.runs.finalize import SHUTDOWN_SECONDS
from tunelock.runs.formatting import format_outcome
from tunelock.runs.keys import run_inputs
from tunelock.runs.options import Options
from tunelock.runs.registration import Registration
from tunelock.runs.report import Interrupted, RunFailed, RunReport, error_fields, split_error
from tunelock.runs.run import Run
from tunelock.runs.same_training import training_inputs
from tunelock.runs.staged import Staged
from tunelock.store.records import Record
from tunelock.sweeps.points import Point


class Member:
    """The run of one point, with the report of its last advance."""

    run: Run
    training: list[Record]
    """The inputs that can change its weights, for each stage."""

    def __init__(self, point: Point, context: Context) -> None:
        self.point = point
        self.loaded = context
        self.context = first_stage(context)
        """The stage that it is at."""
        self.report = RunReport()
        self._unreachable_since: float | None = None
        self._underway: tuple[Attempts, int] | None = None
        self._polled_work: str | None = None

    @property
    def label(self) -> str:
        return " ".join(self.point)

    @property
    def is_over(self) -> bool:
        """Whether the run has an outcome, or has been unreachable for too long."""
        if self._unreachable_since is not None:
            limit = self.context.spec.recovery.outage_seconds
            return time.monotonic() - self._unreachable_since >= limit
        return not self.report.is_pending

    @property
    def was_advanced(self) -> bool:
        """Whether this command has advanced the run at least once."""
        return self.report.run is not None

    @property
    def awaited_work(self) -> str:
        """The prefix of the run's training, or of its evaluation once that has a job."""
        return self._polled_work or self.run.training.work

    @property
    def phase(self) -> str:
        """The run's state, as the sweep's progress line shows it."""
        stage = self.context.stage_name
        return f"{stage}: {self._phase}" if stage else self._phase

    @property
    def _phase(self) -> str:
        report = self.report
        if report.status == "busy":
            return f"waiting. {report.error}"
        if report.status == "submitted":
            again = f", attempt {report.attempts}" * (report.attempts > 1)
            return f"training{again}" if report.steps["wait"] == "pending" else "evaluating"
        return format_outcome(report.status, report.evaluation)

    def prepare(self) -> None:
        """Stage the run's inputs once, so that an edit during the sweep changes none of them."""
        try:
            with Reporter(self.context) as reporter:
                stages = [(self.context, self._identify(self.context, reporter))]
                for later in later_stages(self.context):
                    with staged_stand_in(later) as prepared:
                        stages.append(prepared)
                self.training = [training_inputs(run_inputs(c.spec, each)) for c, each in stages]
        except RunFailed as failure:
            cause = failure.__cause__
            kinds = (kind for kind in (TransientError, OverBudgetError) if isinstance(cause, kind))
            kind = next(kinds, InputError)
            raise kind(f"With {self.label}: {failure.message}", failure.hint) from failure

    def _identify(self, stage: Context, reporter: Reporter) -> Staged:
        staged = prepare(stage, reporter)
        assert staged is not None, "a sweep has no --until"
        self.run = Registration(stage, staged).run
        self.context, self._staged = stage, staged
        return staged

    def _begin_next_stage(self) -> None:
        """Go on to the next stage if this one has passed. It is advanced like a new run."""
        if self.context.is_last_stage:
            return
        with suppress(RunFailed), Reporter(self.context) as reporter:
            if (following := next_stage(self.context, self.report)) is None:
                return
            self._identify(following, reporter)
        self.report = reporter.report if reporter.report.exit_code else RunReport()
        self._underway = self._polled_work = None

    def forgo_retry(self) -> None:
        """Leave the run as it is if it has failed. Only a command's first submission retries."""
        self._set_options(replace(self.context.options, automatic=True))

    def skip_checks(self, names: Collection[str]) -> None:
        options = self.context.options
        if not {*names} <= {*options.skip_checks}:
            self._set_options(replace(options, skip_checks=sorted({*options.skip_checks, *names})))

    def _set_options(self, options: Options) -> None:
        if options != self.context.options:
            self.context = replace(self.context, options=options)

    def advance(self) -> None:
        """Run the steps that need not wait for a job."""
        had_job = self.was_advanced and self.report.status in ("submitted", "unreachable")
        try:
            with events.listening(self._on_event):
                self.report = advance(self.context, self._staged)
        except Interrupted as interruption:
            self.report = interruption.report
            raise
        if had_job:
            # A store that cannot be read ends a step before the report knows its run.
            self.report.run = self.run.id
        if had_job and self.report.code == LoginError.code:
            cause, _ = split_error(self.report.error or "", self.report.hint)
            changes = {"status": "unreachable", **error_fields(lost_login(cause, self.run.id))}
            self.report = self.report.model_copy(update=changes)
        is_claimed = self.report.status == "busy" and self.report.attempts
        if is_claimed or self.report.steps["submit"] not in ("pending", "failed"):
            self.forgo_retry()
        self._begin_next_stage()
        is_unreachable = self.report.status == "unreachable"
        since = self._unreachable_since or time.monotonic()
        self._unreachable_since = since if is_unreachable else None

    def _on_event(self, event: events.Event) -> None:
        if isinstance(event, events.JobPolled):
            self._polled_work = event.work

    def has_job(self) -> bool:
        """Return whether the run has a job under way. In an outage, `advance` is left to retry."""
        known, self._underway = self._underway, None
        with suppress(TunelockError):
            # Looking at the job that was under way lists no folder, which a platform rations.
            if known and _is_underway(known[0].inspect(known[1])):
                self._underway = known
                return True
            for work in self._possible_work():
                if (latest := work.latest()) and _is_underway(latest):
                    self._underway = work, latest.number
                    return True
        return False

    def _possible_work(self) -> Iterator[Attempts]:
        """Yield the awaited training first, since finding the evaluations takes more listings."""
        if self.report.steps["wait"] == "pending":
            yield self.run.training
        yield from self.run.evaluations()


def _is_underway(attempt: Attempt) -> bool:
    """Return whether an attempt's job is live, or has its result but has not shut down yet.

    The platform knows a job's bill only after it has shut down.
    """
    if attempt.state == "claimed" or attempt.awaits_collection:
        return False
    if attempt.is_live:
        return not attempt.is_overdue
    if time.time() - (attempt.result.ended_at or 0) > SHUTDOWN_SECONDS:
        return False
    backend = attempt.backend
    job_id = backend.find(attempt.job.name)
    return job_id is not None and backend.status(job_id).state != "ended"
