"""Builds a command's report from the results of its steps, or from the error that ended it."""

from contextlib import ExitStack, suppress
from types import TracebackType
from typing import Self, TypeVar

from tunelock.budget.spending import spending
from tunelock.errors import OverBudgetError, TunelockError
from tunelock.job.retry import retry_transient
from tunelock.pipeline.export import export_steps
from tunelock.pipeline.job_controller import JobEnded, Submission
from tunelock.pipeline.publish import publishes
from tunelock.pipeline.results import (
    Evaluation,
    Exported,
    IdentifiedRun,
    Output,
    Source,
    StepResult,
    Submitted,
    Trained,
    TrainingRun,
)
from tunelock.reports.html.file import write_page
from tunelock.reports.stages import stage_reports
from tunelock.runs import events
from tunelock.runs.attempts import Attempt
from tunelock.runs.cancel import interrupt
from tunelock.runs.context import Context
from tunelock.runs.exports import ExportFailedError
from tunelock.runs.finalize import platform_facts
from tunelock.runs.logs import timeline
from tunelock.runs.report import Interrupted, RunFailed, RunReport, StepName, status_of
from tunelock.runs.run import ways_to_continue
from tunelock.runs.scratch import staging_file_lock
from tunelock.runs.stages import other_stages
from tunelock.runs.verdicts import evaluation_settings
from tunelock.store import paths
from tunelock.store.records import write_record
from tunelock.store.s3 import using_profile

Identified = TypeVar("Identified", bound=IdentifiedRun)


