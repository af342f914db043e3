"""Names and creates a job's folders on the training machine."""

from __future__ import annotations

import shutil
from contextlib import suppress
from pathlib import Path

from tunelock.hashing import digest_value
from tunelock.job.description import Job
from tunelock.job.machine import Machine

_LONGEST_FAILURE = 16_384
OUTPUT_DATA = "output-data"
GLOB_ROOTS = ("checkpoints", "output", "workdir")
"""The folders in which a spec's globs are looked for."""
ROOTS = (*GLOB_ROOTS, OUTPUT_DATA, "source", "workspace")


def workspace_name(store: str, run: str, work: str) -> str:
    return f"{run}-{digest_value([store, work])[:8]}"


class Workspace:
    """A job's folders. Attempts on one machine share them, so no local checkpoint is lost."""

    def __init__(self, home: Path, job: Job, machine: Machine) -> None:
        self.home = home
        self.root = home / "work" / workspace_name(job.store, job.run, job.work)
        self.fresh_environments = self.root / f"attempt-{job.attempt}-environments"
        """Where requirements are installed that no other job may reuse."""
        if machine.is_in_cluster and machine.rank:
            self.root = self.root.with_name(f"{self.root.name}-node-{machine.rank}")
        self.lock = self.root.with_name(f"{self.root.name}.lock")
        self.environments = home / "environments"
        self.source = self.root / "source"
        self.workdir = self.source / job.workdir
        self.data = self.root / "data"
        self.inputs = self.root / "inputs"
        self.models = self.root / "models"
        self.checkpoints = self.root / "checkpoints"
        self.output = self.root / "output"
        self.output_data = self.root / OUTPUT_DATA
        if machine.sagemaker and not job.is_recipe:
            # Scripts written for SageMaker often spell these out.
            checkpoints = machine.sagemaker / "checkpoints"
            if checkpoints.is_dir() and not checkpoints.is_symlink():
                self.checkpoints = checkpoints
            self.output = machine.sagemaker / "model"
            self.output_data = machine.sagemaker / "output" / "data"
        self.toolkit = machine.sagemaker or self.root / "ml"
        """What a script that was written for SageMaker knows as /opt/ml."""
        self.unfinished = self.root / "unfinished"
        """What launches wrote before they failed, until it is in the store."""
        self.set_aside = self.root / "set-aside"
        """Checkpoints that are not resumed from."""
        self.setup_record = self.root / "setup-files.json"
        self.scratch = self.root / f"attempt-{job.attempt}"
        self.tokens = self.scratch / "tokens"
        self.events = self.scratch / "events.jsonl"

    @property
    def roots(self) -> dict[str, Path]:
        """The folders that a program writes to. A file belongs to the innermost."""
        folders = self.checkpoints, self.output, self.workdir, self.output_data
        return dict(zip(ROOTS, (*folders, self.source, self.root)))

    def for_follow_up(self, job: Job, machine: Machine) -> Workspace:
        """Return the follow-up's folders. It shares what this job has downloaded and installed."""
        own = Workspace(self.home, job, machine)
        own.models, own.inputs = self.models, self.inputs
        own.fresh_environments = self.fresh_environments
        return own

    def keep_output_as_model(self, digest: str) -> None:
        """Move the output to where a follow-up would download it, and delete the checkpoints."""
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        # After a restart it may be gone, or moved already.
        with suppress(OSError):
            self.models.mkdir(exist_ok=True)
            self.output.rename(self.models / digest[:16])

    def private_paths(self) -> list[Path]:
        """Return the runner's own files and folders, which hold no result."""
        staging = [self.root / name for name in ("bundle", "rows", "incoming", "foreign")]
        own = [self.unfinished, self.set_aside, self.setup_record]
        if self.toolkit != self.root / "ml":
            # A local container mounts this folder as /opt/ml, so its files are seen there already.
            own.append(self.root / "ml")
        return [*staging, *own, *self.root.glob("attempt-[0-9]*")]

    def take_failure(self) -> list[str]:
        """Return the lines of a SageMaker script's failure file, and delete it."""
        file = self.toolkit / "output" / "failure"
        try:
            with file.open(encoding="utf-8", errors="replace") as stream:
                lines = stream.read(_LONGEST_FAILURE).splitlines()
            file.unlink()
        except OSError:
            return []
        return lines

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
        self.empty_platform_outputs()

    def empty_platform_outputs(self) -> None:
        """Empty the folders that SageMaker would compress and upload, on the bill."""
        if self.output.parent != self.root:
            for folder in (self.output, self.output_data):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True, exist_ok=True)

    def leave_unfinished_to_platform(self) -> None:
        """Move the files that could not be stored to where SageMaker uploads them from."""
        with suppress(OSError):
            shutil.move(str(self.unfinished), str(self.toolkit / "model"))

    def create(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        written = (self.checkpoints, self.output, self.output_data, self.scratch)
        for folder in (self.source, self.data, *written):
            folder.mkdir(parents=True, exist_ok=True)
        self.events.touch()
