"""Resolves `run:NAME`, as a model or as a baseline, to one run."""

from tunelock.errors import InputError
from tunelock.runs import events
from tunelock.runs.aliases import split_alias
from tunelock.runs.catalog import NoSuchRunError, all_runs, find_promoted_run, find_run, runs_in
from tunelock.runs.context import Context
from tunelock.runs.run import Run
from tunelock.runs.verdicts import gate_limits

BASELINE_PIN = "baseline "
"""Starts the names of the pins that record a run's baselines."""


def find_model_run(reference: str) -> Run:
    """Return the run with this id, or the newest run of this name that did not fail a gate."""
    runs = _runs_named(reference)
    if not runs:
        return find_run(reference)
    chosen = next((run for run in runs if not _why_unusable(run)), None)
    if chosen is None:
        raise _none_usable(reference, runs)
    if chosen.id != runs[0].id:
        events.warn(
            f"run:{reference} means {chosen.id}, because the newer {runs[0].id} "
            f"{_why_unusable(runs[0])}. To use that one, give its id."
        )
    return chosen


def find_baseline_run(context: Context, reference: str, candidate: str | None) -> Run:
    """Return the run that a baseline means now. A name never means the evaluated `candidate`."""
    if runs_in(context.store, reference.partition("@")[0]):
        # A new machine has not used the spec's store yet, and would not look in it.
        context.remember_store()
    if aliased := split_alias(reference):
        try:
            return find_promoted_run(*aliased, other_than=candidate)
        except NoSuchRunError as error:
            raise NoSuchRunError(
                f"evaluate.baseline: {error.message}",
                "Evaluate the first run without it, as in --set evaluate.baseline=null, and "
                f"give that the alias with `tunelock promote RUN {aliased[1]}`.",
            ) from None
    runs = _runs_named(reference)
    if not runs and reference != context.spec.name:
        return find_run(reference)
    others = [run for run in runs if run.id != candidate]
    if not others:
        raise NoSuchRunError(
            f"evaluate.baseline: there is no other run named '{reference}' to compare with.",
            "Evaluate the first run without it, as in --set evaluate.baseline=null.",
        )
    chosen = next((run for run in others if not _why_unusable(run)), None)
    if chosen is None:
        raise _none_usable(reference, others).prefixed("evaluate.baseline: ")
    return chosen


def kept_baselines(candidate: Run) -> dict[str, str]:
    """Return the baseline pins of a run whose evaluation has begun. Any other run has none."""
    if not (candidate.report().get("evaluation") or candidate.evaluations()):
        return {}
    pins = saved.pins if (saved := candidate.find_invocation()) else {}
    return {name: run for name, run in pins.items() if name.startswith(BASELINE_PIN)}


def _runs_named(name: str) -> list[Run]:
    """Return the training runs of a name, newest first."""
    runs = [run for run in all_runs(name) if run.name == name and run.record and run.trains]
    return sorted(runs, key=lambda run: run.created_at, reverse=True)


def _why_unusable(run: Run) -> str | None:
    """Return why a name cannot mean this run, or None if it can."""
    last = run.training.latest_recorded()
    if last is None or last.state != "succeeded":
        return "has no result"
    if verdict := run.report().get("evaluation"):
        return None if verdict["passed"] else "did not pass its gate"
    is_gated = gate_limits(run.invocation().spec.get("evaluate"))
    return "has not been evaluated against its gate" if is_gated else None


def _none_usable(name: str, runs: list[Run]) -> InputError:
    return InputError(
        f"run:{name} means the newest finished run of that name that did not fail a gate, and "
        f"there is none: {runs[0].id} {_why_unusable(runs[0])}.",
        "Finish a run that passes, or name a finished one by its id.",
    )
