"""Suites with `benchmark`: tries the lm-eval task before the training, and pairs its scores."""

import json
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from tunelock.errors import InputError, MissingExtraError
from tunelock.evaluation.aggregation import compute_verdict
from tunelock.evaluation.scores import Answer, Scored
from tunelock.evaluation.suites import Suite
from tunelock.evaluation.verdict import Verdict
from tunelock.job.description import Job
from tunelock.pipeline.evaluating.generated import Candidate, Prompts
from tunelock.pipeline.evaluating.generation import write_prompts
from tunelock.pipeline.evaluating.rows import fetch_rows
from tunelock.pipeline.evaluating.staged import StagedBenchmark, StagedSuite
from tunelock.runs import events
from tunelock.runs.context import Context
from tunelock.runs.references import fetch_staged
from tunelock.runs.scratch import scratch_folder
from tunelock.runs.verdicts import keep_scores
from tunelock.source.imports import bundle_path
from tunelock.store import Store
from tunelock.store.records import Record
from tunelock.store.trees import files_under, keep_tree

_UNKNOWN_COUNTS = ("capped", "cut", "unparsed")


def benchmark_options(suite: Suite) -> Record:
    """Return what a suite asks of lm-eval, and lm-eval's version, which the job gets too."""
    from importlib import metadata

    try:
        version = metadata.version("lm_eval")
    except metadata.PackageNotFoundError:
        raise MissingExtraError(
            f"{suite.key}.benchmark needs lm-eval, which is not installed.",
            "Install the 'benchmarks' extra: in a clone, `pip install '.[benchmarks]'`.",
        ) from None
    # Without `shots`, the task has its own number of examples.
    given = suite.settings.model_dump(
        include={"limit", "shots", "max_new_tokens"}, exclude_unset=True, exclude_none=True
    )
    task = bundle_path(suite.task_file) if suite.task_file else suite.settings.benchmark
    return {"task": task, "version": version, **given}


def benchmark_identity(context: Context, suite: Suite) -> object:
    """Return what a task's rows depend on, apart from local files. `--refresh` lists them anew."""
    listed = context.pin(f"benchmark {suite.settings.benchmark}", lambda: f"{time.time():.0f}")
    return [benchmark_options(suite), listed]


def stage_benchmark(store: Store, suite: Suite, files: Record | None, folder: Path) -> StagedSuite:
    """Try a task with blank answers, store its rows from `folder`, and choose its metric.

    `files` refers to a local task's files.
    """
    options = benchmark_options(suite)
    events.note(f"Trying the benchmark {suite.settings.benchmark}.")
    found = _try_task(store, suite, options, files)
    metrics: dict[str, bool] = found["metrics"]
    if not metrics:
        raise InputError(
            f"{suite.key}.benchmark: no metric of {suite.settings.benchmark} is a mean of the "
            "scores of all its rows, so two models cannot be compared row by row.",
            "Choose another task, or one task of this group.",
        )
    # A metric's name alone stands for its first filter.
    named = (name for name in metrics if suite.metric in (None, name, name.partition(",")[0]))
    if (metric := next(named, None)) is None:
        raise InputError(
            f"{suite.key}.metric: {suite.settings.benchmark} does not score rows by "
            f"'{suite.metric}'.",
            f"Choose from: {'; '.join(metrics)}.",
        )
    (folder / "eval.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in found["rows"]))
    # So that the tree, which identifies an evaluation's rows, differs with their examples.
    (folder / "benchmark.json").write_text(json.dumps(options))
    benchmark = StagedBenchmark(options=options, files=files, lower_is_better=metrics[metric])
    return StagedSuite(
        metric=metric, rows=keep_tree(store, files_under(folder)), benchmark=benchmark
    )


def _try_task(store: Store, suite: Suite, options: Record, files: Record | None) -> Record:
    with scratch_folder() as folder:
        config, result, task = (folder / name for name in ("config.json", "result.json", "task"))
        task.mkdir()
        if files:
            fetch_staged(store, files["tree"], task)
        config.write_text(json.dumps({**options, "result": str(result)}))
        ended = subprocess.run(
            [sys.executable, "-P", "-m", "tunelock.recipes.lm_eval_tasks", config],
            cwd=task,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
        )
        if ended.returncode == 0:
            return dict(json.loads(result.read_bytes()))
        reason = ended.stderr.strip().rpartition("\n")[2].replace(f"{task}/", "")
    if ended.returncode == InputError.exit_code:
        raise InputError(f"{suite.key}.benchmark: {reason.partition(': ')[2]}")
    raise InputError(
        f"{suite.key}.benchmark: lm-eval cannot run {suite.settings.benchmark}. "
        f"{reason.rstrip('.') or f'It exited with {ended.returncode}'}.",
        "It must work with the `lm-eval` command in the spec's folder.",
    )


class BenchmarkSuite:
    """One suite whose rows lm-eval asks and scores. It is used like a `GeneratedSuite`."""

    def __init__(self, store: Store, staged: StagedSuite, candidate: Candidate) -> None:
        assert staged.benchmark
        self._store = store
        self._staged = staged
        self._benchmark = staged.benchmark
        self._candidate = candidate
        with scratch_folder() as folder:
            lines = fetch_rows(store, staged.rows, "eval", folder).read_bytes().splitlines()
        self._rows: list[Record] = [json.loads(line) for line in lines]

    def prompts(self, training: Job, folder: Path) -> dict[str, Prompts]:
        """Write the list of rows that the models are scored on, and return it by their role."""
        ids = ({key: row[key] for key in ("task", "doc_id", "doc_hash")} for row in self._rows)
        file, candidate = write_prompts(ids, folder), self._candidate
        options = {"benchmark": self._benchmark.options, "files": self._benchmark.files}
        found = {"candidate": Prompts(candidate.model, candidate.model, file, options)}
        if other := self._staged.baseline.model:
            found["baseline"] = Prompts(other, other, file, options)
        elif base := candidate.base:
            template = candidate.model if candidate.is_tuned else base
            found["baseline"] = Prompts(base, template, file, options)
        return found

    def verdict(self, given: Mapping[str, list[Record]], sweep_size: int = 1) -> Verdict:
        """Return the verdict on the rows that lm-eval has scored for both models."""
        metric, overlapping = self._staged.metric, set(self._staged.overlapping)
        roles = [given[role] for role in ("candidate", "baseline") if role in given]
        rows = []
        for index, (row, *records) in enumerate(zip(self._rows, *roles, strict=True)):
            if all(metric in each["scores"] for each in records):
                after, *before = (Answer(each["scores"][metric], each["text"]) for each in records)
                scored = Scored(
                    row["prompt"],
                    row["reference"],
                    after,
                    before[0] if before else None,
                    overlaps=index in overlapping,
                    cluster=row["doc_hash"],
                    row=index + 1,
                )
                rows.append(scored)
        if not any(row.counts for row in rows):
            raise InputError(f"lm-eval gave no row a finite {metric}.", "Choose another metric.")
        task = self._benchmark.options["task"]
        name = f"{PurePosixPath(task).stem if self._benchmark.files else task}/{metric}"
        verdict = compute_verdict(name, rows, self._benchmark.lower_is_better, sweep_size)
        # lm-eval does not say which answers were cut or unreadable.
        unknown = (f"{who}{kind}" for who in ("", "baseline_") for kind in _UNKNOWN_COUNTS)
        scores = keep_scores(self._store, rows)
        return verdict.model_copy(update={**dict.fromkeys(unknown), "scores": scores})
