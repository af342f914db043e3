"""The specs of examples/migrate, changed only in where their platform is."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import tunelock
from tests.support.aws import needs_containers
from tests.support.aws.stack import Stack

pytestmark = pytest.mark.without_prefect

EXAMPLES = Path(__file__).parents[3] / "examples" / "migrate"

# Loaded into each worker, of which the second dies once in mid-run.
CRASH_ONCE = """
import os, pathlib, sys

if os.environ.get("RANK") == "1" and not pathlib.Path(__file__ + ".done").exists():
    import torch.distributed as dist

    all_reduce, calls = dist.all_reduce, []

    def dying(tensor):
        calls.append(all_reduce(tensor))
        if len(calls) == 12:
            pathlib.Path(__file__ + ".done").touch()
            os.kill(os.getpid(), 9)

    dist.all_reduce = dying
"""


@pytest.fixture
def example(project):
    def example(name):
        shutil.copytree(EXAMPLES / name, project.folder, dirs_exist_ok=True)
        return project

    return example


@pytest.fixture
def account(aws):
    needs_containers()
    return {"targets.aws.stack": Stack.deploy(aws).name, "targets.aws.poll_seconds": 0.1}


def output_of(report):
    assert report.status == "succeeded", report.error
    return Path(report.output_dir)


def test_a_script_with_a_local_package_on_spot(example, aws, account):
    model = output_of(example("spot").run(overrides=account)) / "model.json"
    assert json.loads(model.read_text()) == {"epoch": 30, "slope": pytest.approx(3, abs=0.001)}
    assert aws.sagemaker.only_job().request["EnableManagedSpotTraining"]


def test_a_function_with_flags_and_no_waiting(example, aws, account):
    changes = [f"--set={key}={value}" for key, value in account.items()]
    flags = ["--no-wait", "--json", "--", "--shards", "4"]
    submitted = example("function").call("run", "spec.yaml", *changes, *flags).json
    assert submitted["status"] == "submitted"
    shards = output_of(tunelock.run("scoring")).iterdir()
    assert sorted(int(shard.read_text()) for shard in shards) == [1200, 1225, 1250, 1275]


def test_an_image_alone(example, aws, account):
    project, image = example("image"), f"127.0.0.1:9/trainer@sha256:{'0' * 64}"
    aws.images[image] = lambda container: [str(project.folder / "train")]
    aws.client("s3").create_bucket(Bucket="my-bucket")
    aws.client("s3").put_object(Bucket="my-bucket", Key="prepared/rows.txt", Body=b"a\nb\n")
    output = output_of(project.run(overrides={**account, "image": image}))
    assert (output / "rows.txt").read_text().strip() == "2"
    assert json.loads((output / "output-data/hyperparameters.json").read_text()) == {"rounds": "50"}
    assert aws.sagemaker.only_job().request["VpcConfig"]["Subnets"] == ["subnet-0a1b2c3d"]


def test_a_torchrun_job_on_a_node_heals_itself(example, sshd):
    project = example("node")
    (project.control / "values.txt").write_text("1 2 3 6")
    (project.control / "sitecustomize.py").write_text(CRASH_ONCE)
    changes = {"train.inputs.tokens.node": str(project.control), "train.processes": 2}
    report = project.run(
        overrides={**sshd.target(), **changes, "train.env.PYTHONPATH": str(project.control)}
    )
    import torch

    assert torch.load(output_of(report) / "saves/final.pt")["mean"].item() == pytest.approx(3, 1e-4)
    assert "[tunelock] Restarted from step-000010.pt." in tunelock.Handle(report.run).logs()
    assert report.attempts == 1


def test_a_git_branch_with_a_local_config_on_hf_jobs(example, hf):
    project = example("git")
    repository = project.folder / "repository"
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (
        ["init", "-qb", "my-branch"],
        ["add", "."],
        [*identity, "commit", "-qm", "Run"],
    ):
        subprocess.run(["git", *command], cwd=repository, check=True)
    report = project.run(overrides={**hf.target(), "source.git": repository.as_uri()})
    assert json.loads((output_of(report) / "results/scores.json").read_text()) == {"share": 0.7}
    assert report.metrics == {"share": 0.7}
