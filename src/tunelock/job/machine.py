"""Reads what the platform tells a job about its machine: the hosts, its rank and its secrets."""

from __future__ import annotations

import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

SECRETS_VARIABLE = "TUNELOCK_SECRETS"
HOSTS_VARIABLE = "TUNELOCK_HOSTS"
"""On a cluster, the names of the job's nodes with commas between them. The first is the leader."""
RANK_VARIABLE = "TUNELOCK_RANK"
"""This node's position among them, from 0."""

_SAGEMAKER = Path("/opt/ml")


@dataclass(frozen=True)
class Machine:
    """This node's place among the job's hosts. The default is a single machine."""

    hosts: list[str] = field(default_factory=lambda: ["localhost"])
    rank: int = 0
    interface: str | None = None
    sagemaker: Path | None = None
    """On SageMaker, the folder in which its scripts expect their files."""
    is_sagemaker: bool = False
    """False in a local container, which has that folder too."""
    is_in_cluster: bool = False
    """Whether a scheduler chose the node. Its folders may then be shared with the others."""

    @classmethod
    def detect(cls, job_name: str) -> Machine:
        if listed := os.environ.pop(HOSTS_VARIABLE, ""):
            return cls(listed.split(","), int(os.environ.pop(RANK_VARIABLE, 0)), is_in_cluster=True)
        if os.environ.get("TRAINING_JOB_NAME") != job_name:
            return cls()
        config = json.loads((_SAGEMAKER / "input/config/resourceconfig.json").read_bytes())
        hosts, interface = config["hosts"], config.get("network_interface_name")
        rank, is_sagemaker = hosts.index(config["current_host"]), "TRAINING_JOB_ARN" in os.environ
        return cls(hosts, rank, interface, _SAGEMAKER, is_sagemaker)

    def spare_system_disk(self, home: Path) -> None:
        """On SageMaker, keep checkpoints and caches off the small system disk, and in `home`."""
        if not self.is_sagemaker:
            return
        # An empty folder of the image makes way for a link. One that SageMaker mounts stays.
        with suppress(OSError):
            (_SAGEMAKER / "checkpoints").rmdir()
        if "XDG_CACHE_HOME" not in os.environ:
            os.environ["XDG_CACHE_HOME"] = str(home / "cache")
            # The links keep what the image has cached, such as a model, within reach.
            with suppress(OSError, RuntimeError):
                cached = Path.home() / ".cache"
                shutil.copytree(cached, home / "cache", symlinks=True, copy_function=os.symlink)

    def write_failure_file(self, text: str) -> None:
        """Write the cause of a failure to the file that SageMaker's console shows."""
        if self.sagemaker:
            with suppress(OSError):
                (self.sagemaker / "output" / "failure").write_text(text, encoding="utf-8")


def load_secrets() -> None:
    """Put secrets that came as a Secrets Manager reference into the environment."""
    reference = os.environ.get(SECRETS_VARIABLE)
    if not reference:
        return
    import boto3

    from tunelock.store.s3 import remote_errors

    region = reference.split(":")[3] if reference.startswith("arn:") else None
    with remote_errors(f"the secret {reference}"):
        client = boto3.client("secretsmanager", region_name=region)
        os.environ.update(json.loads(client.get_secret_value(SecretId=reference)["SecretString"]))
