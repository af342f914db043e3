"""The keys of a `sagemaker` target. docs/guides/sagemaker.md lists them."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from tunelock.backends.options import Exact, Hourly, Seconds
from tunelock.spec.fields import SECONDS_IN, Options, Section, one_or_many, shorthand

LONGEST_RUN_SECONDS = 28 * SECONDS_IN["d"]


def _within_the_limit(seconds: int) -> int:
    if seconds > LONGEST_RUN_SECONDS:
        raise ValueError(f"{seconds} s is more than the 28 days that SageMaker allows. Lower it")
    return seconds


def _instance_type(name: str) -> str:
    if not re.fullmatch(r"ml\.[a-z0-9-]+\.[a-z0-9]+", name):
        meant = f"ml.{name}" if re.fullmatch(r"[a-z0-9-]+\.[a-z0-9]+", name) else "ml.g5.2xlarge"
        raise ValueError(f"{name!r} is not a SageMaker instance type. Write it like {meant}")
    return name


def _bucket(name: str) -> str:
    bare = name.removeprefix("s3://").rstrip("/")
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", bare):
        raise ValueError(f"{name!r} is not a bucket's name. For a path within one, use 'store'")
    return bare


def _secret_prefix(prefix: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9/_+=.@-]{1,400}", prefix):
        raise ValueError(f"{prefix!r} cannot start a secret's name. Write it like team/tunelock/")
    return prefix


Span = Annotated[Seconds, AfterValidator(_within_the_limit)]
InstanceType = Annotated[str, AfterValidator(_instance_type)]


class Fallback(Section):
    """Another machine to try. What it leaves out is as in the target."""

    instance_type: InstanceType | None = None
    """The kind of machine, like `ml.g6.2xlarge`."""
    spot: bool | None = None
    """Whether it is a spot machine."""
    volume_gb: int | None = Field(None, ge=1)
    """Its disk, unless the type has a fixed one."""
    price: Hourly | None = None
    """What one instance costs on demand, in US dollars an hour. Another type's is looked up."""


class SageMakerOptions(Section):
    region: Exact | None = None
    """Where jobs run. By default, the region of the stack, the environment or the profile."""
    profile: Exact | None = None
    """The AWS profile to sign in with. By default, `AWS_PROFILE`."""
    role: Exact | None = None
    """The execution role, as an ARN or a name."""
    bucket: Annotated[Exact, AfterValidator(_bucket)] | None = None
    """Holds the store, unless the target names one."""
    repository: Exact | None = None
    """The name of the ECR repository for built images."""
    stack: Exact | None = None
    """A CloudFormation stack from `tunelock stack`. It gives role, bucket and repository."""
    secret_prefix: Annotated[Exact, AfterValidator(_secret_prefix)] | None = None
    """The start of the names in Secrets Manager that the role may read. A stack has its own."""
    secrets_in_clear: Annotated[list[Exact], one_or_many] = Field(default_factory=list)
    """The secrets that an image with no runner gets as variables, which anyone may read."""

    instance_type: InstanceType = "ml.g5.xlarge"
    """The kind of machine."""
    instance_count: int = Field(1, ge=1)
    """How many machines train together, through torchrun. Evaluation uses one."""
    volume_gb: int = Field(100, ge=1)
    """The disk for inputs, checkpoints and output. Most GPU types have a fixed one instead."""
    spot: bool = False
    """Use spot machines. An interrupted job resumes from its newest checkpoint."""
    price: Hourly | None = None
    """What one instance costs on demand, in US dollars an hour. By default it is looked up."""
    fallbacks: Annotated[
        list[Annotated[Fallback, BeforeValidator(shorthand("instance_type"))]], one_or_many
    ] = Field(default_factory=list)
    """Other machines, tried in order when there is no capacity."""

    max_runtime: Span = Field(SECONDS_IN["d"], ge=1)
    """The longest that one job may run, in seconds or like `90m`, `12h`, `2d`."""
    max_wait: Span = Field(SECONDS_IN["h"], ge=1)
    """How long a spot job waits for machines before its fallback is tried."""
    max_pending: Span | None = Field(None, ge=1800)
    """How long a job may wait for capacity, from `30m`."""

    framework_version: Exact | None = None
    """The stock image's PyTorch."""
    python_version: Exact | None = None
    """The stock image's Python, like `3.12` or `py312`."""

    tags: dict[Exact, Exact] = Field(default_factory=dict)
    """The job's AWS tags, beside tunelock's own."""
    environment: dict[Exact, Exact] = Field(default_factory=dict)
    """The container's variables, which anyone in the account may read. `train.env` wins."""
    request: Options = Field(default_factory=dict)
    """Any other field of `CreateTrainingJob`."""
    poll_seconds: float = Field(10, gt=0)
    """How often the job is asked about."""
