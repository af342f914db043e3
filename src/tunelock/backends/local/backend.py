"""The `local` backend. Its jobs are detached from the command that starts them."""

import os
import platform
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import tunelock
from tunelock.backends.base import Backend, Finding, Hardware, JobStatus
from tunelock.backends.expiry import AWS_SESSION, check_aws_keys
from tunelock.errors import ElsewhereError, InputError, MissingExtraError, TransientError
from tunelock.file_locks import locked
from tunelock.home import home, home_id
from tunelock.job.description import Job
from tunelock.job.host.detached import CONTAINER_RECORD, JobFolder, live_jobs
from tunelock.job.host.gpus import describe_machine, visible_gpus
from tunelock.job.runtime import ARCHIVE, add_bytecode
from tunelock.store import open_store
from tunelock.store.trees import get_files, require_manifest

if TYPE_CHECKING:
    from tunelock.backends.local.containers import ContainerJob


class LocalBackend(Backend):
    name = "local"
    keeps_logs_on_disk = True
    poll_seconds = 0.1
    stops_on_interrupt = True
    runs_images = True
    has_training_libraries = True

    def __init__(self, root: Path, elsewhere: str | None = None) -> None:
        self._root = root
        self._elsewhere = elsewhere

    @classmethod
    def configured(cls, options: Any) -> Self:
        return cls(home())

    @classmethod
    def at(cls, place: Mapping[str, Any]) -> Self:
        # A laptop's name changes with its network, so the home's own id counts first.
        for root in (Path(place["home"]), home()):
            with suppress(OSError):
                if (root / "jobs" / "home-id").read_text() == place["home_id"]:
                    return cls(root)
        return cls(home(), None if place["host"] == platform.node() else place["host"])

    def place(self) -> dict[str, Any]:
        return {
            "backend": self.name,
            "host": platform.node(),
            "home": str(self._root),
            "home_id": home_id(),
        }

    def default_store(self) -> str:
        return str(self._root / "store")

    def count_gpus(self, variables: Mapping[str, str]) -> int:
        return len(visible_gpus({**os.environ, **variables}))

    def hardware(self) -> Hardware | None:
        described = describe_machine(self._root, os.environ)
        return Hardware("this machine", **described) if described else None

    def check(self, job: Job) -> None:
        if not job.has_runner:
            from tunelock.backends.opt_ml import arguments

            arguments(job)
        if job.image and job.has_runner and job.store.startswith("ssh://"):
            raise InputError(
                f"A container cannot reach the store {job.store}, since it has no ssh login.",
                "Give the target a folder or an s3:// URI as its 'store'.",
            )

    def check_expiry(self, job: Job) -> Iterable[Finding]:
        # The job inherits this shell's keys, whether or not its `secrets` name them.
        return check_aws_keys(job) if os.environ.get(AWS_SESSION) else []

    def check_path(self, path: str, key: str) -> None:
        given = Path(path).expanduser()
        if not (given.is_absolute() and given.exists()):
            raise InputError(f"{key}: {path} is not on this machine.", "Give an absolute path.")

    def check_packages(self, names: Iterable[str]) -> None:
        if missing := [name for name in names if find_spec(name) is None]:
            raise MissingExtraError(
                f"Training on this machine needs {', '.join(missing)}.",
                "Install tunelock with its 'train' extra: in a clone, `pip install '.[train]'`.",
            )

    def render(self, job: Job) -> dict[str, Any]:
        folder = self._folder(job.name).path
        if job.image:
            supervisor = [sys.executable, "-m", f"{__package__}.supervisor", str(folder)]
            return {"command": supervisor, "image": job.image}
        arguments = [job.name, job.store, job.paths.claim, str(self._root)]
        return {"command": [sys.executable, str(folder / ARCHIVE), *arguments]}

    def submit(self, job: Job, secrets: Mapping[str, str]) -> None:
        folder = self._folder(job.name)
        with folder.starting() as lock:
            if lock is None:
                return
            if job.has_runner:
                store = open_store(job.store)
                get_files(store, job.runtime, require_manifest(store, job.runtime), folder.path)
            if job.image:
                from tunelock.backends.local.containers import ContainerJob
                from tunelock.backends.local.engines import find_engine

                ContainerJob(folder.path, job, find_engine("Running a job inside an image")).write()
            elif job.has_runner:
                add_bytecode(folder.path / ARCHIVE)
            variables = {**_inherited_variables(), **secrets}
            library = Path(tunelock.__file__).parent.parent
            folder.start(lock, job, self.render(job)["command"], variables, library)

    def find(self, name: str) -> str | None:
        return name if self._folder(name).has_started() else None

    def status(self, job_id: str) -> JobStatus:
        status = JobStatus(**self._folder(job_id).status())
        container_job = self._container_job(job_id) if status.state == "ended" else None
        if container_job is None:
            return status
        if not container_job.remove_container():
            program = container_job.engine.program
            raise TransientError(
                f"{program} cannot remove the container {job_id}.", "Is it running?"
            )
        ending = container_job.ending()
        return JobStatus("ended", ending.reason, ending.ending)

    def logs(self, job_id: str, cursor: Any = None) -> tuple[list[str], Any]:
        return self._folder(job_id).logs(cursor or 0)

    def remove_log(self, job_id: str, size: int) -> None:
        self._folder(job_id).remove_log(size)

    def cancel(self, job_id: str) -> None:
        self._folder(job_id).cancel()

    def live_jobs(self) -> list[str]:
        return live_jobs(self._folder("").home)

    def fetch_artifacts(self, job_id: str, folder: Path) -> None:
        from tunelock.backends.opt_ml import OptMl

        container_job = self._container_job(job_id)
        assert container_job is not None
        with locked(container_job.workspace.lock):
            if (container_job.folder / "cleaned").exists():
                raise TransientError(f"Another command has taken the artifacts of {job_id}.")
            OptMl(container_job.workspace).copy_artifacts(folder)

    def clean_up(self, job: Job) -> None:
        container_job = self._container_job(job.name)
        if container_job and container_job.ending().ending == "completed":
            with locked(container_job.workspace.lock):
                if not (container_job.folder / "cleaned").exists():
                    (container_job.folder / "cleaned").touch()
                    shutil.rmtree(container_job.workspace.root, ignore_errors=True)

    def _container_job(self, name: str) -> "ContainerJob | None":
        """Return a job's container record, if any. Engines load late: most jobs need none."""
        folder = self._folder(name).path
        if not (folder / CONTAINER_RECORD).exists():
            return None
        from tunelock.backends.local.containers import ContainerJob

        return ContainerJob.read(folder)

    def _folder(self, name: str) -> JobFolder:
        if self._elsewhere:
            raise ElsewhereError(
                f"The job {name} was started on the machine '{self._elsewhere}' and cannot be "
                "reached from here.",
                "If that machine is gone, say so with `tunelock cancel --force`.",
            )
        return JobFolder(self._root, name)


def _inherited_variables() -> dict[str, str]:
    """Return the user's environment, without Prefect's and tunelock's own variables."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PREFECT_", "TUNELOCK_"))
    }
