"""What the tests of Slurm and Kubernetes share."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import tunelock
from tests.support.direct import run_directly
from tests.support.waiting import until
from tunelock.job.processes import workers
from tunelock.runs.catalog import find_run


def retarget(project, cluster, **options):
    """Replace the project's target, with none of the last one's options left."""
    del project.values["targets"][project.values["target"]]
    return project.set(cluster.target(**options))


def started(project, **options):
    """Submit the project's job, and return its attempts."""
    report = run_directly(project.spec, wait=False, **options)
    assert report.status == "submitted", report.error
    return find_run(report.run).training


def finished(project, **options):
    report = run_directly(project.spec, **options)
    assert report.status == "succeeded", report.error
    return report


def seen_by(report):
    return json.loads(Path(report.output_dir, "seen.json").read_text())


def runners_of(name):
    pids = workers(name)
    parents = (psutil.Process(pid).parent() for pid in pids)
    return (parent for parent in parents if parent.pid not in pids)


def runner_of(name):
    return next(runners_of(name))


def check_sweep_night_and_reconcile(project, signal):
    """Run all three on the project's target. `signal` ends the job that `reconcile` replaces."""
    from tunelock import flows
    from tunelock.flows.nightly import smoke_target

    project.stepper("hold@1", "hold@1", "hold@1").set({"evaluate.metric": "score"})
    with ThreadPoolExecutor(1) as pool:
        side_by_side = pool.submit(lambda: (project.held(2), project.release()))
        swept = tunelock.sweep(project.spec, {"train.seed": [1, 2]})
        side_by_side.result()
    assert [run.status for run in swept.runs] == ["succeeded"] * 2

    (project.control / "release").unlink()
    attempts = started(project)
    project.held(3)
    runner_of(attempts.latest().job.name).send_signal(signal)
    until(lambda: attempts.latest().has_ended)
    project.set({"smoke": {"minutes": 5}})
    with tunelock.server():
        (adopted,) = flows.reconcile(wait=True).adopted
        night = smoke_target(str(project.spec), project.values["target"], "1")
    assert (adopted.status, adopted.attempts, night.status) == ("succeeded", 2, "succeeded")
