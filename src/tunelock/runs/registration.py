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
from tunelock.runs.changes import (
    changed_fields,
    changes,
    differ_only_in_stray_files,
    with_row_counts,
)
from tunelock.runs.context import Context
from tunelock.runs.keys import process_count, run_inputs
from tunelock.runs.run import KEY_LENGTH, Invocation, Run, newest_checkpoint
from tunelock.runs.same_training import accepted_keys, find_same_training, training_key
from tunelock.runs.staged import Staged
from tunelock.runs.stages import save_stages
from tunelock.store import paths
from tunelock.store.records import Record, create_record, read_record, write_record

_MOST_GENERATIONS = 100_000


class Registration:
    """Identifies the run of staged inputs. Only `register` and `save_invocation` write."""

    def __init__(self, context: Context, staged: Staged) -> None:
        self._context = context
        self._store = context.store
        self.staged = staged
        self._flow_run = context.flow_run
        # A run given by its id keeps its inputs, even if this version would key them otherwise.
        inputs = context.run.record["inputs"] if context.run else run_inputs(context.spec, staged)
        if context.lock:
            # A lock has the run's last spec, whose logging may differ from that in its inputs.
            is_same = training_key(inputs) == training_key(context.lock.inputs)
            if is_same and digest_value(inputs) != context.lock.key:
                inputs = context.lock.inputs
            context.lock.check(context, staged, inputs)
        self._key = digest_value(inputs)
        self._fresh_starts = paths.fresh_starts(context.spec.name, self._key[:32])
        self._record: Record = {"inputs": inputs, "source": staged.source.to_json()}
        self._generation = self._choose_generation()
        is_named = context.run is not None and not context.options.fresh
        self.run = context.run if context.run and is_named else self._run(self._generation)
        self._adoption: str | None = None
        if not (self._is_chosen or self.run.find_record()):
            self._adopt(find_same_training(self._store, context.spec, inputs))
        self.changes: list[str] = []
        self._context = self.context = self._with_kept_budget()
        """The command's context, with the budget that an earlier command gave the run."""

    @property
    def trained_as(self) -> str:
        """The id that the run's training is stored under, or will be."""
        return str(self._record.get("trained_as") or self.run.trained_as)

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
        others = [run for run in named if run.id not in (self.run.id, self.trained_as)]
        if not self._context.options.alongside:
            for other in others:
                self._refuse_if_running(other)
        if not self._is_chosen:
            for other in others:
                self._refuse_if_resumed(other)
        if self._store.read(self.run.paths.record) is None:
            self._explain(newest(others))
        if self._context.options.fresh:
            marker = paths.numbered(self._fresh_starts, self._generation)
            create_record(self._store, marker, {"flow_run": self._flow_run})
        self.save_invocation()
        self._create_record()

    def confirm(self) -> None:
        """Record a run that has a job or a result, which this command may only have found."""
        self.save_invocation()
        if "trained_as" in self._record:
            self._create_record()
        if chain := self._context.chain:
            save_stages(self.run, chain.spec.name, self._context.stage_links(self.run))
        if self._adoption:
            events.note(self._adoption)
            self._adoption = None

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
            staged=self.staged,
            pins=earlier | context.pins,
            from_lock=context.lock is not None,
        ).to_json()
        context.remember_store()
        if saved and not context.run:
            self._explain_reuse(saved)
        if saved is None or saved.to_json() != invocation:
            write_record(self._store, self.run.paths.request, invocation)

    @property
    def _is_chosen(self) -> bool:
        """Whether the run was named or started with `--fresh`, so that no other stands for it."""
        context = self._context
        return bool(context.options.fresh or self._generation or context.run or context.lock)

    def _create_record(self) -> None:
        made = {"key": self._key, "created_at": time.time(), "tunelock": __version__}
        create_record(
            self._store, self.run.paths.record, {**self._record, **made, "home": home_id()}
        )

    def _adopt(self, same: Run | None) -> None:
        """Continue a run with the same training. One of another name lends only its attempts."""
        if same is None:
            return
        spec, theirs = self._context.spec, same.record["inputs"].get("train", {})
        if process_count(spec, self.staged) != theirs.get("processes", 1):
            self.staged = replace(self.staged, auto_processes=1)
            self._record["inputs"] = run_inputs(spec, self.staged)
            self._key = digest_value(self._record["inputs"])
            self._adoption = (
                f"{same.id} keeps its one process. For a new run on all GPUs, write "
                "'train.processes: auto'."
            )
        if same.name == spec.name:
            self.run = same
        else:
            self.run, self._record["trained_as"] = self._run(0), same.trained_as
            self._adoption = (
                f"{same.id} has the same inputs, so its training is used. To train again, add "
                "--fresh."
            )

    def _explain_reuse(self, saved: Invocation) -> None:
        """Say why an edit to a run's logging has no effect, which may surprise."""
        before, now = saved.spec.get("train") or {}, self._context.spec.train
        edits = changed_fields("train.env", before.get("env", {}), now.env)
        edits += changed_fields("train.args", before.get("args", {}), now.args)
        if edits and self.run.training.count():
            names = ", ".join(edit.partition(": ")[0] for edit in edits)
            events.note(
                f"A change to {names} cannot change the weights, so {self.run.id} is not trained "
                "again. To have it logged anew, add --fresh."
            )

    def _with_kept_budget(self) -> Context:
        """Return the context with the run's stored budget, if this command gives none.

        Leaving out `--budget` must not lift a cap. A sweep stores the budget of its runs itself.
        """
        context = self._context
        if context.states_budget:
            return context
        # A new stage goes on with the budget of the stage before, and a new name with the old's.
        before = ((context.chain and context.chain.earlier) or ())[-1:]
        runs = self.run, *before, Run(self._store, self.trained_as)
        run = next((run for run in runs if run.find_record()), self.run)
        saved = run.find_invocation()
        budget = saved.spec.get("budget") if saved else None
        if not budget or run.store.read(run.paths.sweep) is not None:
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
        accepted = accepted_keys(self._context.spec, self._record["inputs"])
        if not theirs.pop("resume_from", None) or training_key(theirs) not in accepted:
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
        rows = previous.staged().rows, self.staged.rows
        self.changes = with_row_counts(self._store, differences, *rows)
        if self.changes:
            events.note("\n  ".join([f"Changed since {previous.id}:", *self.changes]))
        if differ_only_in_stray_files(self._store, previous.record, self._record):
            events.warn(
                "If those files are no inputs of the training, list them in .tunelockignore."
            )
        if self.staged.resume or self._context.options.fresh:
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
