"""Finds and stages the models to evaluate: outputs, checkpoints, baselines and Hub models."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tunelock.chat.files import read_json
from tunelock.errors import InputError, TunelockError
from tunelock.job.artifacts.snapshots import list_snapshots
from tunelock.job.description import ADAPTER_CONFIG
from tunelock.runs.attempts import Attempt
from tunelock.runs.catalog import NoSuchRunError, find_run
from tunelock.runs.context import Context
from tunelock.runs.run import Run
from tunelock.runs.scratch import scratch_folder
from tunelock.staging.model import Model, find_model, small_files
from tunelock.store import Store
from tunelock.store.records import Record
from tunelock.store.trees import files_under, get_files, is_stored, keep_tree, require_manifest

_TRAINING_STATE = (".pt", ".pth", ".distcp", "training_args.bin", "trainer_state.json")


def finished_attempt(run: Run, alternative: str = "") -> Attempt:
    """Return the attempt that succeeded. `alternative` ends the hint of the error if none has."""
    attempt = run.training.latest()
    if attempt is None or attempt.state != "succeeded":
        raise InputError(
            f"{run.id} has no result.", f"Finish it with `tunelock run {run.id}`{alternative}."
        )
    return attempt


def run_behind(model: str | None, reference: Record) -> list[str]:
    """Return the id of the run that a spec's `model` stood for, if it names one."""
    return [Path(reference["name"]).name] if reference and (model or "").startswith("run:") else []


def training_rows(runs: list[str]) -> Iterator[tuple[Store, str]]:
    """Yield the trees of rows behind these runs, as far back as they are still stored."""
    for name in runs:
        with suppress(NoSuchRunError):
            run = find_run(name)
            stored = run.invocation()
            staged = stored.staged
            if staged.rows and is_stored(run.store, staged.rows.tree):
                yield run.store, staged.rows.tree
            base = staged.model.reference
            yield from training_rows(run_behind(stored.spec.get("model"), base))


def locate_model(context: Context, text: str) -> Model:
    """Return the model that `text` names.

    A published adapter may name a base that was a folder or a run. Its base is then the one that
    was published with it, or else the spec's `model`.
    """
    try:
        return find_model(text, context.folder, context.pin)
    except InputError as error:
        folder = context.path(text)
        if not (folder / ADAPTER_CONFIG).is_file():
            if run := _run_named(text):
                raise InputError(str(error), f"If you mean the run, write run:{run.id}.") from error
            raise
        from tunelock.publishing.lock import INPUTS

        published = [str(config.parent) for config in folder.glob(f"{INPUTS}/*/config.json")]
        bases = published if len(published) == 1 else {context.spec.model} - {text, None}
        if not bases:
            raise
    model = find_model(text, context.folder, context.pin, is_base=True)
    model.base = find_model(str(*bases), context.folder, context.pin)
    return model


def _run_named(text: str) -> Run | None:
    """Return the run that a model's name would mean with `run:` in front, if there is one."""
    with suppress(TunelockError):
        return find_run(text) if re.fullmatch(r"[\w.-]+", text) else None
    return None


def stage_model(context: Context, model: Model) -> Record:
    """Return a reference that a job can load. A remote adapter gets its base here."""
    reference = model.stage(context.store)
    if "base" in reference or context.spec.train.method == "script":
        return reference
    folder = small_files(context.store, reference)
    if adapter := read_json(folder / ADAPTER_CONFIG):
        base = "@".join(filter(None, map(adapter.get, ("base_model_name_or_path", "revision"))))
        return {**reference, "base": locate_model(context, base).stage(context.store)}
    if not (folder / "config.json").is_file():
        raise InputError(
            f"'{reference['name']}' has no config.json.", "Name a model or an adapter."
        )
    return reference


def output_of(store: Store, trained: Attempt) -> Record:
    """Return a reference to the model that an attempt has trained."""
    return _with_base(store, trained.job.paths.output, trained.job.models)


def checkpoint_of(run: Run, step: int) -> Record:
    """Return a reference to a copy of a checkpoint's weights. A running job prunes its own."""
    saves = [s for s in list_snapshots(run.store, run.training.work, "checkpoint") if s.is_whole]
    by_step = {save.order[-1]: save for save in sorted(saves, key=lambda save: save.attempt)}
    if step not in by_step:
        kept = ", ".join(map(str, sorted(by_step)))
        none = "It has none: it saved none, or `gc` deleted them once it had finished."
        hint = f"It has those of the steps {kept}." if kept else none
        raise InputError(f"{run.id} has no stored checkpoint of step {step}.", hint)
    save, keeps_all = by_step[step], run.record["inputs"]["method"] == "script"
    with scratch_folder() as folder:
        for part in save.parts:
            names = (n for n in part.manifest.files if keeps_all or not n.endswith(_TRAINING_STATE))
            get_files(run.store, part.prefix, part.manifest.only(names), folder)
        saved = folder / save.place[1]
        files: dict[str, Path] = files_under(saved) if saved.is_dir() else {saved.name: saved}
        tree = keep_tree(run.store, files)
    return _with_base(run.store, tree, run.training.claim(save.attempt).job.models)


def _with_base(store: Store, tree: str, models: dict[str, Record]) -> Record:
    manifest, base = require_manifest(store, tree), models.get("model")
    reference: Record = {"tree": tree, "digest": manifest.digest}
    if base and ADAPTER_CONFIG in manifest.files:
        reference["base"] = base.get("base", base)
    return reference
