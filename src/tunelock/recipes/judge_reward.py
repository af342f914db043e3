"""The GRPO reward `judge`: an LLM's grade for each completion, from 0 to 1."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from tunelock.chat.reasoning import split_reasoning
from tunelock.endpoints.caller import Caller
from tunelock.endpoints.client import Endpoint, Reply
from tunelock.endpoints.judge import Question, grading_request, read_grade, with_calls
from tunelock.endpoints.meter import JobMeter, read_tallies
from tunelock.endpoints.replies import ReplyCache
from tunelock.errors import InputError, OutageError
from tunelock.recipes.program import Progress
from tunelock.store import open_store, paths

_PATIENCE_SECONDS = 60
"""The machine is billed while it waits, so it gives up far sooner than a command does."""
_MOST_UNGRADED_BATCHES = 3


def judge_reward(settings: Mapping[str, Any]) -> Callable[..., list[float | None]]:
    """Return the reward. `settings` has the `endpoint`, the `rubric`, and the claim's `budget`."""
    if "budget" not in settings:
        raise InputError("The reward 'judge' needs a run's store.", "Start it with `tunelock run`.")
    caller = _caller(Endpoint(**settings["endpoint"]), **settings["budget"])
    warn_once = cache(Progress().warn)
    ungraded_batches = 0

    def reward(**given: Any) -> list[float | None]:
        nonlocal ungraded_batches
        cause = "Its replies had no score."
        requests = [
            grading_request(settings["rubric"], _question(json.loads(row)), _answer(completion))
            for row, completion in zip(given["row"], given["completions"], strict=True)
        ]
        replies: Sequence[Reply | None]
        try:
            replies = caller.ask(requests)
        except (InputError, OutageError) as error:
            warn_once(f"Some completions got no reward from the judge. {error.message}")
            replies, cause = caller.cache.find(requests), error.message
        grades = list(map(read_grade, replies))
        if any(reply and grade is None for reply, grade in zip(replies, grades, strict=True)):
            warn_once("Some completions got no reward, since the judge's reply had no score.")
        ungraded_batches = 0 if any(g is not None for g in grades) else ungraded_batches + 1
        if ungraded_batches >= _MOST_UNGRADED_BATCHES:
            raise InputError(
                f"The judge has graded nothing in {ungraded_batches} batches in a row. {cause}",
                "Make sure that the job's machine reaches the endpoint, and run the command again.",
            )
        return grades

    return reward


def _caller(
    endpoint: Endpoint, ledger: str, allowance: float | None, work: str, attempt: int
) -> Caller:
    """Return a caller that writes only in this attempt's folder, as a job's role may.

    It reads the shared replies too, and those of every other job on the same budget.
    """
    store, own = open_store(os.environ["TUNELOCK_STORE"]), paths.Attempt(work, attempt)
    jobs = (tally for tally in read_tallies(store, ledger).values() if "job" in tally)
    others = (paths.Attempt(job["work"], job["attempt"]).replies for job in jobs)
    prefixes = list(dict.fromkeys([own.replies, *others, paths.REPLIES]))
    meter = JobMeter(store, own.tokens, allowance)
    return Caller(endpoint, ReplyCache(store, endpoint, prefixes), meter, _PATIENCE_SECONDS)


def _question(row: Mapping[str, Any]) -> Question:
    answer = row.get("answer")
    text = answer if isinstance(answer, str | None) else json.dumps(answer)
    return Question(row["prompt"], text and split_reasoning(text)[1])


def _answer(completion: Sequence[Mapping[str, Any]]) -> str:
    last = completion[-1]
    calls = [call["function"] for call in last.get("tool_calls") or []]
    return with_calls(split_reasoning(last["content"] or "")[1], calls)
