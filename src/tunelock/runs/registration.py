"""Finds the run that a command's inputs make, and records it before its first job."""

import time
from dataclasses import replace
from functools import cached_property

from tunelock import __version__
from tunelock.errors import ElsewhereError, InputError
from tunelock.hashing import digest_value
from tunelock.home import home_id
from tunelock.runs import events
from tunelock.runs.catalog import newest, runs_in
from tunelock.runs.changes import changes, differ_only_in_stray_files, with_row_counts
from tunelock.runs.context import Context
from tunelock.runs.keys import run_inputs
from tunelock.runs.run import KEY_LENGTH, Invocation, Run, newest_checkpoint
from tunelock.runs.staged import Staged
from tunelock.store import paths
from tunelock.store.records import Record, create_record, read_record, write_record

_MOST_GENERATIONS = 100_000


class Registration:
    """Identifies the run of staged inputs. Only `register` and `save_invocation` write."""

    def __init__(self, context: Context, staged: Staged) -> None:
        self._context = context
        self._store = context.store
        self._staged = staged
        self._flow_run = context.flow_run
        # A run given by its id keeps its inputs, even if this version would key them otherwise.
        inputs = context.run.record["inputs"] if context.run else run_inputs(context.spec, staged)
        if context.lock:
            context.lock.check(context, staged, inputs)
        self._key = digest_value(inputs)
        self._fresh_starts = paths.fresh_starts(context.spec.name, self._key[:32])
        self._record: Record = {"inputs": inputs, "source": staged.source.to_json()}
        self._generation = self._choose_generation()
        is_named = context.run is not None and not context.options.fresh
        self.run = context.run if context.run and is_named else self._run(self._generation)
        self.changes: list[str] = []
        self._context = self.context = self._with_kept_budget()
        """The command's context, with the budget that an earlier command gave the run."""

    @cached_property
    def is_original_run(self) -> bool:
        """Whether a lock was given and this is the run that it was published from.

        That run keeps its own stored spec and verdict.
        """
        saved = self.run.find_invocation() if self._context.lock else None
        return bool(saved and not saved.from_lock)

    def register(self) -> None:
        """Record the run and say what has changed, or refuse if another run of its name is live."""
        # A sweep's runs are meant to differ and to run together, so they are not compared.
        named = [] if self._context.options.sweep else runs_in(self._store, self.run.name)
        others = [run for run in named if run.id != self.run.id]
        if not self._context.options.alongside:
            for other in others:
                self._refuse_if_running(other)
        context = self._context
        if not (context.options.fresh or self._generation or context.run or context.lock):
            for other in others:
                self._refuse_if_resumed(other)
        if self._store.read(self.run.paths.record) is None:
            self._explain(newest(others))
        if self._context.options.fresh:
            marker = paths.numbered(self._fresh_starts, self._generation)
            create_record(self._store, marker, {"flow_run": self._flow_run})
        self.save_invocation()
        made = {"key": self._key, "created_at": time.time(), "tunelock": __version__}
        create_record(
            self._store, self.run.paths.record, {**self._record, **made, "home": home_id()}
        )

    def save_invocation(self) -> None:
        """Store what `tunelock run RUN` needs to go on without the project's files."""
        if self.is_original_run:
            return
        context, saved = self._context, self.run.find_invocation()
        # A command that names a run resolves none of its training's references again.
        earlier = saved.pins if saved and context.run else {}
        invocation = Invocation(
            spec=context.spec.model_dump(mode="json", exclude_unset=True),
            folder=context.folder,
            staged=self._staged,
            pins=earlier | context.pins,
            from_lock=context.lock is not None,
        ).to_json()
        context.remember_store()
        if saved is None or saved.to_json() != invocation:
            write_record(self._store, self.run.paths.request, invocation)

    def _with_kept_budget(self) -> Context:
        """Return the context with the run's stored budget, if this command gives none.

        Leaving out `--budget` must not lift a cap. A sweep stores the budget of its runs itself.
        """
        context = self._context
        if context.states_budget:
            return context
        saved = self.run.find_invocation()
        budget = saved.spec.get("budget") if saved else None
        if not budget or self._store.read(self.run.paths.sweep) is not None:
            return context
        spec = context.spec.model_copy(update={"budget": budget})
        return replace(context, spec=spec, keeps_budget=True)

    def _run(self, generation: int) -> Run:
        return Run(self._store, _run_id(self._context.spec.name, self._key, generation))

    def _choose_generation(self) -> int:
        """Return how often `--fresh` has started these inputs over, counting this command."""
        started = self._store.children(self._fresh_starts)
        latest = int(started[-1]) if started else 0
        if not self._context.options.fresh:
            return self._context.lock.generation if self._context.lock else latest
        run = self._run(latest)
        if not started:
            return 1 if run.record else 0
        marker = read_record(self._store, paths.numbered(self._fresh_starts, latest)) or {}
        is_retry = self._flow_run is not None and marker.get("flow_run") == self._flow_run
        return latest if is_retry or not _is_concluded(run) else latest + 1

    def _refuse_if_running(self, other: Run) -> None:
        try:
            attempt = other.training.latest()
            if attempt is None or not attempt.is_live:
                return
            state = "is still running"
        except ElsewhereError:
            state = "may still be running on another machine"
        differences = changes(self._store, other.record, self._record)
        raise InputError(
            "\n".join(
                [
                    f"{other.id} {state}, with {'other' if differences else 'the same'} inputs.",
                    *(f"  {line}" for line in differences),
                ]
            ),
            f"Stop it with `tunelock cancel {other.id}`, or add --alongside to run both.",
        )

    def _refuse_if_resumed(self, other: Run) -> None:
        """Refuse to train these inputs again only because `--resume-from` was left out."""
        theirs = dict(other.record.get("inputs", {}))
        if not theirs.pop("resume_from", None) or theirs != self._record["inputs"]:
            return
        if (ended := other.training.latest_recorded()) and ended.state == "succeeded":
            origin = other.staged().resume.run
            flag = f"add --resume-from {origin} again, or " if origin else ""
            raise InputError(
                f"{other.id} has finished these inputs from another run's checkpoint.",
                f"If you mean it, {flag}run `tunelock run {other.id}`. To train from the start, "
                "add --fresh.",
            )

    def _explain(self, previous: Run | None) -> None:
        """Say what has changed since the previous run, and whether its checkpoint could be used."""
        if previous is None:
            return
        differences = changes(self._store, previous.record, self._record)
        rows = previous.staged().rows, self._staged.rows
        self.changes = with_row_counts(self._store, differences, *rows)
        if self.changes:
            events.note("\n  ".join([f"Changed since {previous.id}:", *self.changes]))
        if differ_only_in_stray_files(self._store, previous.record, self._record):
            events.warn(
                "If those files are no inputs of the training, list them in .tunelockignore."
            )
        if self._staged.resume or self._context.options.fresh:
            return
        ended = previous.training.latest_recorded()
        if ended and ended.state != "succeeded" and (checkpoint := newest_checkpoint(previous)):
            events.warn(
                f"This run starts from the beginning. To continue {checkpoint.place[1]} of the "
                f"unfinished run instead, add --resume-from {previous.id}, after cancelling this "
                "one if it has begun."
            )


def _run_id(name: str, key: str, generation: int) -> str:
    return f"{name}-{(digest_value([key, generation]) if generation else key)[:KEY_LENGTH]}"


def generation_of(run: Run) -> int:
    """Return how often a run's inputs had been started over when it was made."""
    ids = (_run_id(run.name, run.record["key"], number) for number in range(_MOST_GENERATIONS))
    return next((number for number, found in enumerate(ids) if found == run.id), 0)


def _is_concluded(run: Run) -> bool:
    """Return whether a run's end was reported or it was cancelled.

    Until then, `--fresh` continues that run and does not start another.
    """
    count, report = run.training.count(), run.report()
    if report.get("attempts") == count and report["status"] in (
        "succeeded",
        "gate_failed",
        "failed",
    ):
        return True
    return bool(count) and (run.training.stop_record(count) or {}).get("by") == "cancel"
