"""The three steps before a job is paid for: the image, the source and the data.

With `cached_only`, a step does no work: it returns a pending result unless the store has it.
"""

from dataclasses import replace

from tunelock.errors import InputError
from tunelock.pipeline.evaluating.suites import SuitesStep
from tunelock.pipeline.results import Data, Image, Source
from tunelock.runs import events
from tunelock.runs.context import Context
from tunelock.runs.jobs import auto_processes, draft_job, record_refresh
from tunelock.runs.keys import run_inputs
from tunelock.runs.report import StepState
from tunelock.runs.staged import (
    Staged,
    StagedCheckpoint,
    StagedImage,
    StagedInputs,
    StagedModel,
    StagedRows,
    StagedSource,
)
from tunelock.staging.earlier_source import run_with_whole_packages
from tunelock.staging.image import ImageStep
from tunelock.staging.inputs import InputsStep
from tunelock.staging.lengths import LengthsStep, with_repairs
from tunelock.staging.local_files import fingerprint_local_files
from tunelock.staging.model import ModelStep
from tunelock.staging.resume import ResumeStep
from tunelock.staging.rows import RowsStep
from tunelock.staging.source import SourceStep, fetch_archive, staged_source
from tunelock.staging.step import PENDING, Step, StepValue
from tunelock.store.records import Record
from tunelock.words import counted


def build_image(context: Context, *, cached_only: bool = False) -> Image:
    """Check the target, and resolve the job's image and requirements."""
    if context.options.skip_checks:
        # Imported late, so that a run with nothing to do loads no check.
        from tunelock.checks.preflight import require_known

        require_known(context.options.skip_checks)
    if context.run:
        events.started("image")
        staged = _stored_inputs(context)
        image = Image(_reused(staged.image), staged)
        image.announce()
        return image
    processes = _check_target(context)
    events.started("image")
    built = _value(ImageStep(context), cached_only)
    staged = Staged(
        image=StagedImage.from_json(built.value),
        nodes=context.backend.nodes,
        auto_processes=processes,
    )
    image = Image(built.state, staged)
    image.announce(staged.image.image or "")
    return image


def stage_source(context: Context, *, cached_only: bool = False) -> Source:
    """Bundle the user's code, and put it in the store."""
    events.started("source")
    if stored := _stored_inputs(context) if context.run else _published_inputs(context):
        listing = _listing(context, stored.source, {})
        source = Source(_reused(stored.source), stored, listing, has_data=True)
        source.announce()
        return source
    step = SourceStep(context)
    result, bundle = _value(step, cached_only), step.bundle
    for text in bundle.notes:
        events.warn(text)
    staged = staged_source(result.value, bundle)
    source = Source(result.state, Staged(source=staged), _listing(context, staged, bundle.left_out))
    source.announce(counted(len(bundle.files), "file") if bundle.files else "")
    return source


def prefetch_data(
    context: Context, image: Image, source: Source, *, cached_only: bool = False
) -> Data:
    """Stage the rows, the inputs, the model and the evaluation's own inputs.

    It needs the image and the source, since a resumed checkpoint and a baseline depend on the run.
    """
    events.started("data")
    staged, detail = source.staged.in_environment_of(image.staged), ""
    if source.has_data:
        state = _reused(staged.rows or staged.inputs or staged.model)
        staged = staged if context.run else with_local_files(context, staged)
    else:
        state, staged = _training_inputs(context, staged, cached_only)
        rows = staged.rows.counts
        detail = f"{', '.join(f'{n:,} {role}' for role, n in rows.items())} rows" if rows else ""
    suites = PENDING if state == "pending" else _value(SuitesStep(context, staged), cached_only)
    if suites is PENDING:
        return Data("pending", staged)
    for warning in suites.value.get("warnings", []):
        events.warn(warning)
    data = Data(state, replace(staged, evaluation=suites.value))
    data.announce(detail)
    return data


def rows_step(context: Context) -> RowsStep:
    if not (context.spec.data and context.spec.data.teacher):
        return RowsStep(context)
    # Imported late, so that a spec without endpoints loads none of their code.
    from tunelock.pipeline.teacher import TaughtRowsStep

    return TaughtRowsStep(context)


