"""Creating, watching and stopping a job, through every fault of the API."""

import json
import os
from datetime import timedelta

import pytest
from botocore.utils import ContainerMetadataFetcher

from tests.backends.sagemaker.jobs import STORE, a_backend, a_job, secrets_in
from tests.support.aws.jobs import CAPACITY_ERROR
from tests.support.proxy import relay_to
from tests.support.waiting import until
from tunelock.backends.sagemaker.status import status_of
from tunelock.errors import BusyError, InputError, TransientError
from tunelock.job.diagnosis import diagnose
from tunelock.store import open_store

JOB = a_job()
QUOTA = "ml.m5.xlarge for training job usage"


def ended(backend):
    return until(lambda: (status := backend.status(JOB.name)).state == "ended" and status)


def test_a_create_whose_reply_is_lost_attaches_to_itself(aws, sagemaker):
    aws.lose_reply("CreateTrainingJob")
    a_backend().submit(JOB, {})
    assert (aws.count("sagemaker:CreateTrainingJob"), list(sagemaker.jobs)) == (2, [JOB.name])


def test_a_name_that_another_job_holds_is_not_attached_to(sagemaker):
    a_backend().submit(JOB, {})
    with pytest.raises(InputError, match="is taken by a job that writes to"):
        a_backend().submit(a_job(work="runs/another"), {})


def test_throttling_is_retried_and_an_outage_is_never_absence(aws, sagemaker, monkeypatch):
    aws.throttle("CreateTrainingJob")
    a_backend().submit(JOB, {})
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    for fault in (aws.throttle, aws.lose_reply):
        fault("DescribeTrainingJob")
        with pytest.raises(TransientError, match="sagemaker:DescribeTrainingJob"):
            a_backend().find(JOB.name)
    assert a_backend().find(JOB.name) == JOB.name


def test_a_missing_permission_or_sign_in_is_named(aws, sagemaker, monkeypatch):
    aws.denied.add("iam:PassRole")
    with pytest.raises(InputError, match=r"iam:PassRole.*`tunelock stack`"):
        a_backend().submit(JOB, {})
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("BOTO_CONFIG", os.devnull)
    with pytest.raises(InputError, match=r"Unable to locate credentials.*aws configure"):
        a_backend().find(JOB.name)


def test_an_outage_of_a_containers_credentials_is_no_lost_login(s3_endpoint, monkeypatch):
    monkeypatch.setattr(ContainerMetadataFetcher, "SLEEP_TIME", 0)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("BOTO_CONFIG", os.devnull)
    with relay_to(s3_endpoint) as endpoint:
        endpoint.fault = lambda method, path: "refuse"
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", endpoint.url)
        for call in (lambda: a_backend().find(JOB.name), lambda: open_store(STORE).read("any")):
            with pytest.raises(TransientError, match="container-role"):
                call()


def test_an_image_outside_ecr_gets_its_remedy(sagemaker):
    with pytest.raises(InputError, match=r"Copy registry\.test/mine:1 to ECR"):
        a_backend().submit(a_job(image="registry.test/mine:1"), {})


def test_a_quota_in_use_is_busy_and_one_too_small_is_final(sagemaker):
    sagemaker.quotas[QUOTA] = 1
    backend, second = a_backend(), a_job(name="second")
    backend.submit(JOB, {})
    with pytest.raises(BusyError, match=f"hold 1 of the 1 in the quota '{QUOTA}'"):
        backend.submit(second, {})
    with pytest.raises(InputError, match=f"'{QUOTA}' is 1, and this job needs 2"):
        backend.submit(a_job(name="wide", nodes=2), {})
    with pytest.raises(InputError, match=r"'Longest run time .* lower 'max_runtime'"):
        a_backend(max_runtime="6d").submit(second, {})
    backend.cancel(JOB.name)
    ended(backend)
    backend.submit(second, {})
    assert list(sagemaker.jobs) == [JOB.name, "second"]


