"""Finds what `gc` may delete. It spares what a live or kept run needs, and undelivered files."""

import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from tunelock.cleanup import retention
from tunelock.errors import DamagedError, InputError, NotFoundError, TunelockError
from tunelock.file_locks import is_held
from tunelock.home import home
from tunelock.job.description import Job
from tunelock.job.workspace import workspace_name
from tunelock.runs import events, scratch
from tunelock.runs.aliases import aliases_by_run
from tunelock.runs.attempts import Attempts
from tunelock.runs.catalog import known_stores, runs_in
from tunelock.runs.edited_files import find_edited
from tunelock.runs.exports import exports_folder
from tunelock.runs.known_stores import default_store_url
from tunelock.runs.run import Run, output_folder, page_file
from tunelock.runs.stages import stored_stages
from tunelock.runs.stored import Claim
from tunelock.store import Store, paths
from tunelock.store.records import read_record
from tunelock.store.trees import files_under, is_stored, read_manifest, remove_tree
from tunelock.words import counted

WHOLE_RUN = "a run"

_CACHES = (
    "cache",  # Prefect's results, which only 0.1.0 wrote.
    "checks",
    "environments",
    "exports",
    "git",
    "hashes",
    "images",
    "source-objects",
    "sources",
    "tokenizers",
)
_DAY_SECONDS = 86_400


@dataclass(frozen=True)
class Garbage:
    """A file, a folder or a prefix of a store that can be deleted."""

    what: str
    place: str
    """A path on this machine, or a prefix in `store`."""
    size: int
    store: Store | None = None
    run: str | None = None

    @property
    def location(self) -> str:
        return f"{self.store.url}/{self.place}" if self.store else self.place

    def delete(self) -> None:
        if self.store:
            remove_tree(self.store, self.place)
        elif _is_folder(Path(self.place)):
            _remove_folder(Path(self.place))
        else:
            Path(self.place).unlink()


@dataclass(frozen=True)
class Spared:
    """A run, or one of its folders on this machine, that the user might expect to be deleted."""

    run: str
    why: str
    store: Store | None = None
    folder: Path | None = None

    @property
    def location(self) -> str:
        return f"{self.store.url}/{paths.Run(self.run).prefix}" if self.store else str(self.folder)


@dataclass(frozen=True)
class Cleanup:
    """What one `gc` would do."""

    stores: list[str] = field(default_factory=list)
    """The URL of each store that was examined."""
    garbage: list[Garbage] = field(default_factory=list)
    spared: list[Spared] = field(default_factory=list)


def plan_cleanup(named: list[Run], keep: int | None, caches: bool) -> Cleanup:
    """Find what can be deleted: `named` runs, and with `keep` the old runs of each name.

    Where only runs are named, the others keep their checkpoints.
    """
    cleanup = Cleanup()
    is_general = keep is not None or not named
    for store in known_stores():
        here = {run.id for run in named if run.store.url == store.url}
        if not (here or is_general):
            continue
        try:
            scan = _StoreScan(store, named)
            deleted = scan.deletable(here, () if keep is None else scan.old_runs(keep, here))
            found = list(scan.garbage(deleted) if is_general else scan.files_of(deleted))
        except TunelockError as error:
            if here:
                raise
            events.warn(f"{store.url} is left as it is. {error}")
        else:
            cleanup.stores.append(store.url)
            # Two stores can hold one run id, and then share its download and its report.
            listed = {item.location for item in cleanup.garbage}
            cleanup.garbage.extend(item for item in found if item.location not in listed)
            cleanup.spared.extend(scan.spared)
    leftovers = (home() / "scratch").glob("*") if is_general else []
    unused = [folder for folder in leftovers if not is_held(folder / scratch.LOCK_FILE)]
    cleanup.garbage.extend(_local("left by a killed command", unused))
    if caches and any(is_held(lock) for lock in (home() / "work").glob("*.lock")):
        events.warn("The caches stay, since a job is running.")
    elif caches:
        cleanup.garbage.extend(_local("a cache", [home() / name for name in _CACHES]))
    return cleanup


def garbage_of(store: Store, runs: set[str]) -> list[Garbage]:
    """Return these runs and what only they use. One that is live or built on stays."""
    scan = _StoreScan(store)
    return list(scan.files_of(scan.deletable(set(), runs)))


