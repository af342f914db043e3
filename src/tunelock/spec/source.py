"""The `source` section."""

import re
from collections.abc import Callable
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from tunelock.secret_detection import holds_credentials
from tunelock.spec.fields import Section, Text, Texts, shorthand

Pin = Callable[[str, Callable[[], str]], str]
"""`pin(ref, resolve)` returns the commit remembered for `ref`, or else calls `resolve`."""

_NOT_A_REF = re.compile(r"^$|^[-+/]|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|[/.]$")


class Source(Section):
    """Your own code, which is bundled and sent to the job."""

    path: Text | None = None
    """A folder, an archive, an `s3://` or `hf://buckets/` URI, a git URL or `owner/repo@ref`."""
    git: Text | None = None
    """A git URL, `owner/repo` on GitHub, or a local clone, whose commits alone count."""
    ref: Text | None = None
    """A branch, tag or commit. By default, the repository's default branch."""
    overlay: dict[str, Text] = {}
    """Local files or folders to lay over the source, as `path in the source: local path`."""
    packages: Texts = []
    """Local packages to ship beside the source, by import name or path."""
    max_megabytes: float = Field(200, gt=0)
    """A bundle that is larger than this, uncompressed, is refused."""

    @field_validator("path", "git")
    @classmethod
    def _usable_place(cls, place: str | None) -> str | None:
        if place is not None and holds_credentials(place):
            raise ValueError(
                "the URL holds a password or a token, and a spec is stored. "
                "Remove it, and let a git credential helper or an ssh key log in"
            )
        if place is not None and not (place.strip() and place.isprintable()):
            raise ValueError(f"{place!r} names no place. For the spec's folder, write '.'")
        return place

    @field_validator("ref")
    @classmethod
    def _usable_ref(cls, ref: str | None) -> str | None:
        return None if ref is None else check_ref(ref)

    @field_validator("overlay")
    @classmethod
    def _stays_inside(cls, overlay: dict[str, str]) -> dict[str, str]:
        for name, local in overlay.items():
            if not name or name.startswith(("/", "~")) or ".." in name.split("/"):
                raise ValueError(
                    f"{name!r} is not inside the source. "
                    "Write each entry as 'path in the source: local path'"
                )
            if not local:
                raise ValueError(f"{name!r} has no local path. Add one")
        return overlay

    @field_validator("packages")
    @classmethod
    def _named(cls, packages: list[str]) -> list[str]:
        if not all(packages):
            raise ValueError("one entry is empty. Give an import name or a path")
        return packages

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.path is not None and self.git is not None:
            raise ValueError("both 'path' and 'git' are given. Keep one")
        if self.ref is not None and self.path is None and self.git is None:
            raise ValueError("'ref' is given with no repository. Add 'git'")
        return self


SourceSection = Annotated[Source, BeforeValidator(shorthand("path"))]


def check_ref(ref: str) -> str:
    """Refuse what git would not take as the name of a branch, a tag or a commit."""
    if _NOT_A_REF.search(ref):
        raise ValueError(f"{ref!r} is not a git ref. Name a branch, a tag or a commit")
    return ref
