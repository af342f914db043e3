"""The keys of a `kubernetes` target."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from tunelock.backends.options import Exact, Hourly, PublicVariable, Seconds
from tunelock.secret_detection import is_secret_name
from tunelock.spec.fields import Options, Section, Text, one_or_many


def _object_name(name: str) -> str:
    if not re.fullmatch(r"[a-z\d]([a-z\d.-]*[a-z\d])?", name):
        raise ValueError(f"{name!r} is no name in Kubernetes. Use small letters, digits and '-'")
    return name


def _size(size: str) -> str:
    # Kubernetes would read a bare 64 as bytes, and 64m as thousandths of one.
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT]i?)B?", size)):
        raise ValueError(f"{size!r} is not a size. Write a number and a unit, like 64Gi")
    return found[1] + found[2]


def _mount_path(path: str) -> str:
    if not (path.startswith("/") and path.strip("/")):
        raise ValueError(f"nothing can be mounted at {path!r}. Write it like '/data: my-claim'")
    return path.rstrip("/")


def _without_secrets(part: Any) -> Any:
    """Refuse a patch that gives a secret variable its value, since a spec is stored."""
    if isinstance(part, dict) and part.get("value") and is_secret_name(str(part.get("name"))):
        raise ValueError(f"{part['name']} looks secret. Export it, and name it under 'secrets'")
    for inner in (
        part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    ):
        _without_secrets(inner)
    return part


_Name = Annotated[Text, AfterValidator(_object_name)]
_Size = Annotated[Text, AfterValidator(_size)]


class KubernetesOptions(Section):
    """Runs each job as a Kubernetes Job.

    It has no default store, so the target needs a `store`: an `s3://` URI, or a folder in one of
    `volume_claims`.
    """

    context: Text | None = None
    """A context of the kubeconfig. By default its current one, or in a pod that pod's cluster."""
    namespace: _Name | None = None
    """Where Jobs are created. By default the context's namespace, or in a pod that pod's."""

    nodes: int = Field(1, ge=1)
    """How many pods a training gets, in one Indexed Job.

    A headless Service gives them names, so several need the cluster's DNS.
    """
    gpus: int = Field(0, ge=0)
    """The GPUs of each pod."""
    gpu_resource: Text = "nvidia.com/gpu"
    """The resource that stands for one GPU. Name another for AMD or for MIG slices."""
    cpus: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The CPUs that each pod requests.

    By default, the namespace's. There is no limit, so nothing is throttled.
    """
    memory: _Size | None = None
    """Each pod's request and limit, with a unit, like `64Gi`. By default, the namespace's."""
    shared_memory: _Size | None = None
    """The size of `/dev/shm`, which counts towards `memory`. By default it may take all of it."""

    node_selector: dict[Text, Exact] = {}  # noqa: RUF012
    """Labels that a node must have, as in a pod's spec."""
    tolerations: list[Options] = []  # noqa: RUF012
    """The taints that a node may have, as in a pod's spec."""
    service_account: _Name | None = None
    """The pods' service account, which may give them a role in the cloud.

    By default, `default`. Its token for the cluster's API is not mounted.
    """
    pull_secrets: Annotated[list[_Name], one_or_many] = []  # noqa: RUF012
    """The names of Secrets with logins to the image's registry."""
    queue: _Name | None = None
    """A LocalQueue of Kueue, which then decides when a job starts."""
    volume_claims: dict[Annotated[Text, AfterValidator(_mount_path)], _Name] = {}  # noqa: RUF012
    """PersistentVolumeClaims by the path at which pods mount them, like `{/data: my-claim}`."""
    environment: dict[PublicVariable, Exact] = {}  # noqa: RUF012
    """The container's variables, such as `HF_HOME` or `AWS_ENDPOINT_URL`.

    They are stored, and are no part of a run's key.
    """
    request: Annotated[Options, AfterValidator(_without_secrets)] = {}  # noqa: RUF012
    """A patch to the Job, for any other field."""

    max_runtime: Annotated[Seconds, Field(ge=1)] | None = None
    """One job's time limit, from when a node takes the pod. By default there is none."""
    max_continuations: int = Field(30, ge=0)
    """How often one `run` goes on in a new job after the time limit."""
    scheduling_timeout: Seconds = Field(1800, ge=1)
    """How long a pod may wait for a node, its volumes and its image before the run fails."""
    price: Hourly | None = None
    """What one pod costs, in US dollars an hour. It makes the target a paid one."""
    poll_seconds: float = Field(10, gt=0)
    """How often the cluster is asked about a job."""
