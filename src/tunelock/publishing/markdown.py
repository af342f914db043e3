"""Writes a verdict, and a user's text, as Markdown that others will read."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tunelock.evaluation.formatting import format_few_shot, gain_words, verdict_notes
from tunelock.evaluation.verdict import Verdict
from tunelock.publishing.portable import anonymized
from tunelock.store.records import Record
from tunelock.words import counted, printable

_LONGEST_VALUE = 300


def verdict_table(verdict: Verdict, gates: dict[str, Record]) -> Iterator[str]:
    """Yield a table of the suites, and then the list of notes on them."""
    head = ("Suite", "Metric", "Rows", "Baseline", "This model", "Gain (95% interval)", "Gate")
    yield as_table(head, [_suite(suite, gates.get(suite.suite)) for suite in verdict.all_suites])
    notes = [note for suite in verdict.all_suites if (note := _notes(suite))]
    if any(suite.interval for suite in verdict.all_suites):
        notes.append("Gains are paired row by row. The gain of a percentage is in points.")
    yield "\n".join(f"- {note}" for note in notes)


def _suite(suite: Verdict, gate: Record | None) -> list[str]:
    gain = "-" if suite.gain is None else suite.format_gain(suite.gain)
    if suite.interval:
        low, high = map(suite.format_gain, suite.interval)
        gain += f" ({low} to {high}): {suite.outcome}"
    lower = " (lower is closer in style)" if suite.measures_style else " (lower is better)"
    rows = f"{suite.n or 0:,}" if suite.unit == "row" else counted(suite.n or 0, suite.unit)
    return [
        as_text(suite.suite),
        as_text(suite.metric) + (lower if suite.lower_is_better else ""),
        "-" if suite.n is None else rows,
        "-" if suite.baseline is None else suite.format_score(suite.baseline),
        "-" if suite.is_untrusted else f"**{suite.format_score(suite.candidate)}**",
        gain,
        ", ".join(as_code(f"{name}: {limit}") for name, limit in (gate or {}).items()) or "none",
    ]


def _notes(suite: Verdict) -> str:
    _, won, lost = gain_words(suite)
    counts = {
        f"{suite.unit}s {won}": suite.won,
        lost: suite.lost,
        "answers unparsed": suite.unparsed or None,
        "answers cut at the length limit": suite.capped or None,
        "of the baseline's answers cut": suite.baseline_capped or None,
        f"{suite.unit}s left out for overlapping the training data": suite.overlapping or None,
        f"{suite.unit}s left out as repeats": suite.repeated or None,
    }
    facts = [f"against {as_text(suite.against)}"] if suite.against else ["no baseline"]
    facts += [] if suite.n else ["the score is the program's own word"]
    facts += [f"{count:,} {what}" for what, count in counts.items() if count is not None]
    facts += [] if suite.p_value is None else [f"p = {suite.p_value:.2g}"]
    few_shot = [f"{format_few_shot(suite.few_shot)}."] if suite.few_shot else []
    opening = f"{as_text(suite.suite)}: {', '.join(facts)}."
    return " ".join([opening, *few_shot, *verdict_notes(suite)])


def as_table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def shortened(value: Any) -> str:
    value = anonymized(value)
    text = printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def as_text(value: Any) -> str:
    """Escape a user's text, so that Markdown finds no markup, link or formula in it."""
    markup = r"[^\w .,/+()-]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\."
    return re.sub(markup, lambda found: f"&#{ord(found[0])};", shortened(value))


def as_code(value: Any) -> str:
    """Format a value as a code span, or as escaped text if it could end the span or the cell."""
    text = shortened(value)
    return as_text(text) if re.search(r"[`|<$]", text) or not text.strip() else f"`{text}`"
