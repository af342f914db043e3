"""Downloads a job's output to this machine, and verifies it."""

from functools import cached_property

from tunelock.errors import TunelockError
from tunelock.file_locks import locked
from tunelock.home import hash_cache, home_folder
from tunelock.job.description import Job
from tunelock.runs.context import Context
from tunelock.runs.edited_files import copy_name, find_edited, warn_of_copy
from tunelock.runs.run import Run, output_folder
from tunelock.source.bundle import MEGABYTE
from tunelock.staging.step import Step
from tunelock.store import paths
from tunelock.store.records import Record
from tunelock.store.trees import Manifest, differing, get_tree, require_manifest


class DownloadStep(Step):
    name = "download"

    def __init__(self, context: Context, run: Run, job: Job) -> None:
        super().__init__(context)
        self._run = run
        self._output = job.paths.output
        self.folder = output_folder(run.id)

    @cached_property
    def _manifest(self) -> Manifest:
        return require_manifest(self.store, self._output)

    @cached_property
    def _wanted(self) -> Manifest:
        limit = self.spec.download.max_file_megabytes
        return self._manifest.only(
            name
            for name, entry in self._manifest.files.items()
            if limit is None or entry["size"] <= limit * MEGABYTE
        )

    def inputs(self) -> object:
        return [self._output, self._manifest.digest, self._wanted.digest]

    def compute(self) -> Record:
        try:
            with locked(home_folder("outputs") / f".{self.folder.name}.lock"):
                self._keep_edited_files()
                get_tree(self.store, self._output, self._wanted, self.folder)
        except OSError as error:
            raise TunelockError(
                f"Cannot write {self.folder}: {error.strerror}. The result is safe in the store.",
                "Free some space or set 'download.max_file_megabytes', and run it again.",
            ) from error
        left = self._manifest.files.keys() - self._wanted.files.keys()
        return {
            "files": len(self._wanted.files),
            "bytes": self._wanted.size,
            "left": [paths.payload(self._output, name) for name in sorted(left)],
        }

    def is_valid(self, value: Record) -> bool:
        return self.folder.is_dir() and not differing(self._wanted, self.folder, hash_cache())

    def _keep_edited_files(self) -> None:
        """Move aside the user's version of each file that the download would overwrite."""
        names = differing(self._wanted, self.folder, hash_cache())
        files = {name: self.folder / name for name in names if (self.folder / name).is_file()}
        for name, sha256 in find_edited(files, self._run).items():
            copy = self.folder / copy_name(name, sha256)
            copy.parent.mkdir(parents=True, exist_ok=True)
            files[name].replace(copy)
            warn_of_copy(str(files[name]), str(copy))
