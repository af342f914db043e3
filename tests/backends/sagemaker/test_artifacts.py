"""An image that runs as it is, and what SageMaker uploads for it."""

import io
import sys
import tarfile
from pathlib import Path

import pytest

from tests.backends.sagemaker.jobs import IMAGE, STORE, a_backend, an_image_job
from tests.support.aws import needs_containers
from tests.support.direct import run_directly
from tests.support.waiting import until
from tunelock.errors import DamagedError, TunelockError
from tunelock.runs.catalog import find_run

JOB = an_image_job(command=["true"])
OUTPUT = f"{STORE}/{JOB.paths.prefix}/artifacts/{JOB.name}/output"
WRITE = (
    "cd /opt/ml; mkdir model/$(hostname); echo weights > model/$(hostname)/w; "
    "echo plot > output/data/plot"
)


def files_in(folder):
    return {str(f.relative_to(folder)): f.read_text() for f in folder.rglob("*") if f.is_file()}


@pytest.fixture
def complete(aws, sagemaker):
    """Run a job to its end, and return its status."""
    needs_containers()
    aws.images[IMAGE] = lambda container: [*container.entrypoint, *container.arguments]
    sagemaker.admitting.set()

    def run(backend, job):
        backend.submit(job, {})
        return until(lambda: (status := backend.status(job.name)).state == "ended" and status)

    return run


@pytest.mark.parametrize(
    ("compression", "names"),
    [("GZIP", ["model.tar.gz", "output.tar.gz"]), ("NONE", ["data/", "model/"])],
)
def test_the_nodes_files_come_back_packed_or_loose(complete, tmp_path, compression, names):
    backend = a_backend(request={"output_data_config": {"compression_type": compression}})
    status = complete(backend, an_image_job(command=["sh", "-c", WRITE], nodes=2))
    assert (status.ending, status.facts["artifacts"]) == (
        "completed",
        [f"{OUTPUT}/{name}" for name in names],
    )
    backend.fetch_artifacts(JOB.name, tmp_path / "out")
    assert files_in(tmp_path) == {
        "out/algo-1/w": "weights\n",
        "out/algo-2/w": "weights\n",
        "out/output-data/plot": "plot\n",
    }


def test_a_time_limit_stops_the_job_and_its_checkpoints_reach_the_next(complete, tmp_path, aws):
    aws.sagemaker.grace_seconds = 0
    status = complete(a_backend(max_runtime=1), an_image_job(command=["sleep", "600"]))
    assert (status.ending, status.detail) == ("failed", "MaxRuntimeExceeded")
    assert "artifacts" not in status.facts
    for number, script in ((2, "echo 4 > {checkpoint_dir}/step"), (3, "cp {checkpoint_dir}/* .")):
        command = ["sh", "-c", f"cd {{output_dir}}; {script}"]
        complete(a_backend(), an_image_job(name=f"job-{number}", attempt=number, command=command))
    a_backend().fetch_artifacts("job-3", tmp_path / "out")
    assert files_in(tmp_path) == {"out/step": "4\n"}


def archive(*entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in entries:
            entry = tarfile.TarInfo(name)
            if isinstance(content, Path):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, str(content), b""
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def test_an_archive_stays_inside_its_folder_and_must_be_whole(aws, complete, tmp_path):
    complete(a_backend(), JOB)
    folder = tmp_path / "deep" / "out"

    def fetch(content):
        bucket, _, key = f"{OUTPUT}/model.tar.gz".removeprefix("s3://").partition("/")
        aws.client("s3").put_object(Bucket=bucket, Key=key, Body=content)
        a_backend().fetch_artifacts(JOB.name, folder)

    for entry, message in (
        (("../escaped", b"x"), "lies outside its folder"),
        ((f"{tmp_path}/escaped", b"x"), "lies outside its folder"),
        (("link", tmp_path), "which it does not contain"),
        (("loop", Path("loop")), "which it does not contain"),
    ):
        with pytest.raises(TunelockError, match=message):
            fetch(archive(entry))
    assert files_in(tmp_path) == {}

    good = archive(("best", Path("blobs/a")), ("./blobs/a", b"weights"))
    for damaged in (good[:-9], good[:-8] + bytes(8), b"not an archive"):
        with pytest.raises(DamagedError, match="is not a whole archive"):
            fetch(damaged)
    fetch(good)
    assert files_in(folder) == {"best": "weights", "blobs/a": "weights"}
    assert not (folder / "best").is_symlink()


ENTRYPOINT = """
import boto3, json, os, pathlib, sys
kept = boto3.client("secretsmanager").get_secret_value(SecretId=os.environ["TUNELOCK_SECRETS"])
assert json.loads(kept["SecretString"]) == {"KEY": "s3cr3t-value"} and "KEY" not in os.environ
print("the key is", json.loads(kept["SecretString"])["KEY"])
ml = pathlib.Path("/opt/ml")
given = json.loads((ml / "input/config/hyperparameters.json").read_text())
text = pathlib.Path(given["words"]).read_text() * int(given["times"])
(ml / "model/model.txt").write_text(f"{sys.argv[1:]} {text}")
(ml / "model/metrics.json").write_text('{"score": 0.5}')
"""


def test_an_image_without_a_source_goes_through_the_flow(cloud, aws, monkeypatch):
    monkeypatch.setenv("KEY", "s3cr3t-value")
    # A registry on this machine that is down, so that the digest is not looked up elsewhere.
    image = f"127.0.0.1:9/mine@sha256:{'0' * 64}"
    aws.images[image] = lambda container: [sys.executable, "-c", ENTRYPOINT, *container.arguments]
    cloud.write("words.txt", "ab")
    train = {"inputs": {"words": "words.txt"}, "args": {"words": "{inputs.words}", "times": 2}}
    cloud.set({"image": image, "secrets": "KEY", "train": {"method": "script", **train}})
    report = run_directly(cloud.spec)
    assert (report.status, report.metrics) == ("succeeded", {"score": 0.5}), report.error
    assert Path(report.output_dir, "model.txt").read_text() == "['train'] abab"
    assert report.platform["artifacts"][0].endswith("/output/model.tar.gz")
    (line,) = find_run(report.run).training.log(1)
    assert "the key is" in line
    assert "s3cr3t" not in str([line, aws.sagemaker.only_job().request])
