"""Reads the state of a training's or an evaluation's attempts from the store and the backend."""

import itertools
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from tunelock.backends import backend_at
from tunelock.backends.base import Backend, JobStatus
from tunelock.errors import DamagedError, ElsewhereError, TransientError
from tunelock.hashing import digest_value
from tunelock.job.description import Job
from tunelock.job.diagnosis import diagnose
from tunelock.job.failures import OUT_OF_TOKENS
from tunelock.job.stopping import OUT_OF_BUDGET, STORE_REFUSED, out_of_budget
from tunelock.runs.secrets import can_mask, masker_for
from tunelock.runs.stored import Claim, JobResult
from tunelock.store import Store, paths
from tunelock.store.records import Record, create_record, peek_record, read_record, write_record
from tunelock.store.streams import Stream

State = Literal["claimed", "queued", "running", "succeeded", "failed", "cancelled", "lost"]

_TAIL_LINES = 500
_MOST_REPLAYS = 4
_SILENT_END = "the job ended without a result"
_WITHHELD = (
    "the image failed. Its reason is left out, since its secrets are not set here to mask it"
)
_LAUNCH_LINES = ("[tunelock] Started", "[tunelock] Restarted")


@dataclass(frozen=True)
class Attempt:
    """One platform job. The state `claimed` means that it has a name but was not submitted yet."""

    claim: Claim
    state: State
    result: JobResult = field(default_factory=JobResult)
    """Once it has ended: the job's result, or what is known in place of one."""
    status: JobStatus | None = None
    """What the platform said, if it had to be asked."""

    @property
    def job(self) -> Job:
        return self.claim.job

    @property
    def number(self) -> int:
        return self.job.attempt

    @property
    def backend(self) -> Backend:
        return backend_at(self.claim.place)

    @property
    def is_live(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def awaits_collection(self) -> bool:
        """Whether an image without the runner has completed, and its output is not yet stored."""
        return self.is_live and self.status is not None and self.status.state == "ended"

    @property
    def is_overdue(self) -> bool:
        """Whether it has waited too long for a machine, and is to be stopped."""
        return self.status is not None and self.status.overdue is not None

    @property
    def ran_out_of_budget(self) -> bool:
        """Whether it has used up what a budget gave it: its time, or its judge's tokens."""
        return self.state == "failed" and self.result.reason in (OUT_OF_BUDGET, OUT_OF_TOKENS)

    @property
    def was_withdrawn(self) -> bool:
        """Whether it was ended before it became a job, by `Attempts.withdraw`."""
        return self.result.withdrawn

    @property
    def has_ended(self) -> bool:
        return not self.is_live and self.state != "claimed"


def job_status(backend: Backend, job_id: str, job: Job) -> JobStatus:
    """Return a job's status. An image with no runner may have put a secret in its failure."""
    status = backend.status(job_id)
    if job.has_runner or not job.secrets:
        return status
    if not can_mask(job) and status.reason and status.ending in (None, "failed"):
        facts = {name: fact for name, fact in status.facts.items() if name != "failure_reason"}
        return replace(status, reason=status.reason if status.timed_out else _WITHHELD, facts=facts)
    mask = masker_for(job).value
    return replace(status, reason=mask(status.reason), facts=mask(status.facts))


class Attempts:
    """The attempts at one piece of work: a run's training, or one of its evaluations.

    `work` is its prefix in the store. Nothing is cached, so each call sees the present state.
    """

    def __init__(self, store: Store, work: str) -> None:
        self.store = store
        self.work = work

    def count(self) -> int:
        """Return the number of the last claimed attempt, or 0."""
        names = self.store.children(paths.attempts(self.work))
        last = max((int(name) for name in names if name.isdecimal()), default=0)
        # A claimant that died while writing leaves a folder without a claim.
        while last and self.store.read(self.paths(last).claim) is None:
            last -= 1
        return last

    def paths(self, number: int) -> paths.Attempt:
        return paths.Attempt(self.work, number)

    def claim(self, number: int) -> Claim:
        if claim := self.find_claim(number):
            return claim
        raise DamagedError(f"{self.store.url}/{self.paths(number).claim} is missing.")

    def find_claim(self, number: int) -> Claim | None:
        path = self.paths(number).claim
        record = read_record(self.store, path, "job", "place")
        return Claim.from_json(record, f"{self.store.url}/{path}") if record else None

    def claims(self) -> list[Claim]:
        return [self.claim(number) for number in range(1, self.count() + 1)]

    def latest(self) -> Attempt | None:
        number = self.count()
        return self.inspect(number) if number else None

    def latest_recorded(self) -> Attempt | None:
        """Return the last attempt if the store knows its end, without asking the backend."""
        number = self.count()
        return self.recorded(self.claim(number)) if number else None

    def inspect(self, number: int) -> Attempt:
        """Return an attempt's state, and write nothing.

        A platform that cannot be reached raises an error. Its job is never taken for `lost`.
        """
        claim = self.claim(number)
        if recorded := self.recorded(claim):
            return recorded
        at, backend = self.paths(number), backend_at(claim.place)
        # Read before asking the backend: a job that starts in between must not look vanished.
        had_started = self.store.read(at.started) is not None
        job_id = backend.find(claim.job.name)
        if job_id is None and not had_started:
            return Attempt(claim, "claimed")
        status = job_status(backend, job_id, claim.job) if job_id else JobStatus("ended")
        if status.overdue and 0 < backend.fallbacks <= self._count_passed_over(claim):
            status = replace(status, overdue=None)
        if status.state != "ended":
            return Attempt(claim, status.state, status=status)
        # The result may have landed since the first look. NFS forgets that a file was absent only
        # when its folder is listed.
        if "://" not in self.store.url or self.store.url.startswith("ssh://"):
            self.store.children(at.result.rpartition("/")[0])
        return self.recorded(claim) or self._without_result(claim, status)

    def recorded(self, claim: Claim) -> Attempt | None:
        """Return the attempt if the store knows its end, without asking the backend."""
        at = self.paths(claim.job.attempt)
        ending = read_record(self.store, at.ending, "state")
        result = read_record(self.store, at.result, "status")
        is_final = result is not None and result["status"] != "stopped"
        if ending and (not is_final or ending.get("voids_result")):
            known = {**self._last_seen(at.number), **ending}
            return Attempt(claim, ending["state"], self._result(at.number, known))
        if result and is_final:
            return Attempt(claim, result["status"], self._result(at.number, result))
        if result and self.stop_record(at.number):
            return Attempt(claim, "cancelled", self._result(at.number, result))
        # A job that the platform stopped may yet be started again by it.
        return None

    def can_be_continued(self, attempt: Attempt) -> bool:
        """Return whether a job reached its time limit with progress that a next one can keep."""
        number, result = attempt.number, attempt.result
        if not result.timed_out:
            return False
        before = self.inspect(number - 1).result.step if attempt.claim.replaces else None
        # A program that starts anew each time would never finish.
        is_further = result.step is None or before is None or result.step > before
        return is_further and self.has_saved(number)

    def has_saved(self, number: int) -> bool:
        """Return whether an attempt has stored anything to resume from."""
        snapshots = map(self.paths(number).snapshots, ("checkpoint", "state"))
        return any(map(self.store.sizes, snapshots))

    def settle(self, attempt: Attempt) -> None:
        """Record the end of a job that left no result, since backends forget."""
        if attempt.has_ended and attempt.result.status is None:
            known = attempt.result.model_dump(include={"reason", "diagnosis"})
            known |= {"timed_out": True} if attempt.result.timed_out else {}
            ending = {"state": attempt.state, "ended_at": time.time(), **known}
            create_record(self.store, self.paths(attempt.number).ending, ending)

    def withdraw(self, number: int, reason: str) -> None:
        """End a claimed attempt that must not become a job. That frees its share of the budget."""
        ending = {"state": "lost", "withdrawn": True, "reason": reason, "ended_at": time.time()}
        create_record(self.store, self.paths(number).ending, ending)

    def abandon(self, attempt: Attempt) -> None:
        """Stop an overdue job. The record comes first, so that its end is no cancellation."""
        assert attempt.status is not None
        write_record(self.store, attempt.job.paths.abandoned, {"reason": attempt.status.overdue})
        if job_id := attempt.backend.find(attempt.job.name):
            attempt.backend.cancel(job_id)

    def pass_over(self, attempt: Attempt, reason: str, advice: str) -> Attempt:
        """End a replacement whose machine the account may not have, as one with no capacity."""
        diagnosis = {"cause": "capacity", "retry": True, "evidence": [reason], "advice": advice}
        ending = {"state": "lost", "passed_over": True, "reason": reason, "diagnosis": diagnosis}
        create_record(self.store, attempt.job.paths.ending, {**ending, "ended_at": time.time()})
        return self.inspect(attempt.number)

    def _count_passed_over(self, claim: Claim) -> int:
        """Return how many different machines were passed over on the way to an attempt."""
        places = set()
        while claim.replaces:
            claim = self.claim(claim.replaces)
            if (read_record(self.store, claim.job.paths.ending) or {}).get("passed_over"):
                places.add(digest_value(claim.place))
        return len(places)

    def void(self, number: int, reason: str) -> None:
        """Mark a success as lost, because its output has gone from the store."""
        diagnosis = {
            "cause": "missing_artifact",
            "retry": True,
            "evidence": [reason],
            "advice": "Run it again: it continues from its last checkpoint.",
        }
        ending = {"state": "lost", "voids_result": True, "reason": reason, "diagnosis": diagnosis}
        write_record(self.store, self.paths(number).ending, {**ending, "ended_at": time.time()})

    def stop_record(self, number: int) -> Record | None:
        return read_record(self.store, self.paths(number).stop)

    def progress(self, number: int) -> JobResult:
        """Return the progress that the job last wrote. It is empty before the job starts."""
        return self._result(number, peek_record(self.store, self.paths(number).progress) or {})

    def log(self, number: int) -> Iterator[str]:
        """Yield an attempt's log so far, with secrets masked."""
        yield from map(masker_for(self.claim(number).job).text, self._raw_log(number))

    def stored_log(self, number: int) -> Stream:
        return Stream.listed(self.store, self.paths(number).stream("log"))

    def rest_of_moved_log(
        self, number: int, backend: Backend, job_id: str, lines_read: int
    ) -> Iterator[str]:
        """Yield what a reader of the backend's log has missed, if that has moved to the store."""
        if backend.keeps_logs_on_disk and not backend.logs(job_id)[0]:
            yield from itertools.islice(self.stored_log(number).lines(), lines_read, None)

    def _raw_log(self, number: int) -> Iterator[str]:
        """Yield an attempt's log so far: the backend's, or else the copy in the store."""
        claim = self.claim(number)
        try:
            backend = backend_at(claim.place)
            job_id = backend.find(claim.job.name)
        except (ElsewhereError, TransientError):
            job_id = None
        replays = bool(job_id) and backend.replays_logs
        if replays and self.store.read(self.paths(number).result) is not None:
            job_id = None
        lines, cursor = backend.logs(job_id) if job_id else ([], None)
        if not (job_id and lines):
            yield from self.stored_log(number).lines()
            return
        lines_read = 0
        # The replays are limited, since a job that keeps printing always has more lines.
        for _ in range(_MOST_REPLAYS) if replays else itertools.count():
            yield from lines
            lines_read += len(lines)
            lines, cursor = backend.logs(job_id, cursor)
            if not lines:
                break
        yield from lines
        yield from self.rest_of_moved_log(number, backend, job_id, lines_read)

    def _result(self, number: int, record: Record) -> JobResult:
        where = f"A record in {self.store.url}/{self.paths(number).prefix}"
        return JobResult.from_json(record, where)

    def _last_seen(self, number: int) -> Record:
        """Return the job's last result or progress, without its `status`."""
        known = read_record(self.store, self.paths(number).result)
        known = known or self.progress(number).to_json()
        return {key: value for key, value in known.items() if key != "status"}

    def _without_result(self, claim: Claim, status: JobStatus) -> Attempt:
        """Decide how a job ended that the platform calls over and that left no final result."""
        job = claim.job
        number, known = job.attempt, self._last_seen(job.attempt)

        def ended(state: State, why: Record) -> Attempt:
            return Attempt(claim, state, self._result(number, {**known, **why}), status)

        if status.ending == "cancelled" and (why := read_record(self.store, job.paths.abandoned)):
            has_fallbacks = backend_at(claim.place).fallbacks > 0
            status = replace(
                status, ending="lost" if has_fallbacks else "failed", reason=why["reason"]
            )
        if self.stop_record(number) or status.ending == "cancelled":
            return ended("cancelled", {"reason": status.reason})
        if status.ending == "completed" and not job.has_runner:
            # It has succeeded only once its artifacts are checksummed, which `wait` does.
            return Attempt(claim, "running", status=status)
        if status.timed_out and job.time_limit:
            return ended("failed", out_of_budget().to_json())
        tail: deque[str] = deque(maxlen=_TAIL_LINES)
        # The log of a runner that was stopped shows only the stop, so it is not diagnosed.
        was_stopped = "ended_at" in known
        for line in () if was_stopped or not can_mask(job) else self.log(number):
            # Only the last launch counts, since the job has recovered from earlier failures.
            if any(start in line for start in _LAUNCH_LINES):
                tail.clear()
            tail.append(line)
        reason = status.reason or ("stopped by SIGTERM" if was_stopped else _SILENT_END)
        # A job that its store refuses can give its reason only in the log.
        for line in tail:
            if line.startswith(f"[tunelock] Failed: {STORE_REFUSED}"):
                reason = line[line.index(STORE_REFUSED) :].rstrip(".")
        diagnosis = diagnose("\n".join(tail), None, reason)
        diagnosis = diagnosis.with_evaluation_advice() if job.generates else diagnosis
        is_lost = diagnosis.retry and job.has_runner
        if status.ending in ("lost", "failed"):
            is_lost = status.ending == "lost"
        why = {"reason": reason, "diagnosis": asdict(diagnosis), "timed_out": status.timed_out}
        return ended("lost" if is_lost else "failed", why)
