"""Jobs and buckets on the loopback Hub, for the real `huggingface_hub` to talk to.

    def test_it(on_hf_jobs, hf):                # `project`, with the target `hf`, logged in
        hf.jobs.lost_replies = 1                # see `Jobs` for the other faults
        on_hf_jobs.stepper().run()
        hf.only_job().time_out()
        hf.buckets.files("acme/tunelock")

Import both fixtures into a test module or a `conftest.py`. A job's command really runs, in a folder
and an environment of its own, and needs no root. Volumes are checked, and not mounted.
"""

import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.hf.buckets import Buckets
from tests.support.hf.jobs import Jobs

__all__ = ["hf", "on_hf_jobs"]


class HuggingFace:
    def __init__(self, hub, folder):
        self.hub = hub
        self.buckets = Buckets(hub.xet.files)
        self.jobs = Jobs(folder, self._can_mount)
        hub.extensions += [self.jobs, self.buckets]

    def target(self, **options):
        """Return the keys of a spec that send it here."""
        target = {"backend": "hf_jobs", "flavor": "cpu-basic", "poll_seconds": 0.1, **options}
        return {"target": "hf", "targets.hf": target}

    def only_job(self):
        (job,) = self.jobs.all
        return job

    def log_in(self, token):
        Path(os.environ["HF_HOME"], "token").write_text(token)

    def _can_mount(self, volume):
        if volume["type"] == "bucket":
            return volume["source"] in self.buckets.all
        return (volume["type"], volume["source"]) in self.hub.repos


@pytest.fixture
def hf(hub, tmp_path_factory, monkeypatch):
    """An account with no job and no bucket. This process and its children are logged in to it."""
    account = HuggingFace(hub, tmp_path_factory.mktemp("hf-jobs"))
    account.log_in(hub.token)
    monkeypatch.setattr("tunelock.pipeline.job_controller._BUCKET_POLL_SECONDS", 0.25)
    yield account
    for job in account.jobs.all:
        job.end("CANCELED")


@pytest.fixture
def on_hf_jobs(hf, project):
    return project.set(hf.target())


@pytest.fixture
def no_backoff(monkeypatch):
    """The client sleeps for 23 s in all before it gives up on a listing."""
    from huggingface_hub.utils import _http

    monkeypatch.setattr(_http, "time", SimpleNamespace(**{**vars(time), "sleep": lambda _: None}))
