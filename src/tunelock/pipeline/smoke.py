"""Records each night of a target's smoke test, and compares it with the earlier nights."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import median

from tunelock.cleanup.garbage import garbage_of
from tunelock.errors import TunelockError
from tunelock.job.description import SMOKE_RUN_VARIABLE
from tunelock.job.masking import Masker
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.smoke_spec import KnownSpec, smoke_targets
from tunelock.reports.html.file import write_page
from tunelock.reports.smoke_history import (
    RECENT_NIGHTS,
    History,
    SmokeResult,
    keep_other_nights,
    smoke_name,
    with_outcome,
)
from tunelock.runs.context import Context
from tunelock.runs.options import Options, format_overrides
from tunelock.runs.report import RunReport
from tunelock.runs.run import Run
from tunelock.runs.scratch import staging_file_lock
from tunelock.spec.automation import Smoke
from tunelock.words import duration

_SLOWER = 1.5


class SmokeRun:
    """One night's short training on one target."""

    def __init__(self, spec: str, target: str, night: str) -> None:
        """`night` sorts by time, and is the same in a retry."""
        loaded = load_context(spec, Options(target))
        whole = loaded.spec
        self._known = KnownSpec(spec)
        self.settings = smoke = whole.smoke or Smoke()
        name = smoke_name(whole.name, target)
        changed: dict[str, object] = {"name": name}
        # A night's few steps must not replace the model that the spec has exported or published.
        changed["export"] = changed["publish"] = None
        # The job keeps to the cap by itself, should this flow die.
        changed["recovery.max_minutes"] = smoke.minutes
        for index, stage in enumerate(loaded.stages):
            key, train = f"stages.{index}.train" if loaded.chain else "train", stage.spec.train
            changed[f"{key}.env.{SMOKE_RUN_VARIABLE}"] = night
            if train.method != "script":
                steps = train.args.get("max_steps") or -1
                changed[f"{key}.args.max_steps"] = (
                    steps if 0 < steps < smoke.max_steps else smoke.max_steps
                )
        overrides = [*format_overrides(changed), *smoke.overrides]
        self.context = load_context(spec, Options(target, overrides, refresh=True))
        self._name, self._target, self._night = name, target, night

    def open(self) -> None:
        """Read what the store knows of this night. Expired credentials show here first."""
        self._history = self.history()
        self._store = self._history.store
        self._tonight = self._history.find(self._night) or SmokeResult(night=self._night)
        self.context.remember_store()
        if self._tonight.run and self._continues(Run(self._store, self._tonight.run)):
            self.context = load_context(self._tonight.run)

    def history(self) -> History:
        """Return this target's nights, and remember where they are, for a night with a bad spec."""
        history = History(self.context.store, self._name)
        self._known.remember_history(self._target, history)
        return history

    def deadline(self, night: SmokeResult | None = None) -> float:
        """Return the time at which a night's job is stopped. By default, tonight's."""
        night = night or self._tonight
        is_underway = night.run and night.status is None
        return (night.started_at if is_underway else time.time()) + 60 * self.settings.minutes

    def unfinished(self) -> list[tuple[str, float]]:
        """Return the other nights' runs that still have a job, each with its deadline."""
        return [
            (run, self.deadline(night))
            for night in self._other_nights()
            for run in night.runs
            if Run(self._store, run).may_be_live()
        ]

    def begin(self, run: str) -> None:
        """Record that tonight is under way with this run."""
        if self._tonight.status or self._tonight.run != run:
            self._write(_restarted(self._tonight, run))

    def review(self, report: RunReport) -> list[str]:
        """Store tonight's result, and say how it differs from the nights before."""
        if report.has_later_stage and not report.exit_code:
            return []
        earlier = [night for night in self._other_nights() if night.night < self._night]
        tonight = self._history.completed(_ended(self._tonight, report), earlier)
        passes = [night for night in earlier if night.has_passed][-RECENT_NIGHTS:]
        remarks = list(_compare_nights(tonight, passes))
        if passes and report.exit_code and tonight.run:
            remarks += self._changes_since(passes[-1], tonight)
        self._write(tonight.updated(remarks=remarks))
        if report.report_file and report.run:
            # The page was written before tonight had its result.
            write_page(Run(self._store, report.run))
        return remarks

    def prune(self) -> None:
        """Delete old nights' runs. Their small records stay, for the history."""
        nights = self._other_nights()
        for index, night in enumerate(nights):
            # What `reconcile` has finished, or 0.1.0 has stored, is still only in the runs.
            if night.status and night.changes is None:
                self._history.write(self._history.completed(night, nights[:index]))
        trained = [night for night in nights if night.runs]
        kept = self.settings.keep - bool(self._tonight.runs)
        old = {run for night in trained[: max(len(trained) - kept, 0)] for run in night.runs}
        passes = [night.run for night in nights if night.has_passed]
        spared = [] if self._tonight.has_passed else passes[-1:]
        with staging_file_lock(alone=True):
            for item in garbage_of(self._store, old.difference(spared)):
                item.delete()

    def _continues(self, run: Run) -> bool:
        """Return whether a retry goes on with tonight's run, though a branch may have moved since.

        After a failure it reads the project again, whose files may have been mended.
        """
        # Only the spec leads on from an earlier stage.
        if not run.record or run.name != self._name:
            return False
        if self._tonight.has_passed or run.may_be_live():
            return True
        attempt = run.training.latest()
        return self._tonight.status is None and bool(attempt and attempt.state == "succeeded")

    def _changes_since(self, passed: SmokeResult, tonight: SmokeResult) -> list[str]:
        if found := self._history.changes(passed, tonight):
            return [f"Changed since {passed.run} passed:", *(f"  {line}" for line in found)]
        return [f"No input or version is known to have changed since {passed.run} passed."]

    def _other_nights(self) -> list[SmokeResult]:
        return [night for night in self._history.results() if night.night != self._night]

    def _write(self, tonight: SmokeResult) -> None:
        self._tonight = tonight
        self._history.write(tonight)