class _StoreScan:
    """One store's runs, with what each of them needs."""

    def __init__(self, store: Store, named: Iterable[Run] = ()) -> None:
        """`named` are the runs that the user has asked to delete, in all stores."""
        self._store = store
        self._named = {(run.store.url, run.id) for run in named}
        self._runs = runs_in(store)
        self._live = {run.id for run in self._runs if run.may_be_live()}
        ended = [run for run in self._runs if run.id not in self._live]
        self._finished = {run.id for run in ended if _finished_job(run.training)}
        self._needs = {run.id: set(_needed_by(run)) for run in self._runs}
        self._kept_answers = set(self._answers())
        self._aliases = aliases_by_run(store)
        self.spared: list[Spared] = []

    def old_runs(self, keep: int, named: set[str]) -> set[str]:
        """Return the runs that `--keep` does not spare."""
        by_name: dict[str, list[Run]] = {}
        for run in self._runs:
            # A named run is going, so it cannot be the best or the newest that remains.
            if run.id not in named:
                by_name.setdefault(run.name, []).append(run)
        published, old = retention.published_runs(self._store), set()
        for runs in by_name.values():
            reasons = retention.runs_to_spare(runs, keep, self._finished, published)
            self.spared += [Spared(run, why, self._store) for run, why in reasons.items() if why]
            old |= {run.id for run in runs} - reasons.keys()
        return old

    def deletable(self, named: set[str], old: Iterable[str]) -> set[str]:
        """Return those of these runs that can be deleted. Raise if a `named` one cannot."""
        deleted = {*named, *old} & self._needs.keys()
        while spared := {
            run: why for run in deleted if (why := self._reason_to_keep(run, deleted))
        }:
            for run, (cause, remedy) in sorted(spared.items()):
                if run in named:
                    raise InputError(f"{run} cannot be deleted: {cause}.", f"{remedy}.")
                self.spared.append(Spared(run, f"{cause}. {remedy}", self._store))
            deleted -= spared.keys()
        return deleted

    def garbage(self, deleted: set[str]) -> Iterator[Garbage]:
        """Yield the files of the deleted runs, and all else in the store that no run needs."""
        yield from self.files_of(deleted)
        needed = self._needed(deleted)
        for run in self._runs:
            if run.id not in deleted | self._live and not retention.is_from_other_home(run):
                for work in _own_work(run):
                    for item in self._leftovers(run, work):
                        if item.place not in needed:
                            yield replace(item, run=run.id)
        in_use = self._needed(set())
        for prefix in map(paths.tree, self._store.children(paths.TREES)):
            if prefix not in in_use and not self._may_be_staging(prefix):
                yield _stored("files that no run uses", self._store, prefix)

    def files_of(self, deleted: set[str]) -> Iterator[Garbage]:
        """Yield the files of the deleted runs, and the inputs that only they use."""
        for run in self._runs:
            if run.id in deleted:
                local = _local("a deleted run's files", self._local_files(run))
                for item in (_stored(WHOLE_RUN, self._store, run.paths.prefix), *local):
                    yield replace(item, run=run.id)
        for prefix in sorted(self._needed(set()) - self._needed(deleted)):
            if prefix.startswith(f"{paths.TREES}/"):
                yield _stored("a deleted run's inputs", self._store, prefix)

    def _needed(self, deleted: set[str]) -> set[str]:
        kept = [needs for run, needs in self._needs.items() if run not in deleted]
        return self._kept_answers.union(*kept)

    def _reason_to_keep(self, run_id: str, deleted: set[str]) -> tuple[str, str] | None:
        """Return why a run must stay and what the user can do about it, or None."""
        if run_id in self._live:
            return "it may still be running", f"Stop it with `tunelock cancel {run_id}`"
        for alias in self._aliases.get(run_id, ()):
            remedy = f"Promote another run, or use `tunelock promote {run_id} {alias} --remove`"
            return f"it has the alias {alias}", remedy
        inside = f"{paths.Run(run_id).prefix}/"
        for other, needs in self._needs.items():
            if other not in deleted and any(prefix.startswith(inside) for prefix in needs):
                return f"{other} builds on it", "Name both to delete it"
        later = _next_stage_elsewhere(Run(self._store, run_id))
        if later and (later.store.url, later.id) not in self._named:
            return f"{later.id} builds on it", "Name both to delete it"
        return None

    def _leftovers(self, run: Run, work: Attempts) -> Iterator[Garbage]:
        """Yield what a kept run's training, or one of its evaluations, can do without."""
        job = _finished_job(work)
        superseded = retention.superseded_snapshots(work) if job and not job.is_recipe else set()
        for prefix in _snapshot_prefixes(work):
            if work.store.read(paths.manifest(prefix)) is None:
                yield _stored("an upload that was cut off", work.store, prefix)
            elif (job and job.is_recipe) or prefix in superseded:
                yield _stored("a finished run's checkpoint", work.store, prefix)
        folder = _work_folder(run, work)
        if job and job.is_recipe:
            yield from _local("a finished run's work", [folder])
        elif folder.is_dir():
            why = f"{folder} may hold files that were not delivered"
            self.spared.append(Spared(run.id, why, folder=folder))

    def _local_files(self, run: Run) -> Iterator[Path]:
        """Yield a deleted run's files on this machine, except those that the user has changed."""
        yield from (_work_folder(run, work) for work in _own_work(run))
        yield from (home() / "jobs" / claim.job.name for claim in _claims(run))
        yield from (page_file(run.id), exports_folder(run.id))
        folder = output_folder(run.id)
        files = files_under(folder)
        if edited := find_edited(files, run):
            why = f"{folder} holds {counted(len(edited), 'file')} that the run did not write"
            self.spared.append(Spared(run.id, why, folder=folder))
            yield from (file for name, file in files.items() if name not in edited)
        else:
            yield folder

    def _answers(self) -> Iterator[str]:
        """Yield the trees of generated answers. They are kept: they are small and cost a job."""
        folder = paths.step_results("generate")
        for name in self._store.children(folder):
            yield from _prefixes(read_record(self._store, f"{folder}/{name}"))

    def _may_be_staging(self, prefix: str) -> bool:
        """Return whether another machine, whose file lock is not seen here, may need a new tree."""
        if self._store.url == default_store_url():
            return False
        with suppress(DamagedError):
            manifest = read_manifest(self._store, prefix)
            return not manifest or time.time() - manifest.about.get("stored_at", 0) < _DAY_SECONDS
        return False


