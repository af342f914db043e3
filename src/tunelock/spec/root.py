"""The spec as a whole, and its smaller sections."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, field_validator

from tunelock.spec.automation import NotifySection, Smoke
from tunelock.spec.data import DataSection
from tunelock.spec.endpoints import EndpointSettings
from tunelock.spec.evaluate import Evaluate
from tunelock.spec.export import ExportSection
from tunelock.spec.fields import Section, Text, VariableName, as_json, one_or_many, shorthand
from tunelock.spec.image import STOCK, Image, ImageField
from tunelock.spec.publishing import PublishSection
from tunelock.spec.source import SourceSection
from tunelock.spec.stages import Stage
from tunelock.spec.train import Train

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"


class Recovery(Section):
    """How failed jobs and lost machines are restarted.

    A change reaches the next attempt, and retrains nothing.
    """

    max_restarts: int = Field(30, ge=0)
    """How often one job may relaunch the trainer. A network outage counts once."""
    max_failures_in_a_row: int = Field(3, ge=1)
    """The job gives up once the same failure has come this many times with no progress in between.
    """
    fast_failure_seconds: float = Field(60, ge=0)
    """A script that reports no steps is taken to have begun training after this long."""
    pause_seconds: float = Field(1, ge=0)
    """The pause before a relaunch.

    It doubles until there is progress, up to a minute. In a network outage it starts at a second or
    more.
    """
    hang_seconds: float | None = Field(None, ge=0)
    """The trainer is restarted after this long without a new step. 0 means never.

    By default it is ten times the slowest step so far, and at least 10 minutes.
    """
    stop_seconds: float = Field(90, ge=0)
    """How long a stopped program has to save a checkpoint before it is killed."""
    checkpoint_minutes: float = Field(10, gt=0)
    """A recipe saves at least this often."""
    keep_checkpoints: int = Field(3, ge=2)
    """How many checkpoints each attempt keeps in the store, beside the best."""
    mirror_seconds: float | None = Field(None, ge=0)
    """The least time between two uploads of what the program saves.

    By default a checkpoint goes as soon as it is whole, and other files every 30 s, or every 5
    minutes to a Hub bucket.
    """
    max_attempts: int = Field(3, ge=1)
    """How many jobs one `run` may use when machines are lost."""
    max_minutes: float | None = Field(None, gt=0)
    """A job stops itself after this long, with a checkpoint, and has failed."""
    outage_seconds: float = Field(900, ge=0)
    """How long a job, and the command that follows it, wait for the network, a store or an API."""


class Download(Section):
    """Which outputs are downloaded to this machine."""

    max_file_megabytes: float | None = Field(None, ge=0)
    """Larger files stay in the store. By default, everything comes back."""


class Backup(Section):
    """Where a second copy of a job's results is kept."""

    hub: Text = Field(pattern=r"^[\w.-]+/[\w.-]+$")
    """A private Hub repository, as `owner/name`.

    It gets each of `train.exports` as it appears, and the final output.
    """


class Target(Section):
    """A place where jobs run: a backend with its options and its store."""

    model_config = ConfigDict(extra="allow")

    backend: Text = "local"
    """The kind of platform: `local`, `sagemaker`, `hf_jobs`, `ssh`, `slurm`, `kubernetes`, or one
    that another package has registered. The target's further keys are that backend's options.
    """
    store: Text | None = None
    """Where inputs, checkpoints and results are kept.

    It is a folder, or an `s3://`, `hf://buckets/` or `ssh://` URI. By default, the backend's own.
    """
    image: ImageField | None = None
    """Replaces the spec's `image` on this target."""

    @property
    def options(self) -> dict[str, Any]:
        """The keys that belong to the backend."""
        options: dict[str, Any] = as_json(self.model_extra or {})
        return options


class Spec(Section):
    """Everything that defines a run: the model, the data, the training and the evaluation."""

    name: Text
    """The first part of each run's id: up to 64 letters, digits, `.`, `_` and `-`."""
    model: Text | None = None
    """A Hub `id[@revision]`, a folder, an `s3://` URI, or another run's output.

    That is `run:<id>`, `run:<name>` or `run:<name>@<alias>`. A folder's `checkpoint-*` subfolders
    are left out.
    """
    data: DataSection | None = None
    """The rows to train on and to evaluate on. A bare value stands for `data.train`."""
    source: SourceSection | None = None
    """The code that the job gets.

    By default, the spec's folder. A bare value stands for `source.path`.
    """
    image: ImageField = Image(uri=STOCK)
    """The container image that the job runs in.

    A bare value stands for `image.uri`. On the local backend, `stock` is tunelock's own Python.
    """
    requirements: Text | None = None
    """A pip requirements file. It is installed on top of the image's or the machine's packages."""
    secrets: Annotated[list[VariableName], one_or_many] = []
    """Names of environment variables to hand to the job.

    Each is read from your environment, or else from a Prefect Secret block. Their values are never
    stored.
    """
    endpoints: dict[Text, EndpointSettings] = {}
    """Models on OpenAI-compatible servers, by name: for a teacher, a baseline or a judge."""
    train: Train = Train()
    """How to train: with a built-in recipe, or with your own script."""
    evaluate: Evaluate = Evaluate()
    """How the trained model is scored, what it is compared with, and what it must achieve."""
    stages: list[Stage] = Field([], min_length=1)
    """A chain of trainings, in place of `data` and `train`."""
    recovery: Recovery = Recovery()
    """How failed jobs and lost machines are restarted."""
    download: Download = Download()
    """Which outputs are downloaded to this machine."""
    backup: Annotated[Backup, BeforeValidator(shorthand("hub"))] | None = None
    """Where a second copy of the outputs is kept. A bare value stands for `backup.hub`."""
    budget: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The most, in US dollars, that a run, a chain of stages or a whole sweep may cost."""
    export: ExportSection = []
    """Files for servers, made once the gate has passed: one entry, or a list."""
    publish: PublishSection | None = None
    """Where the model goes once it has passed the gate. A bare value stands for `publish.to`."""
    notify: NotifySection | None = None
    """Who is told how a run has ended. A bare value or a list stands for `notify.to`."""
    smoke: Smoke | None = None
    """A short training that runs on a schedule, to show that the project still works."""
    target: Text = "local"
    """Which of `targets` runs the jobs, unless `--target` is given. `local` needs no entry."""
    targets: dict[str, Target] = {}
    """The places where jobs can run, by name."""

    @field_validator("name")
    @classmethod
    def _usable_in_paths(cls, name: str) -> str:
        if not re.fullmatch(NAME, name):
            raise ValueError(
                f"{name!r} cannot name a run. Use up to 64 letters, digits, '.', '_' and '-', "
                "starting with a letter or digit"
            )
        return name

    @field_validator(
        "train", "evaluate", "recovery", "download", "targets", "endpoints", mode="before"
    )
    @classmethod
    def _empty_section(cls, section: Any) -> Any:
        return {} if section is None else section
