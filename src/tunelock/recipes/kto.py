"""Kahneman-Tversky optimization: `python -m tunelock.recipes.kto CONFIG.json`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from trl import KTOConfig, KTOTrainer

from tunelock.chat.encoding import IGNORED
from tunelock.recipes.resumable import Resumable
from tunelock.recipes.rows import TOKENS, Row
from tunelock.recipes.training import Training, run_recipe


class Trainer(Resumable, KTOTrainer):  # type: ignore[misc]
    def _prepare_dataset(self, dataset: Any, tokenizer: Any, args: Any, name: str) -> Any:
        """Skip TRL's tokenization, since the rows arrive as tokens, and do what follows it."""
        # KTO reads its batches in order, and a file often lists all good answers first.
        if name == "train":
            dataset = dataset.shuffle(seed=args.data_seed, keep_in_memory=True)
        if not self.calculate_KL:
            return dataset
        return dataset.map(_mismatch, batched=True, batch_size=args.per_device_train_batch_size)


def _mismatch(batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Give each prompt its neighbour's answer too, on which TRL estimates the KL term."""
    *others, last = batch["completion_ids"]
    return {"KL_completion_ids": [last, *others]}


def train(training: Training) -> None:
    training.load(KTOConfig)
    limit = training.args.max_length

    def encode(row: Row) -> tuple[Row | None, bool]:
        # Only the last answer of a row has a loss, so the row is one sequence.
        (example,) = training.encoder.examples(row)
        ids, start = example.input_ids, example.first_supervised
        end = max(index for index, label in enumerate(example.labels) if label != IGNORED) + 1
        if limit and start >= limit:
            return None, True
        record = {"prompt_ids": ids[:start], "completion_ids": ids[start:end]}
        return {**record, "label": row["desirable"]}, bool(limit and end > limit)

    columns = {"prompt_ids": TOKENS, "completion_ids": TOKENS, "label": pa.bool_()}
    training.run(Trainer, **training.datasets(columns, encode, depends_on=(limit,)))


def main(argv: Sequence[str] | None = None) -> int:
    return run_recipe(train, argv)


if __name__ == "__main__":
    sys.exit(main())
