"""Marks the folders `checkpoint-<step>` as finished, finds them and prunes them."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

DONE = "DONE"
_STATE_FILE = "recipe_state.json"


@dataclass
class RecipeState:
    """What the recipes keep in a checkpoint, beside transformers' own state."""

    run_id: str = ""
    optimizer: str = ""
    weights: str = ""
    """A digest of the names and shapes of the trained weights."""
    rows_per_step: int = 0
    loss_sum: float = 0.0
    loss_count: int = 0

    @classmethod
    def read(cls, checkpoint: Path) -> RecipeState:
        path = checkpoint / _STATE_FILE
        return cls(**json.loads(path.read_bytes())) if path.is_file() else cls()


def folder_of(root: Path, step: int) -> Path:
    return root / f"checkpoint-{step}"


def has_whole_weights(checkpoint: Path) -> bool:
    return (checkpoint / DONE).exists() and any(checkpoint.glob("*.safetensors"))


def finish(checkpoint: Path, saved_state: RecipeState) -> None:
    checkpoint.mkdir(parents=True, exist_ok=True)
    (checkpoint / _STATE_FILE).write_text(json.dumps(asdict(saved_state)))
    (checkpoint / DONE).touch()


def remove(checkpoint: Path) -> None:
    # The marker goes first, so that a half-deleted folder is never taken for a checkpoint.
    (checkpoint / DONE).unlink(missing_ok=True)
    shutil.rmtree(checkpoint, ignore_errors=True)


def prune(root: Path, newest: int, keep: int, protected: Collection[int | None]) -> None:
    """Delete all up to step `newest` but the last `keep` finished ones and the protected."""
    names = (re.fullmatch(r"checkpoint-(\d+)", path.name) for path in root.iterdir())
    steps = sorted(step for name in names if name and (step := int(name[1])) <= newest)
    kept = [step for step in steps if (folder_of(root, step) / DONE).exists()][-max(keep, 1) :]
    for step in steps:
        if step not in kept and step not in protected:
            remove(folder_of(root, step))
