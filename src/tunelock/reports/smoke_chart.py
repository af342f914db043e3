"""Draws the recent nights of a smoke test as SVG, for the Prefect UI and the HTML report."""

from collections.abc import Callable, Iterator, Sequence
from html import escape
from math import isfinite
from typing import NamedTuple

from tunelock.reports.charts import Axis
from tunelock.reports.smoke_history import SmokeResult, format_score
from tunelock.runs.costs import dollars

_WIDTH, _LEFT, _RIGHT = 580, 56, 576
_PANEL_HEIGHT, _TITLE_HEIGHT, _PLOT_HEIGHT = 124, 28, 76
_STATUS_HEIGHT = 66
_INK, _LINE, _PASSED, _FAILED = "#858b98", "#3b82f6", "#22a559", "#e5484d"


class _Panel(NamedTuple):
    title: str
    values: list[float | None]
    format_tick: Callable[[float], str]
    starts_at_zero: bool = True


def draw_nights(results: Sequence[SmokeResult]) -> str:
    """Return a chart of each night's score, duration, cost and status, for a light or dark page."""
    width = (_RIGHT - _LEFT) / len(results)
    xs = [round(_LEFT + width * (index + 0.5), 1) for index in range(len(results))]
    parts: list[str] = []
    top = 0
    for panel in _panels(results):
        points = [
            (x, value, _colour(result))
            for x, value, result in zip(xs, panel.values, results, strict=True)
            if value is not None and isfinite(value)
        ]
        if points:
            parts += _draw_panel(panel, points, top)
            top += _PANEL_HEIGHT
    parts.append(_text(_LEFT, top + 14, "Status", "start"))
    for x, result in zip(xs, results, strict=True):
        parts += [_status_mark(result, x, top + 32), _text(x, top + 58, f"{result.date:%m-%d}")]
    height = top + _STATUS_HEIGHT
    frame = f'viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" height="{height}" role="img"'
    text = f'font-family="sans-serif" font-size="11" fill="{_INK}" aria-label="The recent nights"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {text}>{"".join(parts)}</svg>'


def _panels(results: Sequence[SmokeResult]) -> Iterator[_Panel]:
    metrics = ", ".join(dict.fromkeys(result.metric for result in results if result.metric))
    yield _Panel(
        "Score" if metrics in ("", "score") else f"Score ({metrics})",
        [result.score for result in results],
        lambda tick: format_score(tick, results),
        starts_at_zero=False,
    )
    is_long = any((result.seconds or 0) >= 120 for result in results)
    unit, length = ("min", 60) if is_long else ("s", 1)
    durations = [result.seconds and result.seconds / length for result in results]
    yield _Panel("Duration", durations, lambda tick: f"{tick:g} {unit}")
    yield _Panel("Cost", [result.cost for result in results], dollars)


def _draw_panel(panel: _Panel, points: list[tuple[float, float, str]], top: int) -> Iterator[str]:
    axis = Axis([*(value for _, value, _ in points), *([0] if panel.starts_at_zero else [])])

    def y(value: float) -> float:
        return round(top + _TITLE_HEIGHT + _PLOT_HEIGHT * (1 - axis.at(value) / 100), 1)

    yield _text(_LEFT, top + 14, panel.title, "start")
    for tick in axis.ticks:
        yield f'<path d="M{_LEFT} {y(tick)}H{_RIGHT}" stroke="{_INK}" opacity=".25"/>'
        yield _text(_LEFT - 8, y(tick) + 4, panel.format_tick(tick), "end")
    line = "L".join(f"{x} {y(value)}" for x, value, _ in points)
    yield f'<path d="M{line}" fill="none" stroke="{_LINE}" stroke-width="2"/>'
    for x, value, colour in points:
        yield f'<circle cx="{x}" cy="{y(value)}" r="4" fill="{colour}"/>'


def _status_mark(result: SmokeResult, x: float, y: float) -> str:
    """Return a tick, a cross or a dash, so that the status does not rest on colour alone."""
    colour = _colour(result)
    shapes = {_PASSED: "m-6 0l4 5l8-10", _FAILED: "m-5-5l10 10m0-10l-10 10", _INK: "m-5 0h10"}
    stroke = f'fill="none" stroke="{colour}" stroke-width="2.5" stroke-linecap="round"'
    return f'<path d="M{x} {y}{shapes[colour]}" {stroke}/>'


def _colour(result: SmokeResult) -> str:
    if result.status in (None, "cancelled", "interrupted"):
        return _INK
    return _PASSED if result.has_passed else _FAILED


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y:g}" text-anchor="{anchor}">{escape(text)}</text>'
