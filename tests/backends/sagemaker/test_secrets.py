"""Who can read a job's secrets, and what becomes of them."""

import json

import pytest

from tests.backends.sagemaker.jobs import (
    PRIVATE_IMAGE,
    a_backend,
    a_job,
    an_image_job,
    from_its_claim,
    secrets_in,
    stored,
)
from tests.budget.metered import run
from tests.support.aws import ACCOUNT, ROLE
from tests.support.aws.calls import Call
from tests.support.aws.policies import allows, sagemaker_full_access
from tests.support.aws.stack import RELEASED_TEMPLATE, Stack
from tests.support.waiting import until
from tunelock.backends import backend_at
from tunelock.cleanup.orphans import retry_clean_ups
from tunelock.errors import InputError
from tunelock.runs.catalog import find_run
from tunelock.runs.finalize import finalize_job

JOB = a_job(secrets=["KEY"])


def name_under(backend):
    return from_its_claim(backend).render(JOB)["Environment"]["TUNELOCK_SECRETS"]


def reading(name):
    arn = f"arn:aws:secretsmanager:us-east-1:{ACCOUNT}:secret:{name}-a1B2c3"
    return Call("job", "secretsmanager:GetSecretValue", arn)


def warning(backend):
    found = backend.check_account(a_job(secrets=["KEY"], store=backend.default_store()))
    return "".join(f"{f.message} {f.remedy}" for f in found if f.check == "secrets")


def test_a_notebook_cannot_read_the_stacks_secrets_and_all_others_get_a_warning(aws):
    stack, old = Stack.deploy(aws), Stack.deploy(aws, "old", RELEASED_TEMPLATE)
    backend = a_backend(role=None, stack=stack.name)
    read = reading(name_under(backend))
    assert (allows(sagemaker_full_access(), read), stack.denied([read])) == (False, [])
    assert warning(backend) == ""

    backend = a_backend(role=None, stack=old.name)
    assert old.denied([reading(name_under(backend))]) == []
    assert "Update the stack" in warning(backend)

    for backend in (a_backend(), a_backend(stack=stack.name, role=ROLE)):
        assert allows(sagemaker_full_access(), reading(name_under(backend)))
        assert "every role with AmazonSageMakerFullAccess can read KEY" in warning(backend)
    own = a_backend(secret_prefix="team/")
    assert (name_under(own), warning(own)) == (f"team/{JOB.name}", "")


def test_the_secret_of_a_job_of_the_last_release_is_deleted_under_the_new_stack(aws, stack):
    place = a_backend(role=None, stack=stack.name).place()
    del place["secret_prefix"], place["options"]["secret_prefix"]
    name = f"AmazonSageMaker-tunelock-{JOB.name}"
    aws.client("secretsmanager").create_secret(Name=name, SecretString="{}")
    backend_at(place).clean_up(JOB)
    assert secrets_in(aws) == []


@pytest.mark.parametrize(
    "deleter", ["reconcile", pytest.param("an administrator", marks=pytest.mark.chaos)]
)
def test_a_secret_that_stays_is_reported_and_tried_again(project, aws, monkeypatch, deleter):
    monkeypatch.setenv("KEY", "s3cr3t-value")
    aws.policy = sagemaker_full_access()
    aws.sagemaker.admitting.clear()
    project.stepper().set({**aws.target(), "secrets": "KEY", "recovery.max_attempts": 1})
    run(project.spec, wait=False)
    job = aws.sagemaker.only_job()
    job.pass_time(100)
    job.fail("ClientError: Data download failed")
    until(lambda: job.has_ended)
    report = run(project.spec, automatic=True)

    (name,) = secrets_in(aws)
    assert f"--secret-id {name}" in str(report.warnings)
    attempts = find_run(report.run).training
    assert json.loads(attempts.store.read(attempts.paths(1).platform))["billable_seconds"] > 100

    assert [left["job"] for left in retry_clean_ups()] == [job.name]
    if deleter == "reconcile":
        aws.policy = None
        left = retry_clean_ups()
    else:
        aws.client("secretsmanager").delete_secret(SecretId=name)
        left = project.cli("reconcile", "--json").json["leftovers"]
    assert left == secrets_in(aws) == []
    assert attempts.store.children("leftovers") == []


def test_an_image_gets_a_secrets_value_only_if_the_target_says_so(aws, sagemaker):
    backend = a_backend(secrets_in_clear=["OPEN"])
    job = an_image_job(secrets=["KEY", "OPEN"], env={"HEADER": "as {secrets.OPEN}"})
    with pytest.raises(InputError, match=r"Environment\.OPEN") as refusal:
        backend.submit(job, {"KEY": "s3cr3t", "OPEN": "s3cr3t" * 100})
    assert "s3cr3t" not in str(refusal.value)

    backend.submit(job, {"KEY": "s3cr3t", "OPEN": "for all"})
    sent = sagemaker.only_job().request["Environment"]
    assert (sent["OPEN"], sent["HEADER"], "KEY" in sent) == ("for all", "as for all", False)
    kept = aws.client("secretsmanager").get_secret_value(SecretId=sent["TUNELOCK_SECRETS"])
    assert json.loads(kept["SecretString"]) == {"KEY": "s3cr3t"}
    assert backend.render(job)["Environment"]["OPEN"] == "{secrets.OPEN}"
    assert "OPEN" not in backend.render(a_job(secrets=["OPEN"]))["Environment"]


@pytest.mark.parametrize(("is_set", "reason"), [(True, "bad key ***"), (False, "is left out")])
def test_an_images_failure_is_stored_masked_or_not_at_all(
    project, aws, monkeypatch, is_set, reason
):
    monkeypatch.setenv("KEY", "s3cr3t-value")
    aws.sagemaker.admitting.clear()
    project.set({**aws.target(), "image": PRIVATE_IMAGE, "secrets": "KEY"})
    aws.images[PRIVATE_IMAGE] = lambda container: ["true"]
    name = run(project.set({"train.method": "script"}).spec, wait=False).run
    job = aws.sagemaker.only_job()
    aws.logs.put(job.region, f"{job.name}/algo-1-1700000000", "ValueError: bad key s3cr3t-value")
    job.fail("AlgorithmError: bad key s3cr3t-value, exit code: 1")
    until(lambda: job.has_ended)
    if not is_set:
        monkeypatch.delenv("KEY")
    attempts = find_run(name).training
    attempts.settle(attempt := attempts.latest())
    finalize_job(attempts, attempt)

    assert reason in attempts.latest_recorded().result.reason
    s3 = aws.client("s3")
    kept = [s3.get_object(Bucket=bucket, Key=key)["Body"].read() for bucket, key in stored(aws)]
    assert b"s3cr3t" not in b"".join(kept)
