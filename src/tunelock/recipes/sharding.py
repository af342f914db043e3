"""Splits a model among the GPUs: the presets of `train.sharding`, loading and gathering."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from accelerate.utils import broadcast_object_list, fsdp2_prepare_model
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from transformers.integrations import is_deepspeed_zero3_enabled

from tunelock.recipes import models
from tunelock.recipes.settings import Settings

_PRESETS: dict[str, dict[str, Any]] = {
    "fsdp": {
        "fsdp": True,
        "fsdp_config": {"cpu_ram_efficient_loading": True, "state_dict_type": "SHARDED_STATE_DICT"},
        # Otherwise every GPU holds the whole gradient until the step's last batch.
        "accelerator_config": {"gradient_accumulation_kwargs": {"sync_each_batch": True}},
    },
    "zero3": {
        "deepspeed": {
            "zero_optimization": {
                "stage": 3,
                "reduce_bucket_size": "auto",
                "stage3_prefetch_bucket_size": "auto",
                "stage3_param_persistence_threshold": "auto",
            },
            "bf16": {"enabled": "auto"},
            "fp16": {"enabled": "auto"},
            "gradient_clipping": "auto",
            "gradient_accumulation_steps": "auto",
            "train_micro_batch_size_per_gpu": "auto",
            "train_batch_size": "auto",
            # `train.args.optim` may name an optimizer that is not on DeepSpeed's own list.
            "zero_allow_untested_optimizer": True,
        }
    },
}


def with_preset(options: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """Return TRL's options over those of `train.sharding`, if there are GPUs to share among."""
    can_shard = not options["use_cpu"] and os.environ.get("WORLD_SIZE", "1") != "1"
    merged = _overlay(
        _PRESETS[settings.sharding] if settings.sharding and can_shard else {}, options
    )
    own = _as_mapping(merged.get("fsdp_config") or {})
    if own.get("activation_checkpointing") or own.get("fsdp_activation_checkpointing"):
        # transformers refuses its own activation checkpointing on top of FSDP's.
        merged.pop("gradient_checkpointing", None)
        merged["activation_checkpointing"] = False
    offloads = own.get("cpu_offload") or own.get("fsdp_cpu_offload")
    if can_shard and merged.get("fsdp") and (offloads or "offload" in str(merged["fsdp"])):
        # Clipping sums the norms of gradients that lie in RAM, which NCCL cannot reach.
        merged["ddp_backend"] = merged.get("ddp_backend") or "cuda:nccl,cpu:gloo"
    return merged


def _overlay(preset: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    nested = {
        key: _overlay(value, _as_mapping(given.get(key) or {}))
        for key, value in preset.items()
        if isinstance(value, dict)
    }
    return {**preset, **given, **nested}


def _as_mapping(given: Mapping[str, Any] | str) -> Mapping[str, Any]:
    """Read nested settings as transformers does: in place, as JSON, or from a JSON file."""
    if isinstance(given, str):
        return dict(json.loads(given if given.startswith("{") else Path(given).read_bytes()))
    return given


def is_sharded(args: Any) -> bool:
    return bool(args.fsdp or args.deepspeed)


def load_model(folder: Path, args: Any, **options: Any) -> Any:
    """Load a model. Under FSDP only the first rank reads it, and later sends each its shard."""
    is_sent = args.fsdp and args.fsdp_plugin_args["cpu_ram_efficient_loading"] and not args.use_cpu
    # accelerate sends no quantized weights.
    config = models.load_config(folder, options["trust_remote_code"])
    is_quantized = models.stays_quantized(config) or "quantization_config" in options
    if not is_sent or args.world_size == 1 or is_quantized:
        return models.load_model(folder, **options)
    place = "cpu" if args.process_index == 0 else "meta"
    model = models.load_model(folder, **{**options, "device_map": place, "use_kernels": False})
    # Kernels are chosen by the device, and must be the same on every rank.
    model.set_use_kernels(options.get("use_kernels"), device_map={"": args.device})
    # Buffers that are not stored, such as RoPE's frequencies, accelerate expects on every rank.
    (buffers,) = broadcast_object_list([dict(model.named_non_persistent_buffers())])
    for name, buffer in buffers.items():
        parent, _, own_name = name.rpartition(".")
        model.get_submodule(parent).register_buffer(own_name, buffer, persistent=False)
    return model


@contextmanager
def own_reference(trainer_class: Any, load: Callable[[], Any], args: Any) -> Iterator[None]:
    """Have TRL take its reference model from `load`, and shard it like the trained model.

    TRL's own would be read by every rank, and be one FSDP unit: whole on each GPU at every step.
    GRPO takes no reference as an argument, so the functions that the trainers call are replaced.
    """
    replaced: dict[str, Any] = {"create_model_from_path": lambda *_, **__: load()}
    if args.fsdp and args.fsdp_plugin_args["fsdp_version"] == 2:
        replaced["prepare_fsdp"] = lambda model, accelerator: fsdp2_prepare_model(
            accelerator, model.requires_grad_(False)
        ).eval()
    # It only names a file in this launch's scratch folder, and would read every weight.
    replaced["hash_module"] = lambda _: "reference"
    trl_class = next(kind for kind in trainer_class.__mro__ if kind.__module__.startswith("trl."))
    with mock.patch.dict(vars(sys.modules[trl_class.__module__]), replaced):
        yield


def save_gathered(trainer: Any, folder: Path) -> None:
    """Have the first rank write the trained weights whole. Every rank must call this."""
    is_adapter = hasattr(trainer.model, "peft_config")
    weights = None
    if trainer.is_fsdp_enabled:
        options = StateDictOptions(
            full_state_dict=True, cpu_offload=True, ignore_frozen_params=is_adapter
        )
        weights = get_model_state_dict(trainer.model, options=options)
    elif is_deepspeed_zero3_enabled():
        # transformers writes no weights at all unless the DeepSpeed config asks for this.
        weights = trainer.deepspeed._zero3_consolidated_16bit_state_dict(is_adapter)
    elif trainer.is_deepspeed_enabled:
        weights = trainer.accelerator.get_state_dict(trainer.deepspeed)
    if trainer.args.process_index == 0:
        trainer._save(str(folder), weights)


def local_part(weight: Any) -> Any:
    """Return the part of a weight that this rank holds."""
    return (
        weight.to_local() if hasattr(weight, "to_local") else getattr(weight, "ds_tensor", weight)
    )
