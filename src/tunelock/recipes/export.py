"""Writes the trained model in a form that plain transformers and PEFT can load."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

from tunelock.chat.files import read_json
from tunelock.errors import InputError, TunelockError
from tunelock.recipes import merging, models

_ADAPTER_WEIGHTS = "adapter_model.safetensors"


def copy_adapter(
    trained: Path, start: Path, output: Path, base: Mapping[str, str | None], trust_code: bool
) -> None:
    """Export an adapter that was trained on the model in `start`, and see that it is complete."""
    shutil.copyfile(trained / _ADAPTER_WEIGHTS, output / _ADAPTER_WEIGHTS)
    merging.copy_processor(start, output)
    settings = read_json(trained / "adapter_config.json")
    # Users know the base by its name, and not by a folder of this machine.
    if base.get("name"):
        settings.update(base_model_name_or_path=base["name"], revision=base.get("revision"))
    # PEFT writes these from sets, in an order that differs from process to process.
    for key in ("target_modules", "exclude_modules"):
        if isinstance(settings.get(key), list):
            settings[key].sort()
    config = models.load_config(start, trust_code)
    with models.without_zero3():
        model = models.build(models.model_class(config), config)
        if MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), type(model)) is not type(model):
            # AutoPeftModelForCausalLM would build the text model alone, which the adapter misses.
            names = {"base_model_class": type(model).__name__, "parent_library": "transformers"}
            settings.update(task_type=None, auto_mapping=names)
        write_json(output / "adapter_config.json", settings)
        models.add_adapter(model, output, start)


@contextmanager
def failing_if_incomplete() -> Iterator[None]:
    """Report weights that do not make a whole model as the job's fault, and not the user's."""
    try:
        yield
    except InputError as error:
        raise TunelockError(
            f"The trained weights cannot be exported. {error.message}",
            "The checkpoints are kept. If train.args has sharding options, try train.sharding.",
        ) from error


def set_end_tokens(model: Any, stop_ids: list[int], pad_id: int) -> None:
    model.generation_config.eos_token_id = stop_ids
    model.generation_config.pad_token_id = pad_id
    models.fix_sampling(model.generation_config)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, sort_keys=True) + "\n", encoding="utf-8")
