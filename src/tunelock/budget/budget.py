"""Reserves a job's worst-case cost from its budget: the run's own, or its sweep's."""

import math
import random
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from secrets import token_hex
from typing import TYPE_CHECKING

from tunelock.backends import backend_class
from tunelock.backends.base import Backend
from tunelock.backends.pricing import Price
from tunelock.budget.ledger import Ledger, LedgerEntry
from tunelock.budget.shares import (
    BudgetLimits,
    Charge,
    PendingJob,
    allot,
    kept_after_training,
    shortest_limit,
    still_fits,
)
from tunelock.budget.spending import charge_of, shared_training_charges, stage_charges
from tunelock.errors import BusyError, InputError, StoppedError
from tunelock.evaluation.suites import suites_of
from tunelock.job.description import Job
from tunelock.job.failures import OUT_OF_TOKENS
from tunelock.job.retry import retry_transient
from tunelock.runs import events
from tunelock.runs.attempts import Attempt, Attempts
from tunelock.runs.context import Context
from tunelock.runs.costs import dollars, format_price
from tunelock.runs.endpoints import endpoint_of, evaluation_endpoints, reward_judge
from tunelock.runs.run import Run
from tunelock.runs.stages import other_stages
from tunelock.spec.root import Target
from tunelock.store import paths
from tunelock.store.records import Record, peek_record, read_record, write_record
from tunelock.words import duration

if TYPE_CHECKING:
    from tunelock.budget.tokens import TokenBudget

_BACKOFF_SECONDS = 0.1


@dataclass(frozen=True)
class Reservation:
    """A part of a budget that is set aside for one job."""

    job: Job
    """The job, with the time limit that the reservation pays for."""
    record: Record
    """The `price`, `budget` and `sweep` for its claim."""
    notes: list[str]
    release: Callable[[], None] = lambda: None
    """Takes the reservation back, if the job will never be submitted."""


