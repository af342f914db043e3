"""Reads a training recipe's settings from its CONFIG.json, and its folders from the environment."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from tunelock.errors import InputError, suggest
from tunelock.recipes.program import optional_path, required_path


@dataclass(frozen=True)
class Settings:
    """The keys of CONFIG.json. Most are those of a spec's `train`, in docs/reference/spec.md."""

    args: dict[str, Any] = field(default_factory=dict)
    lora: dict[str, Any] | None = None
    quantize: str | None = None
    sharding: str | None = None
    merge: bool = False
    keep_best: bool = False
    rewards: list[dict[str, Any]] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    seed: int = 42
    base: dict[str, str | None] = field(default_factory=dict)
    checkpoint_seconds: float = 600
    keep_checkpoints: int = 3
    foreign_checkpoint: bool = False

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Settings:
        known = [each.name for each in fields(cls)]
        for key in config:
            if key not in known:
                raise InputError(f"'{key}' is not a setting of a recipe.", suggest(key, known))
        return cls(**config)


@dataclass(frozen=True)
class Places:
    """The folders that a recipe reads and writes, from the `TUNELOCK_*` variables."""

    run_id: str
    model: Path
    base_model: Path | None
    data: Path
    output: Path
    checkpoints: Path
    resume_from: Path | None
    tokens: Path | None = None
    """Where tokenised rows outlast this launch."""

    @classmethod
    def from_environment(cls) -> Places:
        return cls(
            run_id=os.environ.get("TUNELOCK_RUN_ID", "tunelock"),
            model=required_path("TUNELOCK_MODEL_DIR"),
            base_model=optional_path("TUNELOCK_BASE_MODEL_DIR"),
            data=required_path("TUNELOCK_DATA_DIR"),
            output=required_path("TUNELOCK_OUTPUT_DIR"),
            checkpoints=required_path("TUNELOCK_CHECKPOINT_DIR"),
            resume_from=optional_path("TUNELOCK_RESUME_FROM"),
            tokens=optional_path("TUNELOCK_TOKENS_DIR"),
        )

    @property
    def scratch(self) -> Path:
        """A folder for large temporary files, on the checkpoints' disk but never mirrored."""
        node = os.environ.get("GROUP_RANK", "0")
        return self.checkpoints.with_name(f"{self.checkpoints.name}.scratch-{node}")

    @property
    def has_validation(self) -> bool:
        path = self.data / "validation.jsonl"
        return path.is_file() and path.stat().st_size > 0
