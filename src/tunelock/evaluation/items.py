"""Held-out rows as prompts with their reference answers."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tunelock.chat.reasoning import split_reasoning
from tunelock.evaluation.metrics import (
    JUDGE,
    LOSS,
    PREFERENCE,
    REWARD,
    REWARD_ACCURACY,
    TOOL_CALL,
    is_custom,
    text_metric,
)
from tunelock.evaluation.scores import ToolCall

Row = dict[str, Any]


@dataclass(frozen=True)
class Item:
    """One answer that the models are asked for."""

    row: Row
    """The normalised row, of any method."""
    index: int
    """The row's position in its file."""
    prompt: list[Row]
    """Empty for plain text."""
    reference: str | None = None
    """The right answer's content, without its reasoning."""
    reasoning: str | None = None
    calls: list[ToolCall] = field(default_factory=list)
    turn: Row | None = None
    """The right answer as the row has it."""

    def as_input(
        self, metric: str, examples: Sequence["Item"] = (), system: str | None = None
    ) -> Row:
        """Return the generation job's input for this item, with the examples and `system`."""
        row = self.row
        tools = {"tools": row["tools"]} if row.get("tools") else {}
        if metric in (PREFERENCE, REWARD_ACCURACY) and self.is_desirable is None:
            sides = {side: row[side] for side in ("chosen", "rejected")}
            return {"prompt": _with_examples(examples, system, row["prompt"]), **sides, **tools}
        if metric not in (LOSS, REWARD_ACCURACY):
            columns = {"row": row} if metric == REWARD else {}
            return {"prompt": _with_examples(examples, system, self.prompt), **tools, **columns}
        if not (self.prompt or "messages" in row):
            return {"text": row["text"]}
        answered = row.get("messages") or [*map(_unscored, self.prompt), self.turn]
        return {"messages": _with_examples(examples, system, answered, scored=False), **tools}

    @property
    def is_desirable(self) -> bool | None:
        """The feedback on the answer of a KTO row. It is None for any other row."""
        feedback = self.row.get("desirable") if "messages" in self.row else None
        return feedback if isinstance(feedback, bool) else None

    @property
    def system(self) -> str | None:
        has_one = self.prompt and self.prompt[0]["role"] == "system"
        return self.prompt[0]["content"] if has_one else None

    def unfit_for(self, metric: str, pattern: str | None, shots: int) -> str | None:
        """Return why a metric cannot score it, or None if it can."""
        if metric == REWARD_ACCURACY and self.is_desirable is not None:
            return None
        if metric in (PREFERENCE, REWARD_ACCURACY):
            return None if "rejected" in self.row else "is not a preference pair"
        if metric == LOSS and isinstance(self.row.get("text"), str) and not self.prompt:
            return "is plain text, which takes no examples" if shots else None
        if metric == LOSS and self.row.get("messages"):
            return None
        if not self.prompt:
            return "has no prompt with an answer in text"
        if self.reference is None and not _needs_no_reference(metric, pattern):
            others = ", ".join(map(repr, sorted(self.row.keys() - {"prompt", "tools", "answer"})))
            hint = f" (if it is in {others}, set `columns: {{answer: COLUMN}}`)" if others else ""
            return f"has no answer{hint}"
        if self.calls or metric in (LOSS, TOOL_CALL) or _needs_no_reference(metric, pattern):
            return None
        if self.reasoning and not self.reference:
            return "has only reasoning, and no answer after it"
        scorer = text_metric(metric, pattern)
        if scorer and self.reference and not scorer.accepts(self.reference):
            return f"has an answer that {scorer.refusal}"
        return None


def read_items(rows: Path) -> list[Item]:
    """Return each row's last answer."""
    with rows.open("rb") as file:
        return [item_of(json.loads(line), index) for index, line in enumerate(file)]


def item_of(row: Row, index: int = 0) -> Item:
    """Return a row's last answer."""
    *_, last = Item(row, index, []), *_answers(row, index)
    return last


def items_for(metric: str, rows: Iterable[Item]) -> list[Item]:
    """Return what a metric scores: under `tool_call` every answer of a row, or else its last.

    An undesirable answer is no reference, so its row is left to the metrics that need none.
    """
    if metric not in (REWARD_ACCURACY, PREFERENCE, JUDGE):
        rows = [row for row in rows if row.is_desirable is not False]
    if metric != TOOL_CALL:
        return list(rows)
    return [item for last in rows for item in list(_answers(last.row, last.index)) or [last]]


def _answers(row: Row, index: int) -> Iterator[Item]:
    """Yield the assistant turns that would be trained on."""
    prompt = row["prompt"] if _are_turns(row.get("prompt")) else []
    if prompt and "chosen" not in row:
        answer = row.get("answer")
        if answer is None:
            yield Item(row, index, prompt)
        else:
            text = answer if isinstance(answer, str) else json.dumps(answer)
            yield _item(row, index, prompt, {"role": "assistant", "content": text})
        return
    answers = row["chosen"] if prompt else row.get("messages")
    messages = [*prompt, *answers] if isinstance(answers, list) and _are_turns(answers) else []
    for position in range(max(len(prompt), 1), len(messages)):
        turn = messages[position]
        is_answer = turn["role"] == "assistant" and turn.get("weight") != 0
        if is_answer and (turn.get("content") or turn.get("tool_calls")):
            yield _item(row, index, messages[:position], turn)


def _item(row: Row, index: int, prompt: list[Row], turn: Row) -> Item:
    if (unanswered := Item(row, index, prompt)).is_desirable is False:
        return unanswered
    inline, content = split_reasoning(turn.get("content") or "")
    reasoning = turn.get("reasoning_content") or turn.get("thinking") or inline
    calls = [call["function"] for call in turn.get("tool_calls") or []]
    return Item(row, index, prompt, content, reasoning, calls, turn)


def _needs_no_reference(metric: str, pattern: str | None) -> bool:
    has_no_group = pattern is not None and not re.compile(pattern).groups
    return metric in (JUDGE, REWARD) or is_custom(metric) or has_no_group


def _are_turns(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(t, dict) and "role" in t for t in value)


def _with_examples(
    examples: Sequence[Item], system: str | None, messages: list[Row], *, scored: bool = True
) -> list[Row]:
    """Put the examples between the system prompt and the question."""
    shown = [
        turn if scored else _unscored(turn)
        for example in examples
        for turn in (*example.prompt, example.turn)
        if turn and turn["role"] != "system"
    ]
    own = messages[:1] if messages[0]["role"] == "system" else []
    opening = own if system is None else [{"role": "system", "content": system}]
    return [*opening, *shown, *messages[len(own) :]]


def _unscored(turn: Row) -> Row:
    """Return a turn that adds nothing to the loss."""
    return {**turn, "weight": 0} if turn["role"] == "assistant" else turn
