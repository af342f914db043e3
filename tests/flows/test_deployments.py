"""Deployments under a real `serve` and a real worker."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
import yaml

import tunelock
from tests.support.direct import run_directly
from tests.support.graded import graded
from tests.support.prefect_api import (
    artifacts_of,
    ask,
    delete_deployments,
    flow_runs,
    logs_of,
    set_state,
    state_of,
)
from tests.support.waiting import is_alive, until
from tunelock.job import processes
from tunelock.orchestrator.home_server import HomeServer

PREFECT_YAML = Path(__file__).parents[2] / "deployments" / "prefect.yaml"


def start(deployment, **parameters):
    from prefect.deployments import run_deployment

    with tunelock.server():
        return {"id": str(run_deployment(deployment, parameters=parameters, timeout=0).id)}


def runs_of_spec(project):
    """Return the project's flow runs, without those of `reconcile`."""
    return [run for run in flow_runs(project) if "spec" in run["parameters"]]


@pytest.mark.chaos
def test_a_schedule_fires_twice_and_trains_twice(project, serve):
    project.stepper().set({"smoke": {"cron": "* * * * * */6", "timezone": "Asia/Tokyo"}})
    serve()

    def passed():
        nights = [run for run in flow_runs(project) if "night" in run["parameters"]]
        return sum(run["state_type"] == "COMPLETED" for run in nights) >= 2

    until(passed, "two nights")
    assert project.starts()[:2] == [0, 0]


@pytest.mark.chaos
def test_restarting_serve_stops_no_job_and_no_schedule_and_a_retry_attaches(project, serve):
    project.stepper("hold@3").set({"smoke.cron": "0 3 1 1 *"})
    command, _ = serve()
    flow_run = start(f"train/{project.name}")
    held = project.held()
    command.terminate()
    project.finish(command)
    assert is_alive(held["pid"])
    (stopped,) = (run for run in flow_runs(project) if run["id"] == flow_run["id"])
    assert (stopped["state_name"], "goes on" in stopped["state"]["message"]) == ("Detached", True)
    for deployment in ask("deployments/filter"):
        assert not deployment["paused"]
        assert all(schedule["active"] for schedule in deployment["schedules"])
    serve()
    set_state(flow_run, "SCHEDULED")
    until(lambda: state_of(flow_run) == "RUNNING", "the retry")
    project.release()
    until(lambda: state_of(flow_run) == "COMPLETED", "the retry to end")
    assert (project.starts(), len(project.jobs())) == ([0], 1)


def test_the_workers_file_names_every_flow_and_only_its_parameters():
    from prefect.flows import load_flow_from_entrypoint

    deployments = yaml.safe_load(PREFECT_YAML.read_text())["deployments"]
    flows = [load_flow_from_entrypoint(each["entrypoint"]) for each in deployments]
    assert {flow.name for flow in flows} == {"train", "evaluate", "sweep", "smoke", "reconcile"}
    for flow, deployment in zip(flows, deployments, strict=True):
        assert deployment.get("parameters", {}).keys() <= flow.parameters.properties.keys()


@pytest.mark.chaos
def test_a_killed_workers_run_is_finished_by_reconcile(project, s3, bucket):
    project.stepper("hold@3").set({"targets.local.store": f"s3://{bucket}/store"})
    for file in project.folder.iterdir():
        s3.upload_file(str(file), bucket, f"specs/mine/{file.name}")
    server = HomeServer()
    with server.leased():
        project.environment |= {
            "PREFECT_API_URL": f"{server.url}/api",
            "PREFECT_API_AUTH_STRING": server.auth,
            "TUNELOCK_HOME": str(project.root / "workers-home"),
        }
        pool = ["--pool", "tunelock", "--type", "process"]
        environment = project.environment | {"PREFECT_WORKER_QUERY_SECONDS": "1"}
        project.environment, mine = environment, project.environment
        with (project.root / "worker.log").open("w") as log:
            worker = project.start_python(
                "-m", "prefect", "worker", "start", *pool, stdout=log, stderr=log
            )
        until(lambda: ask("work_pools/filter"), "the work pool")
        deploy = ["--no-prompt", "deploy", "--all", "--prefect-file", PREFECT_YAML]
        deployed = project.finish(project.start_python("-m", "prefect", *deploy))
        try:
            assert len(ask("deployments/filter")) == 5, deployed
            flow_run = start("train/team", spec=f"s3://{bucket}/specs/mine/spec.yaml")
            project.held()
            kill_with_its_flows(worker)
            project.release()
            project.environment = mine | {"TUNELOCK_HOME": str(project.root / "another-home")}
            done = project.cli("reconcile", "--json").json
        finally:
            delete_deployments()
    assert [report["status"] for report in done["adopted"]] == ["succeeded"]
    assert (state_of(flow_run), project.starts()) == ("CRASHED", [0])
    assert len(list(project.root.glob("*-home/jobs/*/started"))) == 1


