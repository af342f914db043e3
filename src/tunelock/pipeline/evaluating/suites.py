"""Checks and stores the evaluation's inputs before any training is paid for."""

from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

from tunelock.data.prepare import READER_VERSION, prepare_held_out
from tunelock.data.sources import LocatedSource
from tunelock.errors import InputError
from tunelock.evaluation.defaults import all_labels
from tunelock.evaluation.items import read_items
from tunelock.evaluation.metrics import CLASSIFICATION, JUDGE, REWARD
from tunelock.evaluation.scores import Answer
from tunelock.evaluation.suites import Suite, suites_of
from tunelock.hashing import digest_value
from tunelock.pipeline.evaluating import models, rows
from tunelock.pipeline.evaluating.benchmarks import benchmark_identity, stage_benchmark
from tunelock.pipeline.evaluating.scoring import custom_scores
from tunelock.pipeline.evaluating.staged import StagedBaseline, StagedSuite, staged_suites
from tunelock.runs.catalog import NoSuchRunError, find_run
from tunelock.runs.context import Context
from tunelock.runs.endpoints import evaluation_endpoints, reward_identity
from tunelock.runs.keys import picks_best_checkpoint, shipped_rows
from tunelock.runs.named_runs import BASELINE_PIN, find_baseline_run, kept_baselines
from tunelock.runs.references import identity, is_available, keep_files, refer_to_files
from tunelock.runs.registration import Registration
from tunelock.runs.run import Run
from tunelock.runs.scratch import scratch_folder
from tunelock.runs.staged import Staged
from tunelock.source.bundle import Bundle
from tunelock.source.entries import resolve_entry
from tunelock.source.imports import collect_imports
from tunelock.source.task_files import task_files
from tunelock.spec.loading import section
from tunelock.staging.local_files import evaluation_files
from tunelock.staging.model import Model
from tunelock.staging.rows import locate_rows
from tunelock.staging.source import SourceStep, store_bundle
from tunelock.staging.step import Step
from tunelock.store import Store
from tunelock.store.records import Record
from tunelock.store.trees import files_under, is_stored, keep_tree

_VERSION = 4


