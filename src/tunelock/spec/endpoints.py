"""The `endpoints` section, and the judge that names one of them."""

from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, field_validator

from tunelock.spec.fields import Options, Section, Text, VariableName, as_seconds

ENDPOINT = "endpoint:"
"""Starts a baseline that is one of the spec's `endpoints`."""

_OWN_ARGS = ("model", "messages", "tools", "stream", "n", "best_of")


class TokenPrice(Section):
    """What an endpoint charges."""

    input: float = Field(ge=0, allow_inf_nan=False)
    """US dollars for a million input tokens."""
    output: float = Field(ge=0, allow_inf_nan=False)
    """US dollars for a million output tokens."""


class EndpointSettings(Section):
    """A model on an OpenAI-compatible server."""

    url: Text
    """The API's address, which most often ends in `/v1`. Redirects are not followed."""
    model: Text = Field(min_length=1)
    """The model's name on that server."""
    secret: VariableName | None = None
    """The name of the environment variable or Secret block that holds the API key.

    Without it no key is sent, whatever `OPENAI_*` variables are set.
    """
    price: TokenPrice | None = None
    """What its tokens cost.

    A budget needs it, so give zeros for a server of your own. Without it, calls are in no cost
    figure.
    """
    args: Options = {}
    """Further fields of each request.

    The defaults are `temperature: 0` and `max_tokens: 2048`. `max_completion_tokens` takes that
    limit's place, and `temperature: null` leaves the field out, as some reasoning models need.
    """
    concurrency: int = Field(32, ge=1, le=1000)
    """How many calls may be under way at once."""
    timeout: Annotated[float, BeforeValidator(as_seconds)] = Field(600, gt=0, allow_inf_nan=False)
    """How long to wait for one reply."""

    @field_validator("url")
    @classmethod
    def _plain_address(cls, url: str) -> str:
        # The messages do not repeat it, since it may hold a key.
        parts = urlsplit(url := url.strip())
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if not is_address or not url.isprintable() or " " in url:
            raise ValueError("this is no address. Write it like https://llm.example.com/v1")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("give it without a login or a query. The key goes under 'secret'")
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("args")
    @classmethod
    def _keep_the_cost_bounded(cls, args: dict[str, Any]) -> dict[str, Any]:
        for key in _OWN_ARGS:
            if key in args:
                raise ValueError(f"'{key}' is tunelock's to set. Remove it")
        limits = [args[key] for key in ("max_tokens", "max_completion_tokens") if key in args]
        if limits and not all(type(limit) is int and limit > 0 for limit in limits):
            raise ValueError("a limit on tokens bounds each call's cost. Give a number above 0")
        return args


class Judge(Section):
    """An LLM that judges answers."""

    endpoint: Text
    """The name of one of `endpoints`. A bare value stands for this key."""
    rubric: Text = Field("Correct, helpful and clear.", min_length=1)
    """What makes an answer good, in your own words."""
