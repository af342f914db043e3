"""The `image` section, and the parser of image names."""

import re
from dataclasses import dataclass, replace
from ipaddress import ip_address
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from tunelock.secret_detection import find_in_settings
from tunelock.spec.fields import Section, Text, format_booleans, shorthand

STOCK = "stock"
DOCKER_HUB = "docker.io"

_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    rf"""
    (?:(?P<host>localhost | (?:[\w-]+(?:\.[\w-]+)+ | \[[0-9a-f:]+\])(?::\d+)? | [\w-]+:\d+)/)?
    (?P<path>{_PART}(?:/{_PART})*)
    (?::(?P<tag>\w[\w.-]{{0,127}}))?
    (?:@(?P<digest>sha256:[0-9a-f]{{64}}))?
    """,
    re.VERBOSE | re.ASCII,
)


@dataclass(frozen=True)
class ImageName:
    """An image or a repository, with Docker's abbreviations spelt out."""

    host: str
    path: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _NAME.fullmatch(text)
        if found is None:
            raise ValueError(_why_not_a_name(text))
        host = DOCKER_HUB if found["host"] in (None, *_HUB_ALIASES) else found["host"].lower()
        is_official = host == DOCKER_HUB and "/" not in found["path"]
        path = f"library/{found['path']}" if is_official else found["path"]
        return cls(host, path, found["tag"], found["digest"])

    @property
    def version(self) -> str:
        return self.digest or self.tag or "latest"

    @property
    def has_registry(self) -> bool:
        """Whether it names a registry. Engines call an unpushed image `localhost/NAME`."""
        return self.host != "localhost"

    @property
    def is_on_loopback(self) -> bool:
        """Whether the registry is on this machine. As with Docker, only then is TLS optional."""
        machine = re.sub(r":\d+$", "", self.host).strip("[]")
        try:
            return ip_address(machine).is_loopback
        except ValueError:
            return machine == "localhost"

    def at(self, digest: str) -> Self:
        return replace(self, tag=None, digest=digest)

    def __str__(self) -> str:
        return f"{self.host}/{self.path}{'@' if self.digest else ':'}{self.version}"


class Image(Section):
    """The container image of the job. Give exactly one of `uri`, `dockerfile` and `base`."""

    uri: Text | None = None
    """`stock` for the backend's own image, or an image in a registry.

    A tag is pinned to its digest on first use.
    """
    dockerfile: Text | None = None
    """The Dockerfile to build."""
    context: Text | None = None
    """The folder that the Dockerfile copies from. By default, the one that holds it."""
    build_args: Annotated[dict[str, Text], BeforeValidator(format_booleans)] = {}
    """Values for the Dockerfile's `ARG`s. One that looks like a secret is refused."""
    base: Text | None = None
    """`stock` or an image in a registry, on which an image with `requirements` is built."""
    repository: Text | None = None
    """Where a built image is pushed, in place of the backend's own repository."""

    @field_validator("uri", "base")
    @classmethod
    def _names_an_image(cls, text: str | None) -> str | None:
        if text is not None:
            ImageName.parse(text)
        return text

    @field_validator("repository")
    @classmethod
    def _names_a_repository(cls, text: str | None) -> str | None:
        name = None if text is None else ImageName.parse(text)
        if name and (name.tag or name.digest):
            raise ValueError(f"{text!r} has a tag or a digest, which the build chooses. Remove it")
        if name and not name.has_registry:
            raise ValueError(f"{text!r} names no registry. Add its port, like localhost:5000/name")
        return text

    @field_validator("build_args")
    @classmethod
    def _no_secrets(cls, args: dict[str, str]) -> dict[str, str]:
        for name, value in args.items():
            if not re.fullmatch(r"[A-Za-z_][\w.-]*", name):
                raise ValueError("one key cannot name an ARG. Write each as 'NAME: value'")
            if find_in_settings({name: value}):
                raise ValueError(
                    f"{name} looks like a secret, and an image keeps its build arguments. Write "
                    f"'secrets: [{name}]', and read it with RUN --mount=type=secret,id={name}"
                )
        return args

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        forms = [key for key in ("uri", "dockerfile", "base") if getattr(self, key) is not None]
        if len(forms) != 1:
            raise ValueError("give exactly one of 'dockerfile', 'base' and 'uri'")
        if self.dockerfile is None and (self.context is not None or self.build_args):
            raise ValueError("'context' and 'build_args' go with 'dockerfile'. Remove them")
        if self.uri is not None and self.repository is not None:
            raise ValueError("'repository' is for an image that is built. Remove it")
        return self

    @model_serializer(mode="wrap")
    def _as_written(self, dump: SerializerFunctionWrapHandler) -> Any:
        """Dump a bare URI as text, since a stored spec is checked again as plain values."""
        return self.uri or dump(self)


ImageField = Annotated[Image, BeforeValidator(shorthand("uri"))]


def _why_not_a_name(text: str) -> str:
    if re.search(r"@[^/]*/", text):
        return "the name holds a login, and a spec is stored. Remove it, and use `docker login`"
    if re.search(r"(docker|container)file", text, re.IGNORECASE):
        return f"{text!r} is not an image's name. To build it, write {{dockerfile: {text}}}"
    if "://" in text:
        return f"{text!r} is a URL. Leave out '{text.partition('://')[0]}://'"
    return (
        f"{text!r} is not an image's name. Write it like host/team/name:tag, "
        "in lower case up to the tag"
    )
