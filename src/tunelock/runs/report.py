"""The report of a `run` or `eval` command, and its text."""

import shlex
from collections.abc import Iterator
from typing import Any, Literal, get_args

from pydantic import BaseModel

from tunelock.errors import (
    BusyError,
    ElsewhereError,
    InputError,
    OverBudgetError,
    StoppedError,
    TransientError,
    TunelockError,
)
from tunelock.evaluation.formatting import verdict_lines
from tunelock.evaluation.verdict import Verdict
from tunelock.runs import formatting
from tunelock.runs.costs import Spending
from tunelock.runs.exports import Export, export_lines
from tunelock.words import format_bytes

StepName = Literal["image", "source", "data", "submit", "wait", "download", "evaluate"]
StepState = Literal["pending", "skipped", "cached", "attached", "ran", "failed"]
Status = Literal[
    "prepared",
    "submitted",
    "busy",
    "succeeded",
    "gate_failed",
    "failed",
    "cancelled",
    "unreachable",
    "invalid",
    "over_budget",
    "interrupted",
]

STEPS: tuple[StepName, ...] = get_args(StepName)

_EXIT_CODES = {
    **dict.fromkeys(("prepared", "submitted", "succeeded"), 0),
    "invalid": 2,
    "gate_failed": 3,
    "over_budget": 4,
    "busy": 5,
    "interrupted": 130,
}


class StageReport(BaseModel):
    """How far one of a spec's `stages` is."""

    name: str
    """The stage's name."""
    run: str | None = None
    """The id of its run. None until the stage before it has passed."""
    status: str = "pending"
    """Its run's status, or `pending` if it has not begun."""
    evaluation: Verdict | None = None
    """Its verdict, if it has one."""

    @property
    def outcome(self) -> str:
        """The status in words, with the score."""
        return formatting.format_outcome(self.status, self.evaluation)


class RunReport(BaseModel):
    """What one `run` or `eval` did.

    `--json` prints the same fields, and `str()` gives the command's text.
    """

    run: str | None = None
    """The run's id, known once its inputs are prepared."""
    status: Status = "prepared"
    """How the command ended."""
    attempts: int = 0
    """How many jobs the run has used."""
    output_dir: str | None = None
    """The folder on this machine that holds the trained model, or the script's files."""
    steps: dict[StepName, StepState] = dict.fromkeys(STEPS, "pending")
    """What each step of the pipeline did."""
    metrics: dict[str, Any] = {}
    """The numbers that the training program reported, such as its loss."""
    evaluation: Verdict | None = None
    """The verdict. None if the run has nothing to evaluate, or has not got that far."""
    platform: dict[str, Any] = {}
    """What the platform says of the training job, such as its `link` and `billable_seconds`."""
    cost: Spending | None = None
    """What its jobs were billed, with those of its other stages. None if nothing bills."""
    stages: list[StageReport] = []
    """For a spec with `stages`: each of them.

    The other fields describe the stage at which the command ended.
    """
    report_file: str | None = None
    """The path of the run's HTML report."""
    exports: list[Export] = []
    """What `export` in the spec has made, with the verdict on each GGUF file."""
    published: str | None = None
    """Where `publish` in the spec has put the model."""
    reproduced: bool | None = None
    """For a run of a lock: whether its outputs have the lock's checksums."""
    changes: list[str] = []
    """How a new run's inputs differ from those of this name's last run."""
    warnings: list[str] = []
    """The warnings that were shown."""
    remarks: list[str] = []
    """For a smoke test: how tonight compares with earlier nights."""
    left_in_store: list[str] = []
    """The URIs of outputs that were not downloaded."""
    source: dict[str, Any] | None = None
    """With `until="source"`: the bundle's `files`, its `archive`, and what was `left_out`."""
    error: str | None = None
    """What went wrong, followed by the `hint`. Its wording may change."""
    code: str | None = None
    """The kind of failure, for programs to branch on. None unless the exit code is above 0."""
    hint: str | None = None
    """The remedy alone, if `error` ends with one."""
    diagnosis: dict[str, Any] | None = None
    """After a failed job: the fields of its `Diagnosis`."""
    timeline: list[dict[str, Any]] = []
    """After a failure: each attempt with its events."""

    @property
    def exit_code(self) -> int:
        """What the command exits with."""
        return _EXIT_CODES.get(self.status, 1)

    @property
    def is_pending(self) -> bool:
        """Whether the command returned before the run had ended."""
        return self.status in ("prepared", "submitted", "busy")

    @property
    def has_later_stage(self) -> bool:
        return bool(self.stages) and self.stages[-1].run != self.run

    def __str__(self) -> str:
        """Return what the command line prints."""
        return "\n".join([*failure_lines(self), *result_lines(self)])


