"""Makes a model's config small, keeping each kind of layer that it has."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import torch

from tunelock.recipes import models

_HEAD = 16
_WIDE = 32
_MOST_WEIGHTS = 40_000_000
_FEWEST_LAYERS, _MOST_LAYERS = 2, 8

_DEPTH = re.compile(r"(num|n)_(hidden_|decoder_)?layers?|depth|(en|de)coder_layers|num_blocks")
_WIDTH = re.compile(
    r"(\w+_)?hidden_(size|dim)|n_embd|d_model|dim|(\w+_)?embed(ding)?_(dim|size)|emb_dim"
    r"|adapter_in_dim|word_embed_proj_dim|lru_width|block_dim|conv_dim|projection_dim|output_proj_dims"
)
_HEADS = re.compile(r"(\w+_)?(n|num)_(\w+_)?heads?(_kv|_per_layer)?|\w+_attention_heads")
_LAYER_NUMBERS = re.compile(r"\w*(layers|layer_ids|layer_indices|_idxs)")
_CAPS = {
    r"rotary_dim": _HEAD // 2,
    r"qk_head_dim": 2 * _HEAD,
    r"(\w+_)?head_(dim|size)|kv_channels|d_head|mamba_d_head|hidden_size_per_layer_input": _HEAD,
    r"\w*(intermediate|ffn|ff|mlp|inner|dff)(_\w+)?_(size|dim)(_\w+)?|n_inner|d_ff|dff": _WIDE,
    r"\w+_rank|\w*(state_size|d_state)|\w*chunk_size": _HEAD,
    r"(\w+_)?(num|n)_(local_|routed_)?experts|zero_expert_num": 4,
    r"num_experts_per_tok(en)?|experts_per_token|moe_(k|topk|top_k)|top_k_experts": 2,
    r"(mamba_)?n_groups?|topk_group|first_k_dense_replace|num_dense_layers": 1,
    r"num_kv_shared_layers|num_nextn_predict_layers|mtp_num_hidden_layers": 0,
}


class ShrinkingError(Exception):
    """No small copy of an architecture works. That says nothing about the full one."""


def build(config: Any, device: str = "meta") -> Any:
    """Return a model with random weights, or on the meta device with none."""
    return models.build(models.model_class(config), config, device)


def shrunken_model(config: Any) -> Any:
    """Return the smallest copy that can read a few tokens. Its vocabulary stays whole."""
    reasons = []
    for settings in _candidates(config.to_dict()):
        try:
            small = type(config).from_dict(settings)
            if (weights := build(small).num_parameters()) > _MOST_WEIGHTS:
                raise ShrinkingError(f"it still has {weights:,} weights")
            model = build(small, "cpu").eval()
            with torch.no_grad():
                model(input_ids=torch.arange(3, 7)[None], use_cache=False)
        except Exception as error:
            reasons.append(f"{type(error).__name__}: {error}")
        else:
            return model
    raise ShrinkingError(reasons[0])


def _candidates(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    settings.pop("quantization_config", None)
    for heads, keeps_depth in ((1, False), (2, False), (2, True)):
        yield _shrink(settings, heads, keeps_depth)


def _shrink(settings: dict[str, Any], heads: int, keeps_depth: bool) -> dict[str, Any]:
    depth = max((v for k, v in settings.items() if _DEPTH.fullmatch(k) and _is_size(v)), default=0)
    depth = depth or len(settings.get("layers_block_type") or ())
    kept = depth if keeps_depth else _layers_to_keep(settings, depth)
    small: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict) and key.endswith("_config") and key != "per_layer_config":
            value = _shrink(value, heads, keeps_depth)
        elif _DEPTH.fullmatch(key) and _is_size(value):
            value = min(value, kept)
        elif _is_per_layer(key, value, depth):
            value = value[:kept]
        elif _LAYER_NUMBERS.fullmatch(key) and _are_numbers(value):
            value = [number for number in value if number < kept]
        elif key == "per_layer_config" and isinstance(value, dict):
            value = {n: _shrink(own, heads, True) for n, own in value.items() if int(n) < kept}
        small[key] = _narrowed(key, value, heads)
    _fit_state_space(small)
    _fit_rope(small, small.get("partial_rotary_factor") or 1)
    return small


def _layers_to_keep(settings: dict[str, Any], depth: int) -> int:
    """Return how many of the first layers it takes to have one of each kind."""
    wanted = [_FEWEST_LAYERS]
    for key, value in settings.items():
        if _is_per_layer(key, value, depth):
            wanted += [value.index(kind) + 1 for kind in value]
        elif _LAYER_NUMBERS.fullmatch(key) and _are_numbers(value):
            wanted.append(min(value) + 1)
        elif key.endswith(("_layer_offset", "_layer_start_index")) and _is_size(value):
            wanted.append(value + 1)
    return min(depth, _MOST_LAYERS, max(wanted))


def _narrowed(key: str, value: Any, heads: int) -> Any:
    if _are_numbers(value):
        return [_narrowed(key, each, heads) for each in value]
    if not _is_size(value):
        return value
    for pattern, cap in _CAPS.items():
        if re.fullmatch(pattern, key):
            return min(value, cap)
    if _HEADS.fullmatch(key):
        return heads
    return heads * _HEAD if _WIDTH.fullmatch(key) else value


def _fit_state_space(small: dict[str, Any]) -> None:
    """Make the heads of a Mamba layer add up to its inner width."""
    expand = small.get("mamba_expand") or small.get("expand")
    if not expand or "hidden_size" not in small:
        return
    inner = int(expand * small["hidden_size"])
    for key in ("mamba_n_heads", "mamba_num_heads", "n_mamba_heads", "num_heads"):
        if key in small:
            small[key] = inner // _HEAD
    for key, size in (("mamba_d_ssm", inner), ("mamba_d_head", _HEAD), ("mamba_headdim", _HEAD)):
        if small.get(key):
            small[key] = size


def _fit_rope(small: dict[str, Any], share: float) -> None:
    """Shorten the rotary settings that hold a number for each pair of a head's dimensions."""
    if not isinstance(small.get("rope_parameters"), dict):
        return
    rope = small["rope_parameters"] = dict(small["rope_parameters"])
    pairs = int(_HEAD * rope.get("partial_rotary_factor", share)) // 2
    for key in ("short_factor", "long_factor"):
        if key in rope:
            rope[key] = rope[key][:pairs]
    if sections := len(rope.get("mrope_section") or ()):
        rope["mrope_section"] = [len(range(n, pairs, sections)) for n in range(sections)]


def _is_per_layer(key: str, value: Any, depth: int) -> bool:
    is_sequence = isinstance(value, list) or (isinstance(value, str) and key.endswith("_pattern"))
    return is_sequence and len(value) == depth > _FEWEST_LAYERS and "token" not in key


def _is_size(value: Any) -> bool:
    return type(value) is int and value > 0


def _are_numbers(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(each) is int for each in value)
