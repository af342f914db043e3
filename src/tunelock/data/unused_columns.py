"""Refuses rows whose meaning would change if the columns that fill no part were left out."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from tunelock.data.column_names import ANSWERS_TO_TEXT, FEEDBACK, NAMES, RATING, fold
from tunelock.data.columns import Layout
from tunelock.data.records import BadRow, Row, quoted, quoted_list
from tunelock.data.turns import REASONING_FIELDS, as_number, is_blank
from tunelock.errors import InputError
from tunelock.words import printable

# These match folded names.
_REASONING = re.compile("reasoning(content)?|thinking|thoughts?|(complex)?cot|chainofthought")
_WEIGHT = re.compile("(loss|sample|example|row)?weights?")
_CONTEXT = re.compile(
    "|".join([*NAMES["input"], *NAMES["history"], *NAMES["media"], *NAMES["text"]])
    + "|(answer)?(choices|options)|(choice|option)[a-j0-9]|[a-e]|documents?|article|passages|"
    "contexts|table|schema"
)
NEGATIVE = re.compile(
    r"no|bad|poor|wrong|negative|rejected|incorrect|undesirable|unhelpful|(thumbs.?)?down", re.I
)
# These match the last word of a name, such as `doc_id`, `createdAt` or `token_count`.
_ENDS_IN_CONTEXT = re.compile(
    r"^(?!(n|num|has|is)_).+_(contexts?|schema|documents?|passages?|article|choices|options)$"
)
_METADATA = re.compile(
    r"(^|_)(u?u?id|idx|index|hash|sha\d*|url|uri|path|file_?name|licen[cs]e|dump|split|timestamp|"
    r"at|created|added|updated|version|meta|metadata|count|length|language_score|unnamed_\d+|"
    r"index_level_\d+)$"
)
# Beside other metadata these describe a document. Alone, they may well be the answer.
_DESCRIPTIVE = re.compile(r"(^|_)(title|date|time|source)$")
_NAMES_A_CLASS = re.compile("label|class|categor|intent|topic")


class UnclearColumn(InputError):
    """The spec must say what a column is for. Dropping the row would not settle that."""


@dataclass(frozen=True)
class _ColumnGroups:
    """The columns of one layout that may change what a row means."""

    labels: list[str]
    """Feedback on the answer, and weights."""
    ratings: list[str]
    """Feedback that counts only in SFT. Rewards and scripts may give it another meaning."""
    reasoning: list[str]
    context: list[str]
    """What a prompt may refer to."""
    content: list[str]
    """All but ids and other metadata."""

    @cached_property
    def need_check(self) -> bool:
        return bool(self.labels or self.ratings or self.reasoning or self.context)


class UnusedColumns:
    """Checks the rows of one source. `given` holds the parts that the spec names."""

    def __init__(
        self,
        method: str,
        given: Collection[str],
        section: str,
        warn: Callable[[str], None],
        *,
        is_eval: bool,
    ) -> None:
        self._method = method
        self._given = set(given)
        self._section = section
        self._warn = warn
        self._is_eval = is_eval
        self.filtered_by: set[str] = set()
        """The folded columns of the source's `where`, which has settled what they mean."""
        self._first_labels: dict[str, float] = {}
        self._first_beside_text: Row | None = None

    def check(self, row: Row, shaped: Row, layout: Layout, used: Collection[str]) -> None:
        """Raise `BadRow` or `UnclearColumn` if `shaped` lacks something that `row` says."""
        groups = _column_groups(layout)
        if "text" not in used and not groups.need_check:
            return
        consumed = {layout.columns.get(part) for part in used} | layout.templated
        consumed.update(*(layout.ambiguous.get(part, ()) for part in used))

        def unused(names: list[str]) -> list[str]:
            return [name for name in names if name not in consumed and not is_blank(row[name])]

        # A pair or a KTO row already says which answer is good, and a bare prompt has none.
        if self._method != "grpo" or "answer" in shaped:
            for name in unused(groups.labels):
                if not shaped.keys() & {"chosen", "desirable"} or _is_weight(name):
                    self._check_label(name, row[name], shaped, layout)
        if "messages" in shaped and "desirable" not in shaped:
            for name in unused(groups.ratings):
                self._check_label(name, row[name], shaped, layout)
        # GRPO's rewards get every column, and a spec that names the prompt has made its choice.
        if self._method == "grpo" or self._given & {"text", "prompt", "input", "messages"}:
            return
        if "text" in shaped:
            others = [name for name in unused(groups.content) if row[name] != shaped["text"]]
            if varying := self._varying(row, others):
                raise self._lost_answer(varying[0], layout)
            return

        def missing(names: list[str]) -> list[str]:
            return [name for name in unused(names) if not _is_in_turns(name, row[name], shaped)]

        if lost := missing(groups.context):
            raise self._lost_context(lost, layout, text_is_prompt="text" in used)
        if self._given or "messages" not in shaped:
            return
        if not self._is_eval and (lost := missing(groups.reasoning)):
            raise self._lost_reasoning(lost[0], layout)
        if "text" in used:
            # That the text is the whole prompt was a guess. Further labels are no part of it.
            others = [name for name in unused(groups.content) if not _names_a_label(name)]
            if varying := self._varying(row, others):
                raise self._lost_context(varying, layout, text_is_prompt=True)

    def _check_label(self, name: str, value: Any, shaped: Row, layout: Layout) -> None:
        if fold(name) in self.filtered_by or _repeats_answer(value, shaped):
            return
        number = as_number(value)
        is_weight = _is_weight(name)
        is_negative = bool(NEGATIVE.fullmatch(str(value).strip())) and not is_weight
        is_bad = is_negative or (number is not None and number <= 0)
        if not is_bad and (number is None or self._first_labels.setdefault(name, number) == number):
            return
        parts = ("completion", "messages", "chosen", "text")
        if self._given.intersection(parts):
            self._warn(f"{quoted(name)} may mark or weight the row, and was ignored")
            return
        part = next((part for part in parts if part in layout.columns), "completion")
        opt_out = f"ignore the column by naming the one to train on: {self._setting(part, layout)}"
        if is_bad:
            marked = "a row not to train on" if is_weight else "an answer to avoid"
            raise BadRow(
                f"{quoted(name)} is {quoted(value)}, which marks {marked}.",
                f"Remove such rows with `where`, or {opt_out}.",
            )
        raise UnclearColumn(
            f"{quoted(name)} differs between rows, but every row is trained on with the same "
            "weight.",
            f"Keep only the rows to train on with `where`, or {opt_out}.",
        )

    def _varying(self, row: Row, names: list[str]) -> list[str]:
        """Return the columns that differ from the first row's. A constant one says nothing."""
        values = {name: row[name] for name in names}
        if self._first_beside_text is None:
            self._first_beside_text = values
        first = self._first_beside_text
        return [name for name in first | values if first.get(name) != values.get(name)]

    def _lost_answer(self, name: str, layout: Layout) -> UnclearColumn:
        text = printable(layout.columns.get("text", "text"))
        return UnclearColumn(
            f"{quoted(name)} would be left out if the rows were trained on as plain text.",
            f"If it is the answer, set `columns: {{prompt: {text}, completion: "
            f"{printable(name)}}}`. If not, set {self._setting('text', layout)}.",
        )

    def _lost_reasoning(self, name: str, layout: Layout) -> UnclearColumn:
        answer = _answer_column(layout)
        if "messages" in layout.columns or answer is None:
            keep = "give it as the assistant turn's `reasoning_content`"
            drop = self._setting("messages", layout)
        else:
            template = printable(f"<think>{{{name}}}</think>{{{answer}}}")
            keep = f'set `template: {{completion: "{template}"}}`'
            drop = f"`columns: {{completion: {printable(answer)}}}` under `{self._section}`"
        return UnclearColumn(
            f"the reasoning in {quoted(name)} would not be trained on.",
            f"To train on it, {keep}. To train on the answers alone, set {drop}.",
        )

    def _lost_context(
        self, names: list[str], layout: Layout, *, text_is_prompt: bool = False
    ) -> UnclearColumn:
        asked = [layout.columns[part] for part in ("prompt", "input") if part in layout.columns]
        part = "prompt" if asked and "messages" not in layout.columns else "messages"
        setting, answer_template = self._setting(part, layout), ""
        if text_is_prompt:
            # A label is recognised only beside `text`, so both remedies name it.
            part, asked = "prompt", [layout.columns.get("text", "text")]
            answer = printable(_answer_column(layout) or "COLUMN")
            parts = f"prompt: {printable(asked[0])}, completion: {answer}"
            setting = f"`columns: {{{parts}}}` under `{self._section}`"
            answer_template = f', completion: "{{{answer}}}"'
        hint = f"To train on the rest alone, set {setting}."
        if media := [name for name in names if fold(name) in NAMES["media"]]:
            return UnclearColumn(f"only text is trained on, and not {quoted_list(media)}.", hint)
        if part == "prompt":
            lines = [f"{{{name}}}" for name in asked] + [f"{name}: {{{name}}}" for name in names]
            prompt = printable("\n".join(lines))
            template = f'`template: {{prompt: "{prompt}"{answer_template}}}`'
            hint = f"Write the whole prompt as {template}. {hint}"
        return UnclearColumn(f"the prompt lacks {quoted_list(names)}, which it may need.", hint)

    def _setting(self, part: str, layout: Layout) -> str:
        column = layout.columns.get(part) or layout.columns.get("input", "COLUMN")
        return f"`columns: {{{part}: {printable(column)}}}` under `{self._section}`"


