"""The `kubernetes` backend: each job is a `batch/v1` Job in one namespace."""

from tunelock.backends.kubernetes.backend import KubernetesBackend

__all__ = ["KubernetesBackend"]
