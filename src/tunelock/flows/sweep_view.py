"""Shows a sweep in the Prefect UI: its progress bar, its comparison and its event."""

from typing import cast
from uuid import UUID

from prefect import artifacts
from prefect.events import emit_event

from tunelock.flows import markdown
from tunelock.flows.markdown import ignoring_errors
from tunelock.orchestrator.form_wording import reword, reword_outcome
from tunelock.reports.comparison import Comparison
from tunelock.reports.comparison_table import comparison_rows, conclusion_lines
from tunelock.runs.run import KEY_LENGTH
from tunelock.sweeps.report import SweepProgress, SweepReport, closing_lines

_LONGEST_WORD = 24
"""What the other five columns leave for the settings."""


class SweepView:
    def __init__(self, name: str) -> None:
        self._name = name
        self._bar: UUID | None = None
        self._shown: SweepProgress | None = None
        self._has_outcome = False

    def show_progress(self, progress: SweepProgress) -> None:
        """Create or move the sweep's one progress bar, if anything has changed."""
        if progress == self._shown:
            return
        percent, words = 100 * progress.ended.total() / progress.total, str(progress)
        if self._bar:
            artifacts.update_progress_artifact(self._bar, percent, words)
        else:
            key = markdown.key(self._name, "progress")
            self._bar = cast(UUID, artifacts.create_progress_artifact(percent, key, words))
        self._shown = progress

    def close(self, progress: SweepProgress) -> None:
        """Have the bar no longer say that runs are under way."""
        with ignoring_errors():
            self.show_progress(progress._replace(active=0))

    def show_outcome(self, report: SweepReport, progress: SweepProgress) -> None:
        """Create the comparison and emit the event, unless that has been done."""
        if self._has_outcome:
            return
        self.close(progress)
        with ignoring_errors():
            resource = {"prefect.resource.id": f"tunelock.sweep.{report.sweep}"}
            emit_event(
                f"tunelock.sweep.{report.status.replace('_', '-')}",
                {**resource, "prefect.resource.name": self._name},
                payload=report.model_dump(mode="json", exclude={"runs", "comparison"}),
            )
            status = report.status.replace("_", " ")
            comparison, shown = report.comparison, reworded(report)
            markdown.show(
                self._name,
                "comparison",
                markdown.heading(f"{report.sweep}: {status}"),
                markdown.text([shown.error or ""]),
                markdown.table(_narrow_rows(comparison), _LONGEST_WORD) if comparison else "",
                markdown.text(conclusion_lines(comparison) if comparison else []),
                markdown.text(closing_lines(shown)),
                description=status.capitalize(),
            )
        self._has_outcome = True


def reworded(report: SweepReport) -> SweepReport:
    """Return a sweep's report with its remedies in the words of the form, if there is one."""
    error, runs = report.error and reword(report.error), list(map(reword_outcome, report.runs))
    return report.model_copy(update={"error": error, "runs": runs})


def _narrow_rows(comparison: Comparison) -> list[list[str]]:
    """Return the comparison with each run's settings and the end of its id in one cell."""
    headings, *rows = comparison_rows(comparison)
    end = 1 + len(comparison.runs[0].settings)
    status, metric, *others = headings[end:]
    narrow = [["Run", status.capitalize(), metric, *map(str.capitalize, others)]]
    for row in rows:
        pairs = zip(headings[1:end], row[1:end], strict=True)
        settings = ", ".join(f"{key}: {value}" for key, value in pairs)
        narrow.append([f"{settings} ({row[0][-KEY_LENGTH:]})", *row[end:]])
    return narrow
