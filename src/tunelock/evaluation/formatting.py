"""Formats a verdict as lines of text."""

from collections.abc import Iterator

from tunelock.evaluation.classification import Classification, LabelScore
from tunelock.evaluation.metrics import JUDGE, REWARD_ACCURACY
from tunelock.evaluation.verdict import Verdict
from tunelock.words import counted, printable

STYLE_NOTE = (
    "A loss on conversations shows only closeness to the references' style, and not whether the "
    "answers are right."
)


def verdict_lines(verdict: Verdict) -> Iterator[str]:
    """Yield each suite's lines, and then the outcome of the gates."""
    for suite in verdict.all_suites:
        lines = list(_suite_lines(suite))
        yield from (
            [f"Suite {suite.suite}:", *(f"  {n}" for n in lines)] if verdict.suites else lines
        )
    if gate := verdict.overall_gate:
        yield f"Gate: {gate}" + "".join(f"; {reason}" for reason in verdict.reasons)


def _suite_lines(verdict: Verdict) -> Iterator[str]:
    scores = [
        verdict.format_score(s) for s in (verdict.baseline, verdict.candidate) if s is not None
    ]
    rows = f" on {counted(verdict.n, f'held-out {verdict.unit}')}" if verdict.n else ""
    if verdict.is_untrusted:
        yield f"{verdict.metric}{rows}: {verdict.outcome}"
        yield from verdict_notes(verdict)
        return
    remark = verdict.outcome if verdict.baseline is not None else _score_interval(verdict)
    yield f"{verdict.metric}{rows}: {' -> '.join(scores)}" + (f" ({remark})" if remark else "")
    if verdict.against not in (None, "the base model"):
        yield f"Baseline: {verdict.against}"
    if verdict.interval:
        name, won, lost = gain_words(verdict)
        counts = f"{verdict.won} {won}, {verdict.lost} {lost}"
        yield f"{name}: {_gain(verdict)}; {counts}, p {_format_p_value(verdict.p_value or 0)}"
    if verdict.few_shot:
        yield format_few_shot(verdict.few_shot)
    yield from _label_lines(verdict)
    yield from tool_lines(verdict)
    for who, capped, unparsed in (
        ("Baseline answers", verdict.baseline_capped, verdict.baseline_unparsed),
        ("Answers", verdict.capped, verdict.unparsed),
    ):
        faults = [f"{capped:,} hit 'max_new_tokens'"] if capped else []
        # The lines on labels and on tools have counted these already.
        if unparsed and not (verdict.classification or verdict.tool_use):
            faults.append(f"{unparsed:,} could not be read by the metric")
        if faults:
            yield f"{who}: {', '.join(faults)}"
    if verdict.overlapping:
        overlapping = counted(verdict.overlapping, verdict.unit)
        yield f"Left out: {overlapping} that the training data holds too"
    if verdict.repeated:
        repeats = counted(verdict.repeated, "repeat")
        yield f"Left out: {repeats} of an earlier held-out {verdict.unit}"
    yield from verdict_notes(verdict)
    if verdict.measures_style:
        yield "Read the sample answers in the report, or set evaluate.metric to score the answers."
    is_cut = verdict.capped or verdict.baseline_capped
    if verdict.interval_as_scored and is_cut and not verdict.direction:
        yield "Raise evaluate.max_new_tokens to let the cut answers finish."


def gain_words(verdict: Verdict) -> tuple[str, str, str]:
    """Return what to call the gain, the rows that gained, and the rows that dropped."""
    if verdict.measures_style:
        return "Drop in loss", "closer", "further"
    return "Gain", "won", "lost"


def format_few_shot(few_shot: Verdict) -> str:
    """Return the comparison with the base model after examples, as one line."""
    scores = " -> ".join(map(few_shot.format_score, (few_shot.baseline or 0, few_shot.candidate)))
    gain = f" ({few_shot.outcome}; {_gain(few_shot)})" if few_shot.interval else ""
    return f"Against {few_shot.against}: {scores}{gain}"


