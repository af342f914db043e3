"""One job, whose command really runs. This Python stands in for every image."""

import math
import os
import secrets
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from tests.support.hf.replies import stamp
from tunelock.job import processes

_PASSED_ON = (
    "HF_HUB_DISABLE_TELEMETRY",
    "HF_XET_CLIENT_RETRY_BASE_DELAY",
    "OMP_NUM_THREADS",
    "LANG",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
)
# The image ships without package lists, so nothing can be installed before an `update`.
_APT_GET = """#!/bin/sh
case " $* " in
*" update "*) touch {folder}/.lists ;;
*" install "*" git "*) test -e {folder}/.lists && ln -s {git} {folder}/git ;;
*) exit 100 ;;
esac
"""


class Container:
    def __init__(self, namespace, request, folder, endpoint, created_at):
        self.id = secrets.token_hex(12)
        self.namespace, self.request = namespace, request
        self.stage, self.message = "SCHEDULING", None
        self.created_at, self.started_at, self.finished_at = created_at, None, None
        self.events = []
        """The time and text of each line of its log."""
        self.unlisted_for = 0
        self.starting_seconds = 0
        """How long its start took, which is billed and no part of its time limit."""
        self._folder, self._endpoint = folder / self.id, endpoint
        self._process = self._verdict = self._timer = None
        self._ended = threading.Event()
        self._lock = threading.Lock()

    @property
    def name(self):
        return self.request["labels"]["name"]

    @property
    def has_ended(self):
        return self._ended.is_set()

    @property
    def lines(self):
        return [text for _, text in self.events]

    def start(self, *, seconds_ago=0, python=sys.executable):
        """Nothing of the tests' own environment gets in, such as their tunelock or AWS keys."""
        with self._lock:
            if self.stage != "SCHEDULING":
                return
            self._folder.mkdir()
            variables = {
                **{name: os.environ[name] for name in _PASSED_ON if name in os.environ},
                "PATH": f"{Path(python).parent}:{self._programs()}",
                # Whatever the flavor, this machine has no GPU for a recipe to insist on.
                "TUNELOCK_GPUS": "0",
                "HOME": str(self._folder),
                "TMPDIR": str(self._folder),
                "PYTHONDONTWRITEBYTECODE": "1",
                "PIP_NO_INDEX": "1",
                "AWS_EC2_METADATA_DISABLED": "true",
                "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
                **self.request["environment"],
                **self.request.get("secrets", {}),
                "HF_ENDPOINT": self._endpoint,
                "JOB_ID": self.id,
            }
            self._process = subprocess.Popen(
                self.request["command"],
                cwd=self._folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            self.stage, self.started_at = "RUNNING", time.time() - seconds_ago
            self.say(f"===== Job started at {stamp(self.started_at)} =====")
            self._timer = threading.Timer(self.request.get("timeoutSeconds") or 1800, self.time_out)
            self._timer.daemon = True
            self._timer.start()
        threading.Thread(target=self._follow, daemon=True).start()

    def _programs(self):
        """Return a folder with this machine's programs. PyTorch's runtime images have no git."""
        folder = self._folder / "bin"
        folder.mkdir()
        programs = {file.name: file for top in ("/bin", "/usr/bin") for file in Path(top).iterdir()}
        for name in programs.keys() - {"git", "apt-get", "apt"}:
            (folder / name).symlink_to(programs[name])
        (folder / "apt-get").write_text(_APT_GET.format(git=shutil.which("git"), folder=folder))
        (folder / "apt-get").chmod(0o755)
        return folder

    def say(self, text):
        self.events.append((time.time(), text))

    def signal(self, number):
        self._process.send_signal(number)

    def pass_time(self, seconds):
        """Have it run for so much longer, at once, or until its limit. It needs no process."""
        limit = self.request["timeoutSeconds"]
        started = (self.started_at or time.time()) - seconds
        self.started_at = max(started, time.time() - limit)
        if time.time() - started >= limit:
            self.time_out()

    def reach_limit(self):
        self.pass_time(self.request["timeoutSeconds"] + 1)

    @property
    def billed_minutes(self):
        ran = self.starting_seconds + self._running_seconds
        return max(math.ceil(ran / 60), 1) if self.started_at else 0

    @property
    def _running_seconds(self):
        return round((self.finished_at or time.time()) - self.started_at) if self.started_at else 0

    def run_out_of_memory(self):
        self.end("ERROR", "Job failed with exit code: 137. Reason: OOMKilled")

    def time_out(self):
        self.end("ERROR", "Job timeout")

    def end(self, stage, message=None):
        """End it as the platform does: with no warning."""
        with self._lock:
            if self._verdict or self.has_ended:
                return
            self._verdict = stage, message
            if self._process is None:
                self._finish(stage, message)
                return
            doomed = processes.workers(f"no-job-{self.id}", leader=self._process.pid)
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            processes.send(doomed, signal.SIGKILL)
        self._ended.wait()

    def describe(self):
        times = {"createdAt": self.created_at, "startedAt": self.started_at}
        # Users report that the Hub gives a cancelled job neither an end nor a running time.
        is_untimed = self.stage == "CANCELED"
        times["finishedAt"] = None if is_untimed else self.finished_at
        ran = self._running_seconds
        return {
            **self.request,
            **{key: stamp(seconds) for key, seconds in times.items() if seconds},
            "id": self.id,
            "owner": {"id": "0" * 24, "name": self.namespace, "type": "user"},
            "status": {"stage": self.stage, "message": self.message},
            "secrets": sorted(self.request.get("secrets", {})),
            "durations": {
                "schedulingSecs": self.starting_seconds if self.started_at else None,
                "runningSecs": ran if self.started_at and not is_untimed else None,
                "totalSecs": None if is_untimed else self.starting_seconds + ran,
            },
        }

    def _follow(self):
        with self._process.stdout as output:
            for line in output:
                self.say(line.decode(errors="replace").removesuffix("\n"))
        code = self._process.wait()
        self._timer.cancel()
        own = ("ERROR", f"Job failed with exit code: {code}") if code else ("COMPLETED", None)
        with self._lock:
            self._finish(*(self._verdict or own))

    def _finish(self, stage, message):
        self.finished_at, self.message, self.stage = time.time(), message, stage
        self._ended.set()