class SuitesStep(Step):
    """Stages each suite's rows, baseline and code.

    Its result has a `StagedSuite` for each of the `suites`, and the `kept` trees by what they hold.
    A run that is given by its id reuses those trees, and needs none of the project's files.
    """

    name = "suites"

    def __init__(self, context: Context, staged: Staged) -> None:
        """`staged` has all that the run's key covers, which identifies the evaluated run."""
        super().__init__(context)
        self._staged = staged
        self._rows = staged.rows
        self._base = staged.model.reference
        self._suites = suites_of(self.spec)
        self._kept: Record = staged.evaluation.get("kept", {})

    def inputs(self) -> object:
        if not self._suites:
            return None
        own = {key: located.fingerprint for key, located in self._own_rows.items()}
        code = {key: bundle.digest for key, bundle in self._own_code.items()}
        settings = self.spec.evaluate.model_dump(mode="json", exclude_defaults=True)
        baselines = [self._baseline_identity(suite) for suite in self._suites]
        training = [self._rows.tree or None, self.spec.train.method, self._reward_names]
        earlier = [[tree for _, tree in self._earlier_rows(suite)] for suite in self._suites]
        return [
            _VERSION,
            READER_VERSION,
            settings,
            training,
            own,
            code,
            self._kept,
            baselines,
            earlier,
            *filter(None, [self._entry_files, self._chooses_on_validation, self._endpoints()]),
            *self._benchmarks,
            *filter(None, [self._base_key]),
        ]

    def compute(self) -> Record:
        kept = {key: self._kept[key] for key in self._wanted if key in self._kept}
        for key, bundle in self._own_code.items():
            kept[key] = {"tree": store_bundle(self.store, bundle)}
            if key == self._entry_key:
                kept[key]["entry"] = self._entry(bundle)
        for key, files in self._own_tasks.items():
            kept[key] = refer_to_files(files)
            keep_files(self.store, files, kept[key])
        result: Record = {"suites": {}, "kept": kept, "warnings": []}
        with scratch_folder() as folder:
            for suite in self._suites:
                if staged := self._stage(suite, kept, folder, result["warnings"]):
                    result["suites"][suite.name] = staged.to_json()
        if self._named_base:
            result["base"] = models.stage_model(self.context, self._named_base)
        result["held_out"] = self._rows.digests.get("eval")
        return {**result, **self._entry_files, "entry": kept.get(self._entry_key or "")}

    def is_valid(self, value: Record) -> bool:
        suites = staged_suites(value).values()
        needed = [*value["kept"].values(), *(suite.baseline.model or {} for suite in suites)]
        needed += [{"tree": suite.rows} for suite in suites if suite.benchmark]
        needed.append(value.get("base", {}))
        return all(is_available(self.store, each) for each in needed)

    def _endpoints(self) -> str | None:
        """Return a hash of the endpoints that the suites may call, and of what they are asked."""
        spec, unused = self.spec, {"secret", "concurrency", "timeout"}
        called = [spec.endpoints[n].model_dump(exclude=unused) for n in evaluation_endpoints(spec)]
        found = [called, reward_identity(spec), self._rows.profile.get("taught", {}).get("eval")]
        return digest_value(found) if any(found) else None

    @cached_property
    def _named_base(self) -> Model | None:
        """Return the model of `evaluate.base`. A run given by its id keeps the one that it has."""
        run, text = self.context.run, self.spec.evaluate.base
        if text is None:
            return None
        kept = self._staged.evaluation.get("base")
        if run and kept and text == section(run.invocation().spec, "evaluate").get("base"):
            return Model(kept)
        return models.locate_model(self.context, text)

    @property
    def _base_key(self) -> Record | None:
        return identity(self._named_base.whole_reference) if self._named_base else None

    @property
    def _reward_names(self) -> list[str]:
        return [reward.name for reward in self.spec.train.rewards]

    @property
    def _chooses_on_validation(self) -> bool:
        """Return whether `data.validation` picks the checkpoint, and so is not held out."""
        spec = self.spec
        return picks_best_checkpoint(spec) and "validation" in shipped_rows(spec, self._staged)

    @property
    def _entry_key(self) -> str | None:
        return self.spec.evaluate.entry and f"entry {self.spec.evaluate.entry}"

    def _rows_key(self, suite: Suite) -> str | None:
        if suite.data is None:
            return None
        declared = [suite.data.model_dump(mode="json"), rows.reading_method(self.spec, suite)]
        declared += ["prompts"] * suite.takes_prompts
        return f"rows {digest_value(declared)[:16]}"

    @property
    def _wanted(self) -> list[str]:
        """Return the keys of the trees that the suites need."""
        keys = [self._entry_key, *map(self._rows_key, self._suites)]
        keys += [suite.metric_file and f"metric {suite.metric_file}" for suite in self._suites]
        keys += [suite.task_file and f"task {suite.task_file}" for suite in self._suites]
        return [key for key in keys if key]

    def _is_kept(self, key: str) -> bool:
        return key in self._kept and is_stored(self.store, self._kept[key]["tree"])

    @cached_property
    def _own_rows(self) -> dict[str, LocatedSource]:
        """Return the suites' own data that is not stored yet, by key."""
        return {
            key: locate_rows(suite.data.train, self.context)
            for suite in self._suites
            if suite.data and (key := self._rows_key(suite)) and not self._is_kept(key)
        }

    @cached_property
    def _own_code(self) -> dict[str, Bundle]:
        """Return the code of custom metrics and of `evaluate.entry` that is not stored yet."""
        found = {
            f"metric {file}": collect_imports([file], self.context.folder)
            for suite in self._suites
            if (file := suite.metric_file) and not self._is_kept(f"metric {file}")
        }
        if self._entry_key and not self._is_kept(self._entry_key):
            found[self._entry_key] = SourceStep(self.context).whole_bundle
        return found

    @cached_property
    def _own_tasks(self) -> dict[str, dict[str, Path]]:
        """Return the files of local benchmarks that are not stored yet."""
        return {
            f"task {file}": task_files(file, self.context.folder)
            for suite in self._suites
            if (file := suite.task_file) and not self._is_kept(f"task {file}")
        }

    @property
    def _benchmarks(self) -> list[object]:
        """Return what the benchmarks' rows depend on."""
        named = [benchmark_identity(self.context, s) for s in self._suites if s.settings.benchmark]
        return [*named, *map(refer_to_files, self._own_tasks.values())]

    def _entry(self, bundle: Bundle) -> dict[str, str]:
        train = self.spec.train.model_copy(update={"entry": self.spec.evaluate.entry})
        spec = self.spec.model_copy(update={"train": train})
        return resolve_entry(spec, bundle, "evaluate.entry")

    @cached_property
    def _entry_files(self) -> Record:
        """Return the local files that the arguments or variables of `evaluate.entry` name."""
        if not self._entry_key:
            return {}
        local = self._staged.local_files.to_json()
        files = {**local.get("files", {}), **evaluation_files(self.context)}
        found = {
            "files": {path: content for path, content in files.items() if content},
            "executable": local.get("executable"),
        }
        return {name: value for name, value in found.items() if value}

    @cached_property
    def _candidate(self) -> Run | None:
        """Return the evaluated run, which may not be recorded yet. None is a model of no run."""
        context, evaluated = self.context, self.context.options.evaluated_model
        if (
            context.run
            and not context.run.trains
            and evaluated == context.run.record["subject"]["name"]
        ):
            return context.run
        if evaluated:
            return (
                find_run(evaluated.removeprefix("run:")) if evaluated.startswith("run:") else None
            )
        if context.lock:
            return Run(self.store, context.lock.run)
        return Registration(context, self._staged).run

    def _baseline(self, suite: Suite) -> str:
        """Return a suite's baseline, with a run's name replaced by the id that it means."""
        context, text = self.context, suite.baseline.model
        if not text.startswith("run:"):
            return text
        pin = f"{BASELINE_PIN}{text}"
        if pin not in context.pins:
            locked = context.lock and context.lock.pinned(pin)
            context.pins[pin] = locked or self._kept_baseline(pin) or self._new_baseline(text)
        return context.pins[pin]

    def _kept_baseline(self, pin: str) -> str | None:
        candidate = None if self.context.options.refresh else self._candidate
        return kept_baselines(candidate).get(pin) if candidate else None

    def _new_baseline(self, text: str) -> str:
        candidate = self._candidate
        # A run of `eval` has the model of another run.
        evaluated = (
            candidate.record.get("subject", {}).get("run", candidate.id) if candidate else None
        )
        return f"run:{find_baseline_run(self.context, text.removeprefix('run:'), evaluated).id}"

    def _baseline_identity(self, suite: Suite) -> object:
        text = self._baseline(suite)
        if text == "base" or text.startswith("run:") or suite.baseline.endpoint:
            return text
        return models.locate_model(self.context, text).whole_reference

    def _stage_baseline(self, suite: Suite) -> StagedBaseline:
        text = self._baseline(suite)
        if text == "base":
            return StagedBaseline()
        if name := suite.baseline.endpoint:
            return StagedBaseline(name=f"the endpoint {name} ({self.spec.endpoints[name].model})")
        name = text.removeprefix("run:")
        if text != suite.baseline.model:
            try:
                find_run(name)
            except NoSuchRunError:
                raise InputError(
                    f"{suite.key}.baseline: {name}, which this run was compared with, is gone.",
                    "Run the spec with --refresh for today's baseline, or name another.",
                ) from None
        if suite.is_reported and not self.spec.evaluate.entry:
            finished = models.finished_attempt(find_run(name))
            return StagedBaseline(name=name, metrics=finished.result.metrics)
        model = models.locate_model(self.context, text)
        return StagedBaseline(name=name, model=models.stage_model(self.context, model))

    def _stage(
        self, suite: Suite, kept: Record, scratch: Path, warnings: list[str]
    ) -> StagedSuite | None:
        """Return a suite's inputs, or None if the training data holds all of its rows."""
        baseline = self._stage_baseline(suite)
        if suite.is_reported:
            return StagedSuite(metric=str(suite.metric), baseline=baseline)
        folder = scratch / "suites" / suite.name
        folder.mkdir(parents=True)

        @cache
        def training() -> Path:
            return rows.fetch_rows(self.store, self._rows.tree, "train", scratch)

        if suite.settings.benchmark:
            staged = stage_benchmark(self.store, suite, kept.get(f"task {suite.task_file}"), folder)
            overlapping = self._left_out(suite, folder / "eval.jsonl", training, warnings)
            found = {"baseline": baseline, "overlapping": overlapping}
            return None if overlapping is None else staged.model_copy(update=found)
        tree = self._stage_rows(suite, kept, folder, warnings)
        is_taught = suite.data is None and bool(self._rows.profile.get("taught", {}).get("eval"))
        if is_taught and "planned" in self._rows.teacher:
            # A plan has only stand-ins for the references, by which no metric can be checked.
            metric = suite.metric or (REWARD if self._reward_names else JUDGE)
            return StagedSuite(metric=metric, baseline=baseline, rows=tree)
        file = rows.fetch_rows(self.store, tree, "eval", folder)
        items, profile = read_items(file), self._rows.profile
        labels = list(profile.get("labels", {}).get("train", {}))
        metric = rows.choose_metric(self.spec, suite, items, labels, folder)
        code = kept[f"metric {suite.metric_file}"]["tree"] if suite.metric_file else None
        if code:
            # A trial on one row finds a metric that cannot be imported or called.
            custom_scores(
                self.store, code, metric, items[:1], [Answer(0.0, items[0].reference or "")]
            )
        if (overlapping := self._left_out(suite, file, training, warnings)) is None:
            return None
        count = profile.get("rows", {}).get("train", 0)
        seed = self.spec.data.seed if self.spec.data else 0
        staged = StagedSuite(
            metric=metric,
            baseline=baseline,
            rows=tree,
            overlapping=overlapping,
            code=code,
            labels=all_labels(items, labels) if metric == CLASSIFICATION else [],
            examples=rows.choose_examples(suite, items, training, count, seed),
            few_shot=rows.choose_few_shot(suite, metric, items, labels, training, count, seed),
        )
        # Only what is set is stored, so a suite without endpoints keeps its cached verdict.
        extra = {"endpoints": self._endpoints(), "is_taught": is_taught}
        return staged.model_copy(update={key: value for key, value in extra.items() if value})

    def _stage_rows(self, suite: Suite, kept: Record, folder: Path, warnings: list[str]) -> str:
        key = self._rows_key(suite)
        if key is None or suite.data is None:
            return self._rows.tree
        if key in self._own_rows:
            method = rows.reading_method(self.spec, suite)
            warnings += prepare_held_out(
                suite.data, method, self._own_rows[key], folder, suite.key, suite.takes_prompts
            )
            kept[key] = {"tree": keep_tree(self.store, files_under(folder))}
        return str(kept[key]["tree"])

    def _earlier_rows(self, suite: Suite) -> list[tuple[Store, str]]:
        """Return the rows that other runs have trained the evaluated model or its baseline on."""
        named = self.context.options.evaluated_model, self._baseline(suite), self.spec.evaluate.base
        runs = [text.removeprefix("run:") for text in named if text and text.startswith("run:")]
        runs += models.run_behind(self.spec.model, self._base)
        return [] if suite.is_reported else list(models.training_rows(runs))

    def _left_out(
        self, suite: Suite, file: Path, training: Callable[[], Path], warnings: list[str]
    ) -> list[int] | None:
        """Return the positions of the rows that are not held out, or None if that is all."""
        overlapping = self._overlapping(suite, file, training)
        if len(overlapping) < file.read_bytes().count(b"\n"):
            return overlapping
        problem = f"{suite.key}: the training data holds every held-out row, or a near copy"
        if suite.settings.gate:
            raise InputError(f"{problem}.", "Give other rows, or use 'data.holdout'.")
        warnings.append(f"{problem}, so there is no verdict on them.")
        return None

    def _overlapping(self, suite: Suite, file: Path, training: Callable[[], Path]) -> list[int]:
        """Return the positions of the rows that either model was trained or selected on."""
        from tunelock.data.overlap import overlapping_rows

        found: set[int] = set()
        known = (
            {} if suite.data or suite.settings.benchmark else self._rows.profile["overlap"]["eval"]
        )
        if self._rows and not (known and known["exact"] + known["near"] == 0):
            found.update(overlapping_rows(file, training()))
        if self._chooses_on_validation:
            with scratch_folder() as folder:
                validation = rows.fetch_rows(self.store, self._rows.tree, "validation", folder)
                found.update(overlapping_rows(file, validation))
        for store, tree in self._earlier_rows(suite):
            with scratch_folder() as folder:
                found.update(overlapping_rows(file, rows.fetch_rows(store, tree, "train", folder)))
        return sorted(found)
