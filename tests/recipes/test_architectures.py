"""Families whose weights are stored or wired otherwise than Llama's."""

import importlib
import json
from pathlib import Path

import pytest

from tests.recipes.launches import ROWS, user
from tests.support.families import RELEASED, build_released_model
from tests.support.models import build_tiny_model
from tunelock.runs.formatting import model_loader

SMALL = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
FAMILIES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 64},
    "gemma3_text": SMALL | {"sliding_window": 8},
    "qwen3_moe": SMALL | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}


@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["full", "lora"])
@pytest.mark.parametrize("family", FAMILIES)
def test_it_trains_resumes_exactly_and_generates(launch, tmp_path, family, lora):
    from transformers import AutoConfig, AutoModelForCausalLM

    model = build_tiny_model(tmp_path / family)
    tokens = {"vocab_size": 260, "bos_token_id": 256, "eos_token_id": 256, "pad_token_id": 256}
    config = AutoConfig.for_model(family, **FAMILIES[family], **tokens)
    AutoModelForCausalLM.from_config(config).save_pretrained(model)

    args = {"max_steps": 3, "save_steps": 2, "learning_rate": 1e-2}
    options = {"rows": ROWS["sft"], "model": model, "lora": lora, "args": args}
    whole = launch("sft", **options)
    assert launch("sft", resume_from=whole.checkpoint(2), **options).weights == whole.weights
    sets = [{"name": "tuned", "model": str(whole.output), "base": str(model)}]
    prompts = [{"prompt": [user("q" * length)]} for length in (1, 40)]
    assert launch("generate", prompts, sets=sets, max_new_tokens=8).progress("finished")


def load_declared(folder, **options):
    import torch
    import transformers

    config = json.loads((folder / "config.json").read_text())
    if "quantization_config" in config:
        options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
    declared = getattr(transformers, config["architectures"][0])
    model, report = declared.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **options
    )
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return model


def logits(model):
    import torch

    with torch.no_grad():
        return model(input_ids=torch.arange(20)[None]).logits


@pytest.mark.parametrize("family", RELEASED)
def test_every_export_loads_with_the_declared_class(launch, tmp_path, family):
    from peft import PeftModel
    from safetensors.torch import load_file

    base = build_released_model(tmp_path / family, family)
    options = {"rows": ROWS["sft"], "model": base, "args": {"max_steps": 2, "learning_rate": 2e-2}}
    adapter = launch("sft", lora={"r": 2}, base={"name": str(base)}, **options)
    merged, full = launch("sft", lora={"r": 2}, merge=True, **options), launch("sft", **options)

    untrained = logits(load_declared(base))
    tuned = logits(PeftModel.from_pretrained(load_declared(base), adapter.output))
    change = (tuned - untrained).abs().max()
    assert change > 0.1
    assert (logits(load_declared(merged.output)) - tuned).abs().max() < change / 5
    assert not logits(load_declared(full.output)).allclose(untrained, atol=0.1)
    for job in (merged, full):
        assert job.exported("config.json")["architectures"] == [RELEASED[family][0]]
        stored = load_file(job.output / "model.safetensors")
        assert {str(weight.dtype) for weight in stored.values()} == {"torch.bfloat16"}
    for job in (adapter, merged, full):
        assert (job.output / "preprocessor_config.json").exists() == (family != "gpt_oss")

    for job, expected in ((adapter, tuned), (merged, logits(load_declared(merged.output)))):
        package, name = model_loader(str(job.output))
        loader = getattr(importlib.import_module(package), name)
        assert logits(loader.from_pretrained(job.output, dtype="float32")).allclose(
            expected, atol=1e-3
        )
    sets = [{"name": "tuned", "model": str(adapter.output), "base": str(base)}]
    prompts = [{"prompt": [user("q")]}]
    assert launch("generate", prompts, sets=sets, max_new_tokens=2).progress("finished")


def test_an_adapter_of_the_text_model_alone_still_loads_and_merges(tmp_path):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    from tunelock.recipes import merging, models

    base = build_released_model(tmp_path / "base", "qwen3_5")
    lora = LoraConfig(r=2, target_modules=["down_proj"], init_lora_weights=False)
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(base, dtype="float32"), lora)
    adapted.save_pretrained(tmp_path / "adapter")
    loaded = models.load_adapted(tmp_path / "adapter", base, dtype="float32")
    assert logits(loaded).allclose(logits(adapted), atol=1e-5)
    merging.merge(base, tmp_path / "adapter", tmp_path / "merged")
    assert logits(load_declared(tmp_path / "merged")).allclose(logits(adapted), atol=0.05)


@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["full", "lora"])
def test_an_export_that_lacks_a_tensor_is_no_success(launch, monkeypatch, lora):
    from safetensors.torch import load_file, save_file
    from transformers import Trainer

    save = Trainer._save

    def save_all_but_one(trainer, folder, *args, **options):
        save(trainer, folder, *args, **options)
        (file,) = Path(folder).glob("*.safetensors")
        save_file({n: w.clone() for n, w in list(load_file(file).items())[1:]}, file)

    monkeypatch.setattr(Trainer, "_save", save_all_but_one)
    job = launch("sft", ROWS["sft"], lora=lora, args={"max_steps": 1}, exit_code=1)
    assert "cannot be exported" in job.error
    assert not job.progress("finished")
