"""Expands a sweep's axes, `KEY=A,B,C` or `KEY=LOW..HIGH`, into the overrides of each run."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from tunelock.errors import InputError
from tunelock.hashing import digest_value
from tunelock.runs.keys import UNKEYED_SECTIONS
from tunelock.runs.options import to_json
from tunelock.spec.stages import STAGE_PREFIX

MOST_POINTS = 1000

Axes = Sequence[str] | Mapping[str, Any]
Point = tuple[str, ...]
"""What `--set` takes, once for each axis."""

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"(log:)?({_NUMBER})\.\.({_NUMBER})")
_PIECE = re.compile(r""""(?:\\.|[^"\\])*"|(?<![^,\[{:\s])'[^']*'|.""", re.DOTALL)
_MOST_DRAWS = 50 * MOST_POINTS


@dataclass(frozen=True)
class _Axis:
    key: str
    values: list[str]
    span: re.Match[str] | None

    def draw(self, seed: int, index: int) -> str:
        """Return this axis's value in the draw `index`.

        It comes from a hash, so that a larger sample begins with any smaller one.
        """
        share = int(digest_value([seed, self.key, index])[:13], 16) / 16**13
        if self.span is None:
            return self.values[int(share * len(self.values))]
        is_whole = all(re.fullmatch(r"[-+]?\d+", end) for end in self.span.groups()[1:])
        low, high = float(self.span[2]), float(self.span[3]) + is_whole
        value = low * (high / low) ** share if self.span[1] else low + (high - low) * share
        if is_whole:
            return str(math.floor(value))
        # 0.9996 must not become 1.
        rounded = (float(f"{value:.{digits}g}") for digits in range(3, 18))
        return repr(next((number for number in rounded if low <= number <= high), low))


def format_axes(axes: Axes) -> list[str]:
    """Turn a Python caller's mapping, of lists or of ranges as text, into the command's form."""
    if not isinstance(axes, Mapping):
        return [axes] if isinstance(axes, str) else list(axes)
    return [
        f"{key}={','.join(map(to_json, values)) if isinstance(values, list | tuple) else values}"
        for key, values in axes.items()
    ]


def points_of(axes: Sequence[str], samples: int | None, seed: int) -> list[Point]:
    """Return the whole grid, or `samples` distinct random points."""
    parsed = [_axis(text) for text in axes]
    keys = [axis.key for axis in parsed]
    if not keys:
        raise InputError(
            "The sweep has no axes.", "Say what to vary, like train.args.learning_rate=1e-4,3e-4."
        )
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise InputError(f"{twice[0]} is given twice.", "Put its values together, with commas.")
    spans = [axis.key for axis in parsed if axis.span]
    size = math.inf if spans else math.prod(len(axis.values) for axis in parsed)
    if samples is None and spans:
        raise InputError(f"{spans[0]} is a range, so there is no grid.", "Add --samples N.")
    if samples is not None and samples < 1:
        raise InputError(f"--samples is {samples}.", "Give 1 or more.")
    if (wanted := min(samples or size, size)) > MOST_POINTS:
        raise InputError(
            f"The sweep has {wanted:,} runs, and the limit is {MOST_POINTS:,}.",
            "Give fewer values, or draw some with --samples N.",
        )
    if samples is None or samples >= size:
        rows: Iterable[tuple[str, ...]] = product(*(axis.values for axis in parsed))
    else:
        rows = drawn = list(islice(_distinct_draws(parsed, seed), samples))
        if len(drawn) < samples:
            raise InputError(
                f"There are only {len(drawn)} settings to draw, not {samples}.",
                "A range with whole ends gives whole numbers: write 0.0..1.0 for fractions, or "
                "lower --samples.",
            )
    return [tuple(f"{key}={value}" for key, value in zip(keys, row, strict=True)) for row in rows]


def _distinct_draws(axes: list[_Axis], seed: int) -> Iterator[tuple[str, ...]]:
    seen = set()
    for index in range(_MOST_DRAWS):
        if (row := tuple(axis.draw(seed, index) for axis in axes)) not in seen:
            seen.add(row)
            yield row


def _axis(text: str) -> _Axis:
    key, equals, given = (part.strip() for part in text.partition("="))
    values = list(dict.fromkeys(value.strip() for value in _split(given)))
    if not (key and equals) or "" in values:
        raise InputError(f"{text!r} is not KEY=VALUES.", "Write it like train.lora.r=8,16,32.")
    if STAGE_PREFIX.sub("", key).partition(".")[0] in ("name", *UNKEYED_SECTIONS):
        raise InputError(
            f"{key} does not change the training, so it cannot be swept.", "Use --set."
        )
    span = _RANGE.fullmatch(given)
    if span and (float(span[2]) >= float(span[3]) or (span[1] and float(span[2]) <= 0)):
        raise InputError(
            f"{key}: {given} is no range.", "Write LOW..HIGH, with LOW above 0 for log:."
        )
    return _Axis(key, values, span)


def _split(text: str) -> Iterator[str]:
    """Split at the commas that stand outside brackets and quotes."""
    depth, value = 0, ""
    for piece in _PIECE.findall(text):
        depth += (piece in ("[", "{")) - (piece in ("]", "}"))
        if piece == "," and depth <= 0:
            yield value
            value = ""
        else:
            value += piece
    yield value
