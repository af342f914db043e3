"""Runs a sweep: one loop that keeps a few runs going until all have their verdict."""

import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from tunelock.budget.spending import sweep_spending
from tunelock.checks.checklist import ACCOUNT
from tunelock.errors import InputError, NotFoundError, TunelockError
from tunelock.evaluation.suites import suites_of
from tunelock.hashing import digest_value
from tunelock.pipeline.loading import load_context
from tunelock.reports.comparison import compare_runs
from tunelock.runs import events
from tunelock.runs.cancel import interrupt
from tunelock.runs.context import Context
from tunelock.runs.keys import UNKEYED_SECTIONS, UNKEYED_TRAIN
from tunelock.runs.named_runs import BASELINE_PIN, kept_baselines
from tunelock.runs.options import Options
from tunelock.runs.run import Run
from tunelock.runs.same_training import without, without_logging
from tunelock.runs.sweep_size import count_settings, record_member
from tunelock.secret_detection import mask_settings
from tunelock.spec.overrides import apply_override
from tunelock.spec.root import Spec
from tunelock.store import paths
from tunelock.store.records import Record, create_record, read_record
from tunelock.sweeps.early_failures import EarlyFailures
from tunelock.sweeps.member import Member
from tunelock.sweeps.points import Point
from tunelock.sweeps.report import SweepProgress, SweepReport, SweptRun
from tunelock.words import counted

_PARALLEL = 4
"""How many runs go at once by default, where each job gets machines of its own."""
_QUICKEST_POLL_SECONDS = 0.25
_IDLE_RETRY_SECONDS = 5
_LONGEST_SLEEP_SECONDS = 2