def require_training(context: Context) -> None:
    """Refuse a spec or a run that can only be evaluated."""
    run, spec = context.run, context.spec
    if run and not run.trains:
        raise InputError(f"{run.id} only evaluates a model.", f"Use `tunelock eval {run.id}`.")
    if spec.data is None and spec.train.method != "script":
        raise InputError("data: is missing.", "Add 'data.train', or use `tunelock eval`.")


def check_processes(context: Context) -> None:
    """Refuse more processes than the target has GPUs."""
    spec, wanted = context.spec, context.spec.train.wanted_processes
    if wanted == "auto" or wanted == 1:
        return
    gpus = context.backend.count_gpus(spec.train.env)
    if gpus and gpus < wanted:
        problem = (
            f"train.processes is {wanted}, and the target '{spec.target}' has "
            f"{counted(gpus, 'GPU')}. Lower it, write 'auto', or choose a larger machine."
        )
        # A script may well share a GPU among its processes.
        if spec.train.method != "script" and not spec.train.args.get("use_cpu"):
            raise InputError(problem)
        events.warn(problem)


def with_local_files(context: Context, staged: Staged) -> Staged:
    """Add the local files that the key covers. A run that 0.1.0 began keeps its own source."""
    if run := run_with_whole_packages(context, staged):
        earlier = replace(staged, source=run.staged().source)
        earlier = replace(earlier, local_files=fingerprint_local_files(context, earlier))
        inputs = run.record["inputs"]
        is_resumed_alike = ("resume_from" in inputs) == bool(context.options.resume_from)
        if is_resumed_alike and run_inputs(context.spec, earlier).keys() <= inputs.keys():
            events.note(
                f"{run.id} was begun before .tunelockignore applied to 'source.packages', and "
                "keeps the files that it had. To train with today's, add --fresh."
            )
            return earlier
    return replace(staged, local_files=fingerprint_local_files(context, staged))


def _listing(context: Context, source: StagedSource, left_out: dict[str, str]) -> Record | None:
    if context.options.until != "source":
        return None
    return {**fetch_archive(context, source), "left_out": left_out}


def _check_target(context: Context) -> int:
    """Check that the target can run the spec, and return what `processes: auto` means there."""
    processes = auto_processes(context)
    train = context.spec.train
    if train.processes == "auto" and "processes" in train.model_fields_set:
        events.note(f"processes: auto means {processes} on this target.")
    check_processes(context)
    context.backend.check(draft_job(context, processes))
    if context.target.store is None:
        context.backend.make_store()
    if context.options.refresh:
        record_refresh(context)
    return processes


def _training_inputs(
    context: Context, staged: Staged, cached_only: bool
) -> tuple[StepState, Staged]:
    steps = [rows_step(context), InputsStep(context), ModelStep(context)]
    if context.spec.data and context.spec.data.teacher and not cached_only:
        # A mistake in the inputs or the model is found before the teacher is paid.
        results = {step: step.run() for step in reversed(steps)}
    else:
        results = {step: _value(step, cached_only) for step in steps}
    parts = [results[step] for step in steps]
    if PENDING in parts:
        return "pending", staged
    rows, inputs, model = (part.value for part in parts)
    staged = replace(
        staged,
        rows=StagedRows.from_json(rows),
        inputs=StagedInputs.from_json(inputs),
        model=StagedModel.from_json(model),
    )
    lengths = _value(LengthsStep(context, staged), cached_only)
    if lengths is PENDING:
        return "pending", staged
    for text in (*staged.rows.profile.get("warnings", []), *lengths.value.get("warnings", [])):
        events.warn(text)
    staged = with_local_files(context, with_repairs(staged, lengths.value))
    resume = _value(ResumeStep(context, run_inputs(context.spec, staged)), cached_only)
    if resume is PENDING:
        return "pending", staged
    states: list[StepState] = [part.state for part in parts if part.value]
    staged = replace(staged, resume=StagedCheckpoint.from_json(resume.value))
    return states[0] if states else "skipped", staged


def _value(step: Step, cached_only: bool) -> StepValue:
    return step.cached() if cached_only else step.run()


def _stored_inputs(context: Context) -> Staged:
    assert context.run is not None
    return context.run.invocation().staged


def _published_inputs(context: Context) -> Staged | None:
    return context.lock.stage(context) if context.lock else None


def _reused(value: object) -> StepState:
    return "cached" if value else "skipped"
