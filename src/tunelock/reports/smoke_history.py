"""The stored results of a target's nightly smoke runs, and the table that shows them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from pydantic import Field

from tunelock.budget.spending import spending
from tunelock.evaluation.verdict import Verdict
from tunelock.job.description import SMOKE_RUN_VARIABLE
from tunelock.runs.changes import changes
from tunelock.runs.costs import dollars
from tunelock.runs.run import Run
from tunelock.runs.stored import InvalidRecordError, StoredValue
from tunelock.store import Store, paths
from tunelock.store.records import peek_record, write_record
from tunelock.words import duration, listed

RECENT_NIGHTS = 14
NIGHT_FORMAT = "%Y%m%d-%H%M%S"
"""How a night's id begins: with the time in UTC for which it was scheduled."""
HEADINGS = ("Date (UTC)", "Status", "Score", "Duration", "Cost", "What changed")

_MOST_READ = 100
_MOST_CHANGES = 4


class SmokeResult(StoredValue):
    """The record of one night on one target. Version 0.1.0 wrote the fields up to `versions`."""

    night: str = Field(exclude=True)
    """The night's id, which is the name of the record's file."""
    run: str | None = None
    """None if the night failed before it had a run."""
    started_at: float = 0
    status: str | None = None
    """None until the night has ended."""
    score: float | None = None
    seconds: float | None = None
    """The time that its training jobs ran."""
    versions: dict[str, Any] = Field(default_factory=dict)
    metric: str | None = None
    is_share: bool = False
    cost: float | None = None
    """In US dollars. None if nothing was billed, or if the bill is unknown."""
    changes: list[str] | None = None
    """How its inputs and library versions differ from the night before."""
    error: str | None = None
    """Why it failed, if no job tells."""
    remarks: list[str] = Field(default_factory=list)
    replaced_runs: list[str] = Field(default_factory=list)
    """The runs that failed before a retry with other inputs."""

    @property
    def has_passed(self) -> bool:
        return self.status == "succeeded"

    @property
    def runs(self) -> list[str]:
        return [*self.replaced_runs, *([self.run] if self.run else [])]

    @property
    def date(self) -> datetime:
        """When it was scheduled, which a retry does not change."""
        with suppress(ValueError):
            return datetime.strptime(self.night.rpartition("-")[0], NIGHT_FORMAT)
        return datetime.fromtimestamp(self.started_at, UTC)

    def updated(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


class Row(NamedTuple):
    """A night's cells under `HEADINGS`."""

    date: str
    status: str
    score: str
    duration: str
    cost: str
    changes: str


@dataclass(frozen=True)
class History:
    """The nights of one target's smoke test, in the store that holds their runs."""

    store: Store
    name: str
    """The name of those runs."""

    def path(self, night: str) -> str:
        return f"{paths.smoke_runs(self.name)}/{night}.json"

    def find(self, night: str) -> SmokeResult | None:
        """Return a night's result, or None if its record is missing or damaged."""
        with suppress(InvalidRecordError):
            if record := peek_record(self.store, self.path(night)):
                result = SmokeResult.from_json({**record, "night": night})
                return result if result.status else self._with_reconciled_outcome(result)
        return None

    def write(self, result: SmokeResult) -> None:
        write_record(self.store, self.path(result.night), result.to_json())

    def results(self, until: str | None = None, most: int = _MOST_READ) -> list[SmokeResult]:
        """Return the results of the last nights, up to and with the night `until`, oldest first."""
        files = self.store.children(paths.smoke_runs(self.name))
        nights = sorted(file.removesuffix(".json") for file in files)
        wanted = [night for night in nights if until is None or night <= until][-most:]
        return [result for night in wanted if (result := self.find(night))]

    def recent(self, until: str) -> list[SmokeResult]:
        """Return the nights to show. Where a record lacks a column, its run fills it in."""
        results = self.results(until, RECENT_NIGHTS + 1)
        return [
            self.completed(result, results[:index]) if result.changes is None else result
            for index, result in enumerate(results)
        ][-RECENT_NIGHTS:]

    def completed(self, result: SmokeResult, earlier: Sequence[SmokeResult]) -> SmokeResult:
        """Return a result with its duration, cost and changes, as far as its runs still exist."""
        runs = [Run(self.store, run) for run in result.runs]
        if result.run and runs[-1].record:
            last = runs[-1].training.latest_recorded()
            result = result.updated(
                seconds=sum(_seconds_in_jobs(runs[-1])) or None,
                versions=last.result.versions if last else {},
                cost=cost.spent if (cost := spending(runs)) else None,
            )
        before = next((night for night in reversed(earlier) if night.run), None)
        # A job that failed early has reported no versions.
        versions = next((night.versions for night in reversed(earlier) if night.versions), {})
        found = self.changes(before.updated(versions=versions), result) if before else []
        return result.updated(changes=found)

    def changes(self, old: SmokeResult, new: SmokeResult) -> list[str]:
        """Return a line for each input and each library version in which two nights differ."""
        before, after = (night.run and Run(self.store, night.run).record for night in (old, new))
        found = changes(self.store, before, after) if before and after else []
        found += [
            f"{package}: {old.versions.get(package, 'absent')} -> {version}"
            for package, version in new.versions.items()
            if old.versions and old.versions.get(package) != version
        ]
        return [line for line in found if SMOKE_RUN_VARIABLE not in line]

    def _with_reconciled_outcome(self, result: SmokeResult) -> SmokeResult:
        """Fill in a night's outcome from its run, since `reconcile` writes no night record."""
        run = Run(self.store, result.run or "-")
        report = run.report()
        # During a retry, the report of the attempt before is still there.
        if report.get("status") in (None, "submitted") or run.may_be_live():
            return result
        verdict = report.get("evaluation") and Verdict.model_validate(report["evaluation"])
        return with_outcome(result, report["status"], verdict)


def with_outcome(result: SmokeResult, status: str, verdict: Verdict | None) -> SmokeResult:
    """Return a night's result with its status, and the score of its verdict."""
    if not verdict:
        return result.updated(status=status, score=None)
    return result.updated(
        status=status, score=verdict.candidate, metric=verdict.metric, is_share=verdict.is_share
    )


def smoke_name(name: str, target: str) -> str:
    """Return the name of a spec's smoke runs on a target."""
    return re.sub(r"[^\w.-]", "-", f"{name[:36]}-smoke-{target[:20]}", flags=re.ASCII)


def night_of(run: Run) -> str | None:
    """Return the night of a smoke run, or None for any other run."""
    night = run.record.get("inputs", {}).get("train", {}).get("env", {}).get(SMOKE_RUN_VARIABLE)
    return str(night) if night else None


def keep_other_nights(run: Run, others: Mapping[str, Sequence[SmokeResult]]) -> None:
    """Copy other targets' nights to a smoke run, so that its HTML report needs no other store."""
    targets = [
        {"target": target, "nights": [{**each.to_json(), "night": each.night} for each in results]}
        for target, results in others.items()
    ]
    write_record(run.store, run.paths.other_nights, {"targets": targets})


def nights_by_target(run: Run, target: str) -> dict[str, list[SmokeResult]]:
    """Return a smoke run's history up to its night, on its own target and then on the others."""
    if (night := night_of(run)) is None:
        return {}
    found = {target: History(run.store, run.name).recent(night)}
    for other in (peek_record(run.store, run.paths.other_nights) or {}).get("targets", []):
        found[other["target"]] = [SmokeResult.from_json(each) for each in other["nights"]]
    return {name: results for name, results in found.items() if results}


def table_rows(results: Sequence[SmokeResult]) -> list[Row]:
    """Return a row for each night, newest first."""
    return [
        Row(
            # A narrow cell would break the date at a dash.
            f"{result.date:%Y/%m/%d %H:%M}",
            (result.status or "unfinished").replace("_", " "),
            "" if result.score is None else format_score(result.score, results),
            duration(result.seconds) if result.seconds else "",
            "" if result.cost is None else dollars(result.cost),
            result.error or listed(result.changes or [], _MOST_CHANGES, "; "),
        )
        for result in reversed(results)
    ]


def format_score(score: float, results: Sequence[SmokeResult]) -> str:
    """Format a score as a percentage if those of these nights are shares."""
    known = [result.is_share for result in results if result.metric]
    return f"{score:.1%}" if known and all(known) else f"{score:.4g}"


def _seconds_in_jobs(run: Run) -> Iterator[float]:
    """Yield how long each ended training job ran, without its queue or the wait for a retry."""
    for claim in run.training.claims():
        if (attempt := run.training.recorded(claim)) is None:
            continue
        known, times = attempt.result, [event.at for event in attempt.result.timeline]
        # A job that left no result has the end at which it was found lost, perhaps days later.
        ended_at = known.ended_at if known.status else max(times, default=None)
        if ended_at:
            yield ended_at - min(times, default=claim.claimed_at)
