"""The real pipeline with real jobs, without Prefect, which adds over a CPU second to each run.

Call the functions here, or mark a test or a module `without_prefect` to have `tunelock.run` and
`tunelock.submit` skip the flow. `with_prefect` exempts one test of such a module.
"""

from contextlib import suppress
from dataclasses import replace

import pytest

from tunelock.pipeline.advance import advance, run_stages
from tunelock.pipeline.evaluating import standalone
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.prepare import stage_in_order
from tunelock.pipeline.reporter import Reporter
from tunelock.runs.options import Options, format_overrides
from tunelock.runs.report import RunFailed


def pytest_configure(config):
    config.addinivalue_line("markers", "without_prefect: `tunelock.run` calls the steps directly")
    config.addinivalue_line("markers", "with_prefect: keeps the flow in a `without_prefect` module")


@pytest.fixture(autouse=True)
def _skip_the_flow(request):
    marker = request.node.get_closest_marker
    with pytest.MonkeyPatch.context() as patch:
        if marker("without_prefect") and not marker("with_prefect"):
            # The command is patched first, or its first import would keep the replacement.
            for module in ("tunelock.cli.commands.run", "tunelock.api"):
                patch.setattr(f"{module}.run_flow", lambda context: run_stages(context, advance))
        yield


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
