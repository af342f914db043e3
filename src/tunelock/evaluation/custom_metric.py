"""Calls a custom metric: `python -m tunelock.evaluation.custom_metric FILE:FUNCTION IN OUT`.

It has a process of its own, so that an edit is always seen, and it runs on a main thread, which
libraries that set alarms need.
"""

import inspect
import json
import math
import numbers
import sys
from pathlib import Path
from typing import Any

from tunelock.errors import InputError
from tunelock.user_functions import describe_error, load_function

_OFFERED = ("answer", "reference", "prompt", "row", "reasoning", "tool_calls")


def score(name: str, given: Path, scores: Path) -> None:
    """Call the function `name` on each line of `given`, and write a line to `scores` for each."""
    function = load_function(name)
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    # Names of the user's own choosing, such as `prediction, gold`, go by their position.
    leading = named[:2] if named and named[0].name not in _OFFERED else []
    by_position = [p for p in leading if p.name not in _OFFERED[2:] and p.default is p.empty]
    wanted = [p.name for p in named[len(by_position) :] if p.name in _OFFERED]
    for parameter in named[len(by_position) :]:
        if parameter.name not in _OFFERED and parameter.default is parameter.empty:
            raise InputError(
                f"takes '{parameter.name}'.", f"It can be given {', '.join(_OFFERED)}."
            )
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        wanted = list(_OFFERED[len(by_position) :])
    with given.open("rb") as lines, scores.open("w") as file:
        for line in lines:
            case = json.loads(line)
            try:
                leads = (case[key] for key in _OFFERED[: len(by_position)])
                value = function(*leads, **{key: case[key] for key in wanted})
            except Exception as error:
                problem = f"{describe_error(error)} on held-out row {case['number']}."
                raise InputError(problem) from None
            print(json.dumps(_as_score(value, case["number"])), file=file)


def _as_score(value: Any, number: int) -> float | None:
    value = value.item() if getattr(value, "shape", None) == () else value
    if value is None or (isinstance(value, numbers.Real) and math.isfinite(value)):
        return None if value is None else float(value)
    raise InputError(
        f"returned {value!r:.80} for held-out row {number}.",
        "Return a number, true or false, or None for an answer that it cannot read.",
    )


if __name__ == "__main__":
    try:
        score(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
    except InputError as problem:
        sys.exit(f"\n{' '.join(str(problem).splitlines())}")
