import json

import pytest

from tests.recipes.launches import ROWS, SMALL_GRPO, TOOLS, VARYING_REWARD, assistant, user
from tunelock.job.failures import JobFailed
from tunelock.matching import BUILT_IN_REWARDS

RECORDING = """
import json
from scale_of_reward import SCALE

def record(completions, prompts, answer, detail, bonus):
    with open("seen.jsonl", "a") as file:
        for seen in zip(prompts, answer, detail):
            file.write(json.dumps(seen) + "\\n")
    return [SCALE + bonus] * len(completions)

async def later(completions, **others):
    return [1] * len(completions)

def too_few(completions):
    return 1.0
"""
FILES = {"own/scores.py": RECORDING, "own/scale_of_reward.py": "SCALE = 2"}


def test_rewards_get_exact_values_and_are_weighted(launch):
    rows = [
        {"prompt": [user("2024-01-05")], "answer": "007", "detail": {"a": 1}, "tools": TOOLS},
        {"prompt": [user("NA")], "answer": 7, "detail": {"b": "2024-01-05"}},
    ]
    rewards = [
        {"name": "own/scores.py:record", "weight": 0.5, "args": {"bonus": 4}},
        {"name": "own/scores.py:later"},
    ]
    job = launch("grpo", rows, files=FILES, rewards=rewards, args=SMALL_GRPO | {"max_steps": 1})
    seen = set((job.folder / "seen.jsonl").read_text().splitlines())
    assert seen == {json.dumps([row["prompt"], row["answer"], row["detail"]]) for row in rows}
    assert job.exported("metrics.json")["reward"] == 0.5 * (2 + 4) + 1
    assert "never varied" in job.warnings
    prompts = {job.decode(row["prompt_ids"]) for row in job.batches[0]}
    assert prompts == {
        f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"
        for text in ("NA", f"<tools>{json.dumps(TOOLS)}</tools>\n\n2024-01-05")
    }


def test_the_reward_rises(launch):
    args = {"max_steps": 16, "learning_rate": 2e-2, "max_completion_length": 2, "eval_steps": 8}
    args["per_device_train_batch_size"] = 32
    rows = ROWS["grpo"]
    job = launch("grpo", rows, validation=rows, keep_best=True, rewards=VARYING_REWARD, args=args)
    metrics = job.exported("metrics.json")
    assert metrics["eval_reward"] > job.progress("reward")[0]["reward"] + 0.3
    assert metrics["eval_reward"] == max(r["eval_reward"] for r in job.progress("eval_reward"))
    assert "never varied" not in job.warnings


def test_a_parameter_finds_a_column_that_is_spelled_otherwise(tmp_path, monkeypatch):
    from tunelock.recipes.rewards import load_rewards

    monkeypatch.syspath_prepend(tmp_path)
    file = tmp_path / "totals.py"
    file.write_text("def total(expected_total, answer): return [expected_total[0] + answer[0]]")
    row = {"Expected Total": 10, "Answer": 100, "answer": 1}
    (reward,) = load_rewards([{"name": f"{file}:total"}], row)
    assert reward(row=[json.dumps(row)]) == [11]


def test_built_in_rewards():
    from tunelock.recipes.rewards import BUILT_IN

    completions = [[assistant(text)] for text in ("18", "<think>a\nb</think> <answer>18</answer>")]
    assert sorted([*BUILT_IN, "judge"]) == sorted(BUILT_IN_REWARDS)
    assert BUILT_IN["numeric"](completions, answer=["#### 17", 18]) == [0, 1]
    assert BUILT_IN["exact_match"](completions, answer=[18, None]) == [1, None]
    formulas = [[assistant(text)] for text in (r"<think>1</think>\boxed{2/4}", "$1$", "Hm.", "1")]
    assert BUILT_IN["math"](formulas, answer=[r"\frac12", 0.5, "1", None]) == [1, 0, 0, None]
    assert BUILT_IN["regex"](completions, pattern="^1") == [1, 0]
    assert BUILT_IN["format"](completions) == [0, 1]


@pytest.mark.parametrize(
    ("reward", "args", "expected"),
    [
        ({"name": "numerc"}, {}, "Did you mean 'numeric'?"),
        ({"name": "regex"}, {}, "needs 'pattern'"),
        ({"name": "regex", "args": {"pattern": "("}}, {}, "not a regular expression"),
        ({"name": "format", "args": {"patern": "a"}}, {}, "Did you mean 'pattern'?"),
        ({"name": "gone.py:f"}, {}, "needs gone.py"),
        ({"name": "own/scores.py:recrod"}, {}, "Did you mean 'record'?"),
        ({"name": "own/scores.py:record"}, {}, "needs 'detail'"),
        ({"name": "own/scores.py:too_few"}, {}, "returned 1.0 for 4 completions"),
        ({"name": "numeric"}, {"num_generations": 3}, "divisible by num_generations"),
        ({"name": "numeric"}, {"per_device_train_batch_size": 16}, "takes 8 prompts"),
    ],
)
def test_a_mistake_ends_in_one_clear_line(launch, reward, args, expected):
    options = {"files": FILES, "rewards": [reward], "args": SMALL_GRPO | args}
    job = launch("grpo", ROWS["grpo"], exit_code=2, **options)
    assert expected in job.error
    assert expected in JobFailed.from_exit("the program", job.stderr, 2).reason
