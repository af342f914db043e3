"""Recipes under the real runner: the GPUs that it insists on, its token cache, and torchrun."""

import os

import pytest

from tests.support.direct import run_directly
from tests.support.gpus import install_gpus
from tests.support.ranks import GLOO
from tunelock.runs.catalog import find_run

pytestmark = pytest.mark.chaos


@pytest.fixture
def spec(project, tiny_model):
    project.sft(tiny_model).set({"train.args.max_steps": 4})
    del project.values["evaluate"], project.values["data"]["eval"]
    return project.set({}).spec


def test_a_gpu_that_cuda_cannot_use_fails_the_job_at_once(spec, tmp_path, monkeypatch):
    install_gpus(tmp_path / "gpus", 1)
    monkeypatch.setenv("PATH", f"{tmp_path / 'gpus'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    report = run_directly(spec)
    assert (report.status, report.attempts) == ("failed", 1)
    assert "needs 1 GPU, and CUDA does not start" in report.error


def test_a_sharded_run_succeeds_and_another_run_takes_its_tokens(project, spec):
    # The host has no name by which the workers could find each other.
    site = (
        f"import socket; socket.getfqdn = lambda *_: ''\n{(GLOO / 'sitecustomize.py').read_text()}"
    )
    project.write("site/sitecustomize.py", site)
    sharded = {
        "train.processes": 2,
        "train.sharding": "fsdp",
        "train.keep_best": True,
        "train.args.use_cpu": False,
        "train.env": {"PYTHONPATH": str(project.spec.parent / "site")},
    }
    first = run_directly(spec, sharded)
    second = run_directly(spec, {"train.args.learning_rate": 1e-3})
    assert first.status == second.status == "succeeded"
    logs = [project.call("logs", report.run).out for report in (first, second)]
    assert "has no effect" not in logs[0]
    assert ["tokens of train.jsonl were cached" in log for log in logs] == [False, True]
    assert find_run(second.run).training.latest().job.tokens_from["run"] == first.run
