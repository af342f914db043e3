"""Describes what a job has to do. The description is stored in the attempt's claim."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from tunelock.store import paths

JOB_NAME = re.compile(r".+-[0-9a-f]{12}-\d+-[0-9a-f]{8}")
"""The run's name and key, the attempt, and a token."""
SOURCE_ARCHIVE = "source.tar.gz"
ADAPTER_CONFIG = "adapter_config.json"
CHAT_TEMPLATE = "chat_template.jinja"
SMOKE_RUN_VARIABLE = "TUNELOCK_NIGHT"
"""Holds a smoke run's date in its `env`, so that each date gets a run of its own."""
HEARTBEAT_SECONDS = 300
"""How often a job writes its progress, with the time as `alive_at`, although nothing is new."""


@dataclass(frozen=True)
class Job:
    """All that a backend and the runner need to know about one job, as plain JSON."""

    run: str
    """The id of the run that it belongs to."""
    work: str
    """The store prefix of its attempts."""
    entry: dict[str, str]
    """`kind` (recipe, python, shell, module, function or image) and `target`.

    An `image` runs as it is, without the runner: its own entrypoint or `command`, with `args`.
    """
    recovery: dict[str, Any]

    # Filled in when an attempt is claimed.
    name: str = ""
    """The job's name on the platform. It is unique to the attempt."""
    attempt: int = 0
    """The attempt's number, from 1."""
    store: str = ""
    """The URL of the store."""
    runtime: str = ""
    """Where the runner is in the store: at `<runtime>/files/runtime.zip`."""
    time_limit: int | None = None
    """The seconds that a budget pays for, where that is less than the target's own limit."""

    image: str | None = None
    """The image to run in. None is the backend's stock image."""
    nodes: int = 1
    """How many machines it needs."""
    source: str | None = None
    data: dict[str, Any] | None = None
    """`tree`, and the `files` that the program gets, each with its name in the tree."""
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    """References to files, by name. An adapter's reference holds that of its `base`."""
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """References: `hub` and `commit`, `tree` or `uri` with `digest` (and `file`), or `node`."""
    requirements: dict[str, Any] | None = None
    refreshed: str = ""
    """Changes with each `--refresh`, so that the requirements are installed again."""
    resume_from: list[str] = field(default_factory=list)
    """The parts of another run's checkpoint, used until this run has one of its own."""
    tracker_run: str | None = None
    """The earlier run whose W&B or MLflow run it continues."""

    config: dict[str, Any] = field(default_factory=dict)
    command: list[str] = field(default_factory=list)
    args: list[str] = field(default_factory=list)
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    """The mapping from which `args` was formatted, if it was one, and the flags after `--`."""
    env: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    """The names of the secrets that it must get as environment variables."""
    setup: list[str] = field(default_factory=list)
    workdir: str = "."
    processes: int = 1
    gpus: int = 0
    """How many GPUs a recipe must find on each node. Like the next, the claim fills it in."""
    tokens_from: dict[str, Any] | None = None
    """The `run` and `attempt` that has stored these rows as tokens."""
    seed: int = 0

    checkpoints: list[str] = field(default_factory=list)
    exports: list[str] = field(default_factory=list)
    never_mirror: list[str] = field(default_factory=list)
    progress: str | None = None
    outputs: list[str] = field(default_factory=list)
    metrics: str | None = None
    backup: str | None = None
    follow_up: dict[str, Any] | None = None
    """The generation job that runs on the same machine once this training's result is stored."""

    @property
    def paths(self) -> paths.Attempt:
        """The attempt's paths in the store, such as `paths.claim`."""
        return paths.Attempt(self.work, self.attempt)

    @property
    def ids(self) -> dict[str, str]:
        """The placeholders that name its run."""
        return {"run_id": self.run, "tracker_run_id": self.tracker_run or self.run}

    @property
    def is_training(self) -> bool:
        """Whether it is the run's training job, and not an evaluation job."""
        return self.work == paths.Run(self.run).prefix

    @property
    def is_follow_up(self) -> bool:
        """Whether it runs inside a training's job, and so has none of its own on the platform."""
        return self.work.endswith(f"/job/{paths.FOLLOW_UP}")

    @property
    def follow_up_job(self) -> Job | None:
        """`follow_up`, with what this job's claim has filled in."""
        if self.follow_up is None:
            return None
        shared = ("run", "name", "store", "runtime", "time_limit", "refreshed")
        own = replace(Job.from_json(self.follow_up), work=self.paths.follow_up, attempt=1)
        return replace(own, **{name: getattr(self, name) for name in shared})

    @property
    def is_recipe(self) -> bool:
        return self.entry["kind"] == "recipe"

    @property
    def generates(self) -> bool:
        """Whether it is the job that generates answers, for an evaluation or for `ask`."""
        return self.is_recipe and self.entry.get("target") == "generate"

    @property
    def uses_torchrun(self) -> bool:
        """Whether the program is started under torchrun.

        A shell script with one process on each node starts its own launcher, if it wants one.
        """
        return self.processes > 1 or (self.nodes > 1 and self.entry["kind"] != "shell")

    @property
    def has_runner(self) -> bool:
        return self.entry["kind"] != "image"

    @property
    def references(self) -> list[dict[str, Any]]:
        """The references of every input, model and base model, its follow-up's too."""
        bases = [model["base"] for model in self.models.values() if model.get("base")]
        later = Job.from_json(self.follow_up).references if self.follow_up else []
        return [*self.inputs.values(), *self.models.values(), *bases, *later]

    @property
    def uris(self) -> list[str]:
        """The inputs and models that it reads in place, from users' own buckets."""
        return [reference["uri"] for reference in self.references if "uri" in reference]

    def limited(self, seconds: int) -> int:
        """Return the platform's time limit: the target's `seconds`, or the budget's if less."""
        return min(seconds, self.time_limit or seconds)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Job:
        return cls(**{f.name: record[f.name] for f in fields(cls) if f.name in record})
