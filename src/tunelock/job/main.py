"""The job's entry point on each node: `python runtime.zip JOB STORE CLAIM HOME`.

With `--stage` after that, it only downloads and installs what the job needs.
"""

from __future__ import annotations

import signal
import sys
import time
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import Callable

from tunelock.errors import DamagedError, TunelockError
from tunelock.file_locks import locked
from tunelock.job import clients
from tunelock.job.description import Job
from tunelock.job.follow_up import prepare_follow_up
from tunelock.job.machine import Machine
from tunelock.job.processes import start_guard
from tunelock.job.retry import CLAIM_RETRY_SECONDS, Result, retry_transient
from tunelock.job.run_time import earlier_run_time, record_run_time
from tunelock.job.runner import Runner
from tunelock.job.stage import STAGE_FLAG, stage
from tunelock.job.stopping import StopFlag, TimeLimit, machine_started_at
from tunelock.job.workspace import Workspace
from tunelock.store import Store, open_store, paths
from tunelock.store.records import Record, read_record, write_record
from tunelock.store.streams import StreamWriter


def main() -> None:
    name, store_url, claim_path, home, *flags = sys.argv[1:]
    start_guard(name)
    stop = StopFlag()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    machine, limit = Machine.detect(name), TimeLimit(stop)
    try:
        if STAGE_FLAG in flags:
            sys.exit(stage(store_url, claim_path, Path(home), stop))
        sys.exit(_run(name, store_url, claim_path, Path(home), machine, limit))
    except (TunelockError, OSError) as error:
        machine.write_failure_file(str(error))
        sys.exit(f"[tunelock] Cannot record a result: {error}")


def _run(
    name: str, store_url: str, claim_path: str, home: Path, machine: Machine, limit: TimeLimit
) -> int:
    """Run the job of a claim, unless it has ended already. Return the exit code."""
    machine.spare_system_disk(home)
    clients.provide_for_store(store_url, home)
    store = open_store(store_url)

    def read(path: str) -> Record:
        return retry_transient(lambda: read_record(store, path), CLAIM_RETRY_SECONDS, print) or {}

    claim = read(claim_path)
    if not claim:
        raise DamagedError(f"{store_url}/{claim_path} does not exist.")
    job = Job.from_json(claim["job"])
    if job.name != name:
        print(f"[tunelock] This attempt belongs to {job.name}, so {name} does nothing.")
        return 0
    for uri in job.uris:
        clients.provide_for_store(uri, home)
    # A platform may start one job several times, as after a spot interruption.
    start_number, earlier = read(job.paths.started).get("life", 0) + 1, {}
    if start_number > 1:
        earlier = read(job.paths.result) or read(job.paths.progress)
    is_trained, follow_up = earlier.get("status") == "succeeded", job.follow_up_job
    last = read(follow_up.paths.result) if is_trained and follow_up else earlier
    if last.get("status", "stopped") != "stopped":
        return 0 if is_trained else 1
    workspace = Workspace(home, job, machine)
    billed_since = _first_event_at(earlier)
    if machine.sagemaker and job.time_limit:
        booted_at = machine_started_at(claim.get("claimed_at", 0))
        billed_since = booted_at - earlier_run_time(store, job, start_number)
        if machine.rank == 0:
            record_run_time(store, job, start_number, booted_at)
    limit.arm(job, billed_since)
    log = StreamWriter(job.paths.stream("log"), paths.written_by(start_number, machine.rank))
    with locked(workspace.lock):
        if is_trained:
            code = 0
            started = {**read(job.paths.started), "life": start_number}
            write_record(store, job.paths.started, started)
        else:
            runner = Runner(store, job, workspace, machine, limit.stop, start_number, earlier, log)
            code = runner.run()
            limit.record_timeout(store, job)
        if code == 0 and follow_up:
            try:
                _run_follow_up(store, job, workspace, machine, limit, log)
            except Exception:
                # The training has succeeded, and an evaluation job generates what is missing.
                traceback.print_exc()
    return code


def _run_follow_up(
    store: Store,
    training: Job,
    trained: Workspace,
    machine: Machine,
    limit: TimeLimit,
    log: StreamWriter,
) -> None:
    """Generate the evaluation's answers. `trained` is the workspace that the training has left."""

    def retry(call: Callable[[], Result]) -> Result:
        return retry_transient(call, training.recovery["outage_seconds"], print)

    with ExitStack() as leaving:
        # However it ends, the store has the model and the answers so far.
        leaving.callback(trained.remove)
        job = retry(lambda: prepare_follow_up(store, training))
        if not job.config["sets"]:
            result = {"status": "succeeded", "ended_at": time.time()}
            retry(lambda: write_record(store, job.paths.result, result))
            return
        for model in job.models.values():
            if model.get("tree") == training.paths.output:
                trained.keep_output_as_model(model["digest"])
        workspace = trained.for_follow_up(job, machine)
        leaving.callback(workspace.remove)
        started = retry(lambda: read_record(store, job.paths.started)) or {}
        start_number = started.get("life", 0) + 1
        Runner(store, job, workspace, machine, limit.stop, start_number, {}, log).run()
        limit.record_timeout(store, job)


def _first_event_at(earlier: Record) -> float | None:
    """Return when a job that was started again first ran. It has used at most the time since."""
    events = earlier.get("timeline")
    return float(events[0]["at"]) if events else None
