"""`tunelock runs`."""

import time

from tunelock.cli.options import Switch
from tunelock.cli.output import show, show_json, show_status, showing_messages
from tunelock.evaluation.verdict import Verdict
from tunelock.publishing.listing import GateResult, ListedRun, Order, list_runs
from tunelock.runs.costs import dollars
from tunelock.store.records import Record
from tunelock.words import duration, table

_SHOWN_IF_FILLED = ("METRIC", "GATE", "ALIASES", "PUBLISHED", "COST")


def runs(
    name: str | None = None,
    /,
    *,
    status: str | None = None,
    gate: GateResult | None = None,
    metric: str | None = None,
    promoted: Switch = False,
    published: Switch = False,
    sort: Order = "newest",
    limit: int | None = None,
    json: Switch = False,
) -> None:
    """List the runs of every store that was used from here.

    Parameters
    ----------
    name
        List only the runs of this name.
    status
        List only the runs with this status, such as running or failed.
    gate
        List only the runs whose gate had this result.
    metric
        List only the runs that were scored by this metric.
    promoted
        List only the runs that have an alias.
    published
        List only the runs that were published.
    sort
        The order. By score, each metric's best run comes first; the scores may be on different
        rows, which `tunelock compare` checks. By cost, the dearest comes first.
    limit
        List at most this many.
    json
        Print one JSON list.
    """
    with showing_messages():
        found = list_runs(
            name,
            status=status,
            gate=gate,
            metric=metric,
            promoted=promoted,
            published=published,
            sort=sort,
            limit=limit,
        )
    if json:
        show_json(found)
    elif found:
        rows = [_row(summary) for summary in found]
        is_shown = {column: any(row[column] for row in rows) for column in _SHOWN_IF_FILLED}
        is_shown["STORE"] = len({summary["store"] for summary in found}) > 1
        columns = [column for column in rows[0] if is_shown.get(column, True)]
        show(table([columns, *([row[column] for column in columns] for row in rows)]))
    elif any((status, gate, metric, promoted, published)):
        show_status("No run passes these filters.")
    else:
        show_status("There are no runs yet. `tunelock init` writes an example.")


def _row(summary: ListedRun) -> dict[str, str]:
    steps = summary["step"], summary["total"]
    return {
        "RUN": summary["run"],
        "STATUS": "not evaluated yet" if summary["awaits_verdict"] else summary["status"],
        "ATTEMPTS": str(summary["attempts"]),
        "STEP": "/".join(str(step) for step in steps if step is not None),
        "METRIC": summary["metric"] or "",
        "SCORE": _score(summary["evaluation"]) if summary["evaluation"] else "",
        "GATE": summary["gate"] or "",
        "ALIASES": ",".join(summary["aliases"]),
        "PUBLISHED": "yes" if summary["published"] else "",
        "COST": _cost(summary["cost"]) if summary["cost"] else "",
        "AGE": duration(max(time.time() - summary["created_at"], 0)),
        "STORE": summary["store"],
    }


def _score(evaluation: Record) -> str:
    verdict = Verdict.model_validate(evaluation)
    before = [] if verdict.baseline is None else [verdict.format_score(verdict.baseline)]
    return " -> ".join([*before, verdict.format_candidate()])


def _cost(cost: Record) -> str:
    """Format what a run has cost. A plus means that a job is still running."""
    if cost["spent"] is None:
        return "unknown"
    is_bound = cost["unbilled"] or not cost["is_exact"]
    return f"{'<=' * bool(is_bound)}{dollars(cost['spent'])}{'+' * (cost['reserved'] != 0)}"
