"""The keys of a `slurm` target."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from tunelock.backends.hosts import HostOptions
from tunelock.backends.options import Exact, Hourly, Seconds
from tunelock.spec.fields import Text, Texts, VariableName, one_or_many

_OWN_KEYS = {
    **{name: name for name in ("partition", "account", "qos", "nodes", "gpus")},
    "time": "max_runtime",
    "mem": "memory",
    "cpus-per-task": "cpus",
    "gpus-per-node": "gpus",
}
_RESERVED = (
    *("job-name", "output", "error", "open-mode", "chdir", "export", "export-file", "wrap"),
    *("array", "ntasks", "ntasks-per-node", "hold", "wait", "test-only", "clusters"),
)


def _mountable(path: str) -> str:
    if not path.startswith(("/", "~/")) or re.search(r"[,:%\\]", path):
        raise ValueError(f"{path!r} must start with / or ~/, and have no comma, :, % or backslash")
    return path


_Folder = Annotated[Text, AfterValidator(_mountable)]


class SlurmOptions(HostOptions):
    """Runs jobs on a Slurm cluster.

    Its default store is `<home>/store`. `store` may also be another shared folder, written
    `ssh://login-node/folder` from outside, or an `s3://` URI that compute nodes can reach.
    """

    host: Text | None = None
    """The login node: an alias of your ssh config, or `[user@]host[:port]`.

    By default, this machine.
    """
    home: _Folder = "~/.tunelock/slurm"
    """A folder that all nodes share, for jobs, environments, images and, by default, the store.

    It needs hard links and `flock`.
    """
    python: Text | None = None
    """The Python of jobs without an image.

    By default it is `python3`, after `modules` are loaded. With neither `host` nor `modules`, it is
    tunelock's own.
    """
    environment: dict[VariableName, Exact] = {}  # noqa: RUF012
    """Variables for jobs and for Slurm's commands, such as `HF_HOME` or `PATH`.

    `modules` add to those whose names end in `PATH`. They are stored, and are no part of a run's
    key.
    """
    price: Hourly | None = None
    """What one node of a job costs, in US dollars an hour. It makes the target a paid one."""

    partition: Text | None = None
    """One partition, or several with commas between them. By default, the cluster's."""
    account: Text | None = None
    """The account that is charged. By default, the cluster's."""
    qos: Text | None = None
    """The quality of service. By default, the cluster's."""
    nodes: int = Field(1, ge=1)
    """How many nodes a training gets. Each has one runner, which starts torchrun."""
    gpus: int = Field(0, ge=0)
    """The GPUs on each node, which are asked for as `--gres=gpu:TYPE:N`."""
    gpu_type: Text | None = None
    """The cluster's name for their model, such as `a100`."""
    cpus: int | None = Field(None, ge=1)
    """The CPUs on each node. By default, what the cluster gives."""
    memory: Text | None = None
    """The memory of each node, with a unit, like `64G`.

    `0` is all of it. By default, what the cluster gives.
    """
    max_runtime: Annotated[Seconds, Field(ge=60)] | None = None
    """One job's time limit.

    By default, the partition's default. A longer one than the partition allows is cut to that.
    """
    max_continuations: int = Field(30, ge=0)
    """How often one `run` goes on in a new job after the time limit."""
    sbatch: dict[str, bool | Exact] = {}  # noqa: RUF012
    """Any other long option of `sbatch`, like `{constraint: ib, exclusive: true}`.

    Those that tunelock depends on, such as `output` and `array`, are refused.
    """

    modules: Texts = []  # noqa: RUF012
    """Environment modules, loaded in a login shell before the job and before staging.

    `plan` tries them on the login node.
    """
    container: Literal["apptainer", "pyxis"] = "apptainer"
    """Which program runs an `image`. `pyxis` does not work with `offline`."""
    mounts: Annotated[list[_Folder], one_or_many] = []  # noqa: RUF012
    """Further folders that a job in an image sees."""
    offline: bool = False
    """Whether compute nodes lack internet. The login node then downloads and installs for them."""
    poll_seconds: float = Field(10, gt=0)
    """How often `squeue` is asked about each job."""

    @property
    def may_have_gpus(self) -> bool:
        """Whether `gpus` or one of the `sbatch` options, such as `gpus-per-task`, asks for any."""
        return self.gpus > 0 or any(name.startswith(("gpu", "gres")) for name in self.sbatch)

    @field_validator("memory")
    @classmethod
    def _is_size(cls, memory: str | None) -> str | None:
        if memory is None:
            return None
        # Slurm would read a bare 64 as megabytes.
        if not (found := re.fullmatch(r"(0|\d+[MGT])(?:I?B?)", memory.upper().replace(" ", ""))):
            raise ValueError(f"{memory!r} is not a size. Write a whole number and a unit, like 64G")
        return found[1]

    @field_validator("sbatch")
    @classmethod
    def _are_options(cls, given: dict[str, bool | str]) -> dict[str, bool | str]:
        options = {key.lstrip("-").replace("_", "-"): value for key, value in given.items()}
        for name in options:
            if not re.fullmatch(r"[a-z][a-z\d-]+", name):
                raise ValueError(f"{name!r} is not a long option. Write it like 'constraint: ib'")
            if name in _OWN_KEYS:
                raise ValueError(f"{name!r} has a key of its own: the target's '{_OWN_KEYS[name]}'")
            if name in _RESERVED:
                raise ValueError(f"{name!r} would keep tunelock from following the job. Remove it")
        return options
