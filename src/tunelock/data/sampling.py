"""Draws seeded samples and holdouts with its own hash, so that no library upgrade changes them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from tunelock.data import grouping
from tunelock.data.grouping import Keys
from tunelock.data.row_sets import RowSet
from tunelock.errors import InputError

_IsDrawn = Callable[[Keys], NDArray[np.bool_]]
"""Tells which of some keys were drawn."""


def shuffled(count: int, seed: int, most: int | None = None) -> NDArray[np.int64]:
    """Return the indexes of `count` rows in a seeded order, or the first `most` of them."""
    kept = np.empty(0, np.uint64)
    for indexes in _indexes(count):
        kept = np.append(kept, indexes)
        if most is not None and len(kept) > most:
            kept = kept[np.argpartition(_splitmix64(kept, seed), most)[:most]]
    return kept[np.argsort(_splitmix64(kept, seed))].astype(np.int64)


def apportion(total: int, sizes: list[int]) -> list[int]:
    """Divide `total` in proportion to `sizes`, so that a larger total shrinks no part.

    This is Sainte-Laguë's method, started from a division that it is known to pass through.
    """
    scale = max(0, total - len(sizes)) / sum(sizes)
    parts = [int(size * scale + 0.5) for size in sizes]
    for _ in range(total - sum(parts)):
        parts[max(range(len(sizes)), key=lambda at: sizes[at] / (parts[at] + 0.5))] += 1
    return parts


def sample(rows: RowSet, limit: int | None, seed: int, *, stratify: bool = False) -> RowSet:
    """Keep `limit` rows. A larger limit keeps the rows of a smaller one."""
    if limit is None or limit >= rows.count:
        return rows

    def keys() -> Iterator[Keys]:
        return (_splitmix64(indexes, seed) for indexes in _indexes(rows.count))

    is_drawn = _draw_by_stratum(rows, keys, limit) if stratify else _draw(rows, keys(), limit)
    return rows.select(map(is_drawn, keys()), f"{rows.path.name}-sample")


def hold_out(
    rows: RowSet, holdout: float, seed: int, *, stratify: bool = False
) -> tuple[RowSet, RowSet]:
    """Return the rows to train on and those held out. One prompt's rows stay on one side."""
    wanted = int(holdout) if holdout >= 1 else max(1, round(holdout * rows.count))
    if wanted >= rows.count:
        raise InputError(
            f"`holdout: {holdout:g}` leaves none of the {rows.count:,} rows to train on.",
            "Lower it, or add rows.",
        )

    def keys() -> Iterator[Keys]:
        return (_splitmix64(prompts, seed) for prompts in rows.column("prompt"))

    is_drawn = _draw_by_stratum(rows, keys, wanted) if stratify else _draw(rows, keys(), wanted)
    held = rows.select(map(is_drawn, keys()), "held")
    if held.count == rows.count:
        raise InputError(
            f"All {rows.count:,} rows have the same prompt, so none can be held out unseen.",
            "Remove `holdout`, or check `columns`.",
        )
    return rows.select((~is_drawn(block) for block in keys()), "kept"), held


def _draw_by_stratum(rows: RowSet, keys: Callable[[], Iterator[Keys]], wanted: int) -> _IsDrawn:
    """Draw each stratum's share. A key that is drawn in one stratum is drawn in all."""
    sizes: Counter[int] = Counter()
    for block in rows.strata():
        sizes.update(block.tolist())

    def keys_in(stratum: int) -> Iterator[Keys]:
        blocks = (own[strata == stratum] for own, strata in zip(keys(), rows.strata(), strict=True))
        return filter(len, blocks)

    found = [np.empty(0, np.uint64)]
    for stratum, share in zip(sizes, apportion(wanted, list(sizes.values())), strict=True):
        is_drawn = _draw(rows, keys_in(stratum), share)
        own = [block[is_drawn(block)] for block in keys_in(stratum)]
        # Where every group is too large, taking one could leave a label with no rows to train on.
        found += own if sum(map(len, own)) <= share else []
    if not len(drawn := np.unique(np.concatenate(found))):
        return _draw(rows, keys(), wanted)
    return lambda keys: np.searchsorted(drawn, keys, "right") > np.searchsorted(drawn, keys)


def _draw(rows: RowSet, keys: Iterable[Keys], wanted: int) -> _IsDrawn:
    """In the order of the keys, take each group that still fits, or else the smallest one."""
    spans: list[tuple[int, int]] = []
    smallest = (rows.count + 1, 0)
    for block in grouping.merge_groups(grouping.row_groups(keys), rows.count, rows.path.parent):
        least = block[block["size"].argmin()]
        smallest = min(smallest, (int(least["size"]), int(least["key"])))
        while (fits := block["size"] <= wanted).any():
            block = block[fits.argmax() :]
            totals = np.cumsum(block["size"])
            taken = int(np.searchsorted(totals, wanted, "right"))
            spans.append((int(block["key"][0]), int(block["key"][taken - 1])))
            wanted, block = wanted - int(totals[taken - 1]), block[taken:]
        if not wanted:
            break
    lows, highs = np.array(spans or [(smallest[1], smallest[1])], np.uint64).T
    return lambda keys: np.searchsorted(lows, keys, "right") > np.searchsorted(highs, keys)


def _indexes(count: int) -> Iterator[Keys]:
    for start in range(0, count, grouping.BLOCK_ROWS):
        yield np.arange(start, min(start + grouping.BLOCK_ROWS, count), dtype=np.uint64)


def _splitmix64(values: Keys, seed: int) -> Keys:
    """Apply SplitMix64, which maps distinct values to distinct, scattered keys."""
    golden = 0x9E3779B97F4A7C15
    keys: Keys = values * np.uint64(golden) + np.uint64(
        (seed * 0xD1342543DE82EF95 + golden) % 2**64
    )
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    keys ^= keys >> np.uint64(31)
    return keys
