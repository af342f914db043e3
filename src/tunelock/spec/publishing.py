"""The `publish` section, and the file names of a published model."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, field_validator, model_validator

from tunelock.spec.fields import Section, Text, shorthand

LOCK = "tunelock.lock.json"
LOCK_SIGNATURE = "tunelock_lock"
"""The key that identifies a lock record, whatever its file name. It holds the format's version."""
MARKER = ".tunelock-publication"
"""A file of this name marks a published folder, so that no bundle ships one inside a project."""

_REPO = r"\w(?:[\w.-]*\w)?/\w(?:[\w.-]*\w)?"
_ON_HUB = re.compile(
    rf"(?:hf://(?:models/)?|https://(?:huggingface|hf)\.co/)"
    rf"(?!(?:buckets|datasets|spaces)/)(?P<repo>{_REPO})/?",
    re.ASCII,
)


class Publish(Section):
    """Where a model goes once it has passed the gate. Nothing here retrains."""

    to: Text
    """`hf://owner/name`, an `s3://` URI or a folder such as `./release`."""
    public: bool = False
    """Creates the Hub repository as a public one, or accepts one that is public already."""
    with_inputs: bool = False
    """Also publishes the rows, the source and a local base model, which otherwise stay private."""
    with_exports: bool = False
    """Also publishes the run's exports, except any file that has failed its verdict."""

    @field_validator("to")
    @classmethod
    def _names_one_place(cls, to: str) -> str:
        if re.fullmatch(_REPO, to, re.ASCII):
            raise ValueError(
                f"'{to}' could be a Hub repository or a folder. Write hf://{to} or ./{to}"
            )
        if not (to.strip() and to.isprintable()):
            raise ValueError(f"{to!r} names no place. Write hf://owner/name, s3://... or ./folder")
        is_uri = re.match(r"(hf|s3):|[\w+]+://|(huggingface|hf)\.co/", to)
        if is_uri and not (hub_repo(to) or re.match(r"s3://[^/]", to)):
            raise ValueError(
                "cannot be published to. Write hf://owner/name, s3://bucket/path or ./folder"
            )
        return to

    @model_validator(mode="after")
    def _public_on_the_hub(self) -> Self:
        if self.public and not hub_repo(self.to):
            raise ValueError(f"'public' is for a Hub repository, and {self.to} is none. Remove it")
        return self


PublishSection = Annotated[Publish, BeforeValidator(shorthand("to"))]


def hub_repo(place: str) -> str | None:
    """Return `owner/name`, if a place is a model repository on the Hub."""
    found = _ON_HUB.fullmatch(place)
    return found["repo"] if found else None
