"""Lists a run's evaluated rows with both models' answers, and writes them as JSON or CSV."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, TextIO

from tunelock.errors import DamagedError, InputError, suggest
from tunelock.evaluation.scores import Answer, Scored, ToolCall
from tunelock.evaluation.verdict import Verdict
from tunelock.reports.output_files import output_file
from tunelock.runs import events
from tunelock.runs.run import Run
from tunelock.runs.verdicts import read_scores

_FORMULA_OR_BOOLEAN = re.compile(
    r"\s*(?:[-=+@#'\uff0b\uff0d\uff1d\uff20]|(?:true|false)\s*$)", re.I
)
_WORD = re.compile(r"(?![ap]m\b)(?<![^\W\d_])[^\W\d_]{2,}", re.I)


@dataclass(frozen=True)
class ScoredRow:
    """One evaluated row. `tunelock scores` prints the same fields."""

    suite: str
    """The suite that it belongs to."""
    row: int
    """Its number among the suite's held-out rows, from 1."""
    turn: int | None
    """Which assistant turn of the conversation it is, from 1. None without a conversation."""
    prompt: list[dict[str, Any]]
    """The messages that the models were given."""
    reference: str
    """The expected answer."""
    reference_calls: list[ToolCall]
    """The expected tool calls, each with `name` and `arguments`."""
    score: float
    """The tuned model's score."""
    baseline_score: float | None
    """The baseline's score. Like all of the baseline's fields, it is None without one."""
    answer: str | None
    """The tuned model's answer, without reasoning. None if nothing was generated for this row."""
    baseline_answer: str | None
    """The baseline's answer."""
    reasoning: str | None
    """The tuned model's reasoning."""
    baseline_reasoning: str | None
    """The baseline's reasoning."""
    tool_calls: list[ToolCall]
    """The tuned model's tool calls."""
    baseline_tool_calls: list[ToolCall] | None
    """The baseline's tool calls."""
    label: str | None
    """Under `classification`, the label that the answer names. None is an invented one."""
    baseline_label: str | None
    """The label that the baseline's answer names."""
    capped: bool
    """Whether the answer hit the token limit."""
    baseline_capped: bool | None
    """Whether the baseline's answer hit the token limit."""
    unparsed: bool
    """Whether the metric could not read the answer."""
    baseline_unparsed: bool | None
    """Whether the metric could not read the baseline's answer."""
    left_out: Literal["overlap", "repeat"] | None
    """Why the verdict does not count it: it is in the training data, or repeats an earlier row."""
    judge_reasons: list[str]
    """The judge's two replies: with the tuned model's answer as A and as B or, under the metric
    `reward`, on each model's answer.
    """

    def to_json(self) -> str:
        """Return it as one line of JSON, with the characters that a terminal acts on escaped."""
        text = json.dumps(vars(self), ensure_ascii=False)
        if text.isprintable():
            return text
        return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


@dataclass(frozen=True)
class Scores:
    """A run's evaluated rows.

    It has a `len()`, and each loop over it reads the store again and yields one `ScoredRow` at a
    time.
    """

    _run: Run
    _suites: list[Verdict]
    _wrong: bool
    _worse: bool

    @property
    def run(self) -> str:
        """The run's id."""
        return self._run.id

    def __repr__(self) -> str:
        return f"Scores({self.run!r})"

    def __iter__(self) -> Iterator[ScoredRow]:
        try:
            for verdict in self._suites:
                for number, row in enumerate(read_scores(self._run.store, verdict), 1):
                    if self._is_wanted(verdict, row):
                        yield _flat_row(verdict.suite, number, row)
        except DamagedError as error:
            raise DamagedError(str(error), f"`tunelock run {self.run}` scores it again.") from error

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def write(self, file: str | os.PathLike[str]) -> int:
        """Write the rows in the format that the file's suffix names, and return how many."""
        target = Path(file).expanduser()
        if (suffix := target.suffix.lower()) not in _WRITERS:
            raise InputError(f"--out: {target} must end in .jsonl, .csv or .json.")
        with output_file(target) as to:
            return _WRITERS[suffix](self, to)

    def _is_wanted(self, verdict: Verdict, row: Scored) -> bool:
        score, sign = row.candidate.score, -1 if verdict.lower_is_better else 1
        is_wrong = score != (0 if verdict.lower_is_better else 1)
        is_worse = row.baseline is not None and sign * (score - row.baseline.score) < 0
        return (not self._wrong or (row.counts and is_wrong)) and (
            not self._worse or (row.counts and is_worse)
        )