def remember_spec(context: Context) -> None:
    """Record a spec as the last good one, so that even its first night can fail and notify."""
    KnownSpec(context.reference).remember(context.spec)
    for target in smoke_targets(context.spec) if context.spec.smoke else ():
        with suppress(TunelockError):
            SmokeRun(context.reference, target, "").history()


def record_failure(history: History, night: str, report: RunReport) -> None:
    """Store the result of a night that has failed outside `SmokeRun.review`."""
    tonight = history.find(night) or SmokeResult(night=night)
    if tonight.status is None:
        report = report.model_copy(update={"run": tonight.run})
    if not tonight.has_passed:
        history.write(_ended(tonight, report))


def complete_pages(known: KnownSpec, nights: Mapping[str, Sequence[SmokeResult]]) -> None:
    """Add the other targets' nights to the HTML report of each of tonight's runs."""
    for target, results in nights.items():
        others = {name: each for name, each in nights.items() if name != target}
        with suppress(TunelockError):
            history, tonight = known.history(target), results[-1]
            run = Run(history.store, tonight.run) if history and tonight.run else None
            if others and run and run.record:
                keep_other_nights(run, others)
                write_page(run)


def _restarted(night: SmokeResult, run: str | None) -> SmokeResult:
    """Return a night's record for a new try, which keeps only the runs of the tries before."""
    replaced = [other for other in night.runs if other != run]
    return SmokeResult(night=night.night, run=run, started_at=time.time(), replaced_runs=replaced)


def _ended(night: SmokeResult, report: RunReport) -> SmokeResult:
    if report.run is None:
        night = _restarted(night, None)
    error = None if report.attempts else Masker([]).value(report.error)
    return with_outcome(night, report.status, report.evaluation).updated(error=error)


def _compare_nights(tonight: SmokeResult, passes: list[SmokeResult]) -> Iterator[str]:
    if not passes:
        yield "No earlier night has passed."
    scores = [night.score for night in passes if night.score is not None]
    if tonight.score is not None and scores:
        spread = f"{min(scores):.4g} to {max(scores):.4g}"
        yield f"Score {tonight.score:.4g}; the last pass had {scores[-1]:.4g}, and all {spread}."
    times = [night.seconds for night in passes if night.seconds]
    if tonight.seconds and times:
        ratio = tonight.seconds / median(times)
        slower = f" That is {ratio:.1f} times as long." if ratio >= _SLOWER else ""
        yield f"Took {duration(tonight.seconds)}; usually {duration(median(times))}.{slower}"