class Budget:
    """The budget of one job. Only `join_sweep` and `reserve` write.

    `on` is the context of another target that runs the job, as an evaluation's may be.
    `early_ledger` stands in for the ledger of a run that is not recorded yet.
    """

    def __init__(
        self,
        context: Context,
        job: Job,
        on: Context | None = None,
        *,
        early_ledger: str | None = None,
    ) -> None:
        self._context = context
        self._early_ledger = early_ledger
        self._on = on or context
        self._job = job
        self._paths = paths.Run(job.run)
        self._sweep_budget = SweepBudget(context, job.run)
        self._is_evaluation = not job.is_training

    @cached_property
    def limits(self) -> BudgetLimits | None:
        """The budget that applies, or None if there is none."""
        context, shared = self._context, self._sweep_budget.limits
        # A named run's stored spec may hold a budget that its sweep has since changed.
        own = None if self._sweep and context.run else context.spec.budget
        budget = min(filter(None, (own, shared.get("budget"))), default=None)
        return BudgetLimits(budget, max(shared.get("width", 1), 1), self._sweep) if budget else None

    @cached_property
    def evaluator(self) -> Backend | None:
        """The backend of the evaluation job that will follow this one."""
        spec = self._context.spec
        if self._is_evaluation or not has_evaluation_job(self._context):
            return None
        name = spec.evaluate.target or spec.target
        if name == spec.target:
            return self._context.backend
        target = spec.targets.get(name, Target())
        kind = backend_class(target.backend)
        return kind.configured(kind.Options.model_validate(target.options))

    @property
    def tokens(self) -> "TokenBudget":
        """The same budget, for calls to endpoints."""
        # Imported late, so that a spec without endpoints loads none of their code.
        from tunelock.budget.tokens import TokenBudget

        return TokenBudget(self._context, self._job.run, self._ledger, self.limits)

    @property
    def reminder(self) -> str | None:
        """A message about a stored budget that applies although this command did not give it."""
        context, limits = self._context, self.limits
        is_given = context.overrides_budget or (context.states_budget and context.run is None)
        if limits is None or is_given or not self.prices():
            return None
        owner = "sweep" if limits.sweep else "run"
        return (
            f"The {owner} keeps its budget of {dollars(limits.budget)}. "
            "Change it with --budget, or lift it with --set budget=null."
        )

    def overrun(self, attempt: Attempt | None) -> float | None:
        """Return the worst-case cost if a job that began before this budget can exceed it."""
        if not (self.limits and attempt and attempt.is_live and attempt.claim.price):
            return None
        if (attempt.claim.budget or math.inf) <= self.limits.budget:
            return None
        own = charge_of(Attempts(self._on.store, self._job.work), attempt.claim).dollars
        most = max(own, sum(charge.dollars for charge in self.charges()))
        return most if most > self.limits.budget else None

    def overrun_warning(self, attempt: Attempt | None) -> str | None:
        if not (self.limits and (most := self.overrun(attempt))):
            return None
        cost = f"reach {dollars(most)}" if math.isfinite(most) else "be higher"
        return (
            f"The budget of {dollars(self.limits.budget)} does not cap the job that is under way, "
            f"whose time limit was set before it: the cost may {cost}. To cap it, "
            f"`tunelock cancel {self._job.run}` and run it again, which continues from its "
            "checkpoint."
        )

    def prices(self) -> list[Price]:
        """Return the price of each machine that it, its fallbacks or its evaluation may get."""
        backends = filter(None, (self._on.backend, self.evaluator))
        return [p for b in backends for p in (b.price(), *b.fallback_prices()) if p]

    def require_cappable(self) -> None:
        """Raise if there is a budget, and a time limit cannot bound some machine's cost."""
        for price in self.prices() if self.limits else []:
            if price.obstacle:
                raise InputError(f"The budget cannot be kept, since {price.obstacle}.")
            if price.hourly is None:
                raise InputError(
                    f"The budget cannot be kept without the price of {price.machine}: "
                    f"{price.origin}.",
                    "Give the target, or that fallback, a 'price' in US dollars an hour.",
                )

    def planned_time_limit(self, number: int) -> int | None:
        """Return the time limit that this attempt would get now, or raise as `reserve` would."""
        self.require_cappable()
        if self.limits is None:
            return None
        if (price := self._on.backend.price()) is None:
            # A free training is of little use if its evaluation cannot be paid.
            if evaluation := self._pending_evaluation():
                allot(evaluation, self.limits, self.charges())
            return None
        entry = self._entry(replace(self._job, attempt=number), price, {})
        return _if_shorter(
            allot(self._pending_job(price, number), self.limits, self.charges(entry)), price
        )

    def check(self, number: int) -> None:
        """Raise early if the budget pays for no job. A sweep's run is checked as it claims."""
        self.require_cappable()
        if not self._sweep:
            with suppress(BusyError):
                self.planned_time_limit(number)

    def charges(
        self, excluding: LedgerEntry | None = None, *, settle: bool = False
    ) -> list[Charge]:
        """Return what each job in this budget's ledger counts for. See `Ledger.charges`."""
        price = self._on.backend.price()
        return self._ledger.charges(
            excluding, hourly=price.hourly if price else None, settle=settle
        )

    def join_sweep(self) -> None:
        """Record the run's sweep, so that a command given only the run finds the budget."""
        self._sweep_budget.save()

    def reserve(self, job: Job, backend: Backend, place: Record) -> Reservation:
        """Reserve the job's worst case. With no budget too, since one may be set later."""
        self.join_sweep()
        judge = reward_judge(self._context.spec) if job.is_training else None
        if judge is None:
            return self._reserve_machine(job, backend, place)
        price, limits, kept = backend.price(), self.limits, 0.0
        least = self._pending_job(price, job.attempt).min_cost if price and limits else 0
        if limits:
            self.require_cappable()
            kept = kept_after_training(self._pending_evaluation(), limits, self._precedes_calls)
        endpoint = endpoint_of(self._context.spec, judge.endpoint)
        job, release = self.tokens.reserve_for_job(job, endpoint, kept, least)
        try:
            machine = self._reserve_machine(job, backend, place)
        except BaseException:
            release()
            raise

        def release_both() -> None:
            machine.release()
            release()

        return replace(machine, release=release_both)

    def _reserve_machine(self, job: Job, backend: Backend, place: Record) -> Reservation:
        price, limits = backend.price(), self.limits
        if price is None:
            return Reservation(job, {"price": None}, [])
        entry = self._entry(job, price, place)
        if limits:
            self.require_cappable()
            entry, release = self._take_share(entry, self._pending_job(price, job.attempt), limits)
            job = replace(job, time_limit=_if_shorter(entry.limit, price))
        else:
            release = self._ledger.add(entry)
        record = {"price": entry.price, "budget": limits and limits.budget, "sweep": self._sweep}
        return Reservation(job, record, _price_notes(job, price, limits), release)

    def _take_share(
        self, entry: LedgerEntry, pending: PendingJob, limits: BudgetLimits
    ) -> tuple[LedgerEntry, Callable[[], None]]:
        """Write a reservation and check that it still fits. After a race, back off and retry."""
        pause = _BACKOFF_SECONDS
        while True:
            limit = self._await_share(entry, pending, limits)
            entry = replace(entry, limit=limit, at=time.time())
            release = self._ledger.add(entry)
            fits = False
            try:
                fits = still_fits(limit, pending, limits, self.charges(entry))
            finally:
                if not fits:
                    release()
            if fits:
                return entry, release
            time.sleep(random.uniform(0, pause))
            pause = min(2 * pause, 10)

    def _await_share(self, entry: LedgerEntry, pending: PendingJob, limits: BudgetLimits) -> int:
        """Return the job's time limit, waiting if need be while other jobs hold the budget."""
        options, store = self._context.options, self._context.store
        attempts, last_message = Attempts(self._on.store, entry.work), None
        marker = f"{self._paths.waiters}/{token_hex(4)}"

        def look() -> int:
            if last_message and store.read(marker) is None:
                raise StoppedError(f"{self._job.run} was cancelled while it waited for budget.")
            return allot(pending, limits, self.charges(entry, settle=True))

        with ExitStack() as leaving:
            while True:
                try:
                    retry_seconds = self._job.recovery["outage_seconds"]
                    return (
                        retry_transient(look, retry_seconds, events.warn)
                        if last_message
                        else look()
                    )
                except BusyError as busy:
                    # Another command may have claimed this very attempt, and is then attached to.
                    if options.automatic or not options.wait or attempts.count() >= entry.attempt:
                        raise
                    if last_message is None:
                        store.write(marker, b"")
                        leaving.callback(store.remove, marker)
                    if str(busy) != last_message:
                        events.note(f"{busy} Waiting. `tunelock reconcile` moves a stuck one on.")
                    last_message = str(busy)
                time.sleep(self._on.backend.poll_seconds)
                # A cancelled flow stops at this event, so it does not wait for ever.
                events.started("evaluate" if self._is_evaluation else "submit")

    @property
    def _sweep(self) -> str | None:
        return self._sweep_budget.sweep

    @property
    def _ledger(self) -> Ledger:
        own = self._early_ledger or self._paths.ledger
        prefix = paths.Sweep(self._sweep).ledger if self._sweep else own
        return Ledger(self._context.store, prefix, self._carried)

    @property
    def _precedes_calls(self) -> bool:
        """Whether the evaluation will call an endpoint that bills."""
        spec = self._context.spec
        return any(endpoint_of(spec, name).cost(1, 1) for name in evaluation_endpoints(spec))

    @cached_property
    def _carried(self) -> list[Charge]:
        """What other runs' ledgers have paid for this model. A sweep's one ledger has it all."""
        if self.limits is None or self._sweep:
            return []
        run = Run(self._context.store, self._job.run)
        stages = other_stages(run, self._context.stage_links(run))
        return [*stage_charges(stages), *shared_training_charges(run)]

    def _entry(self, job: Job, price: Price, place: Record) -> LedgerEntry:
        return LedgerEntry(
            job=job.name,
            run=job.run,
            run_created_at=Run(self._context.store, job.run).created_at,
            store=self._on.store.url,
            profile=self._on.store.profile,
            work=job.work,
            attempt=job.attempt,
            place=place,
            price=price.to_json(),
            nodes=job.nodes,
            limit=price.longest_seconds,
            at=time.time(),
        )

    def _pending_job(self, price: Price, number: int) -> PendingJob:
        job, stop_seconds = self._job, self._job.recovery["stop_seconds"]
        wasted_seconds = self._wasted_seconds(number - 1)
        shortest = max(shortest_limit(price, stop_seconds), 2 * wasted_seconds)
        shortest = min(shortest, price.longest_seconds or shortest)
        evaluation = self._pending_evaluation()
        return PendingJob(
            job.run,
            price,
            job.nodes,
            shortest,
            self._is_evaluation,
            evaluation,
            wasted_seconds,
            self._precedes_calls,
        )

    def _pending_evaluation(self) -> PendingJob | None:
        if not (price := self.evaluator and self.evaluator.price()):
            return None
        shortest = shortest_limit(price, self._job.recovery["stop_seconds"])
        return PendingJob(self._job.run, price, 1, shortest, True)

    def _wasted_seconds(self, number: int) -> int:
        """Return the time limit within which an attempt saved nothing, or 0.

        The next job needs a longer limit, unless the user has raised the budget since.
        """
        attempts = Attempts(self._on.store, self._job.work)
        ended = attempts.recorded(attempts.claim(number)) if number else None
        is_timed_out = ended and ended.ran_out_of_budget and ended.result.reason != OUT_OF_TOKENS
        if not (ended and is_timed_out and ended.job.has_runner and self.limits):
            return 0
        was_raised = self.limits.budget > (ended.claim.budget or 0)
        if was_raised or attempts.has_saved(number):
            return 0
        return ended.job.time_limit or 0


