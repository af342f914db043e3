"""Real FSDP2 and DeepSpeed ZeRO-3 on gloo, compared with one process."""

import itertools
import shutil
from contextlib import ExitStack

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.recipes.launches import SMALL_GRPO, VARYING_REWARD, assistant, user
from tests.support.families import build_released_model
from tests.support.ranks import Ranks
from tests.support.rigs import rig


def pair(prompt, chosen, rejected):
    return {
        "prompt": [user(prompt)],
        "chosen": [assistant(chosen)],
        "rejected": [assistant(rejected)],
    }


ROWS = {
    "sft": [{"messages": [user(f"q{i}"), assistant("ab" * (1 + i % 3))]} for i in range(16)],
    "dpo": [pair(f"q{i}", "yes", f"n{i}") for i in range(16)],
    "grpo": [{"prompt": [user(f"q{i}")]} for i in range(16)],
}
ARGS = {
    "max_steps": 4,
    "eval_steps": 2,
    # The loss falls, so this makes the first validation the best.
    "greater_is_better": True,
    "save_steps": 1,
    "learning_rate": 1e-2,
    # Adam would blow the rounding of a gradient near zero up to a whole step.
    "adam_epsilon": 1e-4,
    "gradient_accumulation_steps": 2,
    "train_sampling_strategy": "sequential",
    "activation_checkpointing": True,
}
ALONE = ARGS | {"per_device_train_batch_size": 4}
# Left to itself, the recipe chooses the CPU and does not shard there.
SHARED = ARGS | {"per_device_train_batch_size": 2, "use_cpu": False}
IN_MAKE_TEST = ("fsdp", "sft", "full", 2)
MATRIX = [
    pytest.param(*case, marks=() if case == IN_MAKE_TEST else pytest.mark.chaos)
    for case in itertools.product(("fsdp", "zero3"), ("sft", "dpo"), ("full", "lora"), (1, 2))
]


@pytest.fixture(scope="module")
def ranks_for():
    started = {}

    def ranks_for(preset):
        if preset not in started:
            extra = preset == "zero3" and {"PYTHONPATH": rig("deepspeed"), "DS_ACCELERATOR": "cpu"}
            started[preset] = stack.enter_context(Ranks(**extra or {}))
        return started[preset]

    with ExitStack() as stack:
        yield ranks_for


@pytest.fixture
def train(prepare, ranks_for):
    """Run one rank alone, or two on as many `nodes`. Each node has folders of its own."""

    def train(preset, method, nodes=0, *, after=(), kill_at=None, **options):
        options = {"rows": ROWS[method], "validation": ROWS[method][:4], **options}
        launches = [prepare(method, **options) for _ in range(nodes or 1)]
        for launch, earlier in itertools.product(launches, after):
            # The runner gives each node the parts of all.
            shutil.copytree(earlier.checkpoints, launch.checkpoints, dirs_exist_ok=True)
            newest = launch.checkpoint(earlier.finished_steps[-1])
            launch.environment["TUNELOCK_RESUME_FROM"] = str(newest)
        launches[0].held = ranks_for(preset).run(launches, 2 if nodes == 1 else 1, kill_at)
        return launches

    return train


def tensors(folder):
    (file,) = folder.glob("*.safetensors")
    return load_file(file)


def distance(folder, other):
    ours, theirs = tensors(folder), tensors(other)
    assert ours.keys() == theirs.keys()
    return max(np.abs(ours[name] - theirs[name]).max() for name in ours)


@pytest.mark.parametrize(("preset", "method", "weights", "nodes"), MATRIX)
def test_a_killed_run_resumes_and_exports_what_one_process_would(
    train, preset, method, weights, nodes
):
    lora = {"r": 2} if weights == "lora" else None
    (alone,) = train(preset, method, lora=lora, args=ALONE, keep_checkpoints=4)
    options = {"lora": lora, "args": SHARED, "sharding": preset, "keep_checkpoints": 1}

    killed = train(preset, method, nodes, keep_best=True, kill_at=4, **options)
    assert [node.finished_steps for node in killed] == [[2, 3]] * nodes
    resumed = train(preset, method, nodes, keep_best=True, after=killed, **options)
    # With no step left to take, this only exports the last one.
    best, last = resumed[0], train(preset, method, nodes, after=resumed, **options)[0]

    assert [record["step"] for record in best.progress("loss")] == [4]
    assert best.exported("metrics.json")["best_step"] == 2
    assert distance(best.output, alone.checkpoint(2)) < 1e-4
    assert distance(last.output, alone.output) < 1e-4
    assert distance(alone.checkpoint(3), alone.output) > 1e-3

    (whole,) = alone.held
    for rank in killed[0].held:
        assert 0.45 < rank["weights"] / whole["weights"] < 0.55
        assert rank["gradients"] < 0.55 * whole["gradients"]
        # FSDP leaves the output layer whole after a forward pass.
        assert rank["reference"] <= 0.65 * whole["reference"]
        if preset == "fsdp":
            # Without its share of the gradient, a rank would be keeping all of it aside.
            assert rank["gradients"] > 0.45 * whole["gradients"]
    assert killed[0].held[1]["loaded"] < 0.6 * whole["loaded"]
    # The weights are in the shards, and not whole beside them.
    assert not {".safetensors", ".bin"} & {
        file.suffix for file in killed[0].checkpoint(3).iterdir()
    }


