"""Ends a flow in the state that says what happened, with one message and no traceback."""

import inspect
import logging
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, NoReturn, ParamSpec, TypeVar

from prefect import State, get_run_logger
from prefect.exceptions import TerminationSignal
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed

from tunelock.errors import StoppedError, TransientError, TunelockError
from tunelock.flows import cancelling
from tunelock.flows.run_names import current_flow_run
from tunelock.flows.view import clear_artifacts
from tunelock.orchestrator import engine_logs
from tunelock.orchestrator.connection import api_errors, flush, server
from tunelock.orchestrator.form_wording import has_form, reword, reword_outcome, using_form
from tunelock.runs import events
from tunelock.runs.report import Interrupted, RunFailed, RunReport

Parameters = ParamSpec("Parameters")
Report = TypeVar("Report")

_reports: ContextVar[list[Any] | None] = ContextVar("reports", default=None)
_signals: ContextVar[list[BaseException] | None] = ContextVar("signals", default=None)


class _Terminated(TerminationSignal):
    """A signal that has ended a subflow. Its parent ends in the same state."""

    def __init__(self, state: State[Any]) -> None:
        super().__init__(signal.SIGTERM)
        self.name, self.message = state.name, state.message


def ending_cleanly(flow: Callable[Parameters, Report]) -> Callable[Parameters, Report]:
    """Turn a flow's expected endings into states: an error of ours, a cancel, a stop or Ctrl-C."""

    @wraps(flow)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        engine_logs.unmute(flow_run.id)
        with ExitStack() as stack:
            if current_flow_run().deployment_id:
                stack.enter_context(using_form(inspect.signature(flow).parameters))
                _behave_as_served()
                # Once the flow has ended, the runner's SIGTERM would lose the log's last lines.
                stack.callback(flush)
            result: Any
            try:
                if current_flow_run().run_count > 1:
                    clear_artifacts()
                result = flow(*args, **kwargs)
            except TunelockError as error:
                result = failed_state(error)
            except (TerminationSignal, Interrupted) as stop:
                result = _stopped_state(stop)
            if isinstance(result, State) and not engine_logs.is_muted(flow_run.id):
                log_ending([result.message or ""], is_failure=result.is_failed())
            return result

    return run


def to_flow_state(flow: Callable[Parameters, RunReport]) -> Callable[Parameters, RunReport]:
    """End a flow in the state of its report, and its log with what the command line prints.

    A caller of the flow still gets the report, or the exception.
    """

    @wraps(flow)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        try:
            report = flow(*args, **kwargs)
        except RunFailed as failure:
            report = failure.report
        keep_report(report)
        shown = reword_outcome(report)
        state = _state_of(report, shown.error)
        log_ending([str(shown)], is_failure=state.is_failed())
        return state

    return run


def failed_state(error: TunelockError) -> State[Any]:
    """Return the state that ends a flow with this error."""
    return Failed(message=reword(str(error)), data=error)


def cancelled_state(error: TunelockError, name: str | None = None) -> State[Any]:
    """Return the state that ends a cancelled flow. A caller of the flow gets the error."""
    return Cancelled(name=name, message=str(error), data=error)


def log_ending(lines: Iterable[str], *, is_failure: bool = False) -> None:
    """Make these lines the last of the flow run's log."""
    if text := "\n".join(lines):
        get_run_logger().log(logging.ERROR if is_failure else logging.INFO, "%s", text)
        engine_logs.mute(flow_run.id)


def keep_report(report: object) -> None:
    """Keep a flow's report for `call_flow`, in case Prefect cannot record the flow's last state."""
    if (reports := _reports.get()) is not None:
        reports.append(report)


def call_flow(flow: Callable[[], Report]) -> Report:
    """Call a flow on the configured server or tunelock's own, and return its report.

    A flow that fails has a report too, and so has one whose server is lost as it ends.
    """
    reports: list[Report] = []
    token = _reports.set(reports)
    try:
        with server() as found, api_errors(found):
            return flow()
    except TunelockError as error:
        if not reports:
            raise
        if isinstance(error, TransientError):
            events.warn(f"Prefect has not recorded this outcome. {error}")
        return reports[-1]
    finally:
        _reports.reset(token)


@contextmanager
def passing_signals_on() -> Iterator[None]:
    """Surround a flow's call. A signal that ended it reaches the caller once its state is set."""
    signals: list[BaseException] = []
    token = _signals.set(signals)
    try:
        yield
    finally:
        _signals.reset(token)
        if signals:
            raise signals[0]


def _state_of(report: RunReport, message: str | None) -> State[Any]:
    if report.is_pending or not report.exit_code:
        return Completed(name=_name_of_success(report), message=message, data=report)
    if report.status == "interrupted":
        return Cancelled(name=cancelling.DETACHED, message=message, data=RunFailed(report))
    kind = Cancelled if report.status == "cancelled" else Failed
    return kind(message=message, data=RunFailed(report))


def _name_of_success(report: RunReport) -> str:
    states = set(report.steps.values())
    if "attached" in states:
        return "Attached"
    is_repeat = "cached" in states and "ran" not in states
    return "Cached" if is_repeat and report.status in ("succeeded", "prepared") else "Completed"


def _stopped_state(stop: BaseException) -> State[Any]:
    """Return the state for Ctrl-C, or for the signal of `serve` or a worker. Raise any other."""
    passed_on = stop
    state: State[Any]
    if isinstance(stop, Interrupted):
        state = Cancelled(name="Interrupted", message=stop.report.error)
    elif isinstance(stop, _Terminated):
        state = Cancelled(name=stop.name, message=stop.message)
    elif has_form():
        _on_signals(lambda *_: None, signal.SIGINT, signal.SIGTERM)
        state = cancelling.state_after_signal()
        passed_on = _Terminated(state)
    else:
        raise stop
    if (signals := _signals.get()) is not None:
        signals.append(passed_on)
    return cancelled_state(StoppedError(state.message or ""), state.name)


def _behave_as_served() -> None:
    """Prepare a deployment's process. Ctrl-C at `serve` reaches it too, and must stop no job."""

    def terminate(*_: object) -> NoReturn:
        _on_signals(lambda *_: None, signal.SIGINT, signal.SIGTERM)
        raise TerminationSignal(signal.SIGTERM)

    _on_signals(terminate, signal.SIGINT)
    engine_logs.mute_exit()


def _on_signals(handler: Callable[..., None], *numbers: int) -> None:
    for number in numbers if threading.current_thread() is threading.main_thread() else ():
        signal.signal(number, handler)
