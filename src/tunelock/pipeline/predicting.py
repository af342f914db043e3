"""`tunelock predict`: a file's rows again, each with a model's answer."""

import csv
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TextIO

from pydantic import BaseModel, ValidationError

from tunelock.data.json_values import as_json_text
from tunelock.data.prompts import read_prompts
from tunelock.data.records import Row
from tunelock.data.sources import locate
from tunelock.errors import InputError
from tunelock.evaluation.defaults import default_limits
from tunelock.pipeline.asking import reply_of, token_limits
from tunelock.pipeline.prompting import PromptedModel, find_prompted_model
from tunelock.reports.output_files import output_file
from tunelock.runs import events
from tunelock.spec.data import Data, Mixture, recorded_parts
from tunelock.spec.problems import problems_of
from tunelock.store.records import Record
from tunelock.words import counted, listed

_ANSWER_TOKENS = 1024
_FORMULA = re.compile(r"(?![-+]?[\d.,]*$)\s*[-=+@\uff0b\uff0d\uff1d\uff20]")


class Predictions(BaseModel):
    """The result of one `predict`. `tunelock predict --json` prints the same fields."""

    run: str
    """The id of the run whose job gave the answers."""
    file: str
    """The path of the file that was written."""
    rows: int
    """How many rows it has."""
    capped: int
    """How many answers were cut at the token limit."""


def predict(
    model: str | os.PathLike[str],
    file: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    column: str | None = None,
    map: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    system: str | None = None,
    max_new_tokens: int | None = None,
    checkpoint: int | None = None,
    target: str = "local",
    budget: float | None = None,
) -> Predictions:
    """Write each row of `file` to `out` with a model's answer, as `tunelock predict` does.

    `model` is a run or any other model. The same call after an interruption attaches to the job, or
    continues from its last batch.
    """
    destination = Path(out).expanduser().absolute()
    try:
        source = Mixture(path=[os.fspath(file)], map=map or None, encoding=encoding, sheet=sheet)
    except ValidationError as error:
        raise InputError(next(iter(problems_of(error, Mixture))).message) from None
    located = locate(source, Path.cwd(), lambda _, find: find())
    _check_destination(destination, located.local_paths)
    found = find_prompted_model(os.fspath(model), target, checkpoint, budget)
    generating = found.setting("evaluate", "max_new_tokens", "stop")
    limit = generating.get("max_new_tokens") if max_new_tokens is None else max_new_tokens
    default = {**asdict(default_limits([])), "max_new_tokens": _ANSWER_TOKENS}
    options = {**generating, **(default if limit is None else asdict(token_limits(limit)))}
    data = _reading(found, source, column, system)
    if map is None and column is None:
        _refuse_missing_map(found)
    rows, prompts = zip(*read_prompts(located, data, events.warn), strict=True)
    (answers,) = found.answer(prompts, options)
    with output_file(destination) as to:
        _WRITERS[destination.suffix.lower()](_with_answers(rows, answers), to)
    if capped := sum(answer["capped"] for answer in answers):
        events.warn(f"{counted(capped, 'answer')} hit the token limit. Raise --max-new-tokens.")
    return Predictions(run=found.run.id, file=str(destination), rows=len(rows), capped=capped)


def _reading(model: PromptedModel, source: Mixture, column: str | None, system: str | None) -> Data:
    """Return how rows become prompts: as the training's did, unless the caller says otherwise."""
    settings = model.setting("data", "system", *(() if column else ("columns", "template")))
    settings |= {"columns": {"prompt": column}} if column else {}
    settings |= {} if system is None else {"system": system or None}
    return Data.model_construct(train=source, **settings)


def _refuse_missing_map(model: PromptedModel) -> None:
    """Refuse to guess how the rows of a model that was trained with a `map` become prompts.

    That function is not stored with the model, and it may need the answer.
    """
    sources = recorded_parts(model.setting("data", "train").get("train", {}))
    if functions := sorted({source["map"] for source in sources if source.get("map")}):
        raise InputError(
            f"The training rows went through {listed(functions, 5)}, which may have changed "
            "their prompts.",
            f"Add --map {functions[0]} to do the same to these rows, or --map '' if they "
            "already have that form.",
        )


def _with_answers(rows: Iterable[Row], answers: list[Record]) -> list[Row]:
    """Add `answer` to each row, and the other fields of a reply if any answer has them."""
    replies = [reply_of(answer).model_dump() for answer in answers]
    fields = {name: name for name in replies[0] if any(reply[name] for reply in replies)}
    added = {"answer": fields.pop("text", "text"), **fields}

    def renamed(name: str, row: Row) -> str:
        while name in added or name in row:
            name = f"original_{name}"
        return name

    return [
        {renamed(name, row) if name in added else name: value for name, value in row.items()}
        | {name: reply[field] for name, field in added.items()}
        for row, reply in zip(rows, replies, strict=True)
    ]


def _check_destination(file: Path, inputs: list[Path]) -> None:
    """Refuse an output that cannot be written, before any job is paid for."""
    if file.suffix.lower() not in _WRITERS:
        raise InputError(f"--out: {file} must end in .jsonl, .csv or .json.")
    if file.exists() and any(map(file.samefile, inputs)):
        raise InputError(f"--out: {file} is the input.", "Name another file.")
    nearest = next(folder for folder in file.parents if folder.exists())
    if file.is_dir() or not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"--out: cannot write {file}.", "Name a file in a folder of your own.")


def _write_json_lines(rows: list[Row], to: TextIO) -> None:
    to.writelines(f"{as_json_text(row)}\n" for row in rows)


def _write_json_array(rows: list[Row], to: TextIO) -> None:
    to.writelines(["[\n", ",\n".join(map(as_json_text, rows)), "\n]\n"])


def _write_csv(rows: list[Row], to: TextIO) -> None:
    names = list(dict.fromkeys(name for row in rows for name in row))
    # Some spreadsheets also split unquoted text at semicolons and tabs.
    writer = csv.writer(to, quoting=csv.QUOTE_ALL)
    writer.writerow(map(_cell, names))
    writer.writerows([_cell(row.get(name)) for name in names] for row in rows)


def _cell(value: object) -> str:
    """Return a CSV cell. Text that a spreadsheet would run as a formula gets an apostrophe."""
    if not isinstance(value, str):
        return "" if value is None else as_json_text(value)
    return f"'{value}" if _FORMULA.match(value) else value


_WRITERS: dict[str, Callable[[list[Row], TextIO], None]] = {
    ".jsonl": _write_json_lines,
    ".json": _write_json_array,
    ".csv": _write_csv,
}
