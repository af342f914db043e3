"""The base class, field types and validators that the spec's sections share."""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from tunelock.secret_detection import find_secrets

SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


class Section(BaseModel):
    """The base class of a spec's sections and of a backend's `Options`.

    It is a frozen pydantic model that refuses unknown keys.
    """

    # Deferred, one validator is built for the whole spec, and none for each of its sections.
    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True
    )


class Spelled:
    """A number that keeps its original text, so that `ref: 1.10` can be read as text."""

    spelling: str


class SpelledInt(int, Spelled):
    pass


class SpelledFloat(float, Spelled):
    pass


def as_text(value: Any) -> Any:
    """Turn a number back into the text that was typed."""
    if isinstance(value, Spelled):
        return value.spelling
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    return value


def as_seconds(value: Any) -> Any:
    """Read a time span like `90m`."""
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]?)", value.strip())
    if found is None:
        raise ValueError(f"{value!r} is not a time span. Write it like 90m, 12h, 2d or 3600")
    return round(float(found[1]) * SECONDS_IN[found[2] or "s"])


def as_json(value: Any) -> Any:
    """Strip spellings from a nested value, and refuse what JSON cannot hold."""
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    raise ValueError(f"{value!r} is not text, a finite number, true, false, a list or a mapping")


def format_booleans(values: Any) -> Any:
    """Turn `true` and `false` among a mapping's values back into text."""
    if not isinstance(values, dict):
        return values
    return {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in values.items()
    }


def shorthand(key: str) -> Callable[[Any], Any]:
    """Let a bare value stand for a mapping with that value under `key`."""

    def expand(value: Any) -> Any:
        return {key: value} if isinstance(value, str | Spelled) else value

    return expand


def check_variable_name(name: str) -> str:
    """Refuse what cannot name an environment variable, without repeating it: it may be a value."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or find_secrets(name):
        raise ValueError("one entry is not a variable's name. Give names alone, like HF_TOKEN")
    return name


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | Spelled) else value


Text = Annotated[str, BeforeValidator(as_text)]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]
VariableName = Annotated[Text, AfterValidator(check_variable_name)]
Options = Annotated[dict[str, Any], BeforeValidator(as_json)]
one_or_many = BeforeValidator(_as_list)
