"""`tunelock reconcile`."""

from tunelock.cli.options import Repeated, Switch
from tunelock.cli.output import show
from tunelock.cli.progress import showing_progress
from tunelock.orchestrator.home_server import prepare_prefect
from tunelock.pipeline.loading import load_context


def reconcile(
    *specs: str, store: Repeated = None, no_wait: Switch = False, json: Switch = False
) -> int:
    """Finish or retry runs that no command waits for any more, and report stray jobs.

    A run that has failed for good or was cancelled stays so. It exits 1 if a run that it picked
    up did not succeed.

    Parameters
    ----------
    specs
        Specs whose stores and platforms are searched, beside all that this machine has used.
    store
        A further store, such as the team's s3:// URI. May be repeated.
    no_wait
        Leave jobs that still run for a later pass.
    json
        Print one JSON object.
    """
    references = [load_context(spec).reference for spec in specs]
    prepare_prefect()
    from tunelock import flows
    from tunelock.orchestrator.connection import api_errors, server

    with showing_progress(), server() as found, api_errors(found):
        result = flows.reconcile(references, store or [], wait=not no_wait)
    lines = [f"{report.run}: {report.status.replace('_', ' ')}" for report in result.adopted]
    lines += [f"{entry['run']}: still running, with nobody waiting" for entry in result.unattended]
    lines += [f"{job['job']}: a {job['backend']} job of no known run" for job in result.stray_jobs]
    lines += [f"{job['job']}: not cleaned up" for job in result.leftovers]
    lines += [f"Closed the flow run {flow_run}" for flow_run in result.closed]
    if json:
        print(result.model_dump_json())
    else:
        show(lines or ["There is nothing to pick up."])
    return int(any(report.exit_code and not report.is_pending for report in result.adopted))
