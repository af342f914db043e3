"""The `sweep` flow."""

import time
from contextlib import suppress
from typing import Annotated

from prefect.exceptions import TerminationSignal
from prefect.runtime import flow_run
from pydantic import BeforeValidator

from tunelock.errors import StoppedError, TunelockError
from tunelock.flows import cancelling, ownership
from tunelock.flows.flow_context import log_event, secrets_from_blocks
from tunelock.flows.parameters import OverrideTexts, SpecText, Texts, masked_flow, name_of_spec
from tunelock.flows.states import cancelled_state, failed_state, keep_report, log_ending
from tunelock.flows.sweep_view import SweepView, reworded
from tunelock.reports.notifications import notify
from tunelock.runs import events
from tunelock.runs.options import Options, format_budget
from tunelock.runs.report import Interrupted, RunFailed, RunReport, error_fields, status_of
from tunelock.sweeps.member import Member
from tunelock.sweeps.points import format_axes, points_of
from tunelock.sweeps.report import SweepFailed, SweepReport, closing_lines, sweep_lines
from tunelock.sweeps.sweep import Sweep
from tunelock.tasks.sweeping import advance_run, prepare_sweep

_POLL_SECONDS = 2


@masked_flow(
    flow_run_name=lambda: f"{name_of_spec()}-sweep",
    persist_result=False,
)
def sweep(
    spec: SpecText,
    axes: Annotated[Texts, BeforeValidator(format_axes)],
    samples: int | None = None,
    seed: int = 0,
    parallel: int | None = None,
    target: str = "",
    overrides: OverrideTexts = [],  # noqa: B006 - never changed, and gives the form a plain list
    budget: float | None = None,
    skip_checks: Texts = [],  # noqa: B006
) -> SweepReport:
    """Train and evaluate a model for each setting, and compare them. A re-run does the rest.

    Args:
        spec: A spec file, or an s3:// or git reference to one.
        axes: What to vary, each like `train.lora.r=8,16` or `train.args.beta=log:0.01..1.0`.
        samples: Draw this many settings at random. Leave it empty for the whole grid.
        seed: The seed of that draw.
        parallel: How many runs have a job at once. By default 4 on a paid target, or else 1.
        target: Which of the spec's targets runs the jobs. Leave it empty for the spec's own.
        overrides: Changes to the spec for all runs, each like `train.args.max_steps=20`.
        budget: The most that all runs together may cost, in US dollars.
        skip_checks: Checks whose failure does not keep a paid job from being submitted.
    """
    options = Options(target or None, [*overrides, *format_budget(budget)], skip_checks=skip_checks)
    try:
        report, name = _run_sweep(Sweep(spec, points_of(axes, samples, seed), options, parallel))
    except TunelockError as error:
        report, name = SweepReport(status=status_of(error), **error_fields(error)), None
    if report.status == "interrupted":
        raise Interrupted(report)
    keep_report(report)
    if report.sweep:
        shown = reworded(report)
        lines = [*sweep_lines(shown), *([shown.error] if shown.error else [])]
        log_ending(lines, is_failure=bool(report.exit_code) and report.status != "cancelled")
    if report.status == "cancelled":
        return cancelled_state(SweepFailed(report), name)  # type: ignore[return-value]
    return failed_state(SweepFailed(report)) if report.exit_code else report  # type: ignore[return-value]


def _run_sweep(work: Sweep) -> tuple[SweepReport, str | None]:
    """Return the sweep's report and, if it was cancelled, the name of its last state."""
    with ownership.owned(), secrets_from_blocks(work.context), events.listening(log_event):
        view = SweepView(work.context.spec.name)
        try:
            report, name = _run_to_its_end(work, view)
            view.show_outcome(report, work.progress)
        except TerminationSignal:
            # A runner carries out a cancel with this signal, which may come before the next poll.
            with suppress(Exception):
                if cancelling.is_cancelling():
                    view.show_outcome(_cancel(work, view)[0], work.progress)
            raise
        summary = RunReport(run=report.sweep, status=report.status, error=report.error)
        summary.remarks = list(closing_lines(report))
        notify(work.context, summary, str(flow_run.id))
    return report, name


def _run_to_its_end(work: Sweep, view: SweepView) -> tuple[SweepReport, str | None]:
    try:
        prepare_sweep(work)
        work.run_to_completion(_advance, _Monitor(work, view).poll)
    except KeyboardInterrupt:
        ending = {"status": "interrupted", "code": "interrupted", "error": work.interrupt()}
        return work.report().model_copy(update=ending), None
    except StoppedError:
        return _cancel(work, view)
    return work.report(), None


def _cancel(work: Sweep, view: SweepView) -> tuple[SweepReport, str | None]:
    # A runner may kill the process before the jobs have stopped, so the bar comes first.
    view.close(work.progress)
    state = cancelling.carry_out_cancel()
    ending = {"status": "cancelled", **error_fields(StoppedError(state.message or ""))}
    return work.report().model_copy(update=ending), state.name


def _advance(member: Member) -> None:
    # Prefect would read the braces of a plain text as placeholders.
    task = advance_run.with_options(task_run_name=lambda: member.label)
    with suppress(RunFailed):
        task(member)


class _Monitor:
    """Labels the flow run with its active runs' work, shows the progress and polls for a cancel."""

    def __init__(self, work: Sweep, view: SweepView) -> None:
        self._work = work
        self._view = view
        self._labelled: list[str] = []
        self._labelled_at = self._polled_at = 0.0

    def poll(self) -> None:
        work, now, is_cancelled = self._work.awaited_work, time.monotonic(), False
        # The sweep goes on while the server is away.
        with suppress(Exception):
            if work != self._labelled or now - self._labelled_at > ownership.HEARTBEAT_SECONDS:
                ownership.label_runs(self._work.context.store, self._work.active_runs, work)
                self._labelled, self._labelled_at = work, now
            if now - self._polled_at > _POLL_SECONDS:
                self._polled_at = now
                is_cancelled = cancelling.is_cancelling()
                self._view.show_progress(self._work.progress)
        if is_cancelled:
            raise StoppedError("The flow run was cancelled.")
