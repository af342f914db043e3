"""Encodes a file of rows into a dataset on disk, on all cores, so that memory stays flat.

`datasets` only ever sees token ids and opaque strings: it would retype dates and numbers, and
pad one row's keys with another's.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import signal
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from tunelock.chat.encoding import Encoder
from tunelock.errors import InputError
from tunelock.recipes.program import Progress, read_rows

TOKENS = pa.list_(pa.int32())
TEXT = pa.large_string()
_BATCH = 250
_MOST_WORKERS = 32

Row = dict[str, Any]
Encode = Callable[[Row], "tuple[Row | list[Row] | None, bool]"]
"""Returns the trainer's columns for a row's one or several sequences (None drops the row), and
whether `max_length` cuts it. It may run in another process, so it must keep no state."""
_Batch = list[tuple[int, Row]]

ROW_NUMBER = "row_number"
"""The table's column that tells which line of the file each sequence comes from."""


class NoAnswerFitsError(InputError):
    """`max_length` cuts every row before its answer."""

    code = "no_answer_fits"


@dataclass
class Summary:
    """What encoding some rows has found. A table is whole once this lies beside it."""

    total: int = 0
    cut: int = 0
    dropped: int = 0
    repairing_rows: list[Row] = field(default_factory=list)
    """The rows that made the encoder repair its template. Encoding them again repeats that."""

    @classmethod
    def of(cls, table: Path) -> Summary | None:
        path = table.with_suffix(".json")
        return cls(**json.loads(path.read_bytes())) if path.is_file() else None

    def add(self, other: Summary) -> None:
        self.total += other.total
        self.cut += other.cut
        self.dropped += other.dropped
        self.repairing_rows += other.repairing_rows

    def report(self, file: str, progress: Progress) -> None:
        """Refuse a file that leaves nothing to train on, and warn of cut or dropped rows."""
        if not self.total:
            raise InputError(f"{file} has no rows.", "Check the spec's data.")
        remedy = "Raise train.args.max_length, or shorten the rows."
        if self.dropped == self.total:
            raise NoAnswerFitsError(f"No row of {file} has an answer within max_length.", remedy)
        if self.dropped:
            progress.warn(
                f"{self.dropped} of {self.total} rows of {file} are dropped, "
                f"because no answer starts within max_length. {remedy}"
            )
        if self.cut:
            progress.warn(
                f"{self.cut} of {self.total} rows of {file} are cut at max_length. {remedy}"
            )


def as_records(encoded: Row | list[Row] | None) -> list[Row]:
    """Return what an `Encode` gave as one record for each sequence."""
    return [encoded] if isinstance(encoded, dict) else encoded or []


class TableWriter:
    """Encodes a JSON Lines file into an Arrow file, with the same result on any number of cores."""

    def __init__(
        self, source: Path, columns: Mapping[str, Any], encode: Encode, encoder: Encoder
    ) -> None:
        self._source, self._encode, self._encoder = source, encode, encoder
        self._schema = pa.schema({**columns, ROW_NUMBER: pa.int64()})

    def write(self, table: Path, progress: Progress) -> None:
        summary, draft = Summary(), table.with_suffix(f".{uuid.uuid4().hex}.partial")
        with (
            pa.OSFile(str(draft), "wb") as file,
            pa.ipc.new_stream(file, self._schema) as writer,
            closing(self._encode_file()) as parts,
        ):
            for part, found in parts:
                writer.write_table(part)
                summary.add(found)
                progress.phase("loading")
        draft.replace(table)
        draft.write_text(json.dumps(asdict(summary)))
        draft.replace(table.with_suffix(".json"))

    def encode_batch(self, batch: _Batch) -> tuple[Any, Summary]:
        summary, records = Summary(total=len(batch)), []
        for number, row in batch:
            before = self._encoder.state
            try:
                encoded, is_cut = self._encode(row)
            except InputError as error:
                raise error.prefixed(f"{self._source.name}, row {number}: ") from None
            if self._encoder.state != before:
                summary.repairing_rows.append(row)
            summary.dropped += not encoded
            summary.cut += bool(encoded and is_cut)
            records += [{**each, ROW_NUMBER: number} for each in as_records(encoded)]
        return pa.Table.from_pylist(records, self._schema), summary

    def _encode_file(self) -> Generator[tuple[Any, Summary]]:
        """Yield each batch in order.

        A repair of the template bears on all later rows. So this process encodes the first batch,
        and any batch that needs a repair, and the workers are then forked from it again.
        """
        rows = read_rows(self._source)
        batches = iter(lambda: list(islice(rows, _BATCH)), [])
        waiting = deque(islice(batches, 2))
        while waiting:
            yield self.encode_batch(waiting.popleft())
            yield from self._encode_in_workers(waiting, batches)

    def _encode_in_workers(
        self, waiting: deque[_Batch], batches: Iterator[_Batch]
    ) -> Iterator[tuple[Any, Summary]]:
        """Yield batches until one needs a repair, and leave that one first in `waiting`."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        workers = min(cores or 1, _MOST_WORKERS)
        pool = ProcessPoolExecutor(
            workers, multiprocessing.get_context("fork"), _start_worker, (self,)
        )
        running: deque[Future[tuple[Any, Summary]]] = deque()
        try:
            while True:
                waiting.extend(islice(batches, max(2 * workers - len(waiting), 0)))
                unsent = islice(waiting, len(running), None)
                running.extend(pool.submit(_encode_in_worker, batch) for batch in unsent)
                if not running:
                    return
                part, found = running.popleft().result()
                if found.repairing_rows:
                    return
                waiting.popleft()
                yield part, found
        finally:
            pool.shutdown(cancel_futures=True)


_writer: TableWriter
"""In a worker, the writer that it was forked with."""


def _start_worker(writer: TableWriter) -> None:
    global _writer
    _writer = writer
    # The recipe's handler would keep a worker alive.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _encode_in_worker(batch: _Batch) -> tuple[Any, Summary]:
    return _writer.encode_batch(batch)
