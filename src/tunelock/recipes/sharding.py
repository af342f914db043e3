"""Splits a model among the GPUs: the presets of `train.sharding`, loading and gathering."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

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
    if not settings.sharding or options["use_cpu"] or os.environ.get("WORLD_SIZE", "1") == "1":
        return dict(options)
    return _overlay(_PRESETS[settings.sharding], options)


def _overlay(preset: Mapping[str, Any], given: Mapping[str, Any] | str) -> dict[str, Any]:
    """Return nested settings over a preset's. Like transformers, it takes JSON or a file of it."""
    if isinstance(given, str):
        given = dict(json.loads(given if given.startswith("{") else Path(given).read_bytes()))
    nested = {
        key: _overlay(value, given.get(key) or {})
        for key, value in preset.items()
        if isinstance(value, dict)
    }
    return {**preset, **given, **nested}
