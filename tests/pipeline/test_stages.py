"""A spec with `stages`: a chain of ordinary runs."""

from dataclasses import replace
from pathlib import Path

import pytest

import tunelock
from tests.support.chains import SCORED, chained, trained
from tests.support.direct import run_directly
from tests.support.waiting import until
from tunelock.cleanup.garbage import plan_cleanup
from tunelock.cli.dispatch import dispatch
from tunelock.errors import InputError
from tunelock.pipeline.advance import report_if_finished
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.stages import first_stage
from tunelock.runs.catalog import find_run
from tunelock.runs.options import Options
from tunelock.sweeps.member import Member
from tunelock.sweeps.points import points_of
from tunelock.sweeps.sweep import Sweep


def submits(plan):
    return [stage.steps["submit"].action for stage in plan.stages]


def test_each_stage_builds_on_the_last_and_an_edit_retrains_from_there(project):
    spec = chained(project).set({"evaluate": SCORED}).spec
    plan = tunelock.plan(spec)
    assert (plan.passed, plan.run, submits(plan)) == (True, None, ["run", "run"])

    report = run_directly(spec)
    first, second = (stage.run for stage in report.stages)
    assert (first, second) == (plan.stages[0].run, report.run)
    assert (first[:-13], second[:-13]) == (f"{project.name}-first", project.name)
    assert (report.evaluation.baseline, report.evaluation.candidate) == (2 / 40, 32 / 40)
    assert f"Stage first: {first}, succeeded" in str(report)
    assert first in Path(report.report_file).read_text()
    assert report_if_finished(load_context(spec)).stages == report.stages

    project.set({"stages.second.train.args.gain": 5, "evaluate.baseline": None})
    plan = tunelock.plan(spec)
    assert submits(plan) == ["cached", "run"]
    assert plan.changes == ["train.args.gain: 20 -> 5"]
    assert run_directly(spec, until="data").stages == []
    edited = run_directly(spec)
    assert (edited.run, edited.metrics, trained(project)) == (plan.run, {"skill": 17}, [10, 20, 5])

    # The stored run needs neither the spec nor the base's folder.
    (project.folder / "base" / "skill").unlink()
    assert run_directly(report.run).evaluation == report.evaluation


def test_a_failed_gate_stops_the_chain(project):
    gate = {"metric": "skill", "gate": {"min_score": 15}}
    spec = chained(project).set({"stages.first.evaluate": gate}).spec
    report = run_directly(spec)
    assert (report.exit_code, trained(project)) == (3, [10])
    assert [stage.status for stage in report.stages] == ["gate_failed", "pending"]
    assert submits(tunelock.plan(spec)) == ["cached", "blocked"]
    with pytest.raises(InputError, match="has not reached its last stage"):
        tunelock.publish(project.name, project.root / "published")


def test_a_mistake_in_a_later_stage_is_found_before_the_first_trains(project):
    spec = chained(project).set({"stages.second.data": "missing.jsonl"}).spec
    report = run_directly(spec)
    assert (report.status, project.jobs()) == ("invalid", [])
    assert report.error.startswith("Stage second: ")
    assert "missing.jsonl" in report.error
    assert [stage.passed for stage in tunelock.plan(spec).stages] == [True, False]


def test_the_rows_and_programs_of_a_later_stage_are_no_source_of_an_earlier_one(project):
    own = {"stages.second.data": "rows.jsonl", "stages.second.train.entry": "second.py"}
    spec = chained(project).set({**own, "evaluate": SCORED}).spec

    def first_run(answer):
        project.write("rows.jsonl", [{"question": "Fine?", "answer": answer}])
        project.write("second.py", f"import train  # {answer}")
        project.write("judge.py", f"# {answer}")
        return tunelock.plan(spec).stages[0].run

    assert first_run("yes") == first_run("no") is not None


@pytest.mark.chaos
def test_cancel_by_the_specs_name_stops_a_stage_and_another_store_continues(project, capsys):
    other = {"targets.other.store": str(project.root / "other"), "stages.second.target": "other"}
    spec = chained(project).set({**other, "recovery.stop_seconds": 0}).spec
    (project.control / "hold-10").touch()
    report = run_directly(spec, wait=False)
    assert "This is not the last stage" in str(report)
    until(lambda: trained(project), "the first stage to start")
    assert dispatch(["cancel", project.name]) == 0
    assert f"{report.run}: cancelled" in capsys.readouterr().out

    (project.control / "hold-10").unlink()
    report = run_directly(spec)
    assert report.metrics == {"skill": 32}
    assert (project.root / "other" / "runs" / report.run).is_dir()
    assert load_context(spec, Options("local")).spec.target == "local"


def test_adding_a_stage_to_a_finished_spec_trains_only_that(project):
    stages = chained(project).values.pop("stages")
    run_directly(project.set({"train": stages[0]["train"]}).spec)
    del project.values["train"]
    spec = project.set({"stages": stages}).spec
    assert submits(tunelock.plan(spec)) == ["cached", "run"]
    report = run_directly(spec)
    assert (report.metrics, trained(project)) == ({"skill": 32}, [10, 20])
    with pytest.raises(InputError, match=f"{report.run} builds on it"):
        plan_cleanup([find_run(report.stages[0].run)], None, False)


