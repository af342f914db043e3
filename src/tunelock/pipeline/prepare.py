"""The steps before a job is paid for. Image, source and data do not depend on each other."""

from dataclasses import replace

from tunelock.errors import InputError
from tunelock.pipeline.evaluating.suites import SuitesStep
from tunelock.pipeline.results import CheckedTarget, Data, Image, Prefetched, Source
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


def check_target(context: Context, *, cached_only: bool = False) -> CheckedTarget:
    """Check that the target can run the spec, and make its store."""
    if context.options.skip_checks:
        # Imported late, so that a run with nothing to do loads no check.
        from tunelock.checks.preflight import require_known

        require_known(context.options.skip_checks)
    if context.run:
        stored = context.run.invocation().staged
        return CheckedTarget("cached", context, stored=stored, cached_only=cached_only)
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
    published = context.lock.stage(context) if context.lock else None
    return CheckedTarget("ran", context, processes, published, cached_only)


def build_image(target: CheckedTarget) -> Image:
    """Resolve or build the job's image, and read its requirements."""
    events.started("image")
    context = target.context
    if context.run and target.stored:
        image = Image(_reused(target.stored.image), target.stored)
        image.announce()
        return image
    built = _value(ImageStep(context), target)
    staged = Staged(
        image=StagedImage.from_json(built.value),
        nodes=context.backend.nodes,
        auto_processes=target.processes,
    )
    image = Image(built.state, staged)
    image.announce(staged.image.image or "")
    return image


def stage_source(target: CheckedTarget) -> Source:
    """Bundle the user's code, and put it in the store."""
    events.started("source")
    context = target.context
    if stored := target.stored:
        source = Source(_reused(stored.source), stored, _listing(context, stored.source, {}))
        source.announce()
        return source
    step = SourceStep(context)
    result, bundle = _value(step, target), step.bundle
    for text in bundle.notes:
        events.warn(text)
    staged = staged_source(result.value, bundle)
    source = Source(result.state, Staged(source=staged), _listing(context, staged, bundle.left_out))
    source.announce(counted(len(bundle.files), "file") if bundle.files else "")
    return source


def prefetch_data(target: CheckedTarget) -> Prefetched:
    """Put the rows, the inputs and the model in the store."""
    events.started("data")
    context = target.context
    if stored := target.stored:
        return Prefetched(_reused(stored.rows or stored.inputs or stored.model), target, stored)
    steps = [rows_step(context), InputsStep(context), ModelStep(context)]
    if context.spec.data and context.spec.data.teacher and not target.cached_only:
        # A mistake in the inputs or the model is found before the teacher is paid.
        results = {step: step.run() for step in reversed(steps)}
    else:
        results = {step: _value(step, target) for step in steps}
    rows, inputs, model = parts = [results[step] for step in steps]
    if PENDING in parts:
        return Prefetched("pending", target, Staged())
    staged = Staged(
        rows=StagedRows.from_json(rows.value),
        inputs=StagedInputs.from_json(inputs.value),
        model=StagedModel.from_json(model.value),
    )
    states: list[StepState] = [part.state for part in parts if part.value]
    return Prefetched(states[0] if states else "skipped", target, staged)


def check_inputs(image: Image, source: Source, data: Prefetched) -> Data:
    """Join the three, and stage what needs them all: token counts, a checkpoint and the suites."""
    target, context = data.target, data.target.context
    if data.state == "pending":
        return Data("pending", data.staged)
    staged = replace(data.staged, source=source.staged.source).in_environment_of(image.staged)
    detail = ""
    if not target.stored:
        if (checked := _with_lengths_and_checkpoint(target, staged)) is None:
            return Data("pending", staged)
        staged, rows = checked, checked.rows.counts
        detail = f"{', '.join(f'{n:,} {role}' for role, n in rows.items())} rows" if rows else ""
    elif not context.run:
        staged = with_local_files(context, staged)
    suites = _value(SuitesStep(context, staged), target)
    if suites is PENDING:
        return Data("pending", staged)
    for warning in suites.value.get("warnings", []):
        events.warn(warning)
    result = Data(data.state, replace(staged, evaluation=suites.value))
    result.announce(detail)
    return result


def stage_in_order(context: Context) -> Staged:
    """Run all the preparing steps, one after another."""
    target = check_target(context)
    return check_inputs(build_image(target), stage_source(target), prefetch_data(target)).staged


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


def _with_lengths_and_checkpoint(target: CheckedTarget, staged: Staged) -> Staged | None:
    """Count the rows' tokens, and find the checkpoint to resume. Return None if one is pending."""
    context = target.context
    lengths = _value(LengthsStep(context, staged), target)
    if lengths is PENDING:
        return None
    for text in (*staged.rows.profile.get("warnings", []), *lengths.value.get("warnings", [])):
        events.warn(text)
    staged = with_local_files(context, with_repairs(staged, lengths.value))
    resume = _value(ResumeStep(context, run_inputs(context.spec, staged)), target)
    if resume is PENDING:
        return None
    return replace(staged, resume=StagedCheckpoint.from_json(resume.value))


def _value(step: Step, target: CheckedTarget) -> StepValue:
    return step.cached() if target.cached_only else step.run()


def _reused(value: object) -> StepState:
    return "cached" if value else "skipped"
