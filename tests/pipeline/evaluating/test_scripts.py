"""A script is scored by its own numbers, or by an entry of its own."""

import pytest

import tunelock
from tests.support.direct import run_directly
from tests.support.graded import SCORER, graded

pytestmark = pytest.mark.without_prefect


@pytest.mark.with_prefect
def test_an_entry_is_paired_with_its_baseline_and_its_edits_retrain_nothing(project):
    from tunelock import flows

    first = graded(project).run()
    verdict = first.evaluation
    assert (verdict.n, verdict.baseline, verdict.candidate, verdict.won) == (40, 0.05, 0.75, 28)
    assert first.status == "succeeded"

    project.write("judge.py", SCORER.replace("range(40)", "range(30)"))
    elsewhere = {"backend": "local", "store": str(project.root / "other")}
    second = project.set({"targets.other": elsewhere, "evaluate.target": "other"}).run()
    assert (second.run, second.evaluation.candidate) == (first.run, 1)
    assert len(list(project.root.glob("other/runs/*/evaluations/*/attempts/1"))) == 2
    assert len(project.call("show", first.run, "--json").json["evaluation_timeline"]) == 4

    (project.folder / "judge.py").unlink()
    project.write("other/skill", "30")
    started = tunelock.evaluate(first.run, model=project.folder / "other", wait=False)
    with tunelock.server():
        (evaluated,) = flows.reconcile(wait=True).adopted
        assert (started.status, evaluated.run, flows.reconcile().adopted) == (
            "submitted",
            started.run,
            [],
        )
    assert (evaluated.run != first.run, evaluated.evaluation.candidate) == (True, 1)
    assert tunelock.Handle(evaluated.run).status() == "succeeded"
    assert project.notes("trained") == [30]
    with pytest.raises(tunelock.InputError, match="only evaluates a model"):
        tunelock.run(evaluated.run)


def test_a_number_is_held_against_an_earlier_runs_and_lower_can_be_better(project):
    graded(project).set({"evaluate": None})
    earlier = project.run()
    settings = {"metric": "val_loss", "baseline": f"run:{project.name}", "gate": {"max_score": 6}}
    project.set({"train.args.skill": 35, "evaluate": settings})
    for _ in range(2):
        verdict = project.run().evaluation
        assert (verdict.baseline, verdict.gain, verdict.against) == (10, 5, earlier.run)
        assert verdict.passed
    unsure = project.run(overrides={"evaluate.gate.min_gain": 1})
    assert (unsure.exit_code, unsure.evaluation.gate) == (3, "inconclusive")


@pytest.mark.parametrize(
    ("line", "is_shipped"),
    [
        ("from sklearn.metrics import f1_score", False),
        ("from sklearn import metrics", False),
        ("import os, metrics", True),
        ("from metrics import score", True),
        ("from . import (\n    data,\n    metrics,\n)", True),
        ("os.system('python metrics.py')", True),
    ],
)
def test_the_entry_is_shipped_to_a_training_that_may_use_it(project, line, is_shipped):
    graded(project).set({"evaluate.entry": "metrics.py"}).write("metrics.py", SCORER)
    project.write("helper.py", line)
    before = tunelock.plan(project.spec).run
    project.write("metrics.py", f"{SCORER}# Edited.")
    assert (tunelock.plan(project.spec).run != before) == is_shipped


def test_an_entry_runs_again_when_its_test_set_changes_and_the_model_does_not(project):
    graded(project).set({"train.inputs.test": "size", "evaluate.baseline": None})
    project.set({"evaluate.args": ["{model_dir}", "{inputs.test}"], "evaluate.gate": None})
    project.write("judge.py", SCORER.replace("range(40)", "range(int(open(sys.argv[2]).read()))"))
    reports = [project.write("size", size) and project.run() for size in ("40", "60")]
    assert [report.evaluation.candidate for report in reports] == [0.75, 0.5]
    assert tunelock.compare(project.name).runs[1].note.startswith("evaluated on other rows")


def test_a_trained_run_is_not_called_a_success_before_its_gate_is_applied(project):
    run = run_directly(graded(project).spec, until="download").run
    assert "not evaluated yet" in project.call("runs", project.name).out
    assert run_directly(run, {"evaluate.gate.min_gain": 0.7}).status == "gate_failed"
    told = project.call("why", run).out
    assert f"{run}: gate inconclusive" in told
    assert "Gain: +70.0 points" in told
