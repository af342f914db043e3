"""What every backend must do."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support.aws import aws, needs_containers  # noqa: F401
from tests.support.hf import hf, on_hf_jobs  # noqa: F401
from tests.support.projects import chain, model_of
from tests.support.waiting import is_alive, until
from tunelock.backends import backend_at
from tunelock.job.processes import workers
from tunelock.runs.catalog import find_run

pytestmark = pytest.mark.without_prefect


@pytest.fixture(params=["local", "sagemaker", "ssh", "hf_jobs", "slurm", "kubernetes"])
def attempt(request, project):
    """A running job, found again from nothing but its claim."""
    if request.param == "sagemaker":
        needs_containers()
        project.set(request.getfixturevalue("aws").target())
    elif request.param != "local":
        request.getfixturevalue(f"on_{request.param}")
    run = project.stepper("hold@3").run(wait=False).run
    project.held()
    return find_run(run).training.latest()


def read_to_the_end(backend, job_id, cursor=None):
    lines, cursor = backend.logs(job_id, cursor)
    more, cursor = read_to_the_end(backend, job_id, cursor) if lines else ([], cursor)
    return lines + more, cursor


def test_a_job_is_found_listed_followed_downloaded_and_never_started_twice(project, attempt):
    job, backend = attempt.job, backend_at(json.loads(json.dumps(attempt.backend.place())))
    job_id = backend.find(job.name)
    assert backend.status(job_id).state == "running"
    assert job.name in backend.live_jobs()
    until(lambda: "step 3/6 loss 0.333" in read_to_the_end(backend, job_id)[0])
    early, cursor = read_to_the_end(backend, job_id)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: backend.submit(job, {}), range(4)))
    project.release()
    until(lambda: backend.status(job_id).state == "ended")
    assert job.name not in backend.live_jobs()
    backend.submit(job, {})
    backend.cancel(job_id)
    assert (backend.status(job_id).state, project.starts()) == ("ended", [0])
    lines = early + read_to_the_end(backend, job_id, cursor)[0]
    assert [line.split()[1] for line in lines if line.startswith("step")] == [
        f"{step}/6" for step in range(1, 7)
    ]
    report = project.run()
    assert (report.status, report.attempts) == ("succeeded", 1), report.error
    assert model_of(report) == chain(6)


def test_rendering_starts_nothing_and_cancelling_ends_every_process(project, attempt):
    backend, other = attempt.backend, replace(attempt.job, name=f"{attempt.job.name}0")
    assert other.name in json.dumps(backend.render(other))
    assert backend.find(other.name) is None
    job_id = backend.find(attempt.job.name)
    # Not the ids that the program notes: in a container, they mean other processes.
    processes = workers(attempt.job.name)
    assert len(processes) >= 2, "the program and its detached worker"
    backend.cancel(job_id)
    backend.cancel(job_id)
    until(lambda: backend.status(job_id).state == "ended")
    assert not any(map(is_alive, processes))
