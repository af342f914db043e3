"""The keys of a `sagemaker` target."""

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
    """Another machine to try.

    What it leaves out is as in the target, and a bare value stands for `instance_type`.
    """

    instance_type: InstanceType | None = None
    """The kind of machine, like `ml.g6.2xlarge`."""
    spot: bool | None = None
    """Whether it is a spot machine."""
    volume_gb: int | None = Field(None, ge=1)
    """Its disk, unless the type has a fixed one."""
    price: Hourly | None = None
    """What one instance costs on demand, in US dollars an hour. Another type's is looked up."""


class SageMakerOptions(Section):
    """Runs each job as a SageMaker training job.

    Its default store is `s3://<bucket>/tunelock`. `{run_id}` is filled into the values of `tags`,
    `environment` and `request`.
    """

    region: Exact | None = None
    """Where jobs run.

    By default, the first that is set of: the `stack`, if it is an ARN; `AWS_REGION`;
    `AWS_DEFAULT_REGION`; the profile; the notebook.
    """
    profile: Exact | None = None
    """The AWS profile to sign in with. By default `AWS_PROFILE`, or else boto3's credentials."""
    role: Exact | None = None
    """The execution role, as an ARN or a name.

    By default `SAGEMAKER_EXECUTION_ROLE`, the stack's, or the SageMaker notebook's own.
    """
    bucket: Annotated[Exact, AfterValidator(_bucket)] | None = None
    """The bucket of the default store.

    By default `SAGEMAKER_BUCKET`, the stack's, or `sagemaker-<region>-<account>`, which `run`
    creates.
    """
    repository: Exact | None = None
    """The name of the ECR repository for built images.

    By default the stack's, or `sagemaker-tunelock`. It is created when an image is first built.
    """
    stack: Exact | None = None
    """A CloudFormation stack made from `tunelock stack`.

    It gives the role, the bucket and the repository.
    """
    secret_prefix: Annotated[Exact, AfterValidator(_secret_prefix)] | None = None
    """How the names of jobs' secrets start in Secrets Manager.

    By default it is the stack's, if its role is used, or else `AmazonSageMaker-tunelock-`.
    """
    secrets_in_clear: Annotated[list[Exact], one_or_many] = Field(default_factory=list)
    """Which of `secrets` an image that runs as it is gets as variables.

    Whoever may describe the job can read them.
    """

    instance_type: InstanceType = "ml.g5.xlarge"
    """The kind of machine."""
    instance_count: int = Field(1, ge=1)
    """How many machines train together, through torchrun. An evaluation uses one."""
    volume_gb: int = Field(100, ge=1)
    """The disk for inputs, models, caches, checkpoints and output.

    Most GPU types have a fixed disk instead.
    """
    spot: bool = False
    """Uses managed spot training. An interrupted job resumes from its newest checkpoint."""
    price: Hourly | None = None
    """What one instance costs on demand, in US dollars an hour. By default it is looked up."""
    fallbacks: Annotated[
        list[Annotated[Fallback, BeforeValidator(shorthand("instance_type"))]], one_or_many
    ] = Field(default_factory=list)
    """Other machines, tried in order when there is no capacity."""

    max_runtime: Span = Field(SECONDS_IN["d"], ge=1)
    """The longest that one job may run.

    SageMaker allows 28 days, and an account's default quota is 5.
    """
    max_wait: Span = Field(SECONDS_IN["h"], ge=1)
    """How long a spot job waits for machines before its fallback is tried.

    That holds at its start, which normally takes some minutes of it, and after an interruption. Any
    spot job ends after `max_runtime` plus this.
    """
    max_pending: Span | None = Field(None, ge=1800)
    """The longest wait for capacity.

    By default it is `30m` for an on-demand machine that has a fallback. AWS ignores it for CPU
    types.
    """

    framework_version: Exact | None = None
    """The PyTorch version of the stock image. By default 2.13. Quote `"2.10"`."""
    python_version: Exact | None = None
    """The Python version of the stock image, like `3.12` or `py312`."""

    tags: dict[Exact, Exact] = Field(default_factory=dict)
    """The job's AWS tags, beside `tunelock:run` and `tunelock:attempt`."""
    environment: dict[Exact, Exact] = Field(default_factory=dict)
    """The container's variables, which anyone in the account may read.

    `train.env` wins over them.
    """
    request: Options = Field(default_factory=dict)
    """Any other field of `CreateTrainingJob`, in CamelCase or snake_case."""
    poll_seconds: float = Field(10, gt=0)
    """How often the job is asked about. Below 1, a command no longer keeps to AWS's rate limits."""