# The managed policy deletes no secret. test_secrets.py covers that.
@pytest.mark.parametrize("is_managed", ["own-policy"], indirect=True)
def test_secrets_travel_by_reference_and_are_removed(aws, sagemaker):
    backend, job, secrets = a_backend(), a_job(secrets=["KEY"]), {"KEY": "s3cr3t-value"}
    sagemaker.quotas[QUOTA] = 0
    with pytest.raises(InputError, match="quota"):
        backend.submit(job, secrets)
    assert secrets_in(aws) == []

    sagemaker.quotas[QUOTA] = 1
    aws.lose_reply("CreateSecret")
    backend.submit(job, secrets)
    sent = sagemaker.only_job().request
    assert "s3cr3t" not in json.dumps([sent, backend.place(), backend.origins()])
    reference = sent["Environment"]["TUNELOCK_SECRETS"]
    kept = aws.client("secretsmanager").get_secret_value(SecretId=reference)
    assert json.loads(kept["SecretString"]) == secrets

    backend.clean_up(job)
    backend.clean_up(job)
    backend.submit(job, secrets)
    assert secrets_in(aws) == []
    with pytest.raises(InputError, match="KEY come to 70,011 bytes"):
        backend.submit(a_job(name="large", secrets=["KEY"]), {"KEY": "x" * 70_000})


@pytest.mark.parametrize(
    ("how", "why", "ending", "cause"),
    [
        ("stop", "Stopped", "cancelled", None),
        ("stop", "MaxRuntimeExceeded", "failed", None),
        ("stop", "MaxWaitTimeExceeded", "lost", "capacity"),
        ("fail", CAPACITY_ERROR, "lost", "capacity"),
        ("fail", "InternalServerError: We encountered an internal error.", "lost", "hardware"),
        ("fail", "AlgorithmError: KeyError: 'a', exit code: 1", None, None),
        ("fail", "ClientError: Data download failed", None, None),
    ],
)
def test_each_end_is_told_apart_and_stopped_is_never_success(sagemaker, how, why, ending, cause):
    backend = a_backend(spot=True)
    backend.submit(JOB, {})
    until(lambda: "Pending" in sagemaker.only_job().history)
    waiting = backend.status(JOB.name)
    assert (waiting.state, waiting.detail) == (
        "queued",
        "Pending: Training job waiting for capacity",
    )
    getattr(sagemaker.only_job(), how)(why)
    status = ended(backend)
    assert status.ending == ending
    assert why.lower() in status.reason.lower()
    assert cause in (None, diagnose("", None, status.reason).cause)
    assert status.facts["machine"] == "1 x ml.m5.xlarge, spot"
    assert "billable_seconds" not in status.facts
    backend.cancel(JOB.name)


def test_unknown_states_and_other_partitions(aws, sagemaker):
    a_backend(max_pending="30m").submit(JOB, {})
    job = aws.client("sagemaker").describe_training_job(TrainingJobName=JOB.name)
    page = f"/sagemaker/home?region=us-east-1#/jobs/{JOB.name}"
    assert status_of(job, []).facts["link"] == f"https://us-east-1.console.aws.amazon.com{page}"
    in_china = job | {"TrainingJobArn": job["TrainingJobArn"].replace(":aws:", ":aws-cn:")}
    assert "console.amazonaws.cn" in status_of(in_china, []).facts["link"]
    for status, secondary in (("InProgress", "Pondering"), ("Stopping", "Stopping")):
        changed = job | {"TrainingJobStatus": status, "SecondaryStatus": secondary}
        assert status_of(changed, []).state == "running"

    stopped = job | {"TrainingJobStatus": "Stopped", "SecondaryStatus": "Stopped"}
    for minutes, ending in ((29, "cancelled"), (31, "lost")):
        last = {"Status": "Stopped", "StartTime": job["CreationTime"] + timedelta(minutes=minutes)}
        status = status_of(stopped | {"SecondaryStatusTransitions": [last]}, [])
        assert status.ending == ending
    assert diagnose("", None, status.reason).cause == "capacity"


def test_a_stop_that_is_refused_is_not_taken_for_done(aws, sagemaker):
    backend = a_backend()
    backend.cancel("never-started")
    assert backend.status("never-started").state == "ended"
    backend.submit(JOB, {})
    aws.denied.add("sagemaker:StopTrainingJob")
    with pytest.raises(InputError, match="sagemaker:StopTrainingJob"):
        backend.cancel(JOB.name)


@pytest.mark.parametrize(
    "change",
    [
        {"TrainingJobName": "under_score"},
        {"Environment": {"A": "x" * 513}},
        {"Tags": [{"Key": "a,b", "Value": ""}]},
        {"EnableManagedSpotTraining": True},
        {"ResourceConfig": {"InstanceType": "ml.z9.huge", "InstanceCount": 1}},
    ],
)
def test_the_stand_in_refuses_what_boto3_lets_through(aws, sagemaker, change):
    client = aws.client("sagemaker")
    with pytest.raises(client.exceptions.ClientError, match="ValidationException"):
        client.create_training_job(**a_backend().render(JOB) | change)
