"""Ends a task in the state that says what happened, such as `Cached`, `Attached` or `Cancelled`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import State, Task
from prefect.exceptions import TerminationSignal
from prefect.runtime import task_run
from prefect.states import Cancelled, Completed, Failed
from prefect.utilities.annotations import opaque, quote

from tunelock.errors import StoppedError, TransientError, TunelockError
from tunelock.orchestrator import engine_logs
from tunelock.orchestrator.form_wording import reword
from tunelock.pipeline.job_controller import JobEnded
from tunelock.pipeline.results import StepResult, Trained
from tunelock.runs.cancel import Detached
from tunelock.runs.report import RunReport

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class StatefulTask(Task[Parameters, Result]):
    """A task whose function returns its own state. A caller gets the value or the exception."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "wait_for" in kwargs:
            kwargs["wait_for"] = list(map(_as_input, kwargs["wait_for"]))
        state = super().__call__(*map(_as_input, args), **kwargs)
        if kwargs.get("return_state") or not isinstance(state, State):
            return state
        value = state.data.result  # type: ignore[union-attr]
        if not state.is_completed():
            raise value
        return value

    def with_options(self, **options: Any) -> Task[Parameters, Result]:
        """Keep this class in a copy, which Prefect makes as a plain `Task`."""
        copy = super().with_options(**options)
        copy.__class__ = type(self)
        return copy


def to_task_state(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make a function return its state. Prefect would call a cancel a crash, and log it."""

    @wraps(function)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        # Each step logs its own end, and the flow logs an error once.
        engine_logs.mute(task_run.id)
        try:
            result = function(*args, **kwargs)
        except (TerminationSignal, KeyboardInterrupt, Detached, StoppedError) as stop:
            return Cancelled(data=stop)
        except TransientError:
            raise
        except JobEnded as error:
            kind = Cancelled if error.attempt.state == "cancelled" else Failed
            return kind(message=error.message, data=error)
        except TunelockError as error:
            return Failed(message=reword(str(error)), data=error)
        return Completed(name=_name_of(result), data=result)

    return run


def _as_input(value: object) -> object:
    """Wrap a task's argument, so that only a step's result gives the graph an edge.

    Prefect would also draw one for each object inside it that an earlier task has returned.
    """
    return opaque(value) if isinstance(value, StepResult) else quote(value)


def _name_of(result: object) -> str:
    if isinstance(result, RunReport) and result.is_pending:
        return result.status.capitalize()
    state = result.state if isinstance(result, StepResult) else "ran"
    if isinstance(result, Trained) and result.submission.state == "attached":
        state = "attached"
    return state.capitalize() if state in ("cached", "attached", "skipped") else "Completed"
