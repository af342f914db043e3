"""Group relative policy optimization: `python -m tunelock.recipes.grpo CONFIG.json`."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from typing import Any

from trl import GRPOConfig

from tunelock.errors import InputError
from tunelock.recipes.options import keeps_best
from tunelock.recipes.rewards import columns_of, load_rewards
from tunelock.recipes.rollouts import COLUMNS, RewardWatch, Trainer, with_prompts
from tunelock.recipes.rows import Row
from tunelock.recipes.settings import Settings
from tunelock.recipes.tools import Toolbox
from tunelock.recipes.training import Training, run_recipe


def train(training: Training) -> None:
    settings = training.settings
    rewards = load_rewards(settings.rewards, columns_of(training.places.data / "train.jsonl"))
    toolbox = Toolbox(settings.tools)
    training.load(GRPOConfig, **defaults(settings))

    def encode(row: Row) -> tuple[Row, bool]:
        row = toolbox.offered_to(row)
        prompt_ids = training.encoder.prompt(row["prompt"], row.get("tools"))
        return {"prompt_ids": prompt_ids, "row": json.dumps(row)}, False

    datasets = training.datasets(COLUMNS, encode, depends_on=toolbox.schemas)
    require_a_round(training.args, len(datasets["train_dataset"]))
    training.run(
        Trainer,
        callbacks=[RewardWatch(training.progress)],
        reward_funcs=rewards,
        encoder=training.encoder,
        toolbox=toolbox,
        **{name: dataset.with_transform(with_prompts) for name, dataset in datasets.items()},
    )


def defaults(settings: Settings) -> dict[str, Any]:
    group = settings.args.get("num_generations_eval") or settings.args.get("num_generations", 8)
    return {
        "reward_weights": [reward.get("weight", 1.0) for reward in settings.rewards],
        "per_device_eval_batch_size": group,
        "metric_for_best_model": "reward" if keeps_best(settings) else None,
    }


def require_a_round(args: Any, prompts: int) -> None:
    needed = args.generation_batch_size // args.num_generations
    if prompts < needed:
        raise InputError(
            f"One round of generation takes {needed} prompts, and train.jsonl has {prompts}.",
            "Add rows, or lower the batch size or gradient_accumulation_steps.",
        )


def main(argv: Sequence[str] | None = None) -> int:
    return run_recipe(train, argv)


if __name__ == "__main__":
    sys.exit(main())
