"""Finds a run that version 0.1.0 began with more of a package's files than are shipped today.

That version did not apply the `.tunelockignore` beside the spec to `source.packages`. Its run is
not trained again for that alone. Every new run gets the smaller bundle.
"""

from contextlib import suppress

from tunelock.errors import InputError
from tunelock.runs.catalog import newest
from tunelock.runs.context import Context
from tunelock.runs.keys import run_inputs
from tunelock.runs.run import Run
from tunelock.runs.same_training import similar_runs
from tunelock.runs.staged import Staged
from tunelock.staging.source import SourceStep

_NOT_COMPARED = ("source", "files", "executable", "resume_from")
"""The source, and the inputs that are staged after it is settled."""


def run_with_whole_packages(context: Context, staged: Staged) -> Run | None:
    """Return such a run of these inputs, unless they also have a run of today's bundle."""
    source = context.spec.source
    if not (source and source.packages) or context.options.fresh or context.lock:
        return None
    alike = similar_runs(
        context.store, context.spec, run_inputs(context.spec, staged), _NOT_COMPARED
    )
    # Only 0.1.0's records name no home.
    old = [
        run
        for run in alike
        if "home" not in Run(run.store, run.trained_as).record and run.training.count()
    ]
    if not old or any(_source_of(run) == staged.source.digest for run in alike):
        return None
    with suppress(InputError):
        digest = SourceStep(context).digest_with_whole_packages()
        return newest([run for run in old if _source_of(run) == digest])
    return None


def _source_of(run: Run) -> object:
    return run.record["inputs"].get("source")
