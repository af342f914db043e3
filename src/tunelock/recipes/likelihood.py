"""Computes a model's loss on the labelled tokens of some rows."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from tunelock.chat.encoding import IGNORED, Example
from tunelock.recipes.models import unadapted
from tunelock.recipes.program import DivergedError

# Each token has a logit for the whole vocabulary, so this bounds the memory, and not the batch.
_TOKENS_AT_ONCE = 2048


def losses(
    model: Any, examples: Sequence[Example], context: int, on_batch: Callable[[], None]
) -> Iterator[dict[str, float]]:
    """Yield each example's summed `loss` in nats, and its number of labelled `tokens`."""
    waiting = [example.within(context) for example in examples]
    most = len(waiting)
    while waiting:
        size = max(_TOKENS_AT_ONCE // max(len(example.input_ids) for example in waiting), 1)
        batch = waiting[: min(size, most)]
        try:
            found = _batch_losses(model, batch)
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
            most, found = len(batch) // 2, []
        yield from found
        waiting = waiting[len(found) :]
        on_batch()


def _batch_losses(model: Any, batch: Sequence[Example]) -> list[dict[str, float]]:
    width = max(len(example.input_ids) for example in batch)

    def padded(rows: Iterator[list[int]], filler: int) -> Any:
        full = [row + [filler] * (width - len(row)) for row in rows]
        return torch.tensor(full, device=model.device)

    # No token sees those after it, so padding on the right needs no mask.
    ids = padded((example.input_ids for example in batch), 0)
    first = min(example.first_supervised for example in batch)
    labels = padded((example.labels for example in batch), IGNORED)[:, first:]
    can_skip = "logits_to_keep" in inspect.signature(unadapted(model).forward).parameters
    kept = width - first + 1
    with torch.inference_mode():
        options = {"logits_to_keep": kept} if can_skip else {}
        logits = model(input_ids=ids, use_cache=False, **options).logits[:, -kept:-1]
        found = [
            {"loss": _summed(row, targets), "tokens": int((targets != IGNORED).sum())}
            for row, targets in zip(logits, labels, strict=True)
        ]
    if not all(math.isfinite(each["loss"]) for each in found):
        raise DivergedError("The model's loss is nan on a held-out row. Its weights are ruined.")
    return found


def _summed(logits: Any, targets: Any) -> float:
    targets = targets.to(logits.device)
    return float(torch.nn.functional.cross_entropy(logits.float(), targets, reduction="sum"))
