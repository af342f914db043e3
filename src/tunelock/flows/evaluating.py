"""The `evaluate` flow."""

from tunelock.flows.flow_context import flow_context
from tunelock.flows.parameters import OverrideTexts, SpecText, Texts, masked_flow, name_of_spec
from tunelock.flows.states import to_flow_state
from tunelock.pipeline.evaluating.standalone import (
    has_training_inputs,
    load_evaluation_context,
    register_evaluation,
    with_subject,
)
from tunelock.runs.options import Options, format_budget
from tunelock.runs.report import RunReport
from tunelock.tasks.training import (
    build_image,
    check_target,
    evaluate_subject,
    prefetch_evaluation_data,
    prepare_inputs,
)


@masked_flow(flow_run_name=name_of_spec, persist_result=False)
@to_flow_state
def evaluate(
    spec: SpecText,
    model: str = "",
    checkpoint: int | None = None,
    target: str = "",
    overrides: OverrideTexts = [],  # noqa: B006 - never changed, and gives the form a plain list
    budget: float | None = None,
    skip_checks: Texts = [],  # noqa: B006
    wait: bool = True,
    automatic: bool = False,
) -> RunReport:
    """Evaluate a model without training. Answers that were generated before cost no job.

    Args:
        spec: A spec, whose suites are used, or the id or name of a run.
        model: A Hub id, a folder, an s3:// URI or run:<id>. Leave it empty for the spec's own
            model, or the run's result.
        checkpoint: For a run: evaluate its checkpoint of this step.
        target: Which of the spec's targets runs the job. Leave it empty for the spec's own.
        overrides: Changes to the spec, each like `evaluate.metric=token_f1`.
        budget: The most that it may cost, in US dollars.
        skip_checks: Checks whose failure does not keep a paid job from being submitted.
        wait: If not, end once the job is submitted.
        automatic: Leave a job that has failed or was cancelled as it is, as `reconcile` does.
    """
    changes = [*overrides, *format_budget(budget)]
    options = Options(
        target or None, changes, wait=wait, automatic=automatic, skip_checks=skip_checks
    )
    given = with_subject(load_evaluation_context(spec, options), model or None, checkpoint)
    with flow_context(given) as (context, reporter):
        if has_training_inputs(context):
            data = prepare_inputs(context)
        else:
            data = prefetch_evaluation_data(context, build_image(check_target(context)))
        run = reporter.track(register_evaluation(context, data.staged, model or None, checkpoint))
        reporter.add(evaluate_subject(run, wait_for=[data]))
        return reporter.report
