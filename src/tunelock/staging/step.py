"""The base of every cached step: a content key, a JSON result in the store, and a check of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from tunelock.hashing import digest_value
from tunelock.runs.context import Context
from tunelock.runs.report import StepState
from tunelock.store import paths
from tunelock.store.records import Record, peek_record, write_record


@dataclass(frozen=True)
class StepValue:
    state: StepState
    value: Record


SKIPPED = StepValue("skipped", {})
PENDING = StepValue("pending", {})
"""The step has work left: it was only looked up, or its job is still running."""


class Step(ABC):
    """A piece of preparation whose result is stored under a hash of its inputs."""

    name: ClassVar[str]

    def __init__(self, context: Context) -> None:
        self.context = context
        self.spec = context.spec
        self.store = context.store

    @abstractmethod
    def inputs(self) -> object:
        """Return, as JSON, all that the result depends on. None means that there is no work."""

    @abstractmethod
    def compute(self) -> Record | None:
        """Do the work, which may happen twice or in two processes at once.

        Return None if it has started a job that the caller does not wait for.
        """

    @abstractmethod
    def is_valid(self, value: Record) -> bool:
        """Return whether the files that an earlier result points to are still there."""

    @property
    def is_dry(self) -> bool:
        """Whether this is `plan`, so that the step must change nothing outside its store."""
        return self.context.overlay is not None

    @cached_property
    def key(self) -> str | None:
        inputs = self.inputs()
        return None if inputs is None else self.key_of(inputs)

    def key_of(self, inputs: object) -> str:
        return digest_value([self.name, inputs])

    def stored_result(self, key: str) -> Record | None:
        """Return the result that is stored under a key, if it is valid."""
        value = peek_record(self.store, paths.step_result(self.name, key))
        return value if value is not None and self.is_valid(value) else None

    def cached(self) -> StepValue:
        """Return the stored result if it is valid, and `PENDING` otherwise. This writes nothing."""
        if self.key is None:
            return SKIPPED
        value = self.stored_result(self.key)
        return PENDING if value is None else StepValue("cached", value)

    def run(self) -> StepValue:
        """Return the stored result, or compute and store it."""
        if (found := self.cached()) is not PENDING:
            return found
        assert self.key is not None
        self.context.remember_store()
        value = self.compute()
        if value is None:
            return PENDING
        write_record(self.store, paths.step_result(self.name, self.key), value)
        return StepValue("ran", value)
