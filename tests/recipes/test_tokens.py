"""Tokenising on several cores, and only once."""

import pytest

from tests.recipes.launches import ROWS, TOOLS, assistant, calling, user

ARGS = {"max_steps": 1, "per_device_train_batch_size": 16, "train_sampling_strategy": "sequential"}
# The template has no place for tools, and gains one at the ninth row.
LATE_TOOLS = [
    *ROWS["sft"][:8],
    {"messages": [user("a"), calling(code="007")], "tools": TOOLS},
    {"messages": [user("a" * 2000), assistant("lost")]},
    *ROWS["sft"][5:],
]


def outcome(job):
    (batch,) = job.batches
    template = (job.output / "chat_template.jinja").read_text()
    return batch["input_ids"].tolist(), batch["labels"].tolist(), template, job.warnings


def test_workers_and_the_cache_give_what_one_process_does(launch, monkeypatch, tmp_path):
    from tunelock.recipes import rows

    expected = outcome(launch("sft", LATE_TOOLS, args=ARGS))
    assert "<tool_call>" in expected[2]
    assert "1 of 15 rows of train.jsonl are dropped" in expected[3]
    monkeypatch.setattr(rows, "_BATCH", 2)
    cache = {"TUNELOCK_TOKENS_DIR": tmp_path / "tokens"}
    first = launch("sft", LATE_TOOLS, args=ARGS, environment=cache)
    second = launch("sft", LATE_TOOLS, args=ARGS | {"learning_rate": 1}, environment=cache)
    assert outcome(first) == outcome(second) == expected
    assert ["were cached" in job.stdout for job in (first, second)] == [False, True]


@pytest.mark.parametrize(
    "change",
    [
        {"rows": ROWS["sft"][1:]},
        {"args": ARGS | {"max_length": 25}},
        {"args": ARGS | {"assistant_only_loss": False}},
        {"args": ARGS | {"chat_template_kwargs": {"mood": "calm"}}},
    ],
    ids=["rows", "max_length", "loss", "template"],
)
def test_cached_tokens_of_other_inputs_are_not_used(launch, tmp_path, change):
    options = {"rows": ROWS["sft"], "args": ARGS, "environment": {"TUNELOCK_TOKENS_DIR": tmp_path}}
    launch("sft", **options)
    assert "were cached" not in launch("sft", **options | change).stdout


def test_a_worker_names_the_first_bad_row(launch, monkeypatch):
    from tunelock.recipes import rows

    monkeypatch.setattr(rows, "_BATCH", 2)
    bad = {"messages": [user("no answer")]}
    job = launch("sft", [*ROWS["sft"][:6], bad, ROWS["sft"][0], bad], exit_code=2)
    assert "train.jsonl, row 7: the conversation has no assistant message" in job.error
    assert job.error.endswith("Add one.")
