"""The `hf_jobs` backend.

The Hub lets jobs share a name, so racing commands may start duplicates. The earliest job of a name
does the work, and the others exit or are cancelled.
"""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from tunelock.backends.base import Backend, Ending, Hardware, JobStatus
from tunelock.backends.hf_jobs.account import DEFAULT_BUCKET, check_account, check_expiry
from tunelock.backends.hf_jobs.flavors import FLAVORS, gpus_of, price_of, with_more_ram
from tunelock.backends.hf_jobs.jobs import PLATFORM, Jobs, name_of, own_namespace, read_log
from tunelock.backends.hf_jobs.options import HfJobsOptions
from tunelock.backends.hf_jobs.request import (
    RUNTIME_VARIABLE,
    build_request,
    check_flavor,
    check_job,
    runtime_path,
    signed_link,
    stock_image,
)
from tunelock.backends.hf_jobs.status import has_ended, ran_out_of_ram, status_of
from tunelock.backends.optional import cheapest_first
from tunelock.backends.options import claimed_options, origin_of
from tunelock.backends.pricing import Price
from tunelock.errors import DamagedError, TransientError, TunelockError
from tunelock.findings import Finding
from tunelock.job.description import HEARTBEAT_SECONDS, Job
from tunelock.store import open_store
from tunelock.store.hf_bucket import HfBucketStore
from tunelock.store.hub import TOKEN_VARIABLE, require_token
from tunelock.store.records import read_record
from tunelock.store.trees import is_stored
from tunelock.words import duration

if TYPE_CHECKING:
    from huggingface_hub import JobInfo

_POLLS_FOR_A_NEW_JOB = 6
_LISTING_SECONDS = 5
_FRESH_SECONDS = 1


