"""What an earlier version has stored opens whole, and nothing in it is trained again."""

import json
import tarfile
from pathlib import Path

import pytest

import tunelock

ARCHIVES = sorted(Path(__file__).parent.glob("format-*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name)
def old(request, project):
    with tarfile.open(request.param) as tar:
        tar.extractall(project.root, filter="data")
    return project


def test_its_runs_are_reported_compared_and_published_with_no_new_job(old):
    claims = sorted(old.store.glob("runs/**/claim.json"))
    recipe, script = (tunelock.run(old.root / name / "project") for name in ("recipe", "script"))
    assert (recipe.steps["submit"], script.steps["submit"]) == ("cached", "cached")
    assert (recipe.evaluation.gain, script.evaluation.gain) == (1, 0.7)
    assert Path(recipe.output_dir, "adapter_model.safetensors").is_file()
    assert "Is 100 fine?" in Path(recipe.report_file).read_text()

    assert [run.score for run in tunelock.compare("script").runs] == [0.75, 0.25]
    tunelock.publish(recipe.run, to=str(old.root / "release"))
    assert json.loads((old.root / "release" / "adapter_config.json").read_text())["r"] == 8
    listed = {run["name"]: run["status"] for run in old.call("runs", "--json").json}
    assert (listed["recipe"], listed["broken"]) == ("succeeded", "failed")
    assert old.call("why", "broken", "--json").json["evidence"][-1].endswith("must be positive")
    assert "step 1" in tunelock.Handle("broken").logs()
    assert sorted(old.store.glob("runs/**/claim.json")) == claims
