"""`tunelock eval`: the pipeline without its training.

It is a run of its own, named `<name>-eval-<key>`, so that it can be shown, followed, cancelled and
compared, and so that the training's own verdict stays as it is.
"""

import re
import time
from dataclasses import replace
from pathlib import Path

from tunelock import __version__
from tunelock.errors import InputError
from tunelock.hashing import digest_value
from tunelock.home import home_id
from tunelock.job.retry import retry_transient
from tunelock.pipeline.evaluate import evaluate_step
from tunelock.pipeline.evaluating import models
from tunelock.pipeline.evaluating.generated import Candidate
from tunelock.pipeline.evaluating.step import EvaluateStep
from tunelock.pipeline.evaluating.suites import SuitesStep
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.resolve_run import resolve_run
from tunelock.pipeline.results import Data, Evaluation, IdentifiedRun, Image
from tunelock.runs import events
from tunelock.runs.catalog import NoSuchRunError, all_runs, find_run
from tunelock.runs.context import Context
from tunelock.runs.jobs import training_job
from tunelock.runs.named_runs import find_model_run
from tunelock.runs.options import Options, format_overrides, to_json
from tunelock.runs.references import identity
from tunelock.runs.run import KEY_LENGTH, Invocation, Run, evaluation_name
from tunelock.runs.staged import Staged, StagedModel
from tunelock.spec.publishing import LOCK
from tunelock.store.records import Record, create_record, write_record

_SPEC_SUFFIXES = (".yaml", ".yml", ".json")
_ROWS_KEYS = ("evaluate.data", "evaluate.benchmark")


def format_eval_flags(data: str | None, metric: str | None, baseline: str | None) -> list[str]:
    """Return the flags of `eval` as overrides, in the form that `--set` takes."""
    file, colon, function = (metric or "").rpartition(":")
    given = {
        "evaluate.data": data and _absolute(data),
        "evaluate.metric": f"{_absolute(file)}:{function}" if colon else metric,
        "evaluate.baseline": format_model(baseline)
        if baseline and baseline != "base"
        else baseline,
    }
    return format_overrides({key: value for key, value in given.items() if value})


def format_model(text: str) -> str:
    """Return a model as a spec names it. Only a run's whole id may leave out `run:`."""
    if any(run.id == text for run in (all_runs(text) if "/" not in text else ())):
        return f"run:{text}"
    return _absolute(text)


def _absolute(text: str) -> str:
    """Return an existing path as an absolute one: a flag's path is relative to the caller."""
    return str(Path(text).resolve()) if Path(text).exists() else text


def load_evaluation_context(subject: str, options: Options) -> Context:
    """Return the context for evaluating a spec, a run or a model, on `options.target`."""
    path = Path(subject).expanduser()
    is_spec = subject.startswith("{") or path.suffix in _SPEC_SUFFIXES
    if is_spec or path.is_file() or (path / "spec.yaml").is_file():
        return load_context(subject, options)
    has_rows = any(override.startswith(_ROWS_KEYS) for override in options.overrides)
    try:
        if "/" not in subject and not path.is_dir():
            find = find_model_run if subject.startswith("run:") else find_run
            run = resolve_run(subject.removeprefix("run:"), find)
            target = format_overrides(
                {"evaluate.target": options.target} if options.target else None
            )
            return load_context(
                run.id, replace(options, target=None, overrides=[*options.overrides, *target])
            )
    except NoSuchRunError:
        if not has_rows:
            raise
    if not has_rows:
        raise InputError(f"'{subject}' is taken for a model, and needs rows.", "Add --data FILE.")
    spec = {"name": name_for_model(subject), "model": subject}
    settings = _as_published(path / LOCK) if (path / LOCK).is_file() else {}
    return load_context(to_json(spec | ({"evaluate": settings} if settings else {})), options)


def name_for_model(model: str) -> str:
    """Return the name of the runs of a model that has no spec."""
    last = Path(model).name.partition("@")[0]
    return re.sub(r"[^\w.-]+", "-", last, flags=re.ASCII).lstrip("._-")[:64] or "model"


def _as_published(lock: Path) -> Record:
    """Return a published model's system prompt and generation settings, from its lock."""
    from tunelock.publishing.lock import parse_lock

    spec = parse_lock(lock.read_bytes(), str(lock)).spec
    given = {"system": (spec.get("data") or {}).get("system"), **(spec.get("evaluate") or {})}
    return {key: given[key] for key in ("system", "max_new_tokens", "stop") if given.get(key)}


class EvaluationRun(IdentifiedRun):
    """A run that only evaluates."""

    def __init__(self, context: Context, run: Run, staged: Staged, candidate: Candidate) -> None:
        super().__init__(context, run, staged, training_job(context.spec, staged, run.id))
        self.candidate = candidate


def with_subject(context: Context, model: str | None, checkpoint: int | None) -> Context:
    """Return a context that names the evaluated model, with a run's name replaced by its id."""
    if checkpoint is not None and (model or not context.run):
        raise InputError("--checkpoint is a step of a run.", "Name the run, and no other model.")
    evaluated = model or (None if context.run else context.spec.model)
    if evaluated and evaluated.startswith("run:"):
        evaluated = f"run:{resolve_run(evaluated.removeprefix('run:'), find_model_run).id}"
    earlier = context.run.record.get("subject", {}).get("name") if context.run else None
    return replace(context, options=replace(context.options, evaluated_model=evaluated or earlier))


