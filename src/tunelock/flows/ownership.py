"""Records which process and which runs belong to a flow run.

The record is in the flow run's labels, so any process that reaches the server can read it.
"""

import os
import platform
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.runtime import flow_run as current

from tunelock.file_locks import is_held, locked
from tunelock.home import home_folder
from tunelock.runs.run import Run
from tunelock.store import Store, open_store
from tunelock.store.s3 import using_profile

HEARTBEAT_SECONDS = 60

_HEARTBEAT_TIMEOUT_SECONDS = 600
_PAGE = 200


@contextmanager
def owned() -> Iterator[None]:
    """Mark the current flow run as this process's."""
    lock = home_folder("flows") / f"{os.getpid()}-{os.urandom(4).hex()}.lock"
    with locked(lock):
        label(host=platform.node(), lock=str(lock), leaving="")
        try:
            yield
        finally:
            # Clear the label, since a user's own flow may go on long after this block.
            with suppress(Exception):
                label(lock="")
            lock.unlink(missing_ok=True)


def label(**values: str) -> None:
    """Label the current flow run. Each call is also a heartbeat."""
    labels: dict[str, Any] = {f"tunelock.{name}": value for name, value in values.items()}
    labels["tunelock.seen"] = time.time()
    get_client(sync_client=True).update_flow_run_labels(UUID(current.id), labels)


def label_runs(store: Store, runs: Iterable[Run], work: Iterable[str]) -> None:
    """Label the current flow run with its runs and the prefixes of the work that it waits for.

    Its own cancel finds their jobs by these labels, and the cancel of another flow run spares them.
    """
    ids = " ".join(run.id for run in runs)
    label(run=ids, store=store.url, profile=store.profile or "", work=" ".join(work))


def runs_of(flow_run: FlowRun) -> list[Run]:
    """Return the runs that a flow run is labelled with."""
    store, runs, profile = (
        str(flow_run.labels.get(f"tunelock.{n}") or "") for n in ("store", "run", "profile")
    )
    with using_profile(profile or None):
        return [Run(open_store(store), run) for run in runs.split() if store]


def is_alive(flow_run: FlowRun) -> bool:
    """Return whether a flow run's process lives: by its file lock, or else its heartbeat."""
    lock = Path(str(flow_run.labels["tunelock.lock"]))
    if flow_run.labels["tunelock.host"] == platform.node() and lock.parent.is_dir():
        return is_held(lock)
    return time.time() - float(flow_run.labels["tunelock.seen"]) < _HEARTBEAT_TIMEOUT_SECONDS


def open_flow_runs() -> list[FlowRun]:
    """Return tunelock's flow runs that Prefect shows as running or cancelling."""
    client, found = get_client(sync_client=True), list[FlowRun]()
    wanted = FlowRunFilter.model_validate({"state": {"type": {"any_": ["RUNNING", "CANCELLING"]}}})
    while page := client.read_flow_runs(flow_run_filter=wanted, limit=_PAGE, offset=len(found)):
        found += page
    return [flow_run for flow_run in found if flow_run.labels.get("tunelock.lock")]


def awaited_work(flow_run: FlowRun) -> set[str]:
    """Return the prefixes of the trainings and evaluations that a flow run waits for."""
    return set(str(flow_run.labels.get("tunelock.work") or "").split())


def waiting_flow_runs(store: str) -> list[FlowRun]:
    """Return the live flow runs that wait for a job of this store, and are not leaving."""
    return [
        flow_run
        for flow_run in open_flow_runs()
        if flow_run.state_type == StateType.RUNNING and not flow_run.labels.get("tunelock.leaving")
        if flow_run.labels.get("tunelock.store") == store and is_alive(flow_run)
    ]


def leave(flow_run: UUID | str) -> set[str]:
    """Record that a flow run stops waiting, and return the work that others still wait for.

    The record comes first, so of two that leave at once, at least one finds itself the last.
    """
    client, wanted = get_client(sync_client=True), UUID(str(flow_run))
    client.update_flow_run_labels(wanted, {"tunelock.leaving": True})
    store = str(client.read_flow_run(wanted).labels.get("tunelock.store"))
    return {work for other in waiting_flow_runs(store) for work in awaited_work(other)}
