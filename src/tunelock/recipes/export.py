"""Writes the trained model in a form that plain transformers and PEFT can load."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tunelock.chat.files import read_json
from tunelock.recipes.models import fix_sampling


def save_weights(trainer: Any, folder: Path) -> None:
    """Gather and save the trained weights. Every rank must call this."""
    if trainer.is_fsdp_enabled:
        trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
    trainer.save_model(str(folder))
    trainer.accelerator.wait_for_everyone()
    if trainer.args.should_save:
        # A pickle, and a blank model card that names this machine's folders.
        for name in ("training_args.bin", "README.md"):
            (folder / name).unlink(missing_ok=True)


def name_base(folder: Path, base: Mapping[str, str | None]) -> None:
    """Make an adapter name its base as users know it, and not by a folder of this machine."""
    path = folder / "adapter_config.json"
    config = read_json(path)
    if base.get("name"):
        config.update(base_model_name_or_path=base["name"], revision=base.get("revision"))
    # PEFT writes these from sets, in an order that differs from process to process.
    for key in ("target_modules", "exclude_modules"):
        if isinstance(config.get(key), list):
            config[key].sort()
    write_json(path, config)


def set_end_tokens(model: Any, stop_ids: list[int], pad_id: int) -> None:
    model.generation_config.eos_token_id = stop_ids
    model.generation_config.pad_token_id = pad_id
    fix_sampling(model.generation_config)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, sort_keys=True) + "\n", encoding="utf-8")
