"""The `train` flow: the whole pipeline, for the command line, the Prefect UI and Python alike."""

from tunelock.flows.flow_context import flow_context
from tunelock.flows.parameters import OverrideTexts, SpecText, Texts, masked_flow, name_of_spec
from tunelock.flows.staged_training import run_as_subflows
from tunelock.flows.states import to_flow_state
from tunelock.pipeline.branches import branch
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.prepare import require_training
from tunelock.pipeline.results import StepResult
from tunelock.pipeline.train import identify_run
from tunelock.runs.context import Context
from tunelock.runs.options import Options, format_budget
from tunelock.runs.report import RunReport, StepName
from tunelock.tasks.training import (
    build_image,
    check_inputs,
    check_target,
    download_output,
    evaluate_model,
    export_model,
    prefetch_data,
    publish_model,
    stage_source,
    submit_training,
    wait_for_job,
)


@masked_flow(flow_run_name=name_of_spec, persist_result=False)
@to_flow_state
def train(
    spec: SpecText,
    target: str = "",
    overrides: OverrideTexts = [],  # noqa: B006 - never changed, and gives the form a plain list
    fresh: bool = False,
    budget: float | None = None,
    skip_checks: Texts = [],  # noqa: B006
    refresh: bool = False,
    resume_from: str = "",
    alongside: bool = False,
    until: StepName | None = None,
    wait: bool = True,
    automatic: bool = False,
) -> RunReport:
    """Train a model and evaluate it. It is always safe to run again: a retry attaches or resumes.

    Args:
        spec: A spec file, an s3:// or git reference to one, or the id of a run to continue.
        target: Which of the spec's targets runs the job. Leave it empty for the spec's own.
        overrides: Changes to the spec, each like `train.args.learning_rate=1e-4`.
        fresh: Start over, even if these inputs were trained before.
        budget: The most that the run may cost, in US dollars. Leave it empty for the spec's own.
        skip_checks: Checks whose failure does not keep a paid job from being submitted.
        refresh: Move pinned Hub, git and image references to where they point today.
        resume_from: Continue this run's checkpoint under the new settings.
        alongside: Run even while another run of this name does.
        until: Stop after this step.
        wait: If not, end once the job is submitted.
        automatic: Leave a run that has failed or was cancelled as it is, as `reconcile` does.
    """
    changes = [*overrides, *format_budget(budget)]
    options = Options(
        target or None, changes, fresh, refresh, alongside, resume_from or None, until, wait,
        automatic, skip_checks,
    )  # fmt: skip
    context = load_context(spec, options)
    return run_as_subflows(context, _run_steps) if context.chain else _run_steps(context)


def _run_steps(loaded: Context) -> RunReport:
    """Run the DAG of one training: a spec's only one, or one of its `stages`."""
    with flow_context(loaded) as (context, reporter):
        require_training(context)
        target = check_target(context)
        with branch(stage_source, target) as source, branch(prefetch_data, target) as data:
            image = build_image(target)
            if reporter.stops_after(image) or reporter.stops_after(source()):
                return reporter.report
            inputs = check_inputs(image, source(), data())
        if reporter.stops_after(inputs):
            return reporter.report
        training = reporter.track(identify_run(context, inputs.staged))
        submitted = submit_training(training, wait_for=[inputs])
        if reporter.stops_after(submitted):
            return reporter.report
        trained = wait_for_job(submitted)
        if reporter.stops_after(trained):
            return reporter.report
        output = download_output(trained)
        if reporter.stops_after(output):
            return reporter.report
        passed: StepResult = evaluate_model(output)
        if reporter.stops_after(passed):
            return reporter.report
        if reporter.is_ready_to_export():
            reporter.add(passed := export_model(output, wait_for=[passed]))
        if reporter.is_ready_to_publish():
            reporter.report.published = publish_model(training, wait_for=[passed])
        return reporter.report
