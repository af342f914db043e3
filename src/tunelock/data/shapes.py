"""Normalises each row to the shape that its training method takes."""

from collections.abc import Callable
from typing import Any

from tunelock.data.column_names import fold
from tunelock.data.columns import Columns, Layout, UnknownShape
from tunelock.data.feedback import with_feedback
from tunelock.data.parts import Parts, check_answers, repeats
from tunelock.data.preferences import find_sides, implicit_pair, preference_pair, split_candidates
from tunelock.data.records import BadRow, Row
from tunelock.data.turns import holds_turns, is_blank, is_transcript
from tunelock.data.unused_columns import UnusedColumns, labels_and_weights
from tunelock.spec.data import Data


class Normaliser:
    """Normalises rows for one method. `warn` is called for a usable row that looks wrong."""

    def __init__(
        self,
        data: Data,
        method: str,
        warn: Callable[[str], None],
        *,
        is_eval: bool,
        section: str,
        takes_prompts: bool = False,
    ) -> None:
        """With `takes_prompts`, a row that has no answer becomes a bare `prompt`."""
        self._takes_prompts = takes_prompts and method != "grpo"
        self.columns = Columns(data, method)
        self._system = data.system
        self._warn = warn
        self._method = method
        self._is_eval = is_eval
        self._section = section
        self._feedback_numbers: set[float] = set()
        self.unused = UnusedColumns(method, self.columns.given, section, warn, is_eval=is_eval)
        self._shape = {
            "sft": _supervised,
            "dpo": self._preference,
            "kto": self._unpaired,
            "grpo": prompt_only,
            "script": self._any_shape,
        }[method]
        self.layout: Layout = self.columns.layout(())
        self.used: set[str] = set()
        """The parts that went into the latest row."""
        self.label: Any = None
        """The value in the latest row's label column, if it has one."""

    def shape(self, row: Row) -> Row:
        """Return the normalised row, or raise `BadRow` or `UnclearColumn`."""
        self.layout = layout = self.columns.layout(tuple(row))
        shaped = self._normalise(row, layout)
        if self._method != "script":
            self.unused.check(row, shaped, layout, self.used)
        elif shaped is not row and not self.columns.given and "messages" in shaped:
            return shaped | labels_and_weights(row, layout)
        return shaped

    def _normalise(self, row: Row, layout: Layout) -> Row:
        if self._method == "sft" and (turns := _fast_path(row, layout)):
            self.used = set(layout.columns)
            if self._system and turns[0]["role"] != "system":
                turns.insert(0, {"role": "system", "content": self._system})
            return {"messages": turns}
        values = self.columns.pick(row, layout)
        # These names as often hold a count, or a document.
        if fold(layout.columns.get("messages", "")) in ("turns", "contents") and not (
            "messages" in self.columns.given or _may_be_turns(values["messages"])
        ):
            del values["messages"]
        parts = Parts(row, layout, values, self._system, self._section, self._warn)
        self.used, self.label = parts.used, values.get("label")
        return (self._takes_prompts and _unanswered(parts)) or self._shape(parts)

    def _preference(self, parts: Parts) -> Row:
        split_candidates(parts)
        if sides := find_sides(parts, is_expected=True):
            return implicit_pair(parts) or preference_pair(parts, sides)
        if self._is_eval:
            return _supervised(parts)
        raise parts.unknown("dpo")

    def _unpaired(self, parts: Parts) -> Row:
        if self._is_eval and "feedback" not in parts.values:
            return self._preference(parts)
        has_prompt = parts.values.keys() & {"prompt", "input", "messages", "text"}
        if "feedback" not in parts.values or not has_prompt:
            raise parts.unknown("kto")
        return with_feedback(parts, _supervised(parts), self._feedback_numbers)

    def _any_shape(self, parts: Parts) -> Row:
        """Normalise a row of a known shape, and hand the user's program any other as it is."""
        try:
            split_candidates(parts)
            if sides := find_sides(parts, is_expected=False):
                return preference_pair(parts, sides)
            # Text with a label is a classifier's data, and the label must not be lost.
            answer = parts.values.get("completion")
            answered = "label" not in parts.values and "completion" in parts.values
            answered = answered and (not isinstance(answer, dict | list) or holds_turns(answer))
            if self.columns.given or answered or holds_turns(parts.values.get("messages")):
                return _supervised(parts)
            if len(parts.row) == 1 and "text" in parts.values:
                return _supervised(parts)
        except UnknownShape:
            pass
        parts.used.clear()
        return parts.row


def _supervised(parts: Parts) -> Row:
    if parts.has("messages"):
        turns = parts.turns("messages")
        if parts.has("completion") and _ends_unanswered(turns):
            turns += parts.reply("completion", as_turns=True)
        if parts.has("chosen") and parts.has("rejected") and _ends_unanswered(turns):
            raise parts.unknown("sft")
    elif (exchange := _exchange(parts)) is not None:
        turns = exchange
    elif _is_plain_text(parts):
        if parts.system:
            parts.warn("The row is plain text, so the system prompt was not added")
        return {"text": parts.text("text")}
    else:
        raise _missing_part(parts)
    check_answers(turns)
    if turns[-1]["role"] != "assistant":
        parts.warn("The conversation goes on after the last answer, which teaches nothing")
    return parts.finish("messages", turns)


