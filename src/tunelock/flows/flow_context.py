"""Sets up what a flow's tasks run in: secrets, artifacts, cancellation and notifications."""

import contextvars
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace

from prefect import get_run_logger
from prefect.exceptions import TerminationSignal
from prefect.runtime import deployment, flow_run

from tunelock.errors import StoppedError, TunelockError
from tunelock.flows import cancelling, ownership
from tunelock.flows.view import View
from tunelock.orchestrator.form_wording import reword
from tunelock.orchestrator.secret_blocks import secrets_in_flow
from tunelock.pipeline.reporter import Reporter
from tunelock.reports.notifications import notify
from tunelock.runs import events
from tunelock.runs.cancel import Detached, stop_run
from tunelock.runs.context import Context
from tunelock.runs.endpoints import endpoint_secrets
from tunelock.runs.report import RunFailed, RunReport
from tunelock.runs.run import Run

_POLL_SECONDS = 2


@contextmanager
def flow_context(
    context: Context,
    *,
    renames: bool = True,
    deadline: float | None = None,
    review: Callable[[RunReport], list[str]] | None = None,
) -> Iterator[tuple[Context, Reporter]]:
    """Yield the context for this flow run, and the reporter of its steps.

    The job is stopped at `deadline`. `review` adds remarks to the report before anyone is notified.
    """
    context = replace(context, flow_run=flow_run.id)
    reporter, view = Reporter(context), View(context, renames)
    report, monitor = reporter.report, _Monitor(context, view, deadline)

    def show_outcome() -> None:
        with suppress(TunelockError):
            report.remarks = review(report) if review else []
        view.show_outcome(report)

    with ownership.owned(), secrets_from_blocks(context), events.listening(log_event):
        failure = None
        try:
            with monitor.running(), events.listening(view.on_event), reporter:
                yield context, reporter
        except RunFailed as error:
            failure = error
        except Detached as detached:
            report.status = report.code = "interrupted"
            report.error, failure = str(detached), RunFailed(report)
        except TerminationSignal:
            if monitor.has_stopped_job:
                report.status = report.code = "cancelled"
                show_outcome()
            raise
        if monitor.is_overdue and report.status == "cancelled":
            report.status = report.code = "failed"
            report.error, report.hint = f"{report.run} ran out of time, and was stopped.", None
        show_outcome()
        # A user at a terminal sees an input error there, and needs no notification.
        if report.status != "invalid" or review or deployment.id:
            notify(context, report, str(flow_run.id))
        if failure:
            raise failure


def log_event(event: events.Event) -> None:
    """Write an event to the flow run's log."""
    if isinstance(event, events.Message):
        level = logging.WARNING if event.is_warning else logging.INFO
        get_run_logger().log(level, "%s", reword(event.text))
    elif isinstance(event, events.StepChanged) and event.detail:
        get_run_logger().info("%s: %s (%s)", event.step, event.state, event.detail)


class _Monitor:
    """Polls for a cancel and the deadline, and refreshes the view.

    It has its own thread, so that a slow Prefect server never delays the job.
    """

    def __init__(self, context: Context, view: View, deadline: float | None) -> None:
        self._context = context
        self._view = view
        self._deadline = deadline
        self._run: Run | None = None
        self._done = threading.Event()
        self._is_cancelled = False
        self._work = ""
        self._spared: set[str] | None = None
        self.has_stopped_job = False
        self.is_overdue = False

    @property
    def _is_shared(self) -> bool:
        """Whether, after a cancel, another flow run still waits for this one's job."""
        return self._work in (self._spared or ())

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(
            target=contextvars.copy_context().run, args=[self._poll], daemon=True
        )
        thread.start()
        try:
            with events.listening(self._on_event):
                yield
        except BaseException as error:
            # A worker may kill the process before the job has stopped, so the bar comes first.
            self._view.close()
            # A worker ends the flow with a signal, whether for a cancel or for its own restart.
            # A cancel that was seen before the claim has not stopped the job yet.
            if isinstance(error, TerminationSignal) or self._is_cancelled:
                with suppress(Exception):
                    self._stop_if_cancelled()
            raise
        finally:
            self._done.set()
            self._view.close()
            thread.join(_POLL_SECONDS)

    def _on_event(self, event: events.Event) -> None:
        is_starting = isinstance(event, events.StepChanged) and event.state == "started"
        if isinstance(event, events.Registered):
            self._run = Run(self._context.store, event.run)
            self._work = self._run.paths.prefix
            with suppress(Exception):
                ownership.label_runs(self._run.store, [self._run], [self._work])
        elif isinstance(event, events.JobPolled) and event.work != self._work:
            with suppress(Exception):
                ownership.label(work=event.work)
                self._work = event.work
        elif self._run and self._is_shared and (is_starting or isinstance(event, events.JobPolled)):
            raise Detached(cancelling.detached_message([self._run.id]))
        elif is_starting and self._is_cancelled:
            raise StoppedError("The flow run was cancelled.")

    def _poll(self) -> None:
        seen_at = time.monotonic()
        while not self._done.wait(_POLL_SECONDS):
            # The next poll tries again whatever fails here.
            with suppress(TunelockError):
                if self._deadline and time.time() > self._deadline and self._run:
                    self.is_overdue = True
                    stop_run(self._run, "time limit")
            with suppress(Exception):
                self._stop_if_cancelled()
                self._view.refresh()
                if time.monotonic() - seen_at > ownership.HEARTBEAT_SECONDS:
                    ownership.label()
                    seen_at = time.monotonic()

    def _stop_if_cancelled(self) -> None:
        self._is_cancelled |= cancelling.is_cancelling()
        if not (self._is_cancelled and self._run):
            return
        if self._spared is None:
            self._spared = ownership.leave(flow_run.id)
        if not self._is_shared:
            stop_run(self._run, "cancel", sparing=self._spared)
            self.has_stopped_job = True


def secrets_from_blocks(context: Context) -> AbstractContextManager[None]:
    """Load the spec's secrets that the environment lacks from Prefect's Secret blocks."""
    spec = context.spec
    notifying = spec.notify.secrets if spec.notify else ()
    keys = (name for stage in context.stages for name in endpoint_secrets(stage.spec))
    return secrets_in_flow({*spec.secrets, *notifying, *keys})
