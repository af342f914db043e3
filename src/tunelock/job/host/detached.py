"""Starts and tracks a job that outlives the process that started it."""

from __future__ import annotations

import json
import math
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any, Iterator, Mapping

from tunelock.file_locks import is_held, try_lock
from tunelock.job import processes
from tunelock.job.description import Job
from tunelock.job.host.gpus import gpu_request_of

CONTAINER_RECORD = "container.json"
"""In the folder of a job that runs inside an image."""

_PAGE_BYTES = 1 << 20
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_REBOOTED = "the job ended without a result, and the machine has been rebooted"
# The shell exits at once, which leaves the job no parent whose death could take it along.
_DETACH = ': > started && { "$@" & echo $! > pid; }'
_WAIT_FOR_GPUS = (
    "import sys; sys.path.insert(0, sys.argv.pop(1)); "
    "from tunelock.job.host.gpu_queue import main; main()"
)


class JobFolder:
    """The folder that tracks one job. The job runs for as long as the folder's lock is held.

    If the folder is deleted while the job runs, the job is found by its processes' environment.
    """

    def __init__(self, home: Path, name: str) -> None:
        self.home = home
        self.name = name
        self.path = home / "jobs" / name
        self._marker = f"runner/{name}"

    @contextmanager
    def starting(self) -> Iterator[IO[bytes] | None]:
        """Yield the lock that `start` needs, or None if the job is or has been started."""
        file = self.path / "lock"
        lock = try_lock(file)
        while lock is None and not is_held(file):
            time.sleep(0.01)  # Only a status probe was in the way.
            lock = try_lock(file)
        try:
            yield None if self.has_started() else lock
        finally:
            if lock:
                lock.close()

    def start(
        self,
        lock: IO[bytes],
        job: Job,
        command: list[str],
        variables: Mapping[str, str],
        library: Path,
    ) -> None:
        """Start a Python command once its GPUs are free. `library` is where tunelock lies."""
        gpus = gpu_request_of(job, variables)
        if gpus:
            queue = [command[0], "-I", "-c", _WAIT_FOR_GPUS, str(library), str(self.home)]
            command = [*queue, self.name, json.dumps(asdict(gpus)), *command]
        self.set_state("queued" if gpus else "running", None)
        (self.path / "boot").write_text(_boot_id())
        marked = {**variables, processes.MARKER: self._marker}
        detach(_DETACH, ["sh", *command], self.path, marked, lock)

    def has_started(self) -> bool:
        if (self.path / "started").exists():
            return True
        return bool(self._processes_without_folder() or processes.workers(self.name))

    def set_state(self, state: str, detail: str | None) -> None:
        """Set what `status` says for as long as the job lives."""
        draft = self.path / "state.partial"
        draft.write_text(json.dumps({"state": state, "detail": detail}))
        draft.replace(self.path / "state.json")

    def status(self) -> dict[str, Any]:
        """Return the fields of a `JobStatus`."""
        if self._processes_without_folder():
            return {"state": "running", "detail": f"its folder in {self.home} has been deleted"}
        # If the runner and its guard were both killed, the workers are left to us.
        if is_held(self.path / "lock") or not processes.end_workers(self.name):
            with suppress(FileNotFoundError):
                return dict(json.loads((self.path / "state.json").read_bytes()))
            return {"state": "running"}
        if self._is_of_another_boot():
            return {"state": "ended", "ending": "lost", "reason": _REBOOTED}
        return {"state": "ended"}

    def seconds_run(self) -> int | None:
        """Return the time from getting its GPUs to its last line of output."""
        with suppress(OSError):
            began, ended = ((self.path / name).stat().st_mtime for name in ("state.json", "log"))
            return max(math.ceil(ended - began), 0)
        return None

    def logs(self, offset: int) -> tuple[list[str], int]:
        """Return the whole lines of the log after a byte offset, and the next offset."""
        page = b""
        with suppress(FileNotFoundError), (self.path / "log").open("rb") as log:
            log.seek(offset)
            page = log.read(_PAGE_BYTES)
        whole = page[: page.rfind(b"\n") + 1]
        if not whole and len(page) == _PAGE_BYTES:
            return [page.decode(errors="replace")], offset + len(page)
        return whole.decode(errors="replace").split("\n")[:-1], offset + len(whole)

    def remove_log(self, size: int) -> None:
        """Empty the log if it has exactly `size` bytes. Its time stays, for `seconds_run`."""
        log, empty = self.path / "log", self.path / "log.partial"
        with suppress(OSError):
            status = log.stat()
            if status.st_size == size:
                empty.touch()
                os.utime(empty, ns=(status.st_atime_ns, status.st_mtime_ns))
                empty.replace(log)

    def cancel(self) -> None:
        alive = self._processes_without_folder()
        for pid in alive:
            # Only the runner is in the session of the shell that started it and exited.
            with suppress(ProcessLookupError):
                if os.getsid(pid) not in alive:
                    processes.send([pid], signal.SIGTERM)
        if not is_held(self.path / "lock"):
            return
        # For a queued job that the signal misses. A runner reads the store's stop record.
        with suppress(OSError):
            (self.path / "cancelled").touch()
        with suppress(FileNotFoundError, ValueError):
            # Nodes may share a home, and on another one the number means another process.
            if not self._is_of_another_boot():
                processes.send([int((self.path / "pid").read_text())], signal.SIGTERM)

    def is_cancelled(self) -> bool:
        return (self.path / "cancelled").exists()

    def _processes_without_folder(self) -> set[int]:
        """Return the runner and its descendants if the job's folder has been deleted."""
        return set() if (self.path / "started").exists() else processes.workers(self._marker)

    def _is_of_another_boot(self) -> bool:
        with suppress(FileNotFoundError):
            return (self.path / "boot").read_text() != _boot_id()
        return False


def detach(
    script: str, arguments: list[str], folder: Path, variables: Mapping[str, str], lock: IO[bytes]
) -> None:
    """Run a shell script that leaves a process behind. `arguments` start with its `$0`.

    That process has a session of its own, holds `lock`, and prints to the folder's log.
    """
    with (folder / "log").open("ab") as log:
        subprocess.run(
            ["/bin/sh", "-c", script, *arguments],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
            check=True,
        )


def live_jobs(home: Path) -> list[str]:
    """Return the names of the queued and running jobs in a home."""
    return sorted(lock.parent.name for lock in home.glob("jobs/*/lock") if is_held(lock))


def _boot_id() -> str:
    with suppress(OSError):
        return _BOOT_ID.read_text()
    return ""
