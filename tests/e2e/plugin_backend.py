"""A backend of another package, written from the guide as version 0.1.0 had it.

Do not update it to a newer interface: it stands for the backends that users have written.
Its platform is a folder with one subfolder for each job, and its jobs are local processes.
"""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tunelock.backends.base import Backend, JobStatus


class FolderBackend(Backend):
    class Options(Backend.Options):
        root: str
        """The folder that holds the jobs."""

    has_torch = False
    poll_seconds = 0.1

    def __init__(self, root):
        self.root = Path(root)

    @classmethod
    def configured(cls, options):
        return cls(options.root)

    @classmethod
    def at(cls, place):
        return cls(place["root"])

    def place(self):
        return {"backend": "folder", "root": str(self.root)}

    def default_store(self):
        return str(self.root / "store")

    def render(self, job):
        home = str(self.root / "home")
        arguments = ["runtime.zip", job.name, job.store, job.paths.claim, home]
        return {"command": [sys.executable, *arguments], "seconds": job.limited(3600)}

    def submit(self, job, secrets):
        folder = self.root / "jobs" / job.name
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            return
        shutil.copy(Path(job.store, job.runtime, "files", "runtime.zip"), folder)
        script = '"$@" >log 2>&1 & echo $! >pid; wait; touch ended'
        subprocess.Popen(
            ["sh", "-c", script, "sh", *self.render(job)["command"]],
            cwd=folder,
            env={**os.environ, **secrets},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def find(self, name):
        return name if (self.root / "jobs" / name).is_dir() else None

    def status(self, job_id):
        if (self.root / "jobs" / job_id / "ended").exists():
            return JobStatus("ended", facts={"machine": "this one"})
        return JobStatus("running")

    def logs(self, job_id, cursor=None):
        log = self.root / "jobs" / job_id / "log"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return lines[cursor or 0 :], len(lines)

    def cancel(self, job_id):
        if self.status(job_id).state != "ended":
            os.kill(int((self.root / "jobs" / job_id / "pid").read_text()), signal.SIGTERM)

    def live_jobs(self):
        names = [folder.name for folder in self.root.glob("jobs/*")]
        return [name for name in names if self.status(name).state != "ended"]
