"""Finds the model that `ask` or `predict` names, and has it answer prompts on a target."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tunelock import __version__
from tunelock.errors import InputError
from tunelock.hashing import digest_value
from tunelock.home import home_id
from tunelock.pipeline.evaluating import generation, models
from tunelock.pipeline.evaluating.answers import AnswerCache
from tunelock.pipeline.evaluating.standalone import format_model, name_for_model
from tunelock.pipeline.evaluating.target import EvalTarget
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.prepare import build_image, check_target
from tunelock.pipeline.resolve_run import resolve_run
from tunelock.publishing.lock import parse_lock
from tunelock.runs import events
from tunelock.runs.context import Context
from tunelock.runs.jobs import training_job
from tunelock.runs.options import Options, format_budget
from tunelock.runs.references import identity
from tunelock.runs.run import KEY_LENGTH, Invocation, Run
from tunelock.runs.scratch import scratch_folder, staging_file_lock
from tunelock.runs.staged import Staged, StagedModel
from tunelock.spec.publishing import LOCK
from tunelock.staging.model import small_files
from tunelock.store.records import Record, create_record, write_record
from tunelock.store.s3 import using_profile


@dataclass(frozen=True)
class PromptedModel:
    """A model with the settings that it was trained under, and the target that runs it."""

    context: Context
    run: Run
    """The run that its jobs belong to, for `logs`, `cancel` and the budget."""
    target: EvalTarget
    model: Record
    base: Record | None
    """The model that it was tuned from, if that is known."""
    spec: Record
    """The spec that trained it, as its run or its lock has it. Empty for any other model."""

    def setting(self, section: str, *keys: str) -> Record:
        """Return those of these keys that a section of its spec sets."""
        given = self.spec.get(section) or {}
        return {key: given[key] for key in keys if given.get(key)}

    def answer(
        self, prompts: Iterable[Record], options: Record, *, with_base: bool = False
    ) -> list[list[Record]]:
        """Return the model's answers and then, if asked for, the base's. Both are cached."""
        context, run, on = self.context, self.run, self.target
        asked = {"tuned": self.model, **({"base": self.base} if with_base and self.base else {})}
        job = training_job(context.spec, run.invocation().staged, run.id)
        if tools := job.config.get("tools"):
            rounds = job.config["args"].get("max_tool_calling_iterations")
            options = {**options, "tools": tools, "tool_rounds": rounds, "code": job.source}
        elif self.setting("train", "tools"):
            # Its files may be a stranger's, and so none of their code is run.
            events.warn("The model was trained with tools, and gets them only as its run.")
        with using_profile(context.backend.aws_profile), scratch_folder() as folder:
            file = generation.write_prompts(prompts, folder)
            requests = [
                generation.generation_request(
                    name, model, self.model, file, options, on.context, run.store
                )
                for name, model in asked.items()
            ]
            job_for = partial(generation.generation_job, context, job)
            given = AnswerCache(context, on, run.id).obtain(requests, job_for)
        assert given is not None, "this command waits"
        return [given[request.key] for request in requests]


def find_prompted_model(
    reference: str, target: str, checkpoint: int | None = None, budget: float | None = None
) -> PromptedModel:
    """Return the model of a run, or the one at a folder, a Hub id or a bucket's URI."""
    path, options = Path(reference).expanduser(), Options(overrides=format_budget(budget))
    run = None
    try:
        if "/" not in reference or path.is_file():
            run = resolve_run(reference.removeprefix("run:"))
    except InputError:
        if not path.is_dir():
            raise
    # A folder's name is also a prefix of the run that an earlier `ask` or `predict` made for it.
    if run and (not path.is_dir() or (run.trains and reference in (run.name, run.id))):
        return _of_run(run, options, target, checkpoint)
    if checkpoint is not None:
        raise InputError("--checkpoint is a step of a run.", "Name the run, and not its model.")
    spec = {"name": name_for_model(reference), "model": format_model(reference), "target": target}
    # A spec that trains nothing must name rows to evaluate. These are never read.
    context = load_context({**spec, "evaluate": {"data": os.devnull}}, options)
    with using_profile(context.backend.aws_profile), staging_file_lock():
        return _of_model(context)


def _of_run(run: Run, options: Options, target: str, checkpoint: int | None) -> PromptedModel:
    context, stored = load_context(run.id, options), run.invocation()
    if not (run.trains and stored.staged.model):
        raise InputError(f"{run.id} has tuned no 'model', so there is nothing to ask.")
    if checkpoint is None:
        instead = ", or ask one of its checkpoints with --checkpoint STEP"
        model = models.output_of(run.store, models.finished_attempt(run, instead))
    else:
        model = models.checkpoint_of(run, checkpoint)
    on = EvalTarget(context, target, is_bare=target == "local" != context.spec.target)
    return PromptedModel(context, run, on, model, stored.staged.model.reference, stored.spec)


def _of_model(context: Context) -> PromptedModel:
    model = models.stage_model(context, models.locate_model(context, str(context.spec.model)))
    base, spec = model.get("base"), {}
    if (file := small_files(context.store, model) / LOCK).is_file():
        lock = parse_lock(file.read_bytes(), f"{context.spec.model}/{LOCK}")
        spec, started_from = lock.spec, lock.inputs.get("model", {})
        if base is None and "hub" in started_from:
            base = {**started_from, "name": started_from["hub"]}
    image = build_image(check_target(context)).staged.image
    staged = Staged(image=image, model=StagedModel(reference=model))
    run = _register(context, staged)
    return PromptedModel(context, run, EvalTarget(context, None), model, base, spec)


def _register(context: Context, staged: Staged) -> Run:
    """Record a run that trains nothing and has no suites, so that its jobs can be found."""
    inputs = {"method": "evaluate", "model": identity(staged.model.reference)}
    key = digest_value(inputs)
    run = Run(context.store, f"{context.spec.name[:56]}-answers-{key[:KEY_LENGTH]}")
    context.remember_store()
    spec = context.spec.model_dump(mode="json", exclude_unset=True)
    invocation = Invocation(spec, context.folder, staged, context.pins)
    write_record(run.store, run.paths.request, invocation.to_json())
    # With a report, `reconcile` awaits no verdict.
    write_record(run.store, run.paths.report, {"status": "succeeded", "attempts": 0})
    made = {"key": key, "created_at": time.time(), "tunelock": __version__, "home": home_id()}
    subject = {"name": context.spec.model}
    create_record(
        run.store, run.paths.record, {"inputs": inputs, "source": {}, "subject": subject, **made}
    )
    return run
