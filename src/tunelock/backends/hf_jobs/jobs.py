"""A client for the jobs of one namespace, and for their logs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from tunelock.backends.hf_jobs.request import OWN_LABEL
from tunelock.backends.hf_jobs.status import LIVE_STAGES, has_ended
from tunelock.errors import InputError, TransientError, TunelockError
from tunelock.secret_detection import MASK
from tunelock.store.hub import hub_errors, signed_in

if TYPE_CHECKING:
    from huggingface_hub import HfApi, JobHardwareInfo, JobInfo

PLATFORM = "Hugging Face Jobs"

_TRIES = 3


def own_namespace() -> str:
    return str(whoami()["name"])


def whoami() -> dict[str, Any]:
    api = signed_in(PLATFORM)
    return _user_of(api.endpoint, api.token)


@cache
def _user_of(endpoint: str, token: str) -> dict[str, Any]:
    """Return the token's owner. It is cached, since the Hub allows few of these calls."""
    with hub_errors("the owner of the Hugging Face token"):
        return dict(signed_in(PLATFORM).whoami())


def offered_flavors() -> "dict[str, JobHardwareInfo]":
    with hub_errors("its list of hardware"):
        return {offer.name: offer for offer in signed_in(PLATFORM).list_jobs_hardware()}


class Jobs:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace

    def named(self, name: str) -> "list[JobInfo]":
        """Return the jobs of a name, earliest first. bootstrap.py orders them in the same way."""
        with self._client() as api:
            found = list(api.list_jobs(labels={"name": name}, namespace=self._namespace))
        return sorted(found, key=lambda job: (_created_at(job), job.id))

    def live(self) -> "list[JobInfo]":
        with self._client() as api:
            return list(
                api.list_jobs(status=[*LIVE_STAGES], labels=OWN_LABEL, namespace=self._namespace)
            )

    def inspect(self, job_id: str) -> "JobInfo | None":
        from huggingface_hub.errors import JobNotFoundError

        with self._client() as api, suppress(JobNotFoundError):
            return api.inspect_job(job_id=job_id, namespace=self._namespace)
        return None

    def create(self, request: Mapping[str, Any], secrets: Mapping[str, str]) -> None:
        from huggingface_hub import Volume

        volumes = [Volume(**volume) for volume in request["volumes"]]
        try:
            with self._client() as api:
                api.run_job(**{**request, "secrets": dict(secrets), "volumes": volumes})
        except TunelockError as error:
            # A refusal may quote the request, and is stored.
            for secret in sorted(filter(None, secrets.values()), key=len, reverse=True):
                error.message = error.message.replace(secret, MASK)
            raise type(error)(error.message, error.hint) from None

    def cancel(self, job: "JobInfo") -> None:
        if has_ended(job):
            return
        try:
            with self._client() as api:
                api.cancel_job(job_id=job.id, namespace=self._namespace)
        except InputError:
            # The Hub does not say how it answers for a job that has just ended.
            if (now := self.inspect(job.id)) and not has_ended(now):
                raise

    def replay_log(self, job_id: str) -> Iterator[str]:
        """Yield a job's log events, from the first until the present or a dropped stream."""
        from huggingface_hub.errors import JobNotFoundError

        with self._client() as api, suppress(JobNotFoundError):
            yield from api.fetch_job_logs(job_id=job_id, namespace=self._namespace)

    @contextmanager
    def _client(self) -> "Iterator[HfApi]":
        with hub_errors(f"the jobs of '{self._namespace}'"):
            yield signed_in(PLATFORM)


def name_of(job: "JobInfo") -> str:
    return (job.labels or {}).get("name", job.id)


def _created_at(job: "JobInfo") -> float:
    return job.created_at.timestamp() if job.created_at else 0


def read_log(jobs: Jobs, job_id: str, seen: int) -> tuple[list[str], int]:
    """Return the lines after the first `seen` events, and the new count of events.

    The Hub has no cursor and replays a log from its start.
    """
    for tries_left in reversed(range(_TRIES)):
        lines: list[str] = []
        count = 0
        try:
            for count, text in enumerate(jobs.replay_log(job_id), 1):
                if count > seen:
                    lines += text.removesuffix("\n").split("\n")
        except TransientError:
            if not (lines or tries_left):
                raise
            if not lines:
                continue
        # A replay that ends before what was already read was cut, though it looked whole.
        if count >= seen:
            return lines, count
    raise TransientError(f"The Hub keeps cutting the log of {job_id} short.")
