"""A run as its store has it: its record, its attempts, its checkpoints and its files here."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tunelock.errors import (
    DamagedError,
    InputError,
    TunelockError,
)
from tunelock.home import home
from tunelock.job.artifacts.checkpoints import oldest_first
from tunelock.job.artifacts.snapshots import Snapshot, list_snapshots
from tunelock.runs.attempts import Attempts
from tunelock.runs.follow_up import FollowUp
from tunelock.runs.staged import Staged
from tunelock.secret_detection import mask_settings
from tunelock.store import Store, open_store, paths
from tunelock.store.records import Record, peek_record, read_record
from tunelock.store.s3 import using_profile
from tunelock.store.trees import is_stored

KEY_LENGTH = 12


@dataclass(frozen=True)
class Invocation:
    """What a command stores so that `tunelock run RUN` can go on without the project's files."""

    spec: Record
    """The settings that the user gave, as JSON."""
    folder: Path
    """The folder that the spec's paths are relative to."""
    staged: Staged
    pins: dict[str, str] = field(default_factory=dict)
    """What each moving reference, such as a branch, was resolved to."""
    from_lock: bool = False
    """Whether the command was given a published lock."""

    @classmethod
    def from_json(cls, record: Record) -> Self:
        staged, pins = Staged.from_json(record["staged"]), record.get("pins", {})
        return cls(record["spec"], Path(record["folder"]), staged, pins, "from_lock" in record)

    def to_json(self) -> Record:
        record = {"spec": self.spec, "folder": str(self.folder), "staged": self.staged.to_json()}
        optional = {"from_lock": self.from_lock, "pins": self.pins}
        return record | {key: value for key, value in optional.items() if value}


@dataclass(frozen=True)
class Run:
    """A run in one store. Its id is its name and the start of its key."""

    store: Store
    id: str
    _record: Record = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def name(self) -> str:
        return self.id[: -KEY_LENGTH - 1]

    @property
    def paths(self) -> paths.Run:
        return paths.Run(self.id)

    @property
    def record(self) -> Record:
        """The run's inputs, key and time of creation, or `{}`. It is cached once it is stored."""
        if not self._record:
            record = read_record(self.store, self.paths.record, "inputs") or {}
            if "train" in record.get("inputs", {}):
                # Version 0.1.0 stored secrets here, and many commands show these settings.
                record["inputs"]["train"] = mask_settings(record["inputs"]["train"])
            self._record.update(record)
        return self._record

    def find_record(self) -> Record:
        """Return `record`, or `{}` if it is damaged or of a later format."""
        with suppress(DamagedError, InputError):
            return self.record
        return {}

    @property
    def trained_as(self) -> str:
        """The id that its training is stored under: another run's, if its spec was renamed."""
        return str(self.find_record().get("trained_as", self.id))

    @property
    def created_at(self) -> float:
        return float(self.record.get("created_at", 0))

    @property
    def trains(self) -> bool:
        """Whether it trains. If not, it is `tunelock eval` of a model from elsewhere."""
        return bool(self.record.get("inputs", {}).get("method") != "evaluate")

    def invocation(self) -> Invocation:
        """Return the spec and the staged inputs of the last command that ran it."""
        record = read_record(self.store, self.paths.request, "spec", "folder", "staged")
        if record is None:
            raise DamagedError(f"{self.id} was never fully set up.", "Run its spec again.")
        return Invocation.from_json(record)

    def find_invocation(self) -> Invocation | None:
        """Return `invocation()`, or None if it is missing or damaged."""
        with suppress(DamagedError):
            return self.invocation()
        return None

    def staged(self) -> Staged:
        """Return its staged inputs, which are empty if they were never stored."""
        invocation = self.find_invocation()
        return invocation.staged if invocation else Staged()

    def report(self) -> Record:
        """Return the stored part of its last `RunReport`, or `{}`."""
        return peek_record(self.store, self.paths.report) or {}

    @property
    def training(self) -> Attempts:
        return Attempts(self.store, paths.Run(self.trained_as).prefix)

    def evaluations(self) -> list[Attempts]:
        """Return the attempts of each of its evaluations, oldest first."""
        found: list[Attempts] = list(filter(None, [FollowUp.of(self.training)]))
        for key in self.store.children(self.paths.evaluations):
            if not key.endswith(".json"):
                found.append(Attempts(self.store, self.paths.evaluation(key)))
            elif elsewhere := read_record(self.store, self.paths.evaluation(key), "url"):
                with using_profile(elsewhere["profile"]):
                    store = open_store(elsewhere["url"])
                keys = store.children(self.paths.evaluations)
                found += [Attempts(store, self.paths.evaluation(key)) for key in keys]
        claimed = [attempts for attempts in found if attempts.count()]
        return sorted(claimed, key=lambda attempts: attempts.claim(attempts.count()).claimed_at)

    def work(self) -> list[Attempts]:
        """Return the attempts of its training, and then those of each evaluation."""
        return [self.training, *self.evaluations()]

    def may_be_live(self) -> bool:
        """Return whether any of its jobs has not ended. One that cannot be reached counts."""
        try:
            return any((last := work.latest()) and not last.has_ended for work in self.work())
        except TunelockError:
            return True


def evaluation_name(name: str) -> str:
    """Return the name of the runs in which `tunelock eval` evaluates a spec's models."""
    return f"{name[:59]}-eval"


def output_folder(run_id: str) -> Path:
    """Return where a run's output is downloaded to."""
    return home() / "outputs" / run_id


def page_file(run_id: str) -> Path:
    """Return where a run's HTML report is written."""
    return home() / "reports" / f"{run_id}.html"


def newest_checkpoint(run: Run) -> Snapshot | None:
    """Return the run's newest checkpoint that is whole in the store."""
    stored = list_snapshots(run.store, run.training.work, "checkpoint")
    whole = (snapshot for snapshot in reversed(oldest_first(stored)) if snapshot.is_whole)
    return next((s for s in whole if all(is_stored(run.store, p.prefix) for p in s.parts)), None)


def ways_to_continue(run: Run) -> Iterator[str]:
    """Yield a sentence on how to continue from the run's checkpoint, if it has one."""
    if checkpoint := newest_checkpoint(run):
        yield (
            f"The same command continues from {checkpoint.place[1]}. After a change to the code, "
            f"data or settings, add --resume-from {run.id}."
        )
