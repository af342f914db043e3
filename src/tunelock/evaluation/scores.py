"""Each held-out row with the two models' answers and scores."""

from dataclasses import dataclass, field
from typing import Any, Self

ToolCall = dict[str, Any]
"""A tool's `name` and its `arguments`."""


@dataclass(frozen=True)
class Answer:
    """One model's answer to one row, with its score."""

    score: float
    text: str | None = None
    """The content, without reasoning. Under a likelihood metric, only a few rows have one."""
    capped: bool = False
    """Whether it was cut at the token limit."""
    unparsed: bool = False
    reasoning: str | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    label: str | None = None
    """Under `classification`, the label that it names. None is an invented label."""
    bounds: tuple[float, float] | None = None
    """The range of its score, if it was cut or an endpoint gave none. None if that is certain."""


@dataclass(frozen=True)
class Scored:
    """One held-out row with both models' answers."""

    prompt: list[dict[str, Any]]
    """The messages that were asked. Empty for plain text, and for a program's own scores."""
    reference: str
    candidate: Answer
    baseline: Answer | None = None
    overlaps: bool = False
    """Whether the training data holds it. The verdict then leaves it out."""
    repeats: bool = False
    """Whether it is a copy of an earlier row. The verdict leaves it out too."""
    tokens: int | None = None
    """By how many tokens its losses are divided."""
    reference_calls: list[ToolCall] = field(default_factory=list)
    cluster: str | None = None
    """Rows that share a prompt or a conversation share this. None stands alone."""
    row: int | None = None
    """Its number in the held-out rows, from 1. Under `tool_call`, one row has several turns."""
    judge_reasons: list[str] = field(default_factory=list)
    """The judge's replies. Under `judge`, the candidate's answer is A in the first and B in the
    second. Under `reward`, the first is about the candidate's and the second about the baseline's.
    """

    @property
    def counts(self) -> bool:
        """Return whether the verdict includes this row."""
        return not (self.overlaps or self.repeats)

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        answers = {name: Answer(**row[name]) for name in ("candidate", "baseline") if row.get(name)}
        return cls(**{**row, **answers})
