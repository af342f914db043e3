"""Calls a spec's endpoints from this machine: through the store's cache, and on a run's budget."""

import time
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace

from tunelock.budget.budget import Budget
from tunelock.budget.ledger import Ledger
from tunelock.budget.shares import spent
from tunelock.endpoints.caller import Caller
from tunelock.endpoints.client import Endpoint, Reply
from tunelock.endpoints.replies import ReplyCache
from tunelock.file_locks import is_held, locked
from tunelock.hashing import digest_value
from tunelock.home import home_folder
from tunelock.job.description import Job
from tunelock.runs import events
from tunelock.runs.context import Context
from tunelock.runs.costs import EndpointCalls, dollars
from tunelock.runs.endpoints import endpoint_of, used_endpoints
from tunelock.runs.stored import JobResult
from tunelock.store import paths
from tunelock.store.records import Record
from tunelock.words import counted

_PROGRESS_SECONDS = 0.25


class Endpoints:
    """The endpoints of one command, paid for by the run `run`.

    Before that run is recorded, its tokens are counted in the ledger `early`. `adopt` then moves
    them to the run's own, so that one budget covers them and all that follows.
    """

    def __init__(self, context: Context, run: str, early: str | None = None) -> None:
        self.spec = context.spec
        self._context = context
        self._early = early
        self._job = Job(run, paths.Run(run).prefix, {}, {})
        self._budget = Budget(context, self._job, early_ledger=early).tokens

    def of_stage(self, stage: Context) -> "Endpoints":
        """Return the endpoints of a later stage, on this run's budget, which the chain shares."""
        other = copy(self)
        # What is bought must be kept, also for a stage whose rows are only staged as in a plan.
        other.spec, other._context = stage.spec, replace(stage, overlay=None)
        return other

    def require_usable(self, names: Sequence[str] = ()) -> None:
        """Refuse a missing key or price before anything is paid. By default, of every endpoint."""
        for endpoint in [endpoint_of(self.spec, n) for n in names] or used_endpoints(self.spec):
            endpoint.api_key()
            self._budget.require_price(endpoint)

    def ask(self, name: str, purpose: str, requests: Sequence[Record]) -> list[Reply]:
        """Return the replies of the endpoint `name`. `purpose` labels the progress."""
        assert self._context.overlay is None, "a plan sends nothing"
        endpoint, store = endpoint_of(self.spec, name), self._context.store
        patience, meter = self.spec.recovery.outage_seconds, self._budget.meter(endpoint)
        cache = ReplyCache(store, endpoint)
        caller = Caller(endpoint, cache, meter, patience, _progress(purpose), _note_interrupt)
        # Commands take turns, so that the second finds cached what both need.
        turn = digest_value([store.url, endpoint.url, endpoint.model, purpose])
        lock = home_folder("calls") / f"{turn[:16]}.lock"
        if is_held(lock):
            stored = list(filter(None, self.cached(name, requests)))
            if len(stored) == len(requests):
                return stored
            events.note(f"Waiting for another command's calls to {name}, whose replies are shared.")
        with locked(lock):
            replies = caller.ask(requests)
        if failed := [reply for reply in replies if reply.ending == "failed"]:
            events.warn(
                f"The endpoint {name} failed on {len(failed):,} of "
                f"{counted(len(replies), 'request')}, the first with {failed[0].text}."
            )
        if meter.spent:
            events.note(f"The {purpose}'s calls to {name} cost {dollars(meter.spent)}.")
        return replies

    def cached(self, name: str, requests: Sequence[Record]) -> list[Reply | None]:
        """Return each request's stored reply, or None. This sends nothing."""
        return ReplyCache(self._context.store, endpoint_of(self.spec, name)).find(requests)

    def planned(
        self, name: str, purpose: str, sends: str, requests: Sequence[Record]
    ) -> EndpointCalls:
        """Return what `ask` would do with these requests."""
        endpoint = endpoint_of(self.spec, name)
        distinct = list({digest_value(request): request for request in requests}.values())
        replies = self.cached(name, distinct)
        new = [request for request, reply in zip(distinct, replies, strict=True) if reply is None]
        most = sum(map(endpoint.worst_cost, new))
        calls = planned_calls(endpoint, purpose, sends, len(new), most)
        return calls.model_copy(update={"cached": len(distinct) - len(new)})

    def unspent(self) -> float | None:
        """Return what is left of the budget, or None if there is none."""
        limits = self._budget.limits
        return limits.budget - spent(self._budget.ledger.charges()) if limits else None

    def adopt(self) -> None:
        """Move what was spent before the run was recorded to its ledger."""
        if self._early:
            own = Budget(self._context, self._job).tokens.ledger
            Ledger(self._context.store, self._early).move_tallies(own, self._job.run)


def planned_calls(
    endpoint: Endpoint, purpose: str, sends: str, calls: int, most: float
) -> EndpointCalls:
    return EndpointCalls(
        endpoint=endpoint.name,
        url=endpoint.url,
        purpose=purpose,
        sends=sends,
        calls=calls,
        most=None if endpoint.price is None else round(most, 6),
    )


def _note_interrupt(under_way: int) -> None:
    events.note(f"Waiting for {counted(under_way, 'call')} under way. Ctrl-C gives them up.")


def _progress(purpose: str) -> Callable[[int, int], None]:
    due = 0.0

    def show(done: int, total: int) -> None:
        nonlocal due
        if done == total or time.monotonic() >= due:
            due = time.monotonic() + _PROGRESS_SECONDS
            events.emit(events.CallsProgressed(JobResult(phase=purpose, step=done, total=total)))

    return show
