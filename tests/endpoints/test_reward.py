"""The judge as a GRPO reward, which runs inside the job."""

import json
from collections import Counter

import pytest

from tests.budget.conftest import meter  # noqa: F401
from tests.support.aws import aws, needs_containers  # noqa: F401
from tests.support.direct import run_directly, stage_directly
from tests.support.endpoint import Raw, judge_by, known_answer, question, shared_words
from tunelock.checks.preflight import CHECKS
from tunelock.endpoints import caller
from tunelock.errors import InputError, OverBudgetError
from tunelock.pipeline.loading import load_context
from tunelock.recipes.judge_reward import judge_reward
from tunelock.runs.registration import Registration
from tunelock.runs.scratch import staging_file_lock

UNCHECKED = [name for check in CHECKS for name in check.names if name != "budget"]


def merit(data, answer):
    """Pass the controls, and give a random model's answers grades that vary."""
    return shared_words(data, answer) if known_answer(data) else len(set(answer)) % 11 / 10


@pytest.fixture
def judge(project, serve, tiny_model, monkeypatch):
    server = serve(judge_by(merit))
    monkeypatch.setenv("BIG_KEY", "k3y-of-the-endpoint")
    project.write("train.jsonl", [{"prompt": f"Tell me of {number}."} for number in range(16)])
    args = {"max_steps": 6, "per_device_train_batch_size": 4, "num_generations": 4}
    args |= {"max_completion_length": 8, "save_steps": 1}
    project.set({"train": {"method": "grpo", "rewards": [{"name": "judge"}], "args": args}})
    project.set({"model": str(tiny_model), "data.train": "train.jsonl", "evaluate.judge": "big"})
    project.set({"endpoints.big": server.settings(secret="BIG_KEY")})
    return server


@pytest.fixture
def submit(project, meter, monkeypatch):  # noqa: F811
    """Claim a job on a paid target, and return it with its reward as the recipe would load it."""
    target = {"backend": "metered", "store": str(project.store), "hourly": 1}
    monkeypatch.setenv("TUNELOCK_STORE", str(project.store))

    def submit(budget):
        project.set({"targets.m": target, "target": "m", "budget": budget})
        report = run_directly(project.spec, wait=False, skip_checks=UNCHECKED)
        assert report.status == "submitted", report.error
        billed = list(meter.values())[-1]
        reward = judge_reward(billed.job.config["rewards"][0]["args"])
        row = json.dumps({"prompt": [{"role": "user", "content": "Hi"}]})
        return billed, lambda texts: reward(
            row=[row] * len(texts), completions=[[{"content": text}] for text in texts]
        )

    return submit


def test_the_judge_and_the_machine_share_the_budget_over_attempts(project, judge, submit):
    first, reward = submit(2)
    assert first.job.secrets == ["BIG_KEY"]
    before = {file for file in project.store.rglob("*") if file.is_file()}
    assert reward(["ab", "abc", "<think>long</think>ab"]) == [0.2, 0.3, 0.2]
    with pytest.raises(OverBudgetError):
        reward([f"answer {number}" for number in range(1000)])
    assert 1.9 < judge.bill + first.worst <= 2
    written = {file for file in project.store.rglob("*") if file.is_file()} - before
    assert all("/attempts/1/job/" in str(file) for file in written)
    first.end("lost", 60)
    second, reward = submit(2)
    asked = len(judge.requests)
    assert (reward(["abc"]), len(judge.requests)) == ([0.3], asked)
    with pytest.raises(OverBudgetError):
        reward([f"answer {number}" for number in range(1000)])
    assert 1.9 < judge.bill + first.worst + second.worst <= 2


def test_a_failed_call_is_no_reward(project, judge, submit, monkeypatch, capsys):
    monkeypatch.setattr(caller, "_FIRST_PAUSE_SECONDS", 0.001)
    _, reward = submit(10)
    replies = {"down": Raw(502), "odd": "Hm.", "long": Raw(400), "good": "Score: 9"}
    judge.script = lambda request: replies[json.loads(question(request))["answer"]]
    assert reward(list(replies)) == [None, None, None, 0.9]
    judge.script = lambda request: Raw(401)
    assert reward(["new", "good"]) == [None, 0.9]
    assert "no reward from the judge" in capsys.readouterr().out


