"""`tunelock cancel`."""

from tunelock.cli.options import Switch
from tunelock.cli.output import show, show_json, showing_messages
from tunelock.pipeline.resolve_run import resolve_run
from tunelock.reports.summary import summarize
from tunelock.runs.cancel import stop_run
from tunelock.runs.catalog import find_live_run
from tunelock.runs.run import newest_checkpoint


def cancel(run: str, /, *, force: Switch = False, json: Switch = False) -> None:
    """Stop a run's jobs after a checkpoint, and wait until they have ended.

    Only an explicit `tunelock run` continues it.

    Parameters
    ----------
    run
        An id, a unique prefix, or a name for its running run.
    force
        End the attempt even if its job cannot be reached. Use it only if the machine is gone.
    json
        Print one JSON object.
    """
    with showing_messages():
        found = resolve_run(run, find_live_run)
        stopped = stop_run(found, "cancel", force=force)
    jobs = [attempt.job.name for attempt in stopped if attempt.state == "cancelled"]
    status = summarize(found)["status"]
    if json:
        show_json({"run": found.id, "status": status, "stopped": jobs})
    elif jobs:
        is_training = (last := found.training.latest()) and last.state == "cancelled"
        checkpoint = newest_checkpoint(found) if is_training else None
        start = f" from {checkpoint.place[1]}" if checkpoint else ""
        show([f"{found.id}: cancelled", f"Continue it{start} with: tunelock run {found.id}"])
    else:
        show([f"{found.id}: {status.replace('_', ' ')}; nothing was running"])
