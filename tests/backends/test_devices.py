"""`processes: auto`, and the queue for GPUs, against a stand-in for nvidia-smi."""

import os
import signal
import sys
from pathlib import Path

import pytest

import tunelock
from tests.support.gpus import install_gpus
from tests.support.waiting import until
from tunelock.backends.base import Backend
from tunelock.backends.local import LocalBackend
from tunelock.errors import InputError
from tunelock.job.description import Job
from tunelock.job.host.detached import JobFolder
from tunelock.job.host.gpus import VISIBLE, gpu_request_of, visible_gpus
from tunelock.pipeline.evaluating.generation import generation_job
from tunelock.pipeline.loading import load_context
from tunelock.runs.cancel import stop_run
from tunelock.runs.catalog import find_run
from tunelock.runs.jobs import auto_processes, training_job
from tunelock.runs.keys import run_inputs
from tunelock.runs.staged import Staged, StagedSource

pytestmark = pytest.mark.without_prefect

IDLE = f"import os, signal; print(os.environ.get('{VISIBLE}'), flush=True); signal.pause()"


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path / 'gpus'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv(VISIBLE, raising=False)
    return install_gpus(tmp_path / "gpus", 3)


@pytest.fixture
def start(tmp_path, gpus):
    """Start an idle job, and return once it runs or has its place in the queue."""
    started = []

    def start(name, kind="recipe", **fields):
        folder = JobFolder(tmp_path / "home", f"{tmp_path.name}-{name}")
        job = Job("run", "work", {"kind": kind}, {}, **fields)
        library = Path(tunelock.__file__).parent.parent
        with folder.starting() as lock:
            folder.start(lock, job, [sys.executable, "-S", "-c", IDLE], os.environ, library)
        started.append(folder)
        until(lambda: folder.logs(0)[0])
        return folder

    yield start
    for folder in started:
        folder.cancel()


def state(folder):
    return folder.status()["state"]


def test_gpus_are_shared_out_in_order_and_the_cpu_never_waits(start):
    one, two = start("one"), start("two", "python", env={VISIBLE: "1"})
    assert (one.logs(0)[0], two.status()["detail"]) == (["0"], "on GPU 1")
    pair, late, last = start("pair", processes=2), start("late"), start("last", "python")
    assert pair.status() == {
        "state": "queued",
        "detail": f"waiting for 2 of GPU 0,1,2, behind {one.name}, {two.name}",
    }
    assert late.status()["detail"].endswith(f"behind {pair.name}"), "though GPU 2 is free"
    on_cpu = start("a", "python", env={VISIBLE: ""}), start("b", config={"args": {"use_cpu": True}})
    assert [folder.status() for folder in on_cpu] == [{"state": "running", "detail": None}] * 2

    os.kill(int((one.path / "pid").read_text()), signal.SIGKILL)
    until(lambda: pair.logs(0)[0][-1] == "0,2")
    late.cancel()
    until(lambda: state(late) == "ended")
    assert all("Queued" in line for line in late.logs(0)[0])
    pair.cancel()
    until(lambda: last.status()["detail"] == f"waiting for GPU 0,1,2, behind {two.name}")
    two.cancel()
    until(lambda: last.status()["detail"] == "on GPU 0,1,2")


@pytest.mark.parametrize(("train", "count"), [({}, 3), ({"processes": 2}, 2)])
def test_an_evaluation_takes_all_gpus_or_as_many_as_are_named(project, gpus, train, count):
    spec = {"model": "acme/tiny", "data.train": "rows.jsonl", "train": train}
    context = load_context(project.set(spec).spec)
    job = generation_job(context, Job("run", "work", {"kind": "recipe"}, {}), [])
    assert gpu_request_of(job, os.environ).count == count


def test_visible_gpus_are_read_as_cuda_reads_them(gpus):
    def seen(text):
        return list(visible_gpus({**os.environ, VISIBLE: text}).values())

    assert seen(f"2, {gpus[0][:12]}") == [gpus[2], gpus[0]]
    assert [seen(text) for text in ("", "-1", "1,-1,0", "1,7,0")] == [[], [], [gpus[1]], [gpus[1]]]


def test_auto_is_keyed_as_its_number(project, gpus, tmp_path, monkeypatch):
    def settled(processes, **env):
        project.script("", processes=processes, env=env)
        context = load_context(project.spec)
        staged = Staged(source=StagedSource(entry={}), auto_processes=auto_processes(context))
        return training_job(context.spec, staged, "r").processes, run_inputs(context.spec, staged)

    assert settled("auto") == settled(3) != settled(2)
    assert settled("auto", **{VISIBLE: "0,2"})[0] == 2
    (tmp_path / "gpus" / "nvidia-smi").write_text("#!/bin/sh\necho No devices were found; exit 6")
    assert settled("auto") == settled(1)
    assert "processes" not in settled("auto")[1]["train"]

    (tmp_path / "gpus" / "nvidia-smi").write_text("#!/bin/sh\necho Driver mismatch; exit 18")
    with pytest.raises(InputError, match="nvidia-smi fails: Driver mismatch"):
        settled("auto")
    monkeypatch.setattr(LocalBackend, "count_gpus", Backend.count_gpus)
    with pytest.raises(InputError, match="cannot be counted"):
        settled("auto")
    for wrong in (0, "all", True, 1.5):
        with pytest.raises(InputError, match="Give 1 or more, or 'auto'"):
            settled(wrong)


@pytest.mark.parametrize("backend", ["local", "ssh"])
def test_runs_queue_for_a_gpu_and_one_that_waits_can_be_cancelled(request, project, gpus, backend):
    if backend == "ssh":
        node = request.getfixturevalue("on_ssh")
        install_gpus(node.bin, 2)
        project.set(node.target(environment={VISIBLE: 1}))
    else:
        request.getfixturevalue("monkeypatch").setenv(VISIBLE, "1")
    project.stepper("hold@3").set({"train.processes": "auto"})
    first = find_run(project.run(wait=False).run)
    project.held()
    second = find_run(project.run(wait=False, alongside=True, overrides={"train.seed": 2}).run)
    waiting = until(lambda: second.training.latest().status.detail)
    assert waiting == f"waiting for GPU 1, behind {first.training.latest().job.name}"
    assert [attempt.state for attempt in stop_run(second, "cancel")] == ["cancelled"]
    assert project.run(wait=False, alongside=True, overrides={"train.seed": 2}).attempts == 2
    assert (second.training.latest().state, project.starts()) == ("queued", [0])
    project.release()
    until(lambda: second.training.latest().state == "succeeded")
    assert first.training.latest().state == "succeeded"
