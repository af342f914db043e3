"""Reads rows that are to be answered. Their prompts are made as a training's are."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext

from tunelock.data.columns import Columns, UnknownShape
from tunelock.data.formats.detection import read_records
from tunelock.data.formats.zip_archive import unzipped
from tunelock.data.json_values import encode_row
from tunelock.data.mapping import RowMapper
from tunelock.data.parts import Parts
from tunelock.data.records import BadRow, DataFile, Row, quoted_list
from tunelock.data.shapes import prompt_only
from tunelock.data.sources import LocatedSource
from tunelock.data.turns import is_empty
from tunelock.errors import InputError
from tunelock.spec.data import Data
from tunelock.words import counted

_ANSWERS = ("completion", "answer", "label", "chosen", "rejected", "feedback")


def read_prompts(
    located: LocatedSource, data: Data, warn: Callable[[str], None]
) -> list[tuple[Row, Row]]:
    """Return each row as it is stored, with its `prompt` and any `tools`. Answers are not read."""
    shaping = {
        "columns": _without_answers(data.columns),
        "template": _without_answers(data.template),
    }
    columns, found = Columns(data.model_copy(update=shaping), "grpo"), list[tuple[Row, Row]]()
    function = located.source.map
    with RowMapper(function, located.folder, data.seed) if function else nullcontext() as mapper:
        for name, copy, options in located.fetch("eval", warn):
            with unzipped(DataFile(copy, name, options, columns.is_column)) as file:
                found += _read_file(file, mapper, columns, data.system)
            for warning in file.warnings:
                warn(warning)
    if mapper and mapper.left_out:
        if not found:
            raise InputError(f"{function} returned None for every row.", "Have it return the row.")
        warn(f"Left out {counted(mapper.left_out)} for which {function} returned None.")
    if not found:
        paths = ", ".join(located.source.path)
        raise InputError(f"{paths} holds no rows.", "Check that it is the right file.")
    return found


def _read_file(
    file: DataFile, mapper: RowMapper | None, columns: Columns, system: str | None
) -> Iterator[tuple[Row, Row]]:
    records = (each for each in read_records(file) if not is_empty(each[1]))
    pairs = mapper.pairs(records, file) if mapper else ((n, row, row) for n, row in records)
    for line, row, mapped in pairs:
        try:
            if isinstance(row, BadRow):
                raise row
            assert isinstance(mapped, dict)
            # The row is written out again, which must not fail once its answer is paid for.
            encode_row(row)
            yield row, _prompt(mapped, columns, system, file.warn)
        except BadRow as bad:
            raise file.row_error(bad, line) from None


def _prompt(row: Row, columns: Columns, system: str | None, warn: Callable[[str], None]) -> Row:
    layout = columns.layout(tuple(row))
    values = _without_answers(columns.pick(row, layout))
    try:
        shaped = prompt_only(Parts(row, layout, values, system, "data", warn))
    except UnknownShape:
        raise BadRow(
            f"it is not clear which of {quoted_list(row)} is the prompt.", "Name it with --column."
        ) from None
    return {key: shaped[key] for key in ("prompt", "tools") if key in shaped}


def _without_answers(parts: Row) -> Row:
    return {part: value for part, value in parts.items() if part not in _ANSWERS}
