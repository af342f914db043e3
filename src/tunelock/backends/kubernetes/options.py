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
    context: Text | None = None
    """A context of the kubeconfig. By default its current one, or in a pod that pod's cluster."""
    namespace: _Name | None = None
    """By default the context's, or in a pod that pod's."""

    nodes: int = Field(1, ge=1)
    """How many pods a training gets."""
    gpus: int = Field(0, ge=0)
    """The GPUs of each pod."""
    gpu_resource: Text = "nvidia.com/gpu"
    """The resource that stands for one GPU."""
    cpus: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The CPUs that each pod requests."""
    memory: _Size | None = None
    """The memory of each pod, such as `64Gi`. It is both the request and the limit."""
    shared_memory: _Size | None = None
    """The size of /dev/shm, which counts towards `memory`. By default it may take all of that."""

    node_selector: dict[Text, Exact] = {}  # noqa: RUF012
    """Labels that a node must have."""
    tolerations: list[Options] = []  # noqa: RUF012
    """The taints that a node may have, as in a pod's spec."""
    service_account: _Name | None = None
    """The pods' service account, which may give them a role in the cloud."""
    pull_secrets: Annotated[list[_Name], one_or_many] = []  # noqa: RUF012
    """The names of Secrets with logins to the image's registry."""
    queue: _Name | None = None
    """A LocalQueue of Kueue, which then decides when a job starts."""
    volume_claims: dict[Annotated[Text, AfterValidator(_mount_path)], _Name] = {}  # noqa: RUF012
    """PersistentVolumeClaims by the path at which pods mount them, like `/data: my-claim`."""
    environment: dict[PublicVariable, Exact] = {}  # noqa: RUF012
    """The container's variables. They are stored, and no part of the run's key."""
    request: Annotated[Options, AfterValidator(_without_secrets)] = {}  # noqa: RUF012
    """A patch to the Job, for any other field."""

    max_runtime: Annotated[Seconds, Field(ge=1)] | None = None
    """One job's time limit, such as `12h`."""
    max_continuations: int = Field(30, ge=0)
    """How often one `run` goes on in a new job after the time limit."""
    scheduling_timeout: Seconds = Field(1800, ge=1)
    """How long a pod may wait for a node, its volumes and its image before the run fails."""
    price: Hourly | None = None
    """What one pod costs, in US dollars an hour. Without it, jobs count as free."""
    poll_seconds: float = Field(10, gt=0)
    """How often the cluster is asked about a job."""
