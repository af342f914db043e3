"""Scores answers to held-out rows with GRPO's rewards, called as the trainer calls them.

Run as a program, it scores the `answers` that a server gave, and writes the file `totals`.
"""

from __future__ import annotations

import asyncio
import inspect
import json
import math
import sys
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers import TrainerState

from tunelock.chat.reasoning import END_THINK, THINK
from tunelock.recipes import program
from tunelock.recipes.responses import Response
from tunelock.recipes.rewards import as_completion, load_rewards

Row = Mapping[str, Any]
Scores = list[float | None]


class HeldOutRewards:
    def __init__(
        self, entries: Sequence[Row], rows: Sequence[Row], group: int = 1, steps: int = 1
    ) -> None:
        """`group` is the training's number of completions for a prompt, and `steps` its length."""
        self._rewards = load_rewards(entries, {key for row in rows for key in row} - {"prompt"})
        self._weights = [entry.get("weight", 1.0) for entry in entries]
        self._group = group
        self._state = TrainerState(epoch=1.0, global_step=steps, max_steps=steps)
        # One loop for all calls, since an async client stays bound to its first.
        self._loop = asyncio.new_event_loop()

    def totals(self, answers: Sequence[tuple[Row, list[int], Response]]) -> Scores:
        """Return each answer's weighted sum of the rewards that apply, or None if none does.

        A reward may count on getting one whole group at a time, so it gets copies of one answer.
        """
        calls = [self._arguments(*answer) for answer in answers]
        by_reward = []
        for reward in self._rewards:
            groups = [reward(**arguments) for arguments in calls]
            if inspect.iscoroutinefunction(reward):
                groups = self._loop.run_until_complete(_gathered(groups))
            by_reward.append([_mean(group) for group in groups])
        return [self._weighted_sum(scores) for scores in zip(*by_reward, strict=True)]

    def close(self) -> None:
        self._loop.close()

    def _arguments(self, row: Row, ids: list[int], response: Response) -> dict[str, Any]:
        one = {
            "row": json.dumps(row),
            "prompts": row["prompt"],
            "completions": as_completion(response, row),
            "completion_ids": ids,
        }
        group = {key: [deepcopy(value) for _ in range(self._group)] for key, value in one.items()}
        return {**group, "trainer_state": self._state, "log_extra": _ignore, "log_metric": _ignore}

    def _weighted_sum(self, scores: Sequence[float | None]) -> float | None:
        terms = [w * s for w, s in zip(self._weights, scores, strict=True) if s is not None]
        return sum(terms) if terms else None


async def _gathered(groups: Sequence[Awaitable[Scores]]) -> list[Scores]:
    return list(await asyncio.gather(*groups))


def _mean(scores: Scores) -> float | None:
    """Average the scores that apply. TRL takes NaN to mean None."""
    given = [score for score in scores if score is not None and not math.isnan(score)]
    return math.fsum(given) / len(given) if given else None


def _ignore(*_: Any, **__: Any) -> None:
    """Do nothing, in place of the trainer's logging."""


def _score_served_answers(config: dict[str, Any], _: program.Progress) -> None:
    def response(answer: Row) -> Response:
        thought = f"{THINK}\n{answer['reasoning']}\n{END_THINK}\n\n" if answer["reasoning"] else ""
        parsed = Response.of_text(thought + answer["text"])
        return replace(parsed, tool_calls=answer["tool_calls"], capped=answer["capped"])

    answers = [(each["row"], each["ids"], response(each)) for each in config["answers"]]
    rows = [row for row, *_ in answers]
    with closing(HeldOutRewards(config["rewards"], rows, **config.get("training", {}))) as rewards:
        Path(config["totals"]).write_text(json.dumps(rewards.totals(answers)))


if __name__ == "__main__":
    sys.exit(program.run(_score_served_answers))