def _is_plain_text(parts: Parts) -> bool:
    if not parts.has("text") or parts.has("prompt") or parts.has("completion"):
        return False
    # An empty answer is a fault, unless its column belongs to rows of another shape.
    has_other_shapes = bool(parts.values.keys() & {"prompt", "input", "messages"})
    return has_other_shapes or not parts.values.keys() & {"completion", "label"}


def _ends_unanswered(turns: list[Row]) -> bool:
    return bool(turns) and turns[-1]["role"] != "assistant"


def _exchange(parts: Parts) -> list[Row] | None:
    answer = "completion"
    if not parts.has(answer):
        if answer in parts.values or not parts.has("label") or parts.has("chosen"):
            return None
        answer = "label"
    prompt = parts.prompt()
    if prompt is None and "prompt" not in parts.values:
        if parts.has("text"):
            prompt = [{"role": "user", "content": parts.text("text")}]
            if answer == "label":
                parts.warn(
                    f"The text was read as the prompt and {parts.name(answer)} as its answer. "
                    "To train on the text alone, set `columns: {text: text}`"
                )
        elif holds_turns(parts.values[answer]):
            return parts.turns(answer)
    if prompt is None:
        return None
    reply = parts.reply(answer, as_turns=holds_turns(parts.values.get("prompt")))
    return reply if len(reply) > 1 and repeats(reply, prompt) else prompt + reply


def _missing_part(parts: Parts) -> BadRow:
    asked = next((part for part in ("prompt", "input", "text") if part in parts.values), None)
    answer = next((part for part in ("completion", "label") if part in parts.values), None)
    if asked and answer and not parts.has("chosen"):
        return parts.empty(asked if parts.has(answer) else answer)
    for part in ("messages", "text"):
        if part in parts.values and not parts.has(part):
            return parts.empty(part)
    return parts.unknown("sft")


def prompt_only(parts: Parts) -> Row:
    """Return a row as GRPO takes it: its `prompt`, any `answer`, and all its other columns."""
    if not (turns := _asked_turns(parts)):
        raise parts.empty("prompt") if "prompt" in parts.values else parts.unknown("grpo")
    answer = turns.pop()["content"] if turns[-1]["role"] == "assistant" else None
    if not any(turn["role"] == "user" and not is_blank(turn["content"]) for turn in turns):
        raise BadRow("the prompt has no user turn.", "Add one, or remove the row.")
    shaped = parts.finish("prompt", turns)
    consumed = {parts.layout.columns.get(part) for part in (*parts.used, "system", "tools")}
    if parts.has("completion") or (parts.has("label") and answer is None):
        part = "completion" if parts.has("completion") else "label"
        answer = parts.take(part)
        if isinstance(answer, str):
            answer = parts.text(part)
        elif holds_turns(answer) and (reply := parts.turns(part)):
            answer = reply[-1]["content"]
    others = {}
    for key, value in parts.row.items():
        name = fold(key)
        if name == "answer" and (answer is None or value == answer):
            others["answer"] = value
        elif key not in consumed:
            others[f"original_{name}" if name in (*shaped, "answer") else key] = value
    if answer is not None:
        others["answer"] = answer
    return shaped | dict(sorted(others.items()))


def _unanswered(parts: Parts) -> Row | None:
    """Return the prompt of a row that has no answer, or None for any other row."""
    if any(map(parts.has, ("completion", "label", "chosen", "rejected"))):
        return None
    if not (turns := _asked_turns(parts)):
        return None
    if (last := turns[-1])["role"] == "assistant":
        if not is_blank(last["content"]) or "tool_calls" in last:
            return None
        turns = turns[:-1]
    is_asked = any(turn["role"] == "user" and not is_blank(turn["content"]) for turn in turns)
    return parts.finish("prompt", turns) if is_asked else None


def _asked_turns(parts: Parts) -> list[Row] | None:
    """Return the conversation, or else the turns that the prompt or a bare text makes."""
    turns = parts.turns("messages") if parts.has("messages") else parts.prompt()
    if turns is None and parts.has("text") and "prompt" not in parts.values:
        return [{"role": "user", "content": parts.text("text")}]
    return turns


def _may_be_turns(value: Any) -> bool:
    return isinstance(value, dict | list) or holds_turns(value) or is_transcript(value)


def _fast_path(row: Row, layout: Layout) -> list[Row] | None:
    """Return the turns of the two commonest SFT rows, or None if the row needs the full path."""
    if layout.simple == "exchange":
        return _plain_exchange(row[layout.columns["prompt"]], row[layout.columns["completion"]])
    if layout.simple == "messages":
        return _plain_conversation(row[layout.columns["messages"]])
    return None


def _plain_exchange(prompt: Any, answer: Any) -> list[Row] | None:
    if type(prompt) is not str or type(answer) is not str or not prompt or not answer:
        return None
    # These starts may be turns written out as text.
    if prompt[0].isspace() or prompt.startswith(("[", "Human:")):
        return None
    if prompt[-1] == " " or answer.isspace():
        return None
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]


def _plain_conversation(given: Any) -> list[Row] | None:
    if type(given) is not list or len(given) < 2:
        return None
    turns = []
    role: Any = None
    for turn in given:
        if type(turn) is not dict or len(turn) != 2:
            return None
        previous, role, content = role, turn.get("role"), turn.get("content")
        if type(content) is not str or not content or content.isspace():
            return None
        if role not in ("user", "system") and (role != "assistant" or previous != "user"):
            return None
        turns.append({"role": role, "content": content})
    return turns if role == "assistant" else None
