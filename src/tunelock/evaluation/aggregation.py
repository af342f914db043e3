"""Turns scores into a verdict: those of held-out rows, or those that a program reports."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

from tunelock.errors import InputError, suggest
from tunelock.evaluation.comparison import Paired, Scores
from tunelock.evaluation.metrics import LIKELIHOOD, LOSS, TOOL_CALL
from tunelock.evaluation.scores import Answer, Scored
from tunelock.evaluation.statistics import Clusters, score_interval
from tunelock.evaluation.tool_use import count_tool_use
from tunelock.evaluation.verdict import Verdict
from tunelock.spec.evaluate import MAIN

Reported = float | list[float]


def compute_verdict(
    metric: str, rows: Sequence[Scored], lower_is_better: bool = False, sweep_size: int = 1
) -> Verdict:
    """Return the verdict on these rows: two models compared row by row, or one model alone.

    `sweep_size` is the number of runs from which this one may be picked as the best.
    """
    kept = [row for row in rows if row.counts]
    clusters = Clusters(row.cluster for row in kept)
    after = [row.candidate for row in kept]
    before = [row.baseline for row in kept if row.baseline]
    old, new = (
        Scores.of([a.score for a in answers], [a.bounds for a in answers])
        for answers in (before, after)
    )
    is_share = metric != LOSS and all(0 <= score <= 1 for score in (*old.given, *new.given))
    found: dict[str, Any] = {}
    for prefix, answers in (("", after), ("baseline_", before)):
        if answers and answers[0].text is not None and metric not in LIKELIHOOD:
            counts = _count_answers(answers, is_share, lower_is_better)
            found |= {prefix + kind: count for kind, count in counts.items()}
        if answers and metric == TOOL_CALL:
            found[f"{prefix}tool_use"] = count_tool_use(kept, answers)
    if before:
        paired = Paired(metric, old, new, lower_is_better, clusters, sweep_size)
        found |= {
            "baseline": fmean(old.given),
            "baseline_bounds": old.bounds,
            "gain": paired.gain,
            "interval": paired.interval,
            "interval_as_scored": paired.interval_as_scored,
            "p_value": paired.p_value,
            "won": paired.won,
            "lost": paired.lost,
        }
    return Verdict(
        metric=metric,
        n=len(kept),
        clusters=len(clusters) if len(clusters) < len(kept) else None,
        candidate=fmean(new.given),
        candidate_interval=score_interval(new.given, clusters),
        candidate_bounds=new.bounds,
        sweep_size=sweep_size,
        sweep_margin=_sweep_margin(new, clusters, sweep_size),
        overlapping=sum(row.overlaps for row in rows),
        repeated=sum(row.repeats and not row.overlaps for row in rows),
        is_share=is_share,
        lower_is_better=lower_is_better,
        measures_style=metric == LOSS and any(row.prompt for row in kept),
        **found,
    )


def _count_answers(
    answers: Sequence[Answer], is_share: bool, lower_is_better: bool
) -> dict[str, int]:
    """Count the answers by kind. One that has earned credit is counted by its score alone."""

    def kind_of(answer: Answer) -> str:
        credit = 1 - answer.score if lower_is_better else answer.score
        if is_share and credit:
            return "right" if credit == 1 else "partly_right"
        is_cut = answer.capped and answer.bounds
        return "cut" if is_cut else "unparsed" if answer.unparsed else "wrong"

    found = Counter(map(kind_of, answers))
    kinds = ["unparsed", "cut", *(["right", "partly_right", "wrong"] if is_share else [])]
    return {kind: found[kind] for kind in kinds} | {"capped": sum(a.capped for a in answers)}


def _sweep_margin(scores: Scores, clusters: Clusters, sweep_size: int) -> tuple[float, float]:
    """Return by how much a score must clear a lower limit, and an upper one.

    A single run whose true score is at the limit clears it half of the time. With this margin,
    all the runs of a sweep together do so no more often.
    """
    if sweep_size == 1:
        return 0, 0
    worst = score_interval(scores.lowest, clusters, 1 / sweep_size)
    best = score_interval(scores.highest, clusters, 1 / sweep_size)
    if worst is None or best is None:
        return 0, 0
    return fmean(scores.lowest) - worst[0], best[1] - fmean(scores.highest)


def reported_score(metric: str, metrics: Mapping[str, Any], who: str = "the program") -> Reported:
    """Return the score that a program reported: a number, or a list with one for each item."""
    dotted = re.sub(r"\[(-?\d+)\]", r".\1", metric)
    indices = {int(part) for part in dotted.split(".") if re.fullmatch(r"-?\d+", part)}
    numbers = dict(_numbers(metrics, "", indices))
    for name in (metric, dotted):
        if name in numbers:
            return numbers[name]
    # A list of objects is no metric, so its last item is suggested.
    known = numbers.keys() | dict(_numbers(metrics, "", {-1})).keys()
    hint = suggest(metric, known) or "Have it write metrics.json to TUNELOCK_OUTPUT_DIR."
    raise InputError(f"evaluate.metric: {who} reported no number '{metric}'.", hint)


def _numbers(
    metrics: Mapping[str, Any], prefix: str, indices: set[int]
) -> Iterator[tuple[str, Reported]]:
    """Yield each number or list of numbers by its dotted name. Numbers written as text count.

    Of a list, the items at `indices` are also yielded by themselves.
    """
    for name, value in metrics.items():
        if isinstance(value, list):
            items = {str(i): value[i] for i in indices if -len(value) <= i < len(value)}
            yield from _numbers(items, f"{prefix}{name}.", indices)
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}.", indices)
        elif not isinstance(value, bool):
            with suppress(TypeError, ValueError, OverflowError):
                each = [float(item) for item in (value if isinstance(value, list) else [value])]
                if each and all(map(math.isfinite, each)):
                    yield f"{prefix}{name}", each if isinstance(value, list) else each[0]


def verdict_from_totals(
    metric: str, candidate: Reported, baseline: Reported | None, lower_is_better: bool
) -> Verdict:
    """Return the verdict on single numbers, which have no interval."""
    new, old = (fmean(v) if isinstance(v, list) else v for v in (candidate, baseline))
    gain = None if old is None or new is None else old - new if lower_is_better else new - old
    return Verdict(
        metric=metric, candidate=new, baseline=old, gain=gain, lower_is_better=lower_is_better
    )


def combine_verdicts(verdicts: Sequence[Verdict]) -> Verdict:
    """Return the first suite's verdict, which passes only if the others do."""
    first, *others = verdicts
    reasons = [
        reason if verdict.suite == MAIN else f"{verdict.suite}: {reason}"
        for verdict in verdicts
        for reason in verdict.reasons
    ]
    passed, suites = all(v.passed for v in verdicts), {v.suite: v for v in others}
    return first.model_copy(update={"passed": passed, "reasons": reasons, "suites": suites})
