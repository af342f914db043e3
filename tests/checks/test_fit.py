"""Memory, disk and precision against the clouds' machines."""

import json
import re
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from tests.checks.subjects import write_model
from tests.recipes.launches import VARYING_REWARD
from tunelock.checks.memory_estimate.check import FIT, check_machines
from tunelock.checks.memory_estimate.shape import COUNTED, read_shape

LENGTHS = {"rows": 5000, "lengths": {"median": 600, "max": 1000}}
LORA = {"lora": {"r": 16}}
FLASH = {"model_init_kwargs": {"attn_implementation": "flash_attention_2"}}
# What these classes leave unset by default, and other forms that real models take.
VARIANTS = [
    ("deepseek_v2", {"num_experts_per_tok": 6, "q_lora_rank": None, "first_k_dense_replace": 1}),
    ("falcon", {"new_decoder_architecture": True, "num_kv_heads": 1}),
    ("gemma3", {}),
    ("ministral", {"head_dim": 128}),
    ("qwen2_moe", {"decoder_sparse_step": 2, "mlp_only_layers": [1]}),
]


@pytest.fixture
def fit(subject):
    def fit(model, flavor, lengths=LENGTHS, **spec):
        target = {"backend": "hf_jobs", "flavor": flavor}
        return {
            f.check: f
            for f in check_machines(subject(model, target=target, lengths=lengths, **spec))
        }

    return fit


def gib(finding):
    return float(re.search(r"likely takes ([\d.]+)", finding.message)[1])


def counts(folder, name, changes):
    from transformers import AutoConfig

    from tunelock.recipes.rehearsal.shrinking import build

    write_model(folder, name, **changes)
    return read_shape(folder).weights, build(AutoConfig.from_pretrained(folder))


@pytest.mark.parametrize("name", ["llama-8b", "qwen-0.5b", "gpt2", "qwen-30b-a3b"])
def test_weights_are_counted_as_transformers_builds_them(tmp_path, name):
    counted, model = counts(tmp_path, name, {})
    assert 0.99 <= counted / model.num_parameters() <= 1


@pytest.mark.chaos
@pytest.mark.parametrize(
    ("name", "changes"), [*VARIANTS, *((name, {}) for name in COUNTED if name != "ministral")]
)
def test_every_architecture_that_is_counted_is_counted_right(tmp_path, name, changes):
    counted, model = counts(tmp_path, name, changes)
    assert 0.99 <= counted / model.num_parameters() <= 1


@pytest.mark.parametrize(
    ("model", "flavor", "spec", "state"),
    [
        ("qwen-0.5b", "t4-small", {}, "ok"),
        ("llama-8b", "a100-large", {}, "failed"),
        ("llama-8b", "a100x4", {"processes": 4}, "failed"),
        ("llama-8b", "a100x4", {"processes": 4, "args": {"fsdp": True}}, "ok"),
        ("llama-8b", "a100x4", {"processes": 4, "sharding": "fsdp"}, "ok"),
        ("llama-8b", "a100x4", {"processes": 4, "sharding": "zero3"}, "ok"),
        ("llama-8b", "a100-large", {"sharding": "fsdp"}, "failed"),
        ("llama-8b", "a100-large", {"args": {"optim": "paged_adamw_32bit"}}, "warning"),
        ("llama-8b", "l40sx1", LORA, "ok"),
        ("llama-8b", "l40sx1", LORA | {"args": {"gradient_checkpointing": False}}, "warning"),
        ("llama-8b", "a10g-large", LORA | {"method": "dpo"}, "warning"),
        # A T4 has no bf16, so the frozen weights take four bytes each.
        ("llama-8b", "t4-medium", LORA, "failed"),
        ("llama-70b", "a100-large", LORA, "failed"),
        ("llama-70b", "a100-large", LORA | {"quantize": "4bit"}, "ok"),
        ("llama-8b", "cpu-basic", LORA, "failed"),
    ],
)
def test_only_a_certain_miss_fails(fit, model, flavor, spec, state):
    assert fit(model, flavor, **spec)["gpu-memory"].state == state


