"""A run's staged inputs: what the preparing steps have found or put in the store.

A part is empty, and so false, if its step was skipped. A `reference` says where a job finds files;
it stays plain JSON, because the job reads it.
"""

from dataclasses import dataclass, field, replace
from typing import Self

from tunelock.runs.stored import StoredValue
from tunelock.store.records import Record


class StagedImage(StoredValue):
    declared: Record = {}
    """The `image` and the `requirements` as the run's key covers them."""
    image: str | None = None
    """None is the backend's stock image."""
    requirements: Record | None = None
    """What the job installs when it starts."""


class StagedSource(StoredValue):
    tree: str | None = None
    digest: str | None = None
    entry: Record = {}
    """The program's `kind` and `target`."""
    origin: Record = {}
    """The folder's `path`, or the git `url` and `commit`."""


class StagedRows(StoredValue):
    tree: str = ""
    digests: dict[str, str] = {}
    """The checksum of each role's rows: `train`, `eval` and `validation`."""
    profile: Record = {}
    template_repairs: list[str] = []
    """How the chat template's output is corrected for these rows."""
    teacher: Record = {}
    """The `ledger` that has paid the teacher. In a plan, also the calls that are `planned`."""

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows in each role."""
        return dict(self.profile.get("rows", {}))


class StagedModel(StoredValue):
    reference: Record = {}


class StagedInputs(StoredValue):
    references: dict[str, Record] = {}
    """By their names in `train.inputs`."""


class LocalFiles(StoredValue):
    files: dict[str, str | None] = {}
    """The fingerprint of each path that a setting names, or None if it has no file."""
    executable: dict[str, list[str]] = {}
    """The executable files of each input."""


class StagedCheckpoint(StoredValue):
    """Another run's checkpoint, for `--resume-from`."""

    trees: list[str] = []
    digest: str | None = None
    run: str | None = None
    checkpoint: str | None = None
    tracker_run: str | None = None
    """The run whose W&B or MLflow run is continued: the first of a chain of `--resume-from`."""


@dataclass(frozen=True)
class Staged:
    image: StagedImage = field(default_factory=StagedImage)
    source: StagedSource = field(default_factory=StagedSource)
    rows: StagedRows = field(default_factory=StagedRows)
    model: StagedModel = field(default_factory=StagedModel)
    inputs: StagedInputs = field(default_factory=StagedInputs)
    local_files: LocalFiles = field(default_factory=LocalFiles)
    resume: StagedCheckpoint = field(default_factory=StagedCheckpoint)
    evaluation: Record = field(default_factory=dict)
    """The evaluation's own inputs, stored as `judging`. A run's key does not cover them."""
    nodes: int = 1
    auto_processes: int = 1
    """What `processes: auto` means on the target."""
    unknown: Record = field(default_factory=dict)
    """The keys that another version of tunelock has stored."""

    def in_environment_of(self, other: "Staged") -> Self:
        """Return these inputs with the image, the nodes and the processes of `other`."""
        return replace(
            self, image=other.image, nodes=other.nodes, auto_processes=other.auto_processes
        )

    @classmethod
    def from_json(cls, record: Record) -> Self:
        rest = dict(record)
        return cls(
            image=StagedImage.from_json(rest.pop("image", {})),
            source=StagedSource.from_json(rest.pop("source", {})),
            rows=StagedRows.from_json(rest.pop("rows", {})),
            model=StagedModel.from_json(rest.pop("model", {})),
            inputs=StagedInputs.from_json(rest.pop("inputs", {})),
            local_files=LocalFiles.from_json(rest.pop("local_files", {})),
            resume=StagedCheckpoint.from_json(rest.pop("resume", {})),
            evaluation=dict(rest.pop("judging", {})),
            nodes=rest.pop("nodes", 1),
            auto_processes=rest.pop("auto_processes", 1),
            unknown=rest,
        )

    def to_json(self) -> Record:
        return {
            "image": self.image.to_json(),
            "source": self.source.to_json(),
            "rows": self.rows.to_json(),
            "model": self.model.to_json(),
            "inputs": self.inputs.to_json(),
            "local_files": self.local_files.to_json(),
            "resume": self.resume.to_json(),
            "judging": self.evaluation,
            "nodes": self.nodes,
            "auto_processes": self.auto_processes,
            **self.unknown,
        }
