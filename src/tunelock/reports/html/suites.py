"""Prepares each suite of a verdict for the HTML report: examples, confusions and the chart."""

import heapq
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from tunelock.errors import DamagedError
from tunelock.evaluation.formatting import format_few_shot, gain_words, verdict_notes, weakest_first
from tunelock.evaluation.metrics import JUDGE, LIKELIHOOD, LOSS
from tunelock.evaluation.scores import Scored
from tunelock.evaluation.verdict import Verdict
from tunelock.reports.charts import Axis
from tunelock.runs.verdicts import read_scores
from tunelock.store import Store
from tunelock.store.records import Record

_MOST_EXAMPLES = 6
_MOST_CONFUSIONS = 10


@dataclass
class Examples:
    """Keeps the few rows of a kind with the largest weight. Among equals, the earliest stay."""

    kind: str
    count: int = 0
    _kept: list[tuple[float, int, Scored]] = field(default_factory=list)

    def add(self, weight: float, number: int, row: Scored) -> None:
        self.count += 1
        push = heapq.heappush if len(self._kept) < _MOST_EXAMPLES else heapq.heappushpop
        push(self._kept, (weight, -number, row))

    @property
    def rows(self) -> list[tuple[int, Scored]]:
        """Return each with its number among the held-out rows."""
        return [(row.row or -number, row) for _, number, row in sorted(self._kept, reverse=True)]


class ShownSuite:
    """A suite's verdict, with all that the templates derive from it."""

    def __init__(self, store: Store, verdict: Verdict, gate: Record) -> None:
        self.verdict = verdict
        self.gate = gate
        self.notes = list(verdict_notes(verdict))
        self.gain_words = gain_words(verdict)
        self.few_shot = verdict.few_shot and format_few_shot(verdict.few_shot)
        self.labels = verdict.classification and weakest_first(verdict.classification)
        self.scores_generations = verdict.metric not in LIKELIHOOD
        """If not, the scores are of given answers, and the generated ones are only samples."""
        self.score_name = "loss" if verdict.metric == LOSS else "score"
        self.reason_titles = (
            ("with this model's answer as A", "with this model's answer as B")
            if verdict.metric == JUDGE
            else ("on this model's answer", "on the baseline's answer")
        )
        self.examples: list[Examples] | None = None
        """None if the store no longer has the rows."""
        with suppress(DamagedError):
            self.examples = _choose(read_scores(store, verdict), verdict)

    @property
    def tone(self) -> str:
        """The gain's colour. Closeness in style is neither good nor bad."""
        tones = {} if self.verdict.measures_style else {1: "good", -1: "bad"}
        return tones.get(self.verdict.direction, "plain")

    @property
    def limits(self) -> dict[str, float]:
        """Where the gate's limits lie on the axis of the gain."""
        signs = {"min_gain": 1, "max_drop": -1}
        return {name: sign * self.gate[name] for name, sign in signs.items() if name in self.gate}

    @property
    def axis(self) -> Axis:
        return Axis([0, *(self.verdict.interval or ()), *self.limits.values()])

    @property
    def confusions(self) -> list[tuple[str, str, int]]:
        """Return the commonest mistakes: the true label, the one that was named, and how often."""
        if (found := self.verdict.classification) is None:
            return []
        names = [each.label for each in found.labels]
        mistakes = (
            (true, named, count)
            for true, counts in zip(names, found.confusion, strict=True)
            for named, count in zip(names, counts[:-1], strict=True)
            if count and named != true
        )
        return heapq.nlargest(_MOST_CONFUSIONS, mistakes, key=lambda mistake: mistake[2])


def _choose(rows: Iterable[Scored], verdict: Verdict) -> list[Examples]:
    """Sort the rows into groups, such as better and worse, and keep each group's examples."""
    kinds = ("better", "worse", "alone")
    better, worse, alone = map(
        Examples, ("closer", "further", "furthest") if verdict.measures_style else kinds
    )
    samples, missed, tied = map(Examples, ("samples", "missed", "tied"))
    sign = -1 if verdict.lower_is_better else 1
    for number, row in enumerate(rows, 1):
        if verdict.metric in LIKELIHOOD and row.candidate.text is not None:
            samples.add(0, number, row)
        if not row.counts:
            continue
        score = row.candidate.score
        if row.baseline is None:
            alone.add(-sign * score, number, row)
        elif gain := sign * (score - row.baseline.score):
            (better if gain > 0 else worse).add(abs(gain), number, row)
        elif verdict.metric == JUDGE and row.judge_reasons:
            tied.add(0, number, row)
        elif verdict.is_share and score == (1 if verdict.lower_is_better else 0):
            missed.add(0, number, row)
    return [
        examples for examples in (samples, worse, better, missed, tied, alone) if examples.count
    ]
