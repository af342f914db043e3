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
from tunelock.spec.export import MARKER
from tunelock.store.records import Record
from tunelock.store.trees import check_relative
from tunelock.words import listed

# A loader would take one of these for a part of a merged model, or in its place.
_MODEL_FILES = ("*.safetensors", "*.safetensors.index.json", "adapter_config.json")


def check_folder(folder: Path, project: Path) -> None:
    """Refuse a folder that an export cannot go to."""
    if project.is_relative_to(folder):
        raise InputError(f"{folder} holds the project.", "Export to a folder of its own.")
    if folder.is_relative_to(home()):
        raise InputError(f"{folder} lies among tunelock's own files.", "Name another folder.")
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"{nearest} is no folder that you can write to.", "Name another folder.")


def deliver(export: Export, folder: Path) -> Export:
    """Make `folder` hold an export's files, in place of the last export of that format."""
    marker = _read_marker(folder)
    earlier: dict[str, list[str]] = marker.get(export.format, {})
    wanted = {name: file["sha256"] for name, file in export.files.items()}
    patterns = _MODEL_FILES if export.format == "merged" else ()
    names = {*wanted, *earlier, *(file.name for each in patterns for file in folder.glob(each))}
    found = {name: _digest(folder / name) for name in names if os.path.lexists(folder / name)}
    stale = [name for name, digest in found.items() if digest != wanted.get(name)]
    if foreign := sorted(name for name in stale if found[name] not in earlier.get(name, [])):
        raise InputError(
            f"{folder} holds {listed(foreign, 5)}, which tunelock did not write as it is now, and "
            "will neither overwrite nor mix with this model.",
            "Move that, or name another folder.",
        )

    def mark(files: dict[str, list[str]]) -> None:
        draft = folder / f"{MARKER}.partial"
        draft.write_text(json.dumps({**marker, export.format: files}, indent=1))
        draft.replace(folder / MARKER)

    folder.mkdir(parents=True, exist_ok=True)
    # Until the copy is whole, a file may be of either export.
    mark({name: [*earlier.get(name, []), wanted.get(name, "")] for name in {*wanted, *earlier}})
    # A folder without config.json is no model to a loader, so that goes first and comes last.
    for name in sorted(stale, key=lambda name: name != "config.json"):
        (folder / name).unlink()
    for name in sorted(wanted, key=lambda name: name == "config.json"):
        if found.get(name) != wanted[name]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(export.folder, name), folder / f"{MARKER}.partial")
            (folder / f"{MARKER}.partial").replace(folder / name)
    mark({name: [digest] for name, digest in wanted.items()})
    moved = [
        each.model_copy(update={"file": str(folder / Path(each.file).name)})
        if each.passed
        else each
        for each in export.quantizations
    ]
    return export.model_copy(update={"folder": str(folder), "quantizations": moved})


def _digest(path: Path) -> str:
    return digest_file(path, hash_cache()) if path.is_file() else "no file"


def _read_marker(folder: Path) -> Record:
    """Return, for each format, the files that were written with the checksums they may have."""
    with suppress(OSError, ValueError, TypeError, AttributeError, DamagedError):
        marker: Record = json.loads((folder / MARKER).read_bytes())
        for name in (name for files in marker.values() for name in files.keys()):  # noqa: SIM118
            check_relative(name, MARKER)
        return marker
    return {}
