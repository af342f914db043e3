"""Downloads and installs what a job needs on a login node, for compute nodes with no internet.

It fills the shared folders and caches in which the job will look, with the job's own code.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from tunelock.errors import TunelockError
from tunelock.file_locks import locked
from tunelock.job import clients
from tunelock.job.artifacts.written import WrittenFiles
from tunelock.job.description import Job
from tunelock.job.failures import JobFailed
from tunelock.job.fetch import fetch
from tunelock.job.follow_up import is_trained
from tunelock.job.journal import Journal
from tunelock.job.machine import Machine
from tunelock.job.program.command import job_variables
from tunelock.job.program.environment import Environment
from tunelock.job.retry import CLAIM_RETRY_SECONDS, retry_transient
from tunelock.job.stopping import StopFlag
from tunelock.job.workspace import Workspace
from tunelock.store import open_store, paths
from tunelock.store.records import read_record

STAGE_FLAG = "--stage"


def stage(store_url: str, claim_path: str, home: Path, stop: StopFlag) -> int:
    """Fetch a claimed job's inputs and install its requirements. Return the exit code."""
    clients.provide_for_store(store_url, home)
    store, machine = open_store(store_url), Machine()
    claim = retry_transient(lambda: read_record(store, claim_path), CLAIM_RETRY_SECONDS, print)
    job = Job.from_json((claim or {})["job"])
    workspace = Workspace(home, job, machine)
    # It is never flushed, so it only prints.
    journal = Journal(store, job, paths.written_by(0, 0))

    def fill(job: Job, workspace: Workspace) -> None:
        workspace.create()
        written, seconds = WrittenFiles(workspace), job.recovery["outage_seconds"]
        places = retry_transient(
            lambda: fetch(store, job, workspace, written), seconds, journal.event
        )
        with Environment(job, workspace, journal, stop) as environment, written.during_setup():
            environment.variables.update(job_variables(job, workspace, places, machine))
            environment.install_requirements()

    journal.event("Staging on the login node.")
    try:
        for uri in job.uris:
            clients.provide_for_store(uri, home)
        if any("hub" in reference for reference in job.references):
            clients.provide("huggingface_hub", home)
        with locked(workspace.lock):
            fill(job, workspace)
            if later := job.follow_up_job:
                models = {n: model for n, model in later.models.items() if not is_trained(model)}
                own = workspace.for_follow_up(later, machine)
                fill(replace(later, models=models), own)
                own.remove()
    except (TunelockError, JobFailed) as error:
        journal.event(f"Failed: {error}")
        return 1
    return 0