class Reporter:
    """Surrounds the steps of one command, and stores the outcome when they end.

    An expected error leaves the block as `RunFailed`, and Ctrl-C as `Interrupted`. Both hold the
    report.
    """

    def __init__(self, context: Context) -> None:
        self.report = RunReport()
        self._context = context
        self._run: IdentifiedRun | None = None
        self._running: StepName | None = None
        self._trained: Attempt | None = None
        self._scope = ExitStack()
        self._staging = ExitStack()

    def __enter__(self) -> Self:
        self._scope.enter_context(events.listening(self._on_event))
        self._scope.enter_context(using_profile(self._context.backend.aws_profile))
        self._scope.push(self._staging).enter_context(staging_file_lock())
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._scope:
            if isinstance(error, KeyboardInterrupt):
                self.report.status = self.report.code = "interrupted"
                self.report.error = interrupt(self._run.run) if self._run else "Interrupted."
            elif isinstance(error, TunelockError):
                self._fail(error)
            elif error:
                return
            with suppress(TunelockError):
                self._save()
                self._add_cost_and_page()
        if isinstance(error, KeyboardInterrupt):
            raise Interrupted(self.report) from error
        if error:
            raise RunFailed(self.report) from error

    def track(self, run: Identified) -> Identified:
        """Set the run that the report is about, and return it."""
        self._run, self.report.run = run, run.run.id
        if not isinstance(run, TrainingRun):
            self.report.status = "succeeded"
            steps = self.report.steps.items()
            self.report.steps = {name: "skipped" if s == "pending" else s for name, s in steps}
        events.emit(events.Registered(run.run.id))
        return run

    def stops_after(self, result: StepResult) -> bool:
        """Add a step's result. Return whether `--until` or `--no-wait` ends the command here."""
        options = self._context.options
        self.add(result)
        is_detached = isinstance(result, Submitted) and result.submission.is_underway
        return (
            result.state == "pending"
            or result.step == options.until
            or (is_detached and not options.wait)
        )

    def add(self, result: StepResult) -> None:
        report = self.report
        match result:
            case Source():
                report.source = result.listing
            case Submitted():
                self._staging.close()
                report.changes = result.training.registration.changes
                self._add_submission(result.submission)
            case Trained():
                self._add_training(result)
            case Output():
                self._add_training(result.trained)
                report.output_dir = str(result.folder) if result.folder else None
                report.left_in_store = list(result.left_in_store)
                report.reproduced = result.reproduced
            case Evaluation(state="pending"):
                report.status, report.steps["evaluate"] = "submitted", "pending"
            case Evaluation(verdict=verdict) if verdict:
                report.evaluation = verdict
                if not verdict.passed:
                    report.status = report.code = "gate_failed"
                    report.error = f"The gate did not pass: {'; '.join(verdict.reasons)}."
            case Exported():
                self._add_exports(result)
        # A job with a follow-up has its bill only once it has generated the answers too.
        run, trained = self._run, self._trained
        is_evaluated = isinstance(result, Evaluation)
        if isinstance(run, TrainingRun) and is_evaluated and trained and trained.job.follow_up:
            self._add_platform(run, trained)

    def is_ready_to_export(self) -> bool:
        """Return whether the spec asks to export this outcome."""
        if self.report.status != "succeeded" or not (self._run and self._trained):
            return False
        return bool(export_steps(self._run, self._trained))

    def is_ready_to_publish(self) -> bool:
        """Return whether the spec asks to publish this outcome, and if so store it first."""
        if self.report.status != "succeeded" or not publishes(self._context):
            return False
        retry_transient(self._save, self._context.retry_seconds, events.note)
        return True

    def _add_exports(self, exported: Exported) -> None:
        report = self.report
        report.exports = list(exported.exports)
        for export in exported.exports:
            if export.format == "merged" and self._context.spec.train.merge:
                report.output_dir = export.folder
            if not export.passed:
                error = ExportFailedError(export)
                report.status, report.code, report.error = "gate_failed", error.code, str(error)

    def _add_submission(self, submission: Submission) -> None:
        self.report.attempts = submission.number
        self.report.status = "succeeded" if submission.state == "cached" else "submitted"
        if submission.busy:
            self.report.status = self.report.code = "busy"
            self.report.error = submission.busy

    def _add_training(self, trained: Trained) -> None:
        report, attempt = self.report, trained.attempt
        if attempt is None:
            self._add_submission(trained.submission)
            report.steps["wait"] = "pending"
        elif attempt is not self._trained:
            self._trained = attempt
            report.attempts, report.metrics = attempt.number, attempt.result.metrics
            report.status = "succeeded"
            self._add_platform(trained.training, attempt)

    def _add_platform(self, training: TrainingRun, attempt: Attempt) -> None:
        with suppress(TunelockError):
            self.report.platform = facts = platform_facts(training.controller.attempts, attempt)
            if facts and attempt.state == "succeeded" and not facts.get("artifacts"):
                stored = paths.payload(attempt.job.paths.output)
                facts["artifacts"] = [f"{training.context.store.url}/{stored}/"]

    def _fail(self, error: TunelockError) -> None:
        report, tracked = self.report, self._run
        report.status, report.error = status_of(error), str(error)
        report.code, report.hint = error.code, error.hint or None
        if self._running and report.status != "busy":
            events.emit(events.StepChanged(self._running, "failed"))
        if tracked and isinstance(error, OverBudgetError):
            report.attempts = tracked.run.training.count()
        if not (tracked and isinstance(error, JobEnded)):
            return
        run, attempt = tracked.run, error.attempt
        if attempt.state == "cancelled":
            report.status = report.code = "cancelled"
        report.diagnosis = attempt.result.to_json().get("diagnosis")
        with suppress(TunelockError):
            works = {work.work: work for work in run.work()}
            report.timeline = timeline(works.get(attempt.job.work, run.training))
            if isinstance(tracked, TrainingRun) and attempt.job.work == run.training.work:
                report.attempts = attempt.number
                self._add_platform(tracked, attempt)
                report.hint = " ".join(ways_to_continue(run)) or None
                report.error = str(TunelockError(error.message, report.hint or ""))

    def _save(self) -> None:
        """Store the report with the run, unless it says only how this command ended."""
        report, tracked = self.report, self._run
        if tracked is None or not self._has_begun:
            return
        if isinstance(tracked, TrainingRun) and tracked.registration.is_original_run:
            return
        is_paused = report.status in ("submitted", "busy", "over_budget")
        is_evaluated = report.steps["evaluate"] != "pending" or is_paused
        if not (report.timeline or (is_evaluated and report.status != "unreachable")):
            return
        record = report.model_dump(
            mode="json", include={"status", "attempts", "evaluation", "error"}
        )
        if report.status == "busy":
            # In the store, `submitted` tells `reconcile` that the outcome is still to come.
            record |= {"status": "submitted", "error": None}
        elif report.code == ExportFailedError.code:
            # The run itself has passed, and may still be published or promoted.
            record |= {"status": "succeeded", "error": None}
        record["judged_by"] = evaluation_settings(tracked.context.spec, tracked.staged)
        if tracked.run.report() != record:
            write_record(tracked.run.store, tracked.run.paths.report, record)

    def _add_cost_and_page(self) -> None:
        report, tracked = self.report, self._run
        if tracked is None or report.status in ("unreachable", "interrupted"):
            return
        # A sweep gives one cost for all, and few of its runs' pages would ever be opened.
        if self._context.options.sweep:
            return
        links = tracked.context.stage_links(tracked.run)
        report.stages = [
            stage.model_copy(update={"status": report.status}) if stage.run == report.run else stage
            for stage in stage_reports(tracked.run, links)
        ]
        runs = [tracked.run, *other_stages(tracked.run, links)]
        report.cost = spending(runs, tracked.context.spec.budget)
        if self._has_begun and report.status not in ("submitted", "busy"):
            page = write_page(tracked.run)
            report.report_file = str(page) if page else None

    @property
    def _has_begun(self) -> bool:
        return bool(self.report.attempts) or not isinstance(self._run, TrainingRun)

    def _on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Message) and event.is_warning:
            if event.text not in self.report.warnings:
                self.report.warnings.append(event.text)
        elif isinstance(event, events.StepChanged) and event.state == "started":
            self._running = event.step
        elif isinstance(event, events.StepChanged) and event.state != "started":
            self.report.steps[event.step], self._running = event.state, None
