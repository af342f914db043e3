"""A user's script through the whole flow, on machines that come and go."""

import json
import re
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tunelock
from tests.backends.sagemaker.jobs import secrets_in, stored
from tests.support.aws import ACCOUNT, ROLE, needs_containers
from tests.support.aws.nodes import SYSTEM_DISK_MB
from tests.support.aws.policies import sagemaker_full_access
from tests.support.direct import run_directly
from tests.support.projects import chain, model_of
from tests.support.waiting import until
from tunelock.orchestrator.home_server import HomeServer
from tunelock.runs.catalog import find_run

QUOTA = "ml.m5.xlarge for training job usage"


def test_from_an_empty_account_to_an_output_through_faults_of_the_api(project, aws):
    needs_containers()
    aws.policy = sagemaker_full_access()
    project.script(
        "import os, pathlib\n"
        "print('the key is', os.environ['KEY'], os.environ['TEAM'])\n"
        "pathlib.Path(os.environ['SM_MODEL_DIR'], 'model').write_text(os.environ['KEY'][::-1])\n"
    )
    project.set({**aws.target(role=None, environment={"TEAM": "red"}), "secrets": ["KEY"]})
    project.environment |= {"SAGEMAKER_EXECUTION_ROLE": ROLE, "KEY": "s3cr3t-value"}
    aws.throttle("DescribeTrainingJob")
    aws.lose_reply("CreateTrainingJob")
    first = project.cli("run", "spec.yaml", "--json")

    job, bucket = aws.sagemaker.only_job(), f"sagemaker-us-east-1-{ACCOUNT}"
    assert Path(first.json["output_dir"], "model").read_text() == "eulav-t3rc3s"
    assert first.json["platform"]["billable_seconds"] == job.describe()["BillableTimeInSeconds"]
    for told in (
        f"role: {ROLE} (from SAGEMAKER_EXECUTION_ROLE)",
        "region: us-east-1 (from AWS_DEFAULT_REGION)",
        f"bucket: {bucket} (from the default)",
        f"#/jobs/{job.name}",
        "every role with AmazonSageMakerFullAccess can read",
        f"secretsmanager delete-secret --secret-id AmazonSageMaker-tunelock-{job.name}",
    ):
        assert told in first.err
    (line,) = [line for line in find_run(project.name).training.log(1) if "the key is" in line]
    assert line.endswith(" red")
    s3 = aws.client("s3")
    kept = [s3.get_object(Bucket=bucket, Key=key)["Body"].read() for _, key in stored(aws)]
    assert "s3cr3t" not in str([line, first, job.request, kept])

    shutil.rmtree(first.json["output_dir"])
    assert Path(run_directly(project.spec).output_dir, "model").is_file()
    assert len(aws.sagemaker.jobs) == 1


def test_fallbacks_then_a_spot_interruption_that_resumes_from_the_mirror(cloud, aws):
    aws.sagemaker.sold_out.add(("ml.m5.xlarge", "spot"))
    aws.sagemaker.quotas["ml.c5.4xlarge for spot training job usage"] = 0
    cloud.stepper("hold@3").set({"recovery.max_attempts": 1})
    cloud.set(
        {"targets.aws.spot": True, "targets.aws.fallbacks": ["ml.c5.4xlarge", "ml.c5.xlarge"]}
    )

    def reclaim():
        until(lambda: [*aws.sagemaker.jobs.values()])[0].keep_waiting(3601)
        cloud.held()
        manifest = re.compile(r"/job/checkpoint/.*/manifest\.json")
        until(lambda: any(manifest.search(key) for _, key in stored(aws)))
        list(aws.sagemaker.jobs.values())[-1].interrupt()

    with ThreadPoolExecutor() as pool:
        reclaimed = pool.submit(reclaim)
        report = run_directly(cloud.spec)
        assert (report.status, report.attempts) == ("succeeded", 3), report.error
        reclaimed.result()
    assert model_of(report) == chain(6)
    assert cloud.starts() == [0, 2]
    assert report.platform["machine"] == "1 x ml.c5.xlarge, spot"
    assert report.platform["interruptions"] == 1
    steps = [line[5] for line in find_run(report.run).training.log(3) if line.startswith("step")]
    assert "".join(steps) == "123" + "3456"


