"""Publishes a run whose spec has a `publish` section."""

from functools import cached_property
from typing import TYPE_CHECKING

from tunelock.pipeline.evaluating.models import finished_attempt
from tunelock.pipeline.export import export_steps
from tunelock.pipeline.results import TrainingRun
from tunelock.runs.context import Context
from tunelock.staging.step import Step
from tunelock.store.records import Record

if TYPE_CHECKING:
    from tunelock.publishing.release import Release


class PublishStep(Step):
    """Publishes a run whose passing verdict is stored. Its result has `url`.

    Publishing is imported late, since most specs have none.
    """

    name = "publish"

    def __init__(self, training: TrainingRun) -> None:
        super().__init__(training.context)
        assert self.spec.publish is not None
        self._options = self.spec.publish
        self._training = training

    @cached_property
    def _release(self) -> "Release":
        from tunelock.publishing.release import Release

        run = self._training.run
        steps = export_steps(self._training, finished_attempt(run))
        return Release(run, self._options, [step.export_of(step.run()) for step in steps])

    def inputs(self) -> object:
        return [self._options.model_dump(), str(self.context.folder), self._release.digests]

    def compute(self) -> Record:
        from tunelock.publishing.publish import publish_release

        return publish_release(self._release, self._options, self.context.folder).model_dump()

    def is_valid(self, value: Record) -> bool:
        """Check the destination each time, since another run may have been published there."""
        from tunelock.publishing.publish import is_published

        return is_published(self._release, self._options, self.context.folder)


def publishes(context: Context) -> bool:
    """Return whether a run that passes is published. A sweep's runs would replace each other."""
    return context.spec.publish is not None and not context.is_in_sweep


def publish_model(training: TrainingRun) -> str | None:
    """Publish a run that has passed its gate, and return where it is."""
    url: str | None = PublishStep(training).run().value.get("url")
    return url
