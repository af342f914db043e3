"""`tunelock data`. Its imports are late, so that its `--help` is quick."""

import shutil
import sys
import tempfile
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tunelock.cli.options import Repeated, Switch
from tunelock.errors import InputError
from tunelock.words import printable

if TYPE_CHECKING:
    from tunelock.spec.data import Data


def data(
    file: str,
    *,
    method: Literal["sft", "dpo", "kto", "grpo", "script"] = "sft",
    rows: Switch = False,
    eval: str | None = None,
    holdout: float | None = None,
    where: Repeated = None,
    map: str | None = None,
    limit: int | None = None,
    stratify: Switch = False,
    seed: int = 0,
    columns: Repeated = None,
    template: Repeated = None,
    system: str | None = None,
    drop_bad_rows: Switch = False,
    config: str | None = None,
    split: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    sheet: str | None = None,
    model: str | None = None,
    max_length: int | None = None,
    json: Switch = False,
) -> int:
    """Check a data file and show its profile, or print its normalised rows.

    The flags stand for the keys of a spec's `data`. A file that cannot be used gives exit code 2.

    Parameters
    ----------
    file
        A file, folder, glob, s3:// URI or hf://datasets/owner/name.
    method
        The training method that the rows are for.
    rows
        Print the training rows as JSON Lines, in place of the profile.
    eval
        Held-out rows, to check for overlap with FILE.
    holdout
        A share (below 1) or a number of rows to hold out.
    where
        COLUMN=VALUE, to keep only such rows. Repeat it for further values or columns.
    map
        FILE.py:FUNCTION, which returns each row changed, or None to leave it out.
    limit
        Use a seeded sample of this many rows.
    stratify
        Keep each label's share of the rows in --limit and --holdout.
    seed
        The seed of --limit, --holdout and --map.
    columns
        PART=COLUMN, such as prompt=question,completion=answer. May be repeated.
    template
        PART=TEXT with {column} placeholders; a bare text is the prompt. May be repeated.
    system
        A system prompt for rows that have none.
    drop_bad_rows
        Leave out and count the rows that cannot be used.
    config
        The configuration of a Hub dataset.
    split
        The split of a Hub dataset or a folder, or the key of a JSON file's list of rows.
    format
        jsonl, json, csv, tsv, text, parquet, arrow or xlsx. By default it is detected.
    encoding
        The encoding of a text file that is not UTF-8.
    delimiter
        The character between cells. By default it is detected.
    sheet
        The sheet of a workbook that holds several tables.
    model
        Measure token lengths with this model's tokenizer: a Hub id or a folder.
    max_length
        With --model, report the rows that this many tokens would cut or drop.
    json
        Print the profile as one JSON object.
    """
    from tunelock.reports.data_profile import profile_data, profile_lines

    if max_length is not None and (model is None or max_length < 1):
        raise InputError(
            f"--max-length {max_length} must be a positive number of tokens, and needs --model "
            "for the tokenizer that counts them."
        )
    reading = {"format": format, "encoding": encoding, "delimiter": delimiter}
    chosen = {"config": config, "split": split, "sheet": sheet, "limit": limit}
    selected = {"where": _conditions(where or []) or None, "map": map}
    section = _validate(
        train={"path": file, **reading, **chosen, **selected},
        eval=eval and {"path": eval, **reading, "config": config if eval == file else None},
        holdout=holdout,
        stratify=stratify,
        seed=seed,
        columns=_columns(columns or []),
        template=_templates(template or []),
        system=system,
        bad_rows="drop" if drop_bad_rows else "refuse",
    )
    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder)
        profile, tokens = profile_data(section, method, prepared, model, max_length)
        if rows:
            sys.stdout.flush()
            with (prepared / "train.jsonl").open("rb") as lines:
                shutil.copyfileobj(lines, sys.stdout.buffer)
        elif json:
            print(dumps({**profile.model_dump(), "tokens": tokens and tokens.model_dump()}))
        else:
            for heading, text in profile_lines(profile, tokens):
                print(f"{heading:<12}{printable(text)}")
    sys.stdout.flush()
    for warning in profile.warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)
    return 0


def _validate(**fields: Any) -> "Data":
    from pydantic import ValidationError

    from tunelock.spec.data import Data

    try:
        return Data.model_validate(fields)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            message = problem["msg"].removeprefix("Value error, ").removesuffix(".")
            key = problem["loc"][-1] if problem["loc"] else "holdout"
            flag = "FILE" if key == "path" else f"--{key}"
            problems.append(f"{flag}: {message}{'' if message.endswith('?') else '.'}")
        raise InputError("\n".join(dict.fromkeys(problems))) from None


def _columns(arguments: list[str]) -> dict[str, str]:
    """Read `a=b`, `a=b,c=d`, or `{a: b, c: d}` as a spec has it."""
    from tunelock.spec.yaml import parse_yaml

    columns: dict[str, str] = {}
    for argument in arguments:
        if argument.startswith("{"):
            columns |= parse_yaml(argument, "--columns").value
            continue
        for pair in argument.split(",") if argument.count("=") > 1 else [argument]:
            part, _, column = pair.partition("=")
            if not column:
                raise InputError(
                    f"--columns {pair!r} is not PART=COLUMN.", "Write it like prompt=question."
                )
            columns[part.strip()] = column
    return columns


def _conditions(arguments: list[str]) -> dict[str, list[str]]:
    conditions: dict[str, list[str]] = {}
    for argument in arguments:
        column, equals, value = argument.partition("=")
        if not (column and equals):
            raise InputError(f"--where {argument!r} is not COLUMN=VALUE.", "Write it like lang=en.")
        conditions.setdefault(column.strip(), []).append(value)
    return conditions


def _templates(arguments: list[str]) -> dict[str, str]:
    from tunelock.spec.data import PARTS

    templates: dict[str, str] = {}
    for argument in arguments:
        part, _, text = argument.partition("=")
        templates |= {part: text} if part in PARTS else {"prompt": argument}
    return templates