def read_scored_rows(
    run: Run, suite: str | None, wrong: bool, worse: bool, out: str | os.PathLike[str] | None
) -> Scores:
    """Return a run's evaluated rows, as `tunelock.scores` describes."""
    if not (evaluation := run.report().get("evaluation")):
        raise InputError(
            f"{run.id} has no verdict, and so no scores.",
            f"`tunelock show {run.id}` says how far it is, and `tunelock eval` evaluates a model.",
        )
    suites = {each.suite: each for each in Verdict.model_validate(evaluation).all_suites}
    if suite is not None and suite not in suites:
        raise InputError(f"{run.id} has no suite '{suite}'.", suggest(suite, set(suites)))
    chosen = [each for name, each in suites.items() if suite in (None, name)]
    problems = {each.suite: why for each in chosen if (why := _why_no_rows(each, wrong, worse))}
    if len(problems) == len(chosen):
        raise InputError(" ".join(problems.values()))
    for why in problems.values():
        events.warn(why)
    rows = Scores(run, [each for each in chosen if each.suite not in problems], wrong, worse)
    if out is not None:
        rows.write(out)
    return rows


def _why_no_rows(verdict: Verdict, wrong: bool, worse: bool) -> str | None:
    suite = f"The suite {verdict.suite}"
    if verdict.scores is None:
        return (
            f"{suite} has no rows, since the program reported '{verdict.metric}' as one number. "
            "Have it report a list, with a score for each item."
        )
    if worse and verdict.baseline is None:
        return f"{suite} has no baseline, which --worse needs."
    if wrong and not verdict.is_share:
        return (
            f"{suite} has no wrong rows, since {verdict.metric} has no full score. "
            "Leave out --wrong, or use --worse."
        )
    return None


def turn_number(row: Scored) -> int | None:
    """Return which assistant turn of its conversation a row scores, from 1."""
    return 1 + sum(turn["role"] == "assistant" for turn in row.prompt) if row.prompt else None


def _flat_row(suite: str, number: int, row: Scored) -> ScoredRow:
    return ScoredRow(
        suite=suite,
        row=row.row or number,
        turn=turn_number(row),
        prompt=row.prompt,
        reference=row.reference,
        reference_calls=row.reference_calls,
        **_answer_fields(row.candidate, ""),
        **_answer_fields(row.baseline, "baseline_"),
        left_out="overlap" if row.overlaps else "repeat" if row.repeats else None,
        judge_reasons=row.judge_reasons,
    )


def _answer_fields(answer: Answer | None, prefix: str) -> dict[str, Any]:
    same_names = ("score", "reasoning", "tool_calls", "label", "capped", "unparsed")
    values = {f"{prefix}{name}": answer and getattr(answer, name) for name in same_names}
    return {**values, f"{prefix}answer": answer and answer.text}


def _write_json_lines(rows: Iterable[ScoredRow], to: TextIO) -> int:
    count = 0
    for row in rows:
        to.write(f"{row.to_json()}\n")
        count += 1
    return count


def write_json_array(rows: Iterable[ScoredRow], to: TextIO) -> int:
    """Write one JSON array, row by row, and return its length."""
    count = 0
    for row in rows:
        to.write(f"{',' if count else '['}\n{row.to_json()}")
        count += 1
    to.write("\n]\n" if count else "[]\n")
    return count


def _write_csv(rows: Iterable[ScoredRow], to: TextIO) -> int:
    csv.writer(to).writerow(field.name for field in fields(ScoredRow))
    # Some spreadsheets also split unquoted text at semicolons and tabs.
    writer, count = csv.writer(to, quoting=csv.QUOTE_NONNUMERIC), 0
    for row in rows:
        values = {**vars(row), "prompt": _transcript(row.prompt)}
        writer.writerow(map(_cell, values.values()))
        count += 1
    return count


def _transcript(prompt: list[dict[str, Any]]) -> str:
    """Return a lone question as it is, and a longer prompt with each turn's role."""
    if [turn["role"] for turn in prompt] == ["user"]:
        return _as_text(prompt[0].get("content"))
    return "\n".join(
        f"{turn['role']}: {_as_text(turn[part])}"
        for turn in prompt
        for part in ("content", "tool_calls")
        if turn.get(part)
    )


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _cell(value: Any) -> int | float | str:
    """Return a CSV cell, with an apostrophe before text that a spreadsheet would convert."""
    if isinstance(value, int | float):
        return value
    text = _as_text(value) if value else ""
    # In any language, a number, a date or an amount has a digit and at most one word.
    may_be_number = re.search(r"\d", text) and len(_WORD.findall(text)) <= 1
    return f"'{text}" if may_be_number or _FORMULA_OR_BOOLEAN.match(text) else text


_WRITERS: dict[str, Callable[[Iterable[ScoredRow], TextIO], int]] = {
    ".jsonl": _write_json_lines,
    ".json": write_json_array,
    ".csv": _write_csv,
}
