"""A real Slurm with two nodes, no accounting database and no network beyond itself."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.namespaces import Namespace
from tests.support.rigs import rig
from tests.support.waiting import until

HERE = Path(__file__).parent
COMMANDS = ("sbatch", "scancel", "scontrol", "squeue")


class Slurm:
    """The cluster. `bin` has its commands, which enter its namespaces."""

    def __init__(self, root):
        self.root, self.bin = root, root / "bin"
        self.home = None
        """The folder of the present test's jobs."""
        shutil.copy(HERE / "slurm.conf", root)
        files = rig("slurm").resolve()
        self.namespace = Namespace(HERE / "start.sh", root / "log", FILES=files, STATE=root)
        self.bin.mkdir()
        enter, conf = shlex.join(self.namespace.enter), shlex.quote(str(root / "slurm.conf"))
        for name in COMMANDS:
            # A job finds this script too, and is inside already.
            (self.bin / name).write_text(
                f'#!/bin/sh\n[ ! -e /run/gpu0 ] || exec /usr/bin/{name} "$@"\n'
                f'exec {enter} env -C "$PWD" SLURM_CONF={conf} /usr/bin/{name} "$@"\n'
            )
            (self.bin / name).chmod(0o755)

    def target(self, **options):
        """Return the keys of a spec that runs here."""
        own = {"backend": "slurm", "home": str(self.home), "poll_seconds": 0.3}
        return {"target": "hpc", "targets.hpc": own | options}

    def run(self, command, *arguments):
        done = subprocess.run(
            [self.bin / command, *arguments], cwd=self.root, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def queue(self, *arguments):
        """The ids of the jobs that have not ended."""
        return self.run("squeue", "--noheader", "--format=%i", *arguments).split()

    def occupy(self, partition, *arguments):
        """Submit another user's job that takes both nodes, and return its id."""
        whole = ["--nodes=2", "--exclusive", f"--partition={partition}", f"--output={os.devnull}"]
        return self.run("sbatch", "--parsable", *whole, *arguments)

    def preempt(self):
        """Take the nodes away from the running job, and then free them."""
        self.occupy("high", "--wrap=true")

    def jobs(self):
        """The names of the jobs that were really started."""
        return sorted(file.parent.name for file in self.home.glob("jobs/*/started"))

    def await_forgetting(self, name):
        until(lambda: not self.queue("--states=all", f"--name={name}"), "Slurm to forget the job")

    def empty(self):
        if jobs := self.queue():
            subprocess.run([self.bin / "scancel", *jobs], cwd=self.root, check=False)
            until(lambda: not self.queue(), "the jobs to end")


@pytest.fixture(scope="module")
def slurm_daemons(tmp_path_factory):
    cluster = Slurm(tmp_path_factory.mktemp("slurm"))
    yield cluster
    cluster.namespace.close()


@pytest.fixture
def slurm(slurm_daemons, tmp_path, monkeypatch):
    """The cluster, with this process and its children on its login node."""
    monkeypatch.setenv("PATH", f"{slurm_daemons.bin}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    slurm_daemons.home = tmp_path / "the cluster's home"
    yield slurm_daemons
    slurm_daemons.empty()


@pytest.fixture
def on_slurm(slurm, project):
    """The cluster, with `project` pointed at it and at its store."""
    project.set(slurm.target())
    project.store = slurm.home / "store"
    return slurm
