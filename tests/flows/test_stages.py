"""A spec with `stages` as one flow."""

import os
import signal
from pathlib import Path

import pytest

import tunelock
from tests.support.chains import chained, trained
from tests.support.prefect_api import ask, flow_runs, set_state, start, state_of
from tests.support.waiting import until
from tunelock.reports.smoke_history import History
from tunelock.store import open_store


def subflows(flow_run):
    wanted = {"parent_flow_run_id": {"any_": [flow_run["id"]]}}
    return ask("flow_runs/filter", {"flow_runs": wanted, "sort": "START_TIME_ASC"})


@pytest.mark.chaos
def test_killed_in_the_second_stage_the_same_command_ends_with_two_trainings(project):
    chained(project)
    (project.control / "hold-20").touch()
    command = project.start("run", "spec.yaml")
    until(lambda: trained(project) == [10, 20], "the second stage to start")
    os.killpg(command.pid, signal.SIGKILL)
    project.finish(command)

    (project.control / "hold-20").unlink()
    report = project.run()
    assert (report.status, report.metrics) == ("succeeded", {"skill": 32})
    assert (trained(project), len(project.jobs())) == ([10, 20], 2)
    stages = subflows(flow_runs(project)[-1])
    assert [run["name"] for run in stages] == [stage.run for stage in report.stages]
    assert stages[0]["state_name"] == "Cached"


def test_each_stage_is_a_subflow_and_a_failed_one_ends_the_flow(project):
    (chained(project).control / "fail-20").touch()
    report = project.run()
    assert [stage.status for stage in report.stages] == ["succeeded", "failed"]
    (flow_run,) = flow_runs(project)
    states = [run["state_name"] for run in (flow_run, *subflows(flow_run))]
    assert (report.exit_code, states) == (1, ["Failed", "Completed", "Failed"])


@pytest.mark.chaos
def test_a_served_chain_is_cancelled_in_its_stage_and_a_retry_goes_on(project, serve):
    chained(project).set({"recovery.stop_seconds": 0})
    (project.control / "hold-20").touch()
    serve()
    flow_run = start(f"train/{project.name}")
    until(lambda: trained(project) == [10, 20], "the second stage to start")
    set_state(flow_run, "CANCELLING")
    until(lambda: state_of(flow_run) == "CANCELLED", "the cancel")
    until(lambda: tunelock.Handle(project.name).status() == "cancelled", "the job to stop")
    until(lambda: subflows(flow_run)[1]["state_type"] == "CANCELLED", "the stage to end")

    (project.control / "hold-20").unlink()
    set_state(flow_run, "SCHEDULED")
    until(lambda: state_of(flow_run) == "COMPLETED", "the retry to end")
    assert trained(project) == [10, 20, 20]


@pytest.mark.chaos
def test_a_night_trains_every_stage_and_has_one_outcome(project, webhook):
    from tunelock.flows.nightly import smoke_target

    notify = {"to": webhook.url, "on": ["failure", "success"]}
    chained(project).set({"smoke.keep": 1, "notify": notify})

    def night(name):
        with tunelock.server():
            return smoke_target(str(project.spec), "local", name, return_state=True).name

    assert [night("1"), night("1"), night("2")] == ["Completed", "Cached", "Completed"]
    assert (trained(project), len(list(project.store.glob("runs/*")))) == ([10, 20] * 2, 2)
    (project.control / "fail-10").touch()
    assert night("3") == "Failed"
    history = History(open_store(str(project.store)), f"{project.name}-smoke-local")
    assert [night.status for night in history.results()] == ["succeeded", "succeeded", "failed"]
    assert [title.split()[-1] for title, _ in webhook.messages] == ["succeeded"] * 2 + ["failed"]


@pytest.mark.chaos
def test_a_handle_and_a_flow_of_ones_own_reach_the_last_stage(project):
    from prefect import flow

    from tunelock.flows import stages

    assert tunelock.submit(chained(project).spec).wait().metrics == {"skill": 32}

    @flow
    def own():
        with stages(project.spec, overrides={"stages.first.train.args.gain": 1}) as run:
            return Path(run.wait(), "skill").read_text()

    with tunelock.server():
        assert own() == "23"
