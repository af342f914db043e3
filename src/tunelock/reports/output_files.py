"""Writes the file that a command's `--out` names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from tunelock.errors import InputError
from tunelock.source.command_output import remember_output


@contextmanager
def output_file(file: Path) -> Iterator[TextIO]:
    """Yield a draft that replaces `file` once it is whole. The file never counts as source."""
    draft = file.with_name(f".{os.urandom(8).hex()}.partial")
    # Without a byte order mark, Excel reads a CSV file in the machine's legacy encoding.
    encoding = "utf-8-sig" if file.suffix.lower() == ".csv" else "utf-8"
    with writing_output(file):
        try:
            with draft.open("w", encoding=encoding, errors="backslashreplace", newline="") as to:
                yield to
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def writing_output(file: Path) -> Iterator[None]:
    """Surround the writing of `file`: make its folder, explain a failure, and remember the file."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(
            f"--out: cannot write {file}: {error.strerror}.", "Name another file."
        ) from None
    remember_output(file.resolve())
