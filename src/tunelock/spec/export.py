"""The `export` section."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from tunelock.spec.fields import Section, Text, Texts, shorthand

MARKER = ".tunelock-export"
"""A file of this name lists the exports in a folder, and keeps the folder out of any bundle."""

Format = Literal["merged", "gguf", "sagemaker"]


class ExportSettings(Section):
    """One form in which a model is exported once it has passed the gate. Nothing here retrains."""

    format: Format
    """Whole weights, files for llama.cpp and Ollama, or a `model.tar.gz` for SageMaker.

    A bare value stands for this key.
    """
    to: Text | None = None
    """A folder that gets a copy. Without one, the files stay in tunelock's home."""
    quantize: Texts = Field(["Q8_0"], min_length=1)
    """For `gguf`: the types of `llama-quantize` to make a file of, such as `Q4_K_M` or `F16`."""
    llama_cpp: Text | None = None
    """For `gguf`: the folder of llama.cpp. By default `TUNELOCK_LLAMA_CPP`, or else `PATH`."""

    @field_validator("to")
    @classmethod
    def _is_local(cls, to: str | None) -> str | None:
        if to is not None and ("://" in to or not (to.strip() and to.isprintable())):
            raise ValueError(f"{to!r} is no folder. `publish` sends exports to a bucket or the Hub")
        return to

    @field_validator("quantize")
    @classmethod
    def _type_names(cls, given: list[str]) -> list[str]:
        names = [name.strip().upper() for text in given for name in text.split(",")]
        for name in names:
            if not re.fullmatch(r"[A-Z]\w*", name, re.ASCII):
                raise ValueError(f"{name!r} is no type of llama-quantize. Write it like Q4_K_M")
        return list(dict.fromkeys(names))

    @model_validator(mode="after")
    def _only_for_gguf(self) -> Self:
        if self.format != "gguf" and (given := self.model_fields_set & {"quantize", "llama_cpp"}):
            raise ValueError(f"'{min(given)}' is for the format gguf. Remove it")
        return self


def _one_or_many(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list) else [value]


def _distinct(exports: list[ExportSettings]) -> list[ExportSettings]:
    if len({each.format for each in exports}) < len(exports):
        raise ValueError("a format is named twice. Keep one")
    return exports


ExportSection = Annotated[
    list[Annotated[ExportSettings, BeforeValidator(shorthand("format"))]],
    BeforeValidator(_one_or_many),
    AfterValidator(_distinct),
]
