"""One spec, with only its target changed."""

import shutil
from pathlib import Path

import pytest

from tests.support.aws import needs_containers


@pytest.mark.chaos
def test_all_six_backends_give_the_same_bits(project, tiny_model, aws, hf, sshd, slurm, kubernetes):
    needs_containers()
    project.write("rows.jsonl", [{"prompt": f"Say {n}", "completion": str(n)} for n in range(8)])
    args = {"max_steps": 10, "per_device_train_batch_size": 2, "learning_rate": 0.01}
    train = {"lora": {"r": 4, "lora_dropout": 0.1}, "args": args, "env": {"OMP_NUM_THREADS": "1"}}
    project.set({"model": str(tiny_model), "data": "rows.jsonl", "train": train})
    for platform in (aws, hf, sshd, slurm, kubernetes):
        project.set(platform.target())
    outcomes = {}
    for target in project.values["targets"]:
        report = project.run(target=target)
        assert (report.status, report.steps["submit"]) == ("succeeded", "ran"), report.error
        weights = Path(report.output_dir, "adapter_model.safetensors").read_bytes()
        outcomes[target] = report.run, weights
        shutil.rmtree(report.output_dir)
    assert (len(outcomes), len(set(outcomes.values()))) == (6, 1)
