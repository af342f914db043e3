"""Builds a job's Job, and the Secret and the Service that it owns. No call is made."""

import base64
import math
import re
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

from tunelock.backends.kubernetes.api import Object
from tunelock.backends.kubernetes.options import KubernetesOptions
from tunelock.backends.optional import pytorch_image
from tunelock.errors import InputError
from tunelock.job.description import Job
from tunelock.job.machine import HOSTS_VARIABLE, RANK_VARIABLE
from tunelock.job.runtime import ARCHIVE
from tunelock.job.stopping import FIRST_START, LIMIT_VARIABLE, START_VARIABLE

STOCK_IMAGE = pytorch_image()
CONTAINER = "main"
OWNER_LABEL = "app.kubernetes.io/managed-by"
JOB_LABEL = "batch.kubernetes.io/job-name"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PAID_GRACE_SECONDS = 270
"""The longest that a pod with a price may take to stop, since a budget must reserve that too."""

_UPLOAD_SECONDS = 120
_MOST_EVICTIONS = 10
_KEEP_SECONDS = 3 * 86_400
"""How long a finished Job stays if no command has seen its end."""
_POD = "spec.template.spec"
_RESERVED = {
    "metadata.name": "",
    "metadata.namespace": "namespace",
    "spec.completions": "nodes",
    "spec.parallelism": "nodes",
    "spec.activeDeadlineSeconds": "max_runtime",
    **{f"spec.{key}": "" for key in ("completionMode", "backoffLimit", "podFailurePolicy")},
    f"{_POD}.activeDeadlineSeconds": "max_runtime",
    **{f"{_POD}.{key}": "" for key in ("restartPolicy", "terminationGracePeriodSeconds")},
    f"{_POD}.containers.0.image": "image",
    **{f"{_POD}.containers.0.{key}": "" for key in ("name", "command", "args")},
}
"""The fields that `request` may not change, each with the target's key for it, if there is one."""


def object_name(job_name: str) -> str:
    """Return a name that suits a Service, and a host name once a pod's index is added.

    The end of a job's name is what makes it unique.
    """
    return re.sub(r"^[^a-z]", "t", job_name.lower()[-58:])


def time_limit(job: Job, options: KubernetesOptions) -> int | None:
    return min(filter(None, (options.max_runtime, job.time_limit)), default=None)


def build_job(job: Job, options: KubernetesOptions) -> Object:
    """Return the Job, with the target's `request` applied."""
    labels = {OWNER_LABEL: "tunelock"}
    # An evicted pod is replaced with no command waiting. But the other pods of a training stop
    # with it, a new pod's start would cost what no budget has reserved, and `FailJob` also matches
    # a pod that Kueue has stopped.
    replaces_pods = job.nodes == 1 and not (options.price or options.queue)
    evictions_are_retried = [
        {"action": "Count", "onPodConditions": [{"type": "DisruptionTarget"}]},
        {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}},
    ]
    ours = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": object_name(job.name),
            "labels": {**labels, QUEUE_LABEL: options.queue},
        },
        "spec": {
            "completionMode": "Indexed",
            "completions": job.nodes,
            "parallelism": job.nodes,
            "suspend": options.queue is not None,
            "backoffLimit": _MOST_EVICTIONS if replaces_pods else 0,
            "podFailurePolicy": {"rules": evictions_are_retried} if replaces_pods else None,
            # A new pod waits until the old one has saved.
            "podReplacementPolicy": "Failed",
            "ttlSecondsAfterFinished": _KEEP_SECONDS,
            "template": {"metadata": {"labels": labels}, "spec": _pod(job, options)},
        },
    }
    patched: Object = _without_nulls(_patched(ours, options.request))
    for path, key in _RESERVED.items():
        if _field(patched, path) != _field(ours, path):
            remedy = f"Use the target's '{key}'." if key else "Remove it."
            raise InputError(f"request: tunelock depends on {path}.", remedy)
    # From these, any command finds the job's records.
    notes = {"job": job.name, "store": job.store, "work": job.work, "attempt": str(job.attempt)}
    annotations = {f"tunelock/{key}": value for key, value in notes.items()}
    return dict(_patched(patched, {"metadata": {"labels": labels, "annotations": annotations}}))


def build_secret(created: Object, runtime: bytes, secrets: Mapping[str, str]) -> Object:
    """Return the Secret of a Job. It carries the runner too, so that an image needs only Python."""
    data = {ARCHIVE: runtime, **{name: value.encode() for name, value in secrets.items()}}
    encoded = {name: base64.b64encode(value).decode() for name, value in data.items()}
    return {"metadata": _owned_by(created), "immutable": True, "data": encoded}


