"""Derives the default metric, the labels and the token limits from the held-out rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median

from tunelock.chat.reasoning import split_reasoning
from tunelock.evaluation.classification import Labels
from tunelock.evaluation.items import Item, items_for
from tunelock.evaluation.json_answers import is_json_structure
from tunelock.evaluation.metrics import (
    CLASSIFICATION,
    LOSS,
    PREFERENCE,
    REWARD,
    REWARD_ACCURACY,
    TEXT_METRICS,
    TOOL_CALL,
)

_SHORT_ANSWER_WORDS = 12
_MOSTLY = 0.9
_MOST_LABELS = 100
_LEAST_ANSWER_TOKENS = 256
_LEAST_THINKING_TOKENS = 4096


@dataclass(frozen=True)
class TokenLimits:
    """How many tokens a model may generate for one row."""

    max_new_tokens: int
    thinking_tokens: int = 0
    """How many more a generation gets if it opens a thought."""


def default_metric(
    items: Sequence[Item], method: str | None, training_labels: Collection[str]
) -> str:
    """Choose the metric that measures the task in the rows, which `method` has trained on."""
    if method == "kto" and {item.is_desirable for item in items} == {True, False}:
        return REWARD_ACCURACY
    items = items_for(LOSS, items)
    references = [item.reference for item in items if item.reference is not None]
    if method == "grpo" and all(item.prompt for item in items):
        return REWARD
    if items and all("rejected" in item.row for item in items):
        return REWARD_ACCURACY if method in ("dpo", "kto") else PREFERENCE
    if len(references) < len(items) or not items:
        return LOSS
    calling = rows_with_calls(items)
    with_tools = sum(item.index in calling or "tools" in item.row for item in items)
    if calling and with_tools * 2 >= len(items):
        return TOOL_CALL
    texts = _texts(items)
    is_worked = sum("####" in text or "\\boxed{" in text for text in texts)
    if is_worked >= _MOSTLY * len(texts):
        for metric in ("numeric", "math"):
            if all(map(TEXT_METRICS[metric].accepts, texts)):
                return metric
    if all(map(is_json_structure, texts)):
        return "json"
    if find_labels(items, training_labels):
        return CLASSIFICATION
    return "exact_match" if has_short_answers(items) else LOSS


def rows_with_calls(items: Sequence[Item]) -> set[int]:
    """Return the positions of the rows in which some answer calls a tool."""
    return {item.index for item in items_for(TOOL_CALL, items) if item.calls}


def has_short_answers(items: Sequence[Item]) -> bool:
    """Return whether the references are short enough to be matched exactly."""
    # In a script without spaces, a word takes about two characters.
    words = [max(len(text.split()), len(text.encode()) // 8) for text in _texts(items)]
    return bool(words) and median(words) <= _SHORT_ANSWER_WORDS


def find_labels(items: Sequence[Item], training_labels: Collection[str]) -> list[str]:
    """Return the labels if the answers are a small set that different prompts share, or else []."""
    labels = all_labels(items, training_labels)
    prompts = {str(item.prompt) for item in items}
    repeat = bool(_shared_labels(items, training_labels)) or len(labels) * 2 <= len(prompts)
    return (
        labels if repeat and 2 <= len(labels) <= _MOST_LABELS and has_short_answers(items) else []
    )


def all_labels(items: Sequence[Item], training_labels: Collection[str]) -> list[str]:
    """Return the held-out answers, and the training rows' labels if they are of the same task."""
    return sorted(Labels([*_shared_labels(items, training_labels), *_texts(items)]).names)


def default_limits(items: Sequence[Item]) -> TokenLimits:
    """Return limits with room for twice the longest reference and twice the longest reasoning."""

    def room(texts: list[str], least: int) -> int:
        # A token is about three bytes. Powers of two keep the limit, and so cached answers, stable.
        tokens = 2 * max((len(text.encode()) for text in texts), default=0) // 3
        return max(1 << tokens.bit_length(), least)

    answers = [f"{item.reference or ''}{item.calls or ''}" for item in items]
    thoughts = [item.reasoning or "" for item in items]
    return TokenLimits(room(answers, _LEAST_ANSWER_TOKENS), room(thoughts, _LEAST_THINKING_TOKENS))


def _texts(items: Sequence[Item]) -> list[str]:
    return [item.reference for item in items if item.reference and not item.calls]


def _shared_labels(items: Sequence[Item], training_labels: Collection[str]) -> list[str]:
    """Return the training rows' labels if nearly all held-out answers are among them."""
    labels, texts = Labels(split_reasoning(label)[1] for label in training_labels), _texts(items)
    known = sum(labels.named_by(text) is not None for text in texts)
    return labels.names if known >= _MOSTLY * len(texts) else []
