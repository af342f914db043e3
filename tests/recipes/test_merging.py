"""Merging an adapter into its base, a few layers at a time."""

import json

import pytest

from tests.support.models import build_tiny_model
from tunelock.errors import InputError

TARGETS = ["q_proj", "down_proj"]
ADAPTERS = {
    "lora": {},
    "dora": {"use_dora": True},
    "pissa": {"init_lora_weights": "pissa"},
    "head": {"modules_to_save": ["lm_head"]},
    "tokens": {"trainable_token_indices": [3, 257]},
}


def save_base(folder, dtype="float32", **config):
    from transformers import AutoModelForCausalLM

    build_tiny_model(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, **config)
    if config.get("tie_word_embeddings"):
        model.lm_head.weight = model.model.embed_tokens.weight
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="30KB")
    return folder


def save_adapter(folder, base, size=0.05, **options):
    """Write an adapter with random weights, and return the model that it makes, in float32."""
    import torch
    from peft import LoraConfig, get_peft_model

    from tunelock.recipes.models import load_model

    torch.manual_seed(0)
    config = LoraConfig(r=2, **{"target_modules": TARGETS, **options})
    model = get_peft_model(load_model(base, dtype="float32"), config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += size * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model.eval()


def logits(model):
    import torch

    with torch.no_grad():
        return model(torch.tensor([[3, 257, 5, 9, 11]])).logits


@pytest.fixture
def merge(monkeypatch):
    from tunelock.recipes import merging

    monkeypatch.setattr(merging, "SHARD_BYTES", 1)
    return merging.merge


@pytest.mark.parametrize("is_tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize("kind", ADAPTERS)
def test_the_merged_model_computes_what_the_adapted_one_did(merge, tmp_path, kind, is_tied):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    base = save_base(tmp_path / "base", tie_word_embeddings=is_tied)
    adapted = save_adapter(tmp_path / "adapter", base, **ADAPTERS[kind])
    merge(base, tmp_path / "adapter", tmp_path / "merged")

    assert len(list((tmp_path / "merged").glob("*.safetensors"))) == (1 if kind == "pissa" else 3)
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    assert logits(merged).allclose(logits(adapted), atol=1e-4)
    assert not logits(merged).allclose(
        logits(AutoModelForCausalLM.from_pretrained(base)), atol=1e-2
    )
    assert merged.config.tie_word_embeddings == (is_tied and kind != "head")
    assert AutoTokenizer.from_pretrained(tmp_path / "merged").chat_template


def test_a_bf16_base_is_rounded_once_and_stays_bf16(merge, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    base = save_base(tmp_path / "base", "bfloat16")
    exact = save_adapter(tmp_path / "adapter", base, size=1e-3).merge_and_unload().state_dict()
    merge(base, tmp_path / "adapter", tmp_path / "merged")
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    assert merged.dtype == torch.bfloat16
    assert all(w.equal(exact[name].bfloat16()) for name, w in merged.state_dict().items())


def test_an_fp8_base_is_dequantized(merge, tmp_path):
    import torch
    from safetensors.torch import load_file, save_file
    from transformers import AutoModelForCausalLM

    base = build_tiny_model(
        tmp_path / "base",
        quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]},
    )
    weights = load_file(base / "model.safetensors")
    for name in [name for name in weights if "_proj" in name]:
        weights[f"{name}_scale_inv"] = torch.full([n // 16 for n in weights[name].shape], 0.25)
        weights[name] = (4 * weights[name]).to(torch.float8_e4m3fn)
    save_file({n: w.clone() for n, w in weights.items()}, tmp_path / "fp8", {"format": "pt"})
    (tmp_path / "fp8").replace(base / "model.safetensors")

    adapted = save_adapter(tmp_path / "adapter", base)
    merge(base, tmp_path / "adapter", tmp_path / "merged")
    assert "quantization_config" not in json.loads((tmp_path / "merged/config.json").read_text())
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    assert logits(merged).allclose(logits(adapted), atol=1e-4)


def test_a_base_that_lacks_a_tensor_is_refused(merge, tmp_path):
    from safetensors.numpy import load_file, save_file

    base = build_tiny_model(tmp_path / "base")
    weights = load_file(base / "model.safetensors")
    del weights["model.layers.1.mlp.up_proj.weight"]
    save_file(weights, base / "model.safetensors")
    with pytest.raises(InputError, match=r"lacks 1 weights .* model\.layers\.1\.mlp\.up_proj"):
        merge(base, None, tmp_path / "merged")
    assert not (tmp_path / "merged/config.json").exists()


def test_an_adapter_is_added_to_layers_that_were_left_in_ram(tmp_path):
    import torch
    from accelerate import cpu_offload

    from tunelock.recipes import models

    base = save_base(tmp_path / "base")
    expected = logits(save_adapter(tmp_path / "adapter", base))
    model = models.load_model(base, dtype="float32")
    # As `device_map` leaves a layer that the GPU has no room for.
    cpu_offload(model.model.layers[-1], execution_device="cpu")
    model.hf_device_map = {"": "cpu"}
    adapted = models.add_adapter(model, tmp_path / "adapter", base, {"cpu": 2**30})
    torch.testing.assert_close(logits(adapted), expected)