def build_service(created: Object) -> Object:
    """Return the headless Service that gives a Job's pods their names in DNS."""
    selector = {JOB_LABEL: created["metadata"]["name"]}
    spec = {"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": True}
    return {"metadata": _owned_by(created), "spec": spec}


def _owned_by(created: Object) -> Object:
    name, uid = created["metadata"]["name"], created["metadata"]["uid"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
    return {"name": name, "labels": {OWNER_LABEL: "tunelock"}, "ownerReferences": [owner]}


def _pod(job: Job, options: KubernetesOptions) -> Object:
    name = object_name(job.name)
    runner = {"secretName": name, "items": [{"key": ARCHIVE, "path": ARCHIVE}]}
    memory = {"medium": "Memory", "sizeLimit": options.shared_memory}
    volumes: dict[str, Object] = {
        "/tunelock/runner": {"name": "runner", "secret": runner},
        "/tunelock/home": {"name": "home", "emptyDir": {}},
        # A container's own is 64 MB, too little for NCCL and for data loaders.
        "/dev/shm": {"name": "shared-memory", "emptyDir": memory},
    }
    claims = list(options.volume_claims.values())
    for path, claim in options.volume_claims.items():
        source = {"persistentVolumeClaim": {"claimName": claim}}
        volumes[path] = {"name": f"claim-{claims.index(claim)}", **source}
    limits = {"memory": options.memory, options.gpu_resource: options.gpus or None}
    arguments = [job.name, job.store, job.paths.claim, "/tunelock/home"]
    container = {
        "name": CONTAINER,
        "image": job.image or STOCK_IMAGE,
        "command": ["python3", f"/tunelock/runner/{ARCHIVE}", *map(_literal, arguments)],
        "env": _variables(job, options),
        "resources": {"requests": {"cpu": options.cpus, **limits}, "limits": limits},
        "volumeMounts": [{"name": v["name"], "mountPath": path} for path, v in volumes.items()],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    grace = math.ceil(job.recovery["stop_seconds"]) + _UPLOAD_SECONDS
    return {
        "restartPolicy": "Never",
        # The pod's, since the Job's own would count the wait for a node.
        "activeDeadlineSeconds": time_limit(job, options),
        "terminationGracePeriodSeconds": min(grace, PAID_GRACE_SECONDS) if options.price else grace,
        "subdomain": name if job.nodes > 1 else None,
        "serviceAccountName": options.service_account,
        "automountServiceAccountToken": False,
        # A Service named `vllm` would otherwise set VLLM_PORT, and so on.
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": secret} for secret in options.pull_secrets],
        "nodeSelector": options.node_selector,
        "tolerations": options.tolerations,
        "containers": [container],
        "volumes": list({volume["name"]: volume for volume in volumes.values()}.values()),
    }


def _variables(job: Job, options: KubernetesOptions) -> list[Object]:
    name = object_name(job.name)
    hosts = [f"{name}-{index}.{name}" for index in range(job.nodes)]
    values = {**options.environment, HOSTS_VARIABLE: ",".join(hosts) if hosts[1:] else "localhost"}
    if limit := time_limit(job, options):
        values[LIMIT_VARIABLE] = str(limit)
    if options.price:
        # Kueue may start the pods again, and one time limit is all that was reserved.
        values[START_VARIABLE] = FIRST_START
    index = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
    sources = {key: {"secretKeyRef": {"name": name, "key": key}} for key in job.secrets}
    sources[RANK_VARIABLE] = {"fieldRef": {"fieldPath": index}}
    return [
        *({"name": key, "value": _literal(value)} for key, value in values.items()),
        *({"name": key, "valueFrom": source} for key, source in sources.items()),
    ]


def _literal(text: str) -> str:
    """Keep Kubernetes from expanding `$(NAME)`."""
    return text.replace("$", "$$")


def _patched(ours: Any, patch: Any) -> Any:
    """Merge mappings by key and lists of named objects by `name`. Replace anything else."""
    if isinstance(ours, dict) and isinstance(patch, dict):
        return ours | {key: _patched(ours.get(key), value) for key, value in patch.items()}
    are_lists = isinstance(ours, list) and isinstance(patch, list)
    if are_lists and all(isinstance(item, dict) and "name" in item for item in ours + patch):
        names, changes = {item["name"] for item in ours}, {item["name"]: item for item in patch}
        added = [item for item in patch if item["name"] not in names]
        return [*(_patched(item, changes.get(item["name"], {})) for item in ours), *added]
    return patch


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _field(value: Any, path: str) -> Any:
    try:
        return reduce(getitem, (0 if key == "0" else key for key in path.split(".")), value)
    except (LookupError, TypeError):
        return None
