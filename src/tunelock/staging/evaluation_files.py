"""Finds the files that only the evaluation or another stage uses, so that edits retrain nothing."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from tunelock.evaluation.suites import suites_of
from tunelock.runs.context import Context
from tunelock.source.bundle import Bundle, BundleFile
from tunelock.source.entries import own_functions
from tunelock.source.imports import bundle_path
from tunelock.spec.root import Spec
from tunelock.staging.rows import data_sources, local_data_paths

_PROGRAMS = (".py", ".sh", ".bash")


def suite_files(context: Context) -> Iterator[Path]:
    """Yield the local paths of the suites' own rows and baselines."""
    if (base := context.spec.evaluate.base) and ":" not in base:
        yield context.path(base)
    for suite in suites_of(context.spec):
        if suite.data:
            yield from local_data_paths(suite.data.train, context)
        if suite.baseline.model != "base" and ":" not in suite.baseline.model:
            yield context.path(suite.baseline.model)


def without_evaluation_code(bundle: Bundle, spec: Spec) -> Bundle:
    """Drop `evaluate.entry` and the suites' own code, unless the training may use them too."""
    dropped = _unused(bundle, spec, _evaluation_code(spec))
    return _without(bundle, dropped, "used by the evaluation alone")


def without_other_stages_code(bundle: Bundle, spec: Spec, stages: Iterable[Spec]) -> Bundle:
    """Drop the code that a chain's other stages name, unless this one may use it too."""
    named: set[str] = set()
    for other in (stage for stage in stages if stage.name != spec.name):
        named |= _evaluation_code(other) | _entry_files(other.train.entry, other)
        files = [part.map_file for rows in data_sources(other).values() for part in rows.parts]
        files += (file for _, file, _ in own_functions(other))
        named |= {bundle_path(file) for file in files if file}
    # A file that turns out to be used may itself use another.
    while (dropped := _unused(bundle, spec, named)) != named:
        named = dropped
    return _without(bundle, dropped, "used by another stage alone")


def _evaluation_code(spec: Spec) -> set[str]:
    suites = suites_of(spec)
    files = [suite.metric_file or suite.task_file for suite in suites]
    files += [part.map_file for suite in suites if suite.data for part in suite.data.train.parts]
    return {bundle_path(file) for file in files if file} | _entry_files(spec.evaluate.entry, spec)


def _entry_files(entry: str | None, spec: Spec) -> set[str]:
    file = (entry or "").partition(":")[0]
    folders = (spec.train.workdir or "", "") if file else ()
    return {posixpath.normpath(posixpath.join(folder, file)) for folder in folders}


def _unused(bundle: Bundle, spec: Spec, named: set[str]) -> set[str]:
    """Return those of these files that neither the training's settings nor other programs use."""
    candidates = named & bundle.files.keys()
    if not candidates:
        return candidates
    programs = [f for n, f in bundle.files.items() if n.endswith(_PROGRAMS) and n not in candidates]
    training = spec.train.model_dump_json()
    return {name for name in candidates if not _is_used(name, training, programs)}


def _without(bundle: Bundle, dropped: set[str], why: str) -> Bundle:
    if not dropped:
        return bundle
    return replace(
        bundle,
        files={name: file for name, file in bundle.files.items() if name not in dropped},
        left_out=bundle.left_out | dict.fromkeys(dropped, why),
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
