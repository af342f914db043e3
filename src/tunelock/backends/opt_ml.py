"""SageMaker's `/opt/ml` layout, which an image that runs as it is also gets on this machine."""

import json
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tunelock.errors import InputError
from tunelock.job.description import Job
from tunelock.job.machine import Machine
from tunelock.job.program.sagemaker_toolkit import config_files, resource_config, toolkit_flags
from tunelock.job.workspace import OUTPUT_DATA, Workspace

ROOT = "/opt/ml"
CHANNELS = f"{ROOT}/input/data"
CHECKPOINTS = f"{ROOT}/checkpoints"

_FAILURE_CHARACTERS = 1024


def fixed_places(job: Job) -> dict[str, str]:
    """Return the values of all placeholders except those of the inputs."""
    places = {**job.ids, "output_dir": f"{ROOT}/model", "checkpoint_dir": CHECKPOINTS}
    return places | ({"data_dir": f"{CHANNELS}/data"} if job.data else {})


def arguments(job: Job) -> list[str]:
    """Return the arguments of an image that runs as it is.

    An image that reads hyperparameters.json gets none, and then starts with `train`.
    """
    if any("{secrets." in argument for argument in job.args):
        raise InputError(
            "train.args: an image that runs as it is gets no secret as an argument.",
            "Have it read the secret itself, or give 'train.entry'.",
        )
    if job.command or not job.hyperparameters:
        return job.args
    plain = {key: value for key, value in job.hyperparameters.items() if not key.startswith("-")}
    if len(job.args) > len(toolkit_flags(plain)):
        raise InputError(
            "train.args: an image's own entrypoint gets a mapping as hyperparameters, and no "
            "flags beside them.",
            "Give a list, or 'train.command'.",
        )
    return []


class OptMl:
    """The folder on this machine that a container sees as `/opt/ml`.

    It lies in the workspace, so that the next attempt finds this one's checkpoints.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.root = workspace.root / "ml"

    def create(self, hyperparameters: Mapping[str, Any], channels: Iterable[str]) -> None:
        for name in ("input/config", "input/data", "model", "output/data", "checkpoints"):
            (self.root / name).mkdir(parents=True, exist_ok=True)
        (self.root / "output" / "failure").unlink(missing_ok=True)
        files = config_files(hyperparameters, list(channels), resource_config(Machine()))
        for name, content in files.items():
            (self.root / "input" / "config" / name).write_text(json.dumps(content))

    def forget_outputs(self) -> None:
        for name in ("model", "output"):
            shutil.rmtree(self.root / name, ignore_errors=True)

    def failure(self) -> str:
        """Return what the program wrote to `output/failure`, cut to SageMaker's length."""
        file = self.root / "output" / "failure"
        if file.is_symlink() or not file.is_file():
            return ""
        with file.open(errors="replace") as text:
            return text.read(_FAILURE_CHARACTERS).strip()

    def copy_artifacts(self, folder: Path) -> None:
        for name, into in (("output/data", folder / OUTPUT_DATA), ("model", folder)):
            for file in sorted((self.root / name).rglob("*")):
                if (real := self._follow(file)) and real.is_file():
                    copy = into / file.relative_to(self.root / name)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(real, copy)

    def _follow(self, file: Path) -> Path | None:
        """Resolve a link as the container would. One that leaves `/opt/ml` gives None."""
        if file.is_symlink() and file.readlink().is_relative_to(ROOT):
            file = self.root / file.readlink().relative_to(ROOT)
        try:
            real = file.resolve(strict=True)
        except (OSError, RuntimeError):
            return None
        return real if real.is_relative_to(self.root.resolve()) else None
