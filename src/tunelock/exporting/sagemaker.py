"""Packs a model as the model.tar.gz that AWS's Hugging Face inference images load."""

import gzip
import io
import json
import tarfile
from pathlib import Path

from tunelock.chat.files import read_json, read_template
from tunelock.store.records import Record
from tunelock.store.trees import files_under

ARCHIVE = "model.tar.gz"


def write_archive(model: Path, archive: Path) -> None:
    """Pack a model's files at the archive's root. The same files always give the same bytes.

    Most of those images have transformers 4, so settings are stored under its names as well.
    """
    rewritten = {
        "config.json": _config_for_version_4(read_json(model / "config.json")),
        "tokenizer_config.json": _tokenizer_config_for_version_4(model),
    }
    with (
        archive.open("wb") as raw,
        # Weights hardly compress, so a higher level would only take longer.
        gzip.GzipFile("", "wb", compresslevel=1, fileobj=raw, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as entries,
    ):
        for name, file in files_under(model).items():
            text = json.dumps(rewritten[name], indent=2) if name in rewritten else None
            entry = tarfile.TarInfo(name)
            entry.size = len(text) if text else file.stat().st_size
            with io.BytesIO(text.encode()) if text else file.open("rb") as content:
                entries.addfile(entry, content)


def _config_for_version_4(config: Record) -> Record:
    """Add the names that version 4 reads. Without them it takes its defaults, in silence."""
    old = {"torch_dtype": config["dtype"]} if "dtype" in config else {}
    if rope := config.get("rope_parameters"):
        # Gemma 3 has one set for each kind of layer.
        if local := rope.get("sliding_attention"):
            old["rope_local_base_freq"] = local["rope_theta"]
        rope = rope.get("full_attention", rope)
        old |= {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
        if rope.get("rope_type", "default") != "default":
            old["rope_scaling"] = rope
    if isinstance(text := config.get("text_config"), dict):
        config = {**config, "text_config": _config_for_version_4(text)}
    return {**old, **config}


def _tokenizer_config_for_version_4(model: Path) -> Record:
    config = read_json(model / "tokenizer_config.json")
    if config.get("tokenizer_class") == "TokenizersBackend":
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    if template := read_template(model):
        config["chat_template"] = template
    return config
