"""Estimates what a run may cost, before it starts. Nothing here writes."""

import math
from contextlib import suppress
from dataclasses import replace

from tunelock.backends.base import Backend
from tunelock.budget.budget import Budget
from tunelock.budget.shares import spent
from tunelock.budget.similar_runs import estimate
from tunelock.errors import InputError, TunelockError
from tunelock.job.description import Job
from tunelock.runs.attempts import Attempt, Attempts
from tunelock.runs.context import Context
from tunelock.runs.costs import CostEstimate, EndpointCalls
from tunelock.runs.staged import Staged
from tunelock.words import counted, duration


def estimate_cost(
    context: Context, staged: Staged, job: Job, evaluation_context: Context | None = None
) -> CostEstimate | None:
    """Return the job's price, worst case and likely cost, or None if nothing is billed.

    With `evaluation_context`, the job is an evaluation on that context's target.
    """
    budget, backend = (
        Budget(context, job, evaluation_context),
        (evaluation_context or context).backend,
    )
    own = backend.price()
    price = own or (budget.evaluator.price() if budget.evaluator else None)
    if price is None:
        return None
    nodes, limits = job.nodes if own else 1, budget.limits
    found = CostEstimate(
        machine=f"{nodes} x {price.machine}" if nodes > 1 else price.machine,
        origin=price.origin,
        budget=limits.budget if limits else None,
    )
    if price.hourly is None:
        return found
    found.hourly = round(price.hourly * nodes, 6)
    most, found.bound = _worst_case(
        budget, backend, job, "evaluation" if evaluation_context else "job"
    )
    with suppress(TunelockError):
        found.spent = round(spent(budget.charges()), 6) if limits or evaluation_context else 0
    if evaluation_context and found.spent:
        most, found.bound = most + found.spent, f"the jobs so far and {found.bound}"
    if limits and (limits.sweep or limits.budget < most):
        most, found.bound = limits.budget, "the sweep's budget" if limits.sweep else "the budget"
    if overrun := budget.overrun(latest_attempt(evaluation_context or context, job)):
        most, found.bound = overrun, "the job that is under way began before this budget"
    has_obstacle = any(each.obstacle for each in budget.prices())
    if has_obstacle:
        found.bound = "the target's 'request' is billed for more than its jobs' time"
    found.most = round(most, 6) if math.isfinite(most) and not has_obstacle else None
    with suppress(TunelockError):
        is_evaluated = budget.evaluator is not None
        if (
            own
            and not evaluation_context
            and (likely := estimate(context, staged, own, evaluated=is_evaluated))
        ):
            found.estimate, found.like = round(likely.dollars, 6), likely.like
            found.estimate_seconds = round(likely.seconds)
    return found


def with_calls(cost: CostEstimate, calls: list[EndpointCalls]) -> CostEstimate:
    """Return an estimate whose worst case holds these calls to endpoints too."""
    if cost.most is None or (cost.budget and cost.most >= cost.budget):
        return cost
    if unpriced := [each.endpoint for each in calls if each.most is None]:
        return cost.model_copy(update={"most": None, "bound": f"{unpriced[0]} has no 'price'"})
    most = round(cost.most + sum(each.most or 0 for each in calls), 6)
    if cost.budget and cost.budget < most:
        return cost.model_copy(update={"most": cost.budget, "bound": "the budget"})
    return cost.model_copy(update={"most": most, "bound": f"{cost.bound}, and the calls above"})


def capped(context: Context, job: Job) -> Job:
    """Return the job with the time limit that the budget would give it now."""
    budget = Budget(context, job)
    with suppress(TunelockError):
        if budget.limits and (number := next_attempt(context, job)):
            return replace(job, time_limit=budget.planned_time_limit(number))
    return job


def latest_attempt(on: Context, job: Job) -> Attempt | None:
    attempts = Attempts(on.store, job.work)
    try:
        number = attempts.count()
    except InputError:
        # An evaluation's store is made only with its first job.
        return None
    return attempts.inspect(number) if number else None


def next_attempt(context: Context, job: Job) -> int | None:
    """Return the number of the attempt that `run` would start, or None if it would start none."""
    latest = latest_attempt(context, job)
    if latest is None:
        return 1
    return latest.number + 1 if latest.has_ended and latest.state != "succeeded" else None


def _worst_case(budget: Budget, backend: Backend, job: Job, kind: str) -> tuple[float, str]:
    """Return the most that the job and its evaluation can cost, and what bounds it.

    Every attempt may run to its time limit on the most expensive machine.
    """
    most, parts, is_by_platform = 0.0, [], False
    for runner, nodes, what in ((backend, job.nodes, kind), (budget.evaluator, 1, "evaluation")):
        if runner is None or (price := runner.price()) is None:
            continue
        # A node has no limit but the runner's own.
        limit = price.longest_seconds or 60 * (job.recovery.get("max_minutes") or 0)
        if not limit:
            return math.inf, "set a budget, or 'recovery.max_minutes'"
        count = job.recovery["max_attempts"] + runner.fallbacks + runner.continuations
        most += count * max(each.worst(limit, nodes) for each in (price, *runner.fallback_prices()))
        parts.append(f"{counted(count, what)} of {duration(limit)}")
        is_by_platform |= bool(price.longest_seconds)
    if not math.isfinite(most):
        return most, "a machine's price is unknown"
    bound = " and ".join(parts)
    if is_by_platform and job.recovery.get("max_minutes"):
        bound += "; 'recovery.max_minutes' is not counted, since no platform enforces it"
    return most, bound