def test_another_machine_attaches_follows_and_cancels(cloud, aws, tmp_path):
    run = cloud.stepper("hold@3").run(wait=False).run
    cloud.held()
    # It has the spec and the bucket, and an empty home. Only Prefect's server is shared, for speed.
    server = HomeServer()
    cloud.folder = shutil.copytree(cloud.folder, tmp_path / "elsewhere")
    cloud.environment |= {
        "TUNELOCK_HOME": str(tmp_path / "home"),
        "PREFECT_API_URL": f"{server.url}/api",
        "PREFECT_API_AUTH_STRING": server.auth,
    }
    again = cloud.cli("run", "spec.yaml", "--no-wait", "--json").json
    assert (again["run"], again["steps"]["submit"]) == (run, "attached")

    follower = cloud.start("logs", run, "-f")
    cloud.cli("cancel", run)
    assert "step 3/6" in cloud.finish(follower).out
    assert aws.sagemaker.only_job().status == "Stopped"
    assert find_run(run).training.latest().state == "cancelled"


def test_a_failure_is_diagnosed_here_and_in_the_console(cloud, aws):
    cloud.stepper("oom@2").set({"train.env.TUNELOCK_CHECKPOINT_DIR": "{output_dir}"})
    report = run_directly(cloud.spec)
    assert (report.status, report.attempts) == ("failed", 1)
    keys = [key for _, key in stored(aws)]
    assert any("/job/checkpoint/" in key for key in keys)
    assert not any("/artifacts/" in key for key in keys)
    assert report.platform["failure_reason"].startswith("AlgorithmError")
    assert "out of memory" in report.platform["failure_reason"]


def test_the_time_limit_is_not_multiplied_by_replacements(cloud, aws):
    aws.sagemaker.admitting.clear()
    cloud.stepper()
    with ThreadPoolExecutor() as pool:
        pool.submit(
            lambda: until(lambda: [*aws.sagemaker.jobs.values()])[0].stop("MaxRuntimeExceeded")
        )
        report = run_directly(cloud.spec)
    assert (report.status, report.attempts) == ("failed", 1)
    assert "max_runtime" in report.error


def test_a_bad_request_uploads_nothing_and_a_quota_is_failed_or_waited_for(cloud, aws):
    cloud.stepper()
    refused = run_directly(cloud.spec, {"targets.aws.tags": {"team": "a,b"}})
    assert (refused.exit_code, "'a,b' has a form that is not allowed" in refused.error) == (2, True)
    assert stored(aws) == []

    aws.sagemaker.quotas[QUOTA] = 0
    refused = run_directly(cloud.spec)
    assert (refused.exit_code, f"The quota '{QUOTA}' is 0" in refused.error) == (2, True)

    aws.sagemaker.quotas[QUOTA] = 1
    aws.sagemaker.admitting.clear()
    run_directly(cloud.spec, wait=False, overrides={"name": f"{cloud.name}-other", "train.seed": 1})
    busy = run_directly(cloud.spec, wait=False)
    assert (busy.status, busy.exit_code, QUOTA in busy.error) == ("busy", 5, True)
    holder, before = aws.sagemaker.only_job(), aws.count("sagemaker:CreateTrainingJob")

    def make_room():
        until(lambda: aws.count("sagemaker:CreateTrainingJob") >= before + 2)
        holder.stop()

    with ThreadPoolExecutor() as pool:
        pool.submit(make_room)
        assert run_directly(cloud.spec, until="submit").status == "submitted"
    assert (holder.status, len(aws.sagemaker.jobs)) == ("Stopped", 2)


def test_two_nodes_have_separate_disks_and_one_log(cloud, aws):
    cloud.write(
        "train.sh",
        'echo "hello from $SM_CURRENT_HOST"\n'
        'touch "/tmp/$SM_CURRENT_HOST" "/opt/ml/$SM_CURRENT_HOST"\n'
        'ls /tmp/algo-* /opt/ml/algo-* > "$SM_MODEL_DIR/$SM_CURRENT_HOST"\n',
    )
    train = {"method": "script", "entry": "train.sh"}
    report = run_directly(cloud.set({"train": train, "targets.aws.instance_count": 2}).spec)
    assert report.status == "succeeded", report.error
    for host in ("algo-1", "algo-2"):
        seen = Path(report.output_dir, host).read_text().split()
        assert seen == [f"/opt/ml/{host}", f"/tmp/{host}"]
    log = list(find_run(report.run).training.log(1))
    assert sorted(line for line in log if "hello" in line) == [
        "[algo-2] hello from algo-2",
        "hello from algo-1",
    ]
    assert "2 x ml.m5.xlarge" in json.dumps(report.platform)


HARD_CODED = """
import os, sys
found = [name for _, _, names in os.walk("/opt/ml/input/data") for name in names if "csv" in name]
if os.environ["TUNELOCK_ATTEMPT"] == "1":
    open("/opt/ml/output/failure", "w").write("ValueError: the column label is missing")
    sys.exit(255)
open("/opt/ml/model/found.txt", "w").write(" ".join(found) + open(sys.argv[1] + "/a.csv").read())
"""


