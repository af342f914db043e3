"""The `smoke` flow: a short, real training on each target, every night."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import State, get_client
from prefect.runtime import flow_run

from tunelock.errors import StoppedError, TunelockError
from tunelock.flows import cancelling
from tunelock.flows.flow_context import flow_context, log_event
from tunelock.flows.markdown import ignoring_errors
from tunelock.flows.ownership import owned
from tunelock.flows.parameters import SpecText, Texts, masked_flow, name_of_spec
from tunelock.flows.smoke_view import show_nights
from tunelock.flows.states import cancelled_state, failed_state, to_flow_state
from tunelock.flows.user_stages import Stages
from tunelock.flows.view import emit_outcome
from tunelock.job.masking import Masker
from tunelock.orchestrator.secret_blocks import secrets_in_flow
from tunelock.pipeline.advance import run_stages
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.smoke import SmokeRun, complete_pages, record_failure
from tunelock.pipeline.smoke_spec import KnownSpec, smoke_targets
from tunelock.reports.notifications import notify_failed_night
from tunelock.reports.smoke_history import NIGHT_FORMAT, SmokeResult
from tunelock.runs import events
from tunelock.runs.context import Context
from tunelock.runs.options import Options
from tunelock.runs.report import RunFailed, RunReport, error_fields, status_of


@masked_flow(flow_run_name=lambda: f"{name_of_spec()}-{_tonight()}", persist_result=False)
def smoke(
    spec: SpecText,
    targets: Texts = [],  # noqa: B006 - never changed, and gives the form a plain list
) -> list[RunReport]:
    """Train briefly on each target, with today's versions, and compare with earlier nights.

    Args:
        spec: A spec file, or an s3:// or git reference to one.
        targets: Leave it empty for those under `smoke.targets`.
    """
    with owned():
        known, night = KnownSpec(spec), _tonight()
        try:
            loaded = load_context(spec).spec
            known.remember(loaded)
            chosen = targets or smoke_targets(loaded)
        except Exception:
            # Each target's night meets the same error, and records and notifies it.
            chosen = targets or known.targets()
        states = _run_targets(spec, known, chosen, night)
    if cancelling.is_cancelling():
        stopped = (state for state in states.values() if state.is_cancelled())
        ending = next(stopped, None) or cancelling.carry_out_cancel()
        return cancelled_state(StoppedError(ending.message or ""), ending.name)  # type: ignore[return-value]
    failures: dict[str | None, list[str]] = {}
    for target, state in states.items():
        if not state.is_completed():
            failures.setdefault(state.message, []).append(target)
    if failures:
        lines = (f"{', '.join(failed)}: {message}" for message, failed in failures.items())
        return failed_state(TunelockError("\n".join(lines)))  # type: ignore[return-value]
    return [state.result(_sync=True) for state in states.values()]  # type: ignore[call-overload]


@masked_flow(name="smoke target", flow_run_name="{target}-{night}", persist_result=False)
@to_flow_state
def smoke_target(spec: str, target: str, night: str) -> RunReport:
    """Run one night's training on one target."""
    known = KnownSpec(spec)
    try:
        report = _run_night(SmokeRun(spec, target, night))
    except RunFailed:
        raise
    except Exception as error:
        is_expected = isinstance(error, TunelockError)
        if is_expected and (passed := _passed_run(known, target, night)):
            # A retry with a broken spec changes nothing about a target that has passed.
            report = _finish(passed)
        else:
            # Even a fault of tunelock's own must not silence the night.
            report = _report_failure(known, target, night, error)
        if not is_expected:
            raise
    if results := _stored_nights(known, target, night):
        show_nights(known.name(), {target: results})
    return report


