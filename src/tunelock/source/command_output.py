"""Remembers the files that tunelock's commands print to, so that they never count as source.

`run --json > result.json` would otherwise change the source, and the next run would train again.
"""

import atexit
import hashlib
import json
import os
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from tunelock.home import home, home_folder

_FOLDER = "printed"
_START_BYTES = 1 << 16
_PROC = Path("/proc")


@dataclass(frozen=True)
class _OutputRecord:
    """How a file began when its command ended. It is stored under the file's inode number."""

    path: str
    size: int
    sha256: str


class CommandOutput:
    """The files that this command prints to, and those that earlier commands printed to."""

    def __init__(self) -> None:
        remember_own_output()
        self._records = {path.name: path for path in (home() / _FOLDER).glob("*")}

    def includes(self, path: Path, status: os.stat_result) -> bool:
        """Return whether a file is such output. It may have grown or been renamed since."""
        stored = self._records.get(str(status.st_ino))
        if stored is None:
            return False
        try:
            record = _OutputRecord(**json.loads(stored.read_text()))
        except (OSError, ValueError, TypeError):
            return False
        if record.size:
            return _describe(path, record.size).sha256 == record.sha256
        # Inode numbers are reused, and an empty start says nothing about the content.
        if record.path != str(path):
            return False
        remember_output(path)
        return True


def remember_own_output() -> None:
    """Record the files that this process prints to: now, and with their content when it exits."""
    for path in _own_output():
        remember_output(path)
        _remember_at_exit(path)


@cache
def _remember_at_exit(path: Path) -> None:
    def finish() -> None:
        with suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()
        remember_output(path)

    atexit.register(finish)


def remember_output(path: Path) -> None:
    """Record a file that a command has written, by its real path."""
    with suppress(OSError):
        status = path.stat()
        if stat.S_ISREG(status.st_mode):
            record = json.dumps(asdict(_describe(path, _START_BYTES)))
            partial = home_folder(_FOLDER) / f"{status.st_ino}.{os.getpid()}"
            partial.write_text(record)
            partial.replace(partial.with_suffix(""))


def _describe(path: Path, size: int) -> _OutputRecord:
    with path.open("rb") as file:
        start = file.read(size)
    return _OutputRecord(str(path), len(start), hashlib.sha256(start).hexdigest())


def _own_output() -> set[Path]:
    """Return the files that stdout and stderr reach, directly or through a pipeline."""
    try:
        return set(_from_proc() if (_PROC / "self" / "fd").is_dir() else _from_lsof())
    except (OSError, subprocess.SubprocessError):
        return set()


def _from_proc() -> Iterator[Path]:
    pending = {_target(_PROC / "self" / "fd" / number) for number in ("1", "2")}
    readers: list[tuple[str, Path]] = []
    if any(target.startswith("pipe:") for target in pending):
        readers = [(_target(folder / "fd" / "0"), folder) for folder in _PROC.glob("[0-9]*")]
    seen = set()
    while pending:
        seen.add(target := pending.pop())
        if target.startswith("/"):
            yield Path(target)
        elif target.startswith("pipe:"):
            for process in (folder for stdin, folder in readers if stdin == target):
                pending |= set(_written_by(process)) - seen


def _written_by(process: Path) -> Iterator[str]:
    """Yield what a process has open for writing alone."""
    with suppress(OSError):
        for link in (process / "fd").iterdir():
            if link.lstat().st_mode & (stat.S_IRUSR | stat.S_IWUSR) == stat.S_IWUSR:
                yield _target(link)


def _target(link: Path) -> str:
    try:
        return str(link.readlink())
    except OSError:
        return ""


def _from_lsof() -> Iterator[Path]:
    """Yield the output's files on macOS. A pipe is followed only to a `tee` in this group."""
    modes = [os.fstat(number).st_mode for number in (1, 2)]
    queries = [["-p", str(os.getpid()), "-d", "1,2"]] if any(map(stat.S_ISREG, modes)) else []
    if any(map(stat.S_ISFIFO, modes)):
        queries.append(["-c", "tee", "-g", str(os.getpgrp()), "-d", "1-255"])
    for query in queries:
        command = ["lsof", "-a", "-n", "-P", "-F", "n", *query]
        listed = subprocess.run(command, capture_output=True, timeout=10, check=False).stdout
        lines = os.fsdecode(listed).splitlines()
        yield from (Path(line[1:]) for line in lines if line.startswith("n/"))
