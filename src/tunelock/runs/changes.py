"""Describes how two runs' inputs differ, field by field and file by file."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tunelock.runs.references import read_listing
from tunelock.runs.same_training import training_inputs
from tunelock.runs.staged import StagedRows
from tunelock.store import Store, paths
from tunelock.store.records import Record
from tunelock.words import counted

_MOST_FILES = 10
_MOST_COMPARED_BYTES = 8 << 20
_STRAY_SUFFIXES = (".log", ".out", ".txt", ".md", ".html", ".json", ".png", ".ipynb")
_BY_CONTENT = ("data", "inputs", "requirements", "resume_from")


def changes(store: Store, old: Record, new: Record) -> list[str]:
    """Return one line for each difference between two run records that can change the weights."""
    before, after = training_inputs(old["inputs"]), training_inputs(new["inputs"])
    lines: list[str] = []
    if before.pop("source", None) != after.pop("source", None):
        lines += _files(*_listings(store, old, new))
    models = before.pop("model", None), after.pop("model", None)
    if models[0] != models[1]:
        lines.append(f"model: {_model(models[0])} -> {_model(models[1])}")
    old_files, new_files = before.pop("files", {}), after.pop("files", {})
    lines += [
        f"file: {path} {_verb(old_files.get(path), new_files.get(path))}"
        for path in sorted(old_files | new_files)
        if old_files.get(path) != new_files.get(path)
    ]
    return [*lines, *_fields(before, after, ())]


def differ_only_in_stray_files(store: Store, old: Record, new: Record) -> bool:
    """Return whether two runs differ only in source files of kinds that are seldom inputs."""
    if {**old["inputs"], "source": None} != {**new["inputs"], "source": None}:
        return False
    names = _differing(*_listings(store, old, new))
    return bool(names) and all(name.endswith(_STRAY_SUFFIXES) for name in names)


def with_row_counts(store: Store, lines: list[str], old: StagedRows, new: StagedRows) -> list[str]:
    """Add to each line about a changed data file how many of its rows differ."""
    counts = {}
    for role in old.digests.keys() & new.digests.keys():
        if (line := f"data.{role}: changed") in lines:
            before, after = (_rows(store, rows.tree, f"{role}.jsonl") for rows in (old, new))
            if before and after:
                added, gone = (after - before).total(), (before - after).total()
                how = f"{counted(added)} new and {gone:,} gone" if added or gone else "reordered"
                counts[line] = f" ({how}; {after.total():,} in all)"
    return [line + counts.get(line, "") for line in lines]


def _rows(store: Store, tree: str, name: str) -> Counter[bytes]:
    if store.sizes(paths.payload(tree)).get(name, 0) > _MOST_COMPARED_BYTES:
        return Counter()
    return Counter((store.read(paths.payload(tree, name)) or b"").splitlines())


def changed_fields(section: str, before: Any, after: Any) -> list[str]:
    """Return one line for each field that differs in a section of two specs."""
    return list(_fields(before, after, (section,)))


def _listings(store: Store, *runs: Record) -> list[dict[str, str]]:
    return [read_listing(store, run["source"].get("tree")) for run in runs]


def _differing(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return sorted(name for name in before | after if before.get(name) != after.get(name))


def _files(before: dict[str, str], after: dict[str, str]) -> Iterator[str]:
    names = _differing(before, after)
    for name in names[:_MOST_FILES]:
        yield f"source: {name} {_verb(before.get(name), after.get(name))}"
    if len(names) > _MOST_FILES:
        yield f"source: and {len(names) - _MOST_FILES} more files"


def _fields(before: Any, after: Any, at: tuple[str, ...]) -> Iterator[str]:
    if _shown(before) == _shown(after):
        return
    is_content = bool(at) and at[0] in _BY_CONTENT
    if is_content and (len(at) > 1 or at[0] not in ("data", "inputs")):
        yield f"{'.'.join(at)}: {_verb(before, after)}"
    elif isinstance(before or {}, dict) and isinstance(after or {}, dict) and (before or after):
        before, after = before or {}, after or {}
        for key in sorted(before | after):
            yield from _fields(before.get(key), after.get(key), (*at, key))
    else:
        yield f"{'.'.join(at)}: {_shown(before)} -> {_shown(after)}"


def _verb(before: Any, after: Any) -> str:
    return "added" if before is None else "removed" if after is None else "changed"


def _shown(value: Any) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _model(model: Record | None) -> str:
    if model is None:
        return "none"
    if "hub" in model:
        return f"{model['hub']}@{model['commit'][:8]}"
    return f"files {model['digest'][:8]}"
