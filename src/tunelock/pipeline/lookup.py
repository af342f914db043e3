"""Finds out how far a run is. Nothing here writes to the store or starts a job."""

from dataclasses import dataclass

from tunelock.pipeline.download import DownloadStep
from tunelock.pipeline.evaluate import step_for_attempt
from tunelock.pipeline.export import cached_exports
from tunelock.pipeline.publish import PublishStep, publishes
from tunelock.pipeline.results import TrainingRun
from tunelock.runs.attempts import Attempt
from tunelock.staging.step import PENDING, SKIPPED, StepValue


@dataclass(frozen=True)
class RunState:
    """The training's newest attempt, and what the store has of the steps after it."""

    latest: Attempt | None
    download: StepValue = PENDING
    evaluation: StepValue = PENDING
    exports: StepValue = PENDING
    publication: StepValue = PENDING

    @property
    def is_finished(self) -> bool:
        return PENDING not in (self.download, self.evaluation, self.exports, self.publication)


def lookup(training: TrainingRun, *, asks_platform: bool = True) -> RunState:
    """Return how far a run is. Without `asks_platform`, a job with no result is not looked at."""
    context, attempts = training.context, training.controller.attempts
    latest = attempts.latest() if asks_platform else attempts.latest_recorded()
    if latest is None or latest.state != "succeeded":
        return RunState(latest)
    download = DownloadStep(context, training.run, latest.job).cached()
    # The verdict is made from the store, so it may be known without the download.
    evaluation = step_for_attempt(training, latest).cached()
    if evaluation is PENDING:
        return RunState(latest, download)
    if not evaluation.value.get("passed", True):
        return RunState(latest, download, evaluation, SKIPPED, SKIPPED)
    if (exports := cached_exports(training, latest)) is PENDING:
        return RunState(latest, download, evaluation)
    is_published = publishes(context) and exports.value.get("passed", True)
    publication = PublishStep(training).cached() if is_published else SKIPPED
    return RunState(latest, download, evaluation, exports, publication)
