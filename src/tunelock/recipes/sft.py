"""Supervised fine-tuning: `python -m tunelock.recipes.sft CONFIG.json`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import torch
from trl import SFTConfig, SFTTrainer

from tunelock.chat.encoding import IGNORED, Example
from tunelock.recipes.models import unadapted
from tunelock.recipes.resumable import Resumable
from tunelock.recipes.rows import TOKENS, Row
from tunelock.recipes.training import Training, run_recipe


class Trainer(Resumable, SFTTrainer):  # type: ignore[misc]
    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Compute logits only where there is a label. TRL does so itself only on a GPU."""
        if self.args.device.type not in ("cpu", "mps") or self.label_smoother is not None:
            return super().compute_loss(model, inputs, *args, **kwargs)
        targets = torch.nn.functional.pad(inputs["labels"][:, 1:], (0, 1), value=IGNORED)
        labelled = targets != IGNORED
        # Keeps the selection from ever being empty.
        labelled[0, 0] = True

        def select(module: Any, arguments: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state[labelled][None]

        with unadapted(self.model).base_model.register_forward_hook(select):
            inputs = {**inputs, "shift_labels": targets[labelled][None]}
            return super().compute_loss(model, inputs, *args, **kwargs)


def train(training: Training) -> None:
    training.load(SFTConfig)
    args, given = training.args, training.settings.args
    learns_prompts = False in (given.get("assistant_only_loss"), given.get("completion_only_loss"))
    # The labels below already say where the loss falls.
    args.assistant_only_loss = args.completion_only_loss = False
    splits_rows = args.packing and args.packing_strategy != "bfd"
    limit = None if splits_rows else args.max_length
    kept = slice(-limit, None) if limit and args.truncation_mode == "keep_end" else slice(limit)

    def encode(row: Row) -> tuple[list[Row], bool]:
        whole = training.encoder.examples(row)
        cut = [
            Example(ids[kept], (ids if learns_prompts else labels)[kept]) for ids, labels in whole
        ]
        records = [each._asdict() for each in cut if each.first_supervised < len(each.labels)]
        return records, any(limit and len(each.input_ids) > limit for each in whole)

    columns = {"input_ids": TOKENS, "labels": TOKENS}
    datasets = training.datasets(columns, encode, depends_on=(learns_prompts, limit, kept))
    if not (args.packing or args.eval_packing or args.shuffle_dataset):
        args.dataset_kwargs = {"skip_prepare_dataset": True}
    training.run(Trainer, **datasets)


def main(argv: Sequence[str] | None = None) -> int:
    return run_recipe(train, argv)


if __name__ == "__main__":
    sys.exit(main())
