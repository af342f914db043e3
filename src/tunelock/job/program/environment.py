"""Builds the program's environment: installs the requirements, then runs `setup`."""

from __future__ import annotations

import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from tunelock.file_locks import locked, try_lock
from tunelock.hashing import digest_value
from tunelock.job.description import SMOKE_RUN_VARIABLE, Job
from tunelock.job.failures import JobFailed
from tunelock.job.journal import Journal
from tunelock.job.processes import MARKER
from tunelock.job.program import venvs
from tunelock.job.program.child import Child
from tunelock.job.restarts import RestartPolicy
from tunelock.job.stopping import StopFlag
from tunelock.job.workspace import Workspace

_RECORDED = ("torch", "transformers", "trl", "peft", "accelerate", "datasets", "tokenizers")
# Every job waits for this, and importlib.metadata and json take five times as long to load.
_PRINT_VERSIONS = """
import os, sys
print("python", sys.version.split()[0])
for folder in filter(os.path.isdir, reversed(sys.path)):
    for entry in os.listdir(folder) if os.access(folder, os.R_OK) else ():
        name = entry.replace(".", "-").partition("-")[0].lower()
        about = "METADATA" if entry.endswith(".dist-info") else "PKG-INFO"
        file = os.path.join(folder, entry, about)
        if name in sys.argv[1:] and os.path.isfile(file):
            for line in open(file, encoding="utf-8", errors="replace"):
                if line.startswith("Version:"):
                    print(name, line.split()[1])
                    break
"""
_SEND_ENVIRONMENT = "import json,os,sys; json.dump(dict(os.environ), open(sys.argv[1], 'w'))"


