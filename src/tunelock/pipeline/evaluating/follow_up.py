"""Has the training's job generate the evaluation's answers too, and waits for that follow-up."""

from dataclasses import replace

from tunelock.errors import InputError
from tunelock.job.description import Job
from tunelock.job.follow_up import TRAINED, is_trained, peers_folder
from tunelock.pipeline.evaluating.generated import Candidate
from tunelock.pipeline.evaluating.step import EvaluateStep
from tunelock.pipeline.job_controller import JobController, JobEnded
from tunelock.pipeline.job_packages import with_recipe_libraries
from tunelock.runs import events
from tunelock.runs.context import Context
from tunelock.runs.finalize import finalize_job
from tunelock.runs.follow_up import FollowUp
from tunelock.runs.run import Run
from tunelock.runs.secrets import resolve_secrets
from tunelock.runs.staged import Staged
from tunelock.staging.step import PENDING
from tunelock.store.records import write_record


def has_follow_up(context: Context, staged: Staged) -> bool:
    """Return whether a training that starts now would generate the evaluation's answers too."""
    spec = context.spec
    return (
        bool(staged.evaluation.get("suites"))
        # A script's output may be anything, and its job may have no runner.
        and spec.train.method != "script"
        and spec.evaluate.target is None
        # The other nodes would be billed while one generates.
        and staged.nodes == 1
        and context.options.until not in ("wait", "download")
        # Generation uses the GPUs, for which such a job has not queued.
        and not (spec.train.args.get("use_cpu") and context.backend.count_gpus(spec.train.env) != 0)
    )


def with_follow_up(context: Context, staged: Staged, described: Job, job: Job) -> Job:
    """Add the follow-up to a job that is about to be claimed, if it can have one.

    `described` is that job without the packages that its machine lacks.
    """
    try:
        if not has_follow_up(context, staged):
            return job
        base = described.models["model"]
        candidate = Candidate({"digest": TRAINED, "base": base.get("base", base)}, base)
        step = EvaluateStep(context, staged.evaluation, described, lambda: candidate)
        generation = step.describe_generation()
    except InputError:
        # `reconcile` may lack a judge's key. The training goes on, and the evaluation reports it.
        return job
    if generation is None:
        return job
    generation = with_recipe_libraries(generation, context.backend)
    if _requirement_lines(generation) <= _requirement_lines(job):
        generation = replace(generation, requirements=job.requirements)
    inputs = (each["key_inputs"] for each in generation.config["sets"])
    for folder in {peers_folder(each) for each in inputs if not is_trained(each["weights"])}:
        listing = {"work": job.work, "attempt": job.attempt}
        write_record(context.store, f"{folder}/{job.name}.json", listing)
    return replace(job, follow_up=generation.to_json())


def wait_for_follow_up(step: EvaluateStep, *, saw_training: bool) -> bool:
    """Wait for the end of the training's job. Return False if it runs and nobody is to wait.

    Only a cancel is an error, and only for a command that was already under way. After any other
    failure an evaluation job does the rest.
    """
    context, run = step.context, Run(step.store, step.run_id)
    if (follow_up := FollowUp.of(run.training)) is None:
        return True
    attempt = follow_up.inspect(1)
    was_live = attempt.is_live
    if was_live and not (context.options.wait or attempt.is_overdue):
        events.emit(events.JobPolled(follow_up.work))
        return False
    is_due = step.cached() is PENDING and run.evaluations()[-1].work == follow_up.work
    if was_live or is_due:
        controller = JobController(step.store, attempt.backend, attempt.job, resolve_secrets)
        controller.attempts = follow_up
        attempt = controller.wait(1)
    else:
        finalize_job(follow_up, attempt)
    if attempt.state == "succeeded" or not is_due:
        return True
    if attempt.state != "cancelled":
        events.warn(
            f"The training's job has stored its model, but not all answers: "
            f"{attempt.result.reason}. An evaluation job generates the rest."
        )
    elif was_live or saw_training or context.options.automatic:
        raise JobEnded(attempt)
    return True


def _requirement_lines(job: Job) -> set[str]:
    return set(job.requirements["text"].splitlines()) if job.requirements else set()
