"""Finds the run that a command's argument means, also on a machine that has only its spec."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tunelock.errors import InputError, TunelockError
from tunelock.pipeline.loading import load_context
from tunelock.runs.catalog import NoSuchRunError, find_run, last_run_id, runs_in
from tunelock.runs.options import Options
from tunelock.runs.run import Run
from tunelock.spec.publishing import LOCK
from tunelock.spec.recognition import looks_like_spec


def resolve_run(reference: str, find: Callable[[str], Run] = find_run) -> Run:
    """Return the run of an id, a name, a spec file or a lock file.

    A run that this machine does not know is looked for in the stores of this folder's specs.
    """
    path = Path(reference)
    if path.is_file():
        if found := load_context(reference).lock:
            return find(found.run)
        name = learn_stores(reference)
        # `cancel` brings its own `find`: it means whichever run of that name is live.
        if find is find_run and (asked := _known(last_run_id(name, path))):
            return asked
        return find(name)
    try:
        return find(reference)
    except NoSuchRunError:
        for file in filter(looks_like_spec, sorted(Path().glob("*.y*ml"))):
            with suppress(InputError):
                learn_stores(file)
    try:
        return find(reference)
    except NoSuchRunError:
        if not (path / LOCK).is_file():
            raise
    raise InputError(
        f"{reference} is a published model, and no run.",
        "`ask` and `predict` take it, and its README.md says how to load it. Evaluate it with "
        f"`tunelock eval {reference} --data FILE`.",
    )


def _known(run_id: str | None) -> Run | None:
    with suppress(NoSuchRunError):
        return find_run(run_id) if run_id else None
    return None


def learn_stores(spec: str | Path) -> str:
    """Remember each of a spec's stores that holds a run of it, and return the spec's name."""
    whole = load_context(spec).spec
    for target in {whole.target, *whole.targets}:
        with suppress(TunelockError):
            context = load_context(spec, Options(target))
            if any(runs_in(context.store, stage.spec.name) for stage in context.stages):
                context.remember_store()
    return whole.name