def status_of(error: TunelockError) -> Status:
    """Return the status of a report whose command ended with this error."""
    if isinstance(error, ElsewhereError | TransientError):
        return "unreachable"
    if isinstance(error, OverBudgetError):
        return "over_budget"
    if isinstance(error, BusyError):
        return "busy"
    if isinstance(error, StoppedError):
        return "cancelled"
    return "invalid" if isinstance(error, InputError) else "failed"


def error_fields(error: TunelockError) -> dict[str, Any]:
    """Return what the JSON object of every failed command says of its error."""
    return {"error": str(error), "code": error.code, "hint": error.hint or None}


def split_error(text: str, hint: str | None) -> tuple[str, str]:
    """Return the message and the hint that make up a report's `error`."""
    return text.removesuffix(hint or "").rstrip(), hint or ""


def input_error(text: str | None, code: str | None, hint: str | None) -> InputError:
    """Return the error that a report with the status `invalid` describes."""
    error = InputError(*split_error(text or "", hint))
    error.code = code or error.code
    return error


class RunFailed(TunelockError):
    """A run did not succeed.

    The flows raise it, and so does `submit` if it gets no job or result.
    """

    report: RunReport
    """The run's report, which says why."""

    def __init__(self, report: RunReport) -> None:
        super().__init__(*split_error(report.error or report.status, report.hint))
        self.args = (report,)
        self.report = report
        self.code = report.code or report.status
        self.exit_code = report.exit_code


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the report of the run or the sweep that it has interrupted."""

    def __init__(self, report: Any) -> None:
        super().__init__()
        self.report = report


def failure_lines(report: RunReport) -> Iterator[str]:
    if not report.error or report.status == "gate_failed":
        return
    yield from formatting.timeline_lines(report.timeline)
    is_error = report.status not in ("interrupted", "cancelled", "busy")
    yield f"Error: {report.error}" if is_error else report.error
    if report.diagnosis:
        yield from formatting.diagnosis_lines(report.diagnosis, report.run)
        yield f"The whole log: tunelock logs {report.run}"


def result_lines(report: RunReport) -> Iterator[str]:
    if report.source:
        yield from (
            f"{format_bytes(size):>8}  {name}" for name, size in report.source["files"].items()
        )
        yield from (f"left out  {name} ({why})" for name, why in report.source["left_out"].items())
        if report.source["archive"]:
            yield f"Archive: {report.source['archive']}"
    # A run that was refused has no record, so its id would lead nowhere.
    if report.run is None or (report.status == "invalid" and not report.attempts):
        return
    for stage in report.stages:
        yield f"Stage {stage.name}: {f'{stage.run}, ' if stage.run else ''}{stage.outcome}"
    yield formatting.status_line(report.run, report.status, report.evaluation)
    if report.has_later_stage and not report.exit_code and not report.stages[-1].run:
        yield "This is not the last stage. Only a run of the whole spec goes on to the next."
    if report.status == "submitted":
        yield f"Watch it with: tunelock logs -f {shlex.quote(report.run)}"
        command = "eval" if report.steps["submit"] == "skipped" else "run"
        yield f"Attach, and get its verdict, with: tunelock {command} {shlex.quote(report.run)}"
    if report.status == "busy":
        yield "Run the same command again later, or without --no-wait to wait for its turn."
    if not report.timeline:
        yield from formatting.platform_lines(report.platform)
    if report.evaluation:
        yield from formatting.metric_lines(
            {k: v for k, v in report.metrics.items() if k == "reward"}
        )
        yield from verdict_lines(report.evaluation)
    else:
        yield from formatting.metric_lines(report.metrics)
    for export in report.exports:
        yield from export_lines(export)
    if report.status == "gate_failed":
        yield "The model is kept. A change under 'evaluate' evaluates it again without training."
    yield from report.cost.lines() if report.cost else ()
    if report.report_file:
        yield f"Report: {report.report_file}"
    if report.reproduced is not None:
        yield f"Reproduced: {'yes' if report.reproduced else 'no'}, by the checksums of the lock"
    if report.published:
        yield f"Published: {report.published}"
    if report.output_dir:
        yield from formatting.output_lines(report.output_dir)
    yield from (f"Left in the store: {uri}" for uri in report.left_in_store)
