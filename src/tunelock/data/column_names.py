"""The column names that are recognised for each part of a row, such as the prompt or the answer."""

import re
from functools import lru_cache

_RESPONSES = "response completion answer output reply messages conversation text"


def _preferences(*words: str) -> list[str]:
    return [
        name
        for word in words
        for noun in ("", *_RESPONSES.split())
        for name in dict.fromkeys([word + noun, noun + word])
    ]


def _names(text: str) -> list[str]:
    return text.split()


NAMES = {
    "messages": _names("messages conversations conversation dialog dialogue chat turns contents"),
    "prompt": _names(
        "prompt instruction question problem query user userprompt usermessage userinput human "
        "inputtext prompttext questiontext prompts instructions questions q"
    ),
    "input": _names("input inputs context passage"),
    "completion": _names(
        "completion output response answer solution assistant reply target assistantresponse "
        "assistantmessage outputtext targettext responsetext answertext expectedoutput "
        "expectedanswer expected groundtruth finalanswer ideal completions outputs responses "
        "answers targets a"
    ),
    "chosen": [
        *_preferences("chosen", "preferred", "accepted", "good", "winning", "better"),
        "responsej",
    ],
    "rejected": [
        *_preferences("rejected", "nonpreferred", "dispreferred", "bad", "losing", "worse"),
        "responsek",
    ],
    "first": _names("responsea answera completiona outputa conversationa response0"),
    "second": _names("responseb answerb completionb outputb conversationb response1"),
    "third": _names("response2"),
    "winner": _names("winner preference betterresponseid"),
    "text": _names("text"),
    "system": _names("system systemprompt systemmessage systeminstruction"),
    "history": _names("history"),
    "tools": _names("tools functions"),
    "label": _names("label labels"),
    "media": _names("image images audio audios video videos"),
}
"""Each part's folded names."""

PART_OF = {name: part for part, names in NAMES.items() for name in names}

ANSWERS_TO_TEXT = _names(
    "category class classname classlabel labeltext labelname intent sentiment emotion topic "
    "summary translation"
)
"""Beside `text` alone, these hold the answer. Beside a prompt and an answer they are only tags."""

REFERENCES = _names("referenceanswer referenceresponse")
"""These hold the answer when no other column does, and are what GRPO's rewards compare with."""

FEEDBACK = re.compile(
    "(kto|binary)?labels?|ktotag|thumbsup|(is)?(desirable|correct|good|accepted|preferred|chosen)"
)
"""Matches the folded name of a column that says whether the answer is good."""

RATING = re.compile("(user|human)?(feedback|rating|reward|score|vote)")
"""Matches the folded name of a column that may say so, or may be a number of any kind."""

NESTED = {"rewardmodel": ("completion", "ground_truth"), "toolconfig": ("tools", "tools")}
"""Columns that may hold a part under a key: verl's reference answer and Bedrock's tools."""

USUAL_PAIRS = [
    ("prompt", "completion"),
    ("instruction", "output"),
    ("question", "answer"),
    ("problem", "solution"),
]
"""These pairs decide which columns are meant when a row has several candidates."""

_SEPARATORS = re.compile(r"[\W_]+")


@lru_cache(maxsize=4096)
def _fold(name: str) -> str:
    return _SEPARATORS.sub("", name).casefold() or name.strip()


def fold(name: str) -> str:
    """Normalise a column's name so that case, spaces and punctuation do not count."""
    return _fold(name) if len(name) < 200 else name
