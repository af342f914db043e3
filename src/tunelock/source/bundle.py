"""Hashes and packs a bundle: the files that are shipped to a job and covered by its key."""

import gzip
import hashlib
import os
import stat
import tarfile
import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from tunelock.errors import InputError, TransientError
from tunelock.hashing import digest_file, digest_value
from tunelock.home import hash_cache
from tunelock.words import format_bytes

MEGABYTE = 1_000_000
_LARGEST_SHOWN = 5


@dataclass(frozen=True)
class BundleFile:
    """One shipped file. `path` is where its bytes lie on this machine."""

    path: Path
    sha256: str
    size: int
    executable: bool


@dataclass(frozen=True)
class Bundle:
    """A set of files, each under its POSIX path in the bundle."""

    files: dict[str, BundleFile] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each file, or folder ending in `/`, is not shipped."""
    notes: list[str] = field(default_factory=list)
    """Warnings for the user."""
    origin: dict[str, str] = field(default_factory=dict)
    """Where the files came from. It is recorded, not hashed."""

    def listing(self) -> dict[str, str]:
        """Map each path to a string that changes with its bytes or its executable bit."""
        return {
            name: f"{file.sha256}+x" if file.executable else file.sha256
            for name, file in sorted(self.files.items())
        }

    @property
    def digest(self) -> str:
        """The hash of the listing. Run keys hold it, so its form must never change."""
        return digest_value(self.listing())


def hash_files(paths: Mapping[str, Path]) -> dict[str, BundleFile]:
    """Hash local files, given by their paths in a bundle."""
    cache = hash_cache()
    files = {}
    for name, path in sorted(paths.items()):
        try:
            status = path.stat()
            executable = bool(status.st_mode & stat.S_IXUSR)
            files[name] = BundleFile(path, digest_file(path, cache), status.st_size, executable)
        except FileNotFoundError:
            raise _changed(path) from None
        except OSError as error:
            raise InputError(
                f"Cannot read {path}: {error.strerror}.",
                "Make it readable, or name it in .tunelockignore.",
            ) from None
    return files


def first_line(path: Path) -> bytes:
    """Return a file's first line with its line end, which tell what kind of script it is."""
    with path.open("rb") as file:
        return file.readline(4096)


def check_size(sizes: Mapping[str, int], max_megabytes: float) -> None:
    """Refuse files that are together too large, naming the largest files and folders."""
    total = sum(sizes.values())
    if total <= max_megabytes * MEGABYTE:
        return
    folders: Counter[str] = Counter()
    for name, size in sizes.items():
        top, slash, _ = name.partition("/")
        if slash:
            folders[f"{top}/"] += size
    lines = [
        f"The source holds {format_bytes(total)}, more than the limit of {max_megabytes:g} MB."
    ]
    for kind, counted in (("files", Counter(sizes)), ("folders", folders)):
        if counted:
            lines.append(f"The largest {kind}:")
            largest = counted.most_common(_LARGEST_SHOWN)
            lines += [f"  {format_bytes(size):>10}  {name}" for name, size in largest]
    raise InputError(
        "\n".join(lines),
        "Name what the job does not need in .tunelockignore, name data under 'train.inputs', "
        "or raise 'source.max_megabytes'.",
    )


def write_archive(bundle: Bundle, destination: Path) -> None:
    """Write a .tar.gz of regular files whose bytes depend on the listing alone.

    A file that changed since it was hashed raises TransientError, and nothing is written.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f".{destination.name}.{uuid.uuid4().hex}")
    try:
        with (
            partial.open("wb") as raw,
            gzip.GzipFile(filename="", fileobj=raw, mode="wb", compresslevel=6, mtime=0) as packed,
            tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as archive,
        ):
            for name, file in sorted(bundle.files.items()):
                _add(archive, name, file)
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)


def _add(archive: tarfile.TarFile, name: str, file: BundleFile) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = file.size
    entry.mode = 0o755 if file.executable else 0o644
    # Not 0: pip builds wheels from shipped packages, and zip has no dates before 1980.
    entry.mtime = 946_684_800
    if not file.path.is_file():
        raise _changed(file.path)
    with file.path.open("rb") as source:
        executable = bool(os.fstat(source.fileno()).st_mode & stat.S_IXUSR)
        reader = _CheckedReader(source, file.path)
        archive.addfile(entry, reader)
        if source.read(1) or (reader.sha256, executable) != (file.sha256, file.executable):
            raise _changed(file.path)


class _CheckedReader:
    """Hashes the very bytes that go into the archive."""

    def __init__(self, source: IO[bytes], path: Path) -> None:
        self._source = source
        self._path = path
        self._hasher = hashlib.sha256()

    def read(self, size: int = -1, /) -> bytes:
        chunk = self._source.read(size)
        if len(chunk) < size:
            raise _changed(self._path)
        self._hasher.update(chunk)
        return chunk

    @property
    def sha256(self) -> str:
        return self._hasher.hexdigest()


def _changed(path: Path) -> TransientError:
    return TransientError(
        f"{path} changed while the source was being packed.",
        "Run again; if a program keeps writing to it, name it in .tunelockignore.",
    )
