"""A stand-in for AWS on one loopback port, which unmodified boto3 reaches over HTTP.

SageMaker, CloudWatch Logs, quotas, prices and the caller's identity are implemented here, with
state. Other services go to moto. Import the `aws` fixture into a folder's `conftest.py`.

    project.set(aws.target(spot=True))          # a spec's keys for this account
    aws.throttle("CreateTrainingJob", 2)        # faults of the API
    aws.lose_reply("CreateTrainingJob")
    aws.sagemaker.sold_out.add(("ml.m5.xlarge", "spot"))
    aws.sagemaker.only_job().interrupt()        # a spot reclaim
    aws.sagemaker.only_job().pass_time(3600)    # or `reach_limit()`; see `sagemaker.billed()`
    aws.policy = sagemaker_full_access()        # refuse all that this policy does not allow
    aws.calls                                   # who called what, on which resource

Each node really runs its entrypoint, as PID 1, with an `/opt/ml`, a `/tmp` and a small system disk
of its own. That needs root: call `needs_containers()` first. This Python stands in for AWS's stock
images. For any other image, say which command starts it inside the node:

    aws.images["registry.test/mine"] = lambda container: ["/bin/sh", "-c", "..."]

The key is the start of the image's URI. The hook gets a `nodes.Container`, whose `environment` it
may change. `aws.registry = Registry(host, user, password)` points ECR at a real registry.
"""

import pytest

from tests.support.aws.nodes import Container, can_isolate
from tests.support.aws.server import ACCOUNT, ROLE, Aws, Registry
from tests.support.needs import needs

__all__ = ["ACCOUNT", "ROLE", "Aws", "Container", "Registry", "aws", "needs_containers"]


def needs_containers():
    needs(can_isolate(), "running a SageMaker job needs root and `unshare`")


@pytest.fixture
def aws(s3_endpoint, tmp_path_factory, monkeypatch):
    """An empty account. This process and its children are pointed at it."""
    folder = tmp_path_factory.mktemp("aws")
    with Aws(s3_endpoint, folder, shared=[tmp_path_factory.getbasetemp()]) as account:
        monkeypatch.setenv("AWS_ENDPOINT_URL", account.url)
        monkeypatch.setattr("tunelock.pipeline.job_controller._BUCKET_POLL_SECONDS", 0.25)
        for name in ("SAGEMAKER_EXECUTION_ROLE", "SAGEMAKER_BUCKET"):
            monkeypatch.delenv(name, raising=False)
        yield account
