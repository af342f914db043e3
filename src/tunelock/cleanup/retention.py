"""Decides which runs `gc --keep` spares, and which of a script's checkpoints are superseded."""

import json
from collections.abc import Iterator
from contextlib import suppress

from tunelock.errors import DamagedError
from tunelock.evaluation.verdict import Verdict
from tunelock.hashing import digest_value
from tunelock.home import home_id
from tunelock.job.artifacts.checkpoints import TRAINER_STATE, Place, is_step, oldest_first, series
from tunelock.job.artifacts.snapshots import Snapshot, list_snapshots
from tunelock.reports.comparison import compare_runs
from tunelock.runs.attempts import Attempts
from tunelock.runs.known_stores import default_store_url
from tunelock.runs.run import Run
from tunelock.runs.verdicts import applied_gates
from tunelock.store import Store, paths
from tunelock.store.records import Record, read_record, write_record
from tunelock.store.trees import is_stored, require_manifest

_OTHER_HOME = "it was started from another home"


def record_publication(run: Run, publication: Record) -> None:
    """Store a publication beside the results of the `publish` step, which have the same fields."""
    path = paths.step_result("publish", digest_value([run.id, publication["url"]]))
    if run.store.read(path) is None:
        write_record(run.store, path, publication)


def published_runs(store: Store) -> dict[str, str]:
    """Return, for each run that was ever published, one of its destinations."""
    folder = paths.step_results("publish")
    found = (read_record(store, f"{folder}/{n}", "run", "url") for n in store.children(folder))
    return {publication["run"]: publication["url"] for publication in found if publication}


def is_from_other_home(run: Run) -> bool:
    """Return whether the run's record names a home other than this one."""
    return bool(run.record.get("home", home_id()) != home_id())


def runs_to_spare(
    runs: list[Run], keep: int, finished: set[str], published: dict[str, str]
) -> dict[str, str | None]:
    """Return the runs of one name that `--keep` spares, each with the reason.

    The newest `keep` need no reason. Only this home's runs count towards them, so that a
    colleague's newer runs push out none of the user's.
    """
    runs = sorted(runs, key=lambda run: -run.created_at)
    reasons = {run.id: why for run in runs if (why := _why_not_ours(run))}
    own = [run for run in runs if run.id not in reasons]
    for run in own:
        if run.id in published:
            reasons[run.id] = f"it was published to {published[run.id]}"
    for among, whose in ((runs, "the"), (own, "this home's")):
        results = [run for run in among if run.id in finished]
        for run in [run for run in results if _has_passed(run)][:1]:
            reasons.setdefault(run.id, f"it is {whose} newest passing run of its name")
        for best in _best_runs(among):
            reasons.setdefault(best, f"it is {whose} top-ranked run of its name")
        # A string of failures must not push out the last model that there is.
        for run in results[: 1 if keep else 0]:
            reasons.setdefault(run.id, f"it is {whose} newest result of its name")
    return {**reasons, **dict.fromkeys(run.id for run in own[:keep])}


def _why_not_ours(run: Run) -> str | None:
    """Return why a run may belong to another home, or None if it is this home's."""
    if "home" in run.record:
        return _OTHER_HOME if is_from_other_home(run) else None
    if run.store.url == default_store_url():
        return None
    # Records of version 0.1.0 name no home, but the claim of a local job does.
    places = [work.claim(1).place for work in run.work() if work.count()]
    if started_from := places and places[0].get("home_id"):
        return None if started_from == home_id() else _OTHER_HOME
    return "it may have been started from another home"


def _has_passed(run: Run) -> bool:
    """Return whether a finished run has passed its gate, or has none."""
    if verdict := run.report().get("evaluation"):
        return Verdict.model_validate(verdict).passed
    return not (run.find_invocation() and applied_gates(run))


def _best_runs(runs: list[Run]) -> Iterator[str]:
    """Yield the run that `compare` ranks first, and the top scorer of each metric.

    They differ when the held-out rows have changed, since `compare` ranks only on the same rows.
    """
    verdicts = {
        run.id: Verdict.model_validate(found)
        for run in runs
        if (found := run.report().get("evaluation"))
    }
    scores: dict[tuple[str, bool], dict[str, float]] = {}
    for run_id, verdict in verdicts.items():
        score = -verdict.candidate if verdict.lower_is_better else verdict.candidate
        scores.setdefault((verdict.metric, verdict.lower_is_better), {})[run_id] = score
    for by_run in scores.values():
        yield max(by_run, key=by_run.__getitem__)
    if len(verdicts) > 1:
        with suppress(DamagedError):
            if best := compare_runs([run for run in runs if run.id in verdicts]).best:
                yield best


def superseded_snapshots(work: Attempts) -> set[str]:
    """Return the prefixes of the snapshots that a finished script can do without.

    Only the script knows which of its files is the model. So a checkpoint goes only if a later one
    of its series is whole, and any other saved file only if it was saved again or delivered.
    """
    checkpoints = list_snapshots(work.store, work.work, "checkpoint")
    by_series: dict[Place, list[Snapshot]] = {}
    for checkpoint in oldest_first(checkpoints):
        by_series.setdefault(series(checkpoint.place), []).append(checkpoint)
    kept = [each for saves in by_series.values() for each in _checkpoints_to_keep(work, saves)]
    prefixes = {part.prefix for each in checkpoints for part in each.parts}
    prefixes -= {part.prefix for each in kept for part in each.parts}

    output = require_manifest(work.store, work.paths(work.count()).output)
    delivered = {entry["sha256"] for entry in output.files.values()}
    state = list_snapshots(work.store, work.work, "state")
    newest = {each.place: each for each in state if is_stored(work.store, each.prefix)}
    for each in state:
        is_delivered = all(entry["sha256"] in delivered for entry in each.manifest.files.values())
        if is_delivered or newest.get(each.place, each) is not each:
            prefixes.add(each.prefix)
    return prefixes


def _checkpoints_to_keep(work: Attempts, saves: list[Snapshot]) -> list[Snapshot]:
    """Return the newest whole checkpoint of a series, any later one, and the Trainer's best."""
    whole = [
        save
        for save in saves
        if save.is_whole and all(is_stored(work.store, part.prefix) for part in save.parts)
    ]
    if not whole:
        return saves
    best_step = _best_step(work.store, whole[-1])
    best = [save for save in whole if is_step(save.place[1], best_step)]
    return [*saves[saves.index(whole[-1]) :], *best[-1:]]


def _best_step(store: Store, checkpoint: Snapshot) -> int | None:
    """Return the step that transformers' Trainer names as its best, if it names one."""
    name = f"{checkpoint.place[1]}/{TRAINER_STATE}"
    if name in checkpoint.manifest.files:
        with suppress(ValueError, AttributeError):
            state = json.loads(store.read(paths.payload(checkpoint.prefix, name)) or b"")
            step = state.get("best_global_step")
            return step if isinstance(step, int) else None
    return None
