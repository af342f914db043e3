"""`tunelock eval`."""

from tunelock.api import evaluate
from tunelock.cli.options import Repeated, Switch
from tunelock.cli.progress import run_and_report
from tunelock.orchestrator.home_server import prepare_prefect
from tunelock.pipeline.evaluating.standalone import format_eval_flags, load_evaluation_context
from tunelock.runs.options import Options


def eval(
    subject: str,
    /,
    *,
    model: str | None = None,
    checkpoint: int | None = None,
    data: str | None = None,
    metric: str | None = None,
    baseline: str | None = None,
    target: str | None = None,
    set: Repeated = None,
    budget: float | None = None,
    skip_check: Repeated = None,
    no_wait: Switch = False,
    json: Switch = False,
) -> int:
    """Evaluate a model without training. A training's own verdict stays as it is.

    Parameters
    ----------
    subject
        A run, a spec, or with --data a model: a Hub id, a folder or an s3:// URI.
    model
        Evaluate this model on the suites of the spec or the run.
    checkpoint
        Evaluate the run's checkpoint of this step.
    data
        Held-out rows, in place of the spec's.
    metric
        A metric, in place of the spec's.
    baseline
        What to compare with: `base`, a run's id, `endpoint:NAME` or another model.
    target
        Which target runs the job.
    set
        KEY=VALUE, merged into the spec, such as evaluate.max_new_tokens=64. May be repeated.
    budget
        The most that it may cost, in US dollars.
    skip_check
        Submit even if this check of the account fails. May be repeated.
    no_wait
        Return once the job is submitted. The same command attaches to it later.
    json
        Print the report as one JSON object, on failure too.
    """
    overrides = [*format_eval_flags(data, metric, baseline), *(set or [])]
    # Bad input fails here, before Prefect is started.
    load_evaluation_context(subject, Options(target, overrides))
    prepare_prefect()
    return run_and_report(
        lambda: evaluate(
            subject,
            model=model,
            checkpoint=checkpoint,
            target=target,
            overrides=overrides,
            budget=budget,
            skip_checks=skip_check or [],
            wait=not no_wait,
        ),
        json,
    )
