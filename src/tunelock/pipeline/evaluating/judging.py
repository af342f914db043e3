"""Asks an LLM judge about answers, once it has passed the control pairs."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from statistics import fmean

from tunelock.endpoints import judge as prompts
from tunelock.endpoints.client import Reply
from tunelock.endpoints.judge import CONTROLS, Control, Question, with_calls
from tunelock.evaluation.items import Item
from tunelock.evaluation.judgement import ControlResult, Judgement
from tunelock.evaluation.scores import Answer, Scored
from tunelock.pipeline.endpoint_calls import Endpoints
from tunelock.spec.endpoints import Judge
from tunelock.store.records import Record

_Pair = tuple[Question, str, str]
_SHARES = {("A", "B"): 1.0, ("B", "A"): 0.0}
"""The first answer's share, by the winner with it first and with it second. All else is a tie."""


def question_of(item: Item) -> Question:
    return Question(item.prompt, with_calls(item.reference, item.calls) or None)


class Judging:
    """One judge. With `grades`, it scores each answer alone, as GRPO's reward has it do."""

    def __init__(self, endpoints: Endpoints, judge: Judge, *, grades: bool) -> None:
        self._endpoints = endpoints
        self.judge = judge
        self._grades = grades
        self.failed = 0
        """How many of its calls have got a server's error."""

    def requests(self, question: Question, one: str, other: str) -> list[Record]:
        """Return the two requests about a pair: both orders, or one for each answer."""
        rubric = self.judge.rubric
        if self._grades:
            return [prompts.grading_request(rubric, question, answer) for answer in (one, other)]
        orders = (one, other), (other, one)
        return [prompts.comparison_request(rubric, question, *order) for order in orders]

    def control_requests(self, items: Sequence[Item]) -> list[Record]:
        """Return the requests that `check` makes."""
        return [r for c in _control_pairs(items) for r in self.requests(c.question, c.good, c.bad)]

    def check(self, items: Sequence[Item]) -> Judgement:
        """Give the judge the control pairs of these rows, and return whether it can be trusted."""
        controls = _control_pairs(items)
        replies = self._ask("controls", [(c.question, c.good, c.bad) for c in controls])
        found = Counter(zip((c.kind for c in controls), map(self._share, replies), strict=True))
        results = [
            ControlResult(
                kind=kind,
                against=against,
                pairs=sum(control.kind == kind for control in controls),
                right=found[kind, 1],
                wrong=found[kind, 0],
                unreadable=found[kind, None],
            )
            for kind, against in CONTROLS.items()
        ]
        return Judgement(
            endpoint=self.judge.endpoint,
            model=self._endpoints.spec.endpoints[self.judge.endpoint].model,
            controls=results,
            trusted=all(result.is_passed for result in results),
        )

    def compare(
        self, rows: list[Scored], items: Sequence[Item], checked: Judgement, failed: Container[int]
    ) -> Judgement:
        """Score each row in place: 1 for the better answer, and one half each for a tie.

        `failed` has the positions of the rows for which the baseline has no answer to judge.
        """
        texts = [(_text(row.candidate), _text(row.baseline)) for row in rows]
        kept = [index for index, row in enumerate(rows) if row.counts]
        answered = [index for index in kept if index not in failed]
        asked = [index for index in answered if texts[index][0].strip() != texts[index][1].strip()]
        replies = self._ask("judge", [(question_of(items[i]), *texts[i]) for i in asked])
        by_row = dict(zip(asked, replies, strict=True))
        for index, row in enumerate(rows):
            pair = by_row.get(index, ())
            share = self._share(pair) if pair else None if index in failed else 0.5
            rows[index] = _with_share(row, share, pair)
        winners = [tuple(map(prompts.read_winner, pair)) for pair in replies]
        consistent = {*_SHARES, ("tie", "tie")}
        counts = {
            "compared": len(asked),
            "order_mattered": sum(None not in pair and pair not in consistent for pair in winners),
            "unreadable": sum(None in pair for pair in winners),
            "characters": fmean(len(texts[index][0]) for index in kept),
            "baseline_characters": fmean(len(texts[index][1]) for index in kept),
        }
        return checked.model_copy(update=counts)

    def grade(self, items: Sequence[Item], answers: Sequence[Record]) -> list[Reply]:
        """Return the judge's reply on each of one model's generated answers."""
        requests = [
            prompts.grading_request(
                self.judge.rubric,
                question_of(item),
                with_calls(answer["text"], answer.get("tool_calls") or []),
            )
            for item, answer in zip(items, answers, strict=True)
        ]
        return self._call("judge", requests)

    def _ask(self, purpose: str, pairs: Sequence[_Pair]) -> list[tuple[Reply, ...]]:
        requests = [request for pair in pairs for request in self.requests(*pair)]
        replies = self._call(purpose, requests)
        return list(zip(replies[::2], replies[1::2], strict=True))

    def _call(self, purpose: str, requests: Sequence[Record]) -> list[Reply]:
        replies = self._endpoints.ask(self.judge.endpoint, purpose, requests)
        self.failed += sum(reply.ending == "failed" for reply in replies)
        return replies

    def _share(self, replies: tuple[Reply, ...]) -> float | None:
        """Return 1 if a pair's first answer won, 0 if it lost, 0.5 for a tie, or else None."""
        if self._grades:
            one, other = map(prompts.read_grade, replies)
            if one is None or other is None:
                return None
            return 0.5 if one == other else float(one > other)
        first, second = map(prompts.read_winner, replies)
        return _SHARES.get((first, second), 0.5) if first and second else None


def _control_pairs(items: Sequence[Item]) -> list[Control]:
    return prompts.control_pairs([question_of(item) for item in items])


def _text(answer: Answer | None) -> str:
    assert answer is not None
    return with_calls(answer.text, answer.tool_calls)


def _with_share(row: Scored, share: float | None, replies: tuple[Reply, ...]) -> Scored:
    """Score a row. With an unreadable judgement or a cut answer, either side might have won."""
    assert row.baseline is not None
    is_open = share is None or row.candidate.capped or row.baseline.capped
    bounds, score = (0.0, 1.0) if is_open else None, 0.5 if share is None else share
    return replace(
        row,
        candidate=replace(row.candidate, score=score, bounds=bounds),
        baseline=replace(row.baseline, score=1 - score, bounds=bounds),
        judge_reasons=[reply.text for reply in replies],
    )
