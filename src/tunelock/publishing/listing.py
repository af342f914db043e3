"""Lists runs with their gates, aliases and publications, for `runs` and `list_runs`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, get_args

from tunelock.cleanup.retention import published_runs
from tunelock.errors import InputError, TunelockError, suggest
from tunelock.evaluation.verdict import Verdict
from tunelock.reports.summary import STATUSES, RunSummary, summarize
from tunelock.runs import events
from tunelock.runs.aliases import aliases_by_run
from tunelock.runs.catalog import all_runs
from tunelock.runs.run import Run
from tunelock.store.trees import in_parallel

GateResult = Literal["passed", "failed", "inconclusive", "none"]
Order = Literal["newest", "oldest", "score", "cost"]


class ListedRun(RunSummary):
    """One run, as a dict with these keys. `tunelock runs --json` prints a list of them."""

    metric: str | None
    """The metric of its main suite."""
    score: float | None
    """The tuned model's score in that metric."""
    gate: str | None
    """`passed`, `failed` or `inconclusive`. None without a gate or a verdict."""
    aliases: list[str]
    """The aliases that it has."""
    published: str | None
    """A place that it was published to."""


def list_runs(
    name: str | None = None,
    *,
    status: str | None = None,
    gate: GateResult | None = None,
    metric: str | None = None,
    promoted: bool = False,
    published: bool = False,
    sort: Order = "newest",
    limit: int | None = None,
) -> list[ListedRun]:
    """Return the runs that pass every filter that is given, as `tunelock runs` does."""
    for key, value, choices in (
        ("status", status, STATUSES),
        ("gate", gate, get_args(GateResult)),
        ("sort", sort, get_args(Order)),
    ):
        if value is not None and value not in choices:
            raise InputError(f"{key}: {value!r} is not a choice.", suggest(value, choices))
    if limit is not None and limit < 1:
        raise InputError(f"limit: {limit} would show no run.", "Give 1 or more.")
    found = [
        run
        for run in _read([run for run in all_runs(name) if name in (None, run.name)])
        if status in (None, run["status"])
        and gate in (None, run["gate"] or "none")
        and metric in (None, run["metric"])
        and (run["aliases"] or not promoted)
        and (run["published"] or not published)
    ]
    found.sort(key=_ORDERS["newest"])
    return sorted(found, key=_ORDERS[sort])[:limit]


def _read(runs: list[Run]) -> list[ListedRun]:
    aliases: dict[str, dict[str, list[str]]] = {}
    places: dict[str, dict[str, str]] = {}
    for url, store in {run.store.url: run.store for run in runs}.items():
        try:
            aliases[url], places[url] = aliases_by_run(store), published_runs(store)
        except TunelockError as error:
            events.warn(f"The aliases and publications in {url} are left out. {error}")
    problems = []

    def listed(run: Run) -> ListedRun | None:
        try:
            # A copy, so that the records which it reads are not kept for the whole list.
            summary = summarize(copy) if (copy := replace(run)).record else None
        except TunelockError as error:
            problems.append(f"{run.id} is left out. {error}")
            return None
        if summary is None:
            return None
        verdict = Verdict.model_validate(summary["evaluation"]) if summary["evaluation"] else None
        return {
            **summary,
            "metric": verdict.metric if verdict else None,
            "score": verdict.candidate if verdict and not verdict.is_untrusted else None,
            "gate": verdict.overall_gate if verdict else None,
            "aliases": aliases.get(run.store.url, {}).get(run.id, []),
            "published": places.get(run.store.url, {}).get(run.id),
        }

    found = [run for run in in_parallel(listed, runs) if run]
    for problem in problems:
        events.warn(problem)
    return found


def _by_score(run: ListedRun) -> tuple[bool, str, float]:
    """Order by metric and then from the best score, with the runs that have none last."""
    lower_is_better = (run["evaluation"] or {}).get("lower_is_better")
    score = run["score"] or 0
    return run["score"] is None, run["metric"] or "", score if lower_is_better else -score


_ORDERS: dict[str, Callable[[ListedRun], Any]] = {
    "newest": lambda run: -run["created_at"],
    "oldest": lambda run: run["created_at"],
    "score": _by_score,
    "cost": lambda run: -((run["cost"] or {}).get("spent") or 0),
}
