"""Decides whether to relaunch a failed program, and how long to pause first."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any, Hashable, Mapping

from tunelock.job.diagnosis import Diagnosis

_LONGEST_PAUSE = 60
_SHORTEST_OUTAGE_PAUSE = 1
FATAL_EVEN_AFTER_PROGRESS = ("budget", "disk_full", "diverged")


class RestartPolicy:
    """Restarts a program that makes progress, and stops one that keeps failing the same way."""

    def __init__(self, recovery: Mapping[str, Any]) -> None:
        self._recovery = recovery
        self._failures = 0
        self._has_begun = False
        self._since_progress: Counter[Hashable] = Counter()
        self._outage_began: float | None = None
        self._is_waiting_for_network = False

    def record_failure(
        self, diagnosis: Diagnosis, symptom: Hashable, *, progressed: bool, may_have_begun: bool
    ) -> str | None:
        """Record a failure. Return the reason not to restart, or None to restart.

        Two failures are the same if their cause and `symptom` are equal. `progressed` says whether
        the launch got further than all before it. `may_have_begun` says that it may have trained
        without reporting so.
        """
        now, is_network = time.monotonic(), diagnosis.cause == "network" and diagnosis.retry
        self._has_begun |= progressed or may_have_begun
        if progressed:
            self._since_progress.clear()
            self._outage_began = None
        self._since_progress[diagnosis.cause, symptom] += 1
        repeats = self._since_progress[diagnosis.cause, symptom]
        # A whole outage counts as one failure, or `max_restarts` would cut the wait short.
        self._is_waiting_for_network = is_network and self._outage_began is not None
        self._failures += not self._is_waiting_for_network
        if is_network and self._outage_began is None:
            self._outage_began = now

        if not diagnosis.retry and (
            diagnosis.cause in FATAL_EVEN_AFTER_PROGRESS or not self._has_begun
        ):
            return "a restart cannot help"
        if not self.may_restart:
            return f"the limit of {self._recovery['max_restarts']} restarts is reached"
        if progressed or repeats < self._recovery["max_failures_in_a_row"]:
            return None
        if is_network and self._outage_began is not None:
            limit = self._recovery["outage_seconds"]
            if now - self._outage_began < limit:
                return None
            return f"the network fault has lasted for more than {limit:g} s"
        return f"it failed the same way {repeats} times with no progress"

    @property
    def may_restart(self) -> bool:
        """Whether `max_restarts` allows another restart."""
        return bool(self._failures <= self._recovery["max_restarts"])

    @property
    def pause(self) -> float:
        """The seconds to wait before the restart. They double with each failure since progress."""
        first: float = self._recovery["pause_seconds"]
        if self._is_waiting_for_network:
            first = max(first, _SHORTEST_OUTAGE_PAUSE)
        doublings = min(sum(self._since_progress.values()) - 1, 10)
        return min(first * 2.0**doublings, max(first, _LONGEST_PAUSE))