@pytest.mark.chaos
@pytest.mark.parametrize(
    ("preset", "own"),
    [
        ("fsdp", {}),
        ("fsdp", {"fsdp": True}),
        ("fsdp", {"fsdp": True, "fsdp_config": {"state_dict_type": "SHARDED_STATE_DICT"}}),
        ("fsdp", {"fsdp": True, "fsdp_config": {"activation_checkpointing": True}}),
        ("zero3", {"deepspeed": {"zero_optimization": {"stage": 2}}}),
        ("zero3", {"deepspeed": {"zero_optimization": {"stage": 3}}}),
    ],
    ids=["ddp", "fsdp", "fsdp-sharded-state", "fsdp-own-checkpointing", "zero2", "zero3"],
)
def test_options_of_ones_own_export_the_best_step_from_separate_disks(train, preset, own):
    if deepspeed := own.get("deepspeed"):
        keys = ("train_batch_size", "gradient_accumulation_steps", "gradient_clipping")
        own = {"deepspeed": deepspeed | dict.fromkeys(keys, "auto")}
    (alone,) = train(preset, "sft", args=ALONE, keep_best=True)
    first, _ = train(preset, "sft", 2, args=SHARED | own, keep_best=True)
    assert first.exported("metrics.json")["best_step"] == 2
    assert distance(first.output, alone.output) < 1e-4


@pytest.mark.chaos
@pytest.mark.parametrize("preset", ["fsdp", "zero3"])
def test_the_references_scores_are_computed_beforehand_on_separate_disks(train, preset):
    (alone,) = train(preset, "dpo", args=ALONE)
    args = SHARED | {"precompute_ref_log_probs": True}
    first, _ = train(preset, "dpo", 2, args=args, sharding=preset)
    assert distance(first.output, alone.output) < 1e-4


@pytest.mark.chaos
@pytest.mark.parametrize("preset", ["fsdp", "zero3"])
def test_grpo_generates_from_shards(train, tiny_model, preset):
    args = SMALL_GRPO | {"max_steps": 2, "learning_rate": 1e-2, "beta": 0.1, "use_cpu": False}
    (job,) = train(preset, "grpo", 1, args=args, rewards=VARYING_REWARD, sharding=preset)
    assert 1e-3 < distance(job.output, tiny_model) < 0.05


@pytest.mark.chaos
@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["full", "lora"])
@pytest.mark.parametrize("preset", ["fsdp", "zero3"])
@pytest.mark.parametrize("family", ["gemma3", "gpt_oss"])
def test_a_bf16_model_with_a_tower_or_packed_experts_resumes_and_merges(
    train, tmp_path, family, preset, lora
):
    import torch
    import transformers

    base = build_released_model(tmp_path / family, family)
    args = SHARED | {"bf16": True, "max_steps": 2, "weight_decay": 0.1}
    options = {"model": base, "lora": lora, "merge": bool(lora), "args": args, "sharding": preset}
    killed = train(preset, "sft", 1, kill_at=2, **options)
    (job,) = train(preset, "sft", 1, after=killed, **options)

    declared = getattr(transformers, job.exported("config.json")["architectures"][0])
    before, after = (declared.from_pretrained(f).state_dict() for f in (base, job.output))
    assert {weight.dtype for weight in after.values()} == {torch.bfloat16}
    moved = {name for name, weight in after.items() if not weight.equal(before[name])}
    assert any("q_proj" in name for name in moved)
    assert not any("vision" in name for name in moved)
    assert max((after[name] - before[name]).abs().max() for name in moved) < 0.1


@pytest.mark.parametrize(
    ("ranks", "preset", "given", "backend"),
    [
        (2, "fsdp", {"fsdp_config": {"cpu_offload": True}}, "cuda:nccl,cpu:gloo"),
        (2, None, {"fsdp": "full_shard offload"}, "cuda:nccl,cpu:gloo"),
        (2, "fsdp", {}, None),
        (1, None, {"fsdp": True, "fsdp_config": {"cpu_offload": True}}, None),
    ],
)
def test_offloaded_gradients_get_a_backend_for_the_cpu(monkeypatch, ranks, preset, given, backend):
    from tunelock.recipes.settings import Settings
    from tunelock.recipes.sharding import with_preset

    monkeypatch.setenv("WORLD_SIZE", str(ranks))
    options = with_preset({"use_cpu": False, **given}, Settings(sharding=preset))
    assert options.get("ddp_backend") == backend