class Sweep:
    """A sweep's runs. It has no state to resume: the same points always find the same runs."""

    def __init__(
        self, spec: str, points: Sequence[Point], options: Options, parallel: int | None
    ) -> None:
        """Check every point's spec, so that a bad value in the last stops the first."""
        if parallel is not None and parallel < 1:
            raise InputError(f"--parallel is {parallel}.", "Give 1 or more.")
        self.context = first = _point_context(spec, points[0], options)
        if first.run or first.lock:
            raise InputError(
                f"'{spec}' is not a spec, and only a spec can be swept.", "Name its file."
            )
        _check_stages(first)
        self._backends = [stage.backend for stage in first.stages]
        has_room = all(backend.is_paid or backend.is_cluster for backend in self._backends)
        self.width = parallel or (_PARALLEL if has_room else 1)
        self._points = points
        width = min(self.width, len(points))
        self._options = replace(options, wait=False, alongside=True, sweep_width=width)
        self.id: str = _sweep_id(first, points[0])
        self._members = self._load_members()
        self._submitted: set[str] = set()
        self._active: list[Member] = []
        self._ended: list[Member] = []
        self._failures = EarlyFailures()
        self._size = 1
        self._warned: set[str] = set()
        self._is_prepared = False
        self._checked_targets: set[str] = set()

    @property
    def active_runs(self) -> list[Run]:
        return [member.run for member in self._active]

    @property
    def awaited_work(self) -> list[str]:
        """The prefix of the training or the evaluation that each active run waits for."""
        return [member.awaited_work for member in self._active]

    @property
    def progress(self) -> SweepProgress:
        ended = Counter(member.report.status for member in self._ended)
        return SweepProgress(len(self._members), len(self._active), ended)

    def prepare(self) -> None:
        """Stage the inputs of every run, and drop points that give the same run."""
        id_path = paths.step_result("sweep-id", _settings_digest(self.context, self._points[0]))
        self._continue_earlier_sweep(id_path)
        try:
            warned = {member: _warnings_of(member.prepare) for member in self._members}
        finally:
            # A teacher may have spent from the budget even if the preparation has failed.
            with suppress(TunelockError):
                create_record(self.context.store, id_path, {"sweep": self.id})
        common = set.intersection(*map(set, warned.values()))
        for member, texts in warned.items():
            for text in texts:
                self._warn(text, None if text in common else member)
        by_run: dict[str, Member] = {}
        for member in self._members:
            first = by_run.setdefault(digest_value(member.training), member)
            # `1e-4` and `0.0001` are one setting.
            if _written(first.loaded) != _written(member.loaded):
                raise InputError(
                    f"{first.label} and {member.label} train the same model, so there is nothing "
                    "to sweep.",
                    "Drop one; `tunelock eval` evaluates a run in other ways.",
                )
        self._members = list(by_run.values())
        self._keep_baselines()
        planned = (_settings_digest(member.loaded) for member in self._members)
        self._size = count_settings(self.context.store, self.id, planned)
        self._is_prepared = True
        runs = counted(len(self._members), "run")
        events.note(f"Sweep {self.id}: {runs}, at most {self.width} at once.")
        if earlier := self._size - len(self._members):
            events.note(
                f"It has tried {counted(earlier, 'other setting')} before, so each verdict is "
                f"corrected for {self._size:,} runs."
            )

    def run_to_completion(
        self, advance: Callable[[Member], None], on_tick: Callable[[], None]
    ) -> None:
        """Advance the runs, at most `width` at once, until each has an outcome.

        `advance` must call `Member.advance`. It is passed in so that a flow can make it a task.
        `on_tick` is called before each advance and every few seconds, and may raise to end it all.
        """
        # Jobs that an earlier command has left running come first, and count against the width.
        # Of the points that share a stage, the first stands for all.
        running = {member.run.id: member for member in self._members[::-1] if member.has_job()}
        self._active = list(running.values())[::-1]
        waiting = deque(member for member in self._members if member not in self._active)
        due = dict.fromkeys(self._members, 0.0)
        while self._active or (waiting and not self._failures.stops_launching):
            # A new member is due at once, so a free slot is filled before any job is polled.
            if waiting and len(self._active) < self.width and not self._failures.stops_launching:
                self._active.append(self._failures.take_next(waiting))
            on_tick()
            member = min(self._active, key=due.__getitem__)
            if (early := due[member] - time.monotonic()) > 0:
                time.sleep(min(early, _LONGEST_SLEEP_SECONDS))
                continue
            pause = self._pause
            if not (member.was_advanced and member.has_job()):
                before = member.phase
                self._advance(member, advance)
                if member.phase == before:
                    # A run that waits for budget or for another's baseline has no job to poll.
                    pause = max(pause, _IDLE_RETRY_SECONDS)
                else:
                    ended, total = len(self._ended), len(self._members)
                    events.note(f"[{ended}/{total}] {member.label}: {member.phase}")
            elif self._failures.stops_launching:
                self._failures.check_progress(member)
            due[member] = time.monotonic() + pause

    def interrupt(self) -> str:
        """Handle Ctrl-C for each active run as `run` does, and return the message to show."""
        for run in self.active_runs:
            interrupt(run)
        if runs := ", ".join(run.id for run in self.active_runs if run.may_be_live()):
            return (
                f"Detached. The same command attaches; `tunelock cancel RUN` stops each of {runs}."
            )
        return "Interrupted. The same command continues from here."

    def report(self) -> SweepReport:
        members = self._members if self._is_prepared else []
        report = SweepReport(sweep=self.id, runs=[_to_swept_run(member) for member in members])
        with suppress(TunelockError):
            started = [m.run for m in members if m.context.is_last_stage and m.run.record]
            report.cost = sweep_spending(self.context.store, self.id)
            report.comparison = compare_runs(started) if started else None
        return report.with_status(has_stopped_early=self._failures.stops_launching)

    @property
    def _pause(self) -> float:
        """The seconds between polls of one job. Part of a platform's rate limit is left free."""
        backend = max(self._backends, key=lambda each: each.poll_seconds)
        per_poll = min(backend.sweep_poll_seconds, backend.poll_seconds) * backend.is_paid
        return max(backend.poll_seconds, per_poll * len(self._active), _QUICKEST_POLL_SECONDS)

    def _load_members(self) -> list[Member]:
        options = replace(self._options, sweep=self.id)
        contexts = (_point_context(self.context.reference, each, options) for each in self._points)
        return [*map(Member, self._points, map(self._with_shared_backends, contexts))]

    def _continue_earlier_sweep(self, id_path: str) -> None:
        """Take the id, and so the budget, of a sweep that differs only in its logging."""
        store = self.context.store
        # A default store is made only when the first run is prepared.
        with suppress(NotFoundError):
            earlier = (read_record(store, id_path, "sweep") or {}).get("sweep", self.id)
            if earlier != self.id and not store.children(paths.Sweep(self.id).prefix):
                self.id = earlier
                self._members = self._load_members()

    def _with_shared_backends(self, context: Context) -> Context:
        """Give a point the first one's backends, so that roles and prices are looked up once."""
        if context.chain is None:
            return replace(context, backend=self._backends[0])
        pairs = zip(context.chain.stages, self._backends, strict=True)
        stages = tuple(replace(stage, backend=backend) for stage, backend in pairs)
        return replace(context, chain=replace(context.chain, stages=stages))

    def _keep_baselines(self) -> None:
        """Give a continued sweep the baselines that it began with, in place of its own runs."""
        current = {
            member.run.id: {
                k: v for k, v in member.context.pins.items() if k.startswith(BASELINE_PIN)
            }
            for member in self._members
        }
        if self.context.chain or not any(current.values()):
            return
        path = paths.step_result("sweep-baselines", digest_value(sorted(current)))
        first = create_record(self.context.store, path, {"pins": current})["pins"]
        for member in self._members:
            run = member.run
            moved = {
                name: first[run.id][name]
                for name, baseline in current[run.id].items()
                if baseline.removeprefix("run:") in current
                and first[run.id].get(name, baseline) != baseline
                and name not in kept_baselines(run)
            }
            if moved:
                member.context.pins.update(moved)
                _warnings_of(member.prepare)

    def _advance(self, member: Member, advance: Callable[[Member], None]) -> None:
        run, target = member.run.id, member.context.spec.target
        if not member.was_advanced and member.context.is_last_stage:
            record_member(member.run, self.id, _settings_digest(member.loaded), self._size)
        if run in self._submitted:
            # Several points share a stage that no axis changes.
            member.forgo_retry()
        if target in self._checked_targets:
            # All runs share the account, and SageMaker's quotas alone take many pages to read.
            member.skip_checks(ACCOUNT)
        for text in _warnings_of(lambda: advance(member)):
            self._warn(text, member)
        if member.report.steps["submit"] == "ran":
            self._checked_targets.add(target)
        if member.report.attempts:
            self._submitted.add(run)
        if member.is_over:
            self._active.remove(member)
            self._ended.append(member)
        self._failures.add(member)

    def _warn(self, text: str, member: Member | None) -> None:
        """Emit each warning only once, since most are the same for all runs."""
        if text not in self._warned:
            self._warned.add(text)
            events.warn(f"{member.label}: {text}" if member else text)


