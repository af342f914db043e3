"""Compares runs: the settings in which they differ, and a paired ranking of their scores."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from tunelock.errors import DamagedError, InputError, suggest
from tunelock.evaluation.comparison import Ranked, rank
from tunelock.evaluation.statistics import Clusters, Interval
from tunelock.evaluation.verdict import Verdict
from tunelock.reports.summary import summarize
from tunelock.runs.run import Run
from tunelock.runs.verdicts import read_scores
from tunelock.store.records import Record
from tunelock.store.trees import in_parallel
from tunelock.words import flattened

_HASH_LENGTHS = (40, 64)


class Compared(BaseModel):
    """One run of a comparison.

    Its gain, interval and p-value are against the best run, corrected for multiple comparisons.
    """

    run: str
    """The run's id."""
    status: str
    """Its status."""
    settings: dict[str, Any]
    """Only the settings in which the runs differ. None stands for a default."""
    score: float | None = None
    """Its score on the rows that were paired."""
    bounds: tuple[float, float] | None = None
    """The range of `score` had its cut answers been finished. The comparison allows for it."""
    gain: float | None = None
    """Its gain over the best run. None for that run itself."""
    interval: tuple[float, float] | None = None
    """The 95% interval of `gain`."""
    p_value: float | None = None
    """The two-sided p-value of `gain`."""
    tied_with: list[str] = []
    """The runs from which it cannot be told apart."""
    note: str | None = None
    """Why it is not paired with the others."""


class Comparison(BaseModel):
    """The result of `compare`. `tunelock compare --json` prints the same fields."""

    runs: list[Compared]
    """The runs, best first."""
    best: str | None = None
    """The id of the best run."""
    suite: str | None = None
    """The suite whose scores are compared."""
    metric: str | None = None
    """The metric of those scores."""
    n: int | None = None
    """How many rows were paired. None if each run has only a single number."""
    clusters: int | None = None
    """How many independent groups they form, if fewer than `n` since some share a prompt."""
    is_share: bool = False
    """Whether scores lie from 0 to 1, and are shown as percentages."""
    measures_style: bool = False
    """Whether the score is a loss on answers, which shows only closeness to their style."""


def compare_runs(runs: Sequence[Run], suite: str | None = None) -> Comparison:
    """Rank the runs that share the most common metric and rows, and list the others."""
    verdicts = _verdicts(runs, suite)
    settings = {run.id: dict(_settings(run, verdicts.get(run.id))) for run in runs}
    keys = sorted({key for each in settings.values() for key in each})

    def differs(key: str) -> bool:
        # The evaluation settings are known only for runs with a verdict.
        among = verdicts if key.startswith("evaluate.") else settings
        return len({json.dumps(settings[run].get(key)) for run in among}) > 1

    differing = list(filter(differs, keys))
    statuses = in_parallel(lambda run: summarize(run)["status"], runs)
    entries = {
        run.id: Compared(
            run=run.id,
            status=status,
            settings={key: settings[run.id].get(key) for key in differing},
            note="no verdict",
        )
        for run, status in zip(runs, statuses, strict=True)
    }
    for name in [name for name, verdict in verdicts.items() if verdict.is_untrusted]:
        entries[name].note = "its judge failed the controls"
        del verdicts[name]
    if not verdicts:
        return Comparison(runs=list(entries.values()))
    rows = {run.id: _Rows(run, verdicts[run.id]) for run in runs if run.id in verdicts}
    kinds = [each.kind for each in rows.values()]
    most_common = max(kinds, key=kinds.count)
    paired = {name: each for name, each in rows.items() if each.kind == most_common}
    first = verdicts[next(iter(paired))]
    for name in rows.keys() - paired.keys():
        metric = verdicts[name].metric
        entries[name].note = (
            f"evaluated with {metric}"
            if metric != first.metric
            else "evaluated on other rows, or otherwise"
        )
    ranking, clusters = _rank_runs(paired, verdicts)
    n = sum(clusters.sizes)
    for name, ranked in ranking.items():
        entries[name] = entries[name].model_copy(update={**vars(ranked), "note": None})
    return Comparison(
        runs=[entries[name] for name in dict.fromkeys([*ranking, *entries])],
        best=next(iter(ranking)),
        suite=first.suite,
        metric=first.metric,
        n=n or None,
        clusters=len(clusters) if len(clusters) < n else None,
        measures_style=any(verdicts[name].measures_style for name in paired),
        is_share=all(verdicts[name].is_share for name in paired),
    )