def verdict_notes(verdict: Verdict) -> Iterator[str]:
    """Yield the sentences that say how to read one suite's numbers. They hold no user's text."""
    if verdict.measures_style:
        yield STYLE_NOTE
    if verdict.metric == JUDGE and verdict.interval:
        yield (
            f"The win rate is {verdict.format_score(verdict.candidate)} "
            f"({_score_interval(verdict)}), with a tie as half a win."
        )
    yield from verdict.judge.notes(verdict.direction) if verdict.judge else ()
    if verdict.measures_agreement:
        yield (
            "The references are the teacher's own answers, so this measures agreement with the "
            "teacher, and not whether either is right."
        )
    yield from verdict.endpoint.notes() if verdict.endpoint else ()
    if verdict.metric == REWARD_ACCURACY:
        yield (
            "This is the share of rows on which the model has moved towards the better answer, "
            "measured from the base model as its reference. That model itself scores 50%."
        )
    if verdict.clusters:
        yield (
            f"The {counted(verdict.n or 0, verdict.unit)} form "
            f"{counted(verdict.clusters, 'cluster')}, since some share a prompt or a conversation. "
            "The interval allows for that."
        )
    for whose, bounds in (
        ("the baseline's", verdict.baseline_bounds),
        ("this model's", verdict.candidate_bounds),
    ):
        if bounds:
            low, high = map(verdict.format_score, bounds)
            allowed = " The gain's interval allows for that." if verdict.interval else ""
            ended = (
                "every answer whole and scored"
                if verdict.judge or verdict.has_failed_calls
                else "its cut answers finished"
            )
            yield f"With {ended}, {whose} score could be {low} to {high}.{allowed}"
    if verdict.precision and verdict.precision == verdict.baseline_precision:
        yield f"Precision: {verdict.precision} for both models."
    elif verdict.precision:
        other = (
            verdict.baseline_precision and f", and {verdict.baseline_precision} for the baseline"
        )
        yield f"Precision: {verdict.precision} for this model{other or ''}."
    if verdict.sweep_size > 1:
        yield f"The verdict is corrected for the {verdict.sweep_size:,} runs of its sweep."


def weakest_first(classification: Classification) -> list[LabelScore]:
    """Return the labels by rising recall. Those that no held-out row has come last."""
    return sorted(classification.labels, key=lambda each: (not each.rows, each.recall, -each.rows))


def _gain(verdict: Verdict) -> str:
    gain, low, high = map(verdict.format_gain, (verdict.gain or 0, *(verdict.interval or ())))
    return f"{gain}{' points' * verdict.is_share}, 95% interval {low} to {high}"


def _score_interval(verdict: Verdict) -> str:
    interval = verdict.candidate_interval
    return f"95% interval {' to '.join(map(verdict.format_score, interval))}" if interval else ""


def _label_lines(verdict: Verdict) -> Iterator[str]:
    if (after := verdict.classification) is None:
        return
    before = verdict.baseline_classification
    accuracy = ", ".join(
        filter(None, [verdict.format_score(verdict.candidate), _score_interval(verdict)])
    )
    macro_f1 = " -> ".join(f"{each.macro_f1:.1%}" for each in (before, after) if each)
    yield f"Accuracy: {accuracy}; macro-F1 {macro_f1}"
    weakest = weakest_first(after)[0]
    if weakest.right < weakest.rows:
        yield (
            f"Weakest label: '{printable(weakest.label)}', with {weakest.right:,} of "
            f"{weakest.rows:,} right (recall {weakest.recall:.1%})"
        )
    if after.invented or (before and before.invented):
        theirs = f" (baseline {before.invented:,})" if before else ""
        yield f"Invented labels: {counted(after.invented, 'answer')}{theirs}, scored as wrong"


def tool_lines(verdict: Verdict) -> Iterator[str]:
    """Yield how the turns that should call a tool went, and how the others did."""
    if (after := verdict.tool_use) is None:
        return
    before = verdict.baseline_tool_use
    for kind, counts, theirs in (
        ("Should call a tool", after.should_call, before and before.should_call),
        ("Should not call", after.should_not_call, before and before.should_not_call),
    ):
        if not (total := sum(counts.values())):
            yield f"{kind}: no held-out turn, so this was not measured"
            continue
        parts = [f"{counts['right']:,} of {counted(total, 'turn')} right"]
        parts[0] += f" (baseline {theirs['right']:,})" if theirs else ""
        parts += [f"{count:,} {how}" for how, count in counts.items() if count and how != "right"]
        yield f"{kind}: {', '.join(parts)}"


def _format_p_value(p_value: float) -> str:
    if p_value < 0.001:
        return "< 0.001"
    # Rounded up to 0.050, it would seem to contradict "better".
    return "< 0.05" if 0.0495 <= p_value < 0.05 else f"= {p_value:.3f}"
