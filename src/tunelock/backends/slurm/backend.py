"""Submits and follows Slurm jobs, through the functions of `job/host/slurm.py` on a login node."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from tunelock.backends.base import Ending, JobStatus
from tunelock.backends.expiry import AWS_SESSION, check_aws_keys
from tunelock.backends.hosts import HostBackend, format_version
from tunelock.backends.optional import CannotCheckError, run_account_checks
from tunelock.backends.pricing import OF_THE_TARGET, Price
from tunelock.backends.slurm.options import SlurmOptions
from tunelock.backends.slurm.request import Request, script_for
from tunelock.errors import BusyError, ElsewhereError, InputError
from tunelock.findings import Finding
from tunelock.job.description import Job
from tunelock.job.host import node, slurm

_OVERRUN_SECONDS = 300
"""How far past its limit a job may be billed: Slurm counts whole minutes, and kills late."""
_QUEUED = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT")
_ENDINGS: dict[str, tuple[Ending | None, str | None]] = {
    # The log says why the runner exited. The empty state is that of a job that Slurm has forgotten.
    **dict.fromkeys(("COMPLETED", "FAILED", ""), (None, None)),
    "CANCELLED": ("cancelled", "it was cancelled in Slurm"),
    "PREEMPTED": ("lost", "the job was preempted"),
    "NODE_FAIL": ("lost", "its node has died"),
    "BOOT_FAIL": ("lost", "its node has died"),
    "TIMEOUT": ("failed", "Job timeout: Slurm ended it at its time limit"),
    "DEADLINE": ("failed", "it could not end before its deadline"),
    "OUT_OF_MEMORY": ("failed", "it was OOMKilled, since it used more than the target's 'memory'"),
}
_NEVER_STARTED = (
    "Slurm ended the job before its script ran. It was cancelled in the queue, or its node cannot "
    "write to the target's 'home'"
)


class SlurmBackend(HostBackend):
    """A job's id here is its name, since Slurm forgets its own ids and uses them again."""

    name = "slurm"
    Options = SlurmOptions
    options: SlurmOptions
    is_cluster = runs_images = True
    # scancel signals every process of the job, and a data loader's death would spoil the save.
    kills_on_cancel = True

    def __init__(self, options: SlurmOptions) -> None:
        super().__init__(options)
        self.nodes, self.poll_seconds = options.nodes, options.poll_seconds
        self.continuations = options.max_continuations

    def place(self) -> dict[str, Any]:
        return {**super().place(), "cluster": self.claimed_place.get("cluster") or self._cluster}

    def count_gpus(self, variables: Mapping[str, str]) -> int | None:
        # GPUs that are asked for through `sbatch` cannot be counted.
        return self.options.gpus or (None if self.options.may_have_gpus else 0)

    def price(self) -> Price | None:
        options = self.options
        if options.price is None:
            return None
        machine = f"a node of {options.partition or 'the default partition'}"
        return Price(machine, options.price, OF_THE_TARGET, options.max_runtime, _OVERRUN_SECONDS)

    def check(self, job: Job) -> None:
        super().check(job)
        options = self.options
        if not job.has_runner:
            raise InputError("Slurm cannot run an image as it is.", "Give 'train.entry'.")
        if options.gpu_type and not options.gpus:
            raise InputError("The target has a 'gpu_type', but no 'gpus'.", "Give their number.")
        if options.offline and job.backup:
            raise InputError("backup: an offline node cannot reach the Hub.", "Remove it.")
        if options.offline and job.image and options.container == "pyxis":
            raise InputError(
                "Pyxis runs an image only inside a job, so the login node cannot stage for it.",
                "Use 'container: apptainer', or remove 'offline'.",
            )

    def check_expiry(self, job: Job) -> Iterable[Finding]:
        # Submitted from here, the job inherits this shell's keys.
        is_inherited = self.options.host is None and os.environ.get(AWS_SESSION)
        has_keys = is_inherited or AWS_SESSION in job.secrets
        return check_aws_keys(job, self.options.max_runtime) if has_keys else []

    def check_account(self, job: Job) -> Iterable[Finding]:
        def answers() -> Finding:
            try:
                settings = self._ask(slurm.settings)
            except ElsewhereError as error:
                raise CannotCheckError(error.message, error.hint) from error
            said = f"The cluster '{settings['ClusterName']}' answers"
            if job.secrets and "job_env" in settings.get("AccountingStoreFlags", ""):
                kept = f"{said}, but it keeps each job's variables, secrets too, in its accounts."
                return Finding("credentials", "warning", kept, "Log in there instead of 'secrets'.")
            if not job.image:
                said += f", and jobs get Python {format_version(self._python_for(job)['version'])}"
            return Finding("credentials", "ok", f"{said}.")

        def accepts() -> Finding:
            try:
                return Finding("quota", "ok", self._ask(slurm.test_only, self.render(job)))
            except BusyError as error:
                return Finding("quota", "warning", error.message, "`run` waits for room.")

        return run_account_checks(answers, {"quota": accepts})

    def render(self, job: Job) -> dict[str, Any]:
        return self._request(job).to_json()

    def submit(self, job: Job, secrets: Mapping[str, str]) -> None:
        self._require_cluster()
        # A module may exist on compute nodes alone, so only `plan` loads any here.
        python = None if job.image or self.options.modules else self._python_for(job)
        request = self._request(job, python["path"] if python else None).to_json()
        self._send(slurm.submit, job, secrets, python, **request)

    def find(self, name: str) -> str | None:
        return name if self._ask(slurm.has_job, self._home, name) else None

    def status(self, job_id: str) -> JobStatus:
        job = self._ask(slurm.describe, self._home, job_id)
        state, label = job["state"], f"Slurm job {job['id']}"
        facts = {"slurm_job_id": job["id"], **({"machine": job["nodes"]} if job["nodes"] else {})}
        if state in _QUEUED and not job["is_unstaged"]:
            return JobStatus("queued", detail=f"{label} {_why_queued(job)}", facts=facts)
        if state not in _ENDINGS and not job["is_unstaged"]:
            detail = f"{label} is {state.lower()}{' on ' * bool(job['nodes'])}{job['nodes']}"
            return JobStatus("running", detail=detail, facts=facts)
        ending, reason = _ENDINGS.get(state, (None, None))
        if job["seconds"] is not None:
            facts["billable_seconds"] = job["seconds"]
        elif job["never_started"]:
            facts["never_started"] = True
            ending, reason = (ending, reason) if ending else ("failed", _NEVER_STARTED)
        if job["is_unstaged"]:
            ending, reason = "failed", "staging on the login node failed"
        return JobStatus("ended", reason, ending, facts=facts, timed_out=state == "TIMEOUT")

    def cancel(self, job_id: str) -> None:
        self._ask(slurm.cancel, job_id)

    def clean_up(self, job: Job) -> None:
        """Cancel any held copy that an interrupted `submit` has left."""
        self.cancel(job.name)

    def live_jobs(self) -> list[str]:
        return list(self._ask(slurm.live_jobs))

    def _python(self, packages: list[str]) -> dict[str, Any]:
        if not self.options.modules:
            return super()._python(packages)
        python = self.options.python or "python3"
        script = script_for(self.options, [python, "-c", node.DESCRIBE_PYTHON, *packages])
        return {"path": python, **json.loads(self._ask(slurm.try_script, script))}

    def _request(self, job: Job, python: str | None = None) -> Request:
        options = self.options
        is_ours = not (options.host or options.modules)
        python = python or options.python or (sys.executable if is_ours else "python3")
        return Request(options, job, self._store_there(job), "python3" if job.image else python)

    def _ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._require_cluster()
        return self._call(function, *arguments, self.options.environment)

    def _require_cluster(self) -> None:
        """Refuse to ask another cluster about a job, since it would seem to have vanished."""
        claimed = self.claimed_place.get("cluster")
        if claimed and claimed != self._cluster:
            raise ElsewhereError(
                f"The job is on the cluster '{claimed}', and {self._host} belongs to "
                f"'{self._cluster}'.",
                "Run this on a login node of that cluster.",
            )

    @property
    def _cluster(self) -> str:
        return _cluster_name(self._call, tuple(self.options.environment.items()))


@cache
def _cluster_name(call: Callable[..., Any], environment: tuple[tuple[str, str], ...]) -> str:
    return str(call(slurm.settings, dict(environment))["ClusterName"])


def _why_queued(job: Mapping[str, Any]) -> str:
    if job["is_staging"]:
        return "waits while the login node downloads and installs what it needs"
    reason = "" if job["reason"] == "None" else f" ({job['reason']})"
    start = job["start"][:16].replace("T", " ")
    expected = f", and expected to start at {start}" if start[:1].isdigit() else ""
    return f"is queued{reason}{expected}"
