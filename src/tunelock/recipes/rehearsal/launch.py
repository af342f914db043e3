"""Launches the real recipe in this process: a step, a stop, a resume, the export and answers."""

from __future__ import annotations

import importlib
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from unittest import mock

from tunelock.chat.encoding import IGNORED
from tunelock.recipes import checkpoints, generate, models
from tunelock.recipes.program import DivergedError, Progress, Stopped
from tunelock.recipes.rehearsal.job import RehearsalJob
from tunelock.recipes.rehearsal.user_rewards import GuardedRewards
from tunelock.recipes.rows import Encode, Row, as_records
from tunelock.recipes.settings import Settings
from tunelock.recipes.training import Training

READING_ROWS = "reading the rows"

_TOKENS = 8
_ROWS = {"train_dataset": 4, "eval_dataset": 2}


@dataclass
class LaunchState:
    """What the launches of one rehearsal share."""

    job: RehearsalJob
    model: Path
    data: Path
    rewards: GuardedRewards
    phase: str = "loading"
    longest: int = 0
    """The most tokens that a row has for the trainer."""
    highest_id: int = 0
    encoded: dict[str, Any] = field(default_factory=dict)
    tokenizer: tuple[Any, Any] | None = None

    def begin(self, phase: str) -> None:
        self.phase = phase
        self.job.write_phase(phase)


class _ShortTraining(Training):
    """Encodes whole rows, and trains on a few tokens of each: logits cost most of the time."""

    def __init__(self, settings: Settings, state: LaunchState) -> None:
        super().__init__(asdict(settings), Progress())
        self._state = state

    def _load_tokenizer(self) -> None:
        """Load the tokenizer once for all launches, since a large one takes seconds."""
        if self._state.tokenizer is None:
            self._state.begin(READING_ROWS)
            super()._load_tokenizer()
            self._state.tokenizer = self.tokenizer, self.encoder
            self._state.begin("loading")
        self.tokenizer, self.encoder = self._state.tokenizer

    def datasets(
        self, columns: Mapping[str, Any], encode: Encode, depends_on: object = None
    ) -> dict[str, Any]:
        state = self._state

        def encode_cropped(row: Row) -> tuple[list[Row], bool]:
            if (key := json.dumps(row)) not in state.encoded:
                record, _ = encode(row)
                state.encoded[key] = [self._cropped(each) for each in as_records(record)]
            return state.encoded[key], False

        state.begin(READING_ROWS)
        datasets = super().datasets(columns, encode_cropped)
        state.begin("resuming" if self.places.resume_from else "training")
        return {
            name: rows.select(list(islice(cycle(range(len(rows))), _ROWS[name])))
            for name, rows in datasets.items()
        }

    def _cropped(self, record: Row) -> Row:
        state, ids = self._state, {k: v for k, v in record.items() if k.endswith("_ids")}
        answers = [len(tokens) for key, tokens in ids.items() if key != "prompt_ids"]
        length = len(ids.get("prompt_ids", ())) + max(answers, default=0)
        state.longest = max(
            state.longest, min(length, getattr(self.args, "max_length", 0) or length)
        )
        state.highest_id = max(state.highest_id, *(max(t, default=0) for t in ids.values()))
        if labels := record.get("labels"):
            first = next(n for n, label in enumerate(labels) if n and label != IGNORED)
            window = slice(max(first - _TOKENS, 0), first + _TOKENS)
            return {key: tokens[window] for key, tokens in record.items()}
        cropped = {key: tokens[:_TOKENS] for key, tokens in ids.items()}
        return {**record, **cropped, "prompt_ids": ids["prompt_ids"][-_TOKENS:]}

    def run(self, trainer_class: Any, callbacks: Sequence[Any] = (), **trl: Any) -> None:
        if rewards := trl.get("reward_funcs"):
            trl["reward_funcs"] = [
                self._state.rewards.guarded(*each) for each in enumerate(rewards)
            ]
        if self.places.resume_from is None:
            trainer_class = type("Trainer", (_StopsAfterAStep, trainer_class), {})
        super().run(trainer_class, callbacks, **trl)

    def _export(self, trainer: Any, metrics: Mapping[str, float]) -> None:
        self._state.begin("exporting")
        super()._export(trainer, metrics)


class _StopsAfterAStep:
    def end_step(self) -> None:
        self.request_stop()  # type: ignore[attr-defined]
        super().end_step()  # type: ignore[misc]


def launch_recipe(settings: Settings, state: LaunchState) -> None:
    """Train a step, stop, resume, export and generate. After an error, see `state.phase`."""
    folder = state.job.folder / "job"
    shutil.rmtree(folder, ignore_errors=True)
    places = {
        "TUNELOCK_MODEL_DIR": state.model,
        "TUNELOCK_DATA_DIR": state.data,
        "TUNELOCK_OUTPUT_DIR": folder / "output",
        "TUNELOCK_CHECKPOINT_DIR": folder / "checkpoints",
    }
    recipe = importlib.import_module(f"tunelock.recipes.{state.job.method}")
    state.begin("loading")
    with mock.patch.dict(os.environ, {name: str(path) for name, path in places.items()}):
        try:
            recipe.train(_ShortTraining(settings, state))
        except Stopped:
            first = checkpoints.folder_of(folder / "checkpoints", 1)
        if not (first / checkpoints.DONE).exists():
            raise DivergedError("the first step left weights that are not finite")
        os.environ["TUNELOCK_RESUME_FROM"] = str(first)
        recipe.train(_ShortTraining(settings, state))
        state.begin("generating")
        _generate(folder, state)


def _generate(folder: Path, state: LaunchState) -> None:
    prompt = {"prompt": [{"role": "user", "content": "Hello."}]}
    (state.data / "prompts.jsonl").write_text(json.dumps(prompt) + "\n")
    config = {
        "sets": [{"name": "tuned", "model": str(folder / "output"), "base": str(state.model)}],
        "max_new_tokens": 3,
        "trust_remote_code": state.job.trusts_code,
    }
    os.environ.update(TUNELOCK_OUTPUT_DIR=str(folder / "answers"))
    assert state.tokenizer is not None
    with mock.patch.object(models, "load_tokenizer", return_value=state.tokenizer[0]):
        generate.generate(config, Progress())
