import os
import signal

import pytest

import tunelock
from tests.support.graded import graded
from tests.support.prefect_api import artifacts_of, flow_runs, task_runs
from tests.support.waiting import until

TAKES_NO_FLAG = "import argparse; argparse.ArgumentParser().parse_args()"


def test_a_sweep_that_is_killed_halfway_trains_each_point_once_with_one_baseline(project):
    graded(project)
    command = ("sweep", "spec.yaml", "train.args.skill=3,10,20,30,38,39", "--parallel", 2)
    holds = [project.control / f"hold-{skill}" for skill in (30, 38)]
    for hold in holds:
        hold.touch()
    first = project.start(*command)
    until(lambda: {30, 38} <= set(project.notes("trained")), "half of the sweep")
    os.killpg(first.pid, signal.SIGKILL)
    assert 39 not in project.notes("trained")
    for hold in holds:
        hold.unlink()

    shown_text = project.cli(*command).out
    assert sorted(project.notes("trained")) == [3, 10, 20, 30, 38, 39]
    assert sorted(project.notes("judged")) == [2, 3, 10, 20, 30, 38, 39]
    compared = tunelock.compare(project.name)
    assert [run.settings for run in compared.runs] == [
        {"train.args.skill": skill} for skill in (39, 38, 30, 20, 10, 3)
    ]
    best, second, third, *_ = compared.runs
    # Nine rows won and none lost are too few, once corrected for 15 pairs.
    assert f"The best cannot be told apart from {second.run}, {third.run}." in shown_text
    assert (best.tied_with, compared.n, compared.runs[-1].status) == (
        [second.run, third.run],
        40,
        "gate_failed",
    )


def test_one_failure_stops_no_other_and_an_extended_sweep_runs_what_is_missing(project):
    graded(project).set({"evaluate": None})
    (project.control / "fail-1").touch()
    failed = tunelock.sweep(project.spec, {"train.args.skill": [1, 2]})
    assert (failed.exit_code, [run.status for run in failed.runs]) == (1, ["failed", "succeeded"])
    assert failed.error.endswith("unchanged will not help.")
    assert "learning_rate must be positive" in failed.runs[0].diagnosis["evidence"][-1]

    (project.control / "fail-1").unlink()
    longer = tunelock.sweep(
        project.spec, "train.args.skill=1,2,3", overrides={"evaluate.metric": "val_loss"}
    )
    assert (longer.status, longer.sweep) == ("succeeded", failed.sweep)
    assert project.notes("trained") == [1, 2, 1, 3]
    assert [run.score for run in longer.comparison.runs] == [37, 38, 39]


def test_a_sweep_stops_when_its_first_runs_and_its_last_fail_alike_before_any_step(project):
    project.script(TAKES_NO_FLAG).set({"recovery.max_restarts": 0})
    report = tunelock.sweep(project.spec, "train.args.rate=1,2,3,4,5")
    statuses = [run.status for run in report.runs]
    assert statuses == ["failed", "failed", "prepared", "prepared", "failed"]
    assert (report.exit_code, len(project.jobs())) == (1, 3)
    assert "did not start 2 of 5 runs" in report.error
    (flow_run,) = flow_runs(project)
    assert flow_run["name"] == f"{project.name}-sweep"
    bar = artifacts_of(flow_run)["progress"]
    assert (bar["data"], bar["description"]) == (60, "3/5 ended, 3 failed")
    assert "train.args.rate=5" in task_runs(flow_run, 4)


@pytest.mark.chaos
def test_a_stopped_sweep_gets_further_when_it_is_started_again(project):
    project.script(TAKES_NO_FLAG).set({"recovery.max_restarts": 0})
    reports = [tunelock.sweep(project.spec, "train.args.rate=1,2,3,4,5") for _ in range(2)]
    assert [[run.status for run in report.runs].count("failed") for report in reports] == [3, 5]


@pytest.mark.chaos
def test_a_sweep_goes_on_if_only_its_first_values_are_at_fault(project):
    graded(project).set({"evaluate": None})
    for skill in (1, 2, 3):
        (project.control / f"fail-{skill}").touch()
    tunelock.sweep(project.spec, "train.args.skill=1,2,3,4,5")
    assert project.notes("trained") == [1, 2, 5, 3, 4]


@pytest.mark.chaos
def test_a_sweep_goes_on_if_its_runs_fail_after_a_step(project):
    project.stepper(*["oom@1"] * 4)
    report = tunelock.sweep(project.spec, "train.args.steps=3,4,5,6")
    assert [run.status for run in report.runs] == ["failed"] * 4


@pytest.mark.chaos
def test_a_sweep_goes_on_while_a_slow_run_takes_steps(project):
    project.stepper("hold@1", "oom@0", "oom@0", "oom@0")
    steps = "train.args.steps=3,4,5,6,7,8"
    first = project.start("sweep", "spec.yaml", "train.args.steps=3")
    project.held()
    second = project.start("sweep", "spec.yaml", steps, "--parallel", 2)
    until(lambda: len(project.starts()) == 6, "every run to start")
    project.release()
    assert (project.finish(first).code, project.finish(second).code) == (0, 1)


def test_a_bad_value_in_the_last_point_stops_the_first(project):
    graded(project)
    with pytest.raises(tunelock.InputError, match=r"With train\.seed=x: .*whole number"):
        tunelock.sweep(project.spec, "train.seed=1,x")
    with pytest.raises(tunelock.InputError, match=r"With train\.entry=gone\.py: .*no file"):
        tunelock.sweep(project.spec, "train.entry=train.py,gone.py")
    assert project.jobs() == []


@pytest.mark.chaos
def test_six_recipes_killed_halfway_share_one_baseline(project, tiny_model):
    # Corrected for six runs, 20 rows cannot show the usual gain of 0.5.
    project.sft(tiny_model).set({"evaluate.gate.min_gain": 0.3})
    rates = "train.args.learning_rate=1e-9,1e-4,1e-3,1e-2,2e-2,3e-2"
    first = project.start("sweep", "spec.yaml", rates, "--parallel", 2)
    for count in range(1, 5):
        until(lambda count=count: len(project.jobs()) >= count, "the next job")
    os.killpg(first.pid, signal.SIGKILL)
    second = project.start("sweep", "spec.yaml", rates, "--parallel", 2)
    print(second.communicate()[0])

    assert (second.returncode, len(project.jobs())) == (0, 6)
    assert len(list(project.store.glob("runs/*/attempts/*"))) == 6
    answers = project.store.glob("runs/*/attempts/1/job/follow-up/attempts/1/job/output/files/*")
    sets = [file.stem for file in answers]
    assert sorted(sets) == ["baseline", *["candidate"] * 6, "few_shot.baseline"]
