"""The reservations against one budget, and what the platform has billed for each.

A bucket on the Hub has no conditional write, so a command writes its own record first and then
reads all the others. Of two that race, at least one sees the other, and backs off.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from secrets import token_hex
from typing import Any, Self

from tunelock.backends import backend_at
from tunelock.backends.pricing import Price
from tunelock.budget.shares import Charge
from tunelock.endpoints.meter import read_tallies
from tunelock.errors import TransientError, TunelockError
from tunelock.runs.attempts import Attempts
from tunelock.runs.run import Run
from tunelock.runs.stored import Claim
from tunelock.store import Store, open_store, paths
from tunelock.store.records import Record, read_record, write_record
from tunelock.store.s3 import using_profile
from tunelock.store.trees import in_parallel

_CLAIMING_SECONDS = 300
"""A reservation with no claim after this long still counts, but no job waits for it to end."""

_settled: dict[tuple[str, ...], Record] = {}
"""A cache of stored bills. They never change, and a sweep reads them all for each job."""


@dataclass(frozen=True)
class Bill:
    """What a platform has billed for one job."""

    seconds: float | None = None
    """For each machine. None if it is not known, and then the job's worst case counts."""
    is_open: bool = False
    """Whether the job may still run, or start."""
    outage: TransientError | None = None
    """Why the platform could not be asked."""


def bill_of(attempts: Attempts, claim: Claim) -> Bill:
    """Return an attempt's bill: the one in the store, or else the platform's. Write nothing."""
    at = attempts.paths(claim.job.attempt)
    facts = read_record(attempts.store, at.platform)
    if facts:
        return _bill_from_facts(facts)
    if facts is None and (asked := ask_platform(claim.place, claim.job.name)):
        return asked
    if attempts.store.read(at.started) is not None:
        return Bill()
    # It never became a job. Until its end is recorded, anyone may still submit it.
    return Bill(0) if facts is not None or attempts.recorded(claim) else Bill(is_open=True)


def ask_platform(place: Record, name: str) -> Bill | None:
    """Return a job's bill from its platform, or None if the platform knows no such job."""
    try:
        backend = backend_at(place)
        job_id = backend.find(name)
        status = backend.status(job_id) if job_id else None
    except TransientError as error:
        return Bill(is_open=True, outage=error)
    except TunelockError:
        return Bill()
    if status is None:
        return None
    if status.state != "ended":
        return Bill(is_open=True)
    return _bill_from_facts(status.facts)


def _bill_from_facts(facts: Record) -> Bill:
    return Bill(facts.get("billable_seconds", 0 if facts.get("never_started") else None))


@dataclass(frozen=True)
class LedgerEntry:
    """One reservation, with all that it takes to find the bill after the run is deleted."""

    job: str
    run: str
    run_created_at: float
    """A deleted run can be made again, with the same id and the same attempts."""
    store: str
    profile: str | None
    work: str
    attempt: int
    place: Record
    price: Record
    nodes: int
    limit: int | None
    at: float

    @property
    def slot(self) -> tuple[Any, ...]:
        """Identifies the attempt. Several commands may reserve for it, but one job is claimed."""
        return self.store, self.work, self.attempt, self.run_created_at

    @classmethod
    def from_json(cls, record: Record) -> Self:
        return cls(**{field.name: record[field.name] for field in fields(cls)})


