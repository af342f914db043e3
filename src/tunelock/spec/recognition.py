"""Distinguishes a tunelock spec from a program's own YAML files."""

import re
from pathlib import Path
from typing import Any, get_args

from tunelock.errors import InputError
from tunelock.spec.data import Data
from tunelock.spec.root import Spec
from tunelock.spec.stages import split_stages
from tunelock.spec.train import Method, Train
from tunelock.spec.yaml import MAX_BYTES, read_yaml

_REQUIRED_KEYS = [rb"\b(%s)[\"']?\s*:" % key for key in (b"name", b"data|entry")]


def looks_like_spec(path: Path) -> bool:
    """Return whether a file is a tunelock spec, which stays out of source bundles.

    In doubt it is not: leaving out a program's own config would hide edits to it.
    """
    if path.suffix.lower() not in (".yaml", ".yml") or path.stat().st_size > MAX_BYTES:
        return False
    # Parsing YAML is slow, and some projects hold thousands of configs.
    raw = path.read_bytes()
    if not all(re.search(key, raw) for key in _REQUIRED_KEYS):
        return False
    try:
        value = read_yaml(path, path.name).value
    except InputError:
        return False
    if not isinstance(value, dict) or "name" not in value or value.keys() - Spec.model_fields:
        return False
    value = next(split_stages(value), value)
    train = value.get("train") or {}
    if not isinstance(train, dict) or train.keys() - Train.model_fields:
        return False
    if str(train.get("method")).lower() == "script":
        return "entry" in train
    return _is_recipe(value, train)


def _is_recipe(spec: dict[str, Any], train: dict[str, Any]) -> bool:
    data = spec.get("data")
    has_rows = isinstance(data, str) or (
        isinstance(data, dict) and "train" in data and not data.keys() - Data.model_fields
    )
    # Many a program's config holds a name, a model, data and a seed, and nothing else.
    has_spec_only_keys = (
        str(train.get("method")).lower() in get_args(Method)
        or train.keys() & {"args", "lora"}
        or spec.keys() & {"evaluate", "targets"}
    )
    return isinstance(spec.get("model"), str) and has_rows and bool(has_spec_only_keys)
