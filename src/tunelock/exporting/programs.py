"""Runs the programs that an export needs on this machine: recipes, and llama.cpp's tools."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from tunelock.errors import MissingExtraError, TunelockError
from tunelock.runs.scratch import scratch_folder
from tunelock.secret_detection import mask_secrets
from tunelock.store.records import Record

_LINES_SHOWN = 6


def require_training_libraries() -> None:
    if missing := [name for name in ("torch", "transformers", "peft") if find_spec(name) is None]:
        raise MissingExtraError(
            f"Exporting on this machine needs {', '.join(missing)}.",
            "Install tunelock with its 'train' extra: in a clone, `pip install '.[train]'`.",
        )


def run_recipe(name: str, config: Record, folder: Path | None = None) -> None:
    """Run `tunelock.recipes.NAME` in `folder`."""
    require_training_libraries()
    with scratch_folder() as scratch:
        (file := scratch / "config.json").write_text(json.dumps(config))
        # -P keeps a file like the user's `json.py` from hiding the module that it is named for.
        command = [sys.executable, "-P", "-m", f"tunelock.recipes.{name}"]
        run_program(f"The recipe {name}", [*command, file], folder=folder)


def run_program(
    name: str, command: Sequence[str | Path], hint: str = "", folder: Path | None = None
) -> None:
    """Run a program to its end. If it fails, raise with the last lines that it printed."""
    ended = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if ended.returncode:
        raise program_error(f"{name} exited with {ended.returncode}", ended.stdout, hint)


def program_error(what: str, output: str, hint: str) -> TunelockError:
    lines = [f"  | {line[:300]}" for line in output.splitlines() if line.strip()]
    return TunelockError(mask_secrets("\n".join([f"{what}:", *lines[-_LINES_SHOWN:]])), hint)
