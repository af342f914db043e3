"""Decides whether an answer agrees with a reference. GRPO's rewards and the metrics share this.

Each matcher returns None for an answer that it cannot read with certainty.
"""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

from tunelock.matching.formulas import delimited, is_bare_formula, same_formula

BUILT_IN_REWARDS = ("exact_match", "format", "judge", "math", "numeric", "regex")
NEED_MATH_VERIFY = ("math", "numeric")
IDEOGRAPHS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
"""The ranges of the scripts that have no spaces, in which each character counts as a word."""


def exact_match(answer: str, reference: str) -> bool:
    """Return whether the texts are equal but for outer whitespace."""
    return answer.strip() == reference.strip()


def number_in(text: str) -> Fraction | None:
    """Return the number that a text gives as its result, or None if it has no clear one."""
    # Its patterns are slow to compile, and most commands read no number.
    from tunelock.matching.numeric_answers import final_number

    return final_number(text)


def numeric(answer: str, reference: str) -> bool | None:
    """Return whether both texts give the same number as their result."""
    given = number_in(answer)
    return None if given is None else given == number_in(reference)


def math(answer: str, reference: str) -> bool | None:
    """Return whether math-verify finds the two texts' results equivalent."""
    given, wanted = formula_in(answer), formula_in(reference)
    return same_formula(given, wanted) if given and wanted else None


def formula_in(text: str) -> str | None:
    r"""Return a text with its result in math delimiters, or None if it has no clear result.

    Prose without delimiters is not left to math-verify, which would read `It is 2\pi` as 2.
    """
    from tunelock.matching.numeric_answers import stated_answer

    if formula := delimited(text):
        return formula
    if (number := number_in(text)) is not None:
        return rf"$$\frac{{{number.numerator}}}{{{number.denominator}}}$$"
    stated = stated_answer(text)
    return delimited(stated) if stated and is_bare_formula(stated) else None


MATCHERS: dict[str, Callable[[str, str], bool | None]] = {
    "exact_match": exact_match,
    "math": math,
    "numeric": numeric,
}
