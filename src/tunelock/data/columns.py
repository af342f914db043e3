"""Maps a row's columns to its parts: as the spec's `columns` and `template` say, or by name."""

import re
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from tunelock.data.column_names import (
    ANSWERS_TO_TEXT,
    FEEDBACK,
    NESTED,
    PART_OF,
    RATING,
    REFERENCES,
    USUAL_PAIRS,
    fold,
)
from tunelock.data.json_values import as_json_text
from tunelock.data.records import BadRow, Row, quoted, quoted_list
from tunelock.data.turns import as_text, is_blank, unpack
from tunelock.errors import InputError
from tunelock.spec.data import Data
from tunelock.words import printable

_NAME = r"\w[\w .\-/()#?]*"
# Other braces stay as they are, so a template can hold JSON or LaTeX.
_PLACEHOLDER = re.compile(rf"\{{\{{({_NAME})\}}\}}|\{{({_NAME})\}}")

# Naming one of these parts rules out the shapes that would otherwise be preferred to it.
_RULES_OUT = {
    "text": ("messages", "prompt", "input", "completion", "chosen", "rejected", "history"),
    "messages": ("prompt", "input", "text"),
    "prompt": ("messages", "input", "text"),
    "completion": ("label",),
}
_GRPO_ANSWERS = ("answer", "finalanswer", "groundtruth")
_SIMPLE = {frozenset({"prompt", "completion"}): "exchange", frozenset({"messages"}): "messages"}


class UnknownShape(BadRow):
    """The row's columns do not tell what to train on."""


@dataclass(frozen=True, eq=False)
class Layout:
    """The mapping from one set of column names to the parts of a row."""

    keys: tuple[str, ...]
    """All the columns."""
    columns: dict[str, str]
    """The column of each part."""
    ambiguous: dict[str, list[str]]
    """The parts that several columns could each hold, with those columns."""
    paths: dict[str, str]
    """The dotted path of each part that is nested inside a column."""
    templated: frozenset[str]
    """The columns that paths and templates read."""
    simple: str | None
    """`exchange` or `messages`, if a row's only parts are these, each in a column of its own."""