@pytest.mark.parametrize(
    ("model", "flavor", "spec"),
    [
        ("llama-8b", "a10g-large", {}),
        ("llama-8b", "a10g-large", LORA | {"method": "dpo"}),
        ("llama-8b", "t4-medium", LORA),
        ("llama-8b", "a100x4", {}),
        ("llama-70b", "a10g-large", {}),
        ("gemma-2b", "l40sx1", {"method": "grpo", "rewards": VARYING_REWARD}),
    ],
)
def test_each_remedy_works(fit, model, flavor, spec):
    remedy = fit(model, flavor, **spec)["gpu-memory"].remedy
    ways = re.split(r"\. Or ", remedy)
    for way in ways:
        changed = {**spec, "args": {}}
        for key, value in re.findall(r"train\.([\w.]+): (\{.*?\}|\w+)", way):
            place = changed["args"] if key.startswith("args.") else changed
            place[key.removeprefix("args.")] = YAML(typ="safe").load(value)
        machine = re.search(r"[Uu]se ([\w-]+) \(", way)
        found = fit(model, machine[1] if machine else flavor, **changed)["gpu-memory"]
        assert found.state == "ok", way


def test_a_model_too_large_for_one_gpu_is_told_to_shard(fit):
    remedy = fit("llama-8b", "a100x4", processes=4)["gpu-memory"].remedy
    assert remedy.startswith("Set train.sharding: fsdp.")


@pytest.mark.parametrize("sharding", ["fsdp", "zero3"])
def test_a_4_bit_model_must_fit_each_gpu_before_it_is_sharded(fit, sharding):
    spec = LORA | {"quantize": "4bit", "sharding": sharding, "processes": 4}
    spec["args"] = {"per_device_train_batch_size": 1}
    found = fit("llama-70b", "a10g-largex4", **spec)["gpu-memory"]
    assert found.state == "failed"
    assert "unsharded weights 36." in found.message
    assert fit("llama-70b", "a100x4", **spec)["gpu-memory"].state == "ok"


def test_the_preset_needs_less_than_bare_fsdp(fit):
    args = {"gradient_accumulation_steps": 4}
    bare = fit("llama-8b", "l40sx4", processes=4, args=args | {"fsdp": True})
    preset = fit("llama-8b", "l40sx4", processes=4, args=args, sharding="fsdp")
    weights = 8.03e9 / 2**30
    # The whole gradient in 16 bits, against a quarter of it in 32.
    more = gib(bare["gpu-memory"]) - gib(preset["gpu-memory"])
    assert more == pytest.approx(1.1 * weights, rel=0.05)
    assert gib(bare["host-memory"]) - gib(preset["host-memory"]) == pytest.approx(
        12 * weights, 0.01
    )
    assert "checkpoints 514 GB" in bare["disk"].message
    assert "checkpoints 385 GB" in preset["disk"].message


def test_a_merge_that_loads_the_whole_model_fails_for_lack_of_ram(fit):
    def state(start, merge):
        lora = {"init_lora_weights": start}
        return fit("llama-8b", "a10g-small", lora=lora, merge=merge)["host-memory"].state

    assert (state("pissa", True), state("pissa", False), state(True, True)) == (
        "failed",
        "ok",
        "ok",
    )


def test_every_rank_loading_a_large_model_fails_for_lack_of_ram(fit):
    found = fit("llama-70b", "a100x8", processes=8, args={"fsdp": True})["host-memory"]
    assert found.state == "failed"
    assert "train.sharding: fsdp" in found.remedy
    assert fit("llama-70b", "a100x8", processes=8, sharding="fsdp")["host-memory"].state == "ok"


