"""Lays out axes and training curves for the reports, and draws a curve as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from statistics import fmean

_WIDTH, _HEIGHT = 640, 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 620, 28, 226
_MOST_POINTS = 400
_LARGEST, _SMALLEST = 1e300, 1e-300
_INK, _LINE, _RESTART = "#858b98", "#3b82f6", "#e08a00"


@dataclass(frozen=True)
class Curve:
    """One logged metric's values by training step."""

    name: str
    points: list[tuple[int, float]]
    restarts: list[int]
    """The steps from which the trainer was started again."""


class Axis:
    """A few evenly spaced round numbers that span some values."""

    def __init__(self, values: Sequence[float], *, whole: bool = False) -> None:
        low, high = _bounded(min(values)), _bounded(max(values))
        # A range that labels could not tell from a point is drawn as one.
        spread = high - low if high - low > abs(high) * 1e-5 else abs(high) or 4
        rough = max(spread / 4, 1 if whole else _SMALLEST)
        power = 10.0 ** math.floor(math.log10(rough))
        factors = (1, 2, 5, 10) if whole else (1, 2, 2.5, 5, 10)
        gap = next(power * factor for factor in factors if power * factor >= rough * 0.999)
        first = math.floor(low / gap)
        self.ticks = [gap * n for n in range(first, max(math.ceil(high / gap), first + 1) + 1)]
        self._low, self._high = self.ticks[0], self.ticks[-1]
        if whole:
            self._high = max(high, self._low + 1)
            self.ticks = [tick for tick in self.ticks if tick <= self._high]

    def at(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 100."""
        return round((_bounded(value) - self._low) / (self._high - self._low) * 100, 2)


class Plot:
    """A curve, thinned to what a picture can show, with its axes."""

    def __init__(self, curve: Curve) -> None:
        self.curve = curve
        self.averaged = size = -(-len(curve.points) // _MOST_POINTS)
        """How many points each drawn one stands for."""
        groups = (curve.points[at : at + size] for at in range(0, len(curve.points), size))
        points = [(group[-1][0], fmean(_bounded(value) for _, value in group)) for group in groups]
        self.steps = Axis([0, points[0][0], points[-1][0], *curve.restarts], whole=True)
        self.values = Axis([value for _, value in points])
        # The first point stands twice, so that a curve of one point shows as a dot.
        self.line = [(self.steps.at(x), self.values.at(y)) for x, y in (points[0], *points)]


def draw(curve: Curve) -> str:
    """Return an SVG that is legible on a light page and on a dark one."""
    plot = Plot(curve)

    def x(along: float) -> float:
        return round(_LEFT + along / 100 * (_RIGHT - _LEFT), 1)

    def y(along: float) -> float:
        return round(_BOTTOM - along / 100 * (_BOTTOM - _TOP), 1)

    title = f"{curve.name} by step" + (" (dashed: restarts)" if curve.restarts else "")
    parts = [f'<text x="{_LEFT}" y="14">{escape(title)}</text>']
    for value in plot.values.ticks:
        level = y(plot.values.at(value))
        parts.append(f'<path d="M{_LEFT} {level}H{_RIGHT}" stroke="{_INK}" opacity=".25"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{level + 4}" text-anchor="end">{value:g}</text>')
    for step in plot.steps.ticks:
        place = f'x="{x(plot.steps.at(step))}" y="{_BOTTOM + 18}"'
        parts.append(f'<text {place} text-anchor="middle">{step:,.0f}</text>')
    for step in curve.restarts:
        dashes = f'stroke="{_RESTART}" stroke-dasharray="4 3"'
        parts.append(f'<path d="M{x(plot.steps.at(step))} {_TOP}V{_BOTTOM}" {dashes}/>')
    line = " ".join(f"{x(across)},{y(up)}" for across, up in plot.line)
    stroke = f'stroke="{_LINE}" stroke-width="2" stroke-linecap="round" stroke-linejoin="round"'
    parts.append(f'<polyline points="{line}" fill="none" {stroke}/>')
    frame = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}" height="{_HEIGHT}" role="img"'
    text = f'font-family="sans-serif" font-size="12" fill="{_INK}" aria-label="{escape(title)}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {text}>{"".join(parts)}</svg>'


def _bounded(value: float) -> float:
    """Clamp a value, since sums of a diverged loss could overflow."""
    return max(-_LARGEST, min(value, _LARGEST))
