"""Summarises a stored run for `runs`, `show` and the HTML report."""

from typing import TypedDict

from tunelock.budget.spending import spending
from tunelock.job.stopping import OUT_OF_BUDGET
from tunelock.reports.trained_rows import rows_trained_on
from tunelock.runs.logs import describe_attempt, timeline
from tunelock.runs.run import Run, output_folder, page_file
from tunelock.store.records import Record

STATUSES = (
    *("prepared", "queued", "running", "paused", "lost", "uncollected", "evaluating"),
    *("succeeded", "gate_failed", "failed", "evaluation_failed", "cancelled", "over_budget"),
)
_UNDERWAY = ("claimed", "queued", "running")


class RunSummary(TypedDict):
    """What `runs` and `show` both say of a run."""

    run: str
    """The run's id."""
    name: str
    """The spec's `name`."""
    status: str
    """How far it is, or how it has ended."""
    awaits_verdict: bool
    """Whether it is trained and not evaluated yet, as after `--no-wait`."""
    attempts: int
    """How many jobs it has used."""
    created_at: float
    """When it was first started, as a Unix time."""
    store: str
    """The store that holds it."""
    step: int | None
    """The last step that its program reported."""
    total: int | None
    """How many steps its program means to take."""
    metrics: Record
    """The numbers that its program reported."""
    evaluation: Record | None
    """The fields of its `Verdict`."""
    cost: Record | None
    """The fields of its `Spending`. None if nothing bills."""
    output_dir: str | None
    """The folder that holds its output, if that was downloaded to this machine."""


class RunDetail(RunSummary):
    """What `tunelock show --json` prints."""

    inputs: Record
    judged: str | None
    """For a run that trains nothing: the name of the model that it evaluates."""
    rows: dict[str, int]
    report_file: str | None
    timeline: list[Record]
    evaluation_timeline: list[Record]
    rows_trained_on: int | None


def summarize(run: Run) -> RunSummary:
    """Return a run's status, progress, verdict and cost."""
    count, report = run.training.count(), run.report()
    latest = describe_attempt(run.training, count) if count else {}
    folder, cost = output_folder(run.id), spending([run])
    status = _status(run, latest, report)
    lacks_verdict = status == "succeeded" and not report.get("evaluation")
    return {
        "run": run.id,
        "name": run.name,
        "status": status,
        "awaits_verdict": lacks_verdict and _has_suites(run),
        "attempts": count if run.trains else sum(work.count() for work in run.evaluations()),
        "created_at": run.created_at,
        "store": run.store.url,
        "step": latest.get("step"),
        "total": latest.get("total"),
        "metrics": latest.get("metrics", {}),
        "evaluation": report.get("evaluation"),
        "cost": cost.model_dump(mode="json") if cost else None,
        "output_dir": str(folder) if folder.is_dir() else None,
    }


def detail(run: Run) -> RunDetail:
    """Return a run's summary, with its inputs and the timeline of each attempt."""
    page, profile = page_file(run.id), run.staged().rows.profile
    return {
        **summarize(run),
        "inputs": run.record["inputs"],
        "judged": run.record.get("subject", {}).get("name"),
        "rows": profile.get("rows", {}),
        "report_file": str(page) if page.is_file() else None,
        "timeline": timeline(run.training),
        "evaluation_timeline": [entry for work in run.evaluations() for entry in timeline(work)],
        "rows_trained_on": rows_trained_on(run) if profile.get("rows") else None,
    }


def _has_suites(run: Run) -> bool:
    return bool(run.staged().evaluation.get("suites"))


def _status(run: Run, training: Record, report: Record) -> str:
    state = training.get("state", "prepared")
    is_over_budget = report.get("status") == "over_budget"
    if state != "succeeded" and run.trains:
        is_reported = report.get("attempts") == training.get("attempt")
        if state in ("failed", "lost") and is_over_budget and is_reported:
            return "over_budget"
        return _budget_status(run, training) or ("queued" if state == "claimed" else state)
    jobs = [describe_attempt(work, work.count()) for work in run.evaluations()[-1:]]
    if any(job["state"] in _UNDERWAY for job in jobs):
        return "evaluating"
    if is_over_budget:
        return "over_budget"
    # In a training without suites, a generation job belongs to `ask`, and changes no status.
    if not report.get("evaluation") and jobs and (_has_suites(run) or not run.trains):
        for job in jobs:
            if job["state"] == "cancelled":
                return "cancelled"
            if job["state"] != "succeeded":
                return _budget_status(run, job) or "evaluation_failed"
    if not (run.trains or report.get("evaluation")) and (not jobs or _has_suites(run)):
        # The answers may have been generated, but they are not scored yet.
        return "evaluating" if jobs else "prepared"
    return "gate_failed" if report.get("status") == "gate_failed" else "succeeded"


def _budget_status(run: Run, attempt: Record) -> str | None:
    """Return the status of a job that its budget stopped. In a sweep it awaits its next share."""
    if attempt.get("reason") != OUT_OF_BUDGET:
        return None
    return "over_budget" if run.store.read(run.paths.sweep) is None else "paused"
