"""Finds runs by id, name or prefix, in every store that this home has used."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tunelock.errors import (
    InputError,
    NotFoundError,
    TransientError,
    TunelockError,
    nearest_word,
)
from tunelock.home import home, home_folder
from tunelock.runs import events
from tunelock.runs.aliases import alias_history, split_alias
from tunelock.runs.known_stores import KnownStore, remembered_stores
from tunelock.runs.run import KEY_LENGTH, Run
from tunelock.runs.stages import chain_name
from tunelock.store import Store, paths
from tunelock.words import listed

_SHORTEST_KEY = 4
_RUN_ID = re.compile(rf"(.+)-[0-9a-f]{{{KEY_LENGTH}}}")
_LAST_RUNS = "asked"


class NoSuchRunError(InputError):
    """No known store has a run of this id or name."""

    code = "not_found"


def known_stores() -> Iterator[Store]:
    """Yield each store that this home has used. One that cannot be opened hides no other."""
    for known in remembered_stores():
        try:
            yield known.open()
        except TunelockError as error:
            events.warn(f"The runs in {known.url} are left out. {error} {_how_to_forget(known)}")


def forget_store(known: KnownStore) -> None:
    """Stop looking for runs in a store, unless one of them is seen to be live."""
    if known.is_default:
        raise InputError(f"{known.url} is the default store, which cannot be forgotten.")
    try:
        live = [run for run in runs_in(known.open()) if _is_seen_live(run)]
    except TunelockError:
        live = []
        events.warn(f"{known.url} cannot be read. If a job of it still runs, it is not stopped.")
    if live:
        raise InputError(
            f"{live[0].id} still runs in {known.url}, and `cancel` would no longer find it.",
            f"Wait for it, or stop it with `tunelock cancel {live[0].id}`.",
        )
    known.forget()


def _is_seen_live(run: Run) -> bool:
    with suppress(TunelockError):
        return any((last := work.latest()) and last.is_live for work in run.work())
    return False


def _how_to_forget(known: KnownStore) -> str:
    command = f"tunelock stores --forget {shlex.quote(known.url)}"
    return "" if known.is_default else f"If that store is gone for good, run `{command}`."


def runs_in(store: Store, name: str | None = None) -> list[Run]:
    """Return a store's runs, or those of one name, without reading their records."""
    matches = (_RUN_ID.fullmatch(run_id) for run_id in store.children(paths.RUNS))
    return [Run(store, found[0]) for found in matches if found and name in (None, found[1])]


def all_runs(sought: str | None = None, unreached: list[str] | None = None) -> Iterator[Run]:
    """Yield the runs of every known store that can be read.

    Any other store gets a warning, unless the caller is after the one name or id `sought` and that
    store was never seen to hold it. What is wrong with it is added to `unreached` in either case.
    """
    for known in remembered_stores():
        try:
            runs = runs_in(known.open())
        except TunelockError as error:
            problem = f"{str(error).rstrip('.')}. {_how_to_forget(known)}".rstrip()
            if sought is None or known.may_hold(sought):
                events.warn(f"The runs in {known.url} are left out. {problem}")
            if unreached is not None and not isinstance(error, NotFoundError):
                unreached.append(problem)
        else:
            known.add_names(run.name for run in runs)
            yield from runs


def newest(runs: list[Run]) -> Run | None:
    return max((run for run in runs if run.record), key=lambda run: run.created_at, default=None)


def stores_with_alias(name: str, alias: str) -> list[Store]:
    """Return the stores that hold an alias's history. One that may, and is unreadable, raises."""
    found = []
    for known in remembered_stores():
        try:
            if (store := known.open()).children(paths.alias(name, alias)):
                found.append(store)
        except TunelockError as error:
            if known.may_hold(name) and not isinstance(error, NotFoundError):
                raise TransientError(
                    f"{name}@{alias} may be in a store that cannot be read. {error}",
                    _how_to_forget(known),
                ) from None
    return found


def find_promoted_run(name: str, alias: str, other_than: str | None = None) -> Run:
    """Return the run that has an alias or, if that is `other_than`, the one that had it before."""
    stores = stores_with_alias(name, alias)
    holders = [change.run for change in reversed(alias_history(stores, name, alias))]
    if not (holders and holders[0]):
        raise NoSuchRunError(
            f"No run is {name}@{alias}.", f"Give one the alias: `tunelock promote {name} {alias}`."
        )
    chosen = next((run for run in holders if run and run != other_than), None)
    if chosen is None:
        raise NoSuchRunError(f"{other_than} is {name}@{alias} itself, and no run was before it.")
    # The same id may be in other stores too, unfinished or with another verdict.
    found = [run for store in stores if (run := Run(store, chosen)).record]
    if not found:
        raise NoSuchRunError(f"{name}@{alias} means {chosen}, which is in no store used from here.")
    return max(found, key=lambda run: bool(run.report()))


