"""Estimates a run's time and cost from the newest similar run that was timed."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import ValidationError

from tunelock.backends.pricing import Price
from tunelock.budget.spending import charge_of
from tunelock.errors import TunelockError
from tunelock.runs.catalog import runs_in
from tunelock.runs.context import Context
from tunelock.runs.keys import process_count, run_inputs
from tunelock.runs.run import Run
from tunelock.runs.staged import Staged
from tunelock.spec.root import Spec
from tunelock.spec.trl_defaults import BATCH_SIZE, COMPLETION_LENGTH, EPOCHS, GENERATIONS
from tunelock.staging.lengths import LengthsStep
from tunelock.store.records import Record, read_record
from tunelock.store.trees import in_parallel

_LENGTH_ARGUMENTS = ("max_steps", "steps", "num_train_epochs", "epochs")


@dataclass(frozen=True)
class Estimate:
    dollars: float
    seconds: float
    like: str


def estimate(context: Context, staged: Staged, price: Price, *, evaluated: bool) -> Estimate | None:
    """Return an estimate, or None if no similar run was timed on this machine type.

    Start-up and upload are taken to last as long as before. The training steps are scaled.
    """
    kind = _kind(context.spec.name, run_inputs(context.spec, staged))

    def is_alike(run: Run) -> bool:
        with suppress(TunelockError):
            return bool(run.record) and _kind(run.name, run.record["inputs"]) == kind
        return False

    runs = runs_in(context.store)
    alike = [run for run, is_so in zip(runs, in_parallel(is_alike, runs), strict=True) if is_so]
    for run in sorted(alike, key=lambda run: -run.created_at):
        with suppress(TunelockError, ValidationError):
            if found := _scaled(run, context, staged, price, evaluated):
                return found
    return None


def _kind(name: str, inputs: Record) -> list[object]:
    """Return what two similar runs share. For a script, that includes its name and entry."""
    train = inputs.get("train", {})
    how = [name, train.get("entry")] if inputs["method"] == "script" else ["lora" in train]
    where = [inputs.get("nodes"), train.get("processes"), train.get("quantize")]
    return [inputs["method"], inputs.get("model"), *how, *where]


def _scaled(
    run: Run, context: Context, staged: Staged, price: Price, evaluated: bool
) -> Estimate | None:
    attempt = run.training.latest_recorded()
    if attempt is None or attempt.state != "succeeded":
        return None
    facts = read_record(run.store, attempt.job.paths.platform) or {}
    billed, paid = facts.get("billable_seconds"), attempt.claim.price
    if not billed or paid is None or paid.machine != price.machine:
        return None
    # A spot job is billed for a part of its time.
    took, result = max(facts.get("training_seconds") or 0, billed), attempt.result
    if (pace := result.seconds_per_step) and result.step is not None:
        fixed = max(took - pace * (result.step - (result.first_step or 0)), 0)
        steps = pace * (result.total or result.step)
    elif attempt.number == 1:
        fixed, steps = 0, took
    else:
        return None
    stored = run.invocation()
    then = replace(context, spec=Spec.model_validate(stored.spec))
    seconds = fixed + steps * _ratio(context, staged, then, stored.staged)
    was_spot = "spot" in str(facts.get("machine")) and context.target.options.get("spot")
    amount = price.cost(seconds * (billed / took if was_spot else 1), staged.nodes)
    # The bill of a job with a follow-up covers its evaluation already.
    for work in run.evaluations()[-1:] if evaluated and not attempt.job.follow_up else []:
        charges = (charge_of(work, claim) for claim in work.claims() if claim.price)
        amount += sum(c.dollars for c in charges if c.is_billed and math.isfinite(c.dollars))
    return Estimate(amount, seconds, run.id)


def _ratio(now: Context, staged: Staged, then: Context, staged_then: Staged) -> float:
    """Return how many times as much work the new run is: in tokens, rows or steps."""
    if now.spec.train.method == "script":
        new, old = now.spec.train.args, then.spec.train.args
        for name in _LENGTH_ARGUMENTS if isinstance(new, dict) and isinstance(old, dict) else ():
            if (wanted := _number(new, name, 0)) and (done := _number(old, name, 0)):
                return wanted / done
        return 1
    ratio = rows_seen(now.spec, staged) / (rows_seen(then.spec, staged_then) or 1)
    long_now, long_then = _tokens_a_row(now, staged), _tokens_a_row(then, staged_then)
    return ratio * long_now / long_then if long_now and long_then else ratio


def rows_seen(spec: Spec, staged: Staged) -> float:
    args = spec.train.args
    if steps := _number(args, "max_steps", 0):
        batch = _number(args, "per_device_train_batch_size", BATCH_SIZE)
        batch *= _number(args, "gradient_accumulation_steps", 1)
        return steps * batch * process_count(spec, staged) * staged.nodes
    rows = float(staged.rows.counts.get("train", 0))
    repeats = _number(args, "num_generations", GENERATIONS) if spec.train.method == "grpo" else 1
    return rows * repeats * _number(args, "num_train_epochs", EPOCHS)


def _tokens_a_row(context: Context, staged: Staged) -> float | None:
    measured = LengthsStep(context, staged).cached()
    report, train = measured.value, context.spec.train
    if not report.get("measured"):
        return None
    mean = float(report["lengths"]["total"] / report["measured"])
    if train.method == "grpo":
        return mean + _number(train.args, "max_completion_length", COMPLETION_LENGTH)
    return min(mean, report["max_length"] or mean)


def _number(args: object, name: str, default: float) -> float:
    value = args.get(name) if isinstance(args, dict) else None
    return value if isinstance(value, int | float) and value > 0 else default
