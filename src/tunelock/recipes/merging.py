"""Writes whole models: an adapter merged into its base, or trained weights in the base's dtype.

Only a few layers are in memory at a time. The model around them stays on the meta device, so that
transformers still converts and dequantizes the weights, and PEFT still does the merging.
`tunelock export` runs it as a program, whose config has the arguments of `merge`.
"""

from __future__ import annotations

import json
import re
import shutil
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    convert_and_load_state_dict_in_model,
    revert_weight_conversion,
)
from transformers.modeling_utils import (
    LoadStateDictConfig,
    load_state_dict,
    remove_tied_weights_from_state_dict,
)
from transformers.quantizers.auto import get_hf_quantizer

from tunelock.chat.files import read_json
from tunelock.errors import InputError
from tunelock.recipes import models, program

SHARD_BYTES = 2 * 10**9
_LAYER = re.compile(r".*?\.\d+\.")
_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
# Each group is copied from the first folder that has any of it.
_TOKENIZER = ("tokenizer*", "vocab*", "merges.txt", "*_tokens*.json", "chat_template*")
_PROCESSOR = ("*processor_config.json",)
_COMPANIONS = (_TOKENIZER, _PROCESSOR, ("generation_config.json",))


def merge(
    base: Path,
    adapter: Path | None,
    target: Path,
    *,
    stored_like: Path | None = None,
    trust_remote_code: bool = False,
    on_shard: Callable[[], None] = lambda: None,
) -> None:
    """Write `base` with `adapter` added in, as a folder that transformers loads by itself.

    The sums are taken in float32, on the CPU. Each tensor is then stored in the dtype that it has
    in `stored_like`, which is `base` by default. A base that lacks a tensor is refused.
    """
    target.mkdir(parents=True, exist_ok=True)
    config = models.load_config(base, trust_remote_code)
    with models.without_zero3():
        if models.stays_quantized(config):
            # Such weights can be read only by their own layers, so they are loaded all at once.
            assert adapter is not None
            model = models.load_adapted(adapter, base, trust_remote_code=trust_remote_code)
            model = model.merge_and_unload(safe_merge=True)
            models.fix_sampling(model.generation_config)
            model.save_pretrained(str(target))
        else:
            _Merge(base, adapter, config, stored_like or base).write(target, on_shard)
    sources = [folder for folder in (adapter, base, stored_like) if folder]
    for patterns in _COMPANIONS:
        _copy_first(patterns, sources, target)
    if getattr(config, "auto_map", None):
        _copy_first(("*.py",), [stored_like or base], target)


def copy_processor(base: Path, target: Path) -> None:
    """Copy the settings for images and audio, without which servers refuse a multimodal model."""
    _copy_first(_PROCESSOR, [base], target)


