"""Keeps every test on this machine, and away from the developer's own state."""

import gc
import os
import signal

import pytest
from hypothesis import settings

from tunelock.orchestrator.home_server import HomeServer

# With torch, Prefect and every test in memory, Python's usual 700 makes for many slow collections.
gc.set_threshold(100_000)

for name in list(os.environ):
    if (
        name.startswith(("PREFECT_", "TUNELOCK_", "AWS_", "WANDB_", "MLFLOW_", "KUBERNETES_"))
        or name == "HF_TOKEN"
    ):
        del os.environ[name]

# Nothing listens on port 9, so a call that a test did not expect fails at once.
NOWHERE = "http://127.0.0.1:9"
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing-secret-key",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL=NOWHERE,
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    DO_NOT_TRACK="1",
    HF_ENDPOINT=NOWHERE,
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_XET="0",
    HF_XET_CLIENT_RETRY_BASE_DELAY="1ms",
    KUBECONFIG="/no/kubeconfig",
    OMP_NUM_THREADS="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
)

# A background job ignores Ctrl-C, and the commands that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = [f"tests.support.{name}" for name in ("direct", "hub", "models", "projects", "s3")]


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("private")
    os.environ.update(
        TUNELOCK_HOME=str(root / "tunelock"),
        PREFECT_HOME=str(root / "prefect"),
        HF_HOME=str(root / "huggingface"),
    )
    yield
    HomeServer(root / "tunelock" / "prefect").stop()