def _warnings_of(call: Callable[[], None]) -> list[str]:
    """Make a call with its events hidden from the sweep's listeners, and return its warnings."""
    emitted: list[events.Event] = []
    with events.listening(emitted.append, alone=True):
        call()
    return [
        event.text for event in emitted if isinstance(event, events.Message) and event.is_warning
    ]


def _point_context(spec: str, point: Point, options: Options) -> Context:
    overrides = [*options.overrides, *point]
    try:
        return load_context(spec, replace(options, overrides=overrides))
    except InputError as error:
        raise error.prefixed(f"With {' '.join(mask_settings(point))}: ") from None


def _sweep_id(context: Context, point: Point) -> str:
    """Return a new sweep's id. It names the budget, so it stays the same when values are added."""
    return f"{context.spec.name}-sweep-{digest_value(_fixed_settings(context, point))[:8]}"


def _settings_digest(context: Context, point: Point = ()) -> str:
    """Hash the settings that can change the weights, less the values of `point`. No file counts."""
    fixed, keys = _fixed_settings(context, point)
    for section, stage in zip(fixed.get("stages") or [fixed], context.stages, strict=False):
        if section:
            train = without(section.get("train") or {}, *UNKEYED_TRAIN)
            section["train"] = without_logging(train, stage.spec.train.method)
    return digest_value([fixed, keys])[:32]


def _fixed_settings(context: Context, point: Point) -> tuple[Record, list[str]]:
    """Return the spec's training sections with the swept keys emptied, and those keys."""
    unkeyed = dict.fromkeys(UNKEYED_SECTIONS, True)
    exclude: Record = {**unkeyed, "stages": {"__all__": unkeyed}}
    fixed = _written(context).model_dump(mode="json", exclude_unset=True, exclude=exclude)
    keys = sorted(override.partition("=")[0] for override in point)
    for key in keys:
        apply_override(fixed, key, None)
    return fixed, keys


def _written(context: Context) -> Spec:
    return context.chain.spec if context.chain else context.spec


def _check_stages(context: Context) -> None:
    """Refuse a chain whose sweep could not keep to one budget, or to one baseline."""
    if context.chain is None:
        return
    if len({stage.store.url for stage in context.chain.stages}) > 1:
        raise InputError(
            "A sweep keeps its runs and its budget in one store, and these stages have several.",
            "Give their targets the same 'store', or add --target.",
        )
    for stage in context.chain.stages:
        for suite in suites_of(stage.spec):
            if suite.baseline.model == f"run:{stage.spec.name}":
                raise InputError(
                    f"{suite.key}.baseline: while stages are swept, {suite.baseline.model} would "
                    "come to mean the sweep's own runs.",
                    "Name one run by its id.",
                )


def _to_swept_run(member: Member) -> SweptRun:
    report = member.report.model_dump(include={"status", "evaluation", "error", "diagnosis"})
    return SweptRun(run=member.run.id, overrides=list(member.point), **report)
