"""Temporary AWS keys, with which a job on this machine or a node reaches a store on S3."""

from datetime import UTC, datetime, timedelta

import pytest

import tunelock
from tests.support.direct import run_directly
from tests.support.sshd import on_ssh, sshd  # noqa: F401
from tunelock.runs import events

KEYS = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]


@pytest.fixture
def on_s3(project, bucket, monkeypatch):
    """A project whose keys expire in three hours."""
    monkeypatch.setenv("AWS_SESSION_TOKEN", "temporary")
    expiry = datetime.now(UTC) + timedelta(hours=3)
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", expiry.isoformat(timespec="seconds"))
    return project.stepper().set({"targets.local.store": f"s3://{bucket}/store"})


def planned(project):
    findings = tunelock.plan(project.spec).checks
    return [finding.state for finding in findings if finding.check == "expiry"]


def test_no_job_starts_with_keys_that_expire_before_its_time_limit(on_s3):
    on_s3.set({"recovery.max_minutes": 240})
    assert planned(on_s3) == ["failed"]
    report = run_directly(on_s3.spec)
    assert (report.exit_code, on_s3.jobs()) == (2, [])
    assert "expires in 3 h, and the job may run for 4 h" in report.error
    assert planned(on_s3.set({"recovery.max_minutes": 120})) == ["ok"]
    assert planned(on_s3.set({"targets.local.store": str(on_s3.store)})) == []


def test_a_job_with_no_time_limit_starts_with_a_warning(on_s3):
    assert planned(on_s3) == ["warning"]
    heard = []
    with events.listening(heard.append):
        assert run_directly(on_s3.spec).status == "succeeded"
    assert "expires in 3 h, and the job has no time limit" in str(heard)


def test_on_a_node_only_keys_that_the_job_is_given_count(on_s3, on_ssh, bucket):  # noqa: F811
    store = {f"targets.{on_s3.values['target']}.store": f"s3://{bucket}/store"}
    assert planned(on_s3.set({**store, "recovery.max_minutes": 240})) == []
    assert planned(on_s3.set({"secrets": KEYS})) == ["failed"]
