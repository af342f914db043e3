"""An image is built, pushed to a registry that plays ECR, and pulled from it by a job."""

import json
import os
import shlex
import uuid
from pathlib import Path

import pytest

from tests.support.aws import Registry, aws, needs_containers  # noqa: F401
from tests.support.aws.policies import sagemaker_full_access
from tests.support.direct import run_directly
from tests.support.rigs import buildah, private_storage
from tunelock.backends.sagemaker import SageMakerBackend
from tunelock.runs.catalog import find_run

SCRIPT = """
import importlib.util, json, os, sys

seen = {
    "python": sys.version_info[:2],
    "has": [name for name in ("boto3", "six", "tunelock") if importlib.util.find_spec(name)],
    "note": os.path.exists("/note.txt") and open("/note.txt").read(),
    "rows": open("/opt/ml/input/data/train/rows.txt").read(),
    "channels": json.loads(os.environ["SM_CHANNELS"]),
    "settings": json.loads(os.environ["SM_HPS"]),
}
json.dump(seen, open("/opt/ml/model/metrics.json", "w"))
"""


@pytest.fixture
def cloud(project, aws, engine, registry, tmp_path_factory):  # noqa: F811
    """Nodes have a storage of their own, so all that they run has come through the registry."""
    needs_containers()
    folder = tmp_path_factory.mktemp("nodes")
    login = registry.write_login(folder / "auth.json")
    storage = private_storage(folder)

    def start(container):
        name = uuid.uuid4().hex
        pull = ["buildah", "from", "-q", "--tls-verify=false", f"--authfile={login}"]
        pull += [f"--name={name}", container.image]
        run = ["buildah", "run", "--volume=/opt/ml:/opt/ml", "--volume=/tmp:/tmp"]
        run += [f"--env={k}={v}" for k, v in container.environment.items() if k != "PATH"]
        run += [name, "--", *container.entrypoint, *container.arguments]
        container.environment = {**storage, "PATH": os.environ["PATH"]}
        return ["/bin/sh", "-c", f"{shlex.join(pull)} && exec {shlex.join(run)}"]

    aws.registry = Registry(registry.host, registry.user, registry.password)
    aws.images[registry.host] = start
    aws.policy = sagemaker_full_access()
    yield project.set(aws.target())
    buildah("rm", "--all", **storage)


def with_script(project):
    project.write("rows.txt", "a row")
    return project.script(SCRIPT, inputs={"train": "rows.txt"}, args={"epochs": 2})


def log_of(report):
    assert report.status == "succeeded", report.error
    return "\n".join(find_run(report.run).training.log(1))


def uploads(registry):
    return (registry.folder / "log").read_text().count('"PUT ')


def test_a_built_image_is_pushed_under_the_managed_policy_and_started_by_digest(
    cloud,
    aws,  # noqa: F811
    registry,
    busybox,
):
    cloud.write("Dockerfile", f"FROM {busybox}\nCOPY note.txt /")
    cloud.write("note.txt", "baked in")
    train = {"method": "script", "command": ["/bin/cp", "/note.txt", "/opt/ml/model"]}
    report = run_directly(cloud.set({"image": {"dockerfile": "Dockerfile"}, "train": train}).spec)
    assert report.status == "succeeded", report.error
    assert Path(report.output_dir, "note.txt").read_text() == "baked in"
    assert aws.sagemaker.only_job().image.startswith(f"{registry.host}/sagemaker-tunelock@sha256:")


@pytest.mark.chaos
def test_a_built_image_starts_by_digest_in_a_bare_python_and_is_not_built_again(
    cloud,
    aws,  # noqa: F811
    registry,
    bare_python,
):
    aws.client("s3").create_bucket(Bucket="sagemaker-shared")
    aws.client("s3").put_object(Bucket="sagemaker-shared", Key="more/file")
    source = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": "s3://sagemaker-shared/more/"}}
    request = {
        "InputDataConfig": [{"ChannelName": "more", "DataSource": source}],
        "HyperParameters": {"warmup": "5"},
    }
    cloud.write("Dockerfile", f"FROM {bare_python}\nCOPY note.txt /")
    cloud.write("note.txt", "baked in")
    cloud.set({"image": {"dockerfile": "Dockerfile"}, "targets.aws.request": request})
    first = run_directly(with_script(cloud).spec)
    assert "Installing boto3 for the runner" in log_of(first)
    assert first.metrics == {
        "python": [3, 8],
        "has": [],
        "note": "baked in",
        "rows": "a row",
        "channels": ["more", "train"],
        "settings": {"epochs": 2, "warmup": 5},
    }
    image, pushed = aws.sagemaker.only_job().image, uploads(registry)
    assert image.startswith(f"{registry.host}/sagemaker-tunelock@sha256:")
    assert registry.ask("GET", image).is_success and pushed

    cloud.write("train.py", f"{SCRIPT}\n# edited")
    aws.sagemaker.admitting.clear()
    second = run_directly(cloud.spec, wait=False)
    assert (first.steps["image"], second.steps["image"]) == ("ran", "cached")
    assert second.run != first.run and uploads(registry) == pushed
    assert find_run(second.run).training.latest().job.image == image


@pytest.mark.chaos
def test_requirements_baked_into_the_stock_image_leave_nothing_to_install(
    cloud, registry, bare_python, monkeypatch
):
    stock = f"{registry.repository()}:stock"
    monkeypatch.setattr(SageMakerBackend, "stock_image", lambda _: stock)
    registry.push(bare_python, stock)
    with_script(cloud).write("needs.txt", "six")
    report = cloud.set({"image": {"base": "stock"}, "requirements": "needs.txt"}).run()
    assert "Installing" not in log_of(report)
    assert json.loads(Path(report.output_dir, "metrics.json").read_text())["has"] == [
        "boto3",
        "six",
    ]
    assert find_run(report.run).record["inputs"]["image"] == "built on stock"