class _Rows:
    """A run's scores by row, without the texts. Runs of the same `kind` can be paired."""

    def __init__(self, run: Run, verdict: Verdict) -> None:
        self.scores: list[float] = []
        self.bounds: list[Interval | None] = []
        self.clusters: list[str | None] = []
        self.tokens: list[int] = []
        self.left_out: set[int] = set()
        questions = hashlib.sha256()
        try:
            for index, row in enumerate(read_scores(run.store, verdict)):
                self.scores.append(row.candidate.score)
                self.bounds.append(row.candidate.bounds)
                self.clusters.append(row.cluster)
                self.tokens.append(row.tokens or 1)
                self.left_out.update([] if row.counts else [index])
                # Runs that differ in their system prompt still answer the same questions.
                turns = [turn for turn in row.prompt if turn["role"] != "system"]
                questions.update(json.dumps([turns, row.reference]).encode())
        except DamagedError as error:
            raise DamagedError(str(error), f"`tunelock run {run.id}` scores it again.") from error
        self.kind = verdict.metric, verdict.scoring, verdict.lower_is_better, questions.hexdigest()


def _rank_runs(
    rows: dict[str, _Rows], verdicts: dict[str, Verdict]
) -> tuple[dict[str, Ranked], Clusters]:
    """Rank the runs, and return the clusters of the rows on which they were paired."""
    first = verdicts[next(iter(rows))]
    # A row that any of them was trained on would favour that run.
    left_out = set().union(*(each.left_out for each in rows.values()))
    # Losses compare only for the same number of tokens, which tokenizers do not agree on.
    tokens = rows[next(iter(rows))].tokens
    kept = [index for index in range(len(tokens)) if index not in left_out]
    scores = {
        name: [each.scores[index] * (each.tokens[index] / tokens[index]) for index in kept]
        for name, each in rows.items()
    }
    # The rows are the same for all, but scores of an earlier version name no clusters.
    keys = max((each.clusters for each in rows.values()), key=any)
    clusters = Clusters(keys[index] for index in kept)
    if kept:
        bounds = {name: [each.bounds[index] for index in kept] for name, each in rows.items()}
        return rank(first.metric, scores, first.lower_is_better, clusters, bounds), clusters
    totals = {name: [verdicts[name].candidate] for name in rows}
    ranked = rank(first.metric, totals, first.lower_is_better)
    return {name: Ranked(each.score, each.gain) for name, each in ranked.items()}, clusters


def _verdicts(runs: Sequence[Run], suite: str | None) -> dict[str, Verdict]:
    """Return the verdict on `suite`, by default the first one, of each run that has it."""
    evaluated = {
        run.id: {each.suite: each for each in Verdict.model_validate(found).all_suites}
        for run in runs
        if (found := run.report().get("evaluation"))
    }
    names = [name for suites in evaluated.values() for name in suites]
    if suite is not None and suite not in names:
        raise InputError(f"None of the runs has a suite '{suite}'.", suggest(suite, set(names)))
    suite = suite or next(iter(names), None)
    return {run: suites[suite] for run, suites in evaluated.items() if suite and suite in suites}


def _settings(run: Run, verdict: Verdict | None) -> Iterator[tuple[str, Any]]:
    """Yield a run's inputs under the spec's dotted keys, with files by a short hash."""
    yield from _with_short_hashes(verdict.settings if verdict else {}, "evaluate.")
    subject = run.record.get("subject", {})
    if "run" in subject:
        yield "judged", subject["run"]
    if "checkpoint" in subject:
        yield "checkpoint", subject["checkpoint"]
    # An evaluation of a run has the settings of that run.
    if "run" in subject and (trained := Run(run.store, subject["run"])).record:
        run = trained
    inputs: Record = {
        k: v for k, v in run.record["inputs"].items() if k not in ("recipe", "evaluate")
    }
    if model := inputs.pop("model", None):
        hub = "hub" in model and f"{model['hub']}@{model['commit'][:8]}"
        yield "model", run.record.get("subject", {}).get("name") or hub or model["digest"][:8]
    if requirements := inputs.pop("requirements", None):
        yield "requirements", hashlib.sha256(json.dumps(requirements).encode()).hexdigest()[:8]
    yield from _with_short_hashes(inputs, "")


def _with_short_hashes(values: Record, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in flattened(values, prefix).items():
        is_hash = isinstance(value, str) and len(value) in _HASH_LENGTHS and value.isalnum()
        yield key, value[:8] if is_hash else value
