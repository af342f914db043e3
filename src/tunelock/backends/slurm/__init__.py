"""The `slurm` backend: batch jobs on a cluster, from its login node or over SSH."""

from tunelock.backends.slurm.backend import SlurmBackend

__all__ = ["SlurmBackend"]
