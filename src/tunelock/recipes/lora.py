"""Builds PEFT's configuration from `train.lora`, naming any mistake."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from peft import LoraConfig
from transformers.pytorch_utils import Conv1D

from tunelock.errors import InputError, suggest
from tunelock.recipes.models import is_empty
from tunelock.recipes.options import as_input_error, mistakes_in, refuse

_RENAMED = {"rank": "r", "alpha": "lora_alpha", "dropout": "lora_dropout"}
_MAMBAS = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")
_UNADAPTABLE = {
    # Their fused kernels read this layer's weight and pass an adapter by, so PEFT refuses it.
    **dict.fromkeys(_MAMBAS, "out_proj"),
    # It is a linear layer by its class, but returns a pair.
    "llama4_text": "router",
}


def lora_mistakes(given: Mapping[str, Any]) -> dict[str, InputError]:
    return dict(mistakes_in(given, LoraConfig, "train.lora", _RENAMED))


def lora_options(given: Mapping[str, Any], model: Any) -> Any:
    """Return PEFT's config. By default it covers every linear layer that can take an adapter."""
    options = {"task_type": "CAUSAL_LM", **given}
    if is_empty(model):
        options["init_lora_weights"] = True
    default = None if given.get("target_parameters") else "all-linear"
    targets = options.setdefault("target_modules", default)
    # PEFT can restrict a list of names to some layers, but not its own shorthand.
    is_restricted = given.get("layers_to_transform") is not None
    if targets == "all-linear" and (is_restricted or model.config.model_type in _UNADAPTABLE):
        options["target_modules"] = sorted(linear_names(model))
    # Experts are stored fused, and PEFT maps their usual names onto the fused weights.
    elif isinstance(targets, list) and not has_experts(model):
        refuse(absent_targets(targets, model))
    with as_input_error("train.lora"):
        return LoraConfig(**options)


def absent_targets(targets: Iterable[Any], model: Any) -> dict[str, InputError]:
    """Return an error for each target that the model lacks. PEFT accepts a list if one matches."""
    names = [
        f".{name.removesuffix('.weight')}"
        for name, _ in (*model.named_modules(), *model.named_parameters())
    ]
    return {
        target: InputError(
            f"train.lora.target_modules names '{target}', which this model lacks.",
            suggest(target, linear_names(model)),
        )
        for target in map(str, targets)
        if not any(name.endswith(f".{target}") for name in names)
    }


def has_experts(model: Any) -> bool:
    return any(".experts" in name for name, _ in model.named_parameters())


def linear_names(model: Any) -> set[str]:
    """Return the last part of the name of each layer that an adapter covers by default."""
    return {
        name.rpartition(".")[2]
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D)
        and module is not model.get_output_embeddings()
    } - {_UNADAPTABLE.get(model.config.model_type)}
