"""Aliases such as `support@production`. Each is a numbered list of promotions in the store."""

import re
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from tunelock.spec.root import NAME
from tunelock.store import Store, paths
from tunelock.store.records import encode_record, read_record

ALIAS = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"


@dataclass(frozen=True)
class AliasChange:
    """One entry of an alias's history."""

    at: float
    """When it changed, as a Unix time."""
    run: str | None
    """The run that has had the alias since, or None if it was removed."""


def split_alias(reference: str) -> tuple[str, str] | None:
    """Return the two parts of `NAME@ALIAS`, or None for any other reference."""
    found = re.fullmatch(rf"({NAME})@({ALIAS})", reference)
    return (found[1], found[2]) if found else None


def alias_history(stores: Iterable[Store], name: str, alias: str) -> list[AliasChange]:
    """Return an alias's changes, oldest first. Several stores may each hold some of them."""
    folder = paths.alias(name, alias)
    records = (
        read_record(store, f"{folder}/{entry}", "at", "run")
        for store in stores
        for entry in store.children(folder)
    )
    changes = {AliasChange(record["at"], record["run"]) for record in records if record}
    return sorted(changes, key=lambda change: (change.at, change.run or ""))


def move_alias(stores: list[Store], name: str, alias: str, run: str | None) -> None:
    """Append a change in each store, so that each knows by itself which run to keep."""
    # A colleague's clock may be ahead of this one.
    later = (change.at + 0.001 for change in alias_history(stores, name, alias))
    record = encode_record(asdict(AliasChange(max([time.time(), *later]), run)))
    folder = paths.alias(name, alias)
    for store in stores:
        number = len(store.children(folder)) + 1
        while not store.create(f"{folder}/{number}.json", record):
            number += 1


def aliases_by_run(store: Store) -> dict[str, list[str]]:
    """Return the aliases that each run has now."""
    found: dict[str, list[str]] = {}
    for name in store.children(paths.ALIASES):
        for alias in sorted(store.children(f"{paths.ALIASES}/{name}")):
            for change in alias_history([store], name, alias)[-1:]:
                if change.run:
                    found.setdefault(change.run, []).append(alias)
    return found
