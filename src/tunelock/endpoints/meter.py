"""Reserves each call's worst case before it is made, and settles it from the reply's `usage`.

A meter keeps a tally in the store that is never below what its calls may have cost, so a killed
process leaves no spending uncounted. It writes its tally and then reads the others: of two meters
that race for the last of a budget, at least one sees the other and backs off.
"""

from __future__ import annotations

import math
import random
import time
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from secrets import token_hex

from tunelock.errors import OverBudgetError
from tunelock.store import Store
from tunelock.store.records import Record, read_record, write_record
from tunelock.store.trees import in_parallel

_HEADROOM = 0.25
"""The share by which a tally exceeds the calls under way, so that it is not written for each."""
_ROUNDING = 1e-12
_BACKOFF_SECONDS = 0.2


def read_tallies(store: Store, folder: str) -> dict[str, Record]:
    """Return the tallies in a folder by their names. Each has the `dollars` that it counts for."""
    names = store.children(folder)
    records = in_parallel(lambda name: read_record(store, f"{folder}/{name}", "dollars"), names)
    return {name: record for name, record in zip(names, records, strict=True) if record}


class Meter(ABC):
    """The spending of one process on calls. `about` is stored with its tally, in `folder`."""

    def __init__(self, store: Store, folder: str, about: Record | None = None) -> None:
        self._store = store
        self._folder = folder
        self._about = about or {}
        self._name = f"{token_hex(8)}.json"
        self._held: list[float] = []
        self._tally = 0.0
        self.spent = 0.0

    @abstractmethod
    def room(self) -> float:
        """Return the dollars that the budget leaves to this meter, what it has spent included."""

    @abstractmethod
    def exhausted(self, worst: float) -> None:
        """Raise, or wait for room, when a call that may cost `worst` fits no more."""

    def reserve(self, worst_cases: Sequence[float]) -> int:
        """Reserve for as many of these calls as fit, from the first on. Return how many."""
        totals = list(accumulate(worst_cases, initial=self.spent + math.fsum(self._held)))
        if totals[-1] > self._tally + _ROUNDING:
            self._raise_tally(totals[1], totals[-1])
        count = max(bisect_right(totals, self._tally + _ROUNDING) - 1, 0)
        self._held += worst_cases[:count]
        return count

    def settle(self, worst: float, cost: float) -> None:
        """Replace one call's reservation with what it has cost."""
        self._held.remove(worst)
        self.spent += cost

    def close(self) -> None:
        """Give back what was not spent. A call that was never settled keeps its worst case."""
        self.spent += math.fsum(self._held)
        is_settled, self._held = not self._held, []
        if self._tally or self.spent:
            self._write(self.spent, is_settled)

    def _raise_tally(self, least: float, wanted: float) -> None:
        before = self._tally
        while (room := self.room()) + _ROUNDING >= least and room > before:
            self._write(min(room, wanted + _HEADROOM * (wanted - self.spent)))
            if self._tally <= self.room() + _ROUNDING:
                return
            self._write(before)
            time.sleep(random.uniform(0, _BACKOFF_SECONDS))

    def _write(self, dollars: float, is_settled: bool = False) -> None:
        record = {**self._about, "dollars": dollars, "is_settled": is_settled}
        write_record(self._store, f"{self._folder}/{self._name}", record)
        self._tally = dollars


class JobMeter(Meter):
    """One process of a job. All its ranks and restarts share the `allowance` of its claim."""

    def __init__(self, store: Store, folder: str, allowance: float | None) -> None:
        super().__init__(store, folder)
        self._allowance = allowance

    def room(self) -> float:
        if self._allowance is None:
            return math.inf
        tallies = read_tallies(self._store, self._folder).items()
        others = (tally["dollars"] for name, tally in tallies if name != self._name)
        return self._allowance - math.fsum(others)

    def exhausted(self, worst: float) -> None:
        # From this, the next attempt knows how much it needs to get any further.
        self._about = {"refused": worst}
        self._write(self.spent, is_settled=True)
        raise OverBudgetError("The judge has used up the share that the budget gave this job.")
