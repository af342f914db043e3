"""The optional parts of a backend: images, machines, pricing and checks.

`Backend` inherits all four. Their defaults describe a free platform that runs no images and of
whose machines nothing is known. A backend overrides only what its platform offers.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from tunelock.backends.expiry import AWS_SESSION, check_aws_keys
from tunelock.backends.pricing import Price
from tunelock.errors import InputError, TransientError
from tunelock.findings import Finding, FindingState
from tunelock.job.description import Job

UNBUILT_IMAGE = "not-built-yet"
"""In the draft job that `check` gets, this stands for an image that is still to be built."""


def pytorch_image(cuda: str = "12.6") -> str:
    """Return PyTorch's own image at the tested version. CUDA 12 runs on older drivers than 13."""
    return f"pytorch/pytorch:2.13.0-cuda{cuda}-cudnn9-runtime"


class Images:
    """What a job runs in: a container image, or else the machine's own Python."""

    runs_images: ClassVar[bool] = False
    """Whether the platform can run a job inside `job.image`."""
    has_training_libraries: ClassVar[bool] = False
    """Whether the stock image has them. If not, a recipe installs the tested versions."""
    has_torch: ClassVar[bool] = True
    """Whether torch is sure to be there. If not, a recipe installs it where it is missing."""

    def stock_image(self) -> str | None:
        """Return the image that `stock` stands for. None means the machine's own Python."""
        return None

    def image_repository(self) -> str | None:
        """Return where built images go, creating it if need be. None leaves them unpushed."""
        return None

    def registry_login(self, host: str) -> tuple[str, str] | None:
        """Return the user and password for one of the platform's own registries."""
        return None

    def fetch_artifacts(self, job_id: str, folder: Path) -> None:
        """Put into `folder` the output of a `completed` job that ran without our runner."""
        raise InputError("This backend cannot run an image as it is.", "Give 'train.entry'.")


@dataclass(frozen=True)
class Hardware:
    """The GPUs, memory and disk of one machine. None means unknown."""

    name: str
    """The platform's name for this kind of machine."""
    gpus: int = 0
    """How many GPUs it has."""
    gpu: str | None = None
    """The GPU's model, such as `A10G`."""
    gpu_gib: float | None = None
    """The usable memory of each GPU."""
    ram_gib: float | None = None
    """Its RAM."""
    disk_gb: float | None = None
    """The disk space that a job gets."""
    dollars_per_hour: float | None = None
    """A list price, to order machines by. `Pricing.price` is what is billed."""


def cheapest_first(machines: Iterable[Hardware]) -> list[Hardware]:
    """Sort machines by price. Those without one come last, the smallest first."""
    return sorted(
        machines, key=lambda m: (m.dollars_per_hour or math.inf, m.gpus * (m.gpu_gib or 0))
    )


class Machines:
    """The machines that a job gets, for memory estimates, `processes: auto` and fallbacks."""

    nodes: int = 1
    """How many machines one training job gets."""
    fallbacks: int = 0
    """How many other machines `instead_of` can offer. They do not use up `max_attempts`."""
    is_cluster: ClassVar[bool] = False
    """Whether a scheduler shares out the machines. If so, `plan` asks it even where jobs are free,
    and a sweep runs several jobs at once."""
    has_users_logins: ClassVar[bool] = False
    """Whether a job sees the user's home folder, which may hold logins and cached models."""

    def count_gpus(self, variables: Mapping[str, str]) -> int | None:
        """Return how many GPUs a program with these variables sees on one machine, if known."""
        return None

    def hardware(self) -> Hardware | None:
        """Return the machine that a job gets, if it is known before the job starts."""
        return None

    def other_hardware(self) -> list[Hardware]:
        """Return the machines that a target could name instead, cheapest first."""
        return []

    def fallback_hardware(self) -> list[Hardware]:
        """Return the known machines that a job may get in place of `hardware`."""
        return []

    def instead_of(self, place: Mapping[str, Any], cause: str) -> Self:
        """Return the backend for the attempt after one that was lost at `place`."""
        return self


class Pricing:
    """What jobs cost, so that a budget can hold."""

    is_paid: bool = False
    """Whether jobs are billed. If so, `run` makes the checks of `plan` before it submits."""

    def price(self) -> Price | None:
        """Return what one machine costs, or None if nothing is billed. An outage is no error.

        A backend that has a price keeps each job to its `time_limit`, and gives its
        `billable_seconds`, or `never_started`, among the facts of its end.
        """
        return None

    def fallback_prices(self) -> list[Price]:
        """Return the price of each machine that `instead_of` can offer."""
        return []


class Checks:
    """What can be found wrong with a job before it is submitted."""

    def check(self, job: Job) -> None:
        """Raise `InputError` if a job like this would be refused, with no network call."""

    def check_path(self, path: str, key: str) -> None:
        """Raise `InputError` if a path is known to be absent from the training machine."""

    def check_packages(self, names: Iterable[str]) -> None:
        """Raise `MissingExtraError` if the job's environment is known to lack these packages."""

    def check_account(self, job: Job) -> Iterable[Finding]:
        """Ask the platform whether it would take a job like this, and create nothing.

        `run_account_checks` turns a function for each question into these findings.
        """
        return []

    def check_expiry(self, job: Job) -> Iterable[Finding]:
        """Compare the expiry of the job's credentials with its time limit, before each submit.

        By default they are the temporary AWS keys under its `secrets`, if it has any.
        """
        return check_aws_keys(job) if AWS_SESSION in job.secrets else []


Check = Callable[[], Finding]


class CannotCheckError(InputError):
    """There is no login, or it may not make a look-up. The job itself may still be fine."""

    code = "could_not_check"


def run_account_checks(credentials: Check, others: Mapping[str, Check]) -> Iterator[Finding]:
    """Check the credentials and, if they work, run every other check. Errors become findings."""
    yield (first := _run_check("credentials", credentials))
    for name, check in others.items():
        if first.state in ("ok", "warning"):
            yield _run_check(name, check)
        else:
            yield Finding(name, "could_not_check", "It needs credentials.", "See that check.")


def _run_check(name: str, check: Check) -> Finding:
    try:
        return check()
    except TransientError as error:
        return Finding(name, "could_not_check", str(error), "Try again once it answers.")
    except InputError as error:
        is_unchecked = isinstance(error, CannotCheckError)
        state: FindingState = "could_not_check" if is_unchecked else "failed"
        return Finding(name, state, error.message, error.hint or "Correct that.")
