"""Reads a training's follow-up: the generation job that runs inside the training's own job."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

from tunelock.backends.base import JobStatus
from tunelock.runs.attempts import Attempt, Attempts
from tunelock.runs.stored import Claim
from tunelock.store import paths
from tunelock.store.records import Record, peek_record


class FollowUp(Attempts):
    """An evaluation with one attempt, which begins once its training has succeeded.

    Its claim follows from the training's. It has no job, log or bill of its own on the platform.
    """

    def __init__(self, training: Attempts, claim: Claim) -> None:
        job = claim.job.follow_up_job
        assert job is not None
        super().__init__(training.store, job.work)
        self.training = training
        self.training_number = claim.job.attempt
        self._claim = Claim(job=job.to_json(), place=claim.place, claimed_at=claim.claimed_at)

    @classmethod
    def of(cls, training: Attempts, number: int | None = None) -> Self | None:
        """Return the follow-up of an attempt, by default the last, if it has begun."""
        number = number or training.count()
        claim = training.find_claim(number) if number else None
        ended = training.recorded(claim) if claim and claim.job.follow_up else None
        return cls(training, ended.claim) if ended and ended.state == "succeeded" else None

    def names(self) -> dict[str, str]:
        """Return its names for the answers that it generates, by key."""
        record = peek_record(self.store, paths.follow_up_keys(self.work))
        return record["keys"] if record else {}

    def count(self) -> int:
        return 1

    def find_claim(self, number: int) -> Claim | None:
        return self._claim if number == 1 else None

    def inspect(self, number: int) -> Attempt:
        attempt = super().inspect(number)
        if attempt.state == "claimed":
            # The platform has forgotten the training's job, and a follow-up is never submitted.
            return self._without_result(attempt.claim, JobStatus("ended"))
        return replace(attempt, status=attempt.status and replace(attempt.status, facts={}))

    def stop_record(self, number: int) -> Record | None:
        # A cancel may have come in the training's last moment.
        return super().stop_record(number) or self.training.stop_record(self.training_number)

    def log(self, number: int) -> Iterator[str]:
        return self.training.log(self.training_number)
