"""The built-in metrics.

A text metric is a function of an answer and its reference, with an entry in `TEXT_METRICS`. It
returns a score from 0 to 1, or None for an answer that it cannot read. The other metrics need more
than the two texts, and `pipeline/evaluating/scoring.py` computes them.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tunelock import matching
from tunelock.evaluation.json_answers import NO_JSON, json_in, same_json
from tunelock.matching.formulas import has_formula

LOSS = "held_out_loss"
PREFERENCE = "preference_accuracy"
REWARD_ACCURACY = "reward_accuracy"
LIKELIHOOD = (LOSS, PREFERENCE, REWARD_ACCURACY)
"""The metrics that score the likelihood of given answers, and not generated ones."""
CLASSIFICATION = "classification"
TOOL_CALL = "tool_call"
REWARD = "reward"
JUDGE = "judge"
SHORT_NAMES = {"f1": "token_f1", "loss": LOSS, "preference": PREFERENCE}
"""Other names that a recipe accepts. A script may report its own numbers under these."""

_OPTION = re.compile(r"\(?([A-Za-z])[.)]?")
_LETTER = re.compile(
    rf"""
    (?<![^\W_{matching.IDEOGRAPHS}])(?<!\w['\u2019.-])[A-Za-z]
    (?![^\W_{matching.IDEOGRAPHS}]|['\u2019.-]\w|[+\#])
    """,
    re.VERBOSE,
)
# The article "a", the pronoun "I", and an option that the answer rules out.
_NOT_CHOSEN = re.compile(
    r"(?:(?:^|[.!?] |\n)[ *]*A|\b[aIi])(?= (?!(?:is|or|and|because|since)\b)\w)"
    r"|\b[Nn]ot [(*]*[A-Za-z]\b"
)
_STATED_OPTION = re.compile(r"(?:(?i:answer)(?: is|\**:)(?i: option| choice)?|\\boxed)[\s*:({]*")


@dataclass(frozen=True)
class TextMetric:
    """A metric that needs only the text of an answer and that of its reference."""

    score: Callable[[str, str], float | None]
    """Scores an answer against its reference."""
    accepts: Callable[[str], bool] = lambda reference: True
    """Returns whether any answer could match a reference. Rows that fail are refused."""
    refusal: str = ""
    """Ends the sentence "This row has an answer that ..." for such a row."""
    is_settled: Callable[[str, str], bool] = lambda answer, reference: False
    """Returns whether an answer that was cut would score the same however it went on."""


def exact_match(answer: str, reference: str) -> float | None:
    return float(matching.exact_match(answer, reference)) if answer.strip() else None


def numeric(answer: str, reference: str) -> float | None:
    return _as_score(matching.numeric(answer, reference))


def math(answer: str, reference: str) -> float | None:
    return _as_score(matching.math(answer, reference))


def contains(answer: str, reference: str) -> float | None:
    """Find the reference in the answer, case and spacing aside, and not inside a longer word.

    So 4 is not in 42 or 4.5. A reference of one letter is an option, which the answer must choose.
    """
    if option := _OPTION.fullmatch(reference.strip()):
        chosen = _chosen_options(answer)
        return float(option[1].upper() in chosen) if len(chosen) == 1 else None
    wanted, given = (" ".join(_folded(text).split()) for text in (reference, answer))
    letter = rf"[^\W{matching.IDEOGRAPHS}]"
    before = rf"(?<!{letter})" if re.match(letter, wanted[:1]) else ""
    after = rf"(?!{letter})" if re.match(letter, wanted[-1:]) else ""
    before += r"(?<!\d[.,/])(?<!(?<!\w)[-\u2212])" if wanted[:1].isdigit() else ""
    after += r"(?![.,/]\d)" if wanted[-1:].isdigit() else ""
    return float(bool(re.search(before + re.escape(wanted) + after, given))) if given else None


def regex(answer: str, reference: str, pattern: str | None = None) -> float | None:
    """Compare what the pattern's group captures in both texts. Without a group, any match counts.

    Without a `pattern`, the reference is the pattern.
    """
    expression = re.compile(reference if pattern is None else pattern)
    if pattern is None or not expression.groups:
        return float(bool(expression.search(answer)))
    given, wanted = (_last_group(expression, text) for text in (answer, reference))
    return None if given is None else float(given == (wanted or reference.strip()))


def json_equality(answer: str, reference: str) -> float | None:
    wanted = json_in(reference)
    given = json_in(answer, type(wanted))
    return None if given is NO_JSON else float(same_json(given, wanted))


def token_f1(answer: str, reference: str) -> float | None:
    given, wanted = (Counter(_words(text)) for text in (answer, reference))
    if not (given and wanted):
        return exact_match(answer, reference)
    return 2 * (given & wanted).total() / (given.total() + wanted.total())


def _has_formula(text: str) -> bool:
    formula = matching.formula_in(text)
    return formula is not None and has_formula(formula)


def _is_pattern(text: str) -> bool:
    try:
        re.compile(text)
    except re.error:
        return False
    return True


TEXT_METRICS = {
    "exact_match": TextMetric(
        exact_match,
        is_settled=lambda answer, reference: not reference.strip().startswith(answer.strip()),
    ),
    "numeric": TextMetric(
        numeric,
        accepts=lambda reference: matching.number_in(reference) is not None,
        refusal="does not clearly give one number as its result",
    ),
    "math": TextMetric(math, accepts=_has_formula, refusal="holds no number or formula"),
    "contains": TextMetric(
        contains, is_settled=lambda answer, reference: bool(contains(answer, reference))
    ),
    "regex": TextMetric(
        regex,
        accepts=_is_pattern,
        refusal="is not a regular expression, and there is no 'pattern'",
    ),
    "json": TextMetric(
        json_equality,
        accepts=lambda reference: json_in(reference) is not NO_JSON,
        refusal="is not JSON",
    ),
    "token_f1": TextMetric(token_f1),
}
BUILT_IN = (*TEXT_METRICS, CLASSIFICATION, TOOL_CALL, JUDGE, REWARD, *LIKELIHOOD)


def text_metric(name: str, pattern: str | None = None) -> TextMetric | None:
    """Return the text metric of this name, with the suite's `pattern`. None if it is another."""
    if name == "regex" and pattern:
        return TextMetric(partial(regex, pattern=pattern))
    return TEXT_METRICS.get(name)


def is_custom(metric: str) -> bool:
    """Return whether a metric is the user's `file.py:function`."""
    return ".py:" in metric


def _as_score(matches: bool | None) -> float | None:
    return None if matches is None else float(matches)


def _folded(text: str) -> str:
    """Return a text in lower case, with one spelling for each accent and for the apostrophe."""
    return unicodedata.normalize("NFC", text.casefold()).replace("\u2019", "'")


def _words(text: str) -> list[str]:
    """Return a text's words. Unlike `\\w`, this keeps a vowel sign or accent with its letter."""
    plain = _folded(text)
    spaced = "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in plain)
    return re.sub(f"[{matching.IDEOGRAPHS}]", r" \g<0> ", spaced).split()


def _chosen_options(answer: str) -> set[str]:
    """Return the option that an answer states, or else those it labels, or else those it names."""
    passed_over = {match.end() for match in _NOT_CHOSEN.finditer(answer)}
    letters = [letter for letter in _LETTER.finditer(answer) if letter.end() not in passed_over]
    after_phrases = {phrase.end() for phrase in _STATED_OPTION.finditer(answer)}
    stated = [letter for letter in letters if letter.start() in after_phrases]
    if stated and not re.match(r"\W*(?:or|and|,|/)\W*[A-Z]\b(?! \w)", answer[stated[-1].end() :]):
        return {stated[-1][0].upper()}
    labels = [
        letter
        for letter in letters
        if answer.startswith(")" if letter.start() else (")", ".", ":"), letter.end())
        and not re.search(r"\w\($", answer[: letter.start()][-2:])
    ]
    is_list = len(re.findall(r"(?m)^\W*[A-Za-z][.):] ", answer)) > 1
    capitals = [letter for letter in letters if letter[0].isupper()]
    return {letter[0].upper() for letter in (not is_list and labels) or capitals or letters}


def _last_group(expression: re.Pattern[str], text: str) -> str | None:
    matches = list(expression.finditer(text))
    groups = [group for group in matches[-1].groups() if group is not None] if matches else []
    return groups[0].strip() if groups else None
