"""The frozen context of one command: its spec, target, store and options."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from tunelock.backends.base import Backend
from tunelock.errors import InputError
from tunelock.hashing import digest_value
from tunelock.runs.attempts import Attempt
from tunelock.runs.known_stores import remember_store
from tunelock.runs.options import Options
from tunelock.runs.run import Run
from tunelock.runs.staged import Staged
from tunelock.runs.stages import StageLink, stored_stages
from tunelock.spec.root import Spec, Target
from tunelock.store import Store, open_store, paths
from tunelock.store.overlay import OverlayStore
from tunelock.store.records import Record, create_record, read_record, write_record
from tunelock.store.s3 import using_profile

if TYPE_CHECKING:
    from tunelock.source.bundle import Bundle


class LockedRun(Protocol):
    """A published run that is reproduced from its lock file. `publishing` implements this."""

    run: str
    key: str
    generation: int
    inputs: Record

    def pinned(self, reference: str) -> str | None:
        """Return what a moving reference was resolved to in the published run."""

    def own_files(self, bundle: "Bundle") -> "Bundle":
        """Return the part of a source that the published run had."""

    def stage(self, context: "Context") -> Staged | None:
        """Store the inputs that were published with the run. Return None if there are none."""

    def check(self, context: "Context", staged: Staged, inputs: Record) -> None:
        """Refuse inputs that are not those of the published run."""

    def compare(self, store: Store, attempt: Attempt) -> bool:
        """Return whether an attempt's outputs have the published checksums."""


@dataclass(frozen=True, eq=False)
class Chain:
    """A spec's `stages`, and how far a command is in them."""

    spec: Spec
    """The spec as it is written."""
    stages: tuple["Context", ...]
    """Each stage as a spec of its own, still with the spec's `model`."""
    earlier: tuple[Run, ...] | None = None
    """The finished runs that the current stage builds on. None until it is given its model."""


@dataclass(frozen=True, eq=False)
class Context:
    """The settings that every step of a command gets. `load_context` makes one."""

    reference: str
    """The spec or run that was given, as text that means the same from any folder."""
    spec: Spec
    folder: Path
    """The folder that the spec's paths are relative to."""
    options: Options
    backend: Backend
    file: Path | None = None
    is_fetched: bool = False
    """Whether `file` is a copy of a spec in git or a bucket."""
    run: Run | None = None
    """Set when an existing run was named in place of a spec."""
    lock: LockedRun | None = None
    """Set when a lock file was given in place of a spec."""
    chain: Chain | None = None
    """Set for a spec with `stages`. `spec` is then one stage: as loaded, the last."""
    keeps_budget: bool = False
    """Whether `spec.budget` is one that an earlier command gave the run."""
    overlay: OverlayStore | None = None
    """For `plan`: replaces the store, and keeps all writes out of the real one."""
    flow_run: str | None = None
    """The id of the Prefect flow run, by which its retry finds the fresh run that it began."""
    retry_seconds: float = 30.0
    """How long small reads and writes outside a task are retried."""
    pins: dict[str, str] = field(default_factory=dict)
    """A cache of what each moving reference was resolved to in this command."""

    @property
    def target(self) -> Target:
        return self.spec.targets.get(self.spec.target, Target())

    @property
    def stages(self) -> tuple["Context", ...]:
        """All stages of the spec. One without `stages` is its own only stage."""
        return self.chain.stages if self.chain else (self,)

    @property
    def is_last_stage(self) -> bool:
        """Whether no stage follows this one, as in a spec without stages."""
        return self.spec.name == self.stages[-1].spec.name

    @property
    def stage_name(self) -> str | None:
        if self.chain is None:
            return None
        names = [stage.spec.name for stage in self.chain.stages]
        return self.chain.spec.stages[names.index(self.spec.name)].name

    def stage_links(self, run: Run) -> list[StageLink]:
        """Return the stages of the chain that `run` is in, with the runs that are known so far."""
        if self.chain is None or self.chain.earlier is None:
            return stored_stages(run) if self.run else []
        names, runs = [stage.name for stage in self.chain.spec.stages], (*self.chain.earlier, run)
        links = [*map(StageLink.to, names, runs), *map(StageLink, names[len(runs) :])]
        # An earlier command may have gone further, and what it spent there still counts.
        stored = stored_stages(run)
        is_same = [link.name for link in stored] == names
        return stored if is_same and stored[: len(runs)] == links[: len(runs)] else links

    @property
    def overrides_budget(self) -> bool:
        """Whether this command gives a budget in its flags."""
        return any(text.startswith("budget=") for text in self.options.overrides)

    @property
    def states_budget(self) -> bool:
        """Whether this command gives a budget, in its spec or its flags."""
        in_spec = "budget" in self.spec.model_fields_set and not self.keeps_budget
        return in_spec or self.overrides_budget

    @property
    def is_in_sweep(self) -> bool:
        """Whether the run is one of a sweep's, which would replace each other's exports."""
        run = self.run
        return bool(self.options.sweep or (run and run.store.read(run.paths.sweep) is not None))

    @cached_property
    def store(self) -> Store:
        """The run's store. It is opened late, since finding a default one may need credentials."""
        if self.overlay:
            return self.overlay
        with using_profile(self.backend.aws_profile):
            return self.run.store if self.run else open_store(self._store_url())

    def path(self, text: str) -> Path:
        """Resolve a path of the spec."""
        return self.folder / Path(text).expanduser()

    def pin(self, reference: str, resolve: Callable[[], str]) -> str:
        """Return what a moving reference, such as a branch, was resolved to at its first use.

        `resolve` is called only for the first use under this spec's name, and with `--refresh`.
        """
        if self.lock and (locked := self.lock.pinned(reference)):
            self.pins[reference] = locked
        if reference not in self.pins:
            key = digest_value(reference)[:32]
            path = paths.pin(self.spec.name, key)
            record = None if self.options.refresh else read_record(self.store, path)
            if record is None:
                if not (self.is_last_stage or self.options.refresh):
                    # A finished spec that becomes an earlier stage must keep its inputs.
                    record = read_record(self.store, paths.pin(self.stages[-1].spec.name, key))
                record = record or {"reference": reference, "pinned": resolve()}
                if self.options.refresh:
                    write_record(self.store, path, record)
                else:
                    record = create_record(self.store, path, record)
            self.pins[reference] = record["pinned"]
        return self.pins[reference]

    def remember_store(self) -> None:
        """Have later commands look for runs in this store. A plan records nothing."""
        if not self.overlay:
            remember_store(self.store, self.spec.name)

    def _store_url(self) -> str:
        store = self.target.store
        if store is None:
            return self.backend.default_store()
        if self.is_fetched and "://" not in store and not store.startswith(("/", "~")):
            raise InputError(
                f"The store '{store}' would lie inside a copy of {self.reference}.",
                "Give an absolute path or a bucket's URI.",
            )
        return store if "://" in store else str(self.path(store).resolve())
