"""Reads the parts of one row, such as its prompt and its answer, as texts and turns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tunelock.data.column_names import fold
from tunelock.data.columns import Layout, UnknownShape
from tunelock.data.records import BadRow, DateCell, Row, quoted, quoted_list
from tunelock.data.turns import (
    as_text,
    holds_turns,
    is_blank,
    is_transcript,
    read_history,
    read_tools,
    read_turns,
    system_text,
)

_NEEDS = {
    "sft": "messages, a prompt and a completion, or text",
    "dpo": "a prompt with a chosen and a rejected answer",
    "kto": "a prompt, an answer and a column such as `label` that says whether it is good",
    "grpo": "a prompt or messages",
}
_USUAL_PARTS = {
    "sft": ("prompt", "completion"),
    "dpo": ("prompt", "chosen", "rejected"),
    "kto": ("prompt", "completion", "feedback"),
    "grpo": ("prompt", "answer"),
}


@dataclass(slots=True)
class Parts:
    """One row's values by part, with a record of which parts have been used."""

    row: Row
    layout: Layout
    values: Row
    """The value of each part."""
    system: str | None
    """The system prompt for a row that has none."""
    section: str
    """The section of the spec whose `columns` apply."""
    warn: Callable[[str], None]
    """Called with a warning about a usable row."""
    used: set[str] = field(default_factory=set)
    """The parts that have been taken."""

    def has(self, part: str) -> bool:
        return part in self.values and not is_blank(self.values[part])

    def take(self, part: str) -> Any:
        """Return a part's value, and record that the part was used."""
        value = self.values[part]
        if type(value) is not str:
            if isinstance(value, UnknownShape):
                raise value
            if isinstance(value, DateCell):
                self.warn(
                    "A cell holds a date or time and was read in ISO form, since a sheet does not "
                    "keep what was typed; format the column as text to keep your spelling"
                )
        self.used.add(part)
        return value

    def name(self, part: str) -> str:
        """Return the quoted name of a part's column, for a message."""
        return quoted(self.layout.paths.get(part) or self.layout.columns.get(part, part))

    def text(self, part: str) -> str:
        value = self.take(part)
        return value if type(value) is str else as_text(value, self.name(part))

    def turns(self, part: str) -> list[Row]:
        return read_turns(self.take(part), self.name(part))

    def empty(self, part: str) -> BadRow:
        return BadRow(f"{self.name(part)} is empty.", "Fill it in, or remove the row.")

    def unknown(self, method: str) -> UnknownShape:
        """Return the error for a row whose columns do not fit the method."""
        found = (
            f"the row has the columns {quoted_list(self.row)}" if self.row else "the row is empty"
        )
        if method == "sft" and self.has("chosen") and self.has("rejected"):
            return UnknownShape(
                f"{found}, which make a preference pair.",
                "Use the method dpo, or train on the better answer with `columns: "
                "{completion: chosen}`.",
            )
        if method == "kto" and self.has("chosen") and self.has("rejected"):
            return UnknownShape(f"{found}, which make a preference pair.", "Use the method dpo.")
        in_spec = ", ".join(f"{part}: COLUMN" for part in _USUAL_PARTS[method])
        flag = "--columns " if self.section == "data" else f"--set {self.section}.columns."
        as_flags = " ".join(f"{flag}{part}=COLUMN" for part in _USUAL_PARTS[method])
        command = "data" if self.section == "data" else "eval"
        return UnknownShape(
            f"{found}, but {method} needs {_NEEDS[method]}.",
            "Add what is missing (or a header row), or say which is which: `columns: "
            f"{{{in_spec}}}` under `{self.section}` in a spec, or {as_flags} for `tunelock "
            f"{command}`.",
        )

    def prompt(self) -> list[Row] | None:
        """Return the turns that a prompt, an input and a history make."""
        if self.has("prompt"):
            value = self.take("prompt")
            if holds_turns(value):
                return self.turns("prompt")
            if is_transcript(value) and value.rstrip().endswith("Assistant:"):
                return self.turns("prompt")[:-1]
            text = self.text("prompt")
            if self.has("input") and (addition := self.text("input")) != text:
                text = f"{text}\n\n{addition}"
        elif self.has("input") and ("prompt" not in self.values or self._has_alpaca_input()):
            value = self.take("input")
            if holds_turns(value) or (isinstance(value, dict) and "messages" in value):
                if isinstance(value, dict) and value.get("tools"):
                    self.values["tools"] = value["tools"]
                return self.turns("input")
            text = self.text("input")
        else:
            return None
        if text[-1] == " ":
            self.warn(
                "The prompt ends in a space, which was kept. The chat template already separates "
                "it from the answer, so remove it unless your prompts will have it in use"
            )
        turn = {"role": "user", "content": text}
        if self.has("history"):
            return [*read_history(self.take("history"), self.name("history")), turn]
        return [turn]

    def _has_alpaca_input(self) -> bool:
        """Return whether an input stands beside an instruction, which may then be empty."""
        return fold(self.layout.columns.get("prompt", "")) == "instruction"

    def reply(self, part: str, as_turns: bool) -> list[Row]:
        """Return a part as the assistant's turns."""
        value = self.take(part)
        # An answer that only looks like a conversation is the user's text.
        if (as_turns or not isinstance(value, str)) and holds_turns(value):
            return self.turns(part)
        return [{"role": "assistant", "content": self.text(part)}]

    def finish(self, key: str, turns: list[Row], rest: Row | None = None) -> Row:
        """Return the normalised row: `turns` under `key`, with the system prompt and the tools."""
        if self.has("media"):
            self.warn("The row refers to images, sound or video, which are not trained on")
        if turns[0]["role"] != "system":
            system = self.system
            if self.has("system"):
                system = system_text(self.take("system"), self.name("system"))
            if system:
                turns = [{"role": "system", "content": system}, *turns]
        shaped = {key: turns, **rest} if rest else {key: turns}
        if self.has("tools") and (tools := read_tools(self.take("tools"), self.name("tools"))):
            shaped["tools"] = tools
        return shaped


def repeats(conversation: list[Row], prompt: list[Row]) -> bool:
    """Return whether every turn of `prompt` is already in `conversation`."""
    return all(turn in conversation for turn in prompt)


def check_answers(turns: list[Row]) -> None:
    """Refuse a conversation that has an empty answer, or no answer to train on."""
    asked = answered = False
    for turn in turns:
        content = turn["content"]
        if turn["role"] != "assistant":
            asked = asked or bool(content and not content.isspace())
        elif (content and not content.isspace()) or "tool_calls" in turn:
            answered = answered or (asked and "weight" not in turn)
        else:
            raise BadRow("an assistant turn is empty.", "Fill it in, or remove it.")
    if not answered:
        if any(turn["role"] == "user" and is_blank(turn["content"]) for turn in turns):
            raise BadRow("the user's turn is empty.", "Fill it in, or remove the row.")
        answers = [turn for turn in turns if turn["role"] == "assistant"]
        if answers and all("weight" in turn for turn in answers):
            raise BadRow(
                "every assistant turn is marked as not to be trained on, by a weight of 0 or a "
                "flag such as `label: false`.",
                "Remove the mark, or the row.",
            )
        if answers:
            raise BadRow(
                "no assistant turn to train on follows a prompt.", "Add one, or remove the row."
            )
        raise BadRow(
            "the conversation has no assistant turn, so there is nothing to learn.",
            "Add one, or remove the row.",
        )
