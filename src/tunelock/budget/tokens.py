"""Draws the cost of endpoints' tokens from the budget that also pays for machines."""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tunelock.budget.ledger import Ledger
from tunelock.budget.shares import BudgetLimits, Charge, spent
from tunelock.endpoints.client import Endpoint
from tunelock.endpoints.meter import Meter, read_tallies
from tunelock.errors import BusyError, InputError, OverBudgetError
from tunelock.evaluation.metrics import JUDGE
from tunelock.job.description import Job
from tunelock.runs import events
from tunelock.runs.attempts import Attempts
from tunelock.runs.context import Context
from tunelock.runs.costs import dollars
from tunelock.store import paths
from tunelock.store.records import write_record

_POLL_SECONDS = 2
_FEWEST_CALLS = 8
"""A job whose judge can be paid for fewer calls is not worth starting."""


@dataclass(frozen=True)
class TokenBudget:
    """What one run may spend on tokens. `Budget.tokens` makes it."""

    context: Context
    run: str
    ledger: Ledger
    limits: BudgetLimits | None
    _awaited: set[str] = field(default_factory=set, init=False)

    def require_price(self, endpoint: Endpoint) -> None:
        if self.limits and endpoint.price is None:
            raise InputError(
                f"The budget cannot be kept without the price of the endpoint {endpoint.name}.",
                "Give it a 'price' in US dollars for a million tokens, like {input: 2.5, "
                "output: 10}, with zeros if it bills nothing.",
            )

    def meter(self, endpoint: Endpoint) -> Meter:
        """Return the meter for calls that this command makes itself."""
        return _CommandMeter(self, endpoint)

    def reserve_for_job(
        self, job: Job, endpoint: Endpoint, kept: float, machine: float
    ) -> tuple[Job, Callable[[], None]]:
        """Set aside what a job's judge may spend. Return the job with it, and how to give it back.

        `kept` stays for the evaluation. `machine` is the least that the job's machine needs: if
        that is billed, the two get half each, and the next attempt gets what either has left.
        """
        self.require_price(endpoint)
        store, path = self.context.store, f"{self.ledger.tokens}/{job.name}.json"
        attempt = {"run": job.run, "job": job.name, "work": job.work, "attempt": job.attempt}

        def write(allowance: float | None) -> tuple[Job, Callable[[], None]]:
            write_record(store, path, {**attempt, "dollars": allowance, "at": time.time()})
            return _with_allowance(job, self.ledger.tokens, allowance), lambda: store.remove(path)

        if self.limits is None or not endpoint.cost(1, 1):
            return write(None if endpoint.cost(1, 1) else 0)
        before = read_tallies(store, paths.Attempt(job.work, job.attempt - 1).tokens).values()
        call = max([endpoint.worst_cost({}), *(tally.get("refused", 0) for tally in before)])
        least, budget = _FEWEST_CALLS * call, self.limits.budget - kept
        while True:
            charges = self.ledger.charges(settle=True, without_tally=f"{job.name}.json")
            free = budget - sum(charge.dollars for charge in charges)
            if free - machine < least:
                if Attempts(store, job.work).count() >= job.attempt:
                    raise BusyError("Another command has claimed this attempt, with its share.")
                what = f"another job of {job.run}" if job.attempt > 1 else f"a job of {job.run}"
                self.wait_or_refuse(charges, least + machine + kept, f"the judge in {what}")
                continue
            share = min(free, (budget - spent(charges)) / self.limits.width)
            allowance = min(max(share / 2 if machine else share, least), free - machine)
            reservation = write(allowance)
            if sum(charge.dollars for charge in self.ledger.charges()) <= budget + 1e-9:
                return reservation
            store.remove(path)
            time.sleep(random.uniform(0, _POLL_SECONDS))

    def wait_or_refuse(self, charges: Sequence[Charge], needed: float, what: str) -> None:
        """Wait a moment if `needed` fits once the jobs under way have ended, and else raise."""
        assert self.limits
        budget, gone = self.limits.describe(), spent(charges)
        if gone + needed > self.limits.budget:
            enough = math.ceil((gone + needed) * 100) / 100
            raise OverBudgetError(
                f"{budget} does not cover {what}: {dollars(gone)} is spent, and going on may "
                f"cost {dollars(needed)}.",
                f"Run it again with a larger --budget, of {enough:.2f} at the very least. The "
                "replies so far are kept, and `tunelock plan` gives the most that the rest costs.",
            )
        if self.context.options.automatic or not self.context.options.wait:
            raise BusyError(f"{budget} has no room for {what} now: jobs under way hold it.")
        if what not in self._awaited:
            self._awaited.add(what)
            events.note(f"{budget} is held by jobs that have not ended. Waiting, for {what}.")
        time.sleep(max(self.context.backend.poll_seconds, _POLL_SECONDS))


def _with_allowance(job: Job, ledger: str, allowance: float | None) -> Job:
    budget = {"ledger": ledger, "allowance": allowance, "work": job.work, "attempt": job.attempt}
    rewards = [
        {**each, "args": {**each["args"], "budget": budget}} if each["name"] == JUDGE else each
        for each in job.config["rewards"]
    ]
    return replace(job, config={**job.config, "rewards": rewards})


class _CommandMeter(Meter):
    def __init__(self, budget: TokenBudget, endpoint: Endpoint) -> None:
        budget.require_price(endpoint)
        about = {"run": budget.run, "endpoint": endpoint.name}
        super().__init__(budget.context.store, budget.ledger.tokens, about)
        self._budget = budget
        self._endpoint = endpoint

    def room(self) -> float:
        limits = self._budget.limits
        return limits.budget - sum(c.dollars for c in self._others()) if limits else math.inf

    def exhausted(self, worst: float) -> None:
        own = Charge(self._budget.run, self.spent, is_tokens=True)
        what = f"the next call to the endpoint {self._endpoint.name}"
        self._budget.wait_or_refuse([*self._others(), own], worst, what)

    def _others(self) -> list[Charge]:
        return self._budget.ledger.charges(settle=True, without_tally=self._name)
