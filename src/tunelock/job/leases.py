"""Leases that say which evaluation may start the job for a set of answers.

The leases of one key are numbered, and the highest counts. A lease is taken, renewed or released
by creating the next number, so of two commands that act on the same lease only one succeeds.
"""

from __future__ import annotations

import time
from dataclasses import asdict, dataclass

from tunelock.store import Store, paths
from tunelock.store.records import create_record, peek_record

LEASE_SECONDS = 120
"""How long a lease holds while its job is not on the platform."""

_STEP = "generating"


@dataclass(frozen=True)
class Lease:
    """One evaluation's exclusive right to generate a set of answers."""

    url: str
    profile: str | None
    work: str
    """The prefix of the holder's attempts, in the store at `url`."""
    name: str
    """What the holder's job calls these answers."""
    at: float
    attempt: int | None = None
    """The attempt that the holder was about to submit. None before it has come that far."""

    @property
    def age(self) -> float:
        return time.time() - self.at

    @property
    def has_expired(self) -> bool:
        return self.age > LEASE_SECONDS

    def has_same_holder(self, other: Lease) -> bool:
        return (self.url, self.work) == (other.url, other.work)


class Leases:
    """The leases for the answers of one key."""

    def __init__(self, store: Store, key: str) -> None:
        self._store = store
        self._key = key
        self._folder = f"{paths.step_results(_STEP)}/{key}"

    def current(self) -> tuple[int, Lease | None]:
        """Return the highest number, and its lease if there is one."""
        names = self._store.children(self._folder)
        number = max((int(name) for name in names if name.isdecimal()), default=0)
        record = peek_record(self._store, self._path(number))
        return number, Lease(**record) if record else None

    def replace(self, number: int, lease: Lease) -> bool:
        """Put `lease` in place of the one with this number. Return whether it now counts."""
        create_record(self._store, self._path(number + 1), asdict(lease))
        self._store.remove(self._path(number))
        # A slow command can create a number that others have long since passed and removed.
        return self.current() == (number + 1, lease)

    def _path(self, number: int) -> str:
        """Return a lease's path. Number 0 is where version 0.1.0 kept its only lease."""
        if number == 0:
            return paths.step_result(_STEP, self._key)
        return paths.numbered(self._folder, number)
