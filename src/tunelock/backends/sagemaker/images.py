"""Images on AWS: ECR repositories and logins, and the stock PyTorch image of a region."""

import base64
import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from tunelock.backends.sagemaker.connection import Connection, RefusedError
from tunelock.backends.sagemaker.machines import Machine
from tunelock.backends.sagemaker.options import SageMakerOptions
from tunelock.errors import InputError, MissingExtraError
from tunelock.hashing import digest_value
from tunelock.home import home_folder

DEFAULT_REPOSITORY = "sagemaker-tunelock"
"""AWS's managed SageMaker policy may push only to a name that contains `sagemaker`."""

# Anchored at AWS's own domains: the password opens every registry of the account.
_ECR_HOST = re.compile(
    r"\d{12}\.dkr[.-]ecr(?:-fips)?\.(?P<region>[a-z0-9-]+)\."
    r"(?:amazonaws\.(?:com|com\.cn|eu)|on\.aws|c2s\.ic\.gov|sc2s\.sgov\.gov|cloud\.adc-e\.uk"
    r"|csp\.hci\.ic\.gov)"
)

TESTED_TORCH = "2.13"
OLDEST_TORCH = (2, 8)
"""The oldest torch that the recipes accept, as in the `train` extra."""

_NO_TELEMETRY = {
    "SchemaVersion": "1.0",
    "SageMaker": {"PythonSDK": {"Modules": {"TelemetryOptOut": True}}},
}


def ecr_region(image_or_host: str) -> str | None:
    """Return the region of an ECR image or host, or None for any other registry."""
    found = _ECR_HOST.fullmatch(image_or_host.partition("/")[0])
    return found["region"] if found else None


def repository_uri(connection: Connection, name: str) -> str:
    """Return a repository's URI, creating it if it is absent."""
    try:
        return _existing_uri(connection, name)
    except RefusedError as refusal:
        if refusal.is_denial:
            refusal.hint = f"With the stack, set its parameter OwnRepository to {name}."
        if refusal.aws_code != "RepositoryNotFoundException":
            raise
    try:
        connection.call("ecr", "create_repository", repositoryName=name)
    except RefusedError as refusal:
        if refusal.aws_code != "RepositoryAlreadyExistsException":
            raise
    return _existing_uri(connection, name)


def login(connection: Connection, host: str) -> tuple[str, str] | None:
    """Return ECR's login for a host, or None if the host is not ECR's.

    One token serves every registry of a region, the stock images' included.
    """
    region = ecr_region(host)
    try:
        asked = replace(connection, region=region or connection.region)
        (found,) = asked.call("ecr", "get_authorization_token")["authorizationData"]
    except RefusedError:
        if region:
            raise
        return None
    # Behind a private endpoint, only ECR itself can say which host is its own.
    if region is None and found.get("proxyEndpoint", "").partition("://")[2] != host:
        return None
    user, _, password = base64.b64decode(found["authorizationToken"]).decode().partition(":")
    return user, password


def _existing_uri(connection: Connection, name: str) -> str:
    found = connection.call("ecr", "describe_repositories", repositoryNames=[name])
    return str(found["repositories"][0]["repositoryUri"])


def stock_image(region: str, machine: Machine, options: SageMakerOptions) -> str:
    """Return AWS's PyTorch image for a region and machine, as the SageMaker SDK names it."""
    python = options.python_version
    query = {
        "region": region,
        # The SDK tells GPUs from CPUs by a list of types that lags behind SageMaker's.
        "instance_type": "ml.g5.xlarge" if machine.has_gpu else "ml.m5.xlarge",
        "version": options.framework_version or (None if python else TESTED_TORCH),
        "py_version": python and f"py{python.removeprefix('py').replace('.', '')}",
    }
    if machine.instance_type.startswith("ml.trn"):
        raise InputError(f"The stock image cannot use {machine.instance_type}.", "Name an 'image'.")
    try:
        key = digest_value([metadata.version("sagemaker-core"), query])[:32]
    except metadata.PackageNotFoundError:
        raise MissingExtraError(
            "Looking up AWS's stock image needs the SageMaker SDK.",
            "Install tunelock with its 'sagemaker' extra (in a clone, `pip install "
            "'.[sagemaker]'`), or name an 'image'.",
        ) from None
    # Importing the SDK takes seconds, and one version of it always gives the same answer.
    cached = home_folder("stock-images") / key
    with suppress(OSError, ValueError):
        return str(json.loads(cached.read_text()))
    image = _query_sdk(query)
    cached.write_text(json.dumps(image))
    return image


def check_torch(options: SageMakerOptions, image: str) -> None:
    """Refuse a stock image on which a recipe would fail as it starts."""
    version = image.rpartition(":")[2].partition("-")[0]
    if tuple(int(part) for part in version.split(".")[:2]) < OLDEST_TORCH:
        key = "framework_version" if options.framework_version else "python_version"
        raise InputError(
            f"{key}: that stock image has torch {version}, and the recipes need "
            f"{'.'.join(map(str, OLDEST_TORCH))} or newer.",
            "Raise it, or leave it out.",
        )


def _query_sdk(query: dict[str, str | None]) -> str:
    """Run the SDK in a subprocess, since importing it opens a session and sets up logging."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.yaml")
        config.write_text(json.dumps(_NO_TELEMETRY))
        variables = {
            **{name: value for name, value in os.environ.items() if not name.startswith("AWS_")},
            "SAGEMAKER_USER_CONFIG_OVERRIDE": str(config),
            "SAGEMAKER_ADMIN_CONFIG_OVERRIDE": str(config),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        program = Path(__file__).with_name("sdk_lookup.py")
        # -P keeps this folder off the path, where its modules could hide others.
        command = [sys.executable, "-P", str(program), json.dumps(query)]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise MissingExtraError(
            f"The SageMaker SDK is broken ({cause}).",
            "Install the 'sagemaker' extra again, or name an 'image'.",
        )
    answer = json.loads(done.stdout.splitlines()[-1])
    if "image" not in answer:
        raise InputError(
            f"AWS has no such stock image: {answer['problem']}.",
            "Change the target's 'framework_version', 'python_version' or 'region', or name an "
            "'image'.",
        )
    return str(answer["image"])