def test_a_judge_that_grades_nothing_ends_the_training(project, judge, submit):
    _, reward = submit(10)
    assert reward(["ab"]) == [0.2]
    judge.script = lambda request: Raw(401)
    batches = ["new", "newer", "ab", "new", "newer"]
    assert [reward([text]) for text in batches] == [[None], [None], [0.2], [None], [None]]
    with pytest.raises(InputError, match="graded nothing in 3 batches"):
        reward(["newest"])


def test_the_rubric_and_the_model_make_a_new_run_and_the_address_does_not(project, judge):
    def run_id(changes):
        context = load_context(project.set(changes).spec)
        with staging_file_lock():
            return Registration(context, stage_directly(context)).run.id

    ids = [
        run_id({}),
        run_id({"endpoints.big.url": "http://127.0.0.1:9/v1", "endpoints.big.price.input": 1}),
        run_id({"evaluate.judge": {"endpoint": "big", "rubric": "Short."}}),
        run_id({"endpoints.big.model": "bigger"}),
    ]
    assert (ids[0] == ids[1], len(set(ids))) == (True, 3)


def test_a_judge_that_fails_its_controls_rewards_no_training(project, judge):
    judge.script = lambda request: "Score: 10"
    assert (run_directly(project.spec).code, project.jobs()) == ("judge_untrusted", [])


def test_the_evaluation_adds_the_judges_grade_to_the_jobs_rewards(project, judge, evaluate):
    rewards = [{"name": "judge", "weight": 2}, {"name": "regex", "args": {"pattern": "a"}}]
    project.set({"train.rewards": rewards, "data.holdout": 4})
    verdict = evaluate(
        lambda asked: {"text": "abc", "reward": 1}, lambda asked: {"text": "b", "reward": 0}
    ).evaluation
    assert (verdict.metric, verdict.judge.trusted) == ("reward", True)
    assert (verdict.baseline, verdict.candidate) == pytest.approx((0.2, 1.6))


@pytest.mark.parametrize(
    ("unread", "gate"), [("theirs", {"max_drop": 0.3}), ("ours", {"min_score": 0.5})]
)
def test_an_unreadable_grade_could_be_any(project, judge, evaluate, unread, gate):
    sound = judge.script

    def script(request):
        answer = json.loads(question(request))["answer"]
        if answer not in ("ours", "theirs"):
            return sound(request)
        return "Hm." if answer == unread else "Score: 4"

    judge.script = script
    project.write("eval.jsonl", [{"prompt": f"Say {number}."} for number in range(30)])
    project.set({"data.eval": "eval.jsonl", "evaluate.gate": gate})
    verdict = evaluate(lambda asked: "ours", lambda asked: "theirs").evaluation
    assert (verdict.gate, verdict.won, verdict.cut) == ("inconclusive", 0, 0)
    assert (verdict.baseline_bounds if unread == "theirs" else verdict.candidate_bounds) == (0, 1)
    assert "the judgement of 30 rows could not be read" in verdict.reasons[0]


@pytest.mark.chaos
def test_a_job_on_sagemaker_counts_its_calls_in_a_store_on_s3(project, judge, aws):  # noqa: F811
    needs_containers()
    project.set({**aws.target(), "train.args.max_steps": 2, "budget": 20})
    report = run_directly(project.spec, skip_checks=UNCHECKED)
    assert report.status == "succeeded", str(report)
    assert report.metrics["reward"] > 0
    assert sum("Tell me of" in question(request) for request in judge.requests) == 8
    assert report.cost.tokens == pytest.approx(judge.bill)


@pytest.mark.chaos
def test_a_real_training_stops_at_its_budget_and_goes_on_with_a_larger_one(project, judge):
    project.set({"data.holdout": 4})
    assert run_directly(project.spec, {"budget": 0.1}).exit_code == 4
    judge.script = lambda request: f"{'word ' * 70}\n{judge_by(merit)(request)}"
    project.set({"train.args.max_steps": 12})
    stopped = run_directly(project.spec, {"budget": 0.5})
    assert (stopped.exit_code, stopped.attempts) == (4, 1), str(stopped)
    assert stopped.cost.spent <= 0.5
    assert project.stored_checkpoints()
    done = run_directly(project.spec, {"budget": 5})
    assert (done.status, done.attempts, done.evaluation.metric) == ("succeeded", 2, "reward")
    assert done.metrics["reward"] > 0
    assert set(Counter(map(json.dumps, judge.requests)).values()) == {1}
    stored = b"".join(file.read_bytes() for file in project.store.rglob("*") if file.is_file())
    assert b"k3y-of-the-endpoint" not in stored