def test_a_script_with_sagemakers_own_paths_and_a_failure_that_nobody_saw(
    cloud, aws, is_managed, monkeypatch
):
    monkeypatch.setenv("KEY", "s3cr3t-value")
    cloud.write("rows/a.csv", ",x")
    cloud.script(HARD_CODED, inputs={"train": "rows"}, args=["{inputs.train}"])
    cloud.set({"secrets": "KEY", "recovery.max_restarts": 0})
    run = run_directly(cloud.spec, wait=False).run
    until(lambda: aws.sagemaker.only_job().has_ended)
    assert "the column label is missing" in aws.sagemaker.only_job().describe()["FailureReason"]
    report = run_directly(cloud.spec)
    assert Path(report.output_dir, "found.txt").read_text() == "a.csv,x"
    assert report.platform["artifacts"][0].endswith(f"{run}/attempts/2/job/output/files/")
    # The managed policy deletes none, so each attempt's is reported.
    left = secrets_in(aws)
    assert len(left) == 2 * is_managed
    assert all(name in str(report.warnings) for name in left)


def test_a_script_also_gets_the_requests_own_channels_and_hyperparameters(project, aws):
    needs_containers()
    aws.client("s3").create_bucket(Bucket="shared")
    aws.client("s3").put_object(Bucket="shared", Key="more/file")
    source = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": "s3://shared/more/"}}
    channels = [{"ChannelName": "more", "DataSource": source}]
    project.set(aws.target(request={"InputDataConfig": channels, "HyperParameters": {"warm": "5"}}))
    project.write("rows.txt", "a row")
    code = (
        "import json, os\n"
        "seen = {name: json.loads(os.environ[name]) for name in ('SM_CHANNELS', 'SM_HPS')}\n"
        "json.dump(seen, open('/opt/ml/model/metrics.json', 'w'))\n"
    )
    report = run_directly(project.script(code, inputs={"train": "rows.txt"}, args={"lr": 2}).spec)
    assert report.metrics == {"SM_CHANNELS": ["more", "train"], "SM_HPS": {"lr": 2, "warm": 5}}


LARGE_FILES = """
import os, pathlib, sys
cache = pathlib.Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "huggingface/hub"
for folder in (cache, pathlib.Path("/opt/ml/checkpoints")):
    with (folder / "large").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, int(sys.argv[1]) << 20)
    (folder / "large").unlink()
pathlib.Path("/opt/ml/model/model").write_text((cache / "baked").read_text())
pathlib.Path("stray.txt").write_text("no output")
"""


def test_large_files_are_on_the_volume_and_sagemaker_uploads_no_second_copy(cloud, aws):
    def start(container):
        (hub := container.disk / "root/.cache/huggingface/hub").mkdir(parents=True)
        (hub / "baked").write_text("from the image")
        return [*container.entrypoint, *container.arguments]

    image = f"127.0.0.1:9/mine@sha256:{'0' * 64}"
    aws.images[image] = start
    cloud.script(LARGE_FILES, args=[SYSTEM_DISK_MB + 1], outputs=["{output_dir}/model"])
    report = run_directly(cloud.set({"image": image, "recovery.max_restarts": 0}).spec)
    assert report.status == "succeeded", report.error
    assert Path(report.output_dir, "model").read_text() == "from the image"
    assert [key for _, key in stored(aws) if "/artifacts/" in key] == []


def test_files_that_the_store_refuses_are_left_for_sagemaker_to_upload(project, aws):
    needs_containers()
    aws.policy = [{"Effect": "Allow", "Action": "*", "NotResource": "*/job/unfinished/*"}]
    project.script("open('/opt/ml/model/weights.bin', 'w').write('half'); raise ValueError")
    report = run_directly(project.set({**aws.target(), "recovery.max_restarts": 0}).spec)
    assert report.status == "failed"
    until(lambda: aws.sagemaker.only_job().has_ended)
    ((bucket, key),) = [found for found in stored(aws) if found[1].endswith("/model.tar.gz")]
    packed = aws.client("s3").get_object(Bucket=bucket, Key=key)["Body"]
    with tarfile.open(fileobj=packed, mode="r|gz") as archive:
        (name,) = [member.name for member in archive if member.isfile()]
    assert re.fullmatch(r"(\./)?unfinished/.*/weights\.bin", name)


@pytest.mark.without_prefect
def test_cancelling_an_image_that_has_completed_keeps_its_work(cloud, aws):
    image = f"127.0.0.1:9/mine@sha256:{'0' * 64}"
    aws.images[image] = lambda container: ["/bin/sh", "-c", "echo done > /opt/ml/model/model"]
    handle = tunelock.submit(cloud.set({"image": image, "train.method": "script"}).spec)
    until(lambda: handle.status() == "uncollected")
    handle.cancel()
    assert (run_directly(cloud.spec).status, len(aws.sagemaker.jobs)) == ("succeeded", 1)
