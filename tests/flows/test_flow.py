"""What Prefect sees of a run."""

import os
import subprocess
import sys

import pytest

import tunelock
from tests.support.graded import graded
from tests.support.prefect_api import (
    artifacts_of,
    ask,
    flow_runs,
    logs_of,
    set_state,
    state_of,
    task_runs,
)
from tests.support.waiting import is_alive, until
from tunelock.orchestrator.home_server import HomeServer
from tunelock.runs.report import RunFailed

HELD_SCORER = """
import os, time
with open(os.environ["CONTROL"] + "/judging", "a") as notes:
    print(os.getpid(), file=notes)
time.sleep(600)
"""
EDGES = {
    "check target": set(),
    "build image": {"check target"},
    "stage source": {"check target"},
    "prefetch data": {"check target"},
    "check inputs": {"build image", "stage source", "prefetch data"},
    "submit training": {"check inputs"},
    "wait for job": {"submit training"},
    "download output": {"wait for job"},
    "evaluate model": {"download output"},
}


def edges_of(tasks):
    """Return the tasks that Prefect draws an edge from, for each task."""
    names = {task["id"]: name for name, task in tasks.items()}
    return {
        name: {names[entry["id"]] for inputs in task["task_inputs"].values() for entry in inputs}
        for name, task in tasks.items()
    }


def test_a_second_flow_shows_cache_hits_and_true_dependencies(project):
    project.write("rows.jsonl", [{"text": "a"}])
    project.stepper().set({"data": "rows.jsonl", "evaluate.metric": "score"})
    project.run()
    project.run()
    first, second = (task_runs(run, 9) for run in flow_runs(project))
    for tasks, state in ((first, "Completed"), (second, "Cached")):
        states = {name: task["state_name"] for name, task in tasks.items()}
        always = {"check target": "Completed", "build image": "Skipped"}
        assert states == dict.fromkeys(tasks, state) | always
    assert [run["state_name"] for run in flow_runs(project)] == ["Completed", "Cached"]
    assert ["training" in artifacts_of(run) for run in flow_runs(project)] == [True, False]
    assert "Cost: nothing was billed" in artifacts_of(flow_runs(project)[0])["summary"]["data"]
    assert edges_of(first) == edges_of(second) == EDGES


def test_a_hit_comes_from_the_store_and_writes_nothing(project):
    project.stepper().run(until="source")
    written = {file: file.stat().st_mtime_ns for file in project.store.rglob("*")}
    assert project.run(until="source").steps["source"] == "cached"
    assert {file: file.stat().st_mtime_ns for file in project.store.rglob("*")} == written


def test_a_passing_fault_is_retried_and_a_mistake_is_not(project, hub):
    hub.commit("acme/model", {"config.json": "{}"})
    project.stepper().set({"model": "acme/model"})
    hub.fail_with = 503
    command = project.start("run", "spec.yaml", "--until", "data")
    assert any("Trying again" in line for line in command.stderr)
    hub.fail_with = None
    assert project.finish(command).code == 0
    project.cli("run", "spec.yaml", "--set", "train.entry=absent.py", code=2)
    with pytest.raises(tunelock.InputError):
        project.run(overrides={"model": "acme/absent"})
    retried, mistaken = (task_runs(run, 4)["prefetch data"] for run in flow_runs(project))
    assert retried["run_count"] > 1
    assert (mistaken["run_count"], mistaken["state_name"]) == (1, "Failed")


def test_the_flow_is_a_subflow_and_raises_on_failure(project):
    from prefect import flow

    from tunelock.flows import train

    @flow
    def mine():
        with pytest.raises(RunFailed) as failure:
            train(project.spec)
        return failure.value.report.diagnosis["cause"], train(project.spec).status

    project.stepper("oom@1")
    with tunelock.server():
        assert mine() == ("gpu_oom", "succeeded")
    assert [run["state_name"] for run in flow_runs(project)] == ["Failed", "Completed"]


