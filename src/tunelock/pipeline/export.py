"""Exports a trained model: for the `export` command, and for a spec with `export` or `merge`."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from tunelock.errors import InputError
from tunelock.evaluation.suites import suites_of
from tunelock.evaluation.verdict import Verdict
from tunelock.exporting import delivery, files
from tunelock.exporting.llama_cpp import CONVERTER, QUANTIZER, SERVER, LlamaCpp
from tunelock.exporting.programs import require_training_libraries
from tunelock.file_locks import locked
from tunelock.hashing import digest_file
from tunelock.home import hash_cache, home_folder
from tunelock.pipeline.evaluate import step_for_attempt
from tunelock.pipeline.evaluating.generated import Candidate, can_be_served
from tunelock.pipeline.evaluating.models import output_of
from tunelock.pipeline.results import Exported, IdentifiedRun, Output
from tunelock.runs.attempts import Attempt
from tunelock.runs.context import Context
from tunelock.runs.exports import Export, exports_folder
from tunelock.runs.scratch import scratch_folder
from tunelock.spec.export import ExportSettings
from tunelock.spec.source import Source
from tunelock.staging.model import small_files
from tunelock.staging.step import PENDING, SKIPPED, Step, StepValue
from tunelock.store.records import Record
from tunelock.store.trees import Manifest, describe, differing

_MODELFILE = "Modelfile"


class ExportStep(Step):
    """Makes one format's files, evaluates each GGUF file, and delivers those that pass."""

    name = "export"

    def __init__(
        self,
        run: IdentifiedRun,
        trained: Attempt,
        settings: ExportSettings,
        given: Path | None = None,
    ) -> None:
        """With `given`, that GGUF file is evaluated, and none is made."""
        super().__init__(run.context)
        self._run, self._trained, self._settings, self._given = run, trained, settings, given
        self._model = output_of(self.store, trained)
        self._merged = files.MergedStep(run.context, run.run, self._model)
        self._llama = _llama_cpp(run.context, settings)
        self._to = settings.to and run.context.path(settings.to).resolve()

    @cached_property
    def _evaluation(self) -> Step:
        return step_for_attempt(self._run, self._trained)

    def inputs(self) -> object:
        common = [self._run.run.id, self._merged.key, self._settings.format]
        places = [str(self._to or ""), str(exports_folder(self._run.run.id))]
        if self._settings.format != "gguf":
            return [common, places]
        given = self._given and [str(self._given), digest_file(self._given, hash_cache())]
        tools = map(self._llama.digest, [SERVER] if given else [CONVERTER, QUANTIZER, SERVER])
        made = given or self._settings.quantize
        return [common, places, made, [*tools], self._evaluation.key, self._system]

    def compute(self) -> Record:
        run = self._run.run
        files.require_model(run, self._model)
        with locked(home_folder("exports") / f".{run.id}.lock"):
            if self._settings.format == "gguf":
                export = self._gguf()
            else:
                is_merged = self._settings.format == "merged"
                step = self._merged if is_merged else files.SageMakerStep(self._merged)
                folder = step.path if is_merged else step.path.parent
                export = self._export(folder, files=step.make().files)
            # If no file has passed, the earlier export may still be in use, and stays.
            if self._to and export.passed:
                export = delivery.deliver(export, run.name, self._to)
        return export.model_dump(mode="json", exclude={"format"})

    def is_valid(self, value: Record) -> bool:
        is_whole = not differing(Manifest(value["files"]), Path(value["folder"]), hash_cache())
        return is_whole and (value["passed"] or Path(value["quantizations"][0]["file"]).is_file())

    def export_of(self, result: StepValue) -> Export:
        # A stored record has a `format` of its own: the version of its layout.
        return Export.model_validate({**result.value, "format": self._settings.format})

    @property
    def _system(self) -> str | None:
        return self.spec.data.system if self.spec.data else None

    def _export(self, folder: Path, **fields: object) -> Export:
        named = {"run": self._run.run.id, "format": self._settings.format, "folder": str(folder)}
        return Export.model_validate({**named, **fields})

    def _gguf(self) -> Export:
        # Imported late, so that an unchanged re-run loads no tokenizer and no HTTP client.
        from tunelock.exporting.chat_format import ChatFormat
        from tunelock.exporting.ollama import modelfile
        from tunelock.pipeline.evaluating.served import ServedEvaluation, ServedFile

        own = small_files(self.store, self._model)
        has_tokenizer = (own / "tokenizer.json").is_file() or "base" not in self._model
        chat = ChatFormat(
            own if has_tokenizer else small_files(self.store, self._model["base"]), self._system
        )
        if self._given:
            made = {self._given.name: self._given}
        else:
            made = self._quantize(chat.gguf_template, adds_bos=bool(chat.bos))
        stored = self._evaluation.run().value
        base, metrics = self._run.job.models.get("model"), self._trained.result.metrics
        candidate = Candidate(self._model, base, metrics=metrics)
        trained = Verdict.model_validate(stored) if stored else None
        evaluation = ServedEvaluation(self._run, candidate, trained)
        verdicts = [
            evaluation.evaluate(name, ServedFile(file, self._llama, chat, self.store))
            for name, file in sorted(made.items(), key=lambda each: each[1].stat().st_size)
        ]
        passed = [Path(each.file) for each in verdicts if each.passed]
        folder, shipped = Path(verdicts[0].file).parent, [] if self._given else passed
        if shipped:
            (folder / _MODELFILE).write_text(modelfile(passed[0].name, chat), encoding="utf-8")
            shipped = [*shipped, folder / _MODELFILE]
        return self._export(
            folder,
            files=describe({file.name: file for file in shipped}, hash_cache()).files,
            passed=bool(passed),
            quantizations=verdicts,
            smallest=passed[0].name if passed else None,
            unchecked=evaluation.unchecked,
        )

    def _quantize(self, template: str, *, adds_bos: bool) -> dict[str, Path]:
        made = {}
        with scratch_folder() as scratch:
            conversion = files.Conversion(self._merged, self._llama, template, scratch)
            for kind in self._settings.quantize:
                step = files.GgufStep(conversion, kind, adds_bos=adds_bos)
                step.make()
                made[kind] = step.path
        return made


