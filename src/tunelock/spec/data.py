"""The `data` section."""

import codecs
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from tunelock.errors import suggest
from tunelock.spec.fields import Section, Text, Texts, shorthand

PARTS = (
    "messages",
    "prompt",
    "input",
    "completion",
    "answer",
    "chosen",
    "rejected",
    "feedback",
    "text",
    "system",
    "history",
    "tools",
)
"""The parts of a row that `columns` and `template` can fill."""

Format = Literal["jsonl", "json", "csv", "tsv", "text", "parquet", "arrow", "xlsx"]


def _optional(default: Any = None, **limits: Any) -> Any:
    """Declare a key that is dumped only when set, since stored keys hash whole sections."""
    return Field(default, exclude_if=lambda value: value == default, **limits)


def _wanted_values(value: Any) -> Any:
    values = value if isinstance(value, list) else [value]
    if not values:
        raise ValueError("the list is empty, so no row could match; give a value")
    if any(isinstance(each, dict | list) for each in values):
        raise ValueError("give a value or a list of values; for any other test, use 'map'")
    return [str(each).lower() if isinstance(each, bool) else each for each in values]


Where = dict[Text, Annotated[list[Text | None], BeforeValidator(_wanted_values)]]


class DataSource(Section):
    """One source of rows."""

    path: Texts = Field(min_length=1)
    """A file, folder, glob, `s3://` URI or `hf://datasets/owner/name[@revision]`, or a list."""
    config: Text | None = None
    """The configuration of a Hub dataset."""
    split: Text | None = None
    """The split of a Hub dataset or a folder, or the key of a JSON file's list of rows."""
    where: Where | None = _optional()
    """Keeps a row if each of these columns has its value, or one of its list of values."""
    map: Text | None = _optional()
    """Your `file.py:function`, which gets each row and returns it changed, or None to leave it out.
    """
    limit: int | None = Field(None, ge=1)
    """Uses a seeded sample of this many rows."""
    weight: float | None = _optional(gt=0, allow_inf_nan=False)
    """This source's share of the rows, relative to the other sources' weights.

    Give every source one, or none to use all rows.
    """
    format: Format | None = None
    """The files' format, where their names and contents do not show it."""
    encoding: Text | None = None
    """The encoding of text files that are not UTF-8, such as `cp1250` or `utf-16`."""
    delimiter: Text | None = None
    """The character between a CSV file's cells, or `tab`. By default it is detected."""
    sheet: Text | None = None
    """Which sheet of a workbook to read. By default, the one with a recognised header."""

    @property
    def parts(self) -> "list[DataSource]":
        """The sources that have a `path`: this one, or those that it mixes."""
        return [self]

    @property
    def map_file(self) -> str | None:
        return self.map and self.map.rpartition(":")[0]

    @field_validator("map")
    @classmethod
    def _names_a_function(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r".+\.py:\w+", name):
            raise ValueError(f"{name!r} does not name a function; write it like clean.py:row")
        return name

    @field_validator("path")
    @classmethod
    def _no_empty_path(cls, paths: list[str]) -> list[str]:
        if not all(path.strip() and "\0" not in path for path in paths):
            raise ValueError("a path is empty or holds a NUL; name a file, folder, glob or URI")
        return paths

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        if name is None:
            return None
        try:
            "a".encode(name)
        except (LookupError, ValueError):
            raise ValueError(
                f"'{name}' is not an encoding; use a name such as utf-8, cp1251 or shift_jis"
            ) from None
        return codecs.lookup(name).name

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str | None) -> str | None:
        if delimiter in ("tab", "\\t"):
            return "\t"
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError(f"{delimiter!r} is not a delimiter; give one character, or 'tab'")
        return delimiter