def find_run(reference: str) -> Run:
    """Return the run that an id, a name (its newest run), `NAME@ALIAS` or a prefix means."""
    if aliased := split_alias(reference):
        return find_promoted_run(*aliased)
    unreached: list[str] = []
    runs = list(all_runs(reference, unreached))
    same_id = [run for run in runs if run.id == reference]
    # The same inputs have the same id on every target. The live one is preferred.
    live = [run for run in same_id if run.may_be_live()] if len(same_id) > 1 else []
    for exact in (live, same_id, [run for run in runs if run.name == reference]):
        if found := newest(exact):
            return found
    matches = [run for run in runs if reference and run.id.startswith(reference)]
    if stage := newest(_stages_of(reference, matches)):
        raise NoSuchRunError(
            f"'{reference}' has not reached its last stage.", f"An earlier one is {stage.id}."
        )
    if not matches and len(reference) >= _SHORTEST_KEY:
        matches = [run for run in runs if run.id[-KEY_LENGTH:].startswith(reference)]
    ids = sorted({run.id for run in matches})
    if len(ids) > 1:
        shown = listed(ids, 6)
        raise InputError(f"'{reference}' matches {len(ids)} runs: {shown}.", "Give more of the id.")
    if found := newest(matches):
        return found
    if unreached:
        raise TransientError(f"'{reference}' may be in a store that cannot be read. {unreached[0]}")
    nearest = nearest_word(reference, {run.name for run in runs})
    hint = f"Did you mean '{nearest}'?" if nearest else "`tunelock runs` lists them."
    raise NoSuchRunError(f"There is no run '{reference}'.", hint)


def find_live_run(reference: str) -> Run:
    """Return what `find_run` does, but prefer a run of that name or id that has not ended."""
    with events.listening(lambda _: None, alone=True):
        runs = list(all_runs(reference))
    stages = _stages_of(reference, runs)
    if any(run.name == reference for run in runs):
        stages = [run for run in stages if run.may_be_live()]
    if stage := max(stages, key=lambda run: (run.may_be_live(), run.created_at), default=None):
        return stage
    found = find_run(reference)
    if found.may_be_live():
        return found
    unreached: list[str] = []
    with events.listening(lambda _: None, alone=True):
        candidates = [
            run
            for run in all_runs(reference, unreached)
            if reference == run.name or run.id == found.id
        ]
    live = [run for run in candidates if run.may_be_live()]
    if len({run.id for run in live}) > 1:
        raise InputError(
            f"Several runs are live: {', '.join(run.id for run in live)}.", "Name one."
        )
    if unreached and not live:
        raise TransientError(
            f"{found.id} is not running here, but a job may be in a store that cannot be read. "
            f"{unreached[0]}"
        )
    return live[0] if live else found


def _stages_of(name: str, runs: list[Run]) -> list[Run]:
    """Return those runs that are a stage of the spec of this name, other than its last."""
    alike = (run for run in runs if run.name != name and run.name.startswith(name[:40]))
    return [run for run in alike if chain_name(run) == name]


def remember_last_run(run: Run, spec: Path | None) -> None:
    """Record the run that a name last gave here, which need not be its newest.

    Without `spec`, as when a run is given by its id, the spec file recorded before is kept.
    """
    spec_file = str(spec.resolve()) if spec else _last_run(run.name).get("spec")
    with suppress(OSError):
        file = home_folder(_LAST_RUNS) / f"{run.name}.json"
        file.write_text(json.dumps({"run": run.id, "spec": spec_file}))


def last_run_id(name: str, spec: Path | None = None) -> str | None:
    """Return the id of the run that a name last gave here. With `spec`, only from that file."""
    file = _last_run(name)
    return file.get("run") if spec is None or file.get("spec") == str(spec.resolve()) else None


def _last_run(name: str) -> dict[str, str]:
    with suppress(OSError, ValueError):
        return dict(json.loads((home() / _LAST_RUNS / f"{name}.json").read_text()))
    return {}
