"""Gets the replies to many requests: from the cache, or else by concurrent calls within a budget.

Only the calls have threads of their own. Reservations, retries and the cache stay in the caller's.
"""

from __future__ import annotations

import random
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from queue import Empty, SimpleQueue

from tunelock.endpoints.client import Client, Endpoint, Failure, Reply
from tunelock.endpoints.meter import Meter
from tunelock.endpoints.replies import ReplyCache
from tunelock.errors import InputError, OutageError, TunelockError
from tunelock.store.records import Record

_MOST_TRIES = 6
"""For a fault other than throttling, since each such try may be billed."""
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30
_DRAIN_POLL_SECONDS = 0.1
_ENOUGH_FAILURES = 20
"""After this many, the fault is taken to be the endpoint's and not that of a few requests."""


@dataclass(frozen=True)
class Caller:
    """Asks one endpoint."""

    endpoint: Endpoint
    cache: ReplyCache
    meter: Meter
    patience: float
    """For how many seconds a call that keeps failing is tried again."""
    on_progress: Callable[[int, int], None] = lambda done, total: None
    on_interrupt: Callable[[int], None] = lambda under_way: None
    """Called before the wait for the calls under way, which a second interrupt ends."""

    def ask(self, requests: Sequence[Record]) -> list[Reply]:
        """Return each request's reply. If this raises, the replies so far are in the cache."""
        keys = list(map(self.cache.key, requests))
        distinct = dict(zip(keys, requests, strict=True))
        replies = self.cache.read(distinct)
        if missing := [key for key in distinct if key not in replies]:
            calls = [_Call(k, distinct[k], self.endpoint.worst_cost(distinct[k])) for k in missing]
            with closing(Client(self.endpoint)) as client, closing(self.meter):
                _Batch(self, client, calls, replies).run()
        return [replies[key] for key in keys]


@dataclass(eq=False)
class _Call:
    key: str
    request: Record
    worst: float
    tries: int = 0
    faults: int = 0
    """The tries that failed for another reason than throttling."""
    first_failed_at: float | None = None


class _Batch:
    """Makes one batch of calls with retries, and adds their replies to `replies`."""

    def __init__(
        self, caller: Caller, client: Client, calls: list[_Call], replies: dict[str, Reply]
    ) -> None:
        self._caller = caller
        self._client = client
        self._replies = replies
        self._total = len(replies) + len(calls)
        self._waiting = deque(calls)
        self._under_way: dict[_Call, threading.Thread] = {}
        self._ended: SimpleQueue[tuple[_Call, Reply | Failure | Exception]] = SimpleQueue()
        self._unsaved: dict[str, Reply] = {}
        self._resume_at = 0.0
        self._refused: list[Failure] = []
        self._given_up: dict[str, Failure] = {}
        self._error: Exception | None = None

    def run(self) -> None:
        try:
            while self._under_way or (self._waiting and not self._is_hopeless):
                self._caller.on_progress(len(self._replies), self._total)
                pause = self._resume_at - time.monotonic()
                if pause <= 0 and not self._is_hopeless:
                    self._start()
                if self._under_way or pause > 0:
                    self._collect(pause if pause > 0 else None)
        finally:
            self._drain()
        self._raise_failures()
        self._caller.on_progress(self._total, self._total)

    def _drain(self) -> None:
        """Store the replies of the calls under way, which are billed whether or not they are."""
        if self._under_way:
            self._caller.on_interrupt(len(self._under_way))
        while any(thread.is_alive() for thread in self._under_way.values()):
            self._collect(_DRAIN_POLL_SECONDS)
        self._collect(0)

    @property
    def _is_hopeless(self) -> bool:
        is_all_refused = len(self._refused) == len(self._replies) >= _ENOUGH_FAILURES
        return bool(self._error) or is_all_refused or len(self._given_up) >= _ENOUGH_FAILURES

    def _start(self) -> None:
        meter, free = self._caller.meter, self._caller.endpoint.concurrency - len(self._under_way)
        worst_cases = [call.worst for call in islice(self._waiting, free)]
        for _ in range(meter.reserve(worst_cases) if worst_cases else 0):
            call = self._waiting.popleft()
            # A daemon, so that a second interrupt need not wait out the endpoint's timeout.
            self._under_way[call] = threading.Thread(target=self._call, args=[call], daemon=True)
            self._under_way[call].start()
        if not self._under_way:
            meter.exhausted(worst_cases[0])

    def _call(self, call: _Call) -> None:
        try:
            self._ended.put((call, self._client.call(call.request)))
        except Exception as error:
            self._ended.put((call, error))

    def _collect(self, seconds: float | None) -> None:
        """Wait for a call to end, and then settle and store all that have."""
        with suppress(Empty):
            self._settle(*self._ended.get(timeout=seconds))
            while True:
                self._settle(*self._ended.get_nowait())
        self._save()

    def _save(self) -> None:
        self._caller.cache.write(self._unsaved)
        self._unsaved.clear()

    def _settle(self, call: _Call, result: Reply | Failure | Exception) -> None:
        del self._under_way[call]
        if isinstance(result, Reply):
            self._replies[call.key] = self._unsaved[call.key] = result
            cost = self._caller.endpoint.billed_cost(call.request, result)
        elif isinstance(result, Failure):
            self._after_failure(call, result)
            cost = call.worst if result.may_be_billed else 0
        else:
            self._error, cost = result, call.worst
        self._caller.meter.settle(call.worst, cost)

    def _after_failure(self, call: _Call, failure: Failure) -> None:
        if failure.kind == "fatal":
            self._error = failure.error
        elif failure.kind == "refused":
            # It cost nothing, and the server may take it another day, so it is not stored.
            self._replies[call.key] = Reply(failure.message, "failed")
            self._refused.append(failure)
        else:
            self._retry(call, failure)

    def _retry(self, call: _Call, failure: Failure) -> None:
        """Queue a call again, and pause all calls: the server that asks for it is the same."""
        now = time.monotonic()
        backoff = min(_FIRST_PAUSE_SECONDS * 2 ** min(call.tries, 10), _LONGEST_PAUSE_SECONDS)
        asked = failure.retry_after or 0
        resume_at = now + (asked if asked > 0 else backoff * random.uniform(0.75, 1.25))
        call.tries += 1
        call.faults += failure.kind != "throttled"
        call.first_failed_at = call.first_failed_at or now
        if resume_at - call.first_failed_at > self._caller.patience:
            self._error = self._outage(failure)
        elif call.faults >= _MOST_TRIES:
            self._given_up[call.key] = failure
        else:
            self._resume_at = max(self._resume_at, resume_at)
            self._waiting.appendleft(call)

    def _raise_failures(self) -> None:
        if self._error:
            raise self._error
        # llama.cpp, for one, always crashes on a few requests, which must not stop all others.
        are_few = len(self._given_up) <= min(1 + len(self._replies) // 100, len(self._replies))
        for key, failure in self._given_up.items():
            if self._waiting or not are_few or failure.kind != "crashed":
                raise self._outage(failure)
            self._replies[key] = Reply(failure.message, "failed")
        if len(self._refused) * 2 > len(self._replies):
            raise InputError(
                f"The endpoint {self._caller.endpoint.name} refused {len(self._refused):,} of "
                f"{len(self._replies):,} requests with {self._refused[-1].message}.",
                "Check its 'model' and 'args'.",
            )

    def _outage(self, failure: Failure) -> TunelockError:
        endpoint = self._caller.endpoint
        return OutageError(
            f"The endpoint {endpoint.name} at {endpoint.url} keeps failing: {failure.message}.",
            "Run the same command once it answers. The replies so far are kept.",
        )
