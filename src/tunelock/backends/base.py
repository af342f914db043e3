"""The interface of a backend: six methods that start, follow and stop a job on one platform.

CONTRIBUTING.md is the guide. A backend can import every type of the interface from here.
"""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, Literal, Self

from tunelock.backends.optional import UNBUILT_IMAGE, Checks, Hardware, Images, Machines, Pricing
from tunelock.backends.options import claimed_options
from tunelock.backends.pricing import Price
from tunelock.errors import InputError
from tunelock.findings import Finding
from tunelock.job.description import Job
from tunelock.job.runtime import ARCHIVE
from tunelock.spec.fields import Section
from tunelock.store import open_store
from tunelock.store.trees import get_files, require_manifest

__all__ = [
    "UNBUILT_IMAGE",
    "Backend",
    "Ending",
    "Finding",
    "Hardware",
    "Job",
    "JobStatus",
    "Price",
    "Section",
    "read_runtime",
]

Ending = Literal["completed", "lost", "failed", "cancelled"]


@dataclass(frozen=True)
class JobStatus:
    """A job's status on its platform. `ended` never means success: only a stored result does."""

    state: Literal["queued", "running", "ended"]
    """Whether the job waits for a machine, runs, or has ended."""
    reason: str | None = None
    """The platform's explanation of a bad end."""
    ending: Ending | None = None
    """How the job ended, if the platform knows. Only a `lost` job is replaced automatically."""
    detail: str | None = None
    """The platform's own name for the job's state. Each change is shown to the user."""
    facts: dict[str, Any] = field(default_factory=dict)
    """JSON to show: `link`, `machine`, `billable_seconds`, `artifacts` and the like."""
    timed_out: bool = False
    """Whether the platform ended the job at its time limit."""
    overdue: str | None = None
    """Why a queued job should wait no longer. It is then stopped. A backend with `fallbacks` has it
    replaced like a lost one, and on any other it has failed."""


class Backend(Images, Machines, Pricing, Checks, ABC):
    """A platform that runs jobs.

    A subclass sets `name` and `Options`, and writes the six abstract methods. All else has a
    default, here and in the four optional parts that it inherits: `Images`, `Machines`, `Pricing`
    and `Checks`. Any call raises `TransientError` if the platform cannot be reached. Only `submit`,
    `cancel`, `clean_up`, `make_store` and `image_repository` may change anything.
    """

    name: ClassVar[str]
    """The name under which the backend is registered, and by which a target chooses it."""
    Options: ClassVar[type[Section]] = Section
    """The keys that a target may give the backend. Their validated values are `self.options`."""

    @abstractmethod
    def render(self, job: Job) -> dict[str, Any]:
        """Return the request that `submit` would send, without secrets and without side effects."""

    @abstractmethod
    def submit(self, job: Job, secrets: Mapping[str, str]) -> None:
        """Start the job, unless one of its name has ever been started.

        `BusyError` means that there is no room yet, and `InputError` that there never will be.
        After a `NoQuotaError`, a replacement goes on to the next fallback.
        """

    @abstractmethod
    def find(self, name: str) -> str | None:
        """Return the platform's id of the job with this name, or None if there is none."""

    @abstractmethod
    def status(self, job_id: str) -> JobStatus:
        """Return a job's status. Once it has ended, none of its processes is left."""

    @abstractmethod
    def logs(self, job_id: str, cursor: Any = None) -> tuple[list[str], Any]:
        """Return a page of lines after `cursor`, which may be empty, and the next cursor."""

    @abstractmethod
    def cancel(self, job_id: str) -> None:
        """Ask a job to stop. Asking twice, or after its end, is no error."""

    # Making a backend from a target, and making it again from a job's claim.

    claimed_place: Mapping[str, Any] = MappingProxyType({})
    """The `place` from which the default `at` has rebuilt this backend. Empty for a target's."""

    def __init__(self, options: Any = None) -> None:
        """Keep the target's validated `Options` as `self.options`, if they are given."""
        if options is not None:
            self.options = options

    @classmethod
    def configured(cls, options: Any) -> Self:
        """Build the backend from a target's `Options`, with no network call."""
        return cls(options)

    def place(self) -> dict[str, Any]:
        """Return JSON, without secrets, from which `at` rebuilds the backend on any machine.

        It is stored in each claim, and has the backend's name under the key `backend`.
        """
        return {"backend": self.name, "options": self.options.model_dump(mode="json")}

    @classmethod
    def at(cls, place: Mapping[str, Any]) -> Self:
        """Rebuild a backend from what its `place` returned."""
        backend = cls(claimed_options(cls.Options, place["options"]))
        backend.claimed_place = place
        return backend

    def origins(self) -> list[str]:
        """Return one line for each setting that was looked up, with where it came from."""
        return []

    # The store.

    aws_profile: str | None = None
    """The profile under which this machine reaches the store and the user's buckets."""

    def default_store(self) -> str:
        """Return the store of a target that names none."""
        raise InputError("This backend has no default store.", "Give the target a 'store'.")

    def make_store(self) -> None:
        """Create the default store, if it is absent and does not appear by being written to."""

    # Following and ending jobs.

    poll_seconds: float = 10
    """How long to wait between two calls of `status`."""
    sweep_poll_seconds: ClassVar[float] = 0.5
    """The least time between a paid sweep's polls, over all its jobs, for the rate limit's sake."""
    replays_logs: ClassVar[bool] = False
    """Whether each page of a log costs a replay of all of it, which may be cut short unnoticed."""
    keeps_logs_on_disk: ClassVar[bool] = False
    """Whether logs take up the user's own disk. If so, the backend has `remove_log`."""
    stops_on_interrupt: ClassVar[bool] = False
    """Whether Ctrl-C stops the job, or leaves it running."""
    kills_on_cancel: ClassVar[bool] = False
    """Whether `cancel` kills at once. If so, a job first gets time to obey its stop record."""
    continuations: int = 0
    """How many jobs may follow ones that saved new progress and then reached the time limit.

    They do not use up `max_attempts`.
    """

    def live_jobs(self) -> list[str]:
        """Return the names of tunelock's jobs here that have not ended, whoever started them."""
        return []

    def remove_log(self, job_id: str, size: int) -> None:
        """Empty an ended job's log if it has exactly `size` bytes, which the store also has."""

    def clean_up(self, job: Job) -> None:
        """Remove what was made for a job that has ended, such as its secrets."""


def read_runtime(job: Job) -> bytes:
    """Return the job's verified `runtime.zip`, for a backend that carries it to the machine."""
    store = open_store(job.store)
    with tempfile.TemporaryDirectory() as folder:
        get_files(store, job.runtime, require_manifest(store, job.runtime), Path(folder))
        return Path(folder, ARCHIVE).read_bytes()
