"""The platforms that run jobs. A backend's module loads only when it is chosen."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

from tunelock.backends.base import Backend
from tunelock.errors import InputError, suggest

ENTRY_POINT_GROUP = "tunelock.backends"

_BUILT_IN = {
    "local": "tunelock.backends.local:LocalBackend",
    "sagemaker": "tunelock.backends.sagemaker:SageMakerBackend",
    "hf_jobs": "tunelock.backends.hf_jobs:HfJobsBackend",
    "kubernetes": "tunelock.backends.kubernetes:KubernetesBackend",
    "slurm": "tunelock.backends.slurm:SlurmBackend",
    "ssh": "tunelock.backends.ssh:SshBackend",
}


def backend_class(name: str) -> type[Backend]:
    """Return a built-in backend, or one that another package has registered."""
    known = _BUILT_IN if name in _BUILT_IN else registered() | _BUILT_IN
    if name not in known:
        raise InputError(f"no backend '{name}' is installed.", suggest(name, known))
    module, _, attribute = known[name].partition(":")
    found: type[Backend] = getattr(import_module(module), attribute)
    return found


def backend_names() -> list[str]:
    return sorted(registered() | _BUILT_IN)


def backend_at(place: Mapping[str, Any]) -> Backend:
    """Return the backend that a claim's `place` names, whatever the spec says today."""
    return backend_class(place["backend"]).at(place)


@cache
def registered() -> dict[str, str]:
    """Return the backends of other packages. Looking for them reads every package's metadata."""
    from importlib.metadata import entry_points

    return {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
