"""The spec as a whole, and its smaller sections."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, field_validator

from tunelock.spec.automation import NotifySection, Smoke
from tunelock.spec.data import Data
from tunelock.spec.endpoints import EndpointSettings
from tunelock.spec.evaluate import Evaluate
from tunelock.spec.export import ExportSection
from tunelock.spec.fields import Section, Text, as_json, one_or_many, shorthand
from tunelock.spec.image import STOCK, Image, ImageField
from tunelock.spec.publishing import PublishSection
from tunelock.spec.source import Source
from tunelock.spec.stages import Stage
from tunelock.spec.train import Train, check_variable_name

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"


class Recovery(Section):
    """How failed jobs and lost machines are restarted. Nothing here retrains."""

    max_restarts: int = Field(30, ge=0)
    """How often one job may relaunch the trainer. A network outage counts once."""
    max_failures_in_a_row: int = Field(3, ge=1)
    """Give up once the same failure has come this many times with no progress in between."""
    fast_failure_seconds: float = Field(60, ge=0)
    """A script that reports no steps is taken to have begun training after this long."""
    pause_seconds: float = Field(1, ge=0)
    """The pause before a relaunch. It doubles until there is progress, up to a minute."""
    hang_seconds: float | None = Field(None, ge=0)
    """Restart after this long without a new step. 0 is never; unset, it follows the pace."""
    stop_seconds: float = Field(90, ge=0)
    """How long a stopped program has to save a checkpoint before it is killed."""
    checkpoint_minutes: float = Field(10, gt=0)
    """A recipe saves at least this often."""
    keep_checkpoints: int = Field(3, ge=2)
    """How many checkpoints an attempt keeps in the store."""
    mirror_seconds: float | None = Field(None, ge=0)
    """The least time between two uploads of what the program saves. Unset, the store decides."""
    max_attempts: int = Field(3, ge=1)
    """How many jobs one `run` may use when machines are lost."""
    max_minutes: float | None = Field(None, gt=0)
    """A job stops itself after this long, with a checkpoint, and has failed."""
    outage_seconds: float = Field(900, ge=0)
    """How long a job, and the command that follows it, wait out a network or store outage."""


class Download(Section):
    """Which outputs are downloaded to this machine."""

    max_file_megabytes: float | None = Field(None, ge=0)
    """Larger files stay in the store. By default, everything comes back."""


class Backup(Section):
    """Where a second copy of each export is kept."""

    hub: Text = Field(pattern=r"^[\w.-]+/[\w.-]+$")
    """A private Hub repository, as `owner/name`, that receives each export as it appears."""


class Target(Section):
    """A backend with its store. The backend checks the other keys."""

    model_config = ConfigDict(extra="allow")

    backend: Text = "local"
    """Which kind of platform runs the job."""
    store: Text | None = None
    """A folder, or an `s3://`, `hf://buckets/` or `ssh://` URI. By default, the backend's own."""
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
    """The first part of each run's id."""
    model: Text | None = None
    """A Hub `id[@revision]`, a folder, an `s3://` URI or `run:<id>`."""
    data: Annotated[Data, BeforeValidator(shorthand("train"))] | None = None
    source: Annotated[Source, BeforeValidator(shorthand("path"))] | None = None
    image: ImageField = Image(uri=STOCK)
    """The environment of the job. On the local backend, `stock` is tunelock's own Python."""
    requirements: Text | None = None
    """A pip requirements file, installed on top of the image."""
    secrets: Annotated[list[Annotated[Text, AfterValidator(check_variable_name)]], one_or_many] = []
    """Names of environment variables to hand to the job. Their values are never stored."""
    endpoints: dict[Text, EndpointSettings] = {}
    """OpenAI-compatible models by name: for a teacher, a baseline or a judge."""
    train: Train = Train()
    evaluate: Evaluate = Evaluate()
    stages: list[Stage] = Field([], min_length=1)
    """In place of `data` and `train`: trainings of which each starts from the one before."""
    recovery: Recovery = Recovery()
    download: Download = Download()
    backup: Annotated[Backup, BeforeValidator(shorthand("hub"))] | None = None
    budget: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The most, in US dollars, that a run or a whole sweep may cost."""
    export: ExportSection = []
    publish: PublishSection | None = None
    notify: NotifySection | None = None
    smoke: Smoke | None = None
    target: Text = "local"
    """Which target to use when `--target` is not given."""
    targets: dict[str, Target] = {}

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