class _Merge:
    def __init__(self, base: Path, adapter: Path | None, config: Any, stored_like: Path) -> None:
        self._base, self._adapter, self._config = base, adapter, config
        self._class = models.model_class(config, adapter)
        self._tensors = _list_tensors(base)
        floats = {n: t for n, (_, t) in _list_tensors(stored_like).items() if t.dtype in _DTYPES}
        self._dtypes = {name: tensor.dtype for name, tensor in floats.items()}
        sizes: Counter[Any] = Counter()
        for tensor in floats.values():
            sizes[tensor.dtype] += tensor.numel()
        self._usual_dtype = max(sizes, key=sizes.__getitem__, default=torch.float32)
        self._written: set[str] = set()

    def write(self, target: Path, on_shard: Callable[[], None]) -> None:
        shards = [list(self._tensors)] if _rewrites_base(self._adapter) else list(self._shards())
        weight_map, size = {}, 0
        for number, names in enumerate(shards, 1):
            suffix = f"-{number:05}-of-{len(shards):05}" if len(shards) > 1 else ""
            file = target / f"model{suffix}.safetensors"
            model = self._load(names)
            if self._adapter:
                model = models.add_adapter(model, self._adapter, self._base).merge_and_unload()
            tensors = self._take_tensors(model)
            save_file(tensors, file, metadata={"format": "pt"})
            weight_map.update(dict.fromkeys(tensors, file.name))
            size += sum(tensor.nbytes for tensor in tensors.values())
            del tensors
            on_shard()
        self._require_all(model)
        if len(shards) > 1:
            index = {"metadata": {"total_size": size}, "weight_map": weight_map}
            (target / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
        # The last shard has the embeddings, whose merge may have untied them in this config.
        config = model.config
        for each in (config, *(getattr(config, name) for name in config.sub_configs)):
            if each is not None:
                each.dtype = self._usual_dtype
                vars(each).pop("quantization_config", None)
        config.architectures = [type(model).__name__]
        config.save_pretrained(str(target))

    def _shards(self) -> Iterator[list[str]]:
        """Yield the names of whole layers, `SHARD_BYTES` at a time, and last those in no layer."""
        layers = defaultdict(list)
        for name in self._tensors:
            layer = _LAYER.match(name)
            layers[layer[0] if layer else ""].append(name)
        shard: list[str] = []
        filled = 0
        for layer_name in sorted(layers, key=lambda name: (not name, len(name), name)):
            size = sum(self._tensors[name][1].nbytes for name in layers[layer_name])
            if shard and filled + size > SHARD_BYTES:
                yield shard
                shard, filled = [], 0
            shard += layers[layer_name]
            filled += size
        yield shard

    def _load(self, names: list[str]) -> Any:
        """Return the model with these tensors in float32, and all others on the meta device."""
        model = models.build(self._class, self._config)
        quantizer = get_hf_quantizer(
            model.config, models.dequantizer(self._config), None, True, {}
        )[0]
        files = {file: load_state_dict(file) for file in {self._tensors[n][0] for n in names}}
        options = LoadStateDictConfig(
            dtype=torch.float32,
            hf_quantizer=quantizer,
            weight_mapping=get_model_conversion_mapping(model, None, quantizer),
        )
        stored = {name: files[self._tensors[name][0]][name] for name in names}
        report, _ = convert_and_load_state_dict_in_model(model, stored, options)
        if quantizer:
            quantizer.remove_quantization_config(model)
        tied = model.all_tied_weights_keys
        if {*tied, *tied.values()} - report.missing_keys:
            model.tie_weights(missing_keys=report.missing_keys, recompute_mapping=False)
        return model

    def _take_tensors(self, model: Any) -> dict[str, Any]:
        """Move the loaded tensors out of the model, with the names and dtypes to store."""
        tensors = {name: each for name, each in model.state_dict().items() if not each.is_meta}
        self._written.update(tensors)
        tensors = remove_tied_weights_from_state_dict(tensors, model)
        tensors = revert_weight_conversion(model, tensors)
        model.to("meta")
        for name, tensor in tensors.items():
            if tensor.is_floating_point():
                if tensor.isnan().any():
                    raise InputError(f"{name} has NaN in it.", "Use an earlier checkpoint.")
                tensor = tensor.to(self._dtypes.get(name, self._usual_dtype))
            tensors[name] = tensor.contiguous()
        return dict(tensors)

    def _require_all(self, model: Any) -> None:
        optional = model._keys_to_ignore_on_load_missing or ()
        missing = model.state_dict().keys() - self._written - model.all_tied_weights_keys.keys()
        needed = [name for name in missing if not any(re.search(o, name) for o in optional)]
        models.refuse_missing(needed, model, self._base)


def _rewrites_base(adapter: Path | None) -> bool:
    """Return whether PEFT starts this adapter by changing the base, as PiSSA does, all at once."""
    start = adapter and read_json(adapter / "adapter_config.json").get("init_lora_weights")
    return isinstance(start, str) and start != "gaussian"


def _list_tensors(folder: Path) -> dict[str, tuple[Path, Any]]:
    """Return each stored tensor's file, and a stand-in with its shape and dtype."""
    for name in ("model.safetensors", "pytorch_model.bin"):
        index = folder / f"{name}.index.json"
        files = set(read_json(index)["weight_map"].values()) if index.is_file() else {name}
        if all((folder / file).is_file() for file in files):
            return {
                key: (folder / file, tensor)
                for file in sorted(files)
                for key, tensor in load_state_dict(folder / file, map_location="meta").items()
            }
    raise InputError(f"The model in {folder} lacks its weight files.", "Name a complete model.")


def _copy_first(patterns: tuple[str, ...], folders: list[Path], target: Path) -> None:
    for folder in folders:
        if files := [file for each in patterns for file in folder.glob(each) if file.is_file()]:
            for file in files:
                shutil.copyfile(file, target / file.name)
            return


def _merge_folders(config: dict[str, Any], _: program.Progress) -> None:
    base, adapter, target = (Path(config[name]) for name in ("base", "adapter", "target"))
    merge(base, adapter, target, trust_remote_code=config["trust_remote_code"])


if __name__ == "__main__":
    sys.exit(program.run(_merge_folders))
