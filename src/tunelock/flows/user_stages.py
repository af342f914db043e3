"""`stages`: tunelock's tasks inside a user's own flow."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

from tunelock.evaluation.verdict import Verdict
from tunelock.flows.flow_context import flow_context
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.prepare import require_training
from tunelock.pipeline.reporter import Reporter
from tunelock.pipeline.results import Data, Output, Submitted
from tunelock.pipeline.stages import first_stage, next_stage
from tunelock.pipeline.train import identify_run
from tunelock.runs.context import Context
from tunelock.runs.options import Options, SpecLike, format_overrides
from tunelock.runs.report import RunFailed, RunReport
from tunelock.runs.staged import Staged
from tunelock.spec.loading import Overrides
from tunelock.tasks import training as tasks


class Stages:
    """The `train` flow in four calls. Each call first runs any earlier one that was skipped."""

    report: RunReport
    """The run's report, which each call fills in further."""

    def __init__(self, context: Context, reporter: Reporter) -> None:
        self.report = reporter.report
        self._context = context
        self._reporter = reporter
        self._data: Data | None = None
        self._submitted: Submitted | None = None
        self._output: Output | None = None

    def prepare(self) -> SimpleNamespace:
        """Stage the image, the source and the data. Return each result as JSON, such as `rows`."""
        return SimpleNamespace(**self._staged().to_json())

    def _staged(self) -> Staged:
        if self._data is None:
            require_training(self._context)
            self._data = tasks.prepare_inputs(self._context)
        return self._data.staged

    def submit(self) -> str:
        """Make sure that the run has a job or a result, and return its id."""
        if self._submitted is None:
            training = self._reporter.track(identify_run(self._context, self._staged()))
            self._submitted = tasks.submit_training(training, wait_for=[self._data])
            self._reporter.add(self._submitted)
        return self._submitted.training.run.id

    def wait(self) -> str:
        """Wait for the training, download its output, and return the folder."""
        self.submit()
        if self._output is None and self._submitted:
            trained = tasks.wait_for_job(self._submitted)
            self._reporter.add(trained)
            self._output = tasks.download_output(trained)
            self._reporter.add(self._output)
        return str(self.report.output_dir)

    def evaluate(self) -> Verdict | None:
        """Return the verdict, or None if there is nothing to evaluate. Export and publish too."""
        self.wait()
        assert self._output is not None
        evaluation = tasks.evaluate_model(self._output)
        self._reporter.add(evaluation)
        if self._reporter.is_ready_to_export():
            self._reporter.add(tasks.export_model(self._output, wait_for=[evaluation]))
        if self._reporter.is_ready_to_publish():
            training = self._output.trained.training
            self.report.published = tasks.publish_model(training, wait_for=[evaluation])
        return evaluation.verdict


@contextmanager
def stages(
    spec: SpecLike,
    *,
    target: str | None = None,
    overrides: Overrides | None = None,
    fresh: bool = False,
) -> Iterator[Stages]:
    """Run tunelock's tasks inside a flow of your own, with your own tasks between them.

    Of a spec with `stages`, all but the last are run first.
    """
    given = first_stage(load_context(spec, Options(target, format_overrides(overrides), fresh)))
    while not given.is_last_stage:
        with flow_context(given, renames=False) as (context, reporter):
            Stages(context, reporter).evaluate()
        if (following := next_stage(given, reporter.report)) is None:
            raise RunFailed(reporter.report)
        given = following
    with flow_context(given, renames=False) as (context, reporter):
        yield Stages(context, reporter)
