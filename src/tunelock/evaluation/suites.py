"""The suites that a spec's `evaluate` section describes, with what each inherits."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tunelock.evaluation.metrics import (
    BUILT_IN,
    JUDGE,
    LOSS,
    REWARD,
    REWARD_ACCURACY,
    SHORT_NAMES,
    is_custom,
)
from tunelock.spec.data import Data
from tunelock.spec.evaluate import MAIN, Baseline, SuiteSettings
from tunelock.spec.root import Spec
from tunelock.spec.yaml import Location

_LOWER_IS_BETTER = re.compile(
    r"(^|[\W_])(loss|error|err|perplexity|ppl|wer|cer|r?mse|mae|nll|distance)($|[\W_])", re.I
)


@dataclass(frozen=True)
class Suite:
    """One set of held-out rows with its metric, its baseline and its gate."""

    name: str
    settings: SuiteSettings
    """Its own settings, and those that it inherits from `evaluate`."""
    metric: str | None
    """None leaves the choice to the rows."""
    is_reported: bool
    """Whether the metric is a program's own number, so that no model is asked."""
    data: Data | None
    """Its own rows, in the place of `train`. None means the spec's held-out rows."""

    @property
    def location(self) -> Location:
        return ("evaluate",) if self.name == MAIN else ("evaluate", "suites", self.name)

    @property
    def key(self) -> str:
        """Return its place in the spec as messages name it, such as `evaluate.suites.old`."""
        return ".".join(map(str, self.location))

    @property
    def baseline(self) -> Baseline:
        return self.settings.baseline or Baseline()

    @property
    def baseline_shots(self) -> int:
        return self.settings.shots if self.baseline.shots is None else self.baseline.shots

    @property
    def metric_file(self) -> str | None:
        return self.metric.rpartition(":")[0] if self.metric and is_custom(self.metric) else None

    @property
    def takes_prompts(self) -> bool:
        """Return whether its rows may lack an answer, since a judge needs no reference."""
        return self.settings.judge is not None and self.metric in (None, JUDGE)

    @property
    def task_file(self) -> str | None:
        """Return its `benchmark`, if that is a local file."""
        benchmark = self.settings.benchmark or ""
        return benchmark if benchmark.endswith((".yaml", ".yml")) else None

    def lower_is_better(self, metric: str) -> bool:
        if metric in BUILT_IN and not self.is_reported:
            return metric == LOSS
        given = self.settings.lower_is_better
        return bool(_LOWER_IS_BETTER.search(metric.rpartition(":")[2])) if given is None else given


def suites_of(spec: Spec) -> list[Suite]:
    """Return the suites that have rows or a reported metric, the main one first."""
    return [suite for suite in declared_suites(spec) if can_evaluate(spec, suite)]


def declared_suites(spec: Spec) -> Iterator[Suite]:
    """Yield every suite of the spec, whether or not it can be evaluated."""
    main = spec.evaluate
    yield _suite(spec, MAIN, main, _own_rows(spec, main, inherits=True))
    for name, given in main.suites.items():
        usual = {"max_new_tokens": main.max_new_tokens, "judge": main.judge}
        shared: dict[str, Any] = {} if given.benchmark else usual
        if given.data is None and not given.benchmark:
            shared |= {"baseline": main.baseline, "shots": main.shots, "stop": main.stop}
        elif main.baseline:
            # The training rows are no examples of another task.
            shared["baseline"] = Baseline(model=main.baseline.model)
        unset = {key: value for key, value in shared.items() if key not in given.model_fields_set}
        rows = _own_rows(spec, given, inherits=False) or _own_rows(spec, main, inherits=True)
        yield _suite(spec, name, given.model_copy(update=unset), rows)


def _suite(spec: Spec, name: str, settings: SuiteSettings, data: Data | None) -> Suite:
    if settings.benchmark:
        return Suite(name, settings, settings.metric, False, None)
    metric = settings.metric or ("regex" if settings.pattern else None)
    if spec.train.method != "script":
        return Suite(name, settings, SHORT_NAMES.get(metric or "", metric), False, data)
    can_ask = spec.model is not None and (data is not None or _has_held_out_rows(spec))
    # A script has no rewards and no reference model, so numbers of these names are its own.
    is_built_in = metric in BUILT_IN and metric not in (REWARD, REWARD_ACCURACY)
    is_built_in &= metric != JUDGE or settings.judge is not None
    asks = is_built_in and can_ask and not (spec.evaluate.entry and name == MAIN)
    return Suite(name, settings, metric, not (asks or is_custom(metric or "")), data)


def _own_rows(spec: Spec, settings: SuiteSettings, *, inherits: bool) -> Data | None:
    """Return how a suite's own rows are read. `evaluate.data` inherits `data`'s settings."""
    if settings.data is None:
        return None
    reading = settings.model_dump(include={"columns", "template", "system"}, exclude_defaults=True)
    if spec.data and inherits:
        shaping = () if settings.columns or settings.template else ("columns", "template")
        reading = spec.data.model_dump(include={"system", *shaping}) | reading
    usual = spec.data.model_dump(include={"seed", "bad_rows", "stratify"}) if spec.data else {}
    return Data.model_construct(train=settings.data, **usual, **reading)


def can_evaluate(spec: Spec, suite: Suite) -> bool:
    if suite.is_reported:
        return suite.metric is not None
    return bool(suite.data or suite.settings.benchmark) or _has_held_out_rows(spec)


def _has_held_out_rows(spec: Spec) -> bool:
    return spec.data is not None and (spec.data.eval, spec.data.holdout) != (None, None)