class Mixture(DataSource):
    """Where one set of rows comes from.

    A bare path or a list of paths stands for `path`, and a list with mappings for `sources`.
    """

    path: Texts = []
    """A file, folder, glob, `s3://` URI or `hf://datasets/owner/name[@revision]`, or a list."""
    sources: list[Annotated[DataSource, BeforeValidator(shorthand("path"))]] | None = _optional()
    """Sources to mix, in place of `path`.

    Only `limit` can stand beside it, and limits the whole mixture.
    """

    @property
    def parts(self) -> list[DataSource]:
        return self.sources or [self]

    @model_validator(mode="after")
    def _well_mixed(self) -> Self:
        if not self.sources and not self.path:
            raise ValueError("'path' is missing; name a file, folder, glob or URI")
        own = self.model_dump(exclude_defaults=True, exclude={"sources", "limit"})
        if self.sources and own:
            raise ValueError(f"'{next(iter(own))}' belongs to one source; move it into each")
        weights = [part.weight for part in self.parts]
        if weights != [None] and len(weights) == 1:
            raise ValueError("'weight' is a share among several sources; list two, or remove it")
        if any(weights) and not all(weights):
            raise ValueError("only some sources have a 'weight'; give each its share, or none")
        return self


def long_form(value: Any) -> Any:
    """Expand a path, a list of paths or a list of sources to a mapping."""
    value = {"path": value} if isinstance(value, list) else shorthand("path")(value)
    paths = value.get("path") if isinstance(value, dict) else None
    if isinstance(paths, list) and any(isinstance(path, dict) for path in paths):
        return {**value, "path": [], "sources": paths}
    return value


def recorded_parts(source: dict[str, Any]) -> list[dict[str, Any]]:
    """Return `parts` for a source in a stored spec."""
    return source.get("sources") or [source]


def _known_parts(parts: dict[str, str]) -> dict[str, str]:
    for part in parts:
        if part not in PARTS:
            raise ValueError(
                f"'{part}' is not a part of a row; the part comes first, as in "
                f"{{prompt: my_column}}. {suggest(part, PARTS)}"
            )
    if "completion" in parts and "answer" in parts:
        raise ValueError("'completion' and 'answer' name the same part; keep one")
    return parts


Rows = Annotated[Mixture, BeforeValidator(long_form)]
Columns = Annotated[dict[str, Text], AfterValidator(_known_parts)]
Template = Annotated[Columns, BeforeValidator(shorthand("prompt"))]


class Data(Section):
    """The rows to train on and to evaluate on."""

    train: Rows
    """The training rows."""
    eval: Rows | None = None
    """The held-out rows, on which the model is evaluated."""
    validation: Rows | None = None
    """Rows for the validation loss during training."""
    holdout: float | None = Field(None, gt=0, allow_inf_nan=False)
    """How many training rows to hold out, in place of `eval`: a share below 1, or a number."""
    columns: Columns = {}
    """Which column holds which part of a row, where the names are not recognised.

    Write it like `{prompt: question}`. The parts are `messages`, `prompt`, `input`, `completion`
    (or `answer`), `chosen`, `rejected`, `feedback`, `text`, `system`, `history` and `tools`.
    """
    template: Template = {}
    """Builds those parts from texts with `{column}` placeholders. A bare text is the prompt."""
    system: Text | None = None
    """A system prompt for rows that have none."""
    teacher: Text | None = _optional()
    """The name of one of `endpoints`, which answers the rows that have no answer."""
    stratify: bool = _optional(False)
    """Keeps each label's share of the rows in `limit`, `weight` and `holdout`."""
    seed: int = 0
    """The seed of `limit`, `weight`, `holdout` and `map`, and of the examples for `shots`."""
    bad_rows: Literal["refuse", "drop"] = "refuse"
    """Whether a row that cannot be used stops the run, or is left out and counted."""

    @field_validator("holdout")
    @classmethod
    def _share_or_count(cls, holdout: float | None) -> float | None:
        if holdout is not None and holdout > 1 and holdout != int(holdout):
            raise ValueError(f"{holdout} is neither a share below 1 nor a whole number of rows")
        return holdout

    @model_validator(mode="after")
    def _no_contradiction(self) -> Self:
        if self.eval is not None and self.holdout is not None:
            raise ValueError("'eval' and 'holdout' both give the rows to evaluate on; keep one")
        if both := sorted(self.columns.keys() & self.template.keys()):
            raise ValueError(f"'{both[0]}' is under both 'columns' and 'template'; keep one")
        return self


DataSection = Annotated[Data, BeforeValidator(shorthand("train"))]
