"""`tunelock run`."""

from tunelock.api import run_flow
from tunelock.cli.options import Repeated, Switch, collect_overrides
from tunelock.cli.progress import run_and_report
from tunelock.orchestrator.environment import may_have_api_url
from tunelock.orchestrator.home_server import prepare_prefect
from tunelock.pipeline.advance import report_if_finished
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.resolve_run import resolve_run
from tunelock.runs.catalog import NoSuchRunError
from tunelock.runs.options import Options, format_budget
from tunelock.runs.report import RunReport, StepName


def run(
    spec: str,
    /,
    *args: str,
    target: str | None = None,
    set: Repeated = None,
    no_wait: Switch = False,
    until: StepName | None = None,
    fresh: Switch = False,
    refresh: Switch = False,
    resume_from: str | None = None,
    alongside: Switch = False,
    budget: float | None = None,
    skip_check: Repeated = None,
    json: Switch = False,
) -> int:
    """Train a model, download it and evaluate it.

    It is always safe to run again: it attaches to a live job, resumes a stopped one from its
    checkpoint, and reports a finished run from the store.

    Parameters
    ----------
    spec
        A spec file, a run to continue, or the lock of a published run to reproduce.
    args
        After --, further arguments for your own script.
    target
        Which of the spec's targets runs the job.
    set
        KEY=VALUE, merged into the spec, such as train.args.max_steps=20. May be repeated.
    no_wait
        Return once the job is submitted, or with exit code 5 if there is no room for it yet.
        The same command attaches to it later.
    until
        Stop after this step.
    fresh
        Start the same inputs over. The old run is kept, and later commands mean the new one.
    refresh
        Move pinned Hub, git and image references, resolve `requirements` again, and move a
        `baseline: run:NAME` to the run that the name means today.
    resume_from
        Continue this run's checkpoint under the new settings.
    alongside
        Run even while another run of this name does.
    budget
        The most that the run may cost, in US dollars. The run keeps it until another is given, or
        `--set budget=null`. A larger one continues a run that is over budget.
    skip_check
        Submit a paid job even if this check of `tunelock plan` fails. May be repeated.
    json
        Print the report as one JSON object, on failure too.
    """
    options = Options(
        target,
        [*collect_overrides(set, args), *format_budget(budget)],
        fresh=fresh,
        refresh=refresh,
        alongside=alongside,
        resume_from=resume_from,
        until=until,
        wait=not no_wait,
        skip_checks=skip_check or [],
    )
    try:
        context = load_context(spec, options)
    except NoSuchRunError:
        context = load_context(resolve_run(spec).id, options)

    def get_report() -> RunReport:
        # An unchanged re-run skips Prefect, unless the user has a server that should show it.
        if not may_have_api_url() and (report := report_if_finished(context)):
            return report
        prepare_prefect()
        return run_flow(context)

    return run_and_report(get_report, json)
