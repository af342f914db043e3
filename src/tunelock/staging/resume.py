"""The step for `--resume-from`, which chooses another run's checkpoint and makes it reachable."""

from tunelock.errors import InputError
from tunelock.hashing import digest_value
from tunelock.job.artifacts.checkpoints import newest_of_each_series, series
from tunelock.job.artifacts.snapshots import Snapshot, list_snapshots
from tunelock.runs.catalog import find_run
from tunelock.runs.context import Context
from tunelock.runs.references import copy_tree
from tunelock.runs.run import Run, newest_checkpoint
from tunelock.runs.same_training import similar_runs, without
from tunelock.runs.staged import StagedCheckpoint
from tunelock.staging.step import Step, StepValue
from tunelock.store import paths
from tunelock.store.records import Record
from tunelock.store.trees import is_stored


def _companions(run: Run, checkpoint: Snapshot) -> list[Snapshot]:
    """Return what a script keeps beside its checkpoint, such as DeepSpeed's file `latest`."""
    if run.record["inputs"]["method"] != "script":
        return []
    work = run.training.work
    state, saves = (list_snapshots(run.store, work, kind) for kind in ("state", "checkpoint"))
    newest = {series(save.place): save for save in newest_of_each_series(saves)}
    del newest[series(checkpoint.place)]
    return [*{item.place: item for item in state}.values(), *newest.values()]


class ResumeStep(Step):
    """Gives a `StagedCheckpoint`.

    The stored result pins the choice: for a second command, the name's newest run is the new one.
    """

    name = "resume"

    def __init__(self, context: Context, run_inputs: Record) -> None:
        super().__init__(context)
        self._run_inputs = run_inputs

    def inputs(self) -> object:
        reference = self.context.options.resume_from
        return reference and [reference, self.spec.name, self._run_inputs]

    def compute(self) -> Record:
        assert self.context.options.resume_from is not None
        if earlier := self._earlier_choice():
            return earlier
        run = find_run(self.context.options.resume_from)
        theirs = run.record["inputs"]
        for name in ("method", "model"):
            if theirs.get(name) != self._run_inputs.get(name):
                raise InputError(
                    f"--resume-from: {run.id} has another {name}, so its checkpoint does not fit.",
                    f"To build on a finished model, use 'model: run:{run.id}'.",
                )
        checkpoint = newest_checkpoint(run)
        if checkpoint is None:
            ended = run.training.latest()
            remedy = "Run without it."
            if ended and ended.state == "succeeded":
                remedy = f"`gc` deletes a finished run's. To train on, use 'model: run:{run.id}'."
            raise InputError(f"--resume-from: {run.id} has no whole checkpoint.", remedy)
        parts = [*checkpoint.parts, *_companions(run, checkpoint)]
        digests = [part.manifest.digest for part in parts]
        trees = [
            copy_tree(run.store, part.prefix, self.store, paths.tree(f"resume-{digest}"))
            for part, digest in zip(parts, digests, strict=True)
        ]
        digest, name = digest_value(sorted(digests)), checkpoint.place[1]
        return StagedCheckpoint(
            trees=trees,
            digest=digest,
            run=run.id,
            checkpoint=name,
            tracker_run=run.staged().resume.tracker_run or run.trained_as,
        ).to_json()

    def _earlier_choice(self) -> Record | None:
        """Return the choice that was made before an edit to the spec's logging or its name."""
        reference = self.context.options.resume_from
        for run in similar_runs(self.store, self.spec, self._run_inputs, ("resume_from",))[::-1]:
            inputs = [reference, run.name, without(run.record["inputs"], "resume_from")]
            if found := self.stored_result(self.key_of(inputs)):
                return found
        return None

    def cached(self) -> StepValue:
        return self._for_this_command(super().cached())

    def run(self) -> StepValue:
        return self._for_this_command(super().run())

    def _for_this_command(self, found: StepValue) -> StepValue:
        """Drop the tracker run for runs that train side by side, which would mix their curves."""
        options = self.context.options
        if found.value and (options.alongside or options.sweep):
            return StepValue(found.state, {**found.value, "tracker_run": None})
        return found

    def is_valid(self, value: Record) -> bool:
        return all(is_stored(self.store, tree) for tree in value["trees"])
