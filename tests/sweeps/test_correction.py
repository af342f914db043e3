"""A run that a sweep has tried passes only after correcting for all of the sweep's settings."""

import pytest

import tunelock
from tests.support.direct import evaluate_directly, run_directly
from tests.support.graded import graded
from tunelock.pipeline.evaluating.standalone import load_evaluation_context
from tunelock.publishing.eligibility import GateNotPassedError
from tunelock.runs.options import Options
from tunelock.sweeps.member import Member
from tunelock.sweeps.points import points_of
from tunelock.sweeps.sweep import Sweep


def sweep(project, skills):
    work = Sweep(
        str(project.spec), points_of([f"train.args.skill={skills}"], None, 0), Options(), 2
    )
    work.prepare()
    work.run_to_completion(Member.advance, lambda: None)
    return work.report()


def test_a_narrow_pass_does_not_survive_further_values_by_any_route(project, tmp_path):
    # The skill 9 wins 7 rows and loses none, which is enough as one of 2 runs and not of 4.
    graded(project).set({"evaluate.gate": {"min_gain": 0}})
    first = sweep(project, "3,9")
    best = first.runs[1]
    assert (first.exit_code, best.status, best.evaluation.sweep_size) == (0, "succeeded", 2)

    later = sweep(project, "4,5")
    assert [run.evaluation.sweep_size for run in later.runs] == [4, 4]
    assert (later.exit_code, later.code) == (3, "gate_failed")
    assert f"{later.runs[1].run}: 40 rows are too few to tell in a sweep of 4 runs" in later.error
    with pytest.raises(tunelock.InputError, match="its sweep has grown to 4 runs"):
        tunelock.publish(best.run, to=str(tmp_path / "published"))

    by_id = run_directly(best.run)
    by_spec = run_directly(project.spec, {"train.args.skill": 9})
    evaluated = evaluate_directly(load_evaluation_context(best.run, Options()))
    for report in (by_id, by_spec, evaluated):
        verdict = report.evaluation
        assert (report.exit_code, verdict.sweep_size, verdict.outcome) == (3, 4, "no clear change")
        assert verdict.p_value == pytest.approx(2 * best.evaluation.p_value)
    with pytest.raises(GateNotPassedError, match="in a sweep of 4 runs"):
        tunelock.publish(best.run, to=str(tmp_path / "published"))

    assert sweep(project, "9").exit_code == 3
    assert sorted(project.notes("trained")) == [3, 4, 5, 9]
    assert sorted(project.notes("judged")) == [2, 3, 4, 5, 9]


def test_an_edit_to_the_logging_keeps_the_sweep_and_its_size(project):
    first = sweep(graded(project), "3,9")
    again = sweep(project.set({"train.env.WANDB_PROJECT": "p"}), "3,9")
    assert (again.sweep, again.runs[0].evaluation.sweep_size) == (first.sweep, 2)
    assert sorted(project.notes("trained")) == [3, 9]

    point = points_of(["train.args.skill=3"], None, 0)
    other = Sweep(str(project.set({"train.seed": 1}).spec), point, Options(), 1)
    other.prepare()
    assert other.id != first.sweep


@pytest.mark.chaos
def test_a_recipes_sweep_allows_for_shared_prompts_and_cut_answers(project, tiny_model):
    project.sft(tiny_model).set({"evaluate.metric": "token_f1"})
    answers = ("ok", "ok then", "ok fine")
    rows = [{"question": f"Is {n} fine?", "answer": a} for n in range(100, 112) for a in answers]
    project.write("eval.jsonl", rows)
    command = ("sweep", "spec.yaml", "train.args.learning_rate=1e-9,2e-2")

    swept = project.cli(*command, "--json", code=3).json

    untrained, trained = (run["evaluation"] for run in swept["runs"])
    assert (trained["n"], trained["clusters"], trained["sweep_size"]) == (36, 12, 2)
    assert (trained["right"], trained["partly_right"], trained["baseline_cut"]) == (12, 24, 36)
    assert (untrained["gate"], trained["gate"]) == ("inconclusive", "inconclusive")
    assert "36 of the baseline's answers hit the token limit" in swept["error"]
    best, other = swept["comparison"]["runs"]
    assert (swept["comparison"]["clusters"], other["bounds"]) == (12, [0, 1])
    assert best["tied_with"] == [other["run"]]
