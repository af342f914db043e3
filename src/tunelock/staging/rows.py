"""The step that reads the data, normalises its rows and stores them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tunelock.data.prepare import READER_VERSION, prepare
from tunelock.data.sources import LocatedSource, locate
from tunelock.evaluation.suites import suites_of
from tunelock.runs.context import Context
from tunelock.runs.scratch import scratch_folder
from tunelock.runs.staged import StagedRows
from tunelock.source.imports import code_digest
from tunelock.spec.data import DataSource
from tunelock.spec.root import Spec
from tunelock.staging.step import Step
from tunelock.store.records import Record
from tunelock.store.trees import files_under, is_stored, keep_tree, require_manifest

if TYPE_CHECKING:
    from tunelock.data.teacher import Teacher

ROLES = ("train", "eval", "validation")


def data_sources(spec: Spec) -> dict[str, DataSource]:
    return {role: source for role in ROLES if (source := getattr(spec.data, role, None))}


def locate_rows(source: DataSource, context: Context) -> LocatedSource:
    """Find a source's files, and hash the code of its `map` too."""
    files = [file for part in source.parts if (file := part.map_file)]
    code = {f"map {file}": code_digest(file, context.folder) for file in files}
    return replace(locate(source, context.folder, context.pin), code=code)


def local_data_paths(source: DataSource, context: Context) -> Iterator[Path]:
    """Yield a source's paths on this machine, and then the files that they match."""
    parts = [(part, [path for path in part.path if "://" not in path]) for part in source.parts]
    yield from (context.path(path) for _, local in parts for path in local)
    for part, local in parts:
        if local:
            here = part.model_copy(update={"path": local})
            yield from locate(here, context.folder, context.pin).local_paths


class RowsStep(Step):
    name = "data"
    answer: "Teacher | None" = None
    """Set by the step of a spec with a teacher."""

    @cached_property
    def _located(self) -> dict[str, LocatedSource]:
        sources = data_sources(self.spec)
        return {role: locate_rows(source, self.context) for role, source in sources.items()}

    @property
    def _is_judged(self) -> bool:
        """Whether a judge scores the held-out rows, which then need no reference."""
        return any(suite.takes_prompts and suite.data is None for suite in suites_of(self.spec))

    def inputs(self) -> object:
        if self.spec.data is None:
            return None
        settings = self.spec.data.model_dump(
            mode="json", exclude_defaults=True, exclude={r: {"path", "sources"} for r in ROLES}
        )
        files = {role: located.fingerprint for role, located in self._located.items()}
        return [
            READER_VERSION,
            self.spec.train.method,
            settings,
            files,
            *["judged"] * self._is_judged,
        ]

    def compute(self) -> Record:
        assert self.spec.data is not None
        with scratch_folder() as folder:
            data, method = self.spec.data, self.spec.train.method
            profile = prepare(data, method, self._located, folder, self.answer, self._is_judged)
            tree = keep_tree(self.store, files_under(folder))
        files = require_manifest(self.store, tree).files
        digests = {role: files[f"{role}.jsonl"]["sha256"] for role in profile.rows}
        return StagedRows(
            tree=tree, digests=digests, profile=profile.model_dump(mode="json")
        ).to_json()

    def is_valid(self, value: Record) -> bool:
        return is_stored(self.store, value["tree"])
