"""Finds the data files that a spec names, and fingerprints them without parsing them."""

import glob
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tunelock import home
from tunelock.data.hub import HubDataset, declared_files
from tunelock.data.splits import data_files, is_hidden, of_split, warn_of_mixed_splits
from tunelock.errors import InputError, TransientError, nearest_word, suggest
from tunelock.hashing import digest_file
from tunelock.spec.data import DataSource
from tunelock.spec.source import Pin
from tunelock.words import printable

_WILDCARD = re.compile(r"[*?\[]")
_DECLARES_CONFIGS = re.compile(rb"\s*---\r?\n(?:(?!---).*\n)*?configs:")


@dataclass(frozen=True)
class _File:
    name: str
    """What messages call it."""
    relative: str
    """Its path inside the folder, or its bare name."""
    version: str
    """Changes whenever its bytes do."""
    location: Path | str


@dataclass(frozen=True)
class _Files:
    """The files that one local or S3 path matches."""

    path: str
    files: list[_File]
    is_folder: bool
    card: Path | None = None
    """A README that declares the folder's configurations and splits, as on the Hub."""
    card_version: str | None = None

    @property
    def fingerprint(self) -> Any:
        versions = [[file.relative, file.version] for file in self.files]
        return [self.is_folder, self.card_version, versions]


@dataclass(frozen=True)
class LocatedSource:
    """The files of one source, found but not yet read."""

    source: DataSource
    places: list[_Files | HubDataset]
    folder: Path
    """The folder that the source's paths start from."""
    parts: "list[LocatedSource]" = field(default_factory=list)
    """The sources that this one mixes. It then has no places of its own."""
    code: dict[str, str] = field(default_factory=dict)
    """The hash of each `map` file with all that it uses, for a caller that caches the rows."""

    @property
    def fingerprint(self) -> Any:
        """A JSON value that changes whenever the rows could, wherever the project lies."""
        options = self.source.model_dump(
            mode="json", exclude={"path", "sources"}, exclude_none=True
        )
        places = [each.fingerprint for each in self.parts or self.places]
        return {"options": options, "places": places, **self.code}

    @property
    def local_paths(self) -> list[Path]:
        """The data files on this machine."""
        return [
            file.location
            for part in self.parts or [self]
            for place in part.places
            if isinstance(place, _Files)
            for file in place.files
            if isinstance(file.location, Path)
        ]

    def fetch(
        self, role: str, warn: Callable[[str], None]
    ) -> Iterator[tuple[str, Path, DataSource]]:
        """Yield each file's name, a local copy that lasts until the next, and how to read it."""
        whole = self.source.model_copy(update={"split": None})
        for place in self.places:
            if isinstance(place, HubDataset):
                yield from place.download(self.source, role, warn)
                continue
            for file in _chosen_files(place, self.source, role, warn):
                with _local_copy(file) as path:
                    yield printable(file.name), path, whole if place.is_folder else self.source


def locate(source: DataSource, base: Path, pin: Pin) -> LocatedSource:
    """Find a source's files. A Hub dataset that is already pinned needs no network."""
    if not source.path:
        return LocatedSource(source, [], base, [locate(part, base, pin) for part in source.parts])
    places: list[_Files | HubDataset] = []
    for path in source.path:
        if path.startswith("hf://"):
            places.append(HubDataset.pinned(path, pin))
        elif path.startswith("s3://"):
            places.append(_find_in_bucket(path, source))
        elif "://" in path:
            raise InputError(
                f"Data cannot be read from '{path}'.",
                "Download it, or give an s3:// URI or hf://datasets/owner/name.",
            )
        else:
            places.append(_find_locally(path, base, source))
        if source.config is not None and isinstance(found := places[-1], _Files) and not found.card:
            raise InputError(
                f"`config: {source.config}` needs a Hub dataset or a folder whose README.md "
                f"declares configs, and '{path}' is neither.",
                "Remove `config`.",
            )
    return LocatedSource(source, places, base)


def _find_locally(typed: str, base: Path, source: DataSource) -> _Files:
    expanded = os.path.expanduser(typed)  # noqa: PTH111 - Path's own raises on "~unknown"
    path = base / expanded
    try:
        if path.is_dir():
            found = [
                (f"{typed.rstrip('/')}/{name}", name, path / name)
                for name in data_files(_walk(path), any_suffix=source.format is not None)
            ]
        elif path.is_file():
            found = [(typed, path.name, path)]
        elif path.exists():
            raise InputError(f"'{typed}' is a pipe or a device.", "Save the rows in a file.")
        elif _WILDCARD.search(typed):
            matches = sorted(glob.glob(expanded, root_dir=base, recursive=True))  # noqa: PTH207
            found = [
                (name, Path(name).name, base / name)
                for name in matches
                if (base / name).is_file() and not Path(name).name.startswith("~$")
            ]
        else:
            raise InputError(f"The data '{typed}' does not exist at {path}.", _hint(typed, path))
        files = [
            _File(name, relative, digest_file(location, home.hash_cache()), location)
            for name, relative, location in found
        ]
        card = path / "README.md"
        if card.is_file() and _DECLARES_CONFIGS.match(card.read_bytes()):
            return _not_empty(_Files(typed, files, True, card, digest_file(card)))
    except OSError as error:
        raise InputError(
            f"The data '{error.filename or typed}' cannot be read ({error.strerror}).",
            "Check the path and its permissions.",
        ) from None
    return _not_empty(_Files(typed, files, path.is_dir()))


