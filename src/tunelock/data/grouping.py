"""Groups rows by a 64-bit key with an external sort, so memory does not grow with the rows."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

BLOCK_ROWS = 16_384
"""About this many rows are in memory at once."""

NO_ROW = -1
GROUP = np.dtype([("key", "<u8"), ("size", "<i8"), ("first", "<i8"), ("second", "<i8")])
"""The rows with one key: how many they are, and the indexes of the first two."""

Keys = NDArray[np.uint64]
Block = NDArray[np.void]
"""Some records of a fixed size, such as groups."""

_BITS_PER_SPLIT = 4


def read_blocks(file: IO[bytes], kind: np.dtype[np.void]) -> Iterator[Block]:
    """Yield the records in a file, from its start."""
    file.seek(0)
    while block := file.read(BLOCK_ROWS * kind.itemsize):
        yield np.frombuffer(block, kind)


def row_groups(keys: Iterable[Keys], start: int = 0) -> Iterator[Block]:
    """Make each row a group of its own, counting the rows from `start`."""
    for block in keys:
        groups = np.empty(len(block), GROUP)
        groups["key"], groups["size"], groups["second"] = block, 1, NO_ROW
        groups["first"] = np.arange(start, start + len(block))
        start += len(block)
        yield groups


def merge_groups(blocks: Iterable[Block], most: int, scratch: Path) -> Iterator[Block]:
    """Merge the groups that have the same key, and yield them in the order of their keys.

    There are at `most` so many. Groups with the same key must come in the order of their rows.
    """
    return _merge_groups(blocks, most, scratch, shift=64)


def _merge_groups(blocks: Iterable[Block], most: int, scratch: Path, shift: int) -> Iterator[Block]:
    if most <= BLOCK_ROWS:
        yield _merge_block(np.concatenate(list(blocks)))
        return
    # Too many to hold are split by the next bits of their keys, and each part is merged alone.
    shift, ways = max(shift - _BITS_PER_SPLIT, 0), 1 << _BITS_PER_SPLIT
    with ExitStack() as stack:
        parts = [stack.enter_context(tempfile.TemporaryFile(dir=scratch)) for _ in range(ways)]
        # Merged block by block, a key that most rows share cannot keep a part large.
        for groups in map(_merge_block, blocks):
            numbers = (groups["key"] >> np.uint64(shift)) % np.uint64(ways)
            ends = np.searchsorted(numbers, np.arange(1, ways, dtype=np.uint64))
            for part, piece in zip(parts, np.split(groups, ends), strict=True):
                part.write(piece.tobytes())
        for part in parts:
            if count := part.tell() // GROUP.itemsize:
                yield from _merge_groups(read_blocks(part, GROUP), count, scratch, shift)
            part.close()


def _merge_block(groups: Block) -> Block:
    groups = groups.take(np.argsort(groups["key"], kind="stable"))
    keys = groups["key"]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    if len(starts) == len(groups):
        return groups
    found = groups.take(starts)
    found["size"] = np.add.reduceat(groups["size"], starts)
    gains_second = (found["second"] == NO_ROW) & (np.diff(starts, append=len(groups)) > 1)
    found["second"][gains_second] = groups["first"][starts[gains_second] + 1]
    return found
