"""Reads a run's training curves, across its restarts and attempts."""

import json
from contextlib import suppress
from functools import lru_cache

from tunelock.reports.charts import Curve
from tunelock.runs.attempts import Attempts
from tunelock.store.streams import Stream

_CURVES = ("loss", "eval_loss", "reward")


def read_curves(attempts: Attempts) -> list[Curve]:
    """Return a job's curves. Where a step was taken twice, the later launch counts."""
    histories = (
        (
            attempts.claim(number).claimed_at,
            Stream.listed(attempts.store, attempts.paths(number).stream("history")),
        )
        for number in range(1, attempts.count() + 1)
    )
    return list(_parse(tuple(histories)))


# The flow's page and the HTML report ask one after the other, and share one reading.
@lru_cache(maxsize=4)
def _parse(histories: tuple[tuple[float, Stream], ...]) -> list[Curve]:
    """Parse each attempt's history. The time of its claim tells it from that of a deleted run."""
    values: dict[str, dict[int, float]] = {name: {} for name in _CURVES}
    starts: dict[tuple[int, object], int] = {}
    for number, (_, history) in enumerate(histories):
        for line in history.lines():
            with suppress(ValueError, KeyError):
                point = json.loads(line)
                step = int(point["step"])
                starts.setdefault((number, point["launch"]), step)
                for name in values.keys() & point.keys():
                    values[name][step] = point[name]
    restarts = list(starts.values())[1:]
    return [Curve(name, sorted(found.items()), restarts) for name, found in values.items() if found]
