"""Builds the runnable zip with the part of tunelock that each job needs."""

from __future__ import annotations

import zipfile
from contextlib import suppress
from pathlib import Path

import tunelock

ARCHIVE = "runtime.zip"

_MODULES = ("__init__", "errors", "file_locks", "hashing", "placement", "secret_detection")
_PACKAGES = ("chat", "endpoints", "job", "matching", "recipes", "store")
_SUFFIXES = (".py", ".ini")
_MAIN = "from tunelock.job.main import main\n\nmain()\n"
_NOT_THE_RUNNERS = ("tunelock/chat", "tunelock/endpoints", "tunelock/matching", "tunelock/recipes")


def write_runtime(destination: Path) -> None:
    """Write the zip. The same code always gives the same bytes."""
    root = Path(tunelock.__file__).parent
    files = [root / f"{module}.py" for module in _MODULES]
    for package in _PACKAGES:
        files += sorted(file for file in (root / package).rglob("*") if file.suffix in _SUFFIXES)
    with zipfile.ZipFile(destination, "w") as archive:
        archive.writestr(zipfile.ZipInfo("__main__.py"), _MAIN)
        for file in files:
            name = file.relative_to(root.parent).as_posix()
            archive.writestr(zipfile.ZipInfo(name), file.read_bytes(), zipfile.ZIP_DEFLATED)


def add_bytecode(copy: Path) -> None:
    """Add this Python's bytecode to a copy of the zip. Compiling is most of a runner's start-up.

    The zip may be another version's, so only the modules that equal ours get our bytecode.
    """
    library = Path(tunelock.__file__).parent.parent
    with zipfile.ZipFile(copy) as original:
        sources = {name: original.read(name) for name in original.namelist()}
    with zipfile.PyZipFile(str(copy), "w") as archive:
        for name, source in sources.items():
            own, folder = library / name, name.rpartition("/")[0]
            is_runners = name.endswith(".py") and not name.startswith(_NOT_THE_RUNNERS)
            if is_runners and own.is_file() and own.read_bytes() == source:
                # Bytecode is optional: the install may be read-only, or dated before 1980.
                with suppress(OSError, ValueError):
                    archive.writepy(str(own), folder)
                    # Python uses the bytecode only if the source keeps its time.
                    archive.write(own, name)
                    continue
            archive.writestr(name, source)
