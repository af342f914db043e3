"""Backends of other packages, written as CONTRIBUTING.md says."""

import re
from pathlib import Path

import pytest

from tunelock import backends
from tunelock.backends.base import Backend
from tunelock.errors import InputError
from tunelock.runs.catalog import find_run

GUIDE = Path(__file__).parents[2] / "CONTRIBUTING.md"


@pytest.fixture
def example(tmp_path, monkeypatch):
    """The guide's backend, installed as another package would install it."""
    site = tmp_path / "site"
    info = site / "mine-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tunelock.backends]\nmine = my_backend:MyBackend\n")
    (site / "my_backend.py").write_text(re.search(r"(?s)```python\n(.*?)```", GUIDE.read_text())[1])
    monkeypatch.syspath_prepend(site)
    backends.registered.cache_clear()
    yield backends.backend_class("mine")
    backends.registered.cache_clear()


def test_the_guides_backend_trains_and_is_rebuilt_from_the_claim(example, project, tmp_path):
    target = {"backend": "mine", "folder": str(tmp_path / "jobs"), "store": str(tmp_path / "store")}
    project.set({"target": "mine", "targets": {"mine": target}})
    report = project.stepper().run()
    assert (report.status, project.starts()) == ("succeeded", [0])
    attempt = find_run(report.run).training.latest()
    assert attempt.backend.options.folder == target["folder"]
    assert "step 6/6" in "".join(attempt.backend.logs(attempt.job.name)[0])


def test_a_backend_without_a_default_store_asks_for_one(example):
    with pytest.raises(InputError, match="Give the target a 'store'"):
        example.configured(example.Options(folder="jobs")).default_store()


def test_only_six_methods_are_required():
    assert Backend.__abstractmethods__ == {"render", "submit", "find", "status", "logs", "cancel"}


@pytest.mark.parametrize("name", ["local", "sagemaker", "hf_jobs", "kubernetes", "slurm", "ssh"])
def test_a_built_in_backend_has_its_registered_name(name):
    assert backends.backend_class(name).name == name