def test_importing_the_flows_changes_no_setting():
    program = """
import os, prefect.settings
state = lambda: (dict(os.environ), prefect.settings.get_current_settings().model_dump())
before = state()
import tunelock.flows
assert state() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_configured_server_is_used_even_for_an_unchanged_run(project, tmp_path):
    project.stepper().run()
    shared = HomeServer()
    profiles = f'active = "team"\n[profiles.team]\nPREFECT_API_URL = "{shared.url}/api"\n'
    (tmp_path / "profiles.toml").write_text(profiles)
    project.environment |= {"PREFECT_HOME": str(tmp_path), "TUNELOCK_HOME": str(tmp_path / "home")}
    assert "PREFECT_API_AUTH_STRING" in project.cli("run", "spec.yaml", code=1).err
    project.environment["PREFECT_API_AUTH_STRING"] = shared.auth
    project.cli("run", "spec.yaml")
    assert len(flow_runs(project)) == 2
    assert not (tmp_path / "home" / "prefect").exists()


def test_a_configured_server_that_is_down_is_named(project):
    project.stepper().environment["PREFECT_API_URL"] = "http://127.0.0.1:9/api"
    answer = project.cli("run", "spec.yaml", "--json", code=1)
    assert (answer.json["status"], project.jobs()) == ("unreachable", [])
    assert "127.0.0.1:9 cannot be reached" in answer.err
    assert "Traceback" not in answer.err


def test_a_talkative_job_is_a_few_log_records_and_a_failure_an_artifact(project):
    program = "for n in range(100_000): print('line', n)\nraise ValueError('<b>`bad`</b>')"
    report = project.script(program).run()
    (flow_run,) = flow_runs(project)
    assert flow_run["name"].startswith(f"{project.name}-")
    logs = until(lambda: (found := logs_of(flow_run))[-1:] == [str(report)] and found)
    assert len(logs) < 30
    assert any("more lines: tunelock logs" in text and "line 99999" in text for text in logs)
    diagnosis = artifacts_of(flow_run)["diagnosis"]["data"]
    assert "| ValueError: &lt;b&gt;`bad`&lt;/b&gt;" in diagnosis
    wanted = {"resource": {"id": [f"tunelock.run.{flow_run['name']}"]}}
    events = until(lambda: ask("events/filter", {"filter": wanted})["events"])
    assert (events[0]["event"], events[0]["payload"]["attempts"]) == ("tunelock.run.failed", 1)


def test_a_secret_comes_from_a_block_and_a_wrong_key_is_named(project):
    from prefect.blocks.system import Secret

    from tunelock.flows import train

    # Other tests share the server, and must not find this block under a name that they use.
    project.script("import os; print(os.environ['IN_BLOCK'][::-1])").set({"secrets": "IN_BLOCK"})
    with tunelock.server():
        Secret(value="from-a-block").save("in-block", overwrite=True)
        run = train(project.spec).run
        state = train(project.spec, overrides=["train.arg.x=1"], return_state=True)
    assert "kcolb-a-morf" in tunelock.Handle(run).logs()
    assert "IN_BLOCK" not in os.environ
    assert (state.name, "train.arg: unknown key" in state.message) == ("Failed", True)
    assert flow_runs(project)[-1]["name"] == project.name


def test_a_cancel_in_prefect_stops_the_job_of_the_last_command_that_waits(project):
    first = project.stepper("hold@3").start("run", "spec.yaml", "--json")
    held = project.held()
    command = project.start("run", "spec.yaml", "--json")
    assert any("attached" in line for line in command.stderr)
    detached, flow_run = flow_runs(project)
    set_state(detached, "CANCELLING")
    assert "goes on, since another flow run waits" in project.finish(first).json["error"]
    assert (flow_runs(project)[0]["state_name"], is_alive(held["pid"])) == ("Detached", True)

    set_state(flow_run, "CANCELLING")
    assert project.finish(command).json["status"] == "cancelled"
    assert (state_of(flow_run), is_alive(held["pid"])) == ("CANCELLED", False)


def waits_for_an_evaluation(flow_run):
    return "/evaluations/" in flow_run["labels"].get("tunelock.work", "")


@pytest.mark.chaos
def test_a_sweep_and_a_run_spare_the_evaluation_that_both_wait_for(project):
    graded(project).write("judge.py", HELD_SCORER)
    sweep = project.start("sweep", "spec.yaml", "train.args.skill=30", "--json")
    (scorer,) = until(lambda: project.notes("judging"), "the evaluation")

    def join():
        count = len(flow_runs(project))
        command = project.start("run", "spec.yaml", "--json")
        until(lambda: [*filter(waits_for_an_evaluation, flow_runs(project))][count:], "the run")
        return command

    def detach(command, index):
        set_state(flow_runs(project)[index], "CANCELLING")
        assert "goes on, since another flow run waits" in project.finish(command).json["error"]
        assert (flow_runs(project)[index]["state_name"], is_alive(scorer)) == ("Detached", True)

    detach(join(), 1)
    last = join()
    detach(sweep, 0)
    set_state(flow_runs(project)[-1], "CANCELLING")
    assert (project.finish(last).json["status"], is_alive(scorer)) == ("cancelled", False)


@pytest.mark.chaos
def test_a_cancel_spares_only_the_job_that_another_flow_run_waits_for(project):
    graded(project).write("judge.py", HELD_SCORER)
    commands = []
    for count in (1, 2):
        args = f'evaluate.args=["{{model_dir}}", "{count}"]'
        commands.append(project.start("run", "spec.yaml", "--set", args, "--json"))
        until(lambda count=count: len(project.notes("judging")) == count, "the evaluation")
    until(lambda: all(map(waits_for_an_evaluation, flow_runs(project))))
    set_state(flow_runs(project)[0], "CANCELLING")
    assert project.finish(commands[0]).json["status"] == "cancelled"
    assert list(map(is_alive, project.notes("judging"))) == [False, True]
