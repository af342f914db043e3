"""Readers for each file format. Each streams a file's rows, and keeps values as they were typed."""

import re
from pathlib import PurePosixPath

from tunelock.spec.data import Format

_FORMAT_OF_SUFFIX: dict[str, Format] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".txt": "text",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
}


def format_of_name(name: str) -> Format | None:
    """Return the format that a file's name announces, looking past a compression suffix."""
    plain = re.sub(r"\.(gz|gzip|bz2|xz|zst)$", "", name.lower())
    return _FORMAT_OF_SUFFIX.get(PurePosixPath(plain).suffix)
