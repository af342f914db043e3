import math

import pytest

from tests.recipes.launches import ROWS, assistant, user


def test_the_trainer_gets_both_answers_as_typed(launch):
    prompt = [user("1.10"), assistant("earlier"), user("NA")]
    row = {"prompt": prompt, "chosen": [assistant("2024-01-05")], "rejected": [assistant("2024 ")]}
    job = launch("dpo", [row], args={"max_steps": 1})
    (batch,) = job.batches
    scored = batch["completion_mask"] == 1
    answers = [job.decode(ids[mask]) for ids, mask in zip(batch["input_ids"], scored, strict=True)]
    assert answers == ["2024-01-05<|im_end|>", "2024 <|im_end|>"]
    turns = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in prompt)
    assert job.decode(batch["input_ids"][0][~scored[0]]) == f"{turns}<|im_start|>assistant\n"


@pytest.mark.parametrize("lora", [None, {"r": 2}])
def test_dpo_carries_on_from_an_sft_adapter(launch, tiny_model, lora):
    args = {"max_steps": 4, "learning_rate": 1e-2}
    sft = launch("sft", ROWS["sft"], lora={"r": 2}, args=args)
    merged = launch("sft", ROWS["sft"], lora={"r": 2}, args=args, merge=True)
    options = {"lora": lora, "args": args, "validation": ROWS["dpo"]}
    base = {"TUNELOCK_BASE_MODEL_DIR": tiny_model}
    job = launch("dpo", ROWS["dpo"], model=sft.output, environment=base, **options)

    # The loss starts at log 2 only if the reference is the SFT model too.
    assert job.progress("loss")[0]["loss"] == pytest.approx(math.log(2), abs=1e-4)
    assert job.exported("metrics.json")["eval_rewards/accuracies"] == 1
    assert (
        job.weights
        == launch("dpo", ROWS["dpo"], model=merged.output, merge=True, **options).weights
    )


def test_reference_scores_are_computed_beforehand_with_signs_of_life(launch, monkeypatch):
    monkeypatch.setattr("tunelock.recipes.program._HEARTBEAT_SECONDS", -1)
    args = {"max_steps": 1, "precompute_ref_log_probs": True, "precompute_ref_batch_size": 1}
    job = launch("dpo", ROWS["dpo"], args=args)
    assert "ref_chosen_logps" in job.batches[0]
    # The runner counts a hang from the last of these, so each batch must give one.
    phases = [record["phase"] for record in job.progress("phase")]
    assert phases.count("loading") > len(ROWS["dpo"])
