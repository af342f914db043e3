"""The steps of the training itself: submit, wait and download."""

from functools import partial

from tunelock.errors import DamagedError, OverBudgetError
from tunelock.job.retry import retry_transient
from tunelock.pipeline.download import DownloadStep
from tunelock.pipeline.evaluating.follow_up import with_follow_up
from tunelock.pipeline.export import check_spec_exports
from tunelock.pipeline.job_controller import Submission, controller_for
from tunelock.pipeline.preflight import enforce_checks
from tunelock.pipeline.publish import publishes
from tunelock.pipeline.results import Output, Submitted, Trained, TrainingRun
from tunelock.pipeline.stages import check_later_stages, later_stages
from tunelock.runs import events
from tunelock.runs.attempts import Attempt
from tunelock.runs.catalog import remember_last_run
from tunelock.runs.context import Context
from tunelock.runs.endpoints import used_endpoints
from tunelock.runs.jobs import training_job
from tunelock.runs.registration import Registration
from tunelock.runs.staged import Staged
from tunelock.words import counted


def identify_run(context: Context, staged: Staged) -> TrainingRun:
    """Return the run that these inputs make. This only reads: its first job records it."""
    return retry_transient(lambda: _identify(context, staged), context.retry_seconds, events.note)


def _identify(context: Context, staged: Staged) -> TrainingRun:
    assert not (context.chain and context.chain.earlier is None), "a stage needs its model first"
    registration = Registration(context, staged)
    context, staged = registration.context, registration.staged

    def admit() -> None:
        # Those of a chain are the last stage's, and are checked before the first trains.
        last = context if context.is_last_stage else context.stages[-1]
        if publishes(last):
            from tunelock.publishing.publish import check_destination

            check_destination(last)
        if not context.is_in_sweep:
            check_spec_exports(last)
        enforce_checks(context, staged)
        if not any(any(used_endpoints(each.spec)) for each in (context, *later_stages(context))):
            check_later_stages(context, None)
            registration.register()
            return
        from tunelock.pipeline.endpoint_checks import check_endpoints, endpoints_for

        endpoints = endpoints_for(context, staged, registration.run)
        check_later_stages(context, endpoints)
        check_endpoints(context, staged, endpoints)
        registration.register()
        endpoints.adopt()

    job = training_job(context.spec, staged, registration.run.id)
    controller = controller_for(
        context, training_job(context.spec, staged, registration.trained_as), admit
    )
    controller.complete = partial(with_follow_up, context, staged, job)
    return TrainingRun(registration, staged, job, controller)


def submit_training(training: TrainingRun, replacing: int | None = None) -> Submitted:
    """Start the job, or attach to the one that runs, or find its result."""
    context, registration = training.context, training.registration
    events.started("submit")
    try:
        submission = training.controller.submit(replacing)
    except OverBudgetError:
        # The budget that has refused the job holds for the next command too.
        if training.run.training.count():
            registration.save_invocation()
        raise
    registration.confirm()
    if not (context.options.sweep or context.options.automatic):
        remember_last_run(training.run, context.file)
    submitted = Submitted(submission.state, training, submission)
    submitted.announce(f"{training.run.id}, attempt {submission.number}")
    return submitted


def wait_for_job(submitted: Submitted) -> Trained:
    """Wait for a successful attempt, and replace lost machines on the way."""
    return _wait(submitted.training, submitted.submission)


def download_output(trained: Trained) -> Output:
    """Download the result and verify it. A damaged one is made again from the last checkpoint."""
    training, context = trained.training, trained.training.context
    while attempt := trained.attempt:
        events.started("download")
        step = DownloadStep(context, training.run, attempt.job)
        try:
            result = step.run()
        except DamagedError as error:
            training.controller.attempts.void(attempt.number, str(error).rstrip("."))
            trained = _wait(training, trained.submission)
            continue
        left = tuple(f"{context.store.url}/{path}" for path in result.value["left"])
        reproduced = _compare_with_lock(training, attempt)
        output = Output(result.state, trained, step.folder, left, reproduced)
        output.announce(counted(result.value["files"], "file"))
        return output
    return Output("pending", trained)


def _wait(training: TrainingRun, submission: Submission) -> Trained:
    def replace_lost(number: int) -> Submission:
        replacement = submit_training(training, number).submission
        events.started("wait")
        return replacement

    events.started("wait")
    last, attempt = training.controller.run_to_completion(submission, replace_lost)
    if attempt is None:
        return Trained("pending", training, last, None)
    trained = Trained("cached" if last.state == "cached" else "ran", training, last, attempt)
    trained.announce()
    return trained


def _compare_with_lock(training: TrainingRun, attempt: Attempt) -> bool | None:
    context = training.context
    if training.registration.is_original_run:
        events.note("This store has the lock's run already. Add --fresh to train it again.")
        return None
    return context.lock.compare(context.store, attempt) if context.lock else None
