"""The `reconcile` flow: finishes the runs whose flow has died."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import State, get_client, get_run_logger
from prefect.client.schemas.filters import FlowRunFilter
from prefect.events import emit_event
from prefect.exceptions import ObjectNotFound
from prefect.runtime import deployment
from prefect.states import Crashed
from pydantic import BaseModel

from tunelock.backends.base import Backend
from tunelock.backends.local import LocalBackend
from tunelock.cleanup.orphans import open_attempt, retry_clean_ups, stray_jobs
from tunelock.cleanup.retention import is_from_other_home
from tunelock.errors import ElsewhereError, TunelockError
from tunelock.flows import cancelling, ownership
from tunelock.flows.evaluating import evaluate
from tunelock.flows.flow_context import log_event
from tunelock.flows.parameters import masked_flow
from tunelock.flows.run_names import current_flow_run
from tunelock.flows.training import train
from tunelock.pipeline.loading import load_context
from tunelock.runs import events
from tunelock.runs.catalog import all_runs
from tunelock.runs.known_stores import remember_store
from tunelock.runs.options import Options
from tunelock.runs.report import RunFailed, RunReport
from tunelock.runs.run import Run
from tunelock.store import open_store


class Reconciled(BaseModel):
    """What one pass of `reconcile` did and found."""

    adopted: list[RunReport] = []
    """The outcome of each run that was picked up."""
    closed: list[str] = []
    """The ids of the flow runs whose process had died."""
    unattended: list[dict[str, str]] = []
    """Runs whose job goes on with nobody waiting. A later pass finishes them."""
    stray_jobs: list[dict[str, str]] = []
    """Live jobs of no known run. They may be a colleague's, so they are never stopped."""
    leftovers: list[dict[str, str]] = []
    """Ended jobs that still could not be cleaned up, as when a secret may not be deleted."""


@masked_flow(flow_run_name="reconcile", persist_result=False)
def reconcile(
    specs: list[str] = [],  # noqa: B006 - never changed, and gives the form a plain list
    stores: list[str] = [],  # noqa: B006
    wait: bool = False,
) -> Reconciled:
    """Finish or retry runs that nobody waits for, and report jobs that nobody owns.

    Args:
        specs: Specs whose stores and platforms are searched, beside all that this machine has used.
        stores: Further stores, such as the team's `s3://` URI.
        wait: Wait for jobs that still run. Otherwise a later pass finishes them.
    """
    done = Reconciled()
    with ownership.owned():
        with events.listening(log_event):
            backends = list(_register_stores(specs, stores))
            watched = _close_dead_flow_runs(done)
            runs = list(all_runs())
            orphans = [run for run in runs if run.id not in watched and _is_open(run)]
        # Every run is moved along before any is waited for.
        outcomes = {run.id: _adopt(run, False) for run in orphans if not _running_job(run)}
        for run in orphans if wait else []:
            if _is_open(run):
                outcomes[run.id] = _adopt(run, True)
        done.adopted = [report for report in outcomes.values() if report]
        with events.listening(log_event):
            done.unattended = [
                {"run": run.id, "job": job}
                for run in orphans
                if (job := _running_job(run)) and not _attach_flow_run(run)
            ]
            done.leftovers = retry_clean_ups()
            done.stray_jobs = list(stray_jobs(backends))
            for found in done.unattended:
                events.note(
                    f"Nobody waits for {found['run']}, whose job {found['job']} still runs."
                )
            for found in done.stray_jobs:
                events.warn(f"The {found['backend']} job {found['job']} belongs to no known run.")
                resource = {"prefect.resource.id": f"tunelock.job.{found['job']}"}
                emit_event("tunelock.job.stray", resource, payload=found)
    return done


def _register_stores(specs: list[str], stores: list[str]) -> Iterator[tuple[str, Backend]]:
    """Add these stores to the known ones, and yield the backends to search for stray jobs."""
    yield "local", LocalBackend.configured(LocalBackend.Options())
    for url in stores:
        remember_store(open_store(url if "://" in url else str(Path(url).expanduser().resolve())))
    for spec in specs:
        try:
            loaded = load_context(spec)
            whole = loaded.spec
            nightly = whole.smoke.targets if whole.smoke and whole.smoke.enabled else []
            for target in {*(stage.spec.target for stage in loaded.stages), *nightly}:
                context = load_context(spec, Options(target))
                context.remember_store()
                yield context.target.backend, context.backend
        except TunelockError as error:
            events.warn(f"The stores of {spec} are left out. {error}")


def _close_dead_flow_runs(done: Reconciled) -> set[str]:
    """End each flow run whose process has died. Return the runs that live flows wait for."""
    watched = set()
    for flow_run in ownership.open_flow_runs():
        runs = ownership.runs_of(flow_run)
        if ownership.is_alive(flow_run):
            watched |= {run.id for run in runs}
            continue
        for run in runs:
            remember_store(run.store, run.name)
        state: State[Any] = Crashed(message="Its process died. Any job of its own goes on.")
        if flow_run.state and flow_run.state.is_cancelling():
            try:
                state = cancelling.stop_jobs_of(flow_run)
            except TunelockError as error:
                events.warn(f"The job of the cancelled {flow_run.name} may still run. {error}")
                continue
        get_client(sync_client=True).set_flow_run_state(flow_run.id, state, force=True)
        done.closed.append(str(flow_run.id))
        events.note(f"Closed the flow run {flow_run.name}, whose process had died.")
    return watched


def _is_open(run: Run) -> bool:
    try:
        return open_attempt(run) is not None
    except ElsewhereError:
        return False
    except TunelockError as error:
        events.warn(f"{run.id} is left as it is. {error}")
        return False


def _running_job(run: Run) -> str | None:
    with suppress(TunelockError):
        attempt = open_attempt(run)
        if attempt and attempt.status and attempt.status.state != "ended":
            return None if attempt.is_overdue else attempt.job.name
    return None


def _attach_flow_run(run: Run) -> bool:
    """Start a flow run that waits for a live job, on a deployment served beside this one.

    Return whether the run has one now. Waiting here would hold up every later pass.
    """
    if not current_flow_run().deployment_id:
        return False
    client = get_client(sync_client=True)
    named = client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate({"name": {"any_": [run.id]}})
    )
    # A colleague may wait for it on another server, and a cancel here would stop it under them.
    if is_from_other_home(run) and not named:
        return False
    if any(flow_run.state and not flow_run.state.is_final() for flow_run in named):
        return True
    waiting = ownership.waiting_flow_runs(run.store.url)
    if any(other.id == run.id for flow_run in waiting for other in ownership.runs_of(flow_run)):
        return True
    flow = train if run.trains else evaluate
    try:
        served = client.read_deployment_by_name(f"{flow.name}/{deployment.name}")
    except ObjectNotFound:
        return False
    parameters = {"spec": run.id, "automatic": True}
    client.create_flow_run_from_deployment(served.id, parameters=parameters, name=run.id)
    events.note(f"Nobody waited for the job of {run.id}. A new flow run attaches to it.")
    return True


def finish_run(run: Run, *, wait: bool) -> RunReport:
    """Take a run to its verdict in its own flow. One that has failed or was cancelled stays so."""
    if run.trains:
        return train(run.id, wait=wait, automatic=True)
    return evaluate(run.id, wait=wait, automatic=True)


def _adopt(run: Run, wait: bool) -> RunReport | None:
    try:
        return finish_run(run, wait=wait)
    except RunFailed as failure:
        return failure.report
    except Exception as error:
        # One broken run must not keep the others from being picked up.
        get_run_logger().warning("%s is left as it is. %s", run.id, error)
        return None
