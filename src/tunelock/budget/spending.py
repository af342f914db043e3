"""Sums up what a run's or a sweep's jobs have been billed."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tunelock.budget.ledger import Ledger, bill_of
from tunelock.budget.shares import Charge, spent
from tunelock.errors import InputError
from tunelock.runs.attempts import Attempts
from tunelock.runs.costs import Spending
from tunelock.runs.run import Run
from tunelock.runs.stored import Claim
from tunelock.store import Store, paths
from tunelock.store.records import read_record
from tunelock.store.trees import in_parallel


def spending(runs: Sequence[Run], budget: float | None = None) -> Spending | None:
    """Return what these runs' jobs and calls have cost, or None if none of them is billed.

    Without `budget`, it is the one under which the last job was claimed.
    """
    claims = [paid for found in in_parallel(_paid_claims_of, runs) for paid in found]
    calls = [charge for found in in_parallel(_token_charges_of, runs) for charge in found]
    if not (claims or calls):
        return None
    last = max((claim for _, claim in claims), key=lambda claim: claim.claimed_at, default=None)
    budget = last.budget if last and budget is None else budget
    sweep = last.sweep if last and len(runs) == 1 else None
    charges = in_parallel(lambda paid: charge_of(*paid), claims)
    return _summed([*charges, *calls], budget).model_copy(update={"sweep": sweep})


def stage_charges(runs: Sequence[Run]) -> list[Charge]:
    """Return what each of a chain's other runs counts for against its budget."""
    charges = []
    for run in runs:
        if (cost := spending([run])) is None:
            continue
        if cost.spent is None or cost.reserved is None:
            raise _unknown_cost(f"the stage {run.id}")
        # As an evaluation's, the charge has no share kept for an evaluation that is to come.
        charges.append(Charge(run.id, cost.spent + cost.reserved, is_evaluation=True))
    return charges


def shared_training_charges(run: Run) -> list[Charge]:
    """Return the jobs that a renamed spec's run shares with the run whose ledger has them."""
    claims = run.training.claims() if run.trained_as != run.id else []
    charges = [charge_of(run.training, claim) for claim in claims if claim.price]
    if not all(math.isfinite(charge.dollars) for charge in charges):
        raise _unknown_cost(run.trained_as)
    return [replace(charge, is_evaluation=True) for charge in charges]


def _unknown_cost(of: str) -> InputError:
    return InputError(
        f"The budget cannot be kept, since the cost of {of} is not known.",
        "Lift it with --set budget=null.",
    )


def sweep_spending(store: Store, sweep: str) -> Spending | None:
    """Return all that a sweep's budget has paid for, runs that were deleted since included."""
    at = paths.Sweep(sweep)
    charges = Ledger(store, at.ledger).charges(hourly=math.inf)
    limits = read_record(store, at.limits) or {}
    return _summed(charges, limits.get("budget")) if charges else None


def charge_of(attempts: Attempts, claim: Claim) -> Charge:
    """Return a paid job's bill, or else its worst case. That is infinite if it is unknown."""
    job, bill = claim.job, bill_of(attempts, claim)
    price = claim.price
    assert price is not None
    if bill.seconds is None:
        amount = price.worst(job.time_limit or price.longest_seconds, job.nodes)
    elif price.hourly is None:
        amount = math.inf if bill.seconds else 0
    else:
        amount = price.cost(bill.seconds, job.nodes)
    return Charge(job.run, amount, is_open=bill.is_open, is_billed=bill.seconds is not None)


def _paid_claims_of(run: Run) -> list[tuple[Attempts, Claim]]:
    return [(work, claim) for work in run.work() for claim in work.claims() if claim.price]


def _token_charges_of(run: Run) -> list[Charge]:
    member = read_record(run.store, run.paths.sweep, "sweep")
    ledger = Ledger(run.store, (paths.Sweep(member["sweep"]) if member else run.paths).ledger)
    return [charge for charge in ledger.token_charges() if charge.run == run.id and charge.dollars]


def _summed(charges: Sequence[Charge], budget: float | None) -> Spending:
    unbilled = [charge for charge in charges if not (charge.is_open or charge.is_billed)]
    return Spending(
        spent=_if_known(spent(charges)),
        reserved=_if_known(sum(charge.dollars for charge in charges if charge.is_open)),
        unbilled=sum(not charge.is_tokens for charge in unbilled),
        tokens=round(spent([charge for charge in charges if charge.is_tokens]), 6),
        is_exact=not any(charge.is_tokens for charge in unbilled),
        budget=budget,
    )


def _if_known(amount: float) -> float | None:
    return round(amount, 6) if math.isfinite(amount) else None
