"""Calls the user's rewards, and tells their bugs from what only this machine lacks."""

from __future__ import annotations

import asyncio
import inspect
import json
import os
import re
import time
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from tunelock.errors import InputError
from tunelock.recipes.options import joined
from tunelock.recipes.rehearsal.guards import TooSlow, no_network, time_limit
from tunelock.recipes.rehearsal.job import RehearsalJob, format_error
from tunelock.recipes.rehearsal.scaling import GROUP
from tunelock.recipes.responses import Response
from tunelock.recipes.rewards import Reward, as_completion, load_rewards

SECONDS = 6.0
"""For each reward: its import and all of its calls."""
_SUBSTITUTE = {"name": "regex", "args": {"pattern": "e"}}
_RANDOM = "a random model's answer"
_WITH_A_NUMBER = "The answer is 42."
_TEXTS = ("content", "reasoning_content", "raw_content", "tool_calls")
_NEEDS_A_GPU = re.compile(r"cuda|nvidia|\bgpu|offline|huggingface\.co", re.IGNORECASE)
_PARSING = (ValueError, IndexError, ArithmeticError, SyntaxError, AssertionError, StopIteration)


class RewardError(InputError):
    """A reward fails as it would in the job."""

    code = "reward_failed"


class _TrackedMessage(dict[str, Any]):
    """A completion that knows whether its text was read."""

    was_read = False

    def __getitem__(self, key: str) -> Any:
        self.was_read |= key in _TEXTS
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


