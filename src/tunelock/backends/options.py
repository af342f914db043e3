"""Field types and helpers that the backends' options share."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from tunelock.secret_detection import is_secret_name
from tunelock.spec.fields import Section, Spelled, Text, as_json, as_seconds

AnyOptions = TypeVar("AnyOptions", bound=Section)


def _exact_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, int | float):
        return value
    text = str(as_json(value))
    # A target's options reach the backend as JSON, in which 2.10 has become 2.1.
    if isinstance(value, Spelled) and value.spelling != text:
        raise ValueError(f"{value.spelling} would be read as {text}. Put it in quotes")
    return text


def _public_variable(name: str) -> str:
    if is_secret_name(name):
        raise ValueError(
            f"{name} looks secret, and a job's variables are visible. "
            f"Export it in your shell and write 'secrets: [{name}]'"
        )
    if name.startswith("TUNELOCK_"):
        raise ValueError(f"{name} is for tunelock to set. Take it out")
    return name


Exact = Annotated[str, BeforeValidator(_exact_text)]
PublicVariable = Annotated[Text, AfterValidator(_public_variable)]
Seconds = Annotated[int, BeforeValidator(as_seconds)]
Hourly = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def claimed_options(kind: type[AnyOptions], values: Mapping[str, Any]) -> AnyOptions:
    """Read options back from a claim, which a newer tunelock may have given further keys."""
    return kind.model_validate({key: values[key] for key in kind.model_fields if key in values})


def origin_of(options: Section, key: str) -> str:
    """Return where an option's value came from, for `Backend.origins`."""
    return "the target" if key in options.model_fields_set else "the default"
