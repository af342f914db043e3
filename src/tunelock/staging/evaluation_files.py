"""Finds the files that only the evaluation uses, so that editing them retrains nothing."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tunelock.evaluation.suites import suites_of
from tunelock.runs.context import Context
from tunelock.source.bundle import Bundle, BundleFile
from tunelock.source.imports import bundle_path
from tunelock.spec.root import Spec
from tunelock.staging.rows import local_data_paths

_PROGRAMS = (".py", ".sh", ".bash")


def suite_files(context: Context) -> Iterator[Path]:
    """Yield the local paths of the suites' own rows and baselines."""
    for suite in suites_of(context.spec):
        if suite.data:
            yield from local_data_paths(suite.data.train, context)
        if suite.baseline.model != "base" and ":" not in suite.baseline.model:
            yield context.path(suite.baseline.model)


def without_evaluation_code(bundle: Bundle, spec: Spec) -> Bundle:
    """Drop `evaluate.entry` and the suites' own code, unless the training may use them too."""
    suites = suites_of(spec)
    files = [suite.metric_file or suite.task_file for suite in suites]
    files += [part.map_file for suite in suites if suite.data for part in suite.data.train.parts]
    named = [bundle_path(file) for file in files if file]
    if entry := (spec.evaluate.entry or "").partition(":")[0]:
        named += [
            posixpath.normpath(posixpath.join(f, entry)) for f in (spec.train.workdir or "", "")
        ]
    candidates = {name for name in named if name in bundle.files}
    if not candidates:
        return bundle
    programs = [f for n, f in bundle.files.items() if n.endswith(_PROGRAMS) and n not in candidates]
    training = spec.train.model_dump_json()
    dropped = {name for name in candidates if not _is_used(name, training, programs)}
    return replace(
        bundle,
        files={name: file for name, file in bundle.files.items() if name not in dropped},
        left_out=bundle.left_out | dict.fromkeys(dropped, "used by the evaluation alone"),
    )


def _is_used(name: str, settings: str, programs: list[BundleFile]) -> bool:
    """Return whether the training's settings or another program name or import a file."""
    file = posixpath.basename(name)
    module = re.escape(file.rpartition(".")[0] or file)
    # As `import a.score`, `from score import x` or `from a import score`, where `a` is its own.
    package = "".join(rf"({re.escape(folder)}\.?)?" for folder in name.split("/")[:-1])
    among = r"([\w.]+( as \w+)?,\s*)*"
    imported = rf"(\bfrom \.*|(?m:^)\s*import {among}|-m ){package}"
    imported += rf"|\bfrom \.*{package} import \(?\s*{among}|import_module\(.{package}"
    mention = re.compile(rf"(?<![\w-]){re.escape(file)}\b|({imported}){module}\b")
    is_entry = re.search(rf'"entry":"([\w.]*\.)?{module}[:"]', settings)
    texts = (program.path.read_text(errors="replace") for program in programs)
    return bool(is_entry or mention.search(settings) or any(map(mention.search, texts)))
