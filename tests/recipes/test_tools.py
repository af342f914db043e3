"""`train.tools`, with a tiny model that was first taught to call one."""

import json
import os
from unittest import mock

import pytest

from tests.recipes.launches import Launch, assistant, user
from tests.support.direct import run_directly
from tunelock.errors import InputError

TOOL = '''
def f(x: str) -> list:
    """F.

    Args:
        x: X.
    """
    with open("calls.txt", "a") as file:
        file.write(x)
    return [7]

def undescribed(x): ...

def used(completions):
    return [float(c[1:2] == [{"role": "tool", "name": "f", "content": "[7]"}]) for c in completions]
'''
FILES = {"tools.py": TOOL}
CALL = {"type": "function", "function": {"name": "f", "arguments": {"x": "a"}}}
ROWS = [{"prompt": [user(question)], "answer": "7"} for question in "ab"]
REWARDS = [{"name": "numeric"}, {"name": "tools.py:used"}]
ARGS = {"num_generations": 2, "per_device_train_batch_size": 4, "max_completion_length": 160}
ARGS |= {"max_steps": 2, "learning_rate": 1e-4, "temperature": 0.5}


@pytest.fixture(scope="module")
def caller(tiny_model, tmp_path_factory):
    """A model that answers by calling `f`, and then with its result."""
    from transformers.utils import get_json_schema

    from tunelock.recipes import sft

    exec(TOOL, names := {})
    turns = [assistant("", tool_calls=[CALL]), {"role": "tool", "content": "[7]"}, assistant("7")]
    tools = [get_json_schema(names["f"])]
    rows = [{"messages": [*row["prompt"], *turns], "tools": tools} for row in ROWS]
    args = {"max_steps": 200, "learning_rate": 1e-2, "per_device_train_batch_size": 2}
    job = Launch(tmp_path_factory.mktemp("caller") / "sft", "sft", rows, tiny_model, args=args)
    with mock.patch.dict(os.environ, job.environment):
        assert sft.main([str(job.config)]) == 0
    return job.output


def test_rollouts_run_the_tool_and_resume_bit_for_bit(launch, caller):
    options = {"model": caller, "files": FILES, "tools": ["tools.py:f"], "rewards": REWARDS}
    options |= {"rows": ROWS, "args": ARGS | {"temperature": 1.0}}
    whole = launch("grpo", **options)
    assert "a" in (whole.folder / "calls.txt").read_text()
    first = whole.progress("reward")[0]
    assert min(first["rewards/used/mean"], first["rewards/numeric/mean"]) > 0
    stopped = launch("grpo", stop_at=1, **options)
    resumed = launch("grpo", resume_from=stopped.checkpoint(1), **options)
    assert resumed.weights == whole.weights
    assert resumed.exported("metrics.json") == whole.exported("metrics.json")


def test_a_result_is_written_as_in_training_rows_and_is_not_trained_on(launch, caller):
    from tunelock.recipes.rollouts import Trainer

    options = {"model": caller, "files": FILES, "tools": ["tools.py:f"], "rewards": REWARDS}
    with mock.patch.object(
        Trainer, "_compute_loss", autospec=True, side_effect=Trainer._compute_loss
    ) as loss:
        job = launch("grpo", ROWS, args=ARGS | {"max_steps": 1, "top_k": 1}, **options)
    batch = loss.call_args.args[2]
    ids, own, present = (
        batch[key][0] for key in ("completion_ids", "tool_mask", "completion_mask")
    )
    result = job.decode(ids[own == 0])
    assert result.startswith("\n<|im_start|>") and "[7]" in result
    assert result.endswith("<|im_end|>\n<|im_start|>assistant\n")
    assert job.decode(ids[(own * present).bool()]).endswith("</tool_call><|im_end|>7<|im_end|>")


def test_evaluation_runs_the_tool_within_its_limits(launch, caller):
    prompts = [{"prompt": row["prompt"], "row": row} for row in ROWS]
    limits = {"free": {}, "no_rounds": {"tool_rounds": 0}, "short": {"max_new_tokens": 80}}
    sets = [{"name": name, "model": str(caller), **limit} for name, limit in limits.items()]
    options = {"tools": ["tools.py:f"], "rewards": REWARDS, "max_new_tokens": 160}
    job = launch("generate", prompts, files=FILES, sets=sets, **options)
    free, *stopped = (
        json.loads((job.output / f"{name}.jsonl").read_text().splitlines()[0]) for name in limits
    )
    assert (free["text"], free["reward"]) == ("7", 2)
    assert [turn["role"] for turn in free["earlier"]] == ["assistant", "tool"]
    for answer in stopped:
        assert (answer["tool_calls"], answer["reward"]) == ([CALL["function"]], 0)


def test_a_tool_without_a_description_is_refused(tmp_path, monkeypatch):
    from tunelock.recipes.tools import Toolbox

    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "bare.py").write_text(TOOL)
    with pytest.raises(InputError, match=r"bare\.py:undescribed' cannot be described"):
        Toolbox([f"{tmp_path / 'bare.py'}:undescribed"])


@pytest.mark.chaos
def test_a_spec_with_a_tool_is_planned_trained_and_judged(project, caller):
    import tunelock

    project.write("tools.py", TOOL)
    project.write("train.jsonl", [{"prompt": f"{n}", "answer": "7"} for n in range(4)])
    project.write("eval.jsonl", ROWS)
    train = {"method": "grpo", "rewards": REWARDS, "tools": ["tools.py:f"], "args": ARGS}
    project.set({"model": str(caller), "train": train})
    project.set({"data": {"train": "train.jsonl", "eval": "eval.jsonl"}})
    rehearsal = next(c for c in tunelock.plan(project.spec).checks if c.check == "rehearsal")
    assert "calls of the tools" in rehearsal.message
    report = run_directly(project.spec)
    assert report.status == "succeeded", report.error
    assert report.metrics["tools/call_frequency"] > 0
    verdict = report.evaluation
    assert (verdict.metric, verdict.baseline, verdict.candidate) == ("reward", 2, 2)
    (exchange,) = tunelock.ask(report.run, "a")
    assert (exchange.tuned.text, exchange.tuned.tool_calls) == ("7", [])