def test_deepspeed_s_file_says_what_stays_on_the_gpu(subject):
    def state(text):
        target = {"backend": "hf_jobs", "flavor": "l40sx1"}
        spec = {"args": {"deepspeed": "ds.json"}, "files": {"ds.json": text}}
        checked = subject("llama-8b", target=target, lengths=LENGTHS, **spec)
        return next(check_machines(checked)).state

    offloading = {"stage": 2, "offload_optimizer": {"device": "cpu"}}
    assert state(json.dumps({"zero_optimization": offloading})) == "ok"
    assert state(json.dumps({"zero_optimization": {"stage": 2}})) == "failed"
    assert state("{torn") == "could_not_check"


def test_a_reference_model_and_long_answers_take_memory(fit):
    def need(**spec):
        return gib(fit("gemma-2b", "h200", **spec)["gpu-memory"])

    weights = 2.6e9 * 4 / 2**30
    precomputed = need(method="dpo", args={"precompute_ref_log_probs": True})
    assert need(method="dpo") - precomputed == pytest.approx(weights, rel=0.15)
    grpo = {"method": "grpo", "rewards": VARYING_REWARD, **LORA}
    assert need(args={"gradient_accumulation_steps": 32}, **grpo) > need(**grpo) + 20


def test_checkpoints_must_fit_the_disk(fit):
    assert fit("llama-8b", "a10g-small", **LORA)["disk"].state == "ok"
    never = fit("llama-8b", "a10g-small")["disk"]
    assert never.state == "failed"
    assert "train.lora" in never.remedy
    assert "l40sx4" not in never.remedy
    tight = fit("llama-8b", "l40sx1")["disk"]
    assert tight.state == "warning"
    assert "keep_checkpoints: 2" in tight.remedy


@pytest.mark.parametrize(
    ("flavor", "spec", "state", "words"),
    [
        ("t4-small", {}, "ok", "fp16"),
        ("t4-small", {"args": {"bf16": True}}, "failed", "use l4x1"),
        ("t4-small", {"args": {"tf32": True} | FLASH}, "failed", "tf32 and flash_attention_2"),
        ("l4x1", {"args": {"bf16": True, "tf32": True} | FLASH}, "ok", "bf16"),
        ("l4x1", {"args": {"bf16": False} | FLASH}, "failed", "only 16-bit"),
        ("cpu-basic", {"args": FLASH}, "failed", "no NVIDIA GPU"),
        ("cpu-basic", {"args": {"fp16": True}}, "warning", "train.args.fp16"),
        ("cpu-basic", {"quantize": "4bit"} | LORA, "warning", "train.quantize"),
        ("brand-new", {"args": {"bf16": True}}, "could_not_check", "not known"),
    ],
)
def test_the_precision_must_suit_the_gpu(fit, tiny_model, flavor, spec, state, words):
    found = fit(tiny_model, flavor, **spec)["precision"]
    assert found.state == state
    assert words in f"{found.message} {found.remedy}"


def test_what_cannot_be_counted_is_never_ok(fit, tmp_path):
    model = write_model(tmp_path / "model", "jamba")
    assert [f.state for f in fit(model, "t4-small").values()][:2] == ["could_not_check"] * 2
    index = {"metadata": {"total_parameters": 52 * 10**9, "total_size": 104 * 10**9}}
    (model / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "52.0 billion" in fit(model, "t4-small")["gpu-memory"].message
    (model / "config.json").write_text('{"model_type": "llama", "hidden_size": "wide"}')
    assert fit(model, "t4-small")["disk"].state == "could_not_check"
    assert {fit("gpt2", "brand-new")[name].state for name in FIT} == {"could_not_check"}


def test_mistyped_options_are_left_to_their_own_check(fit):
    args = {"per_device_train_batch_size": "8", "max_length": [], "optim": 1}
    assert fit("gpt2", "l4x1", args=args, lora={"r": "x"})["gpu-memory"].state == "ok"


def test_it_needs_no_training_library():
    program = "import sys, tunelock.checks.memory_estimate.check; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
