"""The functions that backends call on a host: an SSH node, or a cluster's login node."""

from __future__ import annotations

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterable

from tunelock.errors import InputError
from tunelock.job.description import Job
from tunelock.job.host import detached
from tunelock.job.host.detached import JobFolder
from tunelock.job.host.gpus import describe_machine, visible_gpus
from tunelock.job.runtime import ARCHIVE
from tunelock.store.folder import FolderStore
from tunelock.store.ssh.client import PYTHON_LINK
from tunelock.store.trees import get_files, require_manifest

_PIP = "pip.whl"
# A connection's own variables, such as a forwarded agent's socket, die with it.
_NOT_INHERITED = ("SSH_", "TUNELOCK_", "PREFECT_")
DESCRIBE_PYTHON = """
import importlib.util, json, sys
missing = [name for name in sys.argv[1:] if not importlib.util.find_spec(name)]
print(json.dumps({"version": sys.version_info[:2], "missing": missing}))
"""


def make_home(home: str) -> None:
    Path(home).expanduser().mkdir(mode=0o700, parents=True, exist_ok=True)


def exists(path: str) -> bool:
    return Path(path).expanduser().exists()


def count_gpus(variables: dict[str, str]) -> int:
    return len(visible_gpus({**os.environ, **variables}))


def hardware(home: str, variables: dict[str, str]) -> dict[str, Any] | None:
    return describe_machine(Path(home).expanduser(), {**os.environ, **variables})


def describe_python(
    named: str | None, variables: dict[str, str], packages: list[str]
) -> dict[str, Any]:
    """Return the `path` and `version` of the jobs' Python, and the packages `missing` from it."""
    variables = {**os.environ, **variables}
    python: str | None = sys.executable
    if named:
        python = shutil.which(Path(named).expanduser(), path=variables.get("PATH"))
    if python is None:
        raise InputError(f"There is no program {named}.", "Give the target's 'python' a full path.")
    python = str(Path(python).absolute())
    done = subprocess.run(
        [python, "-c", DESCRIBE_PYTHON, *packages],
        env=variables,
        cwd="/",
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    with suppress(ValueError, IndexError, TypeError):
        return {"path": python, **json.loads(done.stdout.splitlines()[-1])}
    raise InputError(
        f"{python} does not run as Python 3.", "Name another as the target's 'python'."
    )


def lacks_pip(home: str) -> bool:
    return not Path(home, _PIP).expanduser().exists()


def keep_pip(home: str, wheel: Iterable[bytes]) -> None:
    """Save pip's wheel in the home, for a Python that has no pip."""
    root = Path(home).expanduser()
    draft = root / f".{_PIP}.{os.getpid()}"
    draft.write_bytes(b"".join(wheel))
    draft.replace(root / _PIP)


def submit(request: dict[str, Any], secrets: dict[str, str], runtime: Iterable[bytes]) -> None:
    """Start a job. `runtime` is empty if the store is a folder, which holds it already."""
    job = Job.from_json(request["job"])
    folder = _folder(request["home"], job.name)
    archive = folder.path / ARCHIVE
    with folder.starting() as lock:
        if lock is None:
            return
        store, variables = put_runtime(request, runtime), job_variables(request, secrets)
        arguments = [job.name, store, job.paths.claim, str(folder.home)]
        folder.start(lock, job, [request["python"], str(archive), *arguments], variables, archive)


def put_runtime(request: dict[str, Any], runtime: Iterable[bytes]) -> str:
    """Put `runtime.zip` into the job's folder, and return the store as the job opens it."""
    job, store = Job.from_json(request["job"]), str(request["store"])
    folder = _folder(request["home"], job.name).path
    folder.mkdir(parents=True, exist_ok=True)
    # Written aside, since several commands may submit the job at once.
    with tempfile.TemporaryDirectory(dir=folder) as aside:
        if sent := b"".join(runtime):
            Path(aside, ARCHIVE).write_bytes(sent)
        else:
            store = str(Path(store).expanduser())
            _fetch_runtime(FolderStore(Path(store)), job, Path(aside))
        if not (folder / ARCHIVE).exists():
            Path(aside, ARCHIVE).replace(folder / ARCHIVE)
    return store


def inherited_variables() -> dict[str, str]:
    return {name: text for name, text in os.environ.items() if not name.startswith(_NOT_INHERITED)}


def job_variables(request: dict[str, Any], secrets: dict[str, str]) -> dict[str, str]:
    """Return this process's environment, with the target's variables and the job's secrets."""
    variables = {**inherited_variables(), **request["environment"], **secrets}
    if request["borrows_pip"]:
        search = (variables.get("PYTHONPATH"), str(Path(request["home"], _PIP).expanduser()))
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, search))
    return variables


def has_started(home: str, name: str) -> bool:
    return _folder(home, name).has_started()


def status(home: str, name: str) -> dict[str, Any]:
    return {**_folder(home, name).status(), "facts": {"machine": platform.node()}}


def seconds_run(home: str, name: str) -> int | None:
    return _folder(home, name).seconds_run()


def logs(home: str, name: str, offset: int) -> tuple[list[str], int]:
    return _folder(home, name).logs(offset)


def remove_log(home: str, name: str, size: int) -> None:
    _folder(home, name).remove_log(size)


def cancel(home: str, name: str) -> None:
    _folder(home, name).cancel()


def live_jobs(home: str) -> list[str]:
    return detached.live_jobs(Path(home).expanduser())


def _folder(home: str, name: str) -> JobFolder:
    return JobFolder(Path(home).expanduser(), name)


def _fetch_runtime(store: FolderStore, job: Job, folder: Path) -> None:
    if store.read(job.paths.claim) is None:
        raise InputError(
            f"The store {store.url} is not mounted here.",
            "A plain path must be one folder on both machines. "
            "For a folder of the node's own, write ssh://HOST/folder.",
        )
    get_files(store, job.runtime, require_manifest(store, job.runtime), folder)


def leave_python_link() -> None:
    """Link to this Python from the home, for commands such as `show` that have no spec.

    They cannot know the target's `python`.
    """
    link = Path.home() / PYTHON_LINK
    if sys.executable not in (shutil.which("python3"), shutil.which("python"), str(link)):
        with suppress(OSError):
            link.parent.mkdir(mode=0o700, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(sys.executable)
