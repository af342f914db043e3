"""Evaluates one suite on what the models generate: which requests it needs, and its verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from tunelock.errors import InputError
from tunelock.evaluation import metrics
from tunelock.evaluation.aggregation import compute_verdict
from tunelock.evaluation.classification import classify
from tunelock.evaluation.defaults import TokenLimits, default_limits
from tunelock.evaluation.items import Item, item_of, items_for
from tunelock.evaluation.scores import Answer, Scored
from tunelock.evaluation.suites import Suite
from tunelock.evaluation.verdict import Verdict
from tunelock.job.description import Job
from tunelock.pipeline.evaluating.generation import write_prompts
from tunelock.pipeline.evaluating.rows import is_trained_task
from tunelock.pipeline.evaluating.scoring import Scorer, with_generation
from tunelock.pipeline.evaluating.staged import FewShot, StagedSuite
from tunelock.runs.verdicts import keep_scores
from tunelock.spec.root import Spec
from tunelock.spec.trl_defaults import COMPLETION_LENGTH, GENERATIONS
from tunelock.store import Store
from tunelock.store.records import Record
from tunelock.words import counted

_SAMPLES = 6
"""How many rows are also answered under a likelihood metric, for people to read."""
_WEAK_BASELINE = 0.1
_ANY_TEXT_METRIC = "exact_match"


@dataclass(frozen=True)
class Candidate:
    """The model that is evaluated."""

    model: Record
    base: Record | None
    """What `baseline: base` means. None evaluates it alone."""
    is_tuned: bool = True
    """Whether it was trained from that base, which is then asked with its chat template."""
    metrics: Record = field(default_factory=dict)


@dataclass(frozen=True)
class Prompts:
    """A file of prompts, the model that gets them, and the model whose chat template is used."""

    model: Record
    template: Record
    file: Path
    options: Record


class GeneratedSuite:
    """One suite whose metric needs the models to answer its rows."""

    def __init__(
        self,
        store: Store,
        suite: Suite,
        staged: StagedSuite,
        rows: list[Item],
        candidate: Candidate,
    ) -> None:
        if staged.metric == metrics.REWARD_ACCURACY and candidate.base is None:
            if suite.metric:
                raise InputError(
                    f"{suite.key}.metric: {suite.metric} needs the model from before training.",
                    f"Name a run or --model, or use {metrics.PREFERENCE}.",
                )
            fallback = metrics.PREFERENCE if rows[0].is_desirable is None else metrics.LOSS
            staged = staged.model_copy(update={"metric": fallback})
        self._store = store
        self._suite = suite
        self._staged = staged
        self._candidate = candidate
        self._metric = staged.metric
        self._items = items_for(self._metric, rows)
        self._scorer = Scorer(store, suite, staged, self._items)

    def prompts(self, training: Job, folder: Path) -> dict[str, Prompts]:
        """Write the files that the models must answer, and return them by their role."""
        suite, metric, items, candidate = self._suite, self._metric, self._items, self._candidate
        examples = [item_of(row) for row in self._staged.examples]
        base = candidate.base or {}
        models = {"base": (base, candidate.model if candidate.is_tuned else base)}
        if other := self._staged.baseline.model:
            models["baseline"] = other, other
        elif base and not suite.baseline.endpoint:
            models["baseline"] = models["base"]
        models["candidate"] = candidate.model, candidate.model
        asked = {
            "baseline": (examples[: suite.baseline_shots], suite.baseline.system),
            "candidate": (examples[: suite.settings.shots], None),
        }
        options = self._options(training) | self._tool_options(training)
        found = {}

        def add(role: str, model: str, inputs: list[Record], options: Record) -> None:
            found[role] = Prompts(*models[model], write_prompts(inputs, folder), options)

        for role in [role for role in asked if role in models]:
            add(role, role, [item.as_input(metric, *asked[role]) for item in items], options)
            if sampled := [items[index] for index in self._sampled]:
                inputs = [item.as_input(_ANY_TEXT_METRIC, *asked[role]) for item in sampled]
                extra = {**self._generation_options(default_limits(sampled)), "optional": True}
                add(f"sample.{role}", role, inputs, extra)
        if metric == metrics.REWARD_ACCURACY:
            inputs = [item.as_input(metric, *asked["candidate"]) for item in items]
            add("reference.base", "base", inputs, options)
        # In the same job, since a second machine would cost more than these short answers.
        if base and (few_shot := self._staged.few_shot):
            shown = [item_of(row) for row in few_shot.examples]
            inputs = [
                item.as_input(metric, shown, _system_with_labels(item, few_shot)) for item in items
            ]
            add("few_shot.baseline", "base", inputs, {**options, "optional": True})
        return found

    def verdict(self, given: Mapping[str, list[Record]], sweep_size: int = 1) -> Verdict:
        """Return the verdict on the answers, which are given by their role."""
        rows = self._score(given)
        verdict = self._compare(rows, sweep_size)
        is_weak = verdict.is_share and (verdict.baseline or 0) < _WEAK_BASELINE
        shown, retried = self._staged.few_shot, given.get("few_shot.baseline")
        if is_weak and not verdict.lower_is_better and shown and _are_answers(retried):
            few_shot = self._compare(self._scorer.score(given["candidate"], retried), sweep_size)
            described = few_shot.model_copy(update={"against": _few_shot_name(shown)})
            verdict = verdict.model_copy(update={"few_shot": described})
        for position, index in enumerate(self._sampled):
            for role in ("baseline", "candidate"):
                if _are_answers(samples := given.get(f"sample.{role}")) and samples:
                    answer = with_generation(getattr(rows[index], role), samples[position])
                    rows[index] = replace(rows[index], **{role: answer})  # type: ignore[arg-type]
        return verdict.model_copy(update={"scores": keep_scores(self._store, rows)})

    def _score(self, given: Mapping[str, list[Record]]) -> list[Scored]:
        return self._scorer.score(
            given["candidate"], given.get("baseline"), given.get("reference.base")
        )

    def _compare(self, rows: list[Scored], sweep_size: int) -> Verdict:
        verdict = compute_verdict(
            self._metric, rows, self._suite.lower_is_better(self._metric), sweep_size
        )
        kept = [row for row in rows if row.counts]
        details: Record = {"measures_agreement": self._staged.is_taught}
        if self._metric == metrics.CLASSIFICATION:
            answers: dict[str, list[Answer]] = {
                "classification": [row.candidate for row in kept],
                "baseline_classification": [row.baseline for row in kept if row.baseline],
            }
            labels = self._scorer.labels
            details |= {key: classify(kept, each, labels) for key, each in answers.items() if each}
        return verdict.model_copy(update=details)

    @property
    def _sampled(self) -> list[int]:
        """Return the positions of the rows that are also answered under a likelihood metric."""
        if self._metric not in metrics.LIKELIHOOD:
            return []
        left_out = set(self._staged.overlapping)
        usable = [
            i for i, item in enumerate(self._items) if item.prompt and item.index not in left_out
        ]
        return usable[:_SAMPLES]

    def _options(self, training: Job) -> Record:
        """Return the generation job's options for this suite's metric."""
        if self._metric in metrics.LIKELIHOOD:
            return {"likelihood": True}
        if self._metric != metrics.REWARD:
            return self._generation_options(default_limits(self._items))
        length = training.config["args"].get("max_completion_length") or COMPLETION_LENGTH
        rewards = training.config["rewards"]
        options = {**self._generation_options(TokenLimits(int(length))), "rewards": rewards}
        if not any(":" in reward["name"] for reward in rewards):
            return options
        # The user's functions are called as at the training's last step, and the key covers them.
        group = training.config["args"].get("num_generations", GENERATIONS)
        last_step = {"group": int(group), "steps": int(self._candidate.metrics.get("steps", 1))}
        return {**options, "code": training.source, "training": last_step}

    def _tool_options(self, training: Job) -> Record:
        """Return the options that let both models use the training's tools."""
        if not runs_tools(training, self._suite, self._metric):
            return {}
        args = training.config["args"]
        # The limit covers the calls and their results too, so the references say little about it.
        length = int(args.get("max_completion_length") or COMPLETION_LENGTH)
        return {
            **self._generation_options(TokenLimits(length)),
            "tools": training.config["tools"],
            "tool_rounds": args.get("max_tool_calling_iterations"),
            "code": training.source,
        }

    def _generation_options(self, default: TokenLimits) -> Record:
        settings = self._suite.settings
        limits = TokenLimits(settings.max_new_tokens) if settings.max_new_tokens else default
        return {**asdict(limits), "stop": settings.stop}


