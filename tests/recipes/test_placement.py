"""The generation job on several GPUs, in 4 bits and with vLLM."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest

from tests.checks.subjects import sizes, write_model
from tests.recipes.launches import assistant, user
from tunelock.backends.base import Hardware
from tunelock.checks.memory_estimate.evaluation import estimate_evaluation
from tunelock.checks.memory_estimate.shape import read_shape
from tunelock.placement import Placement

GIB = 2**30
PROMPTS = [{"prompt": [user("q" * length)]} for length in (3, 9, 1, 30, 5)]
STAND_IN = Path(__file__).parents[1] / "support" / "vllm_stand_in"
QWEN_14B = sizes(5120, 40, 40, 8, 17408, 151_936, head_dim=128)


def records(job, name="a"):
    return [json.loads(line) for line in (job.output / f"{name}.jsonl").read_text().splitlines()]


@pytest.fixture
def gpus(monkeypatch):
    """Set how many GiB each GPU seems to have when a model is placed."""
    return lambda *each: monkeypatch.setattr(
        "tunelock.recipes.loaded_model.gpu_sizes", lambda: [int(size * GIB) for size in each]
    )


@pytest.fixture
def adapter(launch, tiny_model):
    rows = [{"messages": [*row["prompt"], assistant("a b. cd")]} for row in PROMPTS]
    args = {"max_steps": 6, "learning_rate": 2e-2}
    folder = launch("sft", rows, lora={"r": 20}, args=args).output
    return {"model": str(folder), "base": str(tiny_model)}


@pytest.fixture
def vllm_stand_in(monkeypatch):
    monkeypatch.syspath_prepend(STAND_IN)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "vllm"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("name", "changes", "count", "gib", "expected"),
    [
        ("llama-8b", {}, 4, 22.4, Placement(4, 1)),
        ("qwen3", QWEN_14B, 1, 22.4, Placement(1, 1, is_4bit=True)),
        ("qwen3", QWEN_14B, 4, 22.4, Placement(2, 2)),
        ("llama-70b", {}, 8, 79, Placement(4, 2)),
        # bitsandbytes does not pack experts.
        ("qwen-30b-a3b", {}, 1, 22.4, Placement(1, 1, offloads=True)),
    ],
)
def test_the_job_and_the_plan_place_a_model_alike(
    tmp_path, monkeypatch, gpus, name, changes, count, gib, expected
):
    from tunelock.recipes.loaded_model import ModelFiles

    folder = write_model(tmp_path, name, **changes)
    gpus(*[gib] * count)
    monkeypatch.setattr("tunelock.recipes.loaded_model.has_fast_bf16", lambda _: True)
    assert ModelFiles.of({"model": folder}).placement() == expected
    machine = Hardware("it", count, "A10G", gib)
    assert estimate_evaluation(read_shape(folder), machine, count, 1).placement == expected


@pytest.mark.chaos
def test_copies_in_processes_of_their_own_share_the_rows(launch, tiny_model, gpus):
    own = "import os\ndef seen(completions):\n    return [int(os.environ['CUDA_VISIBLE_DEVICES'])]"
    rows = [{**row, "row": row} for row in PROMPTS]
    sets = [{"name": "a", "model": str(tiny_model), "max_new_tokens": 5}]
    expected = records(launch("generate", rows, sets=sets))
    gpus(80, 80)
    sets += [{**sets[0], "name": "b", "rewards": [{"name": "own.py:seen"}]}]
    visible = {"CUDA_VISIBLE_DEVICES": "5,7"}
    job = launch("generate", rows, sets=sets, files={"own.py": own}, environment=visible)
    assert records(job) == expected
    assert [each["reward"] for each in records(job, "b")] == [5, 7, 5, 7, 5]
    assert "Each of 2 copies of the model takes 1 GPU." in job.stdout


@pytest.mark.chaos
def test_an_error_in_one_copy_fails_the_job(launch, tiny_model, gpus):
    gpus(80, 80)
    rows, sets = (
        [*PROMPTS, {"prompt": [user("q" * 3000)]}],
        [{"name": "a", "model": str(tiny_model)}],
    )
    job = launch("generate", rows, sets=sets, max_new_tokens=2, exit_code=2)
    assert "Held-out row 6: the prompt has" in job.error
    assert "Shorten it" in job.error


@pytest.mark.parametrize("own_process", [False, pytest.param(True, marks=pytest.mark.chaos)])
def test_a_stand_in_for_vllm_gives_the_same_records(
    launch, adapter, vllm_stand_in, monkeypatch, own_process
):
    sets = [{"name": "a", **adapter, "max_new_tokens": 11}]
    free = records(launch("generate", PROMPTS, sets=sets))
    stop = next(text for each in free if (text := each["text"][1:2]) and text.isascii())
    sets += [{**sets[0], "name": "b", "stop": [stop]}]
    expected = records(launch("generate", PROMPTS, sets=sets), "b")
    if not own_process:
        in_this_one = lambda work, calls, _: work(*calls[0])  # noqa: E731
        monkeypatch.setattr("tunelock.recipes.replicas.in_processes", in_this_one)
    job = launch("generate", PROMPTS, sets=sets, engine="vllm")
    assert (records(job), records(job, "b"), job.warnings) == (free, expected, "")
    assert own_process or "vllm" in sys.modules


@pytest.mark.skipif(importlib.util.find_spec("vllm"), reason="needs a Python without vLLM")
def test_without_vllm_transformers_answers(launch, tiny_model):
    sets = [{"name": "a", "model": str(tiny_model), "max_new_tokens": 2}]
    job = launch("generate", PROMPTS, sets=sets, engine="vllm")
    assert "in place of vLLM, since the job does not have the package" in job.warnings
    assert len(records(job)) == len(PROMPTS)


def test_vllm_gets_no_adapter_that_it_would_apply_in_part(tmp_path, vllm_stand_in):
    from tunelock.recipes.vllm_engine import obstacle

    (tmp_path / "adapter_config.json").write_text('{"r": 8, "trainable_token_indices": [3]}')
    assert "trainable_token_indices" in obstacle(tmp_path, Placement())
    assert "does not fit" in obstacle(None, Placement(1, 1, is_4bit=True))


@pytest.fixture
def on_gpus(launch, tmp_path):
    """Return a function that generates with a model of 0.3 billion random weights."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    if not torch.cuda.is_available() or not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("needs a GPU with bf16")
    folder = write_model(tmp_path / "model", "llama", **sizes(1024, 16, 16, 16, 4096, 260))
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder)

    def generate(rows=PROMPTS, **config):
        sets = [{"name": "a", "model": str(folder), "max_new_tokens": 8}]
        job = launch("generate", rows, sets=sets, **config)
        assert len(records(job)) == len(rows)
        return job

    generate.shape = read_shape(folder)
    return generate


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("each", "precision", "where"),
    [
        ([80], "bfloat16", "One copy of the model takes 1 GPU."),
        ([2], "4-bit", "in 4 bits"),
        ([1.75], "bfloat16", "RAM for the rest"),
        ([2, 2], "bfloat16", "One copy of the model takes 2 GPUs."),
        ([80, 80], "bfloat16", "Each of 2 copies"),
    ],
)
def test_a_model_is_loaded_as_its_gpus_allow(on_gpus, gpus, each, precision, where):
    import torch

    if torch.cuda.device_count() < len(each):
        pytest.skip("needs two GPUs")
    gpus(*each)
    job = on_gpus()
    assert {record["precision"] for record in records(job)} == {precision}
    assert where in job.stdout


@pytest.mark.cuda
def test_the_estimate_of_one_row_holds_and_more_rows_are_halved_to_fit_it(on_gpus, gpus):
    import torch

    gpus(80)
    rows = [{"prompt": [user(f"{number} " + "q" * 1900)]} for number in range(48)]
    need = estimate_evaluation(on_gpus.shape, Hardware("it", 1, "A100", 80), 1, 1950)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    on_gpus(rows[:2], batch_size=1)
    peak = torch.cuda.max_memory_allocated() - before
    print(f"MiB: measured {peak / 2**20:.0f}, parts {(need.weights + need.cache) / 2**20:.0f}")
    assert need.weights <= peak <= need.likely
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((before + need.likely) / total)
    try:
        assert "the batch is halved" in on_gpus(rows).stdout
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.cuda
def test_vllm_itself_gives_mostly_the_same_answers(on_gpus, gpus):
    pytest.importorskip("vllm")
    gpus(80)
    usual, job = on_gpus(), on_gpus(engine="vllm")
    assert not job.warnings
    # Other kernels round otherwise, and random weights leave near ties.
    assert sum(a == b for a, b in zip(records(usual), records(job), strict=True)) >= 3
