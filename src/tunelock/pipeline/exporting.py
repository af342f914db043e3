"""The `export` command, and the exports that the `publish` command includes."""

import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from tunelock.errors import InputError
from tunelock.pipeline.evaluating.models import finished_attempt
from tunelock.pipeline.export import ExportStep, check_exports, needs_merge
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.resolve_run import resolve_run
from tunelock.pipeline.results import IdentifiedRun
from tunelock.publishing.publish import check_ambiguous_name
from tunelock.runs import events
from tunelock.runs.attempts import Attempt
from tunelock.runs.exports import Export
from tunelock.runs.jobs import training_job
from tunelock.runs.run import Run
from tunelock.runs.verdicts import has_current_verdict
from tunelock.spec.export import ExportSettings, Format
from tunelock.spec.problems import problems_of
from tunelock.spec.publishing import Publish
from tunelock.store.records import read_record, write_record
from tunelock.store.s3 import using_profile

PathLike = str | os.PathLike[str]


def export(
    run: str,
    format: Format | None = None,
    to: PathLike | None = None,
    *,
    quantize: str | Sequence[str] = (),
    llama_cpp: PathLike | None = None,
    check: PathLike | None = None,
) -> Export:
    """Make files that servers load from a run's model, as `tunelock export` does.

    If no GGUF file passes its verdict, the result has not `passed`. With `check`, that GGUF file is
    evaluated, and nothing is exported.
    """
    settings = _settings(format, to, quantize, llama_cpp, check)
    found = resolve_run(run)
    if run == found.name:
        check_ambiguous_name(found, "export")
    with using_profile(found.store.profile):
        identified, trained = _finished(found)
        check_exports(identified.context, [] if check else [settings])
        if settings.format == "gguf":
            _require_verdict(identified)
        if not (found.report().get("evaluation") or {"passed": True})["passed"]:
            events.warn(f"{found.id} did not pass its gate.")
        step = ExportStep(identified, trained, settings, Path(_absolute(check)) if check else None)
        made = step.export_of(step.run())
        if not check:
            kept = settings.model_dump(exclude_unset=True, exclude={"to"})
            write_record(found.store, found.paths.export(settings.format), {"settings": kept})
    return made


def exports_to_publish(run: Run, options: Publish) -> list[Export]:
    """Return a run's exports with verdicts under today's gate, and make any that are missing.

    These are the spec's and, in the place of one of the same format, the command's last.
    """
    if not (options.with_exports or (run.invocation().spec.get("train") or {}).get("merge")):
        return []
    identified, trained = _finished(run)
    wanted = {"merged": ExportSettings(format="merged")} if needs_merge(identified, trained) else {}
    if options.with_exports:
        wanted |= {each.format: each for each in identified.context.spec.export}
        for name in run.store.children(run.paths.exports):
            record = read_record(run.store, f"{run.paths.exports}/{name}", "settings") or {}
            wanted[record["settings"]["format"]] = ExportSettings(**record["settings"])
        if not wanted:
            raise InputError(f"{run.id} has no export.", f"Make one: `tunelock export {run.id}`.")
    cached = (settings.model_copy(update={"to": None}) for settings in wanted.values())
    steps = [ExportStep(identified, trained, settings) for settings in cached]
    exports = [step.export_of(step.run()) for step in steps]
    for failed in (each for made in exports for each in made.quantizations if not each.passed):
        events.warn(f"{Path(failed.file).name} is not published: {failed.reasons[0]}.")
    return exports


def _settings(
    format: Format | None,
    to: PathLike | None,
    quantize: str | Sequence[str],
    llama_cpp: PathLike | None,
    check: PathLike | None,
) -> ExportSettings:
    if check and (to or quantize or format not in (None, "gguf")):
        raise InputError("--check evaluates a GGUF file, and makes none.", "Leave out the rest.")
    if check and not Path(_absolute(check)).is_file():
        raise InputError(f"--check: there is no file {check}.")
    given = {
        "format": format or ("gguf" if quantize or llama_cpp or check else "merged"),
        "to": to and _absolute(to),
        "quantize": quantize if isinstance(quantize, str) else list(quantize),
        "llama_cpp": llama_cpp and _absolute(llama_cpp),
    }
    try:
        return ExportSettings.model_validate({key: value for key, value in given.items() if value})
    except ValidationError as error:
        raise InputError(next(iter(problems_of(error, ExportSettings))).message) from None


def _absolute(path: PathLike) -> str:
    """Return a flag's path as an absolute one, since a spec's paths count from its folder."""
    return text if "://" in (text := os.fspath(path)) else str(Path(text).expanduser().absolute())


def _finished(run: Run) -> tuple[IdentifiedRun, Attempt]:
    if not run.trains:
        raise InputError(f"{run.id} trained no model, and has none to export.")
    trained, context, staged = finished_attempt(run), load_context(run.id), run.invocation().staged
    return IdentifiedRun(context, run, staged, training_job(context.spec, staged, run.id)), trained


def _require_verdict(identified: IdentifiedRun) -> None:
    run = identified.run
    is_evaluated = run.report().get("evaluation") and has_current_verdict(run)
    if identified.staged.evaluation.get("suites") and not is_evaluated:
        raise InputError(
            f"{run.id} has no verdict yet, so there is nothing to compare a GGUF file with.",
            f"Finish it with `tunelock run {run.id}`.",
        )