def runs_tools(training: Job, suite: Suite, metric: str) -> bool:
    """Return whether a suite scores answers to the trained task, and that task has tools."""
    return bool(training.config.get("tools")) and _scores_trained_task(suite, metric)


def can_be_served(spec: Spec, suite: Suite, metric: str | None) -> bool:
    """Return whether a chat server's answers are enough to score a suite."""
    needs_tools = bool(spec.train.tools) and _scores_trained_task(suite, metric)
    return not (suite.is_reported or suite.settings.benchmark or needs_tools)


def _scores_trained_task(suite: Suite, metric: str | None) -> bool:
    return metric not in (*metrics.LIKELIHOOD, metrics.TOOL_CALL) and is_trained_task(suite)


def _system_with_labels(item: Item, few_shot: FewShot) -> str | None:
    if not few_shot.labels:
        return None
    listed = "\n".join(["Answer with one of these labels, and nothing else:", *few_shot.labels])
    return f"{item.system}\n\n{listed}" if item.system else listed


def _few_shot_name(few_shot: FewShot) -> str:
    shown = [counted(len(few_shot.examples), "example")] if few_shot.examples else []
    shown += ["the labels"] if few_shot.labels else []
    return f"the base model with {' and '.join(shown)}"


def _are_answers(given: Sequence[Record] | None) -> bool:
    """Return whether an optional request was answered. One with long prompts is skipped."""
    return given is not None and not any("skipped" in each for each in given)
