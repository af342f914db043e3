"""Loads a command's context from a spec file, a mapping, a reference, a lock file or a run."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tunelock.backends import backend_class
from tunelock.errors import InputError, suggest
from tunelock.pipeline.spec_checks import check_spec
from tunelock.runs import events
from tunelock.runs.catalog import all_runs, find_run
from tunelock.runs.context import Chain, Context, LockedRun
from tunelock.runs.keys import UNKEYED_SECTIONS
from tunelock.runs.options import Options, SpecLike, format_spec
from tunelock.runs.report import STEPS
from tunelock.runs.run import Run
from tunelock.secret_detection import mask_secrets
from tunelock.spec.loading import Draft
from tunelock.spec.overrides import parse_override
from tunelock.spec.publishing import LOCK, LOCK_SIGNATURE
from tunelock.spec.root import NAME, Spec, Target
from tunelock.spec.stages import raw_stages, split_stages
from tunelock.spec.yaml import MAX_BYTES, parse_yaml


@dataclass(frozen=True)
class _Origin:
    """An unchecked spec, and where it came from. The fields are those of `Context`."""

    draft: Draft
    reference: str
    file: Path | None = None
    is_fetched: bool = False
    run: Run | None = None
    lock: LockedRun | None = None


def load_context(reference: SpecLike, options: Options | None = None) -> Context:
    """Read and check a spec with its overrides, and configure its backend."""
    options = options or Options()
    if options.until is not None and options.until not in STEPS:
        raise InputError(f"'{options.until}' is not a step.", suggest(options.until, STEPS))
    with _masked_errors():
        origin = _find(format_spec(reference), options)
        draft = origin.draft
        stored = deepcopy(draft.values) if origin.run and not options.fresh else None
        draft.override(options.overrides)
        if options.target is not None:
            draft.override({"target": options.target}, "--target")
            for stage in raw_stages(draft.values):
                stage.pop("target", None)
        draft.add_user_config()
        spec = draft.validate(partial(check_spec, stored=stored))
    if not spec.stages:
        return _context(origin, spec, options)
    specs = map(Spec.model_validate, split_stages(draft.values))
    stages = tuple(_context(origin, each, options) for each in specs)
    return replace(stages[-1], chain=Chain(spec, stages))


def _context(origin: _Origin, spec: Spec, options: Options) -> Context:
    target = spec.targets.get(spec.target, Target())
    kind = backend_class(target.backend)
    return Context(
        origin.reference,
        spec,
        origin.draft.folder,
        options,
        backend=kind.configured(kind.Options.model_validate(target.options)),
        file=origin.file,
        is_fetched=origin.is_fetched,
        run=origin.run,
        lock=origin.lock,
    )


def spec_name(reference: str) -> str:
    """Return a spec's name, whatever mistakes the rest of it has."""
    # `load_context` says all that there is to say of the spec.
    with events.listening(lambda event: None, alone=True):
        name = _find(reference, Options()).draft.values.get("name")
    if not (isinstance(name, str) and re.fullmatch(NAME, name)):
        raise InputError("The spec has no usable 'name'.")
    return name


def is_remote(reference: str) -> bool:
    """Return whether a reference names a spec in git or a bucket."""
    return "://" in reference or ("#" in reference and not Path(reference).exists())


def spec_file(reference: str) -> Path:
    """Return the file that a path or a folder means, or a local copy of a remote spec."""
    if is_remote(reference):
        from tunelock.source.remote_spec import fetch_spec

        return fetch_spec(reference)
    path = Path(os.path.expanduser(reference))  # noqa: PTH111 - Path's own raises on "~unknown"
    return path / "spec.yaml" if path.is_dir() and (path / "spec.yaml").is_file() else path


def _find(text: str, options: Options) -> _Origin:
    if text.startswith("{"):
        values = parse_yaml(text, "the spec").value
        return _Origin(Draft.from_values(values, Path.cwd(), "the spec"), text)
    if locked := _from_lock(text, options):
        return locked
    path = spec_file(text)
    if is_remote(text):
        return _from_lock(str(path), options, path) or _Origin(
            Draft.from_file(path, text), text, path, is_fetched=True
        )
    if path.is_file() or "/" in text or path.suffix in (".yaml", ".yml", ".json"):
        return _Origin(Draft.from_file(path), str(path.absolute()), path.absolute())
    return _from_run(find_run(text), options)


def _from_run(run: Run, options: Options) -> _Origin:
    keys = [parse_override(override)[0] for override in options.overrides]
    refused = [f"--set {key}" for key in keys if key.split(".")[0] not in UNKEYED_SECTIONS]
    refused += ["--refresh"] if options.refresh else []
    refused += ["--resume-from"] if options.resume_from else []
    if refused:
        raise InputError(
            f"{refused[0]} would change the inputs of {run.id}.", "Give its spec instead."
        )
    stored = run.invocation()
    return _Origin(Draft.from_values(stored.spec, stored.folder, run.id), run.id, run=run)


def _from_lock(text: str, options: Options, fetched: Path | None = None) -> _Origin | None:
    if not _may_be_lock(text):
        return None
    from tunelock.publishing.reproduction import find_lock

    lock = find_lock(text)
    if lock is None:
        return None
    if options.refresh:
        raise InputError("--refresh would move what the lock pins.", "Run without it.")
    return _Origin(lock.draft(), lock.reference, fetched, fetched is not None, lock=lock)


@contextmanager
def _masked_errors() -> Iterator[None]:
    """Mask secrets in an error, which may quote a refused value and is stored by Prefect."""
    try:
        yield
    except InputError as error:
        error.message, error.hint = mask_secrets(error.message), mask_secrets(error.hint)
        error.args = (error.message,)
        raise


def _may_be_lock(text: str) -> bool:
    """Return False where a reference is clearly no lock file, which saves imports and requests."""
    if "://" in text:
        is_spec = text.endswith((".yaml", ".yml")) or "#" in text
        return text.startswith(("s3://", "hf://", "https://")) and not is_spec
    path = Path(os.path.expanduser(text))  # noqa: PTH111 - Path's own raises on "~unknown"
    if path.is_dir():
        if not (path / LOCK).is_file() or (path / "spec.yaml").is_file():
            return False
        # A model is often published to a folder of its run's name, which still means the run.
        return "/" in text or all(run.name != text for run in all_runs(text))
    if path.suffix in (".yaml", ".yml") or not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return path.name == LOCK or f'"{LOCK_SIGNATURE}"'.encode() in file.read(MAX_BYTES)