def _finished_job(work: Attempts) -> Job | None:
    """Return the last job, if it succeeded and its output is whole in the store."""
    attempt = work.latest()
    if attempt and attempt.state == "succeeded" and is_stored(work.store, attempt.job.paths.output):
        return attempt.job
    return None


def _snapshot_prefixes(work: Attempts) -> Iterator[str]:
    for number in range(1, work.count() + 1):
        for folder in map(work.paths(number).snapshots, ("checkpoint", "state")):
            yield from (f"{folder}/{name}" for name in work.store.children(folder))


def _stored(what: str, store: Store, prefix: str) -> Garbage:
    return Garbage(what, prefix, sum(store.sizes(prefix).values()), store)


def _own_work(run: Run) -> list[Attempts]:
    """Return a run's work, less the training that a renamed spec shares with its earlier run."""
    return run.work() if run.trained_as == run.id else run.evaluations()


def _claims(run: Run) -> list[Claim]:
    """Return the claim of each of a run's jobs. A follow-up is part of its training's."""
    claims = (claim for work in _own_work(run) for claim in work.claims())
    return [claim for claim in claims if not claim.job.is_follow_up]


def _needed_by(run: Run) -> Iterator[str]:
    claims = [claim.to_json() for claim in _claims(run)]
    yield paths.attempts(run.training.work)
    saved = run.find_invocation()
    if saved and saved.staged.model and str(saved.spec.get("model")).startswith("run:"):
        # The run that was named, whose weights lie with another if its spec was renamed.
        yield paths.Run(Path(saved.staged.model.reference["name"]).name).record
    yield from _prefixes(
        [read_record(run.store, run.paths.request), run.record, run.report(), *claims]
    )


def _next_stage_elsewhere(run: Run) -> Run | None:
    """Return the stage after a run, if another store has it. Its spec needs both to find it."""
    for link, following in pairwise(stored_stages(run)):
        if link.run == run.id and following.store != run.store.url:
            with suppress(NotFoundError):
                later = following.open(run)
                return later if later and later.record else None
    return None


def _prefixes(value: Any) -> Iterator[str]:
    """Yield every place in the store that a record names, under whatever key."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _prefixes(item)
    elif isinstance(value, str) and value.startswith((f"{paths.TREES}/", f"{paths.RUNS}/")):
        yield value


def _work_folder(run: Run, work: Attempts) -> Path:
    return home() / "work" / workspace_name(work.store.url, run.id, work.work)


def _local(what: str, folders: Iterable[Path]) -> list[Garbage]:
    return [Garbage(what, str(folder), _size(folder)) for folder in folders if folder.exists()]


def _size(path: Path) -> int:
    files = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
    return sum(file.lstat().st_size for file in (files if _is_folder(path) else [path]))


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _remove_folder(folder: Path) -> None:
    """Delete a folder, also if parts of it are read-only, as a cached environment is."""
    for parent, _, _ in os.walk(folder):
        if not os.access(parent, os.W_OK):
            Path(parent).chmod(stat.S_IRWXU)
    shutil.rmtree(folder)
