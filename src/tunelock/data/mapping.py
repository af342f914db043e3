"""Applies a source's `map`: it passes each row through the user's function.

The function has a process of its own, `python -m tunelock.data.mapping FILE:FUNCTION SEED`, so
that an edit is always seen and nothing that it prints or imports reaches this one. The two
exchange pickled batches over a pipe, which keeps each value's type and spelling.
"""

import os
import pickle
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Self

from tunelock.data.records import BadRow, DataFile, Records, Row, quoted
from tunelock.errors import InputError
from tunelock.user_functions import describe_error, load_function

_BATCH_ROWS = 256

_Reply = tuple[list[Row | None], str | None]
"""The results for a batch. If the function failed, they end before that row and a text says why."""


class RowMapper:
    """Maps the rows of one source, and counts those for which the function returns None."""

    def __init__(self, function: str, folder: Path, seed: int) -> None:
        self._name = f"`map: {function}`"
        self.left_out = 0
        file, _, attribute = function.rpartition(":")
        if not (folder / (path := Path(file).expanduser())).is_file():
            raise InputError(f"{self._name}: there is no file {file} in {folder}.", "Correct it.")
        # -P keeps a file like the user's `json.py` from hiding the module that it is named for.
        # -B leaves no bytecode, which an edit within the same second would not outdate.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-B", "-m", __name__, f"{path}:{attribute}", str(seed)],
            cwd=folder,
            env={**os.environ, "PYTHONHASHSEED": "0"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if error[0]:
            self._process.kill()
        with suppress(BrokenPipeError):
            self._process.__exit__(*error)

    def apply(self, records: Records, file: DataFile) -> Records:
        return ((line, result) for line, _, result in self.pairs(records, file))

    def pairs(
        self, records: Records, file: DataFile
    ) -> Iterator[tuple[int, Row | BadRow, Row | BadRow]]:
        """Yield the line of each row that is kept, the row as it was, and the mapped row."""
        while batch := list(islice(records, _BATCH_ROWS)):
            mapped, failure = self._call([row for _, row in batch if not isinstance(row, BadRow)])
            results = iter(mapped)
            for line, row in batch:
                result = row if isinstance(row, BadRow) else next(results, failure)
                if isinstance(result, str):
                    raise file.error(f"{self._name} {result}", "", line)
                if result is None:
                    self.left_out += 1
                else:
                    yield line, row, result

    def _call(self, rows: list[Row]) -> _Reply:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None and replies is not None
        try:
            pickle.dump(rows, requests)
            requests.flush()
            reply: _Reply = pickle.load(replies)
        except (BrokenPipeError, EOFError):
            raise InputError(
                f"{self._name} ended its process, with exit code {self._process.wait()}.",
                "Have it return a row, or None to leave the row out.",
            ) from None
        return reply


def _serve(name: str, seed: int) -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    random.seed(seed)
    function = None
    while requests.peek(1):
        rows, results, failure = pickle.load(requests), [], None
        try:
            function = function or load_function(name)
            for row in rows:
                results.append(_map_row(function, row))
        except InputError as error:
            failure = str(error)
        pickle.dump((results, failure), replies)
        replies.flush()


def _map_row(function: Callable[..., Any], row: Row) -> Row | None:
    try:
        result = function(row)
    except Exception as error:
        raise InputError(f"{describe_error(error)}.", "Return None to leave a row out.") from None
    if result is not None and not (isinstance(result, dict) and result):
        raise InputError(f"returned {quoted(result)}.", "Return the row as a dict, or None.")
    plain: Row | None = _plain(result)
    return plain


def _plain(value: Any) -> Any:
    """Convert tuples and numpy's values, and refuse a class that the other process lacks."""
    if type(value) is str:
        return value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    is_from_a_file = type(value).__module__.startswith(("tunelock.", "datetime", "decimal"))
    if is_from_a_file or type(value) in (int, float, bool, bytes, type(None)):
        return value
    raise InputError(
        f"returned a row that holds {quoted(value)}.", "Use text, numbers, lists and dicts."
    )


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _serve(sys.argv[1], int(sys.argv[2]))