class HfJobsBackend(Backend):
    name = "hf_jobs"
    Options = HfJobsOptions
    options: HfJobsOptions
    runs_images = True
    is_paid = True
    sweep_poll_seconds = 15
    replays_logs = True
    kills_on_cancel = True

    def __init__(self, options: HfJobsOptions, namespace: str | None = None) -> None:
        super().__init__(options)
        self._known_namespace = namespace or options.namespace
        self.poll_seconds = options.poll_seconds
        self.fallbacks = len(options.fallbacks)
        self._flavor_origin = origin_of(options, "flavor")
        self._just_found: tuple[float, list[JobInfo]] = (0, [])

    @classmethod
    def at(cls, place: Mapping[str, Any]) -> Self:
        return cls(claimed_options(HfJobsOptions, place["options"]), place["namespace"])

    def place(self) -> dict[str, Any]:
        options = self.options.model_dump(mode="json")
        return {"backend": self.name, "namespace": self._namespace, "options": options}

    def origins(self) -> list[str]:
        options = self.options
        whose = "the target" if options.namespace else "the Hugging Face token"
        return [
            f"namespace: {self._namespace} (from {whose})",
            f"machine: {options.flavor} (from {self._flavor_origin})",
            f"time limit: {duration(options.timeout)} (from {origin_of(options, 'timeout')})",
        ]

    def default_store(self) -> str:
        return f"hf://buckets/{self._namespace}/{DEFAULT_BUCKET}"

    def make_store(self) -> None:
        HfBucketStore(self.default_store()).make()

    def stock_image(self) -> str:
        return stock_image(self.options)

    def count_gpus(self, variables: Mapping[str, str]) -> int | None:
        # The world size is part of a run's key, so every fallback must have as many.
        counts = {gpus_of(choice.flavor) for choice in self.options.choices}
        return counts.pop() if len(counts) == 1 else None

    def hardware(self) -> Hardware | None:
        return FLAVORS.get(self.options.flavor)

    def other_hardware(self) -> list[Hardware]:
        return cheapest_first(m for m in FLAVORS.values() if m.name != self.options.flavor)

    def fallback_hardware(self) -> list[Hardware]:
        return [
            FLAVORS[other.flavor] for other in self.options.fallbacks if other.flavor in FLAVORS
        ]

    def instead_of(self, place: Mapping[str, Any], cause: str) -> Self:
        """Put the next flavor first. Each claim thus holds the flavors that are still worth a try.

        They stay within the options, on which a job's name does not depend.
        """
        own = self.options.choices
        lost = self.at(place).options if place["backend"] == self.name else self.options
        choices = lost.choices
        if cause == "capacity":
            choices = [*choices[1:], choices[0]]
        elif cause == "host_oom":
            choices = with_more_ram(lost) or choices
        if choices == own or not self.fallbacks or any(choice not in own for choice in choices):
            return self
        other = type(self)(self.options.choosing(*choices), self._known_namespace)
        other._flavor_origin = "the fallbacks"
        return other

    def price(self) -> Price:
        return self._price

    def fallback_prices(self) -> list[Price]:
        return self._fallback_prices

    def check_account(self, job: Job) -> Iterable[Finding]:
        return check_account(self.options, job)

    def check_expiry(self, job: Job) -> Iterable[Finding]:
        return check_expiry(self.options, job)

    def check(self, job: Job) -> None:
        require_token(PLATFORM)
        for choice in self.options.choices:
            check_flavor(choice.flavor)
        check_job(job, self.options)

    def render(self, job: Job) -> dict[str, Any]:
        check_job(job, self.options)
        return build_request(job, self.options, self._namespace)

    def submit(self, job: Job, secrets: Mapping[str, str]) -> None:
        request = self.render(job)
        jobs = self._jobs.named(job.name) or self._start(job, request, secrets)
        self._cancel_all(jobs[1:])

    def find(self, name: str) -> str | None:
        jobs = self._jobs.named(name)
        self._just_found = time.monotonic() + _FRESH_SECONDS, jobs
        return jobs[0].id if jobs else None

    def status(self, job_id: str) -> JobStatus:
        # A poll asks for the status straight after `find`, whose listing has it already.
        (fresh_until, jobs), self._just_found = self._just_found, (0, [])
        if not (jobs and jobs[0].id == job_id and time.monotonic() < fresh_until):
            jobs = self._inspect(job_id)
        if not jobs:
            return JobStatus("ended", "the Hub no longer knows the job")
        status = status_of(jobs[0], jobs[1:], _latest_end)
        if not ran_out_of_ram(jobs[0]):
            return status
        flavor, machine = self.options.flavor, self.hardware()
        ram = f"the {machine.ram_gib:g} GB of RAM" if machine else "the RAM"
        reason = f"OOMKilled: the job needed more than {ram} of {flavor}"
        # The same flavor would run out again, so only a larger one is worth another attempt.
        ending: Ending = "lost" if with_more_ram(self.options) else "failed"
        return replace(status, reason=reason, ending=ending)

    def logs(self, job_id: str, cursor: Any = None) -> tuple[list[str], Any]:
        return read_log(self._jobs, job_id, cursor or 0)

    def cancel(self, job_id: str) -> None:
        if job := self._jobs.inspect(job_id):
            self._cancel_all([job, *(j for j in self._jobs.named(name_of(job)) if j.id != job_id)])

    def live_jobs(self) -> list[str]:
        return sorted({name_of(job) for job in self._jobs.live()})

    def clean_up(self, job: Job) -> None:
        # Its submitter may have died before it could cancel a duplicate that is still queued.
        self._cancel_all(self._jobs.named(job.name)[1:])

    @cached_property
    def _namespace(self) -> str:
        return self._known_namespace or own_namespace()

    @cached_property
    def _price(self) -> Price:
        return price_of(self.options)

    @cached_property
    def _fallback_prices(self) -> list[Price]:
        return [price_of(self.options.choosing(other)) for other in self.options.fallbacks]

    @property
    def _jobs(self) -> Jobs:
        return Jobs(self._namespace)

    def _inspect(self, job_id: str) -> "list[JobInfo]":
        """Return the job that an id stands for. After its end, the duplicates follow it."""
        job = self._jobs.inspect(job_id)
        if job is None:
            return []
        # An id that was found while an earlier duplicate was unlisted stands for that one.
        jobs = self._jobs.named(name_of(job)) if has_ended(job) else []
        return jobs if jobs and jobs[0].id != job_id else [job, *jobs[1:]]

    def _start(
        self, job: Job, request: dict[str, Any], secrets: Mapping[str, str]
    ) -> "list[JobInfo]":
        """Create a job, wait until it is listed, and return all jobs of its name."""
        if not is_stored(open_store(job.store), job.runtime):
            raise DamagedError(f"{job.store}/{job.runtime} is missing from the store.")
        values = {TOKEN_VARIABLE: require_token(PLATFORM), **secrets}
        if RUNTIME_VARIABLE in request["secrets"]:
            values[RUNTIME_VARIABLE] = signed_link(f"{job.store}/{runtime_path(job)}", secrets)
        failure = TransientError(f"The Hub has taken {job.name}, and does not list it yet.")
        try:
            self._jobs.create(request, values)
        except TransientError as error:
            # Only the reply may have been lost.
            failure = error
        for _ in range(_POLLS_FOR_A_NEW_JOB):
            if jobs := self._jobs.named(job.name):
                return jobs
            time.sleep(min(self.poll_seconds / 2, _LISTING_SECONDS))
        raise failure

    def _cancel_all(self, jobs: "list[JobInfo]") -> None:
        for job in jobs:
            self._jobs.cancel(job)


def _latest_end(info: "JobInfo") -> float:
    """Return the latest time at which an ended job can have run. The Hub omits a cancelled one's.

    A job that lives writes a heartbeat, so it has ended before the next one was due.
    """
    now = time.time()
    with suppress(TunelockError, ValueError):
        *_, url, claim_path = info.command or []
        store = open_store(url)
        claim = read_record(store, claim_path, "job")
        job = Job.from_json(claim["job"]) if claim else None
        found = (
            read_record(store, j.paths.progress) for j in (job and job.follow_up_job, job) if j
        )
        if (progress := next(filter(None, found), None)) and "alive_at" in progress:
            # A heartbeat may be held up for one window of the rate limit.
            return min(now, float(progress["alive_at"]) + 2 * HEARTBEAT_SECONDS)
    return now
