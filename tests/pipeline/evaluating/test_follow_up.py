"""The training's job generates the evaluation's answers too, once it has stored its result."""

import shutil

import pytest

from tests.support.direct import evaluate_directly, run_directly
from tests.support.follow_ups import await_saved_answers, order_generation
from tests.support.waiting import until
from tunelock.pipeline.loading import load_context
from tunelock.reports.summary import summarize
from tunelock.runs.cancel import stop_run
from tunelock.runs.catalog import find_run
from tunelock.runs.follow_up import FollowUp


@pytest.fixture
def sft(project, tiny_model):
    return project.sft(tiny_model)


def cached_answers(project):
    """Each key, with the record that names its answers by their checksum."""
    return {file.stem: file.read_text() for file in project.store.glob("steps/generate/*")}


def counts(attempts):
    return [line for line in attempts.log(1) if line.startswith("answered ")]


def scores(report):
    assert report.status == "succeeded", report.error
    return report.evaluation.baseline, report.evaluation.candidate


def held(project):
    """Return a run whose job has stored its model, and stands still after four answers."""
    run = find_run(run_directly(order_generation(project, "hold").spec, wait=False).run)
    await_saved_answers(run)
    return run


def test_an_evaluation_job_goes_on_from_the_answers_of_a_failed_follow_up(sft):
    report = run_directly(order_generation(sft, "fail").spec)
    assert (scores(report), report.attempts, len(sft.jobs())) == ((0, 1), 1, 2)
    assert "has stored its model, but not all answers" in report.warnings[-1]
    follow_up, evaluation = find_run(report.run).evaluations()
    assert (follow_up.latest().state, counts(evaluation)[0]) == ("failed", "answered 4/60")
    assert follow_up.names().keys() == cached_answers(sft).keys()
    assert not [path for path in sft.home.glob(f"work/{sft.name}-*") if path.is_dir()]

    logs = sft.call("logs", report.run, "--json").json["logs"]
    assert [each["work"] for each in logs] == ["training", "evaluation"]
    assert logs[0]["lines"].count("answered 4/60") == 1
    sft.call("gc", report.run, "--yes")
    assert (sft.jobs(), len(cached_answers(sft))) == ([], 3)


@pytest.mark.chaos
@pytest.mark.parametrize("lora", [{"r": 8}, None])
def test_one_job_gives_the_answers_and_keys_of_an_evaluation_job(sft, lora):
    sft.set({"train.lora": lora, "evaluate.gate": None, "evaluate.suites.fit.metric": "loss"})
    report = run_directly(sft.spec)
    assert (report.status, len(sft.jobs())) == ("succeeded", 1), report.error
    together = cached_answers(sft)

    for folder in ("generate", "evaluate"):
        shutil.rmtree(sft.store / "steps" / folder)
    next(sft.store.glob("runs/*/attempts/1/job/follow-up/keys.json")).unlink()
    apart = run_directly(sft.spec)
    assert (apart.evaluation, len(sft.jobs())) == (report.evaluation, 2)
    assert cached_answers(sft) == together


@pytest.mark.chaos
def test_eval_uses_the_answers_that_no_command_has_collected(sft):
    run = find_run(run_directly(sft.spec, wait=False).run)
    until(lambda: FollowUp.of(run.training), "the training")
    assert (scores(evaluate_directly(load_context(run.id))), len(sft.jobs())) == ((0, 1), 1)


@pytest.mark.chaos
def test_naming_a_target_gives_the_evaluation_its_own_job(sft):
    report = run_directly(sft.set({"evaluate.target": "local"}).spec)
    assert (scores(report), len(sft.jobs())) == ((0, 1), 2)
    assert FollowUp.of(find_run(report.run).training) is None


@pytest.mark.chaos
def test_an_evaluation_that_is_edited_meanwhile_costs_only_its_new_answers(sft):
    run = held(sft)
    sft.set({"evaluate.baseline": {"shots": 1}})
    waiting = run_directly(sft.spec, wait=False)
    assert (waiting.status, waiting.steps["download"]) == ("submitted", "ran")
    assert (summarize(run)["status"], len(sft.jobs())) == ("evaluating", 1)

    sft.release()
    assert run_directly(sft.spec).evaluation.candidate == 1
    sets = run.evaluations()[-1].claim(1).job.config["sets"]
    assert [each["name"] for each in sets] == ["baseline"]
    assert scores(run_directly(sft.set({"evaluate.baseline": None}).spec)) == (0, 1)
    assert len(sft.jobs()) == 2


@pytest.mark.chaos
def test_a_cancel_keeps_the_model_and_only_an_explicit_run_goes_on(sft):
    run = held(sft)
    assert [attempt.state for attempt in stop_run(run, "cancel")] == ["cancelled"]
    assert (run.training.latest().state, run.may_be_live()) == ("succeeded", False)
    assert (run_directly(sft.spec, automatic=True).status, len(sft.jobs())) == ("cancelled", 1)
    assert (scores(run_directly(sft.spec)), len(sft.jobs())) == ((0, 1), 2)


@pytest.mark.chaos
def test_a_job_that_is_killed_while_it_generates_costs_no_training(sft):
    run = held(sft)
    sft.kill_runner()
    report = run_directly(sft.spec, automatic=True)
    assert (scores(report), report.attempts) == ((0, 1), 1)
    assert counts(run.evaluations()[-1])[0] == "answered 4/60"


@pytest.mark.chaos
def test_a_job_leaves_the_baseline_to_another_that_is_generating_it(sft):
    held(sft)
    options = {"overrides": {"train.seed": 1}, "alongside": True}
    second = find_run(run_directly(sft.spec, wait=False, **options).run)
    until(lambda: not second.may_be_live(), "the second job")
    assert [*FollowUp.of(second.training).names().values()] == ["candidate"]
    assert run_directly(sft.spec, wait=False, **options).status == "busy"
    sft.release()
    assert (scores(run_directly(sft.spec, **options)), len(sft.jobs())) == ((0, 1), 2)
