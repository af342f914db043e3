"""The `sagemaker` backend. A job's id is its name."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from tunelock.backends.base import UNBUILT_IMAGE, Backend, Hardware, JobStatus
from tunelock.backends.optional import cheapest_first
from tunelock.backends.options import claimed_options, origin_of
from tunelock.backends.pricing import Price
from tunelock.backends.sagemaker import account, artifacts, images, jobs
from tunelock.backends.sagemaker.account import STORE_PREFIX, prepare_bucket
from tunelock.backends.sagemaker.logs import LogReader
from tunelock.backends.sagemaker.machines import INSTANCES, Machine, format_machine, machines
from tunelock.backends.sagemaker.options import SageMakerOptions
from tunelock.backends.sagemaker.prices import price_of
from tunelock.backends.sagemaker.request import build_request, own_limit
from tunelock.backends.sagemaker.secrets import (
    by_reference,
    check_readers,
    in_clear,
    remove_secret,
    store_secret,
    with_values,
)
from tunelock.backends.sagemaker.settings import Settings
from tunelock.backends.sagemaker.status import has_ended, status_of
from tunelock.backends.sagemaker.validation import check_request, check_store, in_camel_case
from tunelock.errors import InputError, TunelockError
from tunelock.findings import Finding
from tunelock.job.description import Job
from tunelock.words import duration

_SOME_ROLE = "arn:aws:iam::123456789012:role/not-looked-up-yet"


class SageMakerBackend(Backend):
    name = "sagemaker"
    Options = SageMakerOptions
    options: SageMakerOptions
    runs_images = True
    is_paid = True

    def __init__(self, options: SageMakerOptions, claimed: Mapping[str, Any] | None = None) -> None:
        claimed = claimed or {}
        super().__init__(options)
        self._settings = Settings(options, claimed.get("account"))
        self._machines = machines(options)
        self._choice: int = claimed.get("fallback", 0)
        self._claimed_image: str | None = claimed.get("stock_image")
        self._prices: dict[Machine, Price] = {}
        self._last_found: tuple[float, dict[str, Any] | None] = (0, None)
        self.poll_seconds = options.poll_seconds
        self.nodes = options.instance_count
        self.fallbacks = len(options.fallbacks)
        self.aws_profile = self._settings.profile if claimed else options.profile

    @classmethod
    def at(cls, place: Mapping[str, Any]) -> Self:
        found = {key: place.get(key) for key in ("region", "role", "profile", "secret_prefix")}
        return cls(claimed_options(SageMakerOptions, place["options"] | found), place)

    def place(self) -> dict[str, Any]:
        settings, image = self._settings, None
        # A job on an image of its own needs neither the SDK nor a stock image for its machine.
        with suppress(InputError):
            image = self.stock_image()
        return {
            "backend": self.name,
            "account": settings.account,
            "region": settings.region,
            "profile": settings.profile,
            "role": settings.role,
            "secret_prefix": settings.secret_prefix,
            "fallback": self._choice,
            "stock_image": image,
            "options": self.options.model_dump(mode="json"),
        }

    def origins(self) -> list[str]:
        settings, machine = self._settings, self._machine
        lines = [f"account: {settings.account} (signed in as {settings.connection.identity()})"]
        settings.role  # noqa: B018 - Looking it up notes its origin.
        lines += [f"{name}: {value} (from {at})" for name, (value, at) in settings.found.items()]
        described = format_machine(machine.instance_type, self.nodes, machine.spot)
        options = self.options
        origin = f"fallback {self._choice}" if self._choice else origin_of(options, "instance_type")
        limit = f"{duration(options.max_runtime)} (from {origin_of(options, 'max_runtime')})"
        return [*lines, f"machine: {described} (from {origin})", f"time limit: {limit}"]

    def instead_of(self, place: Mapping[str, Any], cause: str) -> Self:
        other = copy(self)
        other._choice = (place.get("fallback", 0) + (cause == "capacity")) % len(self._machines)
        other._claimed_image = None
        return other

    def default_store(self) -> str:
        return f"s3://{self._settings.bucket}/{STORE_PREFIX}"

    def make_store(self) -> None:
        prepare_bucket(self._settings)

    def stock_image(self) -> str:
        return self._claimed_image or self._stock_image_for(self._machine)

    def image_repository(self) -> str:
        name = self.options.repository
        if name is None and (from_stack := self._settings.stack_repository()):
            return from_stack
        return images.repository_uri(self._settings.connection, name or images.DEFAULT_REPOSITORY)

    def registry_login(self, host: str) -> tuple[str, str] | None:
        return images.login(self._settings.connection, host)

    def count_gpus(self, variables: Mapping[str, str]) -> int | None:
        # The world size is part of a run's key, so every fallback must have as many.
        counts = {machine.gpus for machine in self._machines}
        return counts.pop() if len(counts) == 1 else None

    def hardware(self) -> Hardware | None:
        return self._machine.hardware

    def fallback_hardware(self) -> list[Hardware]:
        return [machine.hardware for machine in self._machines[1:] if machine.hardware]

    def other_hardware(self) -> list[Hardware]:
        names = INSTANCES.keys() - {self._machine.instance_type}
        others = (replace(self._machine, instance_type=name).hardware for name in sorted(names))
        return cheapest_first(filter(None, others))

    def price(self) -> Price:
        return self._price_of(self._machine)

    def fallback_prices(self) -> list[Price]:
        return [self._price_of(machine) for machine in self._machines[1:]]

    def check_account(self, job: Job) -> Iterable[Finding]:
        runtime = job.limited(own_limit(self.options))
        vpc = in_camel_case(self.options.request).get("VpcConfig")
        yield from account.check_account(self._settings, job, self._machines, runtime, vpc)
        # What keeps the role or the stack from being looked up has its own finding above.
        with suppress(TunelockError):
            yield from check_readers(self._settings, job, self.options)

    def check_expiry(self, job: Job) -> Iterable[Finding]:
        # The job reaches its store under the execution role, whose keys SageMaker renews.
        return []

    def check(self, job: Job) -> None:
        for machine in self._machines:
            image = job.image or self._stock_image_for(machine)
            if image == UNBUILT_IMAGE:
                image = f"123456789012.dkr.ecr.{self._settings.region}.amazonaws.com/{image}:draft"
            if job.image is None and job.is_recipe:
                images.check_torch(self.options, image)
            self._checked_request(job, machine, _SOME_ROLE, image, job.name)

    def render(self, job: Job) -> dict[str, Any]:
        image, role = job.image or self.stock_image(), self._settings.role
        return self._checked_request(job, self._machine, role, image, self._secret_of(job))

    def submit(self, job: Job, secrets: Mapping[str, str]) -> None:
        request, connection = self.render(job), self._settings.connection
        # Asked first, or the secrets of a job that has ended would be stored anew.
        if existing := jobs.describe(connection, job.name):
            jobs.require_same(existing, request)
            return
        request = with_values(request, {n: secrets[n] for n in in_clear(job, self.options)})
        if names := by_reference(job, self.options):
            store_secret(connection, self._secret_of(job), {name: secrets[name] for name in names})
        try:
            jobs.create(connection, request)
        except InputError:
            with suppress(TunelockError):
                self.clean_up(job)
            raise

    def find(self, name: str) -> str | None:
        job = jobs.describe(self._settings.connection, name)
        self._last_found = time.monotonic(), job
        return name if job else None

    def status(self, job_id: str) -> JobStatus:
        connection = self._settings.connection
        job = self._just_found(job_id) or jobs.describe(connection, job_id)
        if job is None:
            return JobStatus("ended", "SageMaker no longer knows the job")
        found = artifacts.find_artifacts(connection, job).locations if has_ended(job) else []
        max_wait = self.options.max_wait if self._machine.has_fallback else None
        return status_of(job, found, max_wait)

    def logs(self, job_id: str, cursor: Any = None) -> tuple[list[str], Any]:
        cursor = cursor or {"streams": {}, "settled": False}
        reader = LogReader(self._settings.connection, job_id)
        lines, streams = reader.read(cursor["streams"])
        settled = cursor["settled"]
        if not lines and not settled and (settled := self._await_late_lines(job_id)):
            lines, streams = reader.read(streams)
        return lines, {"streams": streams, "settled": settled}

    def cancel(self, job_id: str) -> None:
        jobs.stop(self._settings.connection, job_id)

    def live_jobs(self) -> list[str]:
        return jobs.live(self._settings.connection)

    def fetch_artifacts(self, job_id: str, folder: Path) -> None:
        connection = self._settings.connection
        found = artifacts.find_artifacts(connection, jobs.describe(connection, job_id) or {})
        artifacts.download(connection, found, folder)

    def clean_up(self, job: Job) -> None:
        if by_reference(job, self.options):
            remove_secret(self._settings.connection, self._secret_of(job))

    @property
    def _machine(self) -> Machine:
        return self._machines[self._choice]

    def _just_found(self, name: str) -> dict[str, Any] | None:
        """Return the description that `find` has just fetched: AWS allows few such calls."""
        (at, job), self._last_found = self._last_found, (0, None)
        is_fresh = time.monotonic() - at < min(self.poll_seconds / 100, 0.1)
        return job if job and is_fresh and job["TrainingJobName"] == name else None

    def _secret_of(self, job: Job) -> str:
        return f"{self._settings.secret_prefix}{job.name}"

    def _price_of(self, machine: Machine) -> Price:
        if machine not in self._prices:
            fields, longest = in_camel_case(self.options.request), own_limit(self.options)
            self._prices[machine] = price_of(self._settings, machine, fields, longest)
        return self._prices[machine]

    def _stock_image_for(self, machine: Machine) -> str:
        return images.stock_image(self._settings.region, machine, self.options)

    def _checked_request(
        self, job: Job, machine: Machine, role: str, image: str, secret: str
    ) -> dict[str, Any]:
        check_store(job.store)
        region = self._settings.region
        request = build_request(
            job, self.options, machine, region=region, role=role, image=image, secret=secret
        )
        check_request(request, job, machine, region)
        return request

    def _await_late_lines(self, job_id: str) -> bool:
        """Return whether the job has ended and, if so, wait for lines that arrive late."""
        job = jobs.describe(self._settings.connection, job_id)
        if job is None or not has_ended(job):
            return False
        if ended_at := job.get("TrainingEndTime"):
            since = max(time.time() - ended_at.timestamp(), 0)
            time.sleep(max(self.poll_seconds - since, 0))
        return True
