"""The typed values that the pipeline's steps take and return."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tunelock.evaluation.verdict import Verdict
from tunelock.job.description import Job
from tunelock.pipeline.job_controller import JobController, Submission
from tunelock.runs import events
from tunelock.runs.attempts import Attempt
from tunelock.runs.context import Context
from tunelock.runs.exports import Export
from tunelock.runs.registration import Registration
from tunelock.runs.report import StepName, StepState
from tunelock.runs.run import Run
from tunelock.runs.staged import Staged
from tunelock.store.records import Record


class IdentifiedRun:
    """The run that a command's staged inputs make, and the job that describes its environment."""

    def __init__(self, context: Context, run: Run, staged: Staged, job: Job) -> None:
        self.context = context
        self.run = run
        self.staged = staged
        self.job = job


class TrainingRun(IdentifiedRun):
    """A run that trains. Its controller outlives a task's retry, so that starts no new job."""

    def __init__(
        self, registration: Registration, staged: Staged, job: Job, controller: JobController
    ) -> None:
        super().__init__(registration.context, registration.run, staged, job)
        self.registration = registration
        self.controller = controller


@dataclass(frozen=True)
class StepResult:
    step: ClassVar[StepName]
    state: StepState
    """`pending` if the step has work left, so that no later step can run yet."""

    def announce(self, detail: str = "") -> None:
        """Tell listeners that the step has ended."""
        if self.state != "pending":
            events.emit(events.StepChanged(self.step, self.state, detail))


@dataclass(frozen=True)
class CheckedTarget(StepResult):
    """What the image, the source and the data each start from."""

    context: Context
    processes: int = 1
    """What `processes: auto` means on the target."""
    stored: Staged | None = None
    """The inputs of a named run, or those that were published with a lock."""
    cached_only: bool = False
    """Whether the steps do no work, and return a pending result unless the store has it."""

    @property
    def allows_branches(self) -> bool:
        """Whether the three steps may run side by side. A teacher is paid only after the others."""
        data, until = self.context.spec.data, self.context.options.until
        return not (self.cached_only or until in ("image", "source") or (data and data.teacher))


@dataclass(frozen=True)
class Image(StepResult):
    step = "image"
    staged: Staged


@dataclass(frozen=True)
class Source(StepResult):
    step = "source"
    staged: Staged
    listing: Record | None = None
    """With `--until source`: the shipped `files`, their `archive`, and what was `left_out`."""


@dataclass(frozen=True)
class Prefetched(StepResult):
    """The rows, the inputs and the model. Their step, `data`, ends once they are checked."""

    target: CheckedTarget
    staged: Staged


@dataclass(frozen=True)
class Data(StepResult):
    step = "data"
    staged: Staged
    """All of the run's inputs, the image and the source included."""


@dataclass(frozen=True)
class Submitted(StepResult):
    step = "submit"
    training: TrainingRun
    submission: Submission


@dataclass(frozen=True)
class Trained(StepResult):
    step = "wait"
    training: TrainingRun
    submission: Submission
    """That of the last attempt. It differs from the first if a lost machine was replaced."""
    attempt: Attempt | None
    """The attempt that succeeded. None while a replacement runs that nobody waits for."""


@dataclass(frozen=True)
class Output(StepResult):
    step = "download"
    trained: Trained
    """It has a later attempt if the first output was found damaged."""
    folder: Path | None = None
    left_in_store: tuple[str, ...] = ()
    reproduced: bool | None = None


@dataclass(frozen=True)
class Evaluation(StepResult):
    step = "evaluate"
    verdict: Verdict | None


@dataclass(frozen=True)
class Exported(StepResult):
    """Like a publication, it follows the last of the steps that a report and `--until` name."""

    exports: tuple[Export, ...]
