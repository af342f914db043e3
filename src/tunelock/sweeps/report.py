"""The report of a `sweep` command, and its text."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from tunelock.errors import InputError, OverBudgetError, TunelockError
from tunelock.evaluation.verdict import Verdict
from tunelock.reports.comparison import Comparison
from tunelock.reports.comparison_table import comparison_lines
from tunelock.runs.costs import Spending
from tunelock.runs.report import RunReport, Status, error_fields, split_error, status_of
from tunelock.words import counted, listed


class SweptRun(BaseModel):
    """One run of a sweep, with the overrides that set it apart."""

    run: str
    """The run's id."""
    overrides: list[str]
    """Its value on each axis, as for `--set`."""
    status: Status
    """How it ended, or `prepared` if it was not started."""
    evaluation: Verdict | None = None
    """Its verdict, corrected for the number of runs."""
    error: str | None = None
    """What went wrong."""
    diagnosis: dict[str, Any] | None = None
    """After a failed job: the fields of its `Diagnosis`."""

    @property
    def would_fail_again(self) -> bool:
        return self.diagnosis is not None and not self.diagnosis["retry"]


class SweepReport(BaseModel):
    """The outcome of one `sweep`. `tunelock sweep --json` prints the same fields."""

    sweep: str | None = None
    """The sweep's id."""
    status: Status = "prepared"
    """How it ended. It has `succeeded` if every run has finished and one has passed the gate."""
    runs: list[SweptRun] = []
    """Each of its runs."""
    comparison: Comparison | None = None
    """The comparison of its runs."""
    cost: Spending | None = None
    """What all its runs were billed. None if nothing bills."""
    error: str | None = None
    """What went wrong, followed by the `hint`."""
    code: str | None = None
    """The kind of failure, for programs to branch on."""
    hint: str | None = None
    """The remedy alone, if `error` ends with one."""

    @property
    def exit_code(self) -> int:
        """What the command exits with."""
        return RunReport(status=self.status).exit_code

    def with_status(self, *, has_stopped_early: bool = False) -> Self:
        """Return a copy with the sweep's status. Success takes all verdicts, and one pass."""
        statuses = [run.status for run in self.runs]
        unfinished = [run for run in self.runs if run.status not in ("succeeded", "gate_failed")]
        among = f"of {counted(len(statuses), 'run')}"
        if has_stopped_early and (left := statuses.count("prepared")):
            message = (
                "The first runs all failed in the same way before any step, so the sweep did not "
                f"start {left} {among}."
            )
            hint = "Mend the cause. The same command, unchanged, goes on to further settings."
            return self._failed(TunelockError(message, hint))
        if short := statuses.count("over_budget"):
            message = f"The budget ran out for {short} {among}."
            return self._failed(OverBudgetError(message, "A larger one continues them."))
        if unfinished:
            hint = "The same command retries those."
            if all(run.would_fail_again for run in unfinished):
                hint = "Running them again unchanged will not help."
            kind = InputError if set(statuses) == {"invalid"} else TunelockError
            return self._failed(kind(f"{len(unfinished)} {among} did not finish.", hint))
        if "succeeded" not in statuses:
            error = f"No run has passed the gate.{self._why()}"
            return self.model_copy(
                update={"status": "gate_failed", "code": "gate_failed", "error": error}
            )
        return self.model_copy(update={"status": "succeeded"})

    def _failed(self, error: TunelockError) -> Self:
        return self.model_copy(update={"status": status_of(error), **error_fields(error)})

    def _why(self) -> str:
        """Return the gate's reasons for the top-ranked run, as a further sentence."""
        best = self.comparison.best if self.comparison else None
        verdict = next((run.evaluation for run in self.runs if run.run == best), None)
        return f" For the top-ranked, {best}: {'; '.join(verdict.reasons)}." if verdict else ""


class SweepProgress(NamedTuple):
    """How far a sweep is."""

    total: int
    active: int
    ended: Counter[Status]

    def __str__(self) -> str:
        """Return few words, since an artifact's card shows only about 33 characters."""
        counts = [*self.ended.items(), ("under way", self.active)]
        news = (f"{n} {what.replace('_', ' ')}" for what, n in counts if n and what != "succeeded")
        return ", ".join([f"{self.ended.total()}/{self.total} ended", *news])


class SweepFailed(TunelockError):
    """Raised by the flow, so that Prefect shows a failed run or gate as a failure."""

    def __init__(self, report: SweepReport) -> None:
        super().__init__(*split_error(report.error or report.status, report.hint))
        self.args = (report,)
        self.report = report
        self.code = report.code or report.status
        self.exit_code = report.exit_code


def sweep_lines(report: SweepReport) -> Iterator[str]:
    """Yield a sweep's status, comparison, failures and cost, and the next command to run."""
    yield f"{report.sweep}: {report.status.replace('_', ' ')}"
    yield from comparison_lines(report.comparison) if report.comparison else ()
    yield from closing_lines(report)


def closing_lines(report: SweepReport) -> Iterator[str]:
    """Yield what follows the comparison: the failures, the cost and the next command."""
    problems: dict[str, list[SweptRun]] = {}
    for run in report.runs:
        if run.error and run.status not in ("gate_failed", "over_budget"):
            texts = (
                [*run.diagnosis["evidence"][-1:], run.diagnosis["advice"]] if run.diagnosis else []
            )
            problems.setdefault("\n  ".join(texts) or run.error, []).append(run)
    for text, runs in problems.items():
        settings = listed([" ".join(run.overrides) for run in runs], separator="; ")
        yield f"With {settings}: {text}"
        yield from [f"  More: tunelock why {runs[0].run}"] if runs[0].diagnosis else ()
    yield from report.cost.lines() if report.cost else ()
    ranked = report.comparison.runs if report.comparison else []
    if best := next((run for run in ranked if run.status == "succeeded" and not run.note), None):
        if report.comparison and report.comparison.measures_style:
            yield f"Before you publish one, read its sample answers: tunelock report {best.run}"
        else:
            yield f"Publish the best that has passed with: tunelock publish {best.run} --to DEST"
