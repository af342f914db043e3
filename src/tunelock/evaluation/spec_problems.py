"""Finds mistakes in a spec's `evaluate` section, before any training is paid for."""

from collections.abc import Iterator
from typing import Any

from tunelock.errors import suggest
from tunelock.evaluation.metrics import (
    BUILT_IN,
    JUDGE,
    LIKELIHOOD,
    LOSS,
    REWARD,
    SHORT_NAMES,
    is_custom,
)
from tunelock.evaluation.suites import Suite, can_evaluate, declared_suites, suites_of
from tunelock.spec.evaluate import MAIN
from tunelock.spec.loading import section
from tunelock.spec.problems import Problem
from tunelock.spec.root import Spec


def unknown_metrics(values: dict[str, Any]) -> Iterator[Problem]:
    """Yield the misspelled metrics of a raw spec, to be reported with its other typos."""
    if str(section(values, "train").get("method")).lower() == "script":
        return
    named = (("evaluate", "suites", name) for name in section(values, "evaluate", "suites"))
    for at in (("evaluate",), *named):
        # A benchmark has metrics of its own.
        metric = (
            None if section(values, *at).get("benchmark") else section(values, *at).get("metric")
        )
        if isinstance(metric, str) and not (
            metric in (*BUILT_IN, *SHORT_NAMES) or is_custom(metric)
        ):
            hint = f"{suggest(metric, BUILT_IN)} Name your own like metrics.py:score."
            yield Problem((*at, "metric"), f"'{metric}' is unknown. {hint}")


def evaluation_problems(spec: Spec) -> Iterator[Problem]:
    """Yield the settings that would be ignored, or that contradict each other."""
    main = spec.evaluate
    if main.entry and spec.train.method != "script":
        yield Problem(("evaluate", "entry"), "needs 'method: script'. Write a metric instead.")
    elif main.entry and not any(suite.is_reported for suite in suites_of(spec)):
        yield Problem(("evaluate", "entry"), "needs 'evaluate.metric': a number that it reports.")
    if main.args and not main.entry:
        yield Problem(("evaluate", "args"), "are for 'evaluate.entry'. Add it, or remove them.")
    for suite in declared_suites(spec):
        for key, message in _problems(spec, suite):
            yield Problem((*suite.location, *key.split()), message)


def _problems(spec: Spec, suite: Suite) -> Iterator[tuple[str, str]]:
    given, gate = suite.settings, suite.settings.gate
    if given.limit and not given.benchmark:
        yield "limit", f"is for '{suite.key}.benchmark'. Add one, or set '{suite.key}.data.limit'."
    if not can_evaluate(spec, suite):
        is_asked_for = suite.name != MAIN or gate or suite.metric
        if is_asked_for and suite.is_reported:
            yield "gate" if gate else "", f"needs a metric. Add '{suite.key}.metric'."
        elif is_asked_for:
            yield "", "needs held-out rows. Add 'data.eval' or 'data.holdout'."
        return
    if given.benchmark:
        yield from _problems_of_benchmark(spec, suite)
        return
    for key in ("columns", "template", "system"):
        if getattr(given, key) and given.data is None:
            yield key, f"is for the rows of '{suite.key}.data'. Add them, or set 'data.{key}'."
    if given.pattern and suite.metric != "regex":
        yield "pattern", f"has no effect on {suite.metric}. Remove it, or set 'metric: regex'."
    if suite.is_reported:
        yield from _problems_of_reported(spec, suite)
        return
    if spec.model is None and suite.baseline.model == "base":
        yield "metric", "compares with the base model. Add 'model', or name a 'baseline'."
    if (given.shots or suite.baseline_shots) and spec.data is None:
        yield "shots" if given.shots else "baseline", "takes examples from 'data.train'. Add it."
    if suite.metric == REWARD and not spec.train.rewards:
        yield "metric", "scores by 'train.rewards', and there are none. Choose another metric."
    if suite.metric == JUDGE and given.judge is None:
        yield "metric", f"needs a judge. Add '{suite.key}.judge: {{endpoint: NAME}}'."
    if suite.baseline.endpoint and suite.metric in (*LIKELIHOOD, REWARD):
        yield "baseline", f"is an endpoint, which {suite.metric} cannot score. Choose another."
    if given.lower_is_better is not None and not suite.metric_file:
        yield "lower_is_better", "is for a metric of your own. Remove it."
    if gate and suite.metric in BUILT_IN:
        for problem in gate_problems(suite, suite.metric):
            yield f"gate {problem[0]}", problem[1]


def _problems_of_benchmark(spec: Spec, suite: Suite) -> Iterator[tuple[str, str]]:
    given = suite.settings
    own = {"data", "columns", "template", "system", "pattern", "stop", "lower_is_better"}
    # The further suites may inherit the main one's judge.
    for key in given.model_dump(
        include=own if suite.name == MAIN else {*own, "judge"}, exclude_defaults=True
    ):
        yield key, "has no effect on a benchmark, whose task decides that. Remove it."
    if suite.metric_file:
        yield "metric", "must be one of the benchmark's own, such as acc_norm."
    if suite.baseline.endpoint:
        yield "baseline", "cannot be an endpoint in a benchmark. Set 'baseline: base' here."
    elif suite.baseline.shots is not None or suite.baseline.system:
        yield "baseline", "is asked as the tuned model is in a benchmark. Name only its model."
    if spec.model is None and suite.baseline.model == "base":
        yield "benchmark", "compares with the base model. Add 'model', or name a 'baseline'."


def _problems_of_reported(spec: Spec, suite: Suite) -> Iterator[tuple[str, str]]:
    given, baseline = suite.settings, suite.settings.baseline
    if given.data or given.shots or suite.baseline_shots or suite.baseline.system:
        yield "metric", f"'{suite.metric}' is the program's own, so no row or example is used."
    if given.gate and given.gate.needs_baseline and baseline is None:
        yield (
            "gate",
            f"the program's own metric '{suite.metric}' has no baseline to gain on. "
            "Use 'min_score', or add 'baseline: run:<id>'.",
        )
    if suite.baseline.endpoint:
        yield "baseline", "is an endpoint, which reports no metrics. Choose a built-in metric."
    elif baseline and not spec.evaluate.entry and not baseline.model.startswith("run:"):
        yield "baseline", "has no metrics of its own. Name run:<id>, or add 'evaluate.entry'."
    elif baseline and baseline.model == "base" and spec.model is None:
        yield "baseline", "is the base model, and there is none. Add 'model', or name run:<id>."


def gate_problems(suite: Suite, metric: str) -> Iterator[tuple[str, str]]:
    """Yield each limit that does not suit a built-in metric, with the reason."""
    limits = suite.settings.gate.model_dump(exclude_none=True) if suite.settings.gate else {}
    for name, limit in limits.items():
        if name == ("min_score" if metric == LOSS else "max_score"):
            other = "max_score" if metric == LOSS else "min_score"
            yield name, f"would refuse the better models under {metric}. Use '{other}'."
        elif metric not in (LOSS, REWARD) and abs(limit) > 1:
            verb = "exceeded" if name == "max_drop" else "reached"
            yield name, f"{limit:g} can never be {verb}. Give a share from 0 to 1, like 0.85."
