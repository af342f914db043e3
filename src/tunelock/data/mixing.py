"""Reads all the sources of one role, and mixes their rows by `limit` and `weight`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tunelock.data.profile import SourceCounts
from tunelock.data.reader import SourceReader
from tunelock.data.row_sets import RowSet, concatenate
from tunelock.data.sampling import apportion, sample
from tunelock.data.sources import LocatedSource
from tunelock.spec.data import Data


@dataclass(frozen=True)
class Mixed:
    """The rows of one role, and what became of each source's."""

    rows: RowSet
    readers: list[SourceReader]
    counts: list[SourceCounts]
    warnings: list[str]
    has_labels: bool
    """Whether the answers of any source are labels."""


def read_mixed(
    located: LocatedSource, data: Data, new_reader: Callable[[], SourceReader], path: Path
) -> Mixed:
    """Write the sources' rows to `path`, one source after another. No row is repeated."""
    parts = located.parts or [located]
    readers = [new_reader() for _ in parts]
    sets = [
        reader.read(part, path.with_name(f"{path.name}-{number}"))
        for number, (reader, part) in enumerate(zip(readers, parts, strict=True))
    ]
    limited = [min(s.count, p.source.limit or s.count) for s, p in zip(sets, parts, strict=True)]
    weighted = _weighted(limited, [part.source.weight for part in parts])
    sizes = apportion(min(sum(weighted), located.source.limit or sum(weighted)), weighted)
    counts = [
        SourceCounts(
            source=", ".join(part.source.path),
            read=rows.count + reader.dropped + reader.filtered + reader.unmapped,
            where=reader.filtered,
            map=reader.unmapped,
            bad_rows=reader.dropped,
            limit=rows.count - limited[number] + weighted[number] - sizes[number],
            weight=limited[number] - weighted[number],
            kept=sizes[number],
        )
        for number, (part, reader, rows) in enumerate(zip(parts, readers, sets, strict=True))
    ]
    warnings = [warning for reader in readers for warning in reader.warnings]
    warnings += [
        f"The weights leave out {each.weight:,} of the {size:,} rows of {each.source}, since "
        "another source runs out first. To repeat that one, name its path more than once."
        for each, size in zip(counts, limited, strict=True)
        if each.weight * 2 > size and located.source.limit is None
    ]
    samples = [
        sample(rows, size, data.seed, stratify=data.stratify)
        for rows, size in zip(sets, sizes, strict=True)
        if size
    ]
    has_labels = any(rows.has_labels for rows in sets)
    return Mixed(concatenate(samples, path), readers, counts, warnings, has_labels)


def _weighted(sizes: list[int], weights: list[float | None]) -> list[int]:
    """Return the most rows that each source can give in the weights' proportions."""
    if not all(weights):
        return sizes
    shares = [weight for weight in weights if weight]
    scale = min(size / share for size, share in zip(sizes, shares, strict=True))
    return [max(1, round(scale * share)) for share in shares]
