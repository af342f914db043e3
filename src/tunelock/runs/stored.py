"""The typed forms of what the store holds of an attempt: its claim and its job's result.

The job reads and writes the same records as plain JSON, since it has no pydantic.
"""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tunelock.backends.pricing import Price
from tunelock.errors import DamagedError
from tunelock.job.description import Job
from tunelock.job.diagnosis import Diagnosis
from tunelock.store.records import Record


class InvalidRecordError(DamagedError, ValueError):
    """A record has a value of the wrong type."""


class StoredValue(BaseModel):
    """A frozen value that gives back exactly the JSON that it was made from.

    Unknown keys are kept and defaults are not written, since these records are hashed into keys
    and other versions of tunelock read them. A value with no key at all is false.
    """

    # A command builds the validators of only those records that it reads.
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    @classmethod
    def from_json(cls, record: Record, where: str = "A stored record") -> Self:
        try:
            return cls.model_validate(record)
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise InvalidRecordError(
                f"{where} has no valid '{key}'.", "Restore it from a backup, or delete it."
            ) from None

    def to_json(self) -> Record:
        return self.model_dump(exclude_unset=True, by_alias=True)

    def __bool__(self) -> bool:
        return bool(self.model_fields_set)


class Claim(StoredValue):
    """Fixes an attempt's job and where it runs. Whoever creates it first has the attempt."""

    job_json: Record = Field(alias="job")
    place: Record
    """What `backend_at` needs to reach the job from any machine."""
    replaces: int | None = None
    """The lost attempt that this one replaces."""
    price_json: Record | None = Field(default=None, alias="price")
    budget: float | None = None
    """The budget, in US dollars, under which it was claimed."""
    sweep: str | None = None
    """The sweep that shares this budget."""
    claimed_at: float = 0

    @property
    def job(self) -> Job:
        return Job.from_json(self.job_json)

    @property
    def backend_name(self) -> str:
        return str(self.place["backend"])

    @property
    def price(self) -> Price | None:
        """The price of the job's machine, or None if the target bills nothing."""
        return Price.from_json(self.price_json) if self.price_json else None


class TimelineEvent(StoredValue):
    at: float
    event: str


class JobResult(StoredValue):
    """What is known of a job: its progress while it runs, and then how it ended."""

    phase: str | None = None
    step: int | None = None
    total: int | None = None
    loss: float | None = None
    seconds_left: int | None = None
    first_step: int | None = None
    seconds_per_step: float | None = None
    restarts: int = 0
    timeline: list[TimelineEvent] = []
    warnings: list[str] = []
    lines: int = 0
    """How many lines the program has printed."""
    last_lines: list[str] = []

    status: str | None = None
    """`succeeded`, `failed` or `stopped`. None unless the job has written a result."""
    ended_at: float | None = None
    metrics: dict[str, Any] = {}
    versions: dict[str, Any] = {}
    """Those of Python and the packages in the job's environment."""
    reason: str | None = None
    diagnosis: Diagnosis | None = None
    damaged: str | None = None
    """The stored tree that failed its checksums, if that is why the job failed."""
    timed_out: bool = False
    """Whether the platform's time limit ended the job, and not a budget's or the spec's."""
    withdrawn: bool = False
    """Whether the attempt was ended before it became a job."""

    @property
    def cause(self) -> str:
        return self.diagnosis.cause if self.diagnosis else "unknown"
