"""Backends and jobs for the tests that go around the pipeline."""

import json
from dataclasses import replace

from tests.support.aws import ACCOUNT, ROLE
from tests.support.aws.transfers import objects_under
from tunelock.backends import backend_at
from tunelock.backends.sagemaker import SageMakerBackend
from tunelock.job.description import Job

STORE = "s3://my-sagemaker-bucket/tunelock"
IMAGE = f"{ACCOUNT}.dkr.ecr.us-east-1.amazonaws.com/mine@sha256:{'0' * 64}"
PRIVATE_IMAGE = f"127.0.0.1:9/mine@sha256:{'0' * 64}"
"""Its registry is on this machine and down, so that its digest is not looked up elsewhere."""

_JOB = Job(
    run="dates-3fa91c07be52",
    work="runs/dates-3fa91c07be52",
    entry={"kind": "python", "target": "train.py"},
    recovery={},
    name="dates-3fa91c07be52-1-0a1b2c3d",
    attempt=1,
    store=STORE,
    runtime="trees/runtime",
    image=IMAGE,
)


def a_job(**changes):
    return replace(_JOB, **changes)


def an_image_job(**changes):
    return a_job(entry={"kind": "image", "target": ""}, **changes)


def a_backend(**options):
    given = {"role": ROLE, "instance_type": "ml.m5.xlarge", "poll_seconds": 0.01, **options}
    given = {key: value for key, value in given.items() if value is not None}
    return SageMakerBackend.configured(SageMakerBackend.Options.model_validate(given))


def stored(aws):
    """Return the bucket and key of every object in the account."""
    s3 = aws.client("s3")
    buckets = [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]
    return [(bucket, key) for bucket in buckets for key in objects_under(s3, f"s3://{bucket}/")]


def secrets_in(aws):
    return [secret["Name"] for secret in aws.client("secretsmanager").list_secrets()["SecretList"]]


def from_its_claim(backend):
    return backend_at(json.loads(json.dumps(backend.place())))
