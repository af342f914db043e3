"""The `data` section."""

import codecs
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
    "text",
    "system",
    "history",
    "tools",
)
"""The parts of a row that `columns` and `template` can fill."""

Format = Literal["jsonl", "json", "csv", "tsv", "text", "parquet", "arrow", "xlsx"]


class DataSource(Section):
    """Where one set of rows comes from."""

    path: Texts = Field(min_length=1)
    """A file, folder, glob, `s3://` URI or `hf://datasets/owner/name[@revision]`, or a list."""
    config: Text | None = None
    """The configuration of a Hub dataset."""
    split: Text | None = None
    """The split of a Hub dataset or a folder, or the key of a JSON file's list of rows."""
    limit: int | None = Field(None, ge=1)
    """Use a seeded sample of this many rows."""
    format: Format | None = None
    """The files' format, when their names and contents do not tell."""
    encoding: Text | None = None
    """The encoding of text files that are not UTF-8."""
    delimiter: Text | None = None
    """The character between the cells of a CSV file, when it is not found."""
    sheet: Text | None = None
    """The sheet of a workbook that holds several tables."""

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


def _long_form(value: Any) -> Any:
    return {"path": value} if isinstance(value, list) else shorthand("path")(value)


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


Rows = Annotated[DataSource, BeforeValidator(_long_form)]
Columns = Annotated[dict[str, Text], AfterValidator(_known_parts)]
Template = Annotated[Columns, BeforeValidator(shorthand("prompt"))]


class Data(Section):
    """The rows to train on and to evaluate on."""

    train: Rows
    """The training rows."""
    eval: Rows | None = None
    """Held-out rows for the verdict."""
    validation: Rows | None = None
    """Rows for the validation loss during training."""
    holdout: float | None = Field(None, gt=0, allow_inf_nan=False)
    """In place of `eval`: a share (below 1) or a number of training rows to hold out."""
    columns: Columns = {}
    """Which column holds which part of a row, when they are not recognised."""
    template: Template = {}
    """Parts of a row built from `{column}` placeholders. A bare text is the prompt."""
    system: Text | None = None
    """A system prompt for rows that have none."""
    teacher: Text | None = None
    """One of `endpoints`, which answers the rows that have no answer."""
    seed: int = 0
    """The seed of `limit` and `holdout`."""
    bad_rows: Literal["refuse", "drop"] = "refuse"
    """Whether a bad row stops the run, or is dropped and counted."""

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
