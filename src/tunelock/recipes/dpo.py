"""Direct preference optimization: `python -m tunelock.recipes.dpo CONFIG.json`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from trl import DPOConfig, DPOTrainer

from tunelock.recipes.resumable import Resumable
from tunelock.recipes.rows import TOKENS, Row
from tunelock.recipes.training import Training, run_recipe


class Trainer(Resumable, DPOTrainer):  # type: ignore[misc]
    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """Skip TRL's tokenization, since the rows arrive as tokens."""
        return dataset


def train(training: Training) -> None:
    training.load(DPOConfig)
    limit, keep_end = training.args.max_length, training.args.truncation_mode == "keep_end"

    def encode(row: Row) -> tuple[Row | None, bool]:
        pair = training.encoder.pair(row)
        if pair.is_dropped(limit, keep_end=keep_end):
            return None, True
        pair.require_difference(limit, keep_end=keep_end)
        return pair._asdict(), bool(limit and pair.length > limit)

    columns = {"prompt_ids": TOKENS, "chosen_ids": TOKENS, "rejected_ids": TOKENS}
    training.run(Trainer, **training.datasets(columns, encode, depends_on=(limit, keep_end)))


def main(argv: Sequence[str] | None = None) -> int:
    return run_recipe(train, argv)


if __name__ == "__main__":
    sys.exit(main())
