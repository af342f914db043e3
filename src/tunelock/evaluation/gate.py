"""Applies a gate to a verdict, and says why it did not pass."""

import math
from collections.abc import Iterator

from tunelock.evaluation.verdict import Outcome, Verdict
from tunelock.spec.evaluate import Gate
from tunelock.words import counted

_MORE_TOKENS = "Raise evaluate.max_new_tokens or set evaluate.stop, which trains nothing again"


def apply_gate(verdict: Verdict, gate: Gate | None) -> Verdict:
    """Return the verdict with the gate's outcome. A gain or a drop is checked by its interval."""
    if gate is None:
        return verdict
    misses = [*_score_misses(verdict, gate), *_gain_misses(verdict, gate)]
    misses = misses or list(_untested_drop(verdict, gate))
    if verdict.judge and verdict.is_untrusted:
        misses = [("inconclusive", verdict.judge.failure)]
    failed = [reason for outcome, reason in misses if outcome == "failed"]
    unclear = [reason for outcome, reason in misses if outcome == "inconclusive"]
    outcome = "failed" if failed else "inconclusive" if unclear else "passed"
    changes = {"passed": outcome == "passed", "gate": outcome, "reasons": failed + unclear}
    return verdict.model_copy(update=changes)


def _score_misses(verdict: Verdict, gate: Gate) -> Iterator[tuple[Outcome, str]]:
    score = verdict.candidate
    low, high = verdict.candidate_bounds or (score, score)
    for name, limit, sign, worst, best, margin in (
        ("min_score", gate.min_score, 1, low, high, verdict.sweep_margin[0]),
        ("max_score", gate.max_score, -1, high, low, verdict.sweep_margin[1]),
    ):
        if limit is None:
            continue
        if sign * (best - limit) < 0:
            side = "below" if sign > 0 else "above"
            yield "failed", f"the score {score:.4g} is {side} {name} {limit:g}"
        elif sign * (worst - limit) < 0 and verdict.judge and _has_unscored(verdict):
            where = f"the score lies between {low:.4g} and {high:.4g}, around {name} {limit:g}"
            yield "inconclusive", _unscored(verdict, where)
        elif sign * (worst - limit) < 0:
            yield (
                "inconclusive",
                f"{counted(verdict.capped or 0, 'answer')} hit the token limit, so the score lies "
                f"between {low:.4g} and {high:.4g}, around {name} {limit:g}. {_MORE_TOKENS}",
            )
        elif sign * (worst - limit) < margin:
            yield (
                "inconclusive",
                f"the score {score:.4g} meets {name} {limit:g}, but as one of a sweep's "
                f"{verdict.sweep_size:,} runs it must do so by {margin:.2g}, since one of them may "
                "be lucky. More held-out rows make that margin smaller",
            )


def _gain_misses(verdict: Verdict, gate: Gate) -> Iterator[tuple[Outcome, str]]:
    for name, limit, sign in (("min_gain", gate.min_gain, 1), ("max_drop", gate.max_drop, -1)):
        if limit is None:
            continue
        if verdict.interval is None:
            lacking = "a score for each of several items"
            lacking = "rows with different prompts" if verdict.clusters else lacking
            lacking = "a baseline" if verdict.gain is None else lacking
            yield "inconclusive", f"{name} is decided by an interval, which needs {lacking}"
            continue
        least = sign * limit
        unit = " points" if verdict.is_share else ""
        needed = f"{name} {limit:g}" + (f" ({verdict.format_gain(least)}{unit})" if unit else "")
        low, high = verdict.interval
        # A gain of exactly 0 is no drop, but it is not the "better" that `min_gain: 0` asks for.
        if low > least or (low == least and name == "max_drop"):
            continue
        if high <= least:
            most = verdict.format_gain(high)
            yield "failed", f"the gain is at most {most}{unit}, which misses {needed}"
        else:
            between = f"between {verdict.format_gain(low)} and {verdict.format_gain(high)}{unit}"
            where = f"the gain lies {between}, around {needed}"
            yield "inconclusive", _why_inconclusive(verdict, least, where)


def _untested_drop(verdict: Verdict, gate: Gate) -> Iterator[tuple[Outcome, str]]:
    """Yield a miss if the baseline scores so little that even the worst model meets `max_drop`."""
    if gate.max_drop is None or verdict.baseline is None or not verdict.is_share:
        return
    largest_drop = 1 - verdict.baseline if verdict.lower_is_better else verdict.baseline
    if largest_drop <= gate.max_drop and verdict.direction <= 0:
        yield (
            "inconclusive",
            f"the baseline scores {verdict.format_score(verdict.baseline)}, so no model could drop "
            f"by more than max_drop {gate.max_drop:g}. Give the baseline examples with "
            "baseline.shots, or choose a metric that reads its answers",
        )


def _has_unscored(verdict: Verdict) -> bool:
    return verdict.has_failed_calls or verdict.has_unreadable_judgements


def _unscored(verdict: Verdict, where: str) -> str:
    """Say which endpoint has left some rows without a score."""
    if verdict.endpoint and verdict.endpoint.failed:
        return f"the baseline's server failed on {counted(verdict.endpoint.failed)}, so {where}"
    assert verdict.judge
    return (
        f"the judgement of {counted(verdict.judge.unreadable)} could not be read, so {where}. "
        "Raise the args.max_tokens of the judge's endpoint, or choose a stronger judge"
    )


def _why_inconclusive(verdict: Verdict, limit: float, where: str) -> str:
    """Say whether cut answers or too few rows leave a limit inside the interval, and what helps."""
    assert verdict.interval
    low, high = verdict.interval_as_scored or verdict.interval
    if _has_unscored(verdict) and not low <= limit <= high:
        return _unscored(verdict, where)
    cut = [
        f"{capped or 0:,} of {whose}"
        for whose, capped, bounds in (
            ("the baseline's", verdict.baseline_capped, verdict.baseline_bounds),
            ("the tuned model's", verdict.capped, verdict.candidate_bounds),
        )
        if bounds and capped
    ]
    were_cut = f"{' and '.join(cut)} answers hit the token limit"
    if not low <= limit <= high:
        return f"{were_cut}, and could change the outcome: {where}. {_MORE_TOKENS}"
    rows = counted(verdict.n or 0, verdict.unit)
    rows += f" in {counted(verdict.clusters, 'cluster')}" if verdict.clusters else ""
    sweep = f" in a sweep of {verdict.sweep_size:,} runs" if verdict.sweep_size > 1 else ""
    reason = (
        f"{rows} are too few to tell{sweep}: {where}. {_rows_needed(verdict, limit, low, high)}"
    )
    return f"{reason}. Also, {were_cut}, which widens that range. {_MORE_TOKENS}" if cut else reason


def _rows_needed(verdict: Verdict, limit: float, low: float, high: float) -> str:
    """Estimate how many rows would decide: an interval narrows with the root of their number."""
    assert verdict.n and verdict.gain is not None
    if abs(verdict.gain - limit) <= 1e-9:
        return f"At this very gain, no number of {verdict.unit}s would tell"
    passes = verdict.gain > limit
    reach = verdict.gain - (low if passes else high)
    rows = verdict.n * (reach / (verdict.gain - limit)) ** 2
    step = 10 ** max(int(math.log10(rows)) - 1, 0)
    enough = counted(math.ceil(rows / step) * step, verdict.unit)
    enough += " with new prompts" if verdict.clusters else ""
    return f"At this gain, roughly {enough} would {'pass' if passes else 'fail'} it"