class Environment:
    """A virtual environment of the job's own, so that what it installs reaches no other job.

    It sees the cached environment of the requirements, and the runner's packages under that.
    """

    def __init__(self, job: Job, workspace: Workspace, journal: Journal, stop: StopFlag) -> None:
        self._job = job
        self._workspace = workspace
        self._journal = journal
        self._stop = stop
        self._folder = workspace.scratch / "venv"
        self._held = ExitStack()
        self.variables = {**os.environ, MARKER: job.name}
        self.python = sys.executable
        self._use(Path(sys.executable))
        # A container's Python ends with the job, and there `pip uninstall` works too.
        if job.image is None and job.requirements is None:
            venvs.create(self._folder, allow_user_installs=True)
            self._activate()

    def __enter__(self) -> Environment:
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def install_requirements(self) -> None:
        """Install the requirements into a cached environment, or reuse one, and build on it."""
        if self._job.requirements is None:
            return
        cached = self._cached_environment(self._job.requirements)
        # `setup` may patch or uninstall a requirement, so it gets a copy of them.
        venvs.create(self._folder, over=cached, copy=bool(self._job.setup))
        self._use(cached / "bin" / "python")
        self._activate()

    def run_setup(self) -> None:
        """Run the setup commands in one shell, and adopt the environment that they leave."""
        if not self._job.setup:
            return
        # A pipe, since the environment holds secrets that must not reach the disk.
        pipe = self._workspace.scratch / "environment"
        os.mkfifo(pipe, 0o600)
        received: list[bytes] = []
        reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
        reader.start()
        send = shlex.join([sys.executable, "-I", "-c", _SEND_ENVIRONMENT, str(pipe)])
        # The subshell's status fails `a && b` too, which `set -e` alone would let pass.
        lines = [f"{command}\n(exit $?)" for command in self._job.setup]
        script = "\n".join(["set -e", *lines, send])
        self._journal.event("Running setup.")
        self._run("setup", [shell(), "-c", script], self._workspace.workdir, keep_workers=True)
        reader.join(5)
        if not received:
            raise JobFailed.from_reason(
                "setup left its shell early. Remove `exit` and `exec` from it"
            )
        before, self.variables = self.variables, json.loads(received[0])
        self.variables[MARKER] = self._job.name
        if self.variables.get("PATH") != before["PATH"]:
            self.python = shutil.which("python", path=self.variables.get("PATH")) or self.python

    def versions(self) -> dict[str, str]:
        """Return the versions that the program really gets."""
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            command = [self.python, "-c", _PRINT_VERSIONS, *_RECORDED]
            output = subprocess.check_output(
                command, env=self.variables, stderr=subprocess.DEVNULL, text=True, timeout=60
            )
            # Of a package that is installed twice, the one that is imported comes last.
            return dict(line.split() for line in output.splitlines())
        return {}

    def _use(self, python: Path) -> None:
        self.python = str(python)
        path = self.variables.get("PATH", os.defpath)
        self.variables["PATH"] = f"{python.parent}{os.pathsep}{path}"

    def _activate(self) -> None:
        self._use(self._folder / "bin" / "python")
        self.variables["VIRTUAL_ENV"] = str(self._folder)
        # With this set, `conda activate` would put its folder behind ours on PATH.
        self.variables.pop("CONDA_SHLVL", None)

    def _cached_environment(self, requirements: dict[str, Any]) -> Path:
        """Return an environment that is as pip left it, and keep it in place until the job ends.

        File modes do not stop a job that runs as root, so one that was written to is built again.
        """
        shipped = self._job.source if requirements["local_paths"] else None
        # Not the patch level, in which a login node that stages this may differ from the job's.
        python = [sys.executable, sys.implementation.cache_tag, sysconfig.get_platform()]
        key = digest_value([requirements, shipped, self._job.refreshed, python])[:16]
        # A smoke run tests the newest versions, so it never reuses an environment.
        is_smoke_run = SMOKE_RUN_VARIABLE in self._job.env
        workspace = self._workspace
        parent = workspace.fresh_environments if is_smoke_run else workspace.environments
        with locked(parent / f"{key}.lock"):
            for number in itertools.count(1):
                folder = parent / f"{key}-{number}"
                ready, in_use = folder / "ready", folder.with_suffix(".in-use")
                if ready.exists() and ready.read_text() == venvs.fingerprint(folder):
                    break
                if unused := try_lock(in_use):
                    with unused:
                        self._build(folder, requirements)
                        ready.write_text(venvs.fingerprint(folder))
                    break
            self._held.enter_context(locked(in_use, shared=True))
        return folder

    def _build(self, folder: Path, requirements: dict[str, Any]) -> None:
        if (folder / "ready").exists():
            self._journal.event("The cached environment was changed after it was installed.")
        self._journal.event("Installing the requirements.")
        shutil.rmtree(folder, ignore_errors=True)
        venvs.create(folder)
        python = str(folder / "bin" / "python")
        (folder / "requirements.txt").write_text(requirements["text"], encoding="utf-8")
        (folder / "constraints.txt").write_text(requirements["constraints"], encoding="utf-8")
        install = [python, "-m", "pip", "install", "--no-input", "--disable-pip-version-check"]
        install += ["--upgrade"] if SMOKE_RUN_VARIABLE in self._job.env else []
        install += ["-r", str(folder / "requirements.txt"), "-c", str(folder / "constraints.txt")]
        self._run("installing the requirements", install, self._workspace.source)

    def _run(self, what: str, command: list[str], cwd: Path, *, keep_workers: bool = False) -> None:
        """Run a command to its end, and again for as long as a network fault is waited out."""
        policy = RestartPolicy(self._job.recovery)
        while True:
            child = Child(command, cwd, self.variables, self._journal)
            while child.wait(0.1) is None and not self._stop.raised:
                pass
            code = child.finish(keep_workers=keep_workers and child.wait(0) == 0)
            self._stop.check()
            log = self._journal.take_tail()
            if not code:
                return
            failure = JobFailed.from_exit(what, log, code)
            if failure.diagnosis.cause != "network" or policy.record_failure(
                failure.diagnosis, code, progressed=False, may_have_begun=False
            ):
                raise failure
            self._journal.event(f"Failed: {failure.reason} (network). Trying again.")
            self._stop.sleep(policy.pause)


def shell() -> str:
    return shutil.which("bash") or "/bin/sh"
