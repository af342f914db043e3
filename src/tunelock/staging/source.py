"""The step that bundles the user's code and stores it."""

import json
import posixpath
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from tunelock.errors import InputError
from tunelock.home import home_folder
from tunelock.job.description import SOURCE_ARCHIVE
from tunelock.runs.context import Context
from tunelock.runs.references import SOURCE_LISTING, fetch_staged
from tunelock.runs.scratch import scratch_folder
from tunelock.runs.staged import StagedSource
from tunelock.source.bundle import Bundle, write_archive
from tunelock.source.collect import collect_source
from tunelock.source.entries import option_files, own_functions, resolve_entry
from tunelock.source.imports import add_files, bundle_path, collect_imports
from tunelock.source.secret_scan import refuse_secrets
from tunelock.spec.image import STOCK
from tunelock.spec.source import Source
from tunelock.staging.evaluation_files import (
    suite_files,
    without_evaluation_code,
    without_other_stages_code,
)
from tunelock.staging.image import declared_requirements
from tunelock.staging.local_files import written_files
from tunelock.staging.rows import data_sources, local_data_paths
from tunelock.staging.step import Step
from tunelock.store import Store
from tunelock.store.records import Record
from tunelock.store.trees import is_stored, keep_tree


class SourceStep(Step):
    name = "source"

    @cached_property
    def bundle(self) -> Bundle:
        """The files that the training job gets."""
        bundle, locked = without_evaluation_code(self.whole_bundle, self.spec), self.context.lock
        if chain := self.context.chain:
            bundle = without_other_stages_code(bundle, self.spec, (s.spec for s in chain.stages))
        # What else lies in the folder by now is no part of a run that is being reproduced.
        return locked.own_files(bundle) if locked else bundle

    @cached_property
    def whole_bundle(self) -> Bundle:
        """The source with the evaluation's own code too. It is checked for secrets."""
        lock, bundle = self.context.lock, self._collect()
        if lock and self.spec.source and self.spec.source.packages:
            # A lock of version 0.1.0 may list files that are left out today.
            with suppress(InputError):
                whole = self._collect(whole_packages=True)
                bundle = max(bundle, whole, key=lambda one: len(lock.own_files(one).files))
        shipped = lock.own_files(bundle) if lock else bundle
        allowed = refuse_secrets(shipped.files, [self.context.folder])
        return replace(bundle, notes=list(dict.fromkeys([*bundle.notes, *allowed])))

    def digest_with_whole_packages(self) -> str:
        """Return the bundle's hash if the ignore file beside the spec did not reach packages."""
        return without_evaluation_code(self._collect(whole_packages=True), self.spec).digest

    def _collect(self, *, whole_packages: bool = False) -> Bundle:
        context, train = self.context, self.spec.train
        exclude = list(self._named_elsewhere())
        for stage in context.chain.stages if context.chain else ():
            # Editing another stage's rows must not retrain this one. It reports its own mistakes.
            with suppress(InputError):
                exclude += SourceStep(replace(stage, overlay=context.overlay))._named_elsewhere()
        if self.spec.source is not None or train.entry is not None:
            source = self.spec.source or Source()
            given = [train.args, train.extra_args, train.env, train.setup]
            settings = json.dumps(given, ensure_ascii=False, default=str)
            bundle = collect_source(
                source,
                context.folder,
                exclude=exclude,
                pin=context.pin,
                settings=settings,
                whole_packages=whole_packages,
            )
        else:
            files = [file for _, file, _ in own_functions(self.spec)]
            bundle = collect_imports(files, context.folder, exclude=exclude)
        if train.method != "script":
            named = option_files(self.spec).values()
            absent = (file for file in named if bundle_path(file) not in bundle.files)
            bundle = add_files(bundle, {file: context.path(file) for file in absent})
        return bundle

    def inputs(self) -> object:
        self._check_local_requirements()
        entry = resolve_entry(self.spec, self.bundle)
        if entry["kind"] == "recipe" and not self.bundle.files:
            return None
        return [self.bundle.digest, entry]

    def compute(self) -> Record:
        tree = store_bundle(self.store, self.bundle)
        entry = resolve_entry(self.spec, self.bundle)
        return StagedSource(tree=tree, digest=self.bundle.digest, entry=entry).to_json()

    def is_valid(self, value: Record) -> bool:
        return is_stored(self.store, value["tree"])

    def _named_elsewhere(self) -> Iterator[Path]:
        """Yield the paths that the spec uses as data, models or stores, which are not source."""
        context = self.context
        if context.file:
            yield context.file.resolve()
        with self._leniently():
            yield from suite_files(context)
        yield from written_files(context)
        inputs = self.spec.train.inputs.values()
        named = [self.spec.model, *(given.path or given.node for given in inputs)]
        named += [target.store for target in self.spec.targets.values()]
        for source in data_sources(self.spec).values():
            with self._leniently():
                yield from local_data_paths(source, context)
        yield from (context.path(text) for text in named if text and "://" not in text)

    def _leniently(self) -> AbstractContextManager[None]:
        """Ignore missing data in a plan, which reports it under the data's own step."""
        return suppress(InputError) if self.is_dry else nullcontext()

    def _check_local_requirements(self) -> None:
        for path in (declared_requirements(self.context) or {}).get("local_paths", []):
            name = posixpath.normpath(path)
            if posixpath.isabs(name):
                if (self.context.target.image or self.spec.image).uri == STOCK:
                    self.context.backend.check_path(name, "requirements")
            elif not any(
                name in (".", file) or file.startswith(f"{name}/") for file in self.bundle.files
            ):
                raise InputError(
                    f"requirements: '{path}' is not in the shipped source.",
                    "Set 'source' to a folder that holds it, and name it from there.",
                )


def staged_source(result: Record, bundle: Bundle) -> StagedSource:
    """Add a bundle's origin to its step's result, which equal files from anywhere share."""
    return StagedSource(**result, origin=bundle.origin) if result else StagedSource()


def fetch_archive(context: Context, source: StagedSource) -> Record:
    """Copy the archive that the job gets to the home, and return its path and its files' sizes."""
    if not source.tree:
        return {"files": {}, "archive": None}
    copy = home_folder("sources") / f"{context.spec.name}.tar.gz"
    with scratch_folder() as folder:
        fetch_staged(context.store, source.tree, folder, lambda name: name == SOURCE_ARCHIVE)
        with tarfile.open(folder / SOURCE_ARCHIVE) as archive:
            sizes = {entry.name: entry.size for entry in archive}
        shutil.move(folder / SOURCE_ARCHIVE, copy)
    return {"files": sizes, "archive": str(copy)}


def store_bundle(store: Store, bundle: Bundle) -> str:
    """Store a bundle as an archive and a listing, and return their tree."""
    with scratch_folder() as folder:
        files = {name: folder / name for name in (SOURCE_ARCHIVE, SOURCE_LISTING)}
        write_archive(bundle, files[SOURCE_ARCHIVE])
        files[SOURCE_LISTING].write_text(json.dumps(bundle.listing()))
        return keep_tree(store, files)
