"""Describes a job's Python and packages, as far as they are known before it starts."""

import platform
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from importlib import metadata

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tunelock.backends.base import UNBUILT_IMAGE
from tunelock.errors import TunelockError
from tunelock.images.builder import Builder
from tunelock.images.contents import Contents, read_contents
from tunelock.images.registry import Description
from tunelock.job.description import Job
from tunelock.runs import events
from tunelock.runs.context import Context
from tunelock.runs.staged import Staged
from tunelock.source.libraries import (
    optional_libraries,
    reward_libraries,
    rewards_of,
    with_training_libraries,
)
from tunelock.spec.image import STOCK, ImageName

INSTALL_TRAINING = "Install the 'train' extra: in a clone, `pip install '.[train]'`."


def parse_requirements(lines: Iterable[str]) -> Iterator[Requirement]:
    """Yield the lines that name a package, under its canonical name and less pip's options."""
    for line in lines:
        with suppress(InvalidRequirement):
            requirement = Requirement(re.split(r" --(?=[a-z])", line)[0])
            requirement.name = canonicalize_name(requirement.name)
            yield requirement


class Environment:
    """The image or the Python that a job gets, and the requirements that it adds."""

    def __init__(self, context: Context, staged: Staged, job: Job) -> None:
        self.context = context
        self.job = job
        self.image = context.target.image or context.spec.image
        self._declared = staged.image.declared
        self.builder = Builder(context.backend, events.note)

    @cached_property
    def name(self) -> ImageName | None:
        """The image or its base, as written. None for a Dockerfile and a machine's own Python."""
        text = self.image.uri or self.image.base
        if text == STOCK:
            text = self.context.backend.stock_image()
        return ImageName.parse(text) if text else None

    @property
    def is_named_image(self) -> bool:
        """Whether the user has named an image or a base."""
        return (self.image.uri or self.image.base) not in (None, STOCK)

    @property
    def is_own_python(self) -> bool:
        """Whether the job runs in its machine's own Python, with no image."""
        return self.image.uri == STOCK and self.name is None

    @property
    def is_this_python(self) -> bool:
        """Whether that is the Python in which tunelock itself runs."""
        return self.is_own_python and self.context.backend.has_training_libraries

    @property
    def place(self) -> str:
        """The environment's name in a message."""
        if self.is_own_python:
            return "this machine" if self.is_this_python else "the node"
        return f"the image {self.name}" if self.name else "the image of your Dockerfile"

    @cached_property
    def pinned(self) -> ImageName | None:
        """A named image or base by its digest, if its registry gave one."""
        text = self._declared.get("image", "").removeprefix("built on ")
        with suppress(ValueError):
            name = ImageName.parse(text)
            return name if name.digest and name.has_registry else None
        return None

    @cached_property
    def description(self) -> Description | None:
        with suppress(TunelockError):
            return self.builder.describe(self.pinned) if self.pinned else None
        return None

    @cached_property
    def contents(self) -> Contents:
        if self.is_this_python:
            found = {"python": platform.python_version()}
            with suppress(metadata.PackageNotFoundError):
                found["torch"] = metadata.version("torch").partition("+")[0]
            return Contents(found)
        if self.name is None:
            return Contents()
        return read_contents(self.name, self.description.settings if self.description else {})

    @property
    def pulled(self) -> ImageName | None:
        """The user's image that the platform will pull, if it has a name yet."""
        image = self.job.image
        with suppress(ValueError):
            return ImageName.parse(image) if image and image != UNBUILT_IMAGE else None
        return None

    @cached_property
    def installed(self) -> list[str]:
        """The lines that pip gets, while the image is built or when the job starts."""
        if self.image.base is None:
            return list((self.job.requirements or {}).get("text", "").splitlines())
        text = self._declared.get("requirements", {}).get("text", "")
        if self.job.is_recipe:
            text = with_training_libraries(text)
        added = list(optional_libraries(self.job.config))
        added += reward_libraries(rewards_of(self.job), text, pinned=True)
        return [*text.splitlines(), *added]

    @cached_property
    def requirements(self) -> list[Requirement]:
        return list(filter(self._applies, parse_requirements(self.installed)))

    @cached_property
    def constraints(self) -> list[Requirement]:
        text = self._declared.get("requirements", {}).get("constraints", "")
        return list(filter(self._applies, parse_requirements(text.splitlines())))

    def _applies(self, requirement: Requirement) -> bool:
        """Evaluate a requirement's marker for the job. One that cannot be decided is false."""
        marker, python = requirement.marker, self.contents.versions.get("python")
        if marker is None or self.is_this_python:
            return marker is None or marker.evaluate()
        known = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64"}
        if python:
            known["python_version"] = ".".join(python.split(".")[:2])
            known["python_full_version"] = python
        return (bool(python) or "python" not in str(marker)) and marker.evaluate(known)