def has_training_inputs(context: Context) -> bool:
    """Return whether the spec has source or data to stage, beside its model and held-out rows."""
    return bool(context.run or context.spec.data or context.spec.train.method == "script")


def prefetch_evaluation_data(context: Context, image: Image) -> Data:
    """Stage the held-out rows and the model of a spec that trains nothing."""
    events.started("data")
    staged = Staged(image=image.staged.image)
    suites = SuitesStep(context, staged).run()
    base = models.stage_model(context, models.locate_model(context, str(context.spec.model)))
    for warning in suites.value.get("warnings", []):
        events.warn(warning)
    staged = replace(staged, evaluation=suites.value, model=StagedModel(reference=base))
    data = Data(suites.state, staged)
    data.announce()
    return data


def register_evaluation(
    context: Context, staged: Staged, model: str | None, checkpoint: int | None
) -> EvaluationRun:
    """Find the model that is evaluated, and record the evaluation as a run."""
    if not staged.evaluation.get("suites"):
        raise InputError(
            "There are no held-out rows to evaluate on.",
            "Name them under 'evaluate.data', or with `tunelock eval --data FILE`.",
        )

    def register() -> EvaluationRun:
        subject = _subject(context, staged, model and context.options.evaluated_model, checkpoint)
        run = _register(context, staged, subject)
        if staged.rows.teacher:
            from tunelock.pipeline.endpoint_calls import Endpoints

            Endpoints(context, run.id, staged.rows.teacher["ledger"]).adopt()
        events.note(f"Evaluating {subject['name']}.")
        return EvaluationRun(context, run, staged, Candidate(**subject["candidate"]))

    return retry_transient(register, context.retry_seconds, events.note)


def evaluate_subject(run: EvaluationRun) -> Evaluation:
    """Evaluate a model that this command has not trained."""
    events.started("evaluate")
    return evaluate_step(
        EvaluateStep(run.context, run.staged.evaluation, run.job, lambda: run.candidate)
    )


def _subject(context: Context, staged: Staged, name: str | None, checkpoint: int | None) -> Record:
    """Return the `candidate`, the `name` by which people know it, and any `run` behind it."""
    run = context.run
    base = staged.model.reference or None
    if name and name.startswith("run:"):
        run = resolve_run(name.removeprefix("run:"))
    if name:
        model = models.stage_model(context, models.locate_model(context, name))
        tuned_from = run.record["inputs"].get("model") if run is not context.run and run else None
        is_tuned = identity(base or {}) in (tuned_from, identity(model.get("base", model)))
        trained_as = {"run": run.id} if run and run is not context.run else {}
        return _subject_record(name, model, base, is_tuned) | trained_as
    if run is None:
        if base is None:
            raise InputError("The spec has no 'model'.", "Name a run, or add --model.")
        # An adapter is compared with its base. A whole model has none, and stands alone.
        return _subject_record(str(context.spec.model), base, base.get("base"))
    if not run.trains:
        return dict(run.record["subject"])
    if checkpoint is not None:
        shown = f"{run.id} at step {checkpoint}"
        saved = models.checkpoint_of(run, checkpoint)
        return _subject_record(shown, saved, base) | {"run": run.id, "checkpoint": checkpoint}
    trained = models.finished_attempt(
        run, ", or evaluate one of its checkpoints with --checkpoint STEP"
    )
    model = models.output_of(run.store, trained)
    return _subject_record(run.id, model, base, metrics=trained.result.metrics) | {"run": run.id}


def _register(context: Context, staged: Staged, subject: Record) -> Run:
    candidate = subject["candidate"]
    settings = context.spec.evaluate.model_dump(
        mode="json", exclude_defaults=True, exclude={"batch_size", "engine", "target"}
    )
    rows = {name: suite.get("rows") for name, suite in staged.evaluation["suites"].items()}
    inputs = {"method": "evaluate", "model": identity(candidate["model"]), "evaluate": settings}
    key = digest_value([inputs, rows, identity(candidate["base"] or {})])
    run = Run(context.store, f"{evaluation_name(context.spec.name)}-{key[:KEY_LENGTH]}")
    context.remember_store()
    spec = context.spec.model_dump(mode="json", exclude_unset=True)
    invocation = Invocation(spec, context.folder, staged, context.pins)
    write_record(run.store, run.paths.request, invocation.to_json())
    made = {"key": key, "created_at": time.time(), "tunelock": __version__}
    record = {"inputs": inputs, "source": {}, "subject": subject, "home": home_id(), **made}
    create_record(run.store, run.paths.record, record)
    return run


def _subject_record(
    name: str,
    model: Record,
    base: Record | None,
    is_tuned: bool = True,
    metrics: Record | None = None,
) -> Record:
    candidate = Candidate(model, base, is_tuned, metrics or {})
    return {"name": name, "candidate": vars(candidate)}
