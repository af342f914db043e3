"""Formats a run's outcome for the artifacts `summary`, `verdict` and `diagnosis`."""

import json
import platform
from collections.abc import Iterator

from tunelock.budget.spending import spending
from tunelock.errors import TunelockError
from tunelock.evaluation.formatting import gain_words, verdict_lines
from tunelock.evaluation.verdict import Verdict
from tunelock.flows import markdown
from tunelock.runs import formatting
from tunelock.runs.exports import export_lines
from tunelock.runs.report import RunReport
from tunelock.runs.run import Run
from tunelock.store import paths

_LONGEST_STRING = 56


def summary_blocks(report: RunReport, run: Run) -> Iterator[str]:
    """Yield the verdict, the gate, the cost, and where the model and the HTML report are."""
    verdict = report.evaluation
    yield markdown.heading(formatting.status_line(run.id, report.status, verdict))
    if verdict:
        no_gate = [] if verdict.overall_gate else ["Gate: none is set"]
        yield markdown.text([*verdict_lines(verdict), *no_gate])
    else:
        yield markdown.text([report.error or "", *formatting.metric_lines(report.metrics)])
        if report.steps["evaluate"] == "skipped":
            yield markdown.text(["No verdict and no gate: the spec has nothing to evaluate."])
    yield from (markdown.code(export_lines(export)) for export in report.exports)
    yield markdown.text([*_cost_lines(report, run), *_places(report, run)])
    if loader := report.output_dir and formatting.model_loader(report.output_dir):
        yield markdown.text(["Load the model with:"])
        yield markdown.code(_loading_lines(str(report.output_dir), *loader))


def headline(report: RunReport) -> str:
    """Return the outcome in the few words that fit on an artifact's card."""
    verdict = report.evaluation
    if verdict is None:
        return report.status.replace("_", " ").capitalize()
    outcome = verdict.outcome if verdict.baseline is not None or verdict.is_untrusted else None
    gate = f"gate {verdict.overall_gate}" if verdict.overall_gate else "no gate"
    score = f"score {verdict.format_score(verdict.candidate)}"
    return f"{outcome or score}; {gate}".capitalize()


def verdict_rows(verdict: Verdict) -> list[list[str]]:
    """Return the headings, and then the scores of each suite."""
    rows = [["Suite", "Metric", "Baseline", "Score", "Gain", "95% interval", "Held out", "Gate"]]
    if all(suite.measures_style for suite in verdict.all_suites):
        rows[0][4] = gain_words(verdict)[0]
    return rows + [
        [
            suite.suite,
            suite.metric,
            "" if suite.baseline is None else suite.format_score(suite.baseline),
            "" if suite.is_untrusted else suite.format_score(suite.candidate),
            "" if suite.gain is None else suite.format_gain(suite.gain),
            " to ".join(map(suite.format_gain, suite.interval or ())),
            f"{suite.n:,}" if suite.n else "",
            suite.gate or "none",
        ]
        for suite in verdict.all_suites
    ]


def diagnosis_blocks(report: RunReport) -> Iterator[str]:
    yield markdown.text([report.error or ""])
    if report.diagnosis:
        yield markdown.text(formatting.diagnosis_lines(report.diagnosis, report.run))
    yield markdown.text(formatting.timeline_lines(report.timeline))


def _cost_lines(report: RunReport, run: Run) -> Iterator[str]:
    # A report also has no cost when the store could not be read.
    try:
        cost = report.cost or spending([run])
    except TunelockError:
        yield "Cost: unknown, since the store could not be read"
    else:
        yield from cost.lines() if cost else ["Cost: nothing was billed"]


def _places(report: RunReport, run: Run) -> Iterator[str]:
    # The browser may be on another machine than the flow.
    here = f"on {platform.node()}"
    trained = run.training.latest_recorded()
    if trained and trained.state == "succeeded":
        yield f"In the store: {run.store.url}/{paths.payload(trained.job.paths.output)}/"
    if report.output_dir:
        yield f"On disk, {here}: {report.output_dir}"
    if report.published:
        yield f"Published: {report.published}"
    if report.report_file:
        yield f"HTML report, {here}: {report.report_file}"
        yield f"  From any machine with the store: tunelock report {run.id}"


def _loading_lines(folder: str, package: str, loader: str) -> Iterator[str]:
    """Yield Python in short lines. It joins strings that follow each other."""
    yield f"from {package} import {loader}"
    yield f"model = {loader}.from_pretrained("
    for part in markdown.split_word(folder, _LONGEST_STRING):
        yield f"    {json.dumps(part, ensure_ascii=False)}"
    yield ")"
