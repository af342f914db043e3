"""The step that resolves the spec's `model` to a pinned reference that the job can fetch."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tunelock.errors import InputError, TransientError
from tunelock.home import home_folder
from tunelock.job.description import ADAPTER_CONFIG
from tunelock.runs.named_runs import find_model_run
from tunelock.runs.references import (
    copy_tree,
    is_available,
    keep_files,
    local_files,
    refer_to_files,
    refer_to_objects,
)
from tunelock.runs.run import Run, output_folder
from tunelock.runs.staged import StagedModel
from tunelock.spec.source import Pin
from tunelock.staging.step import Step
from tunelock.store import Store, paths
from tunelock.store.hub import TIMEOUT_SECONDS, download_model, hub_errors
from tunelock.store.objects import copy_objects, list_objects
from tunelock.store.records import Record
from tunelock.store.trees import get_files, require_manifest

_COMMIT = re.compile(r"[0-9a-f]{40}")
_HUB_ID = re.compile(r"([\w.-]+/)?[\w.-]+(@.+)?")
IN_CHECKPOINT = re.compile(r"checkpoint-[^/]*/")
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".gguf")


@dataclass
class Model:
    """A model that was found, and is not yet in the target's store."""

    reference: Record
    """What a job needs to fetch it, and the `name` that an adapter gives as its base."""
    files: dict[str, Path] = field(default_factory=dict)
    origin: Store | None = None
    """The store that holds it, if it is a run's output."""
    base: "Model | None" = None

    @property
    def whole_reference(self) -> Record:
        return {**self.reference, **({"base": self.base.whole_reference} if self.base else {})}

    def stage(self, store: Store) -> Record:
        """Copy what the job could not reach otherwise, and return the reference in `store`."""
        staged = dict(self.reference)
        if self.files:
            keep_files(store, self.files, staged)
        elif self.origin and "tree" in staged:
            copy = paths.tree(staged["digest"])
            staged["tree"] = copy_tree(self.origin, staged["tree"], store, copy)
        return {**staged, **({"base": self.base.stage(store)} if self.base else {})}


def find_model(text: str, folder: Path, pin: Pin, *, is_base: bool = False) -> Model:
    """Return the model that a Hub id, a folder, a bucket's URI or `run:ID` means."""
    path = folder / Path(text).expanduser()
    if text.startswith("run:"):
        return _from_run(find_model_run(text.removeprefix("run:")))
    if "://" in text:
        model = Model({**refer_to_objects(text), "name": text})
    elif path.exists() or text.startswith((".", "/", "~")) or not _HUB_ID.fullmatch(text):
        if not path.is_dir():
            raise InputError(
                f"model: there is no folder {path}.",
                "Give a Hub id like owner/name, a folder (relative to the spec), an s3:// URI or "
                "run:<id>.",
            )
        files = {n: f for n, f in local_files(path, "model").items() if not IN_CHECKPOINT.match(n)}
        if not files:
            raise InputError(f"model: {path} holds only checkpoint folders.", "Name one of them.")
        model = Model({**refer_to_files(files), "name": str(path.resolve())}, files)
    else:
        repo, _, revision = text.partition("@")
        is_pinned = _COMMIT.fullmatch(revision)
        commit = revision if is_pinned else pin(f"model:{text}", lambda: _commit(repo, revision))
        model = Model({"hub": repo, "commit": commit, "name": repo})
    if ADAPTER_CONFIG in model.files and not is_base:
        model.base = find_model(_base_of(model.files[ADAPTER_CONFIG]), folder, pin, is_base=True)
    return model


def small_files(store: Store | None, reference: Record) -> Path:
    """Return a folder with a model's config and tokenizer, without its weights."""
    if "hub" in reference:
        return download_model(reference["hub"], reference["commit"], weights=False)
    folder = home_folder("tokenizers") / str(reference["digest"])[:16]

    def is_small(name: str) -> bool:
        return "/" not in name and not name.endswith(_WEIGHTS)

    if "uri" in reference:
        objects = list_objects(reference["uri"])
        copy_objects(reference["uri"], {n: o for n, o in objects.items() if is_small(n)}, folder)
    else:
        assert store is not None
        manifest = require_manifest(store, reference["tree"])
        get_files(store, reference["tree"], manifest.only(filter(is_small, manifest.files)), folder)
    return folder


def tokenizer_folder(model: str, base: Path) -> Path:
    """Return a local folder with the tokenizer of any `model`, pinning nothing."""
    if (base / Path(model).expanduser()).is_dir():
        return base / Path(model).expanduser()
    found = find_model(model, base, lambda _, resolve: resolve())
    return small_files(found.origin, found.reference)


def _from_run(run: Run) -> Model:
    attempt = run.training.latest()
    if attempt is None or attempt.state != "succeeded":
        raise InputError(
            f"model: {run.id} has no result yet.", f"Finish it: `tunelock run {run.id}`."
        )
    output = attempt.job.paths.output
    manifest = require_manifest(run.store, output)
    name = str(output_folder(run.id))
    model = Model({"tree": output, "digest": manifest.digest, "name": name}, origin=run.store)
    if ADAPTER_CONFIG in manifest.files and "model" in attempt.job.models:
        model.base = Model(attempt.job.models["model"], origin=run.store)
    return model


def _base_of(adapter_config: Path) -> str:
    """Return the base model that an adapter's config names."""
    try:
        config = json.loads(adapter_config.read_bytes())
        return "@".join(
            filter(None, [str(config["base_model_name_or_path"]), config.get("revision")])
        )
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"model: {adapter_config} names no base model.", "Set its 'base_model_name_or_path'."
        ) from None


def _commit(repo: str, revision: str) -> str:
    """Return the commit of a Hub revision. Offline, return the one in the Hub's cache."""
    import huggingface_hub as hub

    try:
        with hub_errors(f"the model '{repo}'"):
            info = hub.HfApi().model_info(repo, revision=revision or None, timeout=TIMEOUT_SECONDS)
    except TransientError:
        cached = hub.try_to_load_from_cache(repo, "config.json", revision=revision or None)
        if not isinstance(cached, str):
            raise
        return Path(cached).parent.name
    return str(info.sha)


class ModelStep(Step):
    name = "model"

    @cached_property
    def _model(self) -> Model | None:
        if self.spec.model is None:
            return None
        if (chain := self.context.chain) and chain.earlier:
            # Another target's store may have other weights under the same id.
            return _from_run(chain.earlier[-1])
        return find_model(self.spec.model, self.context.folder, self.context.pin)

    def inputs(self) -> object:
        return self._model and [self._model.whole_reference, self.spec.train.method == "script"]

    def compute(self) -> Record:
        assert self._model is not None
        reference = self._model.stage(self.store)
        if self.spec.train.method != "script":
            folder = small_files(self.store, reference.get("base", reference))
            if not (folder / "config.json").is_file():
                is_adapter = (folder / ADAPTER_CONFIG).is_file()
                remedy = "Download the adapter and name its folder." if is_adapter else "Check it."
                raise InputError(
                    f"model: '{self.spec.model}' has no config.json, so transformers cannot load "
                    "it.",
                    remedy,
                )
        return StagedModel(reference=reference).to_json()

    def is_valid(self, value: Record) -> bool:
        return is_available(self.store, value["reference"])
