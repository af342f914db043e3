"""A user's project in a folder, driven from the command line or from Python."""

import hashlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

import tunelock
from tests.support.prefect_api import close_open_flow_runs
from tests.support.waiting import PATIENCE_SECONDS, until
from tunelock.cli.dispatch import dispatch
from tunelock.file_locks import is_held
from tunelock.job import processes
from tunelock.spec.overrides import apply_override

STEPPER = Path(__file__).with_name("stepper.py")


def chain(steps):
    """What the stepper writes when it has taken each step exactly once."""
    value = ""
    for step in range(1, steps + 1):
        value = hashlib.sha256(f"{value}{step}".encode()).hexdigest()
    return value


def model_of(report):
    """What the stepper wrote, from a report or from its JSON."""
    return Path(dict(report)["output_dir"], "model.txt").read_text()


@dataclass
class Answer:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Project:
    """Tests share one home, and so one Prefect server. Unique names keep their runs apart."""

    def __init__(self, root):
        self.root = root
        self.name = f"t{uuid.uuid4().hex[:8]}"
        self.folder = root / "project"
        self.control = root / "control"
        self.store = root / "store"
        self.environment = {}
        self.wrapper = []
        self.values = {"name": self.name, "targets": {"local": {"store": str(self.store)}}}
        self._commands = []
        self.folder.mkdir(parents=True)
        self.control.mkdir()

    @property
    def spec(self):
        return self.folder / "spec.yaml"

    @property
    def home(self):
        return Path(self.environment.get("TUNELOCK_HOME") or os.environ["TUNELOCK_HOME"])

    def write(self, name, content):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            content = "".join(f"{json.dumps(row)}\n" for row in content)
        file.write_text(content)
        return file

    def set(self, changes):
        """Edit the spec, with dotted keys."""
        for key, value in changes.items():
            apply_override(self.values, key, value)
        self.spec.write_text(json.dumps(self.values, indent=1))
        return self

    def script(self, code, **train):
        self.write("train.py", code)
        return self.set({"train": {"method": "script", "entry": "train.py", **train}})

    def stepper(self, *actions):
        self.order(*actions)
        self.set({"recovery.pause_seconds": 0})
        if any(action.startswith("oom") for action in actions):
            # Tests order this to get a failed job, and a restart would get past it.
            self.set({"recovery.max_restarts": 0})
        return self.script(
            STEPPER.read_text(),
            env={"CONTROL": str(self.control)},
            progress=r"step (?P<step>\d+)/(?P<total>\d+) loss (?P<loss>\S+)",
        )

    def sft(self, model):
        """Have a tiny model learn to say "ok", which takes its held-out score from 0 to 1."""
        for name, numbers in (("train", range(16)), ("eval", range(100, 120))):
            rows = [{"question": f"Is {number} fine?", "answer": "ok"} for number in numbers]
            self.write(f"{name}.jsonl", rows)
        args = {"max_steps": 30, "learning_rate": 2e-2, "per_device_train_batch_size": 4}
        return self.set(
            {
                "model": str(model),
                "data": {"train": "train.jsonl", "eval": "eval.jsonl"},
                "train": {"lora": {"r": 8}, "args": args},
                "evaluate": {"max_new_tokens": 4, "gate": {"min_gain": 0.5}},
            }
        )

    def order(self, *actions):
        (self.control / "actions").write_text(" ".join(actions))

    def release(self):
        (self.control / "release").touch()

    def notes(self, name):
        file = self.control / name
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [json.loads(line) for line in lines]

    def held(self, count=1):
        """Wait until the stepper has paused this often, and return its note."""
        return until(lambda: self.notes("holds")[count - 1 :], "the stepper to pause")[0]

    def starts(self):
        """The step from which each launch started."""
        return [launch["start"] for launch in self.notes("launches")]

    def jobs(self):
        """The jobs that were really started."""
        return sorted(file.parent.name for file in self.home.glob(f"jobs/{self.name}-*/started"))

    def stored_checkpoints(self):
        manifests = self.store.glob("runs/*/attempts/*/job/checkpoint/*/manifest.json")
        found = {}
        for file in sorted(manifests):
            with suppress(FileNotFoundError):
                found[json.loads(file.read_text())["about"]["path"]] = file.parent
        return found

    def workspace(self):
        return next(path for path in self.home.glob(f"work/{self.name}-*") if path.is_dir())

    def kill_runner(self):
        pids = self.home.glob(f"jobs/{self.name}-*/pid")
        newest = max(pids, key=lambda file: file.stat().st_mtime_ns)
        os.kill(int(newest.read_text()), signal.SIGKILL)
        until(lambda: not processes.workers(newest.parent.name), "the workers to end")

    def run(self, **options):
        return tunelock.run(self.spec, **options)

    def start(self, *arguments, **options):
        return self.start_python("-m", "tunelock", *arguments, **options)

    def start_python(self, *arguments, **options):
        command = subprocess.Popen(
            [*self.wrapper, sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **self.environment},
            text=True,
            start_new_session=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        )
        self._commands.append(command)
        return command

    def finish(self, command):
        out, err = command.communicate(timeout=PATIENCE_SECONDS)
        return Answer(command.returncode, out, err)

    def cli(self, *arguments, code=0):
        answer = self.finish(self.start(*arguments))
        assert answer.code == code, answer.err
        return answer

    def call(self, *arguments, code=0):
        """Do what `cli` does, but in this process, which has paid for the imports already."""
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with (
            chdir(self.folder),
            mock.patch.dict(os.environ, self.environment),
            mock.patch.object(sys, "argv", ["tunelock", *map(str, arguments)]),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            ended = dispatch(sys.argv[1:])
        answer = Answer(ended, *(stream.buffer.getvalue().decode() for stream in (out, err)))
        assert answer.code == code, answer.err
        return answer

    def close(self):
        for command in self._commands:
            if command.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(command.pid, signal.SIGKILL)
                command.communicate()
        for job in self.jobs():
            self._end_job(job)
        if any(command.returncode < 0 for command in self._commands):
            close_open_flow_runs()
        # Or every later command would look through this project's store, which may be gone.
        for note in self.home.glob("stores/[!.]*"):
            note.unlink()
        # Every command lists the home's own store, which a target without `store` uses.
        for run in self.home.glob(f"store/runs/{self.name}-*"):
            shutil.rmtree(run, ignore_errors=True)

    def _end_job(self, job):
        folder = self.home / "jobs" / job
        with suppress(OSError, ValueError):
            if is_held(folder / "lock"):
                os.kill(int((folder / "pid").read_text()), signal.SIGKILL)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()
