"""Builds the command line and variables of a launch. No value passes through a shell."""

from __future__ import annotations

import json
import os
import pkgutil
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Mapping

import tunelock
from tunelock.job.artifacts.restore import Resume
from tunelock.job.cluster import Cluster
from tunelock.job.description import Job
from tunelock.job.machine import Machine
from tunelock.job.placeholders import as_variables, expand, with_secrets
from tunelock.job.program.environment import Environment, shell
from tunelock.job.program.exit_recorders import SIGNAL_FILE_VARIABLE, ShellRecorder, SigtermRecorder
from tunelock.job.program.sagemaker_toolkit import toolkit_variables
from tunelock.job.workspace import Workspace


def job_variables(
    job: Job, workspace: Workspace, places: Mapping[str, str], machine: Machine
) -> dict[str, str]:
    """Return the variables that `setup` and every launch get."""
    variables = {
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(int(job.recovery["stop_seconds"])),
        # One tracker run spans all restarts and attempts, and runs that continue this one.
        "WANDB_RUN_ID": places["tracker_run_id"],
        "WANDB_RESUME": "allow",
        **as_variables(places),
        "TUNELOCK_ATTEMPT": str(job.attempt),
        "TUNELOCK_SEED": str(job.seed),
        "TUNELOCK_PROGRESS_FILE": str(workspace.events),
    }
    if machine.interface and len(machine.hosts) > 1:
        for name in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"):
            variables[name] = os.environ.get(name, machine.interface)
    if job.is_recipe:
        variables["TUNELOCK_TOKENS_DIR"] = str(workspace.tokens)
        variables["TUNELOCK_GPUS"] = os.environ.get("TUNELOCK_GPUS", str(job.gpus))
    else:
        variables.update(toolkit_variables(job, workspace, places, machine))
    return dict(with_secrets({**variables, **expand(job.env, places)}, job.secrets))


class Program:
    """The job's entry: a recipe, a script, a module or a function."""

    def __init__(
        self,
        job: Job,
        workspace: Workspace,
        environment: Environment,
        places: Mapping[str, str],
        cluster: Cluster,
    ) -> None:
        self._cluster = cluster
        self._job = job
        self._workspace = workspace
        self._environment = environment
        self._places = places
        self.shell_recorder = ShellRecorder(workspace.scratch)
        self.sigterm_recorder = SigtermRecorder(workspace.scratch)

    @property
    def is_shell(self) -> bool:
        return self._job.entry["kind"] == "shell" and not self._job.uses_torchrun

    def prepare(self, resume: Resume | None) -> tuple[list[str], dict[str, str]]:
        """Write what one launch needs, and return its command and variables."""
        job, python = self._job, self._environment.python
        command = [*self._entry(resume), *expand(job.args, self._places)]
        if job.uses_torchrun:
            torchrun = [python, "-m", "torch.distributed.run", *self._rendezvous(), "--no-python"]
            command = [*torchrun, f"--nproc-per-node={job.processes}", *command]
        variables = dict(self._environment.variables)
        search = [self._workspace.workdir, self._workspace.source, variables.get("PYTHONPATH")]
        runtime = Path(tunelock.__file__).parent.parent
        if job.is_recipe:
            search.insert(0, runtime)
        elif "MLFLOW_TRACKING_URI" in variables and self._cluster.is_leader:
            path = os.pathsep.join(str(entry) for entry in (runtime, *search) if entry)
            variables.update(self._mlflow_variables({**variables, "PYTHONPATH": path}))
        variables["PYTHONPATH"] = os.pathsep.join(str(entry) for entry in search if entry)
        if resume is not None:
            variables["TUNELOCK_RESUME_FROM"] = str(resume.folder)
        if self.is_shell:
            variables["BASH_ENV"] = self.shell_recorder.prepare(variables.get("BASH_ENV"))
        if not job.is_recipe:
            variables[SIGNAL_FILE_VARIABLE] = self.sigterm_recorder.prepare()
        return with_secrets(command, job.secrets), variables

    def _mlflow_variables(self, variables: dict[str, str]) -> dict[str, str]:
        """Return the variables that make a script continue its MLflow run.

        Errors are ignored: a script may lack MLflow, and one that uses it will report them itself.
        """
        command = [self._environment.python, "-m", "tunelock.recipes.mlflow_run"]
        with suppress(OSError, ValueError, IndexError, subprocess.SubprocessError):
            done = subprocess.run(
                command,
                env=variables,
                cwd=self._workspace.workdir,
                capture_output=True,
                timeout=120,
            )
            return dict(json.loads(done.stdout.splitlines()[-1]))
        return {}

    def _rendezvous(self) -> list[str]:
        """Return torchrun's options for finding the other nodes."""
        cluster = self._cluster
        if cluster.size == 1:
            # Otherwise the workers look for each other by the host's name, which may not resolve.
            return ["--standalone", "--local-addr=127.0.0.1"]
        # A new port for each launch, since the last one's may linger.
        with socket.create_server(("", 0)) as probe:
            port = probe.getsockname()[1]
        master = [f"--master-addr={cluster.hosts[0]}", f"--master-port={cluster.gather(port)[0]}"]
        return [f"--nnodes={cluster.size}", f"--node-rank={cluster.rank}", *master]

    def _entry(self, resume: Resume | None) -> list[str]:
        kind, target = self._job.entry["kind"], self._job.entry["target"]
        python, scratch = self._environment.python, self._workspace.scratch
        if kind == "recipe":
            shutil.rmtree(self._workspace.output, ignore_errors=True)
            self._workspace.output.mkdir()
            config = expand(self._job.config, self._places)
            config["foreign_checkpoint"] = resume is not None and resume.artifact is None
            (scratch / "config.json").write_text(json.dumps(config))
            return [python, "-m", f"tunelock.recipes.{target}", str(scratch / "config.json")]
        if kind == "function":
            (scratch / "call.py").write_bytes(pkgutil.get_data(__name__, "call.py") or b"")
            return [python, str(scratch / "call.py"), target]
        if kind == "module":
            return [python, "-m", target]
        return [shell() if kind == "shell" else python, target]