def labels_and_weights(row: Row, layout: Layout) -> Row:
    """Return a row's weights and its feedback on the answer, for a script to act on."""
    return {
        name: row[name]
        for name in sorted(_column_groups(layout).labels)
        if as_number(row[name]) is not None or NEGATIVE.fullmatch(str(row[name]).strip())
    }


@lru_cache(maxsize=256)
def _column_groups(layout: Layout) -> _ColumnGroups:
    keys = layout.keys
    content = [key for key in keys if not _is_metadata(key, _METADATA)]
    if len(content) < len(keys):
        content = [key for key in content if not _is_metadata(key, _DESCRIPTIVE)]
    return _ColumnGroups(
        labels=[key for key in keys if FEEDBACK.fullmatch(fold(key)) or _is_weight(key)],
        ratings=[key for key in keys if RATING.fullmatch(fold(key))],
        reasoning=[key for key in keys if _REASONING.fullmatch(fold(key))],
        context=[key for key in keys if _is_context(key)],
        content=content,
    )


def _answer_column(layout: Layout) -> str | None:
    return layout.columns.get("completion") or layout.columns.get("label")


def _is_weight(name: str) -> bool:
    return _WEIGHT.fullmatch(fold(name)) is not None


def _is_context(name: str) -> bool:
    return bool(_CONTEXT.fullmatch(fold(name)) or _ENDS_IN_CONTEXT.match(_snake_case(name)))