class Ledger:
    """The reservations of one run or one sweep, each a file below `prefix`."""

    def __init__(self, store: Store, prefix: str, carried: Sequence[Charge] = ()) -> None:
        """`carried` is what the same budget has paid for elsewhere, as in another stage."""
        self._carried = carried
        self._store = store
        self._prefix = prefix
        self.tokens = f"{prefix}/{paths.TOKENS}"
        """The folder with each command's tally of calls to endpoints, and each job's allowance."""

    def add(self, entry: LedgerEntry) -> Callable[[], None]:
        """Write a reservation, and return a function that takes it back."""
        path = paths.reservation(self._prefix, entry.job, token_hex(4))
        write_record(self._store, path, asdict(entry))
        return lambda: self._store.remove(path)

    def charges(
        self,
        excluding: LedgerEntry | None = None,
        *,
        hourly: float | None = None,
        settle: bool = False,
        without_tally: str = "",
    ) -> list[Charge]:
        """Return what each job counts for, leaving out those for the attempt of `excluding`.

        `hourly` is used for a job whose price was unknown. `settle` stores the bills that are
        found. Calls to endpoints count too, but for those in the record `without_tally`.
        """
        by_job = defaultdict(list)
        for name in self._store.sizes(self._prefix):
            if name.endswith(".json"):
                by_job[name.partition("/")[0]].append(f"{self._prefix}/{name}")
        tallies = by_job.pop(paths.TOKENS, [])
        charges = self._token_charges(
            [t for t in tallies if t != f"{self.tokens}/{without_tally}"], settle
        )
        found = in_parallel(lambda job: self._look_up(job, by_job[job], settle), by_job)
        unsettled: dict[tuple[Any, ...], list[Charge]] = defaultdict(list)
        for entries, bill in found:
            if not entries or (
                excluding and (entries[0].slot == excluding.slot or entries[0].job == excluding.job)
            ):
                continue
            kept = charges if bill.seconds is not None else unsettled[entries[0].slot]
            kept.append(max((_charge(e, bill, hourly) for e in entries), key=_dollars))
        charges += (max(same_attempt, key=_dollars) for same_attempt in unsettled.values())
        return [*self._carried, *charges]

    def token_charges(self) -> list[Charge]:
        """Return what the calls to endpoints count for."""
        return self._token_charges(
            [f"{self.tokens}/{n}" for n in self._store.children(self.tokens)]
        )

    def move_tallies(self, to: "Ledger", run: str) -> None:
        """Make this ledger's calls those of `run` in another. Doing it twice counts them once."""
        for name in self._store.children(self.tokens):
            if tally := read_record(self._store, f"{self.tokens}/{name}"):
                write_record(self._store, f"{to.tokens}/{name}", {**tally, "run": run})
                self._store.remove(f"{self.tokens}/{name}")

    def _token_charges(self, files: list[str], settle: bool = False) -> list[Charge]:
        records = in_parallel(lambda file: read_record(self._store, file, "dollars"), files)
        found = [(file, record) for file, record in zip(files, records, strict=True) if record]
        charges = in_parallel(lambda each: self._token_charge(each[1]), found)
        for (file, record), charge in zip(found, charges, strict=True):
            # A job's own tallies go when its run is deleted, and a sweep still counts them.
            if (
                settle
                and "job" in record
                and "bill" not in record
                and not charge.is_open
                and charge.dollars
            ):
                bill = {"bill": charge.dollars, "is_settled": charge.is_billed}
                write_record(self._store, file, {**record, **bill})
        return charges

    def _token_charge(self, record: Record) -> Charge:
        """Return a command's tally. A job counts for its allowance until it has ended."""
        charge = Charge(record["run"], 0, is_tokens=True)
        if "job" not in record:
            return replace(charge, dollars=record["dollars"], is_billed=record["is_settled"])
        if "bill" in record:
            return replace(charge, dollars=record["bill"], is_billed=record["is_settled"])
        attempts = Attempts(self._store, record["work"])
        claim = attempts.find_claim(record["attempt"])
        if claim is None or claim.job.name != record["job"]:
            if claim is None and time.time() - record["at"] < _CLAIMING_SECONDS:
                return replace(charge, dollars=record["dollars"] or 0, is_open=True)
            return replace(charge, is_billed=True)
        has_ended = attempts.recorded(claim) is not None
        tallies = read_tallies(self._store, claim.job.paths.tokens).values()
        used = sum(tally["dollars"] for tally in tallies)
        if not has_ended:
            return replace(charge, dollars=max(record["dollars"] or 0, used), is_open=True)
        is_settled = all(tally["is_settled"] for tally in tallies)
        return replace(charge, dollars=used, is_billed=is_settled)

    def _look_up(self, job: str, files: list[str], settle: bool) -> tuple[list[LedgerEntry], Bill]:
        """Return a job's reservations and its bill."""
        path = paths.bill(self._prefix, job)
        if path in files:
            key = self._store.url, *sorted(files)
            if record := _settled.get(key) or read_record(self._store, path, "seconds"):
                _settled[key] = record
                return [LedgerEntry.from_json(record)], Bill(record["seconds"])
        # A file that has gone since the listing was a reservation that was released.
        records = (read_record(self._store, file, "job") for file in files)
        entries = [LedgerEntry.from_json(record) for record in records if record]
        if not entries:
            return [], Bill()
        newest = max(entries, key=lambda entry: entry.at)
        bill = self._bill(newest)
        if settle and bill.seconds is not None:
            write_record(self._store, path, {**asdict(newest), "seconds": bill.seconds})
        return entries, bill

    def _bill(self, entry: LedgerEntry) -> Bill:
        attempts = Attempts(self._store_of(entry), entry.work)
        claim = attempts.find_claim(entry.attempt)
        if claim and claim.job.name == entry.job:
            return bill_of(attempts, claim)
        if Run(self._store, entry.run).created_at != entry.run_created_at:
            return ask_platform(entry.place, entry.job) or Bill()
        if claim:
            return Bill(0)
        return Bill(is_open=time.time() - entry.at < _CLAIMING_SECONDS)

    def _store_of(self, entry: LedgerEntry) -> Store:
        if entry.store == self._store.url:
            return self._store
        with using_profile(entry.profile):
            return open_store(entry.store)


def _charge(entry: LedgerEntry, bill: Bill, hourly: float | None) -> Charge:
    price = Price.from_json(entry.price)
    price = replace(price, hourly=price.hourly or hourly or 0)
    if bill.seconds is not None:
        amount = price.cost(bill.seconds, entry.nodes)
    else:
        amount = price.worst(entry.limit or time.time() - entry.at, entry.nodes)
    is_evaluation = entry.work != paths.Run(entry.run).prefix
    is_billed = bill.seconds is not None
    return Charge(entry.run, amount, is_evaluation, bill.is_open, is_billed, bill.outage)


def _dollars(charge: Charge) -> float:
    return charge.dollars
