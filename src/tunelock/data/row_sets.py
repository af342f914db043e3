"""Stores normalised rows in a scratch file, with fixed-size metadata for each in a second file."""

import shutil
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import compress, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tunelock.data.grouping import Block, merge_groups, read_blocks, row_groups
from tunelock.data.origins import write_origins
from tunelock.data.records import place

MAX_LABELS = 100
FEEDBACK_LABELS = ("undesirable", "desirable")
"""The labels of KTO's rows."""
_METADATA = np.dtype(
    [("hash", "<u8"), ("prompt", "<u8"), ("file", "<u4"), ("line", "<u4"), ("label", "u1")]
)
pack_metadata = struct.Struct("<q8sIIB").pack
"""Packs the hashes of a row and of its prompt, and the numbers of its file, line and label."""

Mask = Iterable[NDArray[np.bool_]]
"""Whether each row is selected, in blocks as long as those of `RowSet.column`."""


def metadata_path(rows: Path) -> Path:
    return rows.with_suffix(".metadata")


@dataclass(frozen=True)
class RowSet:
    """A set of rows on disk. Its memory use does not depend on their number."""

    path: Path
    count: int
    files: list[tuple[str, str]]
    """The name of each of the user's files, and its unit: `line` or `row`."""
    label_names: list[str]
    """Empty unless every row has one of a few short answers."""
    file_sources: tuple[int, ...] = ()
    """In a mixture, the number of each file's source."""

    @property
    def has_labels(self) -> bool:
        """Whether the answers are labels. Answers that seldom repeat are not."""
        return 0 < len(self.label_names) * 2 <= self.count

    def strata(self) -> Iterator[NDArray[np.int64]]:
        """Yield a number for each row's source and label, in blocks."""
        sources = np.array(self.file_sources or [0] * len(self.files), np.int64)
        is_labelled = self.has_labels or bool(self.file_sources)
        for block in self._blocks():
            yield sources[block["file"]] * 256 + block["label"].astype(np.int64) * is_labelled

    def column(self, field: str) -> Iterator[NDArray[Any]]:
        """Yield one metadata field of every row, in blocks."""
        return (block[field] for block in self._blocks())

    def groups(self, field: str) -> Iterator[Block]:
        """Yield the groups of rows that share a hash."""
        return merge_groups(row_groups(self.column(field)), self.count, self.path.parent)

    def count_by(self, field: str, kinds: int) -> list[int]:
        """Count the rows of each file or label."""
        counts = (np.bincount(block, minlength=kinds) for block in self.column(field))
        return [int(count) for count in sum(counts, np.zeros(kinds, np.int64))]

    def find(self, field: str, value: int) -> int:
        """Return the index of the first row whose metadata field has this value."""
        found = (rows["first"][rows["key"] == value] for rows in row_groups(self.column(field)))
        return next(int(indexes[0]) for indexes in found if len(indexes))

    def metadata(self, start: int, count: int) -> Block:
        """Return the metadata of `count` rows, from the index `start`."""
        return np.fromfile(
            metadata_path(self.path), _METADATA, count, offset=start * _METADATA.itemsize
        )

    def place(self, index: int) -> str:
        """Return a row's file and line, formatted for a message."""
        (metadata,) = self.metadata(index, 1)
        name, unit = self.files[metadata["file"]]
        return place(name, unit, int(metadata["line"]))

    def select(self, mask: Mask, name: str) -> Self:
        """Copy the rows that `mask` selects to another file."""
        path = self.path.with_name(name)
        with (
            self.path.open("rb") as lines,
            path.open("wb") as rows,
            metadata_path(path).open("wb") as metadata,
        ):
            for block, selected in zip(self._blocks(), mask, strict=True):
                metadata.write(block[selected].tobytes())
                rows.writelines(compress(islice(lines, len(block)), selected.tobytes()))
            return replace(self, path=path, count=metadata.tell() // _METADATA.itemsize)

    def save(self, folder: Path, role: str) -> None:
        """Move the rows to a folder, and write their origins beside them."""
        self.path.replace(folder / f"{role}.jsonl")
        sizes = self.count_by("file", len(self.files))
        write_origins(folder, role, self.files, sizes, lambda: self.column("line"))

    def _blocks(self) -> Iterator[Block]:
        with metadata_path(self.path).open("rb") as file:
            yield from read_blocks(file, _METADATA)


def concatenate(sets: list[RowSet], path: Path) -> RowSet:
    """Join the rows of several sources. Those with labels keep them, for `strata`."""
    if len(sets) == 1:
        return sets[0]
    names = list(dict.fromkeys(name for rows in sets for name in rows.label_names))
    if len(names) > MAX_LABELS or not all(rows.has_labels for rows in sets):
        names = []
    files: list[tuple[str, str]] = []
    with path.open("wb") as lines, metadata_path(path).open("wb") as metadata:
        for rows in sets:
            with rows.path.open("rb") as own:
                shutil.copyfileobj(own, lines)
            for block in map(np.copy, rows._blocks()):
                block["file"] += len(files)
                if names:
                    block["label"] = np.take(
                        list(map(names.index, rows.label_names)), block["label"]
                    )
                elif not rows.has_labels:
                    block["label"] = 0
                metadata.write(block.tobytes())
            files += rows.files
    sources = tuple(number for number, rows in enumerate(sets) for _ in rows.files)
    return RowSet(path, sum(rows.count for rows in sets), files, names, sources)