def _names_a_label(name: str) -> bool:
    return fold(name) in ANSWERS_TO_TEXT or bool(_NAMES_A_CLASS.search(fold(name)))


def _snake_case(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()


def _is_metadata(name: str, pattern: re.Pattern[str]) -> bool:
    words = _snake_case(name)
    return bool(pattern.search(words)) and not _NAMES_A_CLASS.search(words)


def _repeats_answer(value: Any, shaped: Row) -> bool:
    """Tell a class label, such as `no`, that is itself the answer."""
    answer = shaped["messages"][-1]["content"] if "messages" in shaped else shaped.get("answer")
    return str(value).strip().casefold() == str(answer).strip().casefold()


def _is_in_turns(name: str, value: Any, shaped: Row) -> bool:
    """Return whether a column adds nothing to the text of a row's turns."""
    turns = shaped.get("messages") or shaped["prompt"]
    said = [turn.get(key, "") for turn in turns for key in ("content", *REASONING_FIELDS)]
    if all(any(text.strip() in part for part in said) for text in _texts_in(value)):
        return True
    # Datasets often keep the whole row, formatted, beside its parts.
    asked = next((turn["content"] for turn in turns if turn["role"] == "user"), "")
    return fold(name) in ("text", "input") and asked.strip().partition("\n")[0] in str(value)


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _texts_in(item)]
    return [] if value is None else [str(value)]
