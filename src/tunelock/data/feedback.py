"""Reads KTO's rows: an answer with a thumbs-up or a thumbs-down."""

import re

from tunelock.data.parts import Parts
from tunelock.data.records import BadRow, Row, quoted
from tunelock.data.turns import as_number
from tunelock.data.unused_columns import NEGATIVE, UnclearColumn

_POSITIVE = re.compile(
    r"yes|good|right|positive|chosen|accepted|correct|desirable|helpful|liked?|(thumbs.?)?up|👍.?",
    re.IGNORECASE,
)
_ALSO_NEGATIVE = re.compile(r"disliked?|👎.?", re.IGNORECASE)


def with_feedback(parts: Parts, conversation: Row, numbers: set[float]) -> Row:
    """Add `desirable` to a normalised conversation. It is about the last answer alone.

    `numbers` collects those that the rows of this source have had as feedback.
    """
    if "messages" not in conversation:
        raise parts.unknown("kto")
    if not parts.has("feedback"):
        raise parts.empty("feedback") if "feedback" in parts.values else parts.unknown("kto")
    *before, last = conversation["messages"]
    if last["role"] != "assistant" or last.get("weight") == 0:
        raise BadRow(
            f"the conversation does not end in an answer for {parts.name('feedback')} to rate.",
            "Remove the turns after that answer.",
        )
    context = [{**turn, "weight": 0} if turn["role"] == "assistant" else turn for turn in before]
    desirable = _is_desirable(parts, numbers)
    return {**conversation, "messages": [*context, last], "desirable": desirable}


def _is_desirable(parts: Parts, numbers: set[float]) -> bool:
    value = parts.take("feedback")
    number, word = as_number(value), str(value).strip()
    if number is not None and number in (1, 0, -1):
        numbers.add(number)
        if numbers >= {0, -1}:
            raise UnclearColumn(
                f"{parts.name('feedback')} holds both 0 and -1, so 0 may mean neutral or no vote.",
                "Keep the rows with 1 or -1 with `where`, or settle the others with `map`.",
            )
        return number == 1
    if _POSITIVE.fullmatch(word) or NEGATIVE.fullmatch(word) or _ALSO_NEGATIVE.fullmatch(word):
        return bool(_POSITIVE.fullmatch(word))
    # Dropping the other numbers of a rating would leave its worst, 1, to be read as good.
    raise (BadRow if number is None else UnclearColumn)(
        f"{parts.name('feedback')} is {quoted(value)}, which says neither good nor bad.",
        "Use true and false, 1 and 0, or up and down. `map` can turn a rating into those.",
    )
