"""What a platform charges for a job."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

OF_THE_TARGET = "the target's 'price'"


@dataclass(frozen=True)
class Price:
    """The price of one machine. Each claim stores it, so a bill needs no look-up."""

    machine: str
    """The platform's name for this kind of machine."""
    hourly: float | None
    """What it costs, in US dollars an hour. None if that is unknown."""
    origin: str
    """Where `hourly` comes from, or why it is unknown."""
    longest_seconds: int | None = None
    """The target's own time limit."""
    extra_seconds: int = 0
    """How much more than its time limit a job may be billed for."""
    startup_seconds: int = 0
    """How much of its limit may pass before the program starts."""
    unit_seconds: int = 1
    """Billed time is rounded up to this."""
    doubt: str | None = None
    """Why `hourly` may be too low."""
    obstacle: str | None = None
    """Why no time limit bounds the bill, with the remedy."""

    def cost(self, seconds: float, nodes: int) -> float:
        """Return the cost of so many billed seconds on each of `nodes` machines."""
        assert self.hourly is not None
        billed = math.ceil(seconds / self.unit_seconds) * self.unit_seconds
        return billed * nodes * self.hourly / 3600

    def worst(self, limit: float | None, nodes: int) -> float:
        """Return the most that a job with this time limit can cost."""
        if limit is None or self.hourly is None:
            return math.inf
        return self.cost(limit + self.extra_seconds, nodes)

    def limit_for(self, dollars: float, nodes: int) -> int:
        """Return the longest time limit whose worst case is within `dollars`."""
        assert self.hourly is not None
        # The rounding undoes the error of floats, so that this is the inverse of `worst`.
        units = round(dollars * 3600 / (self.hourly * nodes * self.unit_seconds), 6)
        return math.floor(units) * self.unit_seconds - self.extra_seconds

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(**{f.name: record[f.name] for f in fields(cls) if f.name in record})
