"""Carries out a cancel of a flow run, and tells it apart from a stop of `serve` or a worker."""

import contextvars
import threading
import time
from contextlib import suppress
from typing import Any
from uuid import UUID

from prefect import State, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.logging.loggers import flow_run_logger
from prefect.runtime import flow_run as current
from prefect.states import Cancelled, Scheduled

from tunelock.errors import TunelockError
from tunelock.flows import ownership
from tunelock.runs.cancel import stop_runs
from tunelock.words import listed

DETACHED = "Detached"
"""The name of the state of a flow run that has ended while its job goes on."""

_RESTORE_SECONDS = 10


def is_cancelling() -> bool:
    """Return whether a user has cancelled the current flow run, or the one that it runs in.

    Stopping `serve` or a worker skips the state `Cancelling`, and so stops no job.
    """
    states = (_read(found).state for found in {current.id, current.root_flow_run_id} if found)
    return any(state and state.is_cancelling() for state in states)


def detached_message(runs: list[str]) -> str:
    return (
        f"Detached. The job of {listed(runs)} goes on, since another flow run waits for it. "
        "Cancelling that one stops it."
    )


def stop_jobs_of(flow_run: FlowRun) -> State[Any]:
    """Stop the jobs that no other flow run waits for, and return the state that says so."""
    spared, own = ownership.leave(flow_run.id), ownership.runs_of(flow_run)
    stop_runs(own, "cancel", sparing=spared)
    both = spared & ownership.awaited_work(flow_run)
    started = {run.id: {work.work for work in run.work() if work.count()} for run in own}
    shared = [run for run, work in started.items() if work & both]
    stopped = [run for run, work in started.items() if work and run not in shared]
    said = f" The job of {listed(stopped)} has stopped." if stopped else ""
    if shared:
        return Cancelled(name=DETACHED, message=detached_message(shared) + said)
    return Cancelled(message=f"Cancelled.{said or ' It had no job running.'}")


def carry_out_cancel() -> State[Any]:
    """Stop the jobs of the current flow run, which a user has cancelled. Return its last state."""
    return _ending(_read(current.id), is_cancelled=True)


def state_after_signal() -> State[Any]:
    """Return the last state of the current flow run, whose runner has told it to end."""
    return _ending(_read(current.id), is_cancelling())


def finish_cancelling(flow: Any, flow_run: FlowRun, state: Any) -> None:
    """Do what a flow's process has left undone, as the `on_cancellation` hook of its runner.

    Prefect kills that process after 30 s, and a job may need longer for its checkpoint.
    """
    if not flow_run.deployment_id:
        return
    found = _read(flow_run.id)
    assert found.state is not None
    ending = found.state
    if found.run_count and (ending.is_scheduled() or ending.is_pending()):
        # A user has asked for a retry while the process was still ending.
        ending = Scheduled()
    elif not ending.is_final():
        is_cancelled = ending.is_cancelling()
        ending = _ending(found, is_cancelled)
        # A night's job belongs to its subflow, which has died with the process.
        for subflow in _open_subflows(found):
            ending = _ending(subflow, is_cancelled)
            get_client(sync_client=True).set_flow_run_state(subflow.id, ending, force=True)
        flow_run_logger(found).info("%s", ending.message)
    arguments = [_restore, found, ending]
    threading.Thread(target=contextvars.copy_context().run, args=arguments, daemon=False).start()


def _ending(flow_run: FlowRun, is_cancelled: bool) -> State[Any]:
    if is_cancelled:
        try:
            return stop_jobs_of(flow_run)
        except TunelockError as error:
            return Cancelled(message=f"The job may still be running. {error}")
    cause = "`tunelock serve` or the worker was stopped."
    if live := [run.id for run in ownership.runs_of(flow_run) if run.may_be_live()]:
        return Cancelled(
            name=DETACHED,
            message=f"{cause} The job of {listed(live)} goes on, and a paid one bills. "
            "When serving starts again, a new flow run attaches to it.",
        )
    return Cancelled(message=f"{cause} No job is running, and a retry continues from here.")


def _restore(flow_run: FlowRun, ending: State[Any]) -> None:
    """Set `ending` once the runner has set its own `Cancelled`, as it does after any hook."""
    deadline = time.monotonic() + _RESTORE_SECONDS
    with suppress(Exception):
        while (state := _read(flow_run.id).state) and time.monotonic() < deadline:
            if state.is_cancelled() and state.message != ending.message:
                again: State[Any] = State(
                    type=ending.type, name=ending.name, message=ending.message
                )
                get_client(sync_client=True).set_flow_run_state(flow_run.id, again, force=True)
                return
            time.sleep(0.2)


def _open_subflows(flow_run: FlowRun) -> list[FlowRun]:
    wanted = FlowRunFilter.model_validate(
        {
            "parent_flow_run_id": {"any_": [flow_run.id]},
            "state": {"type": {"any_": ["RUNNING", "CANCELLING"]}},
        }
    )
    return get_client(sync_client=True).read_flow_runs(flow_run_filter=wanted)


def _read(flow_run: UUID | str) -> FlowRun:
    return get_client(sync_client=True).read_flow_run(UUID(str(flow_run)))
