"""Tries a spec's endpoints before its training is paid for."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice

from tunelock.errors import InputError
from tunelock.evaluation.items import Item, item_of, items_for
from tunelock.evaluation.metrics import JUDGE, REWARD
from tunelock.evaluation.suites import Suite, suites_of
from tunelock.pipeline.endpoint_calls import Endpoints
from tunelock.pipeline.evaluating.endpoint_suite import baseline_requests, judging_for
from tunelock.pipeline.evaluating.judging import Judging
from tunelock.pipeline.evaluating.rows import fetch_rows, held_out_items
from tunelock.pipeline.evaluating.staged import StagedSuite, staged_suites
from tunelock.runs import events
from tunelock.runs.context import Context
from tunelock.runs.endpoints import reward_identity, reward_judge, suite_endpoints
from tunelock.runs.run import Run
from tunelock.runs.scratch import scratch_folder
from tunelock.runs.staged import Staged
from tunelock.store import paths

_CONTROL_ROWS = 1000
"""How many training rows the controls of the reward are drawn from."""
_TRIAL_ROWS = 3

JudgeUse = tuple[str, Judging, list[Item]]
"""A judge's place in the spec, the judge, and the rows for its controls."""


class UntrustedJudgeError(InputError):
    """A judge has failed its control pairs."""

    code = "judge_untrusted"


def endpoints_for(context: Context, staged: Staged, run: Run) -> Endpoints:
    """Return the endpoints on the budget of a run that may not be recorded yet."""
    early = staged.rows.teacher.get("ledger") or paths.early_ledger(context.spec.name, run.id)
    endpoints = Endpoints(context, run.id, early)
    if run.store.read(run.paths.record) is None:
        return endpoints
    endpoints.adopt()
    return Endpoints(context, run.id)


def check_endpoints(context: Context, staged: Staged, endpoints: Endpoints) -> None:
    """Raise unless each baseline answers, and each judge passes its controls.

    The evaluation later finds these replies in the cache.
    """
    if context.run and context.run.record["inputs"].get(JUDGE) != reward_identity(context.spec):
        raise InputError(
            f"Another judge or rubric would change the rewards of {context.run.id}.",
            "Give its spec instead.",
        )
    endpoints.require_usable()
    if context.overlay is not None and "planned" in staged.rows.teacher:
        # A later stage with a teacher has only stand-ins for its answers so far.
        check_judges(context, judges_without_rows(endpoints))
        return
    for suite, inputs, items in endpoint_suites(context, staged):
        if name := suite.baseline.endpoint:
            endpoints.ask(name, "baseline", baseline_requests(suite, inputs, items[:_TRIAL_ROWS]))
    check_judges(context, judges(context, staged, endpoints))


def check_judges(context: Context, uses: Iterable[JudgeUse]) -> None:
    """Raise unless each judge passes its controls."""
    for key, judging, items in () if JUDGE in context.options.skip_checks else uses:
        if not (checked := judging.check(items)).trusted:
            is_unread = any(control.unreadable for control in checked.controls)
            raise UntrustedJudgeError(
                f"{key}: no job was submitted, since {checked.failure}.",
                "Its replies may need a larger 'args.max_tokens'. "
                * is_unread
                + "Choose a stronger model than "
                f"{checked.model}, or a clearer rubric. To train all the same, add --skip-check "
                "judge: the verdict is then inconclusive.",
            )
        controls = "its controls" if items else "controls of general knowledge"
        events.note(f"The judge {checked.endpoint} has passed {controls} for {key}.")


def endpoint_suites(
    context: Context, staged: Staged
) -> Iterator[tuple[Suite, StagedSuite, list[Item]]]:
    """Yield each suite that calls an endpoint, with its inputs and what it scores."""
    inputs = staged_suites(staged.evaluation)
    for suite in suites_of(context.spec):
        if (found := inputs.get(suite.name)) and suite_endpoints(context.spec, suite, found.metric):
            yield suite, found, items_for(found.metric, held_out_items(context.store, found.rows))


def judges_without_rows(endpoints: Endpoints) -> Iterator[JudgeUse]:
    """Yield each possible use of a judge, while a teacher has yet to write the references."""
    if judge := reward_judge(endpoints.spec):
        yield "train.rewards", Judging(endpoints, judge, grades=True), []
    for suite in suites_of(endpoints.spec):
        usual = REWARD if endpoints.spec.train.rewards else JUDGE
        if (suite.metric or usual) == JUDGE and (judging := judging_for(endpoints, suite, JUDGE)):
            yield suite.key, judging, []


def judges(context: Context, staged: Staged, endpoints: Endpoints) -> Iterator[JudgeUse]:
    """Yield each use of a judge."""
    if (judge := reward_judge(context.spec)) and staged.rows:
        with (
            scratch_folder() as folder,
            fetch_rows(context.store, staged.rows.tree, "train", folder).open("rb") as lines,
        ):
            items = [item_of(json.loads(line)) for line in islice(lines, _CONTROL_ROWS)]
        yield "train.rewards", Judging(endpoints, judge, grades=True), items
    for suite, inputs, items in endpoint_suites(context, staged):
        if judging := judging_for(endpoints, suite, inputs.metric):
            yield suite.key, judging, items
