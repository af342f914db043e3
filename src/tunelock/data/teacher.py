"""Puts a teacher's answers into the rows that have none."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tunelock.data.json_values import encode_row
from tunelock.data.profile import Profile
from tunelock.data.reader import MAX_LABEL_CHARACTERS
from tunelock.data.records import BadRow, Row
from tunelock.data.row_sets import MAX_LABELS, RowSet, metadata_path
from tunelock.errors import InputError
from tunelock.words import counted

Teacher = Callable[[list[Row]], list[Row | str]]
"""Gives each row its answer as an assistant's turn, or else a word for why it has none."""

_HINTS = {
    "cut": "Raise the endpoint's 'args.max_tokens' to let replies finish.",
    "failed": "--refresh makes the failed calls again, and new answers then make a new run.",
}


def with_answers(
    sets: dict[str, RowSet], method: str, teacher: Teacher, profile: Profile
) -> dict[str, RowSet]:
    """Return the sets with the teacher's answers, less the rows that it gave no usable one."""
    asked = [row for rows in sets.values() for row in _read(rows) if _is_unanswered(row)]
    answers = iter(teacher(asked) if asked else [])
    return {role: _answered(role, rows, method, answers, profile) for role, rows in sets.items()}


def _answered(
    role: str, rows: RowSet, method: str, answers: Iterator[Row | str], profile: Profile
) -> RowSet:
    path, metadata = rows.path.with_name(f"{role}-answered"), rows.metadata(0, rows.count)
    is_kept, left_out = np.ones(rows.count, np.bool_), Counter[str]()
    labels: dict[str, int] | None = {}
    taught = 0
    with path.open("wb") as file:
        for index, row in enumerate(_read(rows)):
            answer = next(answers) if _is_unanswered(row) else None
            try:
                row = _with_answer(row, answer, method) if isinstance(answer, dict) else row
                line = encode_row(row)
            except BadRow:
                answer = "unreadable"
            if isinstance(answer, str):
                is_kept[index] = False
                left_out[answer] += 1
                continue
            file.write(line)
            taught += answer is not None
            label = str(row["messages"][-1]["content"] if "messages" in row else row.get("answer"))
            if labels is None or len(labels) > MAX_LABELS or len(label) > MAX_LABEL_CHARACTERS:
                labels = None
            metadata["label"][index] = (
                0 if labels is None else labels.setdefault(label, len(labels))
            )
            metadata["hash"][index] = hash(line) % 2**64
    metadata[is_kept].tofile(metadata_path(path))
    profile.taught[role] = taught
    if left_out:
        profile.left_out[role] = dict(left_out)
        _report(role, left_out, rows.place(int(is_kept.argmin())), bool(is_kept.any()), profile)
    names = list(labels) if labels and "" not in labels else []
    return replace(rows, path=path, count=int(is_kept.sum()), label_names=names)


def _report(
    role: str, left_out: Counter[str], first: str, has_rows: bool, profile: Profile
) -> None:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in sorted(left_out.items()))
    rows = counted(left_out.total(), f"{role} row")
    problem = f"Left out {rows} for the teacher's reply ({reasons}). The first is {first}."
    hint = " ".join(text for reason, text in _HINTS.items() if reason in left_out)
    if not has_rows:
        raise InputError(f"{problem} No {role} row is left.", hint or "Check the endpoint's model.")
    profile.warnings.append(f"{problem} {hint}".strip())


def _read(rows: RowSet) -> Iterator[Row]:
    with rows.path.open("rb") as lines:
        yield from map(json.loads, lines)


def _is_unanswered(row: Row) -> bool:
    return "prompt" in row and row.get("answer") in (None, "")


def _with_answer(row: Row, turn: Row, method: str) -> Row:
    if method == "grpo":
        if not turn["content"]:
            raise BadRow("the answer is a tool call.", "")
        return {**row, "answer": turn["content"]}
    tools = {"tools": row["tools"]} if "tools" in row else {}
    return {"messages": [*row["prompt"], turn], **tools}