def _walk(folder: Path) -> list[str]:
    def fail(error: OSError) -> None:
        raise error

    names = []
    visited = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(
            name
            for name in folders
            if not is_hidden(name) and os.path.realpath(Path(parent, name)) not in visited
        )
        names += [Path(parent, name).relative_to(folder).as_posix() for name in files]
    return [name for name in names if not (folder / name).is_fifo()]


def _hint(typed: str, path: Path) -> str:
    siblings = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
    if nearest_word(path.name, siblings):
        return suggest(path.name, siblings)
    if re.fullmatch(r"[\w-]+/[\w-]+", typed):
        return f"For a Hub dataset, write hf://datasets/{typed}."
    return "Correct the path; in a spec it is relative to the spec's folder."


def _not_empty(place: _Files) -> _Files:
    if not place.files:
        raise InputError(
            f"'{place.path}' holds or matches no data file.",
            "Check the path; a folder needs JSON Lines, JSON, CSV, TSV, Parquet, Arrow, xlsx or "
            ".txt files, or a `format`.",
        )
    return place


def _find_in_bucket(uri: str, source: DataSource) -> _Files:
    from tunelock.store.objects import filesystem_for
    from tunelock.store.s3 import remote_errors

    with remote_errors(uri):
        filesystem, path = filesystem_for(uri)
        path, is_folder = path.rstrip("/"), False
        if filesystem.isfile(path):
            objects = {path: filesystem.info(path)}
        elif _WILDCARD.search(path):
            objects = filesystem.glob(path, detail=True)
        else:
            objects, is_folder = filesystem.find(path, detail=True), True
    keys = sorted(key for key, info in objects.items() if info["type"] == "file" and key[-1] != "/")
    if is_folder:
        inside = [key.removeprefix(f"{path}/") for key in keys]
        keys = [f"{path}/{name}" for name in data_files(inside, source.format is not None)]
    files = [
        _File(
            name=f"s3://{key}",
            relative=key.removeprefix(f"{path}/") if is_folder else key.rpartition("/")[2],
            version=_version(objects[key]),
            location=f"s3://{key}",
        )
        for key in keys
    ]
    return _not_empty(_Files(uri, files, is_folder))


def _version(info: dict[str, Any]) -> str:
    return f"{info['ETag']} {info['size']}".replace('"', "")


@contextmanager
def _local_copy(file: _File) -> Iterator[Path]:
    # Rows kept under a fingerprint that they do not match would be reused wrongly for ever.
    changed = TransientError(f"{file.name} changed while it was being read.", "Run again.")
    if isinstance(file.location, Path):
        yield file.location
        if digest_file(file.location, home.hash_cache()) != file.version:
            raise changed
        return

    from tunelock.store.objects import filesystem_for
    from tunelock.store.s3 import remote_errors

    with tempfile.TemporaryDirectory(dir=home.home_folder("tmp")) as folder:
        copy = Path(folder, "download")
        with remote_errors(file.location):
            filesystem, key = filesystem_for(file.location)
            filesystem.get_file(key, str(copy))
            if _version(filesystem.info(key)) != file.version:
                raise changed
        yield copy


def _chosen_files(
    place: _Files, source: DataSource, role: str, warn: Callable[[str], None]
) -> list[_File]:
    files = {file.relative: file for file in place.files}
    if not place.is_folder:
        warn_of_mixed_splits(list(files), place.path, warn)
        return place.files
    if place.card is None:
        return [files[name] for name in of_split(list(files), source.split, role, place.path, warn)]
    folder = place.card.parent.resolve()
    paths = declared_files(str(folder), None, source, role, f"The folder {place.path}", warn)
    # `datasets` may or may not have followed links, as in a snapshot of the Hub's cache.
    by_target = {(folder / name).resolve(): file for name, file in files.items()}
    if unknown := [path for path in paths if Path(path).resolve() not in by_target]:
        raise InputError(f"{place.card} lists {unknown[0]}, which is not data.", "Name the files.")
    return [by_target[Path(path).resolve()] for path in paths]
