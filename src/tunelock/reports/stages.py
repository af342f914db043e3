"""Summarises the stages of a chain, for a command's report and the HTML report."""

from tunelock.runs.report import StageReport
from tunelock.runs.run import Run
from tunelock.runs.stages import StageLink


def stage_reports(run: Run, links: list[StageLink]) -> list[StageReport]:
    """Return the stored outcome of each stage of the chain that `run` is in."""
    reports = []
    for link in links:
        stage = link.open(run)
        stored = stage.report() if stage else {}
        outcome = {key: stored[key] for key in ("status", "evaluation") if key in stored}
        reports.append(StageReport(name=link.name, run=link.run, **outcome))
    return reports
