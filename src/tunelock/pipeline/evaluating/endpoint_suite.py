"""Evaluates a suite whose baseline or whose judge is an endpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from tunelock.endpoints.client import chat_request
from tunelock.endpoints.judge import read_grade
from tunelock.errors import InputError
from tunelock.evaluation.defaults import TokenLimits
from tunelock.evaluation.items import Item, item_of
from tunelock.evaluation.judgement import EndpointBaseline, Judgement
from tunelock.evaluation.metrics import JUDGE, REWARD
from tunelock.evaluation.scores import Answer, Scored
from tunelock.evaluation.suites import Suite
from tunelock.evaluation.verdict import Verdict
from tunelock.job.description import Job
from tunelock.pipeline.endpoint_calls import Endpoints
from tunelock.pipeline.evaluating.generated import GeneratedSuite
from tunelock.pipeline.evaluating.judging import Judging
from tunelock.pipeline.evaluating.staged import StagedSuite
from tunelock.runs.endpoints import endpoint_of, suite_judge
from tunelock.store.records import Record

JUDGED_TOKENS = 1024
"""The least default limit on an answer that is judged. Such rows often have no reference."""

_NO_COMPARISON = (
    *("baseline", "gain", "interval", "interval_as_scored", "p_value", "won", "lost"),
    *("candidate_interval", "candidate_bounds", "baseline_bounds"),
)


class EndpointSuite(GeneratedSuite):
    """A `GeneratedSuite` that calls endpoints from this machine, once the job has answered."""

    def __init__(self, endpoints: Endpoints, *suite: Any) -> None:
        super().__init__(*suite)
        self._endpoints = endpoints
        self._judging = judging_for(endpoints, self._suite, self._metric)
        self._judgement: Judgement | None = None
        self._usage: EndpointBaseline | None = None
        self._failed: set[int] = set()
        has_baseline = self._candidate.base or self._staged.baseline.name
        if self._metric == JUDGE and not has_baseline:
            raise InputError(
                f"{self._suite.key}.metric: the judge compares two models, and there is only one.",
                "Name a baseline, such as endpoint:NAME.",
            )

    def _options(self, training: Job) -> Record:
        options = super()._options(training)
        if self._metric != REWARD:
            return options
        # The judge's part is added here, so the job makes no call and needs no allowance.
        return {**options, "rewards": [r for r in options["rewards"] if r["name"] != JUDGE]}

    def _generation_options(self, default: TokenLimits) -> Record:
        if self._metric == JUDGE:
            default = replace(default, max_new_tokens=max(default.max_new_tokens, JUDGED_TOKENS))
        return super()._generation_options(default)

    def _score(self, given: Mapping[str, list[Record]]) -> list[Scored]:
        if name := self._suite.baseline.endpoint:
            given = {**given, "baseline": self._ask_baseline(name, given["candidate"])}
        if self._judging is None:
            return _with_open_baselines(super()._score(given), self._failed)
        self._judgement = checked = self._judging.check(self._items)
        if self._metric == REWARD:
            return self._with_judge_reward(self._judging, checked, given)
        rows = super()._score(given)
        if checked.trusted:
            self._judgement = self._judging.compare(rows, self._items, checked, self._failed)
        return rows

    def _compare(self, rows: list[Scored], sweep_size: int) -> Verdict:
        verdict = super()._compare(rows, sweep_size)
        changes: Record = {"endpoint": self._usage}
        if self._judging and self._judgement:
            changes["judge"] = self._judgement.model_copy(update={"failed": self._judging.failed})
        if self._metric == JUDGE:
            # No answer is right or wrong by itself, and the win rate is the gain on another scale.
            for side in ("", "baseline_"):
                changes |= {side + kind: None for kind in ("right", "partly_right", "wrong")}
                changes[f"{side}cut"] = getattr(verdict, f"{side}capped")
            if verdict.interval:
                changes["candidate_interval"] = tuple((1 + end) / 2 for end in verdict.interval)
        if self._judgement and not self._judgement.trusted:
            changes |= dict.fromkeys(_NO_COMPARISON)
        return verdict.model_copy(update=changes)

    def _ask_baseline(self, name: str, candidate: list[Record]) -> list[Record]:
        requests = baseline_requests(self._suite, self._staged, self._items)
        replies = self._endpoints.ask(name, "baseline", requests)
        self._failed = {index for index, reply in enumerate(replies) if reply.ending == "failed"}
        endpoint = endpoint_of(self._endpoints.spec, name)
        usage = [(r.input_tokens or 0, r.output_tokens or 0) for r in replies if r.input_tokens]
        read, written = map(fmean, zip(*usage, strict=True)) if usage else (0, 0)
        own = [answer["tokens"] for answer in candidate if "tokens" in answer]
        self._usage = EndpointBaseline(
            endpoint=name,
            model=endpoint.model,
            output_tokens=written if usage else None,
            candidate_output_tokens=fmean(own) if own else None,
            cost_per_1000=1000 * endpoint.cost(read, written) if usage and endpoint.price else None,
            refused=sum(reply.ending == "refused" for reply in replies),
            cut=sum(reply.ending == "cut" for reply in replies),
            failed=len(self._failed),
        )
        return [reply.as_generated(self._suite.settings.stop) for reply in replies]

    def _with_judge_reward(
        self, judging: Judging, checked: Judgement, given: Mapping[str, list[Record]]
    ) -> list[Scored]:
        """Add the judge's weighted grade to the other rewards, which the job has computed."""
        weight = next(r.weight for r in self._endpoints.spec.train.rewards if r.name == JUDGE)
        roles = [role for role in ("candidate", "baseline") if role in given]
        replies = [judging.grade(self._items, given[r]) for r in roles] if checked.trusted else []
        by_row = list(zip(*replies, strict=True)) or [()] * len(self._items)
        grades = [[read_grade(reply) for reply in row] for row in by_row]
        unreadable = sum(None in row for row in grades)
        self._judgement = checked.model_copy(update={"unreadable": unreadable})

        def total(answer: Record, side: int, row: list[float | None]) -> Record:
            reward = (answer.get("reward") or 0) + weight * _counted_grades(row)[side]
            return {**answer, "reward": reward}

        rows = super()._score(
            {
                role: [total(a, side, row) for a, row in zip(given[role], grades, strict=True)]
                for side, role in enumerate(roles)
            }
        )
        return [
            replace(_with_open_grades(row, found, weight), judge_reasons=[r.text for r in said])
            for row, found, said in zip(rows, grades, by_row, strict=True)
        ]


