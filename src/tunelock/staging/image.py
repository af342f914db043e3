"""The step that resolves or builds the job's image, and reads its requirements."""

from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING

from tunelock.backends.base import UNBUILT_IMAGE, Backend
from tunelock.errors import InputError, TransientError
from tunelock.hashing import digest_value
from tunelock.runs import events
from tunelock.runs.context import Context
from tunelock.spec.image import STOCK, Image, ImageName
from tunelock.staging.step import Step
from tunelock.store import paths
from tunelock.store.records import Record, read_record

if TYPE_CHECKING:
    from tunelock.images.builder import Builder
    from tunelock.images.context import BuildContext


def declared_requirements(context: Context) -> Record | None:
    """Return the content of the spec's requirements file, or None if it lists nothing."""
    if context.spec.requirements is None:
        return None
    from tunelock.source.requirements import read_requirements

    requirements = read_requirements(context.path(context.spec.requirements))
    return asdict(requirements) if requirements.text else None


class ImageStep(Step):
    """Gives a `StagedImage`. `images` is imported late, since the stock image does not use it."""

    name = "image"

    def inputs(self) -> object:
        if self._image.uri == STOCK:
            return self._resolved[0] if self._requirements else None
        if not self.context.backend.runs_images:
            raise InputError(
                f"image: the {self.context.target.backend} backend cannot run images.",
                f"Give the target '{self.spec.target}' its own 'image: stock'.",
            )
        result, build_context = self._resolved
        train = self.spec.train
        if "requirements" in result and train.method == "script" and train.entry is None:
            raise InputError(
                "requirements: nothing is installed in an image that runs as it is.",
                "Put them in the image, or give 'train.entry'.",
            )
        if build_context is None:
            return result
        # Asking for the backend's repository would create it, so its place stands for it.
        return [result, build_context.tag, self._image.repository or self.context.backend.place()]

    def compute(self) -> Record:
        result, build_context = self._resolved
        if build_context is None:
            return result
        from tunelock.images.builder import UNPUSHED
        from tunelock.source.exclusions import SECRET

        backend = self.context.backend
        has_own = type(backend).image_repository is not Backend.image_repository
        if not (self._image.repository or has_own or self._is_local):
            raise self._no_repository()
        if secrets := [
            name for name, why in build_context.bundle.left_out.items() if why == SECRET
        ]:
            events.warn(f"Left out of the image, since they look secret: {', '.join(secrets)}.")
        for text in build_context.bundle.notes:
            events.warn(text)
        if self.is_dry:
            self._builder.check_can_build(build_context, self.spec.secrets, events.warn)
            return self.unbuilt()
        repository = self._image.repository or backend.image_repository()
        if repository is None and not self._is_local:
            raise self._no_repository()
        place = ImageName.parse(repository) if repository else UNPUSHED
        return {
            **result,
            "image": str(self._builder.find_or_build(build_context, place, self.spec.secrets)),
        }

    def is_valid(self, value: Record) -> bool:
        is_built = self._image.uri is None
        return not (is_built and self._builder.is_gone(ImageName.parse(value["image"])))

    def unbuilt(self) -> Record:
        """Return the result, with a stand-in name for an image that is still to be built."""
        result, build_context = self._resolved
        if build_context is None:
            return result
        repository = self._image.repository
        return {
            **result,
            "image": f"{repository}:{build_context.tag}" if repository else UNBUILT_IMAGE,
        }

    def _no_repository(self) -> InputError:
        return InputError(
            f"image: the {self.context.target.backend} backend has no repository for a built "
            "image.",
            "Name one that it can pull from, as 'image.repository'.",
        )

    @property
    def _image(self) -> Image:
        return self.context.target.image or self.spec.image

    @property
    def _is_local(self) -> bool:
        return self.context.target.backend == "local"

    @cached_property
    def _requirements(self) -> Record | None:
        return declared_requirements(self.context)

    @cached_property
    def _builder(self) -> "Builder":
        from tunelock.images.builder import Builder

        return Builder(self.context.backend, events.note)

    @cached_property
    def _resolved(self) -> "tuple[Record, BuildContext | None]":
        """The result as far as it is known without building, and the build context if any."""
        image, at_start, build_context = self._image, self._requirements, None
        declared: Record = {"requirements": at_start} if at_start else {}
        result: Record = {"declared": declared}
        if image.dockerfile is not None:
            build_context = self._read_context(image.dockerfile)
            declared["image"] = build_context.tag
        elif image.base is not None:
            base = self._pinned(self._stock() if image.base == STOCK else image.base)
            build_context, at_start = self._generate_context(base)
            # The build's tag is not keyed, since it also covers versions that tunelock chooses.
            declared["image"] = f"built on {STOCK if image.base == STOCK else base}"
        elif image.uri not in (None, STOCK):
            result["image"] = declared["image"] = self._pinned(str(image.uri))
        return {**result, **({"requirements": at_start} if at_start else {})}, build_context

    def _read_context(self, dockerfile: str) -> "BuildContext":
        from tunelock.images.context import read_context

        context, image = self.context, self._image
        file = context.path(dockerfile)
        folder = file.parent if image.context is None else context.path(image.context)
        return read_context(file, folder, image.build_args, [context.file] if context.file else [])

    def _generate_context(self, base: str) -> "tuple[BuildContext, Record | None]":
        from tunelock.images.generated import generate_context, split_requirements
        from tunelock.source.libraries import optional_libraries
        from tunelock.source.requirements import Requirements

        train = self.spec.train
        baked, own = split_requirements(Requirements(**self._requirements or {"text": ""}))
        build_context = generate_context(
            base,
            baked,
            is_recipe=train.method != "script",
            optional=optional_libraries(dict(train)),
        )
        return build_context, asdict(own) if own else None

    def _stock(self) -> str:
        stock = self.context.backend.stock_image()
        if stock is None:
            raise InputError(
                f"image.base: on the {self.context.target.backend} backend, 'stock' is the "
                "machine's own Python and no image.",
                "Name a base, like python:3.12-slim.",
            )
        return stock

    def _pinned(self, text: str) -> str:
        """Return an image's name with its digest, or with its tag if that cannot be resolved."""
        name = ImageName.parse(text)
        # This machine's engine may hold an image of that name which no other place can run.
        reference = f"image {name}{' here' if self._is_local else ''}"
        # A failed look-up is pinned too, or a later successful one would retrain the run.
        pinned, _, why = self.context.pin(
            reference, lambda: self._resolve(text, reference)
        ).partition(" ")
        if why:
            events.warn(
                f"{name} is used by its tag, which may move without retraining: {why} "
                "Run with --refresh to pin it.",
                is_unchecked=True,
            )
        return pinned

    def _resolve(self, text: str, reference: str) -> str:
        """Look up an image's digest. If that fails, return its tag, a space and the reason."""
        name, why = ImageName.parse(text), None
        try:
            if found := name.has_registry and self._builder.look_up(name):
                return str(name.at(name.digest or found.digest))
        except (InputError, TransientError) as error:
            why = str(error)
        is_built_on = self._image.base is not None
        if (self._is_local or is_built_on) and (held := self._builder.local_image_id(text)):
            return f"{text} {why or 'no registry has it.'}" if is_built_on else held
        if why is None:
            raise InputError(f"image: {name} does not exist.", "Check its name and its tag.")
        # If --refresh gets no answer, the old pin stays, since dropping it would retrain.
        before = read_record(self.store, paths.pin(self.spec.name, digest_value(reference)[:32]))
        if before and " " not in before["pinned"]:
            events.warn(f"{name} stays pinned as it was: {why}")
            return str(before["pinned"])
        return str(name) if name.digest else f"{name} {why}"
