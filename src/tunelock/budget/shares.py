"""Computes how much of a budget the next job gets. Nothing here reads or writes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tunelock.backends.pricing import Price
from tunelock.errors import BusyError, OverBudgetError, TransientError
from tunelock.runs.costs import dollars
from tunelock.words import duration

_EVALUATIONS_SHARE = 0.1
_SAVING_SECONDS = 120
_ROUNDING = 1e-9


@dataclass(frozen=True)
class BudgetLimits:
    budget: float
    width: int = 1
    """How many runs may draw on it at once."""
    sweep: str | None = None

    def describe(self) -> str:
        whose = "The sweep's budget" if self.sweep else "The budget"
        return f"{whose} of {dollars(self.budget)}"


@dataclass(frozen=True)
class Charge:
    """What one job counts for: its bill, or else its worst case."""

    run: str
    dollars: float
    is_evaluation: bool = False
    is_open: bool = False
    is_billed: bool = False
    outage: TransientError | None = None
    is_tokens: bool = False
    """Whether it is for calls to an endpoint, and not for a machine."""


@dataclass(frozen=True)
class PendingJob:
    """A job that needs a share of the budget."""

    run: str
    price: Price
    nodes: int
    shortest: int
    """The shortest time limit that is worth paying for."""
    is_evaluation: bool = False
    evaluation: "PendingJob | None" = None
    """The evaluation job that follows it, for which a share is kept."""
    wasted_seconds: int = 0
    """The time limit within which its last attempt saved nothing."""
    precedes_calls: bool = False
    """Whether the evaluation calls an endpoint after it, for which a share is kept too."""

    @property
    def min_cost(self) -> float:
        return self.price.worst(self.shortest, self.nodes)

    @property
    def max_cost(self) -> float:
        return self.price.worst(self.price.longest_seconds, self.nodes)


def shortest_limit(price: Price, stop_seconds: float) -> int:
    """Return the shortest time limit worth paying for: start-up, one checkpoint and shutdown.

    A job that stops in time leaves less than this unspent, so the rest never buys another job.
    """
    useful = max(price.startup_seconds, 60) + math.ceil(stop_seconds) + _SAVING_SECONDS
    return min(useful, price.longest_seconds or useful)


def allot(pending: PendingJob, limits: BudgetLimits, charges: Sequence[Charge]) -> int:
    """Return the job's time limit, or raise `OverBudgetError` or `BusyError`."""
    free, held = available(pending, limits, charges), _held(charges)
    if free + _ROUNDING < pending.min_cost:
        raise _refusal(pending, limits, charges)
    floor = max(
        pending.min_cost, _evaluation_reserve(pending, limits) if pending.is_evaluation else 0
    )
    share = min(free, max((free + held) / limits.width, floor))
    limit = pending.price.limit_for(share, pending.nodes)
    return min(limit, pending.price.longest_seconds or limit)


def still_fits(
    limit: int, pending: PendingJob, limits: BudgetLimits, charges: Sequence[Charge]
) -> bool:
    """Return whether the budget covers a job of this time limit beside these charges."""
    # `limit_for` may round a millionth of a unit up.
    slack = pending.price.cost(1, pending.nodes) * 1e-6 + _ROUNDING
    return pending.price.worst(limit, pending.nodes) <= available(pending, limits, charges) + slack


def available(pending: PendingJob, limits: BudgetLimits, charges: Sequence[Charge]) -> float:
    """Return the dollars that are not spent, reserved or kept for evaluations."""
    return (
        limits.budget
        - sum(charge.dollars for charge in charges)
        - _kept_for_evaluations(pending, limits, charges)
    )


def spent(charges: Sequence[Charge]) -> float:
    return sum(charge.dollars for charge in charges if not charge.is_open)


def kept_after_training(evaluation: PendingJob | None, limits: BudgetLimits, calls: bool) -> float:
    """Return the most that trainings leave for the evaluation's jobs, and for its `calls`."""
    jobs = _evaluation_reserve(evaluation, limits) * limits.width if evaluation else 0
    return jobs + limits.budget * _EVALUATIONS_SHARE * calls


def _held(charges: Sequence[Charge]) -> float:
    return sum(charge.dollars for charge in charges if charge.is_open)


def _evaluation_reserve(evaluation: PendingJob, limits: BudgetLimits) -> float:
    """Return the dollars that are kept for one run's evaluation."""
    share = limits.budget * _EVALUATIONS_SHARE / limits.width
    return min(max(share, evaluation.min_cost), evaluation.max_cost)


def _kept_for_evaluations(
    pending: PendingJob, limits: BudgetLimits, charges: Sequence[Charge]
) -> float:
    """Return what a training leaves for its own evaluation and those of the runs beside it."""
    calls = kept_after_training(None, limits, pending.precedes_calls)
    if pending.evaluation is None:
        return calls
    evaluated = {charge.run for charge in charges if charge.is_evaluation}
    waiting = {charge.run for charge in charges if not charge.is_tokens} - evaluated | {pending.run}
    return calls + _evaluation_reserve(pending.evaluation, limits) * min(len(waiting), limits.width)


def _refusal(pending: PendingJob, limits: BudgetLimits, charges: Sequence[Charge]) -> Exception:
    """Return `BusyError` if the job fits once others end, and else `OverBudgetError`."""
    budget, gone = limits.describe(), spent(charges)
    at_best = limits.budget - gone - _kept_for_evaluations(pending, limits, [])
    if any(charge.is_open for charge in charges) and at_best + _ROUNDING >= pending.min_cost:
        outage = next((charge.outage for charge in charges if charge.outage), None)
        holders = ", ".join(sorted({charge.run for charge in charges if charge.is_open}))
        return outage or BusyError(
            f"{budget} has no room for {pending.run} now: jobs that have not ended hold "
            f"{dollars(_held(charges))} of it.",
            f"It can start once one of {holders} has ended.",
        )
    kept = _kept_for_evaluations(pending, limits, charges)
    parts = [
        f"{dollars(gone)} is spent" if gone else "",
        f"{dollars(kept)} is kept for evaluation" if kept else "",
        f"its last job saved nothing in {duration(pending.wasted_seconds)}"
        if pending.wasted_seconds
        else "",
        f"the shortest useful job on {pending.price.machine} may cost {dollars(pending.min_cost)}",
    ]
    what = "the evaluation" if pending.is_evaluation else "another job" if gone else "a job"
    enough = f"{_least_sufficient_budget(pending, limits, charges):.2f}"
    advice = f", of {enough} at the very least{': it goes on from where it stopped' * bool(gone)}"
    if pending.wasted_seconds:
        advice = f": {enough} gives it twice that time"
    return OverBudgetError(
        f"{budget} does not cover {what} of {pending.run}: {'; '.join(filter(None, parts))}.",
        f"Run it again with a larger --budget{advice}.",
    )


def _least_sufficient_budget(
    pending: PendingJob, limits: BudgetLimits, charges: Sequence[Charge]
) -> float:
    """Return the smallest budget that covers the job.

    The share kept for evaluations grows with the budget, so this takes a few rounds.
    """
    ended = [replace(charge, dollars=0) if charge.is_open else charge for charge in charges]
    while (lacking := pending.min_cost - available(pending, limits, ended)) > _ROUNDING:
        limits = replace(limits, budget=math.ceil((limits.budget + lacking) * 100) / 100)
    return limits.budget
