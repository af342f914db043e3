"""The record of an export, with the verdict on each of its GGUF files, and its text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from tunelock.errors import TunelockError
from tunelock.evaluation.verdict import Verdict
from tunelock.home import home
from tunelock.spec.export import Format
from tunelock.words import counted, format_bytes, table

Cause = Literal["template", "end_token", "gate", "unchecked"]


class Quantization(BaseModel):
    """One GGUF file, and how it did when `llama-server` served it."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    """Its type, such as Q4_K_M, or the name of a file that was made elsewhere."""
    file: str
    """The file's name."""
    size: int
    """Its size in bytes."""
    passed: bool
    """Whether it has passed every check."""
    cause: Cause | None = None
    """The first check that it did not pass."""
    reasons: list[str] = []
    """Why it did not pass."""
    warnings: list[str] = []
    """What was noticed that does not fail it."""
    evaluation: Verdict | None = None
    """The run's evaluation and gate, with this file in the place of the trained model."""
    against_trained: Verdict | None = None
    """The same scores, paired row by row with the trained model's."""


class Export(BaseModel):
    """The result of one export. `tunelock export --json` prints the same fields."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    run: str
    """The id of the exported run."""
    format: Format
    """What was made."""
    folder: str
    """Where the files are."""
    files: dict[str, dict[str, Any]] = {}
    """The `size` and `sha256` of each file in `folder`. A file that failed is never among them."""
    passed: bool = True
    """False if no GGUF file has passed."""
    quantizations: list[Quantization] = []
    """Each GGUF file with its verdict, smallest first."""
    smallest: str | None = None
    """The smallest file that has passed."""
    unchecked: list[str] = []
    """The run's suites that a server cannot answer, and so no file was evaluated on."""

    def __str__(self) -> str:
        return "\n".join(export_lines(self))


class ExportFailedError(TunelockError):
    """No GGUF file of an export has passed its verdict. For `run` the status is `gate_failed`."""

    code = "export_failed"
    exit_code = 3

    def __init__(self, export: Export) -> None:
        reasons = (f"{each.name}: {each.reasons[0]}" for each in export.quantizations)
        super().__init__(f"No GGUF file has passed. {'; '.join(reasons)}.")


def exports_folder(run_id: str) -> Path:
    """Return where a run's exports are cached."""
    return home() / "exports" / run_id


def export_lines(export: Export) -> Iterator[str]:
    """Yield size against score for each GGUF file, why any has failed, and where the files are."""
    if export.quantizations:
        yield from table(score_table(export))
    for each in export.quantizations:
        yield from (f"{each.name} did not pass: {reason}." for reason in each.reasons)
        yield from (f"{each.name}: {warning}." for warning in each.warnings)
    if export.unchecked:
        yield f"Not evaluated, since a server cannot answer it: {', '.join(export.unchecked)}"
    if export.smallest:
        verdicts = (each.evaluation for each in export.quantizations)
        is_gated = any(verdict and verdict.overall_gate for verdict in verdicts)
        yield (
            f"Smallest file that passes the gate: {export.smallest}"
            if is_gated
            else "No gate was applied, so a file passes whatever its score."
        )
    if export.files:
        size = format_bytes(sum(file["size"] for file in export.files.values()))
        count = counted(len(export.files), "file")
        yield f"Exported {export.format}: {export.folder} ({count}, {size})"
    yield from (f"Failed: {each.file}" for each in export.quantizations if not each.passed)


def score_table(export: Export) -> list[list[str]]:
    """Return the headings, and then one row for each file and suite."""
    rows = [["File", "Size", "Metric", "Trained", "Served", "Gain (95% interval)", "Verdict"]]
    for each in export.quantizations:
        gate = each.evaluation.overall_gate if each.evaluation else None
        outcome = "passed" if each.passed else f"failed ({each.cause})".replace("_", " ")
        if each.cause == "unchecked" or (each.cause, gate) == ("gate", "inconclusive"):
            outcome = "inconclusive"
        suites = each.against_trained.all_suites if each.against_trained else []
        first, *others = [_scores(suite, len(suites) > 1) for suite in suites] or [["-"] * 4]
        rows.append([each.name, format_bytes(each.size), *first, outcome])
        rows += [["", "", *other, ""] for other in others]
    return rows


def _scores(paired: Verdict, names_suite: bool) -> list[str]:
    gain = paired.format_gain(paired.gain or 0)
    if paired.interval:
        gain += f" ({' to '.join(map(paired.format_gain, paired.interval))})"
    metric = f"{paired.suite}: {paired.metric}" if names_suite else paired.metric
    return [metric, *map(paired.format_score, (paired.baseline or 0, paired.candidate)), gain]
