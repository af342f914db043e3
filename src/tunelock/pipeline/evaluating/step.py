"""The step that computes the verdict.

Answers are cached apart from their scores, so a new gate or metric costs no job.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from tunelock.errors import InputError
from tunelock.evaluation.aggregation import (
    combine_verdicts,
    compute_verdict,
    reported_score,
    verdict_from_totals,
)
from tunelock.evaluation.gate import apply_gate
from tunelock.evaluation.items import Item
from tunelock.evaluation.metrics import JUDGE, REWARD
from tunelock.evaluation.scores import Answer, Scored
from tunelock.evaluation.suites import Suite, suites_of
from tunelock.evaluation.verdict import Verdict
from tunelock.hashing import digest_value
from tunelock.job.description import Job
from tunelock.pipeline.evaluating import generation
from tunelock.pipeline.evaluating.answers import AnswerCache
from tunelock.pipeline.evaluating.benchmarks import BenchmarkSuite
from tunelock.pipeline.evaluating.generated import Candidate, GeneratedSuite, Prompts
from tunelock.pipeline.evaluating.generation import GenerationRequest
from tunelock.pipeline.evaluating.rows import held_out_items
from tunelock.pipeline.evaluating.staged import staged_suites
from tunelock.pipeline.evaluating.target import EvalTarget
from tunelock.runs.context import Context
from tunelock.runs.endpoints import suite_endpoints
from tunelock.runs.references import identity
from tunelock.runs.run import Run
from tunelock.runs.scratch import scratch_folder
from tunelock.runs.sweep_size import sweep_size
from tunelock.runs.verdicts import keep_scores
from tunelock.staging.step import Step
from tunelock.store.records import Record
from tunelock.store.trees import is_stored
from tunelock.words import counted

SCORING_VERSION = 4
"""Raise it when a correction changes the verdict on the same answers."""

_TEST_SET = re.compile("test|val|dev|held", re.IGNORECASE)


class EvaluateStep(Step):
    """Evaluates each suite, and applies its gate."""

    name = "evaluate"

    def __init__(
        self, context: Context, suites_result: Record, training: Job, find: Callable[[], Candidate]
    ) -> None:
        """`suites_result` comes from `SuitesStep`, and `find` returns the model to evaluate.

        The jobs take the environment of `training`.
        """
        super().__init__(context)
        self._suites_result = suites_result
        self._staged = staged_suites(suites_result)
        self._suites = [suite for suite in suites_of(self.spec) if suite.name in self._staged]
        self._training = training
        self.run_id = training.run
        self._find = find
        self._target = EvalTarget(context, self.spec.evaluate.target)
        self._answers = AnswerCache(context, self._target, training.run)

    @cached_property
    def _candidate(self) -> Candidate:
        found = self._find()
        # `SuitesStep` has staged a base if `evaluate.base` names one.
        return replace(found, base=self._suites_result.get("base", found.base))

    @cached_property
    def _sweep_size(self) -> int:
        return sweep_size(Run(self.store, self._training.run))

    @cached_property
    def _entry_job(self) -> Job:
        return generation.entry_job(self.context, self._training, self._suites_result["entry"])

    def inputs(self) -> object:
        if not self._suites:
            return None
        candidate = self._candidate
        models = [identity(candidate.model), identity(candidate.base or {}), candidate.is_tuned]
        settings = self.spec.evaluate.model_dump(
            mode="json", exclude_defaults=True, exclude={"batch_size", "engine"}
        )
        versions = [SCORING_VERSION, generation.GENERATION_VERSION]
        entry = self._suites_result["entry"] and self._entry_request("", {}).key
        staged = self._suites_result["suites"]
        scored = [staged, entry, models, candidate.metrics, self._test_sets]
        return [versions, settings, *scored, self._sweep_size]

    def compute(self) -> Record | None:
        verdicts = self._evaluate_generated()
        if verdicts is None:
            return None
        for suite in [suite for suite in self._suites if suite.is_reported]:
            if (verdict := self._evaluate_reported(suite)) is None:
                return None
            verdicts[suite.name] = verdict
        named = (
            apply_gate(verdicts[suite.name], suite.settings.gate).model_copy(
                update=self._described(suite, verdicts[suite.name])
            )
            for suite in self._suites
        )
        return combine_verdicts(list(named)).model_dump(mode="json")

    def is_valid(self, value: Record) -> bool:
        trees = (each["scores"] for each in (value, *value["suites"].values()))
        is_whole = all(is_stored(self.store, tree) for tree in trees if tree)
        return is_whole and not Verdict.model_validate(value).is_provisional

    def describe_generation(self) -> Job | None:
        """Return the job for all of the answers, cached or not, with what each key is made of."""
        with scratch_folder() as folder:
            requests = generation.distinct(
                self._requests(self._generated_suites(), folder).values()
            )
            if not requests:
                return None
            job = generation.generation_job(self.context, self._training, requests)
        inputs = {each.name: each.key_inputs for each in requests}
        sets = [{**each, "key_inputs": inputs[each["name"]]} for each in job.config["sets"]]
        return replace(job, config={**job.config, "sets": sets})

    def _evaluate_generated(self) -> dict[str, Verdict] | None:
        """Return the verdicts on the models' answers, or None while their one job runs."""
        evaluated = self._generated_suites()
        with scratch_folder() as folder:
            requests = self._requests(evaluated, folder)
            job_for = partial(generation.generation_job, self.context, self._training)
            given = self._answers.obtain(list(requests.values()), job_for)
        if given is None:
            return None
        verdicts = {}
        for name, each in evaluated.items():
            answers = {role: given[r.key] for (suite, role), r in requests.items() if suite == name}
            verdicts[name] = each.verdict(answers, self._sweep_size).model_copy(
                update=generation.precisions(answers)
            )
        return verdicts

    def _generated_suites(self) -> dict[str, GeneratedSuite | BenchmarkSuite]:
        """Return the suites that need the models' answers, by name."""
        suites = [suite for suite in self._suites if not suite.is_reported]
        trees = {self._staged[suite.name].rows for suite in suites if not suite.settings.benchmark}
        rows = {tree: held_out_items(self.store, tree) for tree in trees}
        return {suite.name: self._generated_suite(suite, rows) for suite in suites}

    def _generated_suite(
        self, suite: Suite, rows: dict[str, list[Item]]
    ) -> GeneratedSuite | BenchmarkSuite:
        staged = self._staged[suite.name]
        if staged.benchmark:
            return BenchmarkSuite(self.store, staged, self._candidate)
        inputs = self.store, suite, staged, rows[staged.rows], self._candidate
        if not suite_endpoints(self.spec, suite, staged.metric):
            return GeneratedSuite(*inputs)
        # Imported late, so that a spec without endpoints loads none of their code.
        from tunelock.pipeline.endpoint_calls import Endpoints
        from tunelock.pipeline.evaluating.endpoint_suite import EndpointSuite

        endpoints = Endpoints(self.context, self._training.run)
        endpoints.require_usable(suite_endpoints(self.spec, suite, staged.metric))
        return EndpointSuite(endpoints, *inputs)

    def _requests(
        self, suites: dict[str, GeneratedSuite | BenchmarkSuite], folder: Path
    ) -> dict[tuple[str, str], GenerationRequest]:
        """Write the prompts to `folder`, and return the requests by their suite and role."""
        return {
            (name, role): self._request_for(name, role, prompts)
            for name, suite in suites.items()
            for role, prompts in suite.prompts(self._training, folder).items()
        }

    def _request_for(self, suite: str, role: str, prompts: Prompts) -> GenerationRequest:
        name = role if suite == self._suites[0].name else f"{suite}-{role}"
        asked = prompts.model, prompts.template, prompts.file, prompts.options
        return generation.generation_request(name, *asked, self._target.context, self.store)

    def _evaluate_reported(self, suite: Suite) -> Verdict | None:
        """Return the verdict on a program's own metric, or None while its job runs."""
        staged, candidate = self._staged[suite.name], self._candidate
        metric = staged.metric
        metrics, baseline_metrics = candidate.metrics, staged.baseline.metrics
        if self._suites_result["entry"]:
            if (from_entry := self._run_entry("candidate", candidate.model)) is None:
                return None
            metrics = from_entry
            if suite.settings.baseline and (model := staged.baseline.model or candidate.base):
                baseline_metrics = self._run_entry("baseline", model)
                if baseline_metrics is None:
                    return None
        new = reported_score(metric, metrics)
        old = None
        if baseline_metrics is not None:
            old = reported_score(metric, baseline_metrics, "the baseline")
        if not isinstance(new, list) or isinstance(old, float):
            return verdict_from_totals(metric, new, old, suite.lower_is_better(metric))
        if old is not None and len(old) != len(new):
            raise InputError(
                f"{suite.key}.metric: '{metric}' has {counted(len(new), 'score')}, and the "
                f"baseline's {len(old):,}, so they cannot be paired.",
                "Score the same items.",
            )
        before = [None] * len(new) if old is None else map(Answer, old)
        rows = [Scored([], "", Answer(a), b) for a, b in zip(new, before, strict=True)]
        verdict = compute_verdict(metric, rows, suite.lower_is_better(metric), self._sweep_size)
        return verdict.model_copy(update={"scores": keep_scores(self.store, rows)})

    def _run_entry(self, name: str, model: Record) -> Record | None:
        """Return the metrics of `evaluate.entry` on a model, or None while its job runs."""
        job = self._entry_job
        request = self._entry_request(name, model)
        given = self._answers.obtain([request], lambda _: replace(job, models={"model": model}))
        return None if given is None else dict(given[request.key][0]["metrics"])

    def _entry_request(self, name: str, model: Record) -> GenerationRequest:
        """Return the request for a job of `evaluate.entry`, keyed by its local files too."""
        request = generation.entry_request(name, model, self._entry_job)
        local = {
            key: self._suites_result[key]
            for key in ("files", "executable")
            if key in self._suites_result
        }
        return replace(request, key=digest_value([request.key, local])) if local else request

    def _described(self, suite: Suite, verdict: Verdict) -> Record:
        """Return the verdict's fields that say what was compared, and how."""
        staged, shots = self._staged[suite.name], suite.baseline_shots
        shown = f" with {counted(shots, 'example')}" if shots else ""
        if suite.baseline.system:
            shown += f" {'and' if shots else 'with'} its own system prompt"
        against = f"{staged.baseline.name or 'the base model'}{shown}"
        scoring = self._test_sets if suite.is_reported else [suite.settings.pattern, staged.code]
        if verdict.metric == REWARD:
            scoring = [self._training.config["rewards"], self._training.source]
        if verdict.metric == JUDGE and verdict.judge and suite.settings.judge:
            # A win rate compares only with those against the same baseline, by the same judge.
            opponent = digest_value(identity(staged.baseline.model or self._candidate.base or {}))
            scoring = [suite.settings.judge.rubric, verdict.judge.model, against, opponent]
        elif staged.benchmark:
            scoring = staged.benchmark.to_json()
        generation_settings = suite.settings.model_dump(
            include={"shots", "max_new_tokens", "stop"}, exclude_defaults=True
        )
        return {
            "suite": suite.name,
            "against": None if verdict.baseline is None else against,
            "scoring": digest_value(scoring)[:16],
            "settings": generation_settings if verdict.capped is not None else {},
        }

    @property
    def _test_sets(self) -> Record:
        """Return the inputs that a program probably computed its own scores on."""
        inputs = self._training.inputs.items()
        named = {name: identity(given) for name, given in inputs if _TEST_SET.search(name)}
        return {"rows": self._suites_result["held_out"], "inputs": named}
