"""Works out which calls a run would make, what they would send, and the most that they can cost."""

import math
from collections.abc import Iterator

from tunelock.budget.similar_runs import rows_seen
from tunelock.endpoints.judge import Question, grading_request
from tunelock.evaluation.defaults import default_limits
from tunelock.evaluation.items import Item
from tunelock.evaluation.metrics import REWARD
from tunelock.evaluation.suites import Suite
from tunelock.findings import Finding
from tunelock.pipeline.endpoint_calls import Endpoints, planned_calls
from tunelock.pipeline.endpoint_checks import endpoint_suites, judges
from tunelock.pipeline.evaluating.endpoint_suite import (
    JUDGED_TOKENS,
    baseline_requests,
    judging_for,
)
from tunelock.pipeline.evaluating.judging import Judging, question_of
from tunelock.pipeline.evaluating.rows import fetch_rows
from tunelock.pipeline.evaluating.staged import StagedSuite
from tunelock.runs.context import Context
from tunelock.runs.costs import EndpointCalls, dollars
from tunelock.runs.endpoints import endpoint_of, reward_judge
from tunelock.runs.scratch import scratch_folder
from tunelock.runs.staged import Staged
from tunelock.spec.trl_defaults import COMPLETION_LENGTH
from tunelock.words import counted

_RETOKENIZED = 4
"""The most tokens of the judge's that one token of an answer not yet written is taken to make."""
_TEXTS_IN_A_CONTROL = 5


def call_findings(calls: list[EndpointCalls], unspent: float | None) -> Iterator[Finding]:
    """Yield what a plan can say of the calls without making one."""
    most = sum(each.most or 0 for each in calls)
    if unspent is not None and most > unspent:
        problem = (
            f"The calls may cost {dollars(most)}, and {dollars(unspent)} of the budget is left."
        )
        remedy = "Most replies cost far less. If the budget runs out, a larger one goes on."
        yield Finding("endpoints", "warning", problem, remedy)
    else:
        yield Finding("endpoints", "ok", "Each key that is named is set. Nothing was sent.")
    if any(each.purpose == "controls" for each in calls):
        problem = "A plan does not give the judge its control pairs."
        yield Finding("judge", "could_not_check", problem, "`run` does, before any job.")


class CallPlanner:
    """Plans the calls of one run. It sends nothing."""

    def __init__(self, context: Context, staged: Staged, endpoints: Endpoints) -> None:
        self._context = context
        self._spec = context.spec
        self._staged = staged
        self._endpoints = endpoints

    def calls(self, *, trains: bool) -> list[EndpointCalls]:
        """Return the calls in the order that they are made. `trains` is false after a training."""
        teacher = self._staged.rows.teacher.get("planned")
        before = [*self._staged.rows.teacher["controls"], teacher] if teacher else []
        found = [EndpointCalls(**each) for each in before]
        for key, judging, items in judges(self._context, self._staged, self._endpoints):
            if trains or key != "train.rewards":
                found.append(self._controls(key, judging, items))
        found += self._rewards() if trains else ()
        for suite, inputs, items in endpoint_suites(self._context, self._staged):
            found += self._of_suite(suite, inputs, items)
        return found

    @property
    def _unknown_reference(self) -> int:
        """Return the most tokens of a reference that the teacher has yet to write."""
        teacher = self._staged.rows.teacher.get("planned")
        return endpoint_of(self._spec, teacher["endpoint"]).max_tokens if teacher else 0

    @property
    def _completion_length(self) -> int:
        return int(self._spec.train.args.get("max_completion_length") or COMPLETION_LENGTH)

    def _controls(self, key: str, judging: Judging, items: list[Item]) -> EndpointCalls:
        requests = judging.control_requests(items)
        sends = f"{counted(len(requests) // 2, 'control pair')} from the rows of {key}"
        calls = self._endpoints.planned(judging.judge.endpoint, "controls", sends, requests)
        return self._with_unwritten(calls, _TEXTS_IN_A_CONTROL * self._unknown_reference)

    def _rewards(self) -> Iterator[EndpointCalls]:
        if not (self._staged.rows and (judge := reward_judge(self._spec))):
            return
        endpoint = endpoint_of(self._spec, judge.endpoint)
        with (
            scratch_folder() as folder,
            fetch_rows(self._context.store, self._staged.rows.tree, "train", folder).open(
                "rb"
            ) as rows,
        ):
            longest = Question([{"role": "user", "content": max(rows, key=len).decode()}])
        count = math.ceil(rows_seen(self._spec, self._staged))
        most = count * endpoint.worst_cost(grading_request(judge.rubric, longest, ""))
        sends = "the training rows with the model's completions, from the job's machine"
        calls = planned_calls(endpoint, "reward", sends, count, most)
        yield self._with_unwritten(calls, self._completion_length + self._unknown_reference)

    def _of_suite(
        self, suite: Suite, inputs: StagedSuite, items: list[Item]
    ) -> Iterator[EndpointCalls]:
        rows = f"{counted(len(items), 'held-out row')} of {suite.key}"
        default = max(default_limits(items).max_new_tokens, JUDGED_TOKENS)
        default = self._completion_length if inputs.metric == REWARD else default
        ours = theirs = suite.settings.max_new_tokens or default
        if name := suite.baseline.endpoint:
            shots = f", and {counted(suite.baseline_shots, 'training row')}"
            sends = f"the prompts of {rows}{shots if suite.baseline_shots else ''}"
            requests = baseline_requests(suite, inputs, items)
            calls = self._endpoints.planned(name, "baseline", sends, requests)
            yield self._with_unwritten(calls, suite.baseline_shots * self._unknown_reference)
            theirs = endpoint_of(self._spec, name).max_tokens
        if judging := judging_for(self._endpoints, suite, inputs.metric):
            endpoint = endpoint_of(self._spec, judging.judge.endpoint)
            requests = [r for item in items for r in judging.requests(question_of(item), "", "")]
            most, sends = sum(map(endpoint.worst_cost, requests)), f"{rows}, with both answers"
            calls = planned_calls(endpoint, "judge", sends, len(requests), most)
            yield self._with_unwritten(calls, ours + theirs + self._unknown_reference)

    def _with_unwritten(self, calls: EndpointCalls, tokens: int) -> EndpointCalls:
        """Add the cost of text that each call will hold, and that no model has written yet."""
        if calls.most is None:
            return calls
        more = endpoint_of(self._spec, calls.endpoint).cost(calls.calls * tokens * _RETOKENIZED, 0)
        return calls.model_copy(update={"most": round(calls.most + more, 6)})