def has_evaluation_job(context: Context) -> bool:
    """Return whether the evaluation needs a job, to generate answers or to run its own program."""
    generates = any(not suite.is_reported for suite in suites_of(context.spec))
    return generates or context.spec.evaluate.entry is not None


def _if_shorter(limit: int | None, price: Price) -> int | None:
    """Return `limit`, or None if it is the target's own limit anyway."""
    return None if limit == price.longest_seconds else limit


def _price_notes(job: Job, price: Price, limits: BudgetLimits | None) -> list[str]:
    if price.hourly is None:
        return [f"price: unknown for {price.machine}: {price.origin}"]
    notes = [f"price: {format_price(price.hourly, price.machine, price.origin)}"]
    if limits and (limit := job.time_limit or price.longest_seconds):
        reserved = f"{dollars(price.worst(limit, job.nodes))} of {dollars(limits.budget)}"
        notes.append(f"budget: {reserved} is reserved, for a time limit of {duration(limit)}")
    return notes


class SweepBudget:
    """The sweep that a run belongs to, and the budget that its runs share."""

    def __init__(self, context: Context, run: str) -> None:
        self._context = context
        self._path = paths.Run(run).sweep

    @cached_property
    def sweep(self) -> str | None:
        if self._context.options.sweep:
            return self._context.options.sweep
        record = read_record(self._context.store, self._path, "sweep")
        return record["sweep"] if record else None

    @cached_property
    def limits(self) -> Record:
        """The sweep's `budget` and `width`, set by its command or by `--budget` on one run."""
        context, options = self._context, self._context.options
        if self.sweep is None:
            return {}
        budget = None if context.keeps_budget else context.spec.budget
        given = {"budget": budget, "width": options.sweep_width}
        stored = read_record(context.store, paths.Sweep(self.sweep).limits, *given)
        if stored is None:
            return given
        is_sweeps_own = options.sweep and context.run is None
        is_overridden = context.states_budget if is_sweeps_own else context.overrides_budget
        return {
            "budget": (given if is_overridden else stored)["budget"],
            "width": (given if options.sweep else stored)["width"],
        }

    def save(self) -> None:
        if self.sweep is None:
            return
        records = {paths.Sweep(self.sweep).limits: self.limits, self._path: {"sweep": self.sweep}}
        for path, record in records.items():
            if peek_record(self._context.store, path) != record:
                write_record(self._context.store, path, record)
