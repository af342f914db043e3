"""The verdict: the result of an evaluation, as it is stored and shown."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

from tunelock.evaluation.classification import Classification
from tunelock.evaluation.judgement import EndpointBaseline, Judgement
from tunelock.evaluation.metrics import LOSS, TOOL_CALL
from tunelock.evaluation.tool_use import ToolUse

Outcome = Literal["passed", "failed", "inconclusive"]


class Verdict(BaseModel):
    """How the tuned model did. Without a baseline or a score for each row, most fields are None."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    metric: str
    """The metric's name."""
    n: int | None = None
    """How many rows count. Under `tool_call`, how many turns."""
    clusters: int | None = None
    """How many independent groups the rows form, if fewer than `n` since some share a prompt."""
    baseline: float | None = None
    """The baseline's mean score."""
    candidate: float
    """The tuned model's mean score."""
    gain: float | None = None
    """By how much the tuned model did better than the baseline."""
    interval: tuple[float, float] | None = None
    """The 95% interval of the gain. It allows for clusters, cut answers and `sweep_size`."""
    interval_as_scored: tuple[float, float] | None = None
    """What `interval` would be if the cut answers' scores were final. None if they all are."""
    candidate_interval: tuple[float, float] | None = None
    """The 95% interval of the tuned model's own score."""
    candidate_bounds: tuple[float, float] | None = None
    """Its lowest and highest score had its cut answers been finished. None if it is certain."""
    baseline_bounds: tuple[float, float] | None = None
    """The same for the baseline."""
    sweep_size: int = 1
    """How many runs of a sweep the interval, the p-value and the gate are corrected for."""
    sweep_margin: tuple[float, float] = (0, 0)
    """By how much the score must clear `min_score`, and `max_score`, as one of a sweep's runs."""
    passed: bool = True
    """Whether the gate of every suite has passed. True without a gate."""
    gate: Outcome | None = None
    """The outcome of this suite's gate. None without one."""
    reasons: list[str] = []
    """Why the gate did not pass."""
    p_value: float | None = None
    """The gain's two-sided p-value. It is under 0.05 exactly when `interval` excludes 0."""
    won: int | None = None
    """On how many rows the tuned model scored better than the baseline."""
    lost: int | None = None
    """On how many rows it scored worse."""
    right: int | None = None
    """How many of the tuned model's answers got the best score. None unless `is_share`."""
    partly_right: int | None = None
    """How many got a score between the best and the worst."""
    wrong: int | None = None
    """How many got the worst score, apart from those in `unparsed` and `cut`."""
    unparsed: int | None = None
    """How many held nothing that the metric could read."""
    cut: int | None = None
    """How many had earned nothing when they were cut, and still could have."""
    capped: int | None = None
    """How many hit `max_new_tokens`, whichever of the five counts above they are in."""
    baseline_right: int | None = None
    """`right`, for the baseline."""
    baseline_partly_right: int | None = None
    """`partly_right`, for the baseline."""
    baseline_wrong: int | None = None
    """`wrong`, for the baseline."""
    baseline_unparsed: int | None = None
    """`unparsed`, for the baseline."""
    baseline_cut: int | None = None
    """`cut`, for the baseline."""
    baseline_capped: int | None = None
    """`capped`, for the baseline."""
    overlapping: int | None = None
    """How many held-out rows were left out of `n`, since the training data holds them."""
    repeated: int | None = None
    """How many more were left out as copies of an earlier one."""
    against: str | None = None
    """The baseline in words, such as `the base model with 3 examples`."""
    is_share: bool = False
    """Whether scores lie from 0 to 1, and are shown as percentages."""
    lower_is_better: bool = False
    """Whether a lower score is better. A positive `gain` is an improvement either way."""
    measures_style: bool = False
    """Whether the score is a loss on answers. That shows closeness to their style, and no more."""
    measures_agreement: bool = False
    """Whether references are a teacher's answers. Matching them shows agreement, and no more."""
    judge: Judgement | None = None
    """Under the metric `judge`: how far the judge can be trusted."""
    endpoint: EndpointBaseline | None = None
    """If the baseline is an endpoint: its tokens, cost and faults."""
    classification: Classification | None = None
    """Under the metric `classification`: the tuned model's scores by label."""
    baseline_classification: Classification | None = None
    """The same for the baseline."""
    tool_use: ToolUse | None = None
    """Under the metric `tool_call`: the tuned model's turns by their result."""
    baseline_tool_use: ToolUse | None = None
    """The same for the baseline."""
    few_shot: "Verdict | None" = None
    """The comparison with the base model after examples, if it scored under 10% without them."""
    suite: str = "main"
    """The suite's name."""
    suites: dict[str, "Verdict"] = {}
    """The further suites. `passed` and `reasons` cover them too, and `gate` is this suite's own."""
    settings: dict[str, Any] = {}
    """The generation settings that are not the default."""
    precision: str | None = None
    """What the tuned model was run in, such as `bfloat16` or `4-bit`. None if it is not known."""
    baseline_precision: str | None = None
    """The same for the baseline."""
    scoring: str | None = None
    """A hash of what the metric's name leaves open. Scores compare only where it is the same."""
    scores: str | None = None
    """The tree in the store that holds each row with its answers and scores."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        """Set `measures_style` on a loss from 0.1.0, which did not record if rows were chats."""
        is_loss = isinstance(stored, dict) and stored.get("metric") == LOSS
        return {"measures_style": True, **stored} if is_loss else stored

    @property
    def unit(self) -> str:
        """Return what `n` counts."""
        return "turn" if self.metric == TOOL_CALL else "row"

    @property
    def overall_gate(self) -> Outcome | None:
        """Return the worst outcome of all the suites' gates."""
        gates = {suite.gate for suite in self.all_suites}
        ranked: tuple[Outcome, ...] = ("failed", "inconclusive", "passed")
        return next((outcome for outcome in ranked if outcome in gates), None)

    @property
    def all_suites(self) -> list["Verdict"]:
        return [self, *self.suites.values()]

    def format_score(self, score: float) -> str:
        return f"{score:.1%}" if self.is_share else f"{score:.4g}"

    def format_candidate(self) -> str:
        """Return the tuned model's score, unless an untrusted judge has left it without meaning."""
        return "inconclusive" if self.is_untrusted else self.format_score(self.candidate)

    def format_gain(self, gain: float) -> str:
        """Return a gain with its sign, in percentage points if scores are shares."""
        if not self.is_share:
            return f"{gain:+.3g}"
        # An interval that excludes 0 must not seem to touch it.
        return f"{100 * gain:+.1g}" if 1e-6 < abs(gain) < 0.0005 else f"{100 * gain:+.1f}"

    def answer_counts(self, model: Literal["candidate", "baseline"]) -> dict[str, int]:
        """Return one model's answers by kind, summing to `n`. Empty if it generated none.

        Where scores are not right or wrong, one count, `scored`, stands for those three kinds.
        """
        prefix = "baseline_" if model == "baseline" else ""
        right, partly_right, wrong, unparsed, cut, capped = (
            getattr(self, prefix + name)
            for name in ("right", "partly_right", "wrong", "unparsed", "cut", "capped")
        )
        if capped is None or self.n is None:
            return {}
        # A verdict from 0.1.0 has only `capped`, which `unparsed` does not overlap.
        unscored = {"unparsed": unparsed, "cut": capped if cut is None else cut}
        if right is None:
            return {"scored": self.n - sum(unscored.values()), **unscored}
        return {"right": right, "partly right": partly_right, "wrong": wrong, **unscored}

    @property
    def is_untrusted(self) -> bool:
        """Return whether its judge has failed the controls, so that the scores say nothing."""
        return self.judge is not None and not self.judge.trusted

    @property
    def has_unreadable_judgements(self) -> bool:
        """Return whether some rows are open to any score, since the judge gave them none."""
        return self.judge is not None and self.judge.unreadable > 0

    @property
    def has_failed_calls(self) -> bool:
        """Return whether some rows are open to any score, since the baseline's server failed."""
        return self.endpoint is not None and self.endpoint.failed > 0

    @property
    def is_provisional(self) -> bool:
        """Return whether calls have failed on a suite that no gate has decided despite them."""
        return any(
            suite.has_failed_calls or (suite.judge and suite.judge.failed)
            for suite in self.all_suites
            if suite.gate not in ("passed", "failed")
        )

    @property
    def direction(self) -> int:
        """Return 1 if the interval shows a gain, -1 if it shows a drop, and otherwise 0."""
        return _sign(self.interval)

    @property
    def outcome(self) -> str | None:
        """Return what the interval shows, in words."""
        if self.interval is None:
            return "inconclusive" if self.is_untrusted else None
        if not self.direction:
            if self.has_unreadable_judgements and _sign(self.interval_as_scored):
                return "unclear, since judgements could not be read"
            if self.has_failed_calls and _sign(self.interval_as_scored):
                return "unclear, since calls to the baseline failed"
            is_due_to_cuts = _sign(self.interval_as_scored)
            return "unclear, since answers were cut" if is_due_to_cuts else "no clear change"
        if self.measures_style:
            return f"{'closer to' if self.direction > 0 else 'further from'} the references' style"
        return "better" if self.direction > 0 else "worse"


def _sign(interval: tuple[float, float] | None) -> int:
    low, high = interval or (0, 0)
    return (low > 0) - (high < 0)