class GuardedRewards:
    """Runs each reward with a time limit and no network."""

    def __init__(self, job: RehearsalJob, group: int) -> None:
        """`group` is the job's own number of completions for each prompt."""
        self._job = job
        self._group = group
        # The judge is paid for, and its control pairs try it before the job.
        self._entries = [_SUBSTITUTE if e["name"] == "judge" else e for e in job.settings.rewards]
        self._spent = [0.0] * len(self._entries)
        self._tried: set[int] = set()
        self.warnings: dict[int, InputError] = {}
        """By index, why a reward could not be tried in full."""
        self.is_partial = False
        """Whether a reward was never tried, for lack of something on this machine."""

    def load(self, columns: Collection[str]) -> list[dict[str, Any]]:
        """Return the entries, with a built-in reward for each that cannot be imported here."""
        problems: dict[str, InputError] = {}
        for index, entry in enumerate(self._entries):
            try:
                with self._guard(index, "its import"):
                    load_rewards([entry], columns)
            except RewardError as error:
                problems[str(error)] = error
        if problems:
            combined = joined(list(problems.values()))
            raise RewardError(combined.message, combined.hint)
        return [_SUBSTITUTE if i in self.warnings else e for i, e in enumerate(self._entries)]

    def guarded(self, index: int, reward: Reward) -> Reward:
        """Wrap a reward for the trainer. One that cannot be tried here scores 0."""

        def call(**given: Any) -> list[float | None]:
            count = len(given["row"])
            scores: list[float | None] = [0.0] * count
            if index not in self.warnings:
                # A reward may count on the job's size of a group.
                starts = range(0, count, GROUP)
                order = [start + n % GROUP for start in starts for n in range(self._group)]
                groups = _reordered(given, count, order)
                whole = self._call(index, reward, groups, _RANDOM)
                self._try_likely_answers(index, reward, groups)
                for place, score in zip(order, whole, strict=False):
                    scores[place] = score
            return scores

        call.__name__ = reward.__name__
        return call

    def _try_likely_answers(self, index: int, reward: Reward, given: dict[str, Any]) -> None:
        """Call a reward on plausible answers, since a random model's never reach its parsing."""
        if index in self._tried:
            return
        self._tried.add(index)
        answers = [json.loads(row).get("answer") for row in given["row"]]
        trials = {f"the answer '{_WITH_A_NUMBER}'": [_WITH_A_NUMBER] * len(answers)}
        if None not in answers:
            trials["the row's own answer"] = list(map(str, answers))
        for what, texts in trials.items():
            if index not in self.warnings:
                completions = [as_completion(Response.of_text(text), {}) for text in texts]
                self._call(index, reward, {**given, "completions": completions}, what)

    def _call(self, index: int, reward: Reward, given: dict[str, Any], what: str) -> Any:
        completions = [
            [_TrackedMessage(message) for message in each] for each in given["completions"]
        ]
        with self._guard(index, what, [m for each in completions for m in each]):
            scores = reward(**{**given, "completions": completions})
            return asyncio.run(scores) if inspect.iscoroutine(scores) else scores
        return []

    @contextmanager
    def _guard(
        self, index: int, what: str, answers: Collection[_TrackedMessage] = ()
    ) -> Iterator[None]:
        """Raise `RewardError` for a failure that the job would have, and warn of any other."""
        name, started = self._entries[index]["name"], time.monotonic()
        self._job.write_phase(f"in the reward '{name}'")
        with no_network() as network, mock.patch.dict(os.environ, self._job.env):
            try:
                with time_limit(SECONDS - self._spent[index]):
                    yield
            except InputError as error:
                raise RewardError(error.message, error.hint) from None
            except (Exception, SystemExit, TooSlow) as error:
                failure = f"The reward '{name}' raised {format_error(error)}{_source_line(error)}"
                is_untried = True
                if network.called:
                    warning = InputError(
                        f"The reward '{name}' uses the network, which a rehearsal may not.",
                        "Try it by hand.",
                    )
                elif isinstance(error, TooSlow):
                    line = _source_line(error)
                    warning = InputError(
                        f"The reward '{name}' had not ended after {SECONDS:.0f} s{line}.",
                        "Make sure that it ends: each step waits for it.",
                    )
                elif self._may_differ_in_the_job(error):
                    hint = "Make sure that the job has what this machine lacks."
                    warning = InputError(f"{failure}.", hint)
                elif _depends_on_the_text(error, answers):
                    is_untried = False
                    warning = InputError(
                        f"{failure} on {what}, and one such answer would end the job.",
                        "Return 0 for an answer that cannot be read.",
                    )
                else:
                    raise RewardError(f"{failure} on {what}.", _remedy(error)) from None
                self.warnings[index] = warning
                self.is_partial |= is_untried
        self._spent[index] += time.monotonic() - started
        self._job.write_phase("training")

    def _may_differ_in_the_job(self, error: BaseException) -> bool:
        if _NEEDS_A_GPU.search(str(error)) or any(
            secret in str(error) and secret not in os.environ for secret in self._job.secrets
        ):
            return True
        # What stands for an input is a path only once the job has fetched it.
        if isinstance(error, OSError) and re.search(r"\{[\w.]+\}", str(error)):
            return True
        lacks_variable = isinstance(error, KeyError) and str(error).isupper()
        lacks = lacks_variable or isinstance(error, ImportError | OSError)
        return lacks and not self._job.runs_here


def _reordered(given: Mapping[str, Any], count: int, order: list[int]) -> dict[str, Any]:
    return {
        key: [value[n] for n in order] if isinstance(value, list) and len(value) == count else value
        for key, value in given.items()
    }


def _depends_on_the_text(error: BaseException, answers: Collection[_TrackedMessage]) -> bool:
    if not any(answer.was_read for answer in answers):
        return False
    if isinstance(error, KeyError | NameError):
        word = str(error.args[0] if isinstance(error, KeyError) and error.args else error)
        word = getattr(error, "name", None) or word
        is_unbound = isinstance(error, UnboundLocalError)
        return is_unbound or any(word.lower() in answer["content"].lower() for answer in answers)
    return isinstance(error, _PARSING) or "NoneType" in str(error)


def _remedy(error: BaseException) -> str:
    if isinstance(error, ImportError):
        return "Add the package to 'requirements'."
    if re.search(r"'list'|not list\b", str(error)):
        return "A completion is a list of messages: its text is completion[-1]['content']."
    if isinstance(error, TypeError) and "'str'" in str(error):
        return "Convert the text first: a CSV file's numbers arrive as text too."
    return "Fix the function."


def _source_line(error: BaseException) -> str:
    """Name the last line of the user's source that ran."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if file.is_relative_to(Path.cwd()):
            return f" ({file.relative_to(Path.cwd())}, line {frame.lineno})"
    return ""