def export_model(output: Output) -> Exported:
    """Make the exports that the spec asks for."""
    assert output.trained.attempt is not None
    steps = export_steps(output.trained.training, output.trained.attempt)
    results = [step.run() for step in steps]
    exports = tuple(map(ExportStep.export_of, steps, results))
    return Exported("ran" if any(each.state == "ran" for each in results) else "cached", exports)


def cached_exports(run: IdentifiedRun, trained: Attempt) -> StepValue:
    """Return whether all of the spec's exports are made, and `passed`. This writes nothing."""
    # A missing llama.cpp is for the step itself to report.
    with suppress(InputError):
        results = [step.cached() for step in export_steps(run, trained)]
        if PENDING not in results:
            passed = all(result.value["passed"] for result in results)
            return StepValue("cached", {"passed": passed}) if results else SKIPPED
    return PENDING


def export_steps(run: IdentifiedRun, trained: Attempt) -> list[ExportStep]:
    """Return a step for each entry of `export`, and for a `merge` that the job has not done."""
    wanted = list(run.context.spec.export)
    if needs_merge(run, trained) and all(each.format != "merged" for each in wanted):
        wanted.insert(0, ExportSettings(format="merged"))
    return [ExportStep(run, trained, each) for each in wanted if not run.context.is_in_sweep]


def needs_merge(run: IdentifiedRun, trained: Attempt) -> bool:
    """Return whether `merge` was set after the training had ended with an adapter."""
    return run.context.spec.train.merge and "base" in output_of(run.context.store, trained)


def check_spec_exports(context: Context) -> None:
    """Refuse a spec whose `export` cannot be made, or cannot pass."""
    spec = context.spec
    check_exports(context, spec.export)
    for suite in suites_of(spec) if any(each.format == "gguf" for each in spec.export) else ():
        if suite.settings.gate and not can_be_served(spec, suite, suite.metric):
            raise InputError(
                f"export: no GGUF file could pass {suite.key}.gate, since llama-server cannot "
                "answer a benchmark, a program's own metric or a task with train.tools.",
                "Remove that gate, or the export. `tunelock export` can still make the files.",
            )


def check_exports(context: Context, wanted: list[ExportSettings]) -> None:
    """Refuse an export that is bound to fail, while nothing has been paid for."""
    for settings in wanted:
        if settings.to:
            delivery.check_folder(folder := context.path(settings.to).resolve(), context.folder)
            if _is_in_source(context, folder):
                delivery.check_folder_in_source(folder)
        if settings.format == "gguf":
            llama = _llama_cpp(context, settings)
            for name in (CONVERTER, QUANTIZER, SERVER):
                llama.tool(name)
            llama.check_types(settings.quantize)
        train = context.spec.train
        if settings.format == "gguf" or (train.lora and not train.merge):
            require_training_libraries()


def _is_in_source(context: Context, folder: Path) -> bool:
    """Return whether a folder lies in one that the spec ships whole."""
    source = context.spec.source or (Source() if context.spec.train.entry else None)
    if source is None or source.git:
        return False
    return folder.is_relative_to(context.path(source.path or ".").resolve())


def _llama_cpp(context: Context, settings: ExportSettings) -> LlamaCpp:
    return LlamaCpp.find(context.path(settings.llama_cpp) if settings.llama_cpp else None)
