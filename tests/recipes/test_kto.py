import pytest

import tunelock
from tests.recipes.launches import ROWS, assistant, user
from tests.support.direct import run_directly

ARGS = {"max_steps": 6, "learning_rate": 1e-2, "per_device_train_batch_size": 4}


def test_the_trainer_gets_the_last_answer_and_a_neighbours(launch):
    earlier = [user("a"), assistant("b", weight=0), user("c")]
    rows = [
        {"messages": [*earlier, assistant("007")], "desirable": True},
        {"messages": [user("d"), assistant("NA")], "desirable": False},
    ]
    job = launch("kto", rows, args=ARGS | {"max_steps": 1})
    (batch,) = job.batches

    def answers(prefix):
        masked = zip(batch[f"{prefix}input_ids"], batch[f"{prefix}completion_mask"], strict=True)
        return [job.decode(ids[mask.bool()]) for ids, mask in masked]

    labelled = dict(zip(answers(""), batch["label"].tolist(), strict=True))
    assert labelled == {"007<|im_end|>": True, "NA<|im_end|>": False}
    assert answers("KL_") == answers("")[::-1]


def test_it_learns_the_feedback_and_resumes_bit_for_bit(launch):
    options = {"rows": ROWS["kto"], "validation": ROWS["kto"], "lora": {"r": 2}, "args": ARGS}
    whole = launch("kto", **options)
    metrics = whole.exported("metrics.json")
    assert metrics["eval_rewards/chosen"] > metrics["eval_rewards/rejected"]
    stopped = launch("kto", stop_at=4, **options)
    resumed = launch("kto", resume_from=stopped.checkpoint(4), **options)
    assert len(resumed.batches) == 2
    assert resumed.weights == whole.weights


@pytest.mark.chaos
def test_a_feedback_log_is_planned_trained_and_judged(project, tiny_model):
    rows = [f"q{n},{'yes,up' if n % 3 else 'no,down'}" for n in range(150)]
    project.write("log.csv", "\n".join(["question,answer,feedback", *rows]))
    train = {"method": "kto", "lora": {"r": 4}, "args": ARGS | {"max_steps": 20}}
    project.set({"model": str(tiny_model), "train": train})
    project.set({"data": {"train": "log.csv", "holdout": 60, "stratify": True}})
    project.set({"evaluate.suites.good": {"metric": "exact_match", "max_new_tokens": 4}})
    rehearsal = next(c for c in tunelock.plan(project.spec).checks if c.check == "rehearsal")
    assert "saved, resumed, exported and generated" in rehearsal.message
    report = run_directly(project.spec)
    assert report.status == "succeeded", report.error
    verdict = report.evaluation
    assert (verdict.metric, verdict.n, verdict.baseline) == ("reward_accuracy", 60, 0.5)
    assert verdict.outcome == "better"
    assert verdict.all_suites[1].n == 40
