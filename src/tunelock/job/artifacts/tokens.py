"""Keeps a recipe's tokenised rows in the store, for later attempts and for other runs."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from tunelock.errors import TunelockError
from tunelock.job.description import Job
from tunelock.store import Store, paths
from tunelock.store.trees import get_tree, put_tree, read_manifest


class TokenCache:
    """Mirrors the folder in which the recipe keeps its tables.

    The recipe names each table by a digest of all that went into it, so it passes over stale ones.
    Nothing here fails a job: without the cache, the recipe tokenises the rows again.
    """

    def __init__(self, store: Store, job: Job, folder: Path) -> None:
        self._store, self._job, self._folder = store, job, folder
        self._stored: set[str] = set()

    def restore(self) -> None:
        """Download the tables of this attempt's earlier start, or else those of `tokens_from`."""
        other = self._job.tokens_from
        earlier = [paths.Attempt(paths.Run(other["run"]).prefix, other["attempt"])] if other else []
        for attempt in (self._job.paths, *earlier):
            with suppress(TunelockError, OSError):
                if manifest := read_manifest(self._store, attempt.tokenised_rows):
                    get_tree(self._store, attempt.tokenised_rows, manifest, self._folder)
                    self._stored = set(manifest.files)
                    return

    def upload(self) -> None:
        """Store the finished tables, if any of them is new. A table's JSON file is written last."""
        finished = {
            file.name: file
            for summary in self._folder.glob("*.json")
            for file in (summary.with_suffix(".arrow"), summary)
        }
        if finished.keys() - self._stored:
            put_tree(self._store, self._job.paths.tokenised_rows, finished)
            self._stored = set(finished)
