"""Finds a run that version 0.1.0 began with more of a package's files than are shipped today.

That version did not apply the `.tunelockignore` beside the spec to `source.packages`. Its run is
not trained again for that alone. Every new run gets the smaller bundle.
"""

from contextlib import suppress

from tunelock.errors import InputError
from tunelock.runs.catalog import newest, runs_in
from tunelock.runs.context import Context
from tunelock.runs.keys import run_inputs
from tunelock.runs.run import Run
from tunelock.runs.same_training import accepted_keys, training_key
from tunelock.runs.staged import Staged
from tunelock.staging.source import SourceStep
from tunelock.store.records import Record

_NOT_COMPARED = ("source", "files", "executable", "resume_from")
"""The source, and the inputs that are staged after it is settled."""


def run_with_whole_packages(context: Context, staged: Staged) -> Run | None:
    """Return such a run of these inputs, unless they also have a run of today's bundle."""
    source = context.spec.source
    if not (source and source.packages) or context.options.fresh or context.lock:
        return None
    accepted = accepted_keys(context.spec, _compared(run_inputs(context.spec, staged)))
    alike = [
        run
        for run in runs_in(context.store, context.spec.name)
        if training_key(_compared(run.record.get("inputs", {}))) in accepted
    ]
    # Only 0.1.0's records name no home.
    old = [run for run in alike if "home" not in run.record and run.training.count()]
    if not old or any(_source_of(run) == staged.source.digest for run in alike):
        return None
    with suppress(InputError):
        digest = SourceStep(context).digest_with_whole_packages()
        return newest([run for run in old if _source_of(run) == digest])
    return None


def _compared(inputs: Record) -> Record:
    return {k: v for k, v in inputs.items() if k not in _NOT_COMPARED}


def _source_of(run: Run) -> object:
    return run.record["inputs"].get("source")
