"""Tiny models that have a real family's chat template, with its markers as special tokens."""

import copy
import json
import re
from importlib.util import find_spec
from pathlib import Path

from tests.support.models import build_tiny_model

TEMPLATES = Path(find_spec("trl").origin).with_name("chat_templates")
_MARKER = re.compile(
    r'<\|[\w"]+\|?>|<\w+\|>|<\uff5c[\w\u2581]+\uff5c>|</?(?:think|tool_call|assistant)>'
    r"|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]"
)


def build_family_model(folder, family, *, preamble="", build=build_tiny_model) -> Path:
    """Write a model with the template that TRL ships as `family`, after a Jinja preamble."""
    template = (TEMPLATES / f"{family}.jinja").read_text(encoding="utf-8")
    markers = sorted(set(_MARKER.findall(template)))
    return build(folder, template=preamble + template, special_tokens=markers)


_TEXT = {
    "vocab_size": 264,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "bos_token_id": 256,
    "eos_token_id": 256,
    "pad_token_id": 256,
    "initializer_range": 0.1,
}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "patch_size": 4}
RELEASED = {
    "qwen3_5": (
        "Qwen3_5ForConditionalGeneration",
        {
            "text_config": _TEXT
            | {
                "layer_types": ["linear_attention", "full_attention"],
                "linear_key_head_dim": 8,
                "linear_value_head_dim": 8,
                "linear_num_key_heads": 2,
                "linear_num_value_heads": 2,
            },
            "vision_config": _VISION
            | {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "num_position_embeddings": 16},
        },
    ),
    "gemma3": (
        "Gemma3ForConditionalGeneration",
        {
            "text_config": _TEXT | {"sliding_window": 8},
            "vision_config": _VISION
            | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 8},
            "mm_tokens_per_image": 4,
        },
    ),
    "gpt_oss": ("GptOssForCausalLM", _TEXT | {"num_local_experts": 4, "num_experts_per_tok": 2}),
}


def build_released_model(folder, family) -> Path:
    """Write a tiny model that is stored like the family's releases: in bf16, with a vision tower
    and its processor's settings, or with experts in MXFP4."""
    import torch
    import transformers

    build_tiny_model(folder)
    name, sizes = RELEASED[family]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(sizes))
    getattr(transformers, name)._from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    if "vision_config" in sizes:
        (folder / "preprocessor_config.json").write_text('{"do_resize": true}')
    else:
        _pack_experts(folder)
    return folder


def _pack_experts(folder):
    """Replace the experts by random ones in MXFP4: blocks of 32 numbers in 16 bytes, and scales."""
    import torch
    from safetensors.torch import load_file, save_file

    weights = {n: weight.clone() for n, weight in load_file(folder / "model.safetensors").items()}
    for name in [name for name in weights if ".experts." in name and name.endswith("_proj")]:
        experts, inputs, outputs = weights.pop(name).shape
        blocks = (experts, outputs, inputs // 32)
        weights[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.full(blocks, 122, dtype=torch.uint8)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "mxfp4"}
    (folder / "config.json").write_text(json.dumps(config))
