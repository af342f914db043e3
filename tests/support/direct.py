"""The real pipeline with real jobs, spared the seconds that Prefect adds to each run."""

from contextlib import suppress
from dataclasses import replace

from tunelock.pipeline.advance import advance, run_stages
from tunelock.pipeline.evaluating import standalone
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.prepare import stage_in_order
from tunelock.pipeline.reporter import Reporter
from tunelock.runs.options import Options, format_overrides
from tunelock.runs.report import RunFailed


def run_directly(spec, overrides=None, **options):
    context = load_context(spec, Options(overrides=format_overrides(overrides), **options))
    return run_stages(context, lambda stage: advance(replace(stage, retry_seconds=0)))


def stage_directly(context):
    return stage_in_order(context)


def evaluate_directly(context, model=None, checkpoint=None):
    context = standalone.with_subject(replace(context, retry_seconds=0), model, checkpoint)
    reporter = Reporter(context)
    with suppress(RunFailed), reporter:
        run = standalone.register_evaluation(context, stage_directly(context), model, checkpoint)
        reporter.add(standalone.evaluate_subject(reporter.track(run)))
    return reporter.report
