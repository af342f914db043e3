"""One small job in a real account, which is billed. docs/guides/sagemaker.md says how to run it."""

import os
from pathlib import Path

import pytest

from tunelock.runs.catalog import find_run

SCRIPT = """
import os, pathlib, torch
print("hello from", os.environ["SM_CURRENT_HOST"])
text = f"{torch.ones(3).sum().item()} {len(os.environ['LIVE_KEY'])}"
pathlib.Path(os.environ["SM_MODEL_DIR"], "model.txt").write_text(text)
"""


@pytest.mark.live
def test_a_script_runs_on_real_sagemaker(project, monkeypatch):
    stack, profile = os.environ.get("LIVE_AWS_STACK"), os.environ.get("LIVE_AWS_PROFILE")
    if not (stack and profile):
        pytest.skip("set LIVE_AWS_STACK and LIVE_AWS_PROFILE")
    # These are what keeps every other test away from AWS.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LIVE_KEY", "not-a-real-key")
    target = {"backend": "sagemaker", "stack": stack, "profile": profile}
    target |= {"instance_type": "ml.m5.xlarge", "max_runtime": "20m"}
    project.script(SCRIPT).set({"target": "aws", "targets.aws": target, "secrets": ["LIVE_KEY"]})
    project.set({"recovery.max_attempts": 1})

    report = project.run()
    assert report.status == "succeeded", report.error
    assert Path(report.output_dir, "model.txt").read_text() == "3.0 14"
    assert report.platform["billable_seconds"] > 0
    assert "hello from algo-1" in find_run(report.run).training.log(1)
    assert project.run().steps["submit"] == "cached"
