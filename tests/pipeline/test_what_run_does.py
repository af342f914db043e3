"""Each row of the table in docs/topics/running.md, with real processes."""

import json
import signal

import pytest

import tunelock
from tests.support.prefect_api import flow_runs
from tests.support.projects import chain, model_of
from tests.support.waiting import is_alive, until
from tunelock.runs.known_stores import remember_store
from tunelock.store import open_store

pytestmark = pytest.mark.without_prefect


def test_a_second_run_finds_the_result(project):
    first = project.stepper().cli("run", "spec.yaml", "--json").json
    second = project.cli("run", "spec.yaml", "--json").json
    assert (first["status"], first["attempts"], first["metrics"]) == (
        "succeeded",
        1,
        {"score": 0.75},
    )
    assert first["steps"]["submit"] == "ran"
    assert set(second["steps"].values()) == {"cached", "skipped"}
    assert second["run"] == first["run"]
    assert model_of(second) == chain(6)
    assert len(project.jobs()) == 1


@pytest.mark.with_prefect
def test_killing_the_command_leaves_one_job_in_all(project):
    command = project.stepper("hold@3").start("run", "spec.yaml")
    held = project.held()
    command.kill()
    command.communicate()
    assert project.run(wait=False).steps["submit"] == "attached"
    assert is_alive(held["pid"])
    project.release()
    report = project.run()
    assert (report.status, report.attempts, project.starts()) == ("succeeded", 1, [0])
    assert len(project.jobs()) == 1


def test_a_failed_job_goes_on_from_its_checkpoint(project):
    failed = project.stepper("oom@3").cli("run", "spec.yaml", "--json", code=1)
    assert (failed.json["status"], failed.json["diagnosis"]["cause"]) == ("failed", "gpu_oom")
    assert "CUDA out of memory" in failed.err
    assert "Traceback" not in failed.err
    report = project.run()
    assert (report.attempts, project.starts(), model_of(report)) == (2, [0, 2], chain(6))


@pytest.mark.with_prefect
def test_other_inputs_wait_for_the_running_run_of_that_name(project):
    first = project.stepper("hold@1").run(wait=False)
    project.held()
    with pytest.raises(tunelock.InputError, match=r"(?s)still running.*args.steps: unset -> 8"):
        project.run(overrides={"train.args.steps": 8})
    beside = project.run(overrides={"train.args.steps": 8}, alongside=True)
    assert (first.status, beside.status, model_of(beside)) == ("submitted", "succeeded", chain(8))


@pytest.mark.with_prefect
def test_fresh_starts_over_and_later_runs_mean_the_newest(project):
    old = project.stepper().run()
    project.order("none@0", "hold@1")
    fresh = project.run(fresh=True, wait=False)
    project.held()
    retried = project.run(fresh=True, wait=False)
    assert (retried.run, retried.steps["submit"]) == (fresh.run, "attached")
    project.release()
    assert project.run().run == fresh.run != old.run
    assert tunelock.run(old.run).steps["submit"] == "cached"
    assert project.run(fresh=True).run not in (old.run, fresh.run)
    assert project.starts() == [0, 0, 0]


def test_cancel_ends_a_waiting_command_and_only_run_continues(project):
    waiting = project.stepper("hold@3").start("run", "spec.yaml", "--json")
    held = project.held()
    assert project.cli("cancel", project.name, "--json").json["status"] == "cancelled"
    assert not is_alive(held["pid"])
    assert not is_alive(held["worker"])
    answer = project.finish(waiting)
    assert (answer.code, answer.json["status"], len(project.jobs())) == (1, "cancelled", 1)
    assert model_of(project.run()) == chain(6)
    assert project.starts() == [0, 3]


def test_ctrl_c_stops_a_local_job_after_a_checkpoint(project):
    command = project.stepper("hold@3").start("run", "spec.yaml", "--json")
    held = project.held()
    command.send_signal(signal.SIGINT)
    answer = project.finish(command)
    assert (answer.code, answer.json["status"]) == (130, "interrupted")
    assert "Traceback" not in answer.err
    assert not is_alive(held["pid"])
    assert "checkpoint-3" in project.stored_checkpoints()
    assert [run["state_name"] for run in flow_runs(project)] == ["Interrupted"]


def test_a_terminated_command_leaves_its_job_running(project):
    command = project.stepper("hold@3").start("run", "spec.yaml")
    held = project.held()
    command.terminate()
    assert "Traceback" not in project.finish(command).err
    assert is_alive(held["pid"])


def test_racing_commands_share_one_job(project):
    project.stepper()
    commands = [project.start("run", "spec.yaml", "--json") for _ in range(3)]
    answers = [project.finish(command) for command in commands]
    assert [answer.code for answer in answers] == [0, 0, 0], answers
    assert project.starts() == [0]


def test_a_claim_whose_claimant_died_is_submitted_by_the_next_command(project):
    project.stepper().run()
    attempt = next(project.store.glob("runs/*/attempts/1"))
    claim = json.loads((attempt / "claim.json").read_text())
    claim["job"]["name"] += "x"
    (attempt / "claim.json").write_text(json.dumps(claim))
    (attempt / "job").rename(project.root / "as-if-never-started")
    assert project.run().attempts == 1
    assert project.jobs()[-1] == claim["job"]["name"]


def test_a_run_is_continued_by_its_id_without_the_project(project):
    run = project.stepper("oom@3").run().run
    project.folder.rename(project.root / "moved")
    with pytest.raises(tunelock.InputError, match="would change the inputs"):
        tunelock.run(run, overrides={"train.seed": 1})
    assert model_of(tunelock.run(run[:-4])) == chain(6)


def test_a_job_on_another_machine_is_not_taken_for_lost(project):
    project.stepper("hold@1").run(wait=False)
    project.held()
    file = next(project.store.glob("runs/*/attempts/1/claim.json"))
    claim = json.loads(file.read_text())
    claim["place"] |= {"host": "other-box", "home_id": "other"}
    file.write_text(json.dumps(claim))
    report = project.run()
    assert (report.status, report.exit_code, len(project.jobs())) == ("unreachable", 1, 1)
    project.cli("cancel", project.name, "--force")
    until(lambda: not is_alive(project.held()["pid"]), "the job to read its stop record")


def test_cancelling_a_name_finds_its_live_run_and_fresh_starts_a_failure_over(project):
    project.stepper("oom@3", "oom@3", "none@0", "hold@3")
    older = project.run()
    assert project.run(fresh=True).run != project.run(fresh=True).run
    tunelock.run(older.run, wait=False)
    project.held()
    assert project.cli("cancel", project.name, "--json").json["run"] == older.run
    assert project.starts() == [0, 0, 0, 2]


def test_damaged_records_are_written_anew_or_named(project):
    project.stepper().run()
    for name in ("report.json", "request.json"):
        next(project.store.glob(f"runs/*/{name}")).write_text("")
    assert project.run().status == "succeeded"
    next(project.store.glob("runs/*/attempts/1/claim.json")).write_text('{"format": 1}')
    assert "claim.json is not a tunelock record" in project.call("runs").err


@pytest.mark.with_prefect
def test_cancel_finds_the_live_one_of_two_targets_and_does_not_pass_over_a_lost_store(project):
    project.stepper("hold@1").set({"targets.other.store": str(project.root / "other")})
    run = project.run(target="other", wait=False).run
    held = project.held()
    assert project.run().run == run
    project.cli("cancel", run)
    assert not is_alive(held["pid"])
    remember_store(open_store("s3://out-of-reach/store"))
    assert "cannot be read" in project.cli("cancel", run, code=1).err
