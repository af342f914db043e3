"""Loads a model to be evaluated, on as many GPUs and at such a precision as it needs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

from tunelock.chat.files import read_json, read_special_tokens, read_template
from tunelock.chat.template import PLAIN_TEMPLATE
from tunelock.placement import NF4_BYTES, Placement, place, room_for_weights
from tunelock.recipes import models
from tunelock.recipes.attention import Tokens
from tunelock.recipes.decoding import Decoder, HasStopped, Request
from tunelock.recipes.devices import find_device, has_fast_bf16, use_onednn
from tunelock.recipes.vllm_engine import Vllm


@dataclass(frozen=True)
class ModelFiles:
    """The files of a set's model, and how to load them. Equal values share one loaded model."""

    folder: Path
    base: Path | None
    export: Path
    """The folder whose chat template and end tokens are used."""
    is_trusted: bool
    uses_vllm: bool

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> ModelFiles:
        return cls(
            Path(entry["model"]),
            Path(entry["base"]) if entry.get("base") else None,
            Path(entry.get("template") or entry["model"]),
            bool(entry.get("trust_remote_code")),
            entry.get("engine") == "vllm"
            and not (entry.get("likelihood") or entry.get("benchmark")),
        )

    @property
    def adapter(self) -> Path | None:
        return self.folder if models.is_adapter(self.folder) else None

    @property
    def weights(self) -> Path:
        """Return the folder of the whole model: for an adapter, its base."""
        return models.require_base(self.folder, self.base) if self.adapter else self.folder

    def placement(self) -> Placement:
        """Return where the model goes on this machine. An adapter's own weights are too few."""
        if not (sizes := gpu_sizes()):
            return Placement()
        config = models.load_config(self.weights, self.is_trusted)
        if models.stays_quantized(config):
            stored = sum(file.stat().st_size for file in self.weights.glob("*.safetensors"))
            return place(stored, stored, len(sizes), min(sizes))
        model, each = models.build(models.model_class(config), config), _dtype().itemsize
        # bitsandbytes packs the linear layers but for the head, and no model that was quantized.
        head, can_pack = model.get_output_embeddings(), not models.quantization_of(config)
        layers = (m for m in model.modules() if isinstance(m, torch.nn.Linear) and m is not head)
        saved = sum(layer.weight.numel() for layer in layers) * (each - NF4_BYTES) * can_pack
        whole = model.num_parameters() * each
        return place(whole, whole - saved, len(sizes), min(sizes))


class LoadedModel:
    """One copy of a model, with its tokenizer and its encoder of chats."""

    def __init__(self, files: ModelFiles, placement: Placement) -> None:
        base, export, trusted = files.base, files.export, files.is_trusted
        dtype = str(_dtype()).removeprefix("torch.")
        self.tokenizer = models.load_tokenizer(files.folder, base, trust_remote_code=trusted)
        template = read_template(export) or (base and read_template(base)) or PLAIN_TEMPLATE
        self.encoder = models.build_encoder(self.tokenizer, template, read_special_tokens(export))
        self._vllm = None
        if files.uses_vllm:
            self._vllm = Vllm(files.weights, files.adapter, placement.gpus, dtype, trusted)
            self.context, quantization = self._vllm.context, self._vllm.quantization
            declared = read_json(files.weights / "generation_config.json").get("eos_token_id")
        else:
            self.model = _load(files, placement)
            if find_device() == "cpu":
                use_onednn(self.model)
            self.context = models.context_length(self.model) or sys.maxsize
            quantization = models.quantization_of(self.model.config)
            declared = self.model.generation_config.eos_token_id
        self.precision = "4-bit" if placement.is_4bit else quantization or dtype
        exported = read_json(export / "generation_config.json").get("eos_token_id")
        self._declared_ends = exported, declared

    @property
    def stop_ids(self) -> list[int]:
        return models.stop_ids(self.encoder, *self._declared_ends)

    def decode(
        self,
        requests: Mapping[int, Request],
        has_stopped: HasStopped,
        on_token: Callable[[], None],
        batch_size: int | None,
    ) -> Iterator[tuple[int, Tokens]]:
        """Yield each request's index and its greedy answer. vLLM chooses its own batches."""
        if self._vllm:
            return self._vllm.decode(requests, has_stopped, self.stop_ids, on_token)
        decoder = Decoder(self.model, self.stop_ids, on_token, batch_size)
        return decoder.decode(requests, has_stopped)


def gpu_sizes() -> list[int]:
    """Return each GPU's whole memory. What is free would make the precision a matter of chance."""
    count = torch.cuda.device_count() if find_device() == "cuda" else 0
    return [torch.cuda.get_device_properties(index).total_memory for index in range(count)]


def _dtype() -> Any:
    return torch.bfloat16 if has_fast_bf16(find_device()) else torch.float32


def _load(files: ModelFiles, placement: Placement) -> Any:
    dtype = _dtype()
    options = {"dtype": dtype, "trust_remote_code": files.is_trusted}
    # With a map, each weight goes from its file to its device, and the model is never in RAM.
    options["device_map"] = "auto" if placement.gpus > 1 or placement.offloads else find_device()
    if placement.offloads:
        rooms = {index: int(room_for_weights(size)) for index, size in enumerate(gpu_sizes())}
        options["max_memory"] = {**rooms, "cpu": psutil.virtual_memory().available}
    if placement.is_4bit:
        # Imported late, since it brings the libraries of sharded training.
        from tunelock.recipes.options import require

        require("bitsandbytes", "Evaluating a model that fits on these GPUs only in 4 bits")
        options["quantization_config"] = models.nf4_config(dtype)
    if not files.adapter:
        return models.load_model(files.folder, **options)
    model = models.load_adapted(files.folder, files.base, **options)
    # Merging is faster, but in fewer than 32 bits it would round small updates away.
    is_whole = not (placement.offloads or models.quantization_of(model.config))
    return model.merge_and_unload() if dtype == torch.float32 and is_whole else model