class Columns:
    """Extracts the parts of each row, such as its prompt and its answer."""

    def __init__(self, data: Data, method: str) -> None:
        self._named = {_part(part): column for part, column in data.columns.items()}
        self._templates = {_part(part): text for part, text in data.template.items()}
        self._method = method
        self.given = self._named.keys() | self._templates.keys()
        self._placeholders = [name for text in self._templates.values() for name in _fields(text)]
        wanted = [*self._named.values(), *self._placeholders]
        self._wanted = {fold(name) for path in wanted for name in (path, path.split(".")[0])}
        self.layout = lru_cache(maxsize=256)(self._find_layout)
        if "feedback" in self.given and method != "kto":
            raise InputError(
                f"Only the method kto reads `feedback`, and these rows are read for {method}.",
                "Remove it, and keep the good answers with `where`.",
            )
        for part, text in self._templates.items():
            if part in ("prompt", "text") and not _fields(text):
                raise InputError(
                    f"The template for '{part}', {quoted(text)}, uses no column, so every row "
                    "would be the same.",
                    "Write a column in single braces, as in {question}.",
                )

    def is_column(self, name: str) -> bool:
        """Return whether a name is one that rows are recognised by."""
        folded = fold(name)
        return folded in PART_OF or folded in self._wanted

    def pick(self, row: Row, layout: Layout) -> Row:
        """Return the row's parts by name."""
        parts = {part: row[column] for part, column in layout.columns.items()}
        for part, path in layout.paths.items():
            # A path that the spec did not give is only a place where the part may be.
            with nullcontext() if part in self.given else suppress(BadRow):
                parts[part] = look_up(row, path, "`columns`")
        for part, text in self._templates.items():
            parts[part] = _PLACEHOLDER.sub(lambda match: _fill(row, match), text)
        for part, ambiguous in layout.ambiguous.items():
            values = [row[column] for column in ambiguous if not is_blank(row[column])]
            if all(value == values[0] for value in values):
                parts[part] = values[0] if values else None
            else:
                key = "completion" if part == "label" else part
                parts[part] = UnknownShape(
                    f"the columns {quoted_list(ambiguous)} could each be the {part}.",
                    f"Choose one with `columns: {{{key}: {printable(ambiguous[0].strip())}}}`.",
                )
        return parts

    def _find_layout(self, keys: tuple[str, ...]) -> Layout:
        columns, paths = {}, {}
        for part, name in self._named.items():
            if (key := _find(keys, name)) is None:
                paths[part] = name
            else:
                columns[part] = key
        templated = frozenset(
            key
            for path in [*paths.values(), *self._placeholders]
            if (key := _find(keys, path) or _find(keys, path.split(".")[0]))
        )
        closed = self.given.union(*(_RULES_OUT.get(part, ()) for part in self.given))
        if "text" in self.given and self._method != "grpo":
            closed.add("label")
        candidates: dict[str, list[str]] = {}
        for key in keys:
            recognised = PART_OF.get(fold(key))
            if recognised and recognised not in closed and key not in columns.values():
                candidates.setdefault(recognised, []).append(key)
        self._break_ties(candidates)
        free = [key for key in keys if key not in columns.values()]
        paths |= self._add_fallbacks(free, candidates, closed)
        if self._method == "kto":
            self._add_feedback(free, candidates)
        columns |= {part: found[0] for part, found in candidates.items() if len(found) == 1}
        ambiguous = {part: found for part, found in candidates.items() if len(found) > 1}
        simple = None if ambiguous or paths or self._templates else _SIMPLE.get(frozenset(columns))
        return Layout(keys, columns, ambiguous, paths, templated, simple)

    def _add_fallbacks(
        self, keys: list[str], candidates: dict[str, list[str]], closed: set[str]
    ) -> dict[str, str]:
        """Add the columns whose meaning depends on the others, and return the nested parts."""
        taken = closed | candidates.keys()
        is_reference = any(fold(key) in _GRPO_ANSWERS for key in candidates.get("completion", []))
        if self._method == "grpo" and "completion" not in closed and not is_reference:
            taken.discard("completion")
        if self._method == "script" or "rejected" in taken:
            taken.add("completion")
        paths = {}
        for key in keys:
            part, inner = NESTED.get(fold(key), ("", ""))
            if fold(key) in REFERENCES and "completion" not in taken:
                candidates["completion"] = [key]
                taken.add("completion")
            elif part and part not in taken:
                paths[part] = f"{key}.{inner}"
                taken.add(part)
        beside_text = "text" in candidates and not taken & {"prompt", "messages", "completion"}
        answers = [key for key in keys if fold(key) in ANSWERS_TO_TEXT]
        if beside_text and answers and self._method in ("sft", "dpo", "kto"):
            candidates["label"] = [*candidates.get("label", []), *answers]
        return paths

    def _add_feedback(self, keys: list[str], candidates: dict[str, list[str]]) -> None:
        """Find the column of feedback on the answer. Without an answer, a `label` is the answer."""
        if "feedback" in self.given or not {"completion", "messages"} & {*candidates, *self.given}:
            return
        candidates.pop("label", None)
        keys = [key for key in keys if PART_OF.get(fold(key)) in (None, "label")]
        for pattern in (FEEDBACK, RATING):
            if found := [key for key in keys if pattern.fullmatch(fold(key))]:
                candidates.setdefault("feedback", found)

    def _break_ties(self, candidates: dict[str, list[str]]) -> None:
        """Choose among several columns for one part, where a common convention decides it."""

        def keep(part: str, name: str) -> None:
            if named := [key for key in candidates.get(part, []) if fold(key) == name]:
                candidates[part] = named

        for part, found in candidates.items():
            # A lone letter is a question or an answer only when nothing better is there.
            candidates[part] = [key for key in found if len(fold(key)) > 1] or found
        if "prompt" not in candidates or len(fold(candidates["prompt"][0])) > 1:
            answers = [key for key in candidates.pop("completion", []) if len(fold(key)) > 1]
            candidates |= {"completion": answers} if answers else {}
        if self._method == "grpo":
            for name in _GRPO_ANSWERS:
                keep("completion", name)
        names = {fold(key) for found in candidates.values() for key in found}
        pairs = [pair for pair in USUAL_PAIRS if names.issuperset(pair)]
        if "prompt" in names and ("completion" in names or "chosen" in candidates):
            keep("prompt", "prompt")
            keep("completion", "completion")
        elif self._method == "grpo":
            keep("prompt", "prompt")
        elif len(pairs) == 1 and len(candidates["prompt"]) == 1:
            keep("completion", pairs[0][1])
        for part in ("messages", "chosen", "rejected", "system"):
            keep(part, part)


def _part(name: str) -> str:
    return "completion" if name == "answer" else name


def _fields(template: str) -> list[str]:
    return [match[2] for match in _PLACEHOLDER.finditer(template) if match[2]]


def _find(keys: Iterable[str], name: str) -> str | None:
    if name in keys:
        return name
    similar = [key for key in keys if fold(key) == fold(name)]
    return similar[0] if len(similar) == 1 else None


def look_up(row: Row, path: str, setting: str) -> Any:
    """Return a column, or what a path such as `answers.text.0` reaches inside one."""
    if (key := _find(row, path)) is not None:
        return row[key]
    value: Any = row
    for step in path.split("."):
        value = unpack(value, f"the start of {quoted(path)}")
        if isinstance(value, dict) and (key := _find(value, step)) is not None:
            value = value[key]
        elif (
            isinstance(value, list)
            and re.fullmatch(r"-?[0-9]{1,9}", step)
            and -len(value) <= int(step) < len(value)
        ):
            value = value[int(step)]
        else:
            raise BadRow(
                f"{setting} names {quoted(path)}, which this row lacks; its columns are "
                f"{quoted_list(row)}.",
                f"{_nearest(path, tuple(row))}Correct the name or the row.",
            )
    return value


@lru_cache(maxsize=256)
def _nearest(name: str, keys: tuple[str, ...]) -> str:
    folded = {fold(key): key for key in keys}
    found = get_close_matches(fold(name), folded, n=1, cutoff=0.8) if "." not in name else []
    return f"Did you mean {quoted(folded[found[0]])}? " if found else ""


def _fill(row: Row, match: re.Match[str]) -> str:
    if match[1]:
        return f"{{{match[1]}}}"
    value = look_up(row, match[2], "`template`")
    if isinstance(value, dict | list):
        return as_json_text(value)
    return "" if value is None else as_text(value, quoted(match[2]))