def _counted_grades(grades: list[float | None]) -> tuple[float, float]:
    """Return what the tuned model's and the baseline's grade count as. No unreadable one wins."""
    ours, theirs = (*grades, None, None)[:2]
    return ours or 0, (ours or 0) if theirs is None else theirs


def _with_open_grades(row: Scored, grades: list[float | None], weight: float) -> Scored:
    """Give each answer whose grade is unreadable the scores that any grade could have made."""

    def opened(answer: Answer, side: int) -> Answer:
        if not grades or grades[side] is not None:
            return answer
        others = answer.score - weight * _counted_grades(grades)[side]
        ends = [others, others + weight, *(answer.bounds or ())]
        return replace(answer, bounds=(min(ends), max(ends)), unparsed=True)

    baseline = row.baseline and opened(row.baseline, 1)
    return replace(row, candidate=opened(row.candidate, 0), baseline=baseline)


def _with_open_baselines(rows: list[Scored], failed: set[int]) -> list[Scored]:
    """Give the baseline the whole range of scores on the rows at these positions."""
    scores = [a.score for row in rows for a in (row.candidate, row.baseline) if a]
    bounds = min(0, *scores), max(1, *scores)
    return [
        replace(row, baseline=replace(row.baseline, bounds=bounds, unparsed=True))
        if row.baseline and index in failed
        else row
        for index, row in enumerate(rows)
    ]


def judging_for(endpoints: Endpoints, suite: Suite, metric: str) -> Judging | None:
    judge = suite_judge(endpoints.spec, suite, metric)
    return Judging(endpoints, judge, grades=metric == REWARD) if judge else None


def baseline_requests(suite: Suite, staged: StagedSuite, items: Sequence[Item]) -> list[Record]:
    """Return the requests for an endpoint's answers, with the baseline's examples and `system`."""
    examples = [item_of(row) for row in staged.examples[: suite.baseline_shots]]
    inputs = (item.as_input(staged.metric, examples, suite.baseline.system) for item in items)
    return [chat_request(each["prompt"], each.get("tools")) for each in inputs]
