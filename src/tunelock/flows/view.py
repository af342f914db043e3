"""Shows a run in the Prefect UI: its name, progress, log lines, artifacts and events."""

import threading
import time
from typing import NamedTuple, cast
from uuid import UUID

from prefect import artifacts, get_client, get_run_logger
from prefect.client.schemas.filters import ArtifactFilter
from prefect.events import emit_event
from prefect.runtime import flow_run

from tunelock.flows import markdown, summary
from tunelock.flows.markdown import ignoring_errors
from tunelock.flows.run_names import rename
from tunelock.orchestrator.form_wording import reword_outcome
from tunelock.reports.charts import draw
from tunelock.reports.curves import read_curves
from tunelock.runs import events, formatting
from tunelock.runs.context import Context
from tunelock.runs.report import RunReport
from tunelock.runs.run import Run
from tunelock.runs.stored import JobResult

_REFRESH_SECONDS = 5
_ENDINGS = {"succeeded": "done", "failed": "failed", "stopped": "stopped", None: "last seen"}


class _Progress(NamedTuple):
    work: str
    """`training`, `evaluation`, or the purpose of some calls to an endpoint."""
    job: JobResult


class View:
    """Turns a run's events into Prefect artifacts and logs, at most every few seconds."""

    def __init__(self, context: Context, renames: bool) -> None:
        self._context = context
        self._renames = renames
        self._step = ""
        self._progress = self._shown = _Progress("", JobResult())
        self._bars: dict[str, UUID] = {}
        self._due = 0.0
        self._is_cached = self._is_closed = False
        self._refreshing = threading.RLock()

    def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Registered) and self._renames:
            with ignoring_errors():
                rename(event.run)
        elif isinstance(event, events.StepChanged):
            self._step = event.step
            if event.step == "submit":
                self._is_cached = event.state == "cached"
        elif isinstance(event, events.JobProgressed):
            # A bar for a training that ended long ago would look like a new one.
            if self._is_cached and self._step == "wait":
                return
            work = "evaluation" if self._step == "evaluate" else "training"
            self._progress = _Progress(work, event.progress)
            if event.progress.status:
                with ignoring_errors():
                    self.refresh(now=True)
        elif isinstance(event, events.CallsProgressed):
            calls = event.progress
            is_done = calls.step == calls.total
            shown = calls.model_copy(update={"status": "succeeded"}) if is_done else calls
            self._progress = _Progress(str(calls.phase), shown)
            if is_done:
                with ignoring_errors():
                    self.refresh(now=True)
        elif isinstance(event, events.JobLinked):
            with ignoring_errors():
                artifacts.create_link_artifact(event.url, "The job's console", self._key("console"))

    def refresh(self, *, now: bool = False) -> None:
        """Show the newest progress and output, however much there has been since the last time."""
        with self._refreshing:
            progress, before = self._progress, self._shown
            is_due = now or progress.work != before.work or time.monotonic() >= self._due
            if progress is before or self._is_closed or not is_due:
                return
            self._shown, self._due = progress, time.monotonic() + _REFRESH_SECONDS
            self._show_output(progress, before)
            self._show_bar(*progress)

    def close(self) -> None:
        """End the updates. A bar whose job has not ended no longer says how much time is left."""
        with self._refreshing, ignoring_errors():
            work, progress = self._progress
            is_open, self._is_closed = not self._is_closed, True
            if is_open and work and not progress.status:
                self._show_bar(work, progress)

    def show_outcome(self, report: RunReport) -> None:
        for remark in report.remarks:
            get_run_logger().info("%s", remark)
        with ignoring_errors():
            emit_outcome(self._context.spec.name, self._context.spec.target, report)
            self._show_artifacts(reword_outcome(report))

    def _show_artifacts(self, report: RunReport) -> None:
        name = self._context.spec.name
        if report.error and not report.evaluation and report.status != "interrupted":
            markdown.show(name, "diagnosis", *summary.diagnosis_blocks(report))
        # A run that was refused has no record, and its id leads nowhere.
        if not report.run or (report.status == "invalid" and not report.attempts):
            return
        run = Run(self._context.store, report.run)
        blocks = summary.summary_blocks(report, run)
        markdown.show(name, "summary", *blocks, description=summary.headline(report))
        if report.evaluation:
            scores = markdown.table(summary.verdict_rows(report.evaluation))
            markdown.show(name, "verdict", scores, description="The scores by suite")
        if report.steps["wait"] != "pending":
            self._show_curves(run)

    def _show_output(self, progress: _Progress, before: _Progress) -> None:
        lines, seen = progress.job.lines, before.job.lines
        is_same_job = before.work == progress.work and seen <= lines
        if new := lines - (seen if is_same_job else 0):
            last = progress.job.last_lines[-new:]
            skipped = (
                [f"({new - len(last):,} more lines: tunelock logs)"] if new > len(last) else []
            )
            get_run_logger().info("%s", "\n".join([*skipped, *last]))

    def _show_bar(self, work: str, progress: JobResult) -> None:
        percent = min(100 * (progress.step or 0) / progress.total, 100) if progress.total else 0
        if progress.status or self._is_closed:
            place = formatting.position(progress.model_copy(update={"seconds_left": None}))
            words = _ENDINGS[progress.status] + (f" at {place}" if place else "")
            percent = 100 if progress.status == "succeeded" else percent
        else:
            words = formatting.position(progress) or progress.phase or "starting"
        words = f"{work.capitalize()}: {words}"
        if work in self._bars:
            artifacts.update_progress_artifact(self._bars[work], percent, words)
        else:
            bar = artifacts.create_progress_artifact(percent, self._key(work), words)
            self._bars[work] = cast(UUID, bar)

    def _show_curves(self, run: Run) -> None:
        for curve in read_curves(run.training):
            words = f"The {curve.name} by step"
            chart = markdown.image(draw(curve), words)
            markdown.show(self._context.spec.name, curve.name, chart, description=words)

    def _key(self, what: str) -> str:
        return markdown.key(self._context.spec.name, what)


def emit_outcome(name: str, target: str, report: RunReport) -> None:
    """Emit the event `tunelock.run.<status>`, for a user's own automations."""
    resource = {"prefect.resource.id": f"tunelock.run.{report.run or name}"}
    emit_event(
        f"tunelock.run.{report.status.replace('_', '-')}",
        {**resource, "prefect.resource.name": name, "tunelock.target": target},
        payload=report.model_dump(mode="json", exclude={"timeline", "source"}),
    )


def clear_artifacts() -> None:
    """Delete what an earlier try of this flow run has shown, which its retry makes untrue."""
    client = get_client(sync_client=True)
    own = ArtifactFilter.model_validate({"flow_run_id": {"any_": [flow_run.id]}})
    with ignoring_errors():
        for artifact in client.read_artifacts(artifact_filter=own):
            client.delete_artifact(artifact.id)
