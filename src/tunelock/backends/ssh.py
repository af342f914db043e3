"""The `ssh` backend: jobs on a machine that the user can log in to.

Jobs are detached there by the same code as on this machine, called over the SSH link.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from tunelock.backends.base import Hardware, JobStatus
from tunelock.backends.hosts import HostBackend, HostOptions, format_version
from tunelock.backends.optional import run_account_checks
from tunelock.backends.options import claimed_options
from tunelock.backends.pricing import OF_THE_TARGET, Price
from tunelock.findings import Finding
from tunelock.job.description import Job
from tunelock.job.host import node
from tunelock.job.runtime import ARCHIVE
from tunelock.spec.fields import Text

_OVERRUN_SECONDS = 300
"""How long a job may run past its limit: only the runner stops it, and then uploads."""


class SshOptions(HostOptions):
    """Runs jobs on a machine that you can log in to. Its default store is `<home>/store` there."""

    host: Text
    """The node: an alias of your ssh config, or `[user@]host[:port]`."""


class SshBackend(HostBackend):
    name = "ssh"
    Options = SshOptions
    poll_seconds = 0.5

    @classmethod
    def at(cls, place: Mapping[str, Any]) -> Self:
        return cls(claimed_options(SshOptions, place))

    def place(self) -> dict[str, Any]:
        return {"backend": self.name, **self.options.model_dump()}

    def origins(self) -> list[str]:
        python = self._python([])
        origin = "the target" if self.options.python else f"the PATH on {self._host}"
        return [f"python: {python['path']}, {format_version(python['version'])} (from {origin})"]

    def count_gpus(self, variables: Mapping[str, str]) -> int:
        return int(self._call(node.count_gpus, {**self.options.environment, **variables}))

    def hardware(self) -> Hardware | None:
        described = self._call(node.hardware, self._home, self.options.environment)
        if described is None:
            return None
        return Hardware(self._host, **described, dollars_per_hour=self.options.price)

    def price(self) -> Price | None:
        if self.options.price is None:
            return None
        return Price(self._host, self.options.price, OF_THE_TARGET, extra_seconds=_OVERRUN_SECONDS)

    def check_account(self, job: Job) -> Iterable[Finding]:
        def answers() -> Finding:
            version = format_version(self._python([])["version"])
            return Finding("credentials", "ok", f"{self._host} answers, and has Python {version}.")

        return run_account_checks(answers, {})

    def render(self, job: Job) -> dict[str, Any]:
        runtime = f"{self._home}/jobs/{job.name}/{ARCHIVE}"
        arguments = [job.name, self._store_there(job), job.paths.claim, self._home]
        return {
            "host": self._host,
            "command": [self.options.python or "python3", runtime, *arguments],
            "environment": self.options.environment,
        }

    def submit(self, job: Job, secrets: Mapping[str, str]) -> None:
        self._send(node.submit, job, secrets, self._python_for(job))

    def find(self, name: str) -> str | None:
        return name if self._call(node.has_started, self._home, name) else None

    def status(self, job_id: str) -> JobStatus:
        status = JobStatus(**self._call(node.status, self._home, job_id))
        if self.is_paid and status.state == "ended":
            status.facts["billable_seconds"] = self._call(node.seconds_run, self._home, job_id)
        return status

    def cancel(self, job_id: str) -> None:
        self._call(node.cancel, self._home, job_id)

    def live_jobs(self) -> list[str]:
        return list(self._call(node.live_jobs, self._home))
