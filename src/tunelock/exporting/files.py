"""The cached steps that make an export's files, in the run's folder of tunelock's home."""

import shutil
from abc import abstractmethod
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from tunelock.errors import InputError
from tunelock.exporting import sagemaker
from tunelock.exporting.llama_cpp import CONVERTER, QUANTIZER, LlamaCpp
from tunelock.exporting.programs import run_recipe
from tunelock.home import hash_cache
from tunelock.job.description import ADAPTER_CONFIG
from tunelock.runs import events
from tunelock.runs.context import Context
from tunelock.runs.exports import exports_folder
from tunelock.runs.references import identity, local_files
from tunelock.runs.run import Run
from tunelock.runs.scratch import scratch_folder
from tunelock.staging.model import IN_CHECKPOINT
from tunelock.staging.step import Step
from tunelock.store import Store
from tunelock.store.hub import download_model
from tunelock.store.objects import download_objects
from tunelock.store.records import Record
from tunelock.store.trees import Manifest, describe, get_files, require_manifest

EXPORT_VERSION = 1
"""Raise it when a correction changes the files, or the verdict on them."""


class FilesStep(Step):
    """Makes one file or folder. Its result has the `files` with their checksums."""

    name = "export-files"

    def __init__(self, context: Context, path: Path) -> None:
        super().__init__(context)
        self.path = path

    @abstractmethod
    def write(self, draft: Path, scratch: Path) -> None:
        """Make the file or the folder at `draft`."""

    def make(self) -> Manifest:
        """Make sure that `path` has its files, and return their manifest."""
        return Manifest(self.run().value["files"])

    def compute(self) -> Record:
        with scratch_folder() as drafts, scratch_folder() as scratch:
            self.write(drafts / self.path.name, scratch)
            shutil.rmtree(self.path, ignore_errors=True)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(drafts / self.path.name, self.path)
        return {"files": self._describe()}

    def is_valid(self, value: Record) -> bool:
        with suppress(InputError):
            return bool(self._describe() == value["files"])
        return False

    def _describe(self) -> Record:
        return describe(local_files(self.path, "export"), hash_cache()).files


class MergedStep(FilesStep):
    """Makes a whole model: a run's adapter merged into its base, or a copy of its output."""

    def __init__(self, context: Context, run: Run, model: Record) -> None:
        super().__init__(context, exports_folder(run.id) / "merged")
        self.exported_run = run
        self.model = model

    def inputs(self) -> object:
        return [EXPORT_VERSION, "merged", identity(self.model)]

    def write(self, draft: Path, scratch: Path) -> None:
        tree, manifest = self.model["tree"], _model_files(self.store, self.model["tree"])
        if ADAPTER_CONFIG not in manifest.files:
            get_files(self.store, tree, manifest, draft)
            return
        events.note("Merging the adapter into its base.")
        get_files(self.store, tree, manifest, scratch / "adapter")
        args = self.spec.train.args
        folders = {
            "base": _fetch_model(self.store, self.model["base"], scratch / "base"),
            "adapter": scratch / "adapter",
            "target": draft,
        }
        trusted = isinstance(args, dict) and bool(args.get("trust_remote_code"))
        config = {name: str(folder) for name, folder in folders.items()}
        run_recipe("merging", {**config, "trust_remote_code": trusted})
        # With this, the folder is what a job with `merge: true` would have written.
        for metrics in scratch.glob("adapter/metrics.json"):
            shutil.copy(metrics, draft)


class SageMakerStep(FilesStep):
    """Packs the merged model as a model.tar.gz."""

    def __init__(self, merged: MergedStep) -> None:
        super().__init__(merged.context, merged.path.with_name("sagemaker") / sagemaker.ARCHIVE)
        self._merged = merged

    def inputs(self) -> object:
        return ["sagemaker", self._merged.key]

    def write(self, draft: Path, scratch: Path) -> None:
        self._merged.make()
        events.note(f"Packing {sagemaker.ARCHIVE}.")
        sagemaker.write_archive(self._merged.path, draft)


class Conversion:
    """A model as a GGUF file of 16 bits, which is made when a quantization first needs it."""

    def __init__(self, merged: MergedStep, llama: LlamaCpp, template: str, scratch: Path) -> None:
        self.merged, self.llama = merged, llama
        self._template, self._scratch = template, scratch

    @cached_property
    def inputs(self) -> object:
        return [self.merged.key, *map(self.llama.digest, (CONVERTER, QUANTIZER))]

    @cached_property
    def file(self) -> Path:
        # The converter names the model after its folder.
        model, file = self._scratch / self.merged.exported_run.name, self._scratch / ".model.gguf"
        model.mkdir()
        for name in self.merged.make().files:
            if "/" not in name and name != "chat_template.jinja":
                (model / name).symlink_to(self.merged.path / name)
        (model / "chat_template.jinja").write_text(self._template, encoding="utf-8")
        events.note("Converting the model to GGUF.")
        self.llama.convert(model, file)
        return file


class GgufStep(FilesStep):
    """Makes the GGUF file of one quantization."""

    def __init__(self, conversion: Conversion, kind: str, *, adds_bos: bool) -> None:
        merged = conversion.merged
        file = merged.path.with_name("gguf") / f"{merged.exported_run.name}-{kind}.gguf"
        super().__init__(merged.context, file)
        self._conversion, self._kind, self._adds_bos = conversion, kind, adds_bos

    def inputs(self) -> object:
        return ["gguf", self._conversion.inputs, self.path.name, self._adds_bos]

    def write(self, draft: Path, scratch: Path) -> None:
        source = self._conversion.file
        events.note(f"Quantizing it to {self._kind}.")
        self._conversion.llama.quantize(source, draft, self._kind, adds_bos=self._adds_bos)


def require_model(run: Run, model: Record) -> None:
    """Refuse an output that is neither a whole model nor an adapter with a known base."""
    names = _model_files(run.store, model["tree"]).files
    if ADAPTER_CONFIG in names and "base" not in model:
        raise InputError(
            f"{run.id} has an adapter, and its spec has no 'model' to merge it into.",
            "Name the base as 'model', or have the program save a whole model.",
        )
    if not {ADAPTER_CONFIG, "config.json"} & names.keys():
        raise InputError(
            f"The output of {run.id} has no config.json, so it is no model to export.",
            "Have the program call save_pretrained on TUNELOCK_OUTPUT_DIR.",
        )


def _model_files(store: Store, tree: str) -> Manifest:
    """Return an output's files without a script's checkpoints, and what it wrote elsewhere."""
    manifest = require_manifest(store, tree)
    private = set(manifest.about.get("unpublished", []))
    return manifest.only(n for n in manifest.files.keys() - private if not IN_CHECKPOINT.match(n))


def _fetch_model(store: Store, reference: Record, folder: Path) -> Path:
    if "hub" in reference:
        return download_model(reference["hub"], reference["commit"])
    if "uri" in reference:
        download_objects(reference["uri"], reference["digest"], folder)
    else:
        get_files(store, reference["tree"], require_manifest(store, reference["tree"]), folder)
    return folder