def test_gc_spares_a_stage_that_one_in_another_store_builds_on(project):
    other = {"targets.other.store": str(project.root / "other"), "stages.second.target": "other"}
    report = run_directly(chained(project).set(other).spec)
    first, second = (find_run(stage.run) for stage in report.stages)
    with pytest.raises(InputError, match=f"{second.id} builds on it"):
        plan_cleanup([first], None, False)
    both = plan_cleanup([first, second], None, False).garbage
    assert {first.id, second.id} <= {item.run for item in both}
    for item in plan_cleanup([second], None, False).garbage:
        item.delete()
    assert first.id in {item.run for item in plan_cleanup([first], None, False).garbage}


def test_a_new_stage_keeps_the_pins_of_the_spec_until_a_refresh(project):
    def pinned(today, **options):
        stage = first_stage(load_context(project.spec, Options(**options)))
        return stage.pin("model:owner/model", lambda: today)

    project.script("")
    assert pinned("old") == "old"
    del project.values["train"]
    chained(project)
    assert [pinned("new"), pinned("new", refresh=True), pinned("newer")] == ["old", "new", "new"]


def test_until_the_last_step_starts_no_further_stage(project):
    spec = chained(project).spec
    run_directly(spec, until="evaluate")
    assert trained(project) == [10]
    assert run_directly(spec, until="evaluate").metrics == {"skill": 32}


def swept(project, *axes):
    sweep = Sweep(str(project.spec), points_of(axes, None, 0), Options(), 2)
    sweep.prepare()
    sweep.run_to_completion(Member.advance, lambda: None)
    return sweep.report()


def test_a_sweep_trains_a_stage_that_its_points_share_once(project):
    chained(project).set({"evaluate.metric": "skill"})
    (project.control / "fail-10").touch()
    failed = swept(project, "stages.second.train.args.gain=1,2,3")
    assert ({run.status for run in failed.runs}, trained(project)) == ({"failed"}, [10])

    (project.control / "fail-10").unlink()
    report = swept(project, "stages.second.train.args.gain=1,2")
    assert [run.evaluation.candidate for run in report.runs] == [13, 14]
    assert (report.sweep, report.comparison.best) == (failed.sweep, report.runs[1].run)
    assert sorted(trained(project)) == [1, 2, 10, 10]


@pytest.mark.chaos
def test_a_sweep_of_an_earlier_stage_makes_a_chain_for_each_point(project):
    chained(project).set({"evaluate.metric": "skill"})
    report = swept(project, "stages.first.train.args.gain=1,2")
    assert [run.evaluation.candidate for run in report.runs] == [23, 24]


SPEC = """\
name: chain
model: owner/model
stages:
  - name: sft
    data: train.jsonl
  - name: dpo
    data: pairs.jsonl
    train: {method: dpo}
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "method: dpo",
            "method: dpo, beta: 1",
            ":8: stages.1.train.beta: unknown key",
        ),
        ("method: dpo", "method: grpo", ":8: stages.1.train.rewards: is missing"),
        ("    data: train.jsonl\n", "", ":4: stages.0.data: is missing"),
        ("name: dpo", "name: sft", ":6: stages.1.name: 'sft' is taken"),
        ("name: dpo", "name: d.po", ":6: stages.1.name: 'd.po' cannot name a stage"),
        ("name: dpo", "name: dpo\n    budget: 5", ":7: stages.1.budget: is not set for one stage"),
        ("name: dpo", "name: dpo\n    target: gpu", ":7: stages.1.target: 'gpu' is not under"),
        ("stages:", "train: {seed: 1}\nstages:", ":3: train: belongs in a stage"),
        ("model: owner/model\n", "", ": model: is missing. The first stage"),
    ],
)
def test_a_mistake_is_named_once_with_its_stage_and_line(project, old, new, message):
    with pytest.raises(InputError) as refused:
        load_context(project.write("spec.yaml", SPEC.replace(old, new)))
    assert str(refused.value).startswith(f"{project.spec}{message}")


def test_set_names_a_stage_or_counts_from_zero(project):
    spec = project.write("spec.yaml", SPEC)
    changes = Options(overrides=["stages.sft.data.holdout=0.1", "stages.1.train.seed=7"])
    sft, dpo = (stage.spec for stage in load_context(spec, changes).chain.stages)
    assert (sft.data.holdout, sft.train.seed, dpo.train.seed) == (0.1, 42, 7)
    with pytest.raises(InputError, match=r"no stage 'dop'\. Did you mean 'dpo'"):
        load_context(spec, replace(changes, overrides=["stages.dop.train.seed=7"]))


@pytest.mark.chaos
def test_dpo_after_sft_is_compared_with_the_base_by_every_metric(project, tiny_model):
    pairs = [{"prompt": f"Is {n} fine?", "chosen": "ok", "rejected": "no"} for n in range(200, 216)]
    project.write("pairs.jsonl", pairs[:8])
    project.write("held.jsonl", pairs[8:])
    values = project.sft(tiny_model).values
    sft = {"name": "sft", "data": values.pop("data")["train"], "train": values.pop("train")}
    args = {"max_steps": 1, "learning_rate": 1e-6}
    dpo = {"name": "dpo", "data": "pairs.jsonl", "train": {"method": "dpo", "args": args}}
    suite = {"data": "held.jsonl", "metric": "reward_accuracy"}
    project.set({"stages": [sft, dpo], "evaluate": {"data": "eval.jsonl", "suites": {"p": suite}}})
    report = run_directly(project.spec)
    assert report.status == "succeeded", report.error
    verdict = report.evaluation
    assert (verdict.against, verdict.baseline, verdict.candidate) == ("the base model", 0, 1)
    # The base is the reference too. Measured from the SFT stage, it would score 0 for no fault.
    assert (verdict.suites["p"].baseline, verdict.suites["p"].candidate) == (0.5, 1)