def kill_with_its_flows(worker):
    # Jobs are detached, so they are not among its descendants.
    processes.send(processes.workers("no job has this name", worker.pid), signal.SIGKILL)
    worker.communicate()


@pytest.mark.chaos
def test_a_served_sweep_is_cancelled_with_its_jobs_and_a_run_is_judged(project, serve):
    graded(project)
    holds = [project.control / f"hold-{skill}" for skill in (20, 30)]
    for hold in holds:
        hold.touch()
    serve()
    given = {"axes": ["train.args.skill=20,30"], "parallel": 2}
    sweep = start(f"sweep/{project.name}", **given)
    until(lambda: len(project.notes("trained")) == 2, "both jobs")
    set_state(sweep, "CANCELLING")
    until(lambda: not any(map(processes.workers, project.jobs())), "both jobs to stop")
    until(lambda: state_of(sweep) == "CANCELLED", "the cancel")
    until(lambda: "has stopped" in str(runs_of_spec(project)[0]["state"]["message"]), "its message")
    shown = artifacts_of(sweep)
    assert shown["progress"]["description"] == "0/2 ended"
    assert shown["comparison"]["data"].count("<td>cancelled</td>") == 2

    for hold in holds:
        hold.unlink()
    for flow, parameters in (("sweep", given), ("evaluate", {"spec": project.name})):
        flow_run = start(f"{flow}/{project.name}", **parameters)
        until(lambda flow_run=flow_run: state_of(flow_run) == "COMPLETED", f"the {flow} flow")
    assert sorted(project.notes("judged")) == [2, 20, 30]


@pytest.mark.chaos
@pytest.mark.parametrize("is_stuck", [False, True])
def test_a_served_night_is_cancelled_with_its_subflow_and_its_job(project, serve, is_stuck):
    project.stepper("hold@1")
    serve()
    night = start(f"smoke/{project.name}")
    held = project.held()
    if is_stuck:
        # The runner kills a flow that does not end, and its hook then does the rest.
        lock = Path(runs_of_spec(project)[0]["labels"]["tunelock.lock"])
        os.kill(int(lock.name.partition("-")[0]), signal.SIGSTOP)
    set_state(night, "CANCELLING")
    until(
        lambda: [run["state_name"] for run in runs_of_spec(project)] == ["Cancelled"] * 2, "the end"
    )
    assert re.search("has stopped|was cancelled", runs_of_spec(project)[1]["state"]["message"])
    assert (is_alive(held["pid"]), project.starts()) == (False, [0])
    if not is_stuck:
        assert "<td>cancelled</td>" in artifacts_of(night)["nights"]["data"]


@pytest.mark.chaos
def test_serve_attaches_to_its_own_live_job_and_not_to_a_colleagues(project, serve):
    project.stepper("hold@1", "hold@1")
    mine, theirs = (
        run_directly(project.spec, {"train.seed": seed}, wait=False, alongside=True).run
        for seed in (1, 2)
    )
    project.held(2)
    record = project.store / "runs" / theirs / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"home": "a-colleagues"}))
    serve()
    until(lambda: f"Nobody waits for {theirs}" in str([*map(logs_of, flow_runs(project))]))
    named = ask("flow_runs/filter", {"flow_runs": {"name": {"any_": [mine, theirs]}}})
    assert [flow_run["name"] for flow_run in named] == [mine]
