"""Works out what each step of a plan would do, and why."""

from collections.abc import Sequence
from contextlib import suppress

from tunelock.errors import TunelockError
from tunelock.findings import Finding
from tunelock.pipeline.evaluating.follow_up import has_follow_up
from tunelock.pipeline.lookup import RunState
from tunelock.pipeline.results import TrainingRun
from tunelock.planning.plan import Action, Plan, PlannedStep
from tunelock.planning.preparation import Preparation
from tunelock.runs.attempts import Attempt
from tunelock.runs.changes import changed_fields
from tunelock.runs.context import Context
from tunelock.runs.run import Run, newest_checkpoint
from tunelock.staging.step import PENDING, SKIPPED
from tunelock.store.overlay import OverlayStore
from tunelock.store.records import Record

# A step's checks, and the fields of a run's inputs that concern it.
_PREPARING = {
    "image": (("requirements", "image"), ("image", "requirements")),
    "source": (("source", "entry", "rewards"), ("source", "train.entry", "train.workdir")),
    "data": (("data", "inputs", "model"), ("data", "inputs", "model", "method")),
}
_NEW = "The store does not have it yet."


def preparing_steps(
    plan: Plan, preparation: Preparation, last: Run | None
) -> dict[str, PlannedStep]:
    """Plan the steps `image`, `source` and `data`."""
    steps = {}
    for name, (checks, fields) in _PREPARING.items():
        states = [
            preparation.results[check].state for check in checks if check in preparation.results
        ]
        blocked = blocked_by([finding for finding in plan.checks if finding.check in checks])
        if len(states) < (3 if name == "data" else 1):
            steps[name] = blocked
        elif "ran" in states:
            why = [line for line in plan.changes if line.startswith(fields)]
            why += _held_out_changes(preparation, last) if name == "data" else []
            steps[name] = PlannedStep(action="run", why=list(dict.fromkeys(why)) or [_NEW])
        else:
            steps[name] = PlannedStep(action="cached" if "cached" in states else "skipped")
    return steps


def blocked_by(findings: Sequence[Finding]) -> PlannedStep:
    """Describe a step that cannot be planned because of these findings."""
    actions: tuple[tuple[str, Action], ...] = (
        ("failed", "blocked"),
        ("could_not_check", "unknown"),
    )
    for state, action in actions:
        if checks := dict.fromkeys(found.check for found in findings if found.state == state):
            return PlannedStep(action=action, why=[f"See {', '.join(checks)}."])
    return PlannedStep()


def job_steps(plan: Plan, training: TrainingRun, state: RunState) -> dict[str, PlannedStep]:
    """Plan the steps from `submit` on."""
    context, run, latest = training.context, training.run, state.latest
    if latest and latest.state == "succeeded":
        steps = {name: PlannedStep(action="cached") for name in ("submit", "wait")}
        return steps | _after_a_result(context, run, state)
    if latest and not will_submit(run, latest):
        submit = PlannedStep(action="attach", why=[f"Attempt {latest.number} is {latest.state}."])
    else:
        submit = PlannedStep(action="run", why=_why_submit(plan, context, run, latest))
    return {
        "submit": submit,
        "wait": PlannedStep(action=submit.action),
        "download": PlannedStep(action="run"),
        "evaluate": _after_training(training, latest if submit.action == "attach" else None),
        **_after_the_gate(context, state),
    }


def _after_training(training: TrainingRun, live: Attempt | None) -> PlannedStep:
    """Plan the evaluation of a model that a new job, or the `live` one, is still to train."""
    if not training.staged.evaluation.get("suites"):
        return PlannedStep(action="skipped")
    with suppress(TunelockError):
        if live.job.follow_up if live else has_follow_up(training.context, training.staged):
            return PlannedStep(action="run", why=["The training's job generates the answers."])
    return PlannedStep(action="run")


def will_submit(run: Run, latest: Attempt | None) -> bool:
    """Return whether `run` would submit a job, and not attach to one or reuse its result."""
    if latest is None or latest.state == "claimed":
        return True
    is_stopping = latest.is_live and run.training.stop_record(latest.number) is not None
    return is_stopping or (latest.has_ended and latest.state != "succeeded")


def _why_submit(plan: Plan, context: Context, run: Run, latest: Attempt | None) -> list[str]:
    if latest is None:
        if plan.changes:
            return plan.changes
        if context.options.fresh and plan.previous:
            return ["--fresh starts the same inputs over."]
        return ["These inputs have no job yet."]
    if latest.state == "claimed":
        return [f"Attempt {latest.number} was claimed, and never submitted."]
    ended = {"failed": "failed", "lost": "was lost", "cancelled": "was cancelled"}
    checkpoint = newest_checkpoint(run)
    start = f"continues from {checkpoint.place[1]}" if checkpoint else "starts from the beginning"
    state = ended.get(latest.state, "is stopping")
    return [f"Attempt {latest.number} {state}. Attempt {latest.number + 1} {start}."]


def _after_a_result(context: Context, run: Run, state: RunState) -> dict[str, PlannedStep]:
    download = PlannedStep(action="cached")
    if state.download is PENDING:
        download = PlannedStep(action="run", why=["The output is not whole on this machine."])
    verdict = state.evaluation
    if verdict is not PENDING:
        evaluate = PlannedStep(action="cached" if verdict.state == "cached" else "skipped")
    elif run.evaluations() and run.may_be_live():
        evaluate = PlannedStep(action="attach", why=["Its job is under way."])
    else:
        before = _stored_request(run).get("spec", {}).get("evaluate")
        after = context.spec.model_dump(mode="json", exclude_unset=True).get("evaluate")
        why = changed_fields("evaluate", before, after)
        evaluate = PlannedStep(action="run", why=why or ["These rows have no verdict yet."])
    return {"download": download, "evaluate": evaluate, **_after_the_gate(context, state)}


def _after_the_gate(context: Context, state: RunState) -> dict[str, PlannedStep]:
    """Plan the steps that follow a gate which has passed."""
    spec, to_do = context.spec, PlannedStep(action="run", why=["Only if the gate passes."])
    merges = spec.train.merge and state.evaluation is not PENDING and state.exports is not SKIPPED
    wanted = {"export": state.exports} if spec.export or merges else {}
    wanted |= {"publish": state.publication} if spec.publish else {}
    return {
        name: PlannedStep(action="cached") if found.state == "cached" else to_do
        for name, found in wanted.items()
    }


def _held_out_changes(preparation: Preparation, last: Run | None) -> list[str]:
    """List changes to the held-out rows, which no run's key covers."""
    before = (
        _stored_request(last).get("staged", {}).get("rows", {}).get("digests") if last else None
    )
    return changed_fields("data", before, preparation.staged.rows.digests or None) if before else []


def _stored_request(run: Run) -> Record:
    """Read a run's request from below the overlay, where the plan has saved a new one."""
    below = run.store.below if isinstance(run.store, OverlayStore) else None
    with suppress(TunelockError):
        return Run(below, run.id).invocation().to_json() if below else {}
    return {}