def _run_targets(
    spec: str, known: KnownSpec, targets: list[str], night: str
) -> dict[str, State[Any]]:
    """Run the night on each target until it is cancelled, and show their recent nights."""
    begun: list[str] = []
    states: dict[str, State[Any]] = {}
    try:
        for target in dict.fromkeys(targets):
            if cancelling.is_cancelling():
                break
            begun.append(target)
            states[target] = smoke_target(spec, target, night, return_state=True)
    finally:
        nights = {t: _recent_nights(known, t, night, states.get(t)) for t in begun}
        show_nights(known.name(), nights)
        complete_pages(known, nights)
    return states


def _finish(run: str, deadline: float | None = None) -> RunReport:
    """Take a stored run to its end, with the spec that it has kept."""
    stored = load_context(run, Options(automatic=True))
    with suppress(RunFailed), flow_context(stored, deadline=deadline) as (context, reporter):
        Stages(context, reporter).evaluate()
    return reporter.report


def _run_night(smoke_run: SmokeRun) -> RunReport:
    try:
        smoke_run.open()
        # A night whose flow died may have left its job running. Nights never overlap.
        for run, deadline in smoke_run.unfinished():
            _finish(run, deadline)
            if cancelling.is_cancelling():
                raise StoppedError("The flow run was cancelled.")
    except TunelockError:
        # Raised inside a flow context, it is reported and notified like any other failure.
        with flow_context(smoke_run.context, review=lambda _: []):
            raise

    def note_run(event: events.Event) -> None:
        if isinstance(event, events.Registered):
            smoke_run.begin(event.run)

    def run_stage(stage: Context) -> RunReport:
        tonight = flow_context(stage, deadline=ends_at, review=smoke_run.review)
        with suppress(RunFailed), events.listening(note_run), tonight as (context, reporter):
            Stages(context, reporter).evaluate()
        return reporter.report

    ends_at = smoke_run.deadline()
    report = run_stages(smoke_run.context, run_stage)
    with suppress(TunelockError, OSError):
        smoke_run.prune()
    return report


def _report_failure(known: KnownSpec, target: str, night: str, error: Exception) -> RunReport:
    """Record a night that has failed outside a flow context, and notify whoever is known."""
    if not isinstance(error, TunelockError):
        error = TunelockError(Masker([]).text(f"Unexpected error: {error!r}"))
    report, history = RunReport(status=status_of(error), **error_fields(error)), None
    with suppress(TunelockError):
        if history := known.history(target):
            record_failure(history, night, report)
    with ignoring_errors():
        emit_outcome(known.name(), target, report)
    if settings := known.notify():
        with secrets_in_flow(settings.secrets), events.listening(log_event):
            notify_failed_night(settings, known.name(), night, report, history, target)
    return report


def _passed_run(known: KnownSpec, target: str, night: str) -> str | None:
    """Return the run with which a target has passed in an earlier try of this night."""
    last = _stored_nights(known, target, night)[-1:]
    return last[0].run if last and last[0].night == night and last[0].has_passed else None


def _stored_nights(known: KnownSpec, target: str, night: str) -> list[SmokeResult]:
    with suppress(TunelockError):
        if history := known.history(target):
            return history.recent(night)
    return []


def _recent_nights(
    known: KnownSpec, target: str, night: str, state: State[Any] | None
) -> list[SmokeResult]:
    """Return a target's recent nights. If its store lacks tonight, the state stands in."""
    results = _stored_nights(known, target, night)
    if results and results[-1].night == night:
        return results
    if state is None:
        return [*results, SmokeResult(night=night)]
    status = {"COMPLETED": "succeeded", "CANCELLED": "cancelled"}.get(state.type.name, "failed")
    return [*results, SmokeResult(night=night, status=status, error=state.message)]


def _tonight() -> str:
    """Return the night's id: when the flow run was first scheduled, which a retry keeps."""
    found = get_client(sync_client=True).read_flow_run(UUID(flow_run.id))
    moment = found.expected_start_time or datetime.now(UTC)
    return f"{moment.astimezone(UTC):{NIGHT_FORMAT}}-{str(found.id)[-4:]}"
