"""Breaks the `tool_call` metric down: right calls, wrong ones, missing ones and needless ones."""

from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict

from tunelock.evaluation.scores import Answer, Scored


class ToolUse(BaseModel):
    """One model's turns by their result. Each turn is counted once."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    right_call: int = 0
    """Turns with the expected calls."""
    wrong_arguments: int = 0
    """Turns that called the expected tools with other arguments."""
    wrong_tools: int = 0
    """Turns that called other tools than the expected ones."""
    malformed_call: int = 0
    """Turns that should call a tool, and whose call could not be read."""
    missing_call: int = 0
    """Turns that should call a tool, and made no call."""
    right_reply: int = 0
    """Turns that should call no tool, and that the model answered in text."""
    needless_call: int = 0
    """Turns that should call no tool, and made a call."""
    unparsed_reply: int = 0
    """Turns that should call no tool, and that were empty or held a malformed call."""

    @property
    def should_call(self) -> dict[str, int]:
        """Return the turns that should call a tool, by their result in words."""
        return {
            "right": self.right_call,
            "with wrong arguments": self.wrong_arguments,
            "with wrong tools": self.wrong_tools,
            "with a malformed call": self.malformed_call,
            "with no call": self.missing_call,
        }

    @property
    def should_not_call(self) -> dict[str, int]:
        """Return the turns that should call no tool, by their result in words."""
        return {
            "right": self.right_reply,
            "with a call": self.needless_call,
            "empty or malformed": self.unparsed_reply,
        }


def count_tool_use(rows: Sequence[Scored], answers: Sequence[Answer]) -> ToolUse:
    """Tabulate one model's `answers` to the turns."""
    return ToolUse(**Counter(map(_result, rows, answers)))


def _result(row: Scored, answer: Answer) -> str:
    if not row.reference_calls:
        if answer.score:
            return "right_reply"
        return "needless_call" if answer.tool_calls else "unparsed_reply"
    if answer.score:
        return "right_call"
    if answer.unparsed:
        return "malformed_call"
    if not answer.tool_calls:
        return "missing_call"
    given, wanted = (
        Counter(call["name"] for call in calls)
        for calls in (answer.tool_calls, row.reference_calls)
    )
    return "wrong_arguments" if given == wanted else "wrong_tools"
