"""Chooses a file's reader, by its first bytes and then its name."""

import re

from tunelock.data.formats import format_of_name
from tunelock.data.formats.columnar import read_columnar
from tunelock.data.formats.decoding import read_bytes, read_text, split_lines
from tunelock.data.formats.delimited import looks_delimited, read_delimited
from tunelock.data.formats.json_rows import read_json
from tunelock.data.formats.workbook import read_workbook
from tunelock.data.records import DataFile, Records
from tunelock.spec.data import Format

_SIGNATURES: dict[bytes, Format] = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"PK\x03\x04": "xlsx",
}
_NOT_DATA = {
    rb"version https://git-lfs": (
        ("this is a Git LFS pointer, not the data.", "Run `git lfs pull` in its repository.")
    ),
    rb"(?i)\s*<(!doctype html|html)": (
        ("this is a web page, not data.", "Download the raw file, not the page that shows it.")
    ),
    rb"\xd0\xcf\x11\xe0": (
        ("this is an old or password-protected Office file.", "Save it as plain xlsx or CSV.")
    ),
    rb"%PDF-": ("this is a PDF document.", "Extract its text into JSON Lines or CSV."),
    rb"(?s).{257}ustar[\0 ]": (
        "this is a tar archive.",
        "Unpack it, and name the files or the folder.",
    ),
}
_JSON_START = re.compile(r'\s*(\[\s*)*\{\s*"')


def read_records(file: DataFile) -> Records:
    """Yield a file's rows as they are stored, before normalisation."""
    match _detect(file):
        case "json" | "jsonl":
            return read_json(file)
        case "csv":
            return read_delimited(file, ",")
        case "tsv":
            return read_delimited(file, "\t")
        case "parquet":
            return read_columnar(file, parquet=True)
        case "arrow":
            return read_columnar(file, parquet=False)
        case "xlsx":
            return read_workbook(file)
        case "text":
            return _read_plain_text(file)


def _detect(file: DataFile) -> Format:
    stored = next(read_bytes(file, unpack=False), b"")
    _refuse_other_content(stored, file)
    # These compress their own content, so a name such as rows.parquet.gzip needs no unpacking.
    for signature, binary_format in _SIGNATURES.items():
        if stored.startswith(signature):
            return file.source.format or binary_format
    if file.name.lower().endswith(".zst"):
        raise file.error("zstd files are not read.", "Unpack it with `zstd -d`, or use gzip.")
    _refuse_other_content(next(read_bytes(file), b""), file)
    if file.source.format:
        return file.source.format
    named = format_of_name(file.name)
    if named in ("json", "jsonl") or _JSON_START.match(next(read_text(file), "")):
        return "json"
    if named in ("csv", "tsv"):
        return named
    if file.source.delimiter or looks_delimited(file):
        return "tsv"
    if named is None:
        raise file.error(
            "neither its name nor its content tells the format.",
            "Set `format` to jsonl, json, csv, tsv, text, parquet, arrow or xlsx.",
        )
    if named == "text":
        file.warn("each line was read as one row of plain text. If it is a table, set `format`.")
    return named


def _refuse_other_content(start: bytes, file: DataFile) -> None:
    for pattern, (message, hint) in _NOT_DATA.items():
        if re.match(pattern, start) and file.source.format != "text":
            raise file.error(message, hint)


def _read_plain_text(file: DataFile) -> Records:
    for number, line in enumerate(split_lines(read_text(file), file), 1):
        if not line.isspace():
            yield number, {"text": line.rstrip("\r\n")}
