"""Copies an export to the user's folder, where it replaces nothing but an earlier export."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from tunelock.errors import DamagedError, InputError
from tunelock.hashing import digest_file
from tunelock.home import hash_cache, home
from tunelock.runs.exports import Export
from tunelock.source.exclusions import never_shipped
from tunelock.spec.export import MARKER
from tunelock.store.records import Record
from tunelock.store.trees import check_relative
from tunelock.words import listed

# A loader would take one of these for a part of a merged model, or in its place.
_MODEL_FILES = ("*.safetensors", "*.safetensors.index.json", "adapter_config.json")

_Hashes = dict[str, list[str]]
"""The files that an export wrote, each with the checksums that it may have."""


def check_folder(folder: Path, project: Path) -> None:
    """Refuse a folder that an export cannot go to."""
    if project.is_relative_to(folder):
        raise InputError(f"{folder} holds the project.", "Export to a folder of its own.")
    if folder.is_relative_to(home()):
        raise InputError(f"{folder} lies among tunelock's own files.", "Name another folder.")
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"{nearest} is no folder that you can write to.", "Name another folder.")


def check_folder_in_source(folder: Path) -> None:
    """Refuse a folder of the source that has other files, which the marker would hide from jobs."""
    if not folder.is_dir() or never_shipped(folder, is_folder=True):
        return
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith("."))
    if names := sorted(entry.name for entry in entries if not never_shipped(entry, entry.is_dir())):
        raise InputError(
            f"{folder} is part of the source, and holds {listed(names, 5)}. A folder with an "
            "export is not shipped, so later jobs would lack that.",
            "Export to a folder of its own.",
        )


def deliver(export: Export, name: str, folder: Path) -> Export:
    """Make `folder` hold an export, in place of the last one of that format and spec's `name`."""
    marker, entry = _read_marker(folder), f"{name} {export.format}"
    last = marker.get(entry, {"run": None, "files": {}})
    wanted = {file: about["sha256"] for file, about in export.files.items()}
    # The same run's other quantizations are still true to their names.
    made = {*wanted, *(Path(each.file).name for each in export.quantizations)}
    adds = export.format == "gguf" and last["run"] == export.run
    kept = {file: hashes for file, hashes in last["files"].items() if adds and file not in made}
    replaced = {file: hashes for file, hashes in last["files"].items() if file not in kept}
    stale = _stale_files(folder, wanted, replaced, _MODEL_FILES * (export.format == "merged"))

    def mark(run: str | None, files: _Hashes) -> None:
        draft.write_text(json.dumps({**marker, entry: {"run": run, "files": kept | files}}))
        draft.replace(folder / MARKER)

    draft = folder / f"{MARKER}.partial"
    folder.mkdir(parents=True, exist_ok=True)
    # Until the copy is whole, a file may be of either export.
    mark(last["run"], replaced | {f: [*replaced.get(f, []), sha] for f, sha in wanted.items()})
    # A folder without config.json is no model to a loader, so that goes first and comes last.
    for file in sorted(stale, key=lambda file: file != "config.json"):
        (folder / file).unlink()
    for file in sorted(wanted, key=lambda file: file == "config.json"):
        if not (folder / file).exists():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(export.folder, file), draft)
            draft.replace(folder / file)
    mark(export.run, {file: [sha] for file, sha in wanted.items()})
    moved = [
        each.model_copy(update={"file": str(folder / Path(each.file).name)})
        if each.passed
        else each
        for each in export.quantizations
    ]
    return export.model_copy(update={"folder": str(folder), "quantizations": moved})


def _stale_files(
    folder: Path, wanted: dict[str, str], replaced: _Hashes, patterns: tuple[str, ...]
) -> list[str]:
    """Return the files that must go, or raise if one of them is not as an export wrote it."""
    names = {*wanted, *replaced, *(file.name for each in patterns for file in folder.glob(each))}
    found = {name: _digest(folder / name) for name in names if os.path.lexists(folder / name)}
    stale = [name for name, digest in found.items() if digest != wanted.get(name)]
    if foreign := sorted(name for name in stale if found[name] not in replaced.get(name, [])):
        raise InputError(
            f"{folder} holds {listed(foreign, 5)}, which was edited or is not of this spec's last "
            "export. tunelock will neither overwrite it nor mix it with this model.",
            "Move it, or name another folder.",
        )
    return stale


def _digest(path: Path) -> str:
    return digest_file(path, hash_cache()) if path.is_file() else "no file"


def _read_marker(folder: Path) -> Record:
    """Return the `run` and the `files` of each export in a folder. A damaged marker lists none."""
    with suppress(OSError, ValueError, TypeError, LookupError, AttributeError, DamagedError):
        given = json.loads((folder / MARKER).read_bytes()).items()
        marker = {key: {"run": each["run"], "files": dict(each["files"])} for key, each in given}
        for file in (file for each in marker.values() for file in each["files"]):
            check_relative(file, MARKER)
        return marker
    return {}
