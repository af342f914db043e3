"""Parses and applies the overrides of `--set a.b=c`."""

import copy
import re
from collections.abc import Mapping
from typing import Any

from tunelock.errors import InputError, suggest
from tunelock.spec.stages import STAGE_PREFIX, raw_stages
from tunelock.spec.yaml import Location, parse_yaml

# Where a bare value stands for a mapping, the key that it stands under.
_SHORTHANDS = {
    r"data": "train",
    r"data\.(train|eval|validation)(\.sources)?(\.\d+)?|source|train\.inputs\.[^.]+": "path",
    r"train\.rewards\.\d+": "name",
    r"evaluate(\.suites\.[^.]+)?\.data(\.sources)?(\.\d+)?": "path",
    r"evaluate(\.suites\.[^.]+)?\.judge": "endpoint",
    r"evaluate(\.suites\.[^.]+)?\.baseline": "model",
    r"(data|evaluate(\.suites\.[^.]+)?)\.template": "prompt",
    r"backup": "hub",
    r"export(\.\d+)?": "format",
    r"publish|notify": "to",
}
_LIST_SHORTHANDS = re.compile(
    r"data\.(train|eval|validation)|evaluate(\.suites\.[^.]+)?\.data|notify"
)


def parse_override(text: str) -> tuple[str, Any]:
    """Split `a.b=c` into its key and its value, which is read as YAML where it looks like it."""
    key, equals, value = text.partition("=")
    if not equals or not all(key.strip().split(".")):
        raise InputError(
            f"--set {text!r} is not KEY=VALUE.", "Write it like train.args.max_steps=20."
        )
    is_placeholder = re.match(r"\{[\w.-]+\}", value)
    if is_placeholder or not re.match(r"""[\[{"']|[\w.+~-]*$""", value):
        return key.strip(), value
    if re.fullmatch(r"-+|\.\.\.", value):
        return key.strip(), value
    return key.strip(), parse_yaml(value, f"--set {key}").value


def apply_override(spec: dict[str, Any], key: str, value: Any) -> Location:
    """Merge `value` into `spec` at the dotted `key`, and return where it went."""
    parts = key.split(".")
    location: Location = ()
    parent: Any = spec
    for depth, part in enumerate(parts):
        slot = _slot(parent, part, key)
        location = (*location, slot)
        current = parent[slot] if isinstance(parent, list) else parent.get(slot)
        dotted = ".".join(parts[: depth + 1])
        if depth == len(parts) - 1:
            parent[slot] = _merged(current, copy.deepcopy(value), dotted)
        elif isinstance(current, list) and (parts[depth + 1].isdecimal() or dotted == "stages"):
            parent = current
        else:
            parent[slot] = parent = _container(current, dotted, key)
    return location


def _slot(parent: Any, part: str, key: str) -> Any:
    if not isinstance(parent, list):
        return part
    if part.isdecimal() and int(part) < len(parent):
        return int(part)
    if key.startswith(f"stages.{part}") and not part.isdecimal():
        names = [str(stage.get("name")) for stage in raw_stages({"stages": parent})]
        if part not in names:
            raise InputError(f"--set {key}: there is no stage '{part}'.", suggest(part, names))
        return names.index(part)
    raise InputError(
        f"--set {key}: '{part}' is not a position in a list of {len(parent)}.",
        "Count from 0, or set the whole list.",
    )


def _container(current: Any, dotted: str, key: str) -> Any:
    current = _expanded(current, dotted)
    if current is None:
        return {}
    if isinstance(current, dict | list):
        return current
    raise InputError(f"--set {key}: {dotted} is a single value and has no keys.", f"Set {dotted}.")


def _expanded(value: Any, dotted: str) -> Any:
    dotted = STAGE_PREFIX.sub("", dotted)
    if isinstance(value, str) or (isinstance(value, list) and _LIST_SHORTHANDS.fullmatch(dotted)):
        for pattern, key in _SHORTHANDS.items():
            if re.fullmatch(pattern, dotted):
                return {key: value}
    return value


def _merged(current: Any, new: Any, dotted: str) -> Any:
    if not isinstance(new, Mapping):
        return new
    current = _expanded(current, dotted)
    merged = dict(current) if isinstance(current, dict) else {}
    for key, value in new.items():
        merged[key] = _merged(merged.get(key), value, f"{dotted}.{key}")
    return merged
