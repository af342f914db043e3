"""Runs the pipeline's steps without Prefect: for a sweep's runs, and for an unchanged re-run."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from tunelock.pipeline.branches import branch
from tunelock.pipeline.evaluate import evaluate_model
from tunelock.pipeline.export import export_model
from tunelock.pipeline.lookup import lookup
from tunelock.pipeline.prepare import (
    build_image,
    check_inputs,
    check_target,
    prefetch_data,
    require_training,
    stage_source,
)
from tunelock.pipeline.publish import publish_model
from tunelock.pipeline.reporter import Reporter
from tunelock.pipeline.results import TrainingRun
from tunelock.pipeline.stages import first_stage, next_stage
from tunelock.pipeline.train import download_output, identify_run, submit_training, wait_for_job
from tunelock.runs import events
from tunelock.runs.context import Context
from tunelock.runs.report import RunFailed, RunReport
from tunelock.runs.staged import Staged

Outcome = TypeVar("Outcome", RunReport, RunReport | None)


def advance(context: Context, staged: Staged | None = None) -> RunReport:
    """Move a run as far as it can go, and return its report, also after a failure.

    With `wait` off in the options, this never blocks on a job. With `staged`, the project's files
    are not read again.
    """
    reporter = Reporter(context)
    with suppress(RunFailed), reporter:
        if staged := staged or prepare(context, reporter):
            _train(reporter.track(identify_run(context, staged)), reporter)
    return reporter.report


def run_stages(context: Context, run: Callable[[Context], Outcome]) -> Outcome:
    """Call `run` for each stage until one has not passed, and return the last report."""
    stage = first_stage(context)
    while True:
        if chain := stage.chain:
            place = f"{len(chain.earlier or ()) + 1} of {len(chain.stages)}"
            events.note(f"Stage {place}: {stage.stage_name}")
        stage = _past_until(stage)
        report = run(stage)
        if report is None or stage.options.until or not (following := next_stage(stage, report)):
            return report
        stage = following


def report_if_finished(context: Context) -> RunReport | None:
    """Return the report if no step has work to do, or if a mistake in the input stops them all."""
    heard: list[events.Event] = []
    with events.listening(heard.append, alone=True):
        report = run_stages(context, _report_if_finished)
    for event in heard if report else ():
        events.emit(event)
    return report


def _past_until(stage: Context) -> Context:
    """Take `--until` off a finished stage, so that it stops the first one with work to do."""
    if stage.is_last_stage or stage.options.until is None:
        return stage
    whole = replace(stage, options=replace(stage.options, until=None))
    with events.listening(lambda _: None, alone=True):
        return whole if _report_if_finished(whole) else stage


def _report_if_finished(context: Context) -> RunReport | None:
    # An outage is for the flow to wait out, where it can be seen.
    context = replace(context, retry_seconds=0)
    reporter = Reporter(context)
    with suppress(RunFailed), reporter:
        staged = prepare(context, reporter, cached_only=True)
        until = context.options.until
        if staged is None and (until is None or reporter.report.steps[until] == "pending"):
            return None
        if staged:
            training = identify_run(context, staged)
            if not lookup(training, asks_platform=False).is_finished:
                return None
            _train(reporter.track(training), reporter)
    return None if reporter.report.status in ("failed", "unreachable") else reporter.report


def prepare(context: Context, reporter: Reporter, *, cached_only: bool = False) -> Staged | None:
    """Return the staged inputs, or None if the command stops before it has them all."""
    require_training(context)
    target = check_target(context, cached_only=cached_only)
    with branch(stage_source, target) as source, branch(prefetch_data, target) as data:
        image = build_image(target)
        if reporter.stops_after(image) or reporter.stops_after(source()):
            return None
        inputs = check_inputs(image, source(), data())
    return None if reporter.stops_after(inputs) else inputs.staged


def _train(training: TrainingRun, reporter: Reporter) -> None:
    submitted = submit_training(training)
    if reporter.stops_after(submitted):
        return
    trained = wait_for_job(submitted)
    if reporter.stops_after(trained):
        return
    output = download_output(trained)
    if reporter.stops_after(output):
        return
    if reporter.stops_after(evaluate_model(output)):
        return
    if reporter.is_ready_to_export():
        reporter.add(export_model(output))
    if reporter.is_ready_to_publish():
        reporter.report.published = publish_model(training)
