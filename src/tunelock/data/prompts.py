"""Reads rows that are to be answered. Their prompts are made as a training's are."""

from collections.abc import Callable, Iterator

from tunelock.data.columns import Columns, UnknownShape
from tunelock.data.formats.detection import read_records
from tunelock.data.formats.zip_archive import unzipped
from tunelock.data.json_values import encode_row
from tunelock.data.parts import Parts
from tunelock.data.records import BadRow, DataFile, Row, quoted_list
from tunelock.data.shapes import prompt_only
from tunelock.data.sources import LocatedSource
from tunelock.data.turns import is_blank
from tunelock.errors import InputError
from tunelock.spec.data import Data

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
    for name, copy, options in located.fetch("eval", warn):
        with unzipped(DataFile(copy, name, options, columns.is_column)) as file:
            found += _read_file(file, columns, data.system)
        for warning in file.warnings:
            warn(warning)
    if not found:
        paths = ", ".join(located.source.path)
        raise InputError(f"{paths} holds no rows.", "Check that it is the right file.")
    return found


def _read_file(file: DataFile, columns: Columns, system: str | None) -> Iterator[tuple[Row, Row]]:
    for line, row in read_records(file):
        try:
            if isinstance(row, BadRow):
                raise row
            if not all(map(is_blank, row.values())):
                # The row is written out again, which must not fail once its answer is paid for.
                encode_row(row)
                yield row, _prompt(row, columns, system, file.warn)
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
