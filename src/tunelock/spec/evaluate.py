"""The `evaluate` section."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from tunelock.spec.data import Columns, Rows, Template
from tunelock.spec.endpoints import ENDPOINT, Judge
from tunelock.spec.fields import Section, Text, Texts, shorthand

MAIN = "main"
"""The name of the suite that `evaluate` itself describes."""

_MAX_SHOTS = 64


class Gate(Section):
    """What the tuned model must achieve.

    Limits are in the metric's unit, which for most is a share from 0 to 1.
    """

    min_score: float | None = Field(None, allow_inf_nan=False)
    """The lowest score that passes."""
    max_score: float | None = Field(None, allow_inf_nan=False)
    """The highest score that passes, for a metric where lower is better."""
    min_gain: float | None = Field(None, allow_inf_nan=False)
    """Passes if the gain's whole 95% interval lies above this."""
    max_drop: float | None = Field(None, ge=0, allow_inf_nan=False)
    """Passes if the gain's 95% interval rules out a larger drop than this."""

    @property
    def needs_baseline(self) -> bool:
        return (self.min_gain, self.max_drop) != (None, None)


class Baseline(Section):
    """What the tuned model is compared with."""

    model: Text = "base"
    """`base`, `run:<id>`, `run:<name>`, `run:<name>@<alias>`, `endpoint:NAME`, a Hub id, a folder
    or an `s3://` URI. A bare value stands for this key.
    """
    shots: int | None = Field(None, ge=0, le=_MAX_SHOTS)
    """How many training rows it is shown as examples. By default, as many as the tuned model."""
    system: Text | None = None
    """A system prompt for the baseline alone, in place of the rows' own."""

    @property
    def endpoint(self) -> str | None:
        """Return the name of the endpoint that it is, if it is one."""
        return self.model.removeprefix(ENDPOINT) if self.model.startswith(ENDPOINT) else None


class SuiteSettings(Section):
    """One set of held-out rows with its metric and its gate."""

    data: Rows | None = None
    """The held-out rows. By default, those of `data.eval` or `data.holdout`."""
    benchmark: Text | None = None
    """An lm-eval task in place of rows: a name such as `ifeval`, a group such as `mmlu`, or a local
    `.yaml` file. A group's score is the mean of all its rows.
    """
    limit: int | None = Field(None, ge=1)
    """With `benchmark`: how many of each task's first rows to use. By default, all."""
    columns: Columns = {}
    """As `data.columns`, for these rows."""
    template: Template = {}
    """As `data.template`, for these rows."""
    system: Text | None = None
    """As `data.system`, for these rows."""
    metric: Text | None = None
    """How answers are scored: a built-in metric, your `file.py:function`, or a number that your
    script reports. By default it is chosen from the rows. With `benchmark` it is one of the task's,
    such as `acc_norm` or, with a filter, `exact_match,flexible-extract`, and by default the first.
    That must be a mean of the rows' scores, which a perplexity or a corpus's BLEU is not.
    """
    pattern: Text | None = None
    """The regular expression of the metric `regex`."""
    lower_is_better: bool | None = None
    """Whether a metric of your own is better when lower.

    By default it is if its name has a word like `loss`, `error` or `wer`.
    """
    baseline: Annotated[Baseline, BeforeValidator(shorthand("model"))] | None = None
    """What the tuned model is compared with.

    For a recipe, the default is the base model. A benchmark's baseline takes no `shots` or
    `system`.
    """
    judge: Annotated[Judge, BeforeValidator(shorthand("endpoint"))] | None = None
    """The judge of the metric `judge`, and of the GRPO reward of that name."""
    shots: int = Field(0, ge=0, le=_MAX_SHOTS)
    """How many training rows both models are shown as examples.

    With `benchmark` it is lm-eval's `num_fewshot`, and by default the task's own.
    """
    max_new_tokens: int | None = Field(None, ge=1)
    """The most tokens to generate for one answer.

    By default it is about twice the longest reference and at least 256, with 4,096 more for a model
    that thinks. With `benchmark` it is lm-eval's `max_gen_toks`, and by default the task's own.
    """
    stop: Texts = []
    """Texts that end an answer, beside the model's own end token."""
    gate: Gate | None = None
    """What the model must achieve. Without a gate, the verdict is reported and always passes."""

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return pattern

    @field_validator("stop")
    @classmethod
    def _not_empty(cls, texts: list[str]) -> list[str]:
        if "" in texts:
            raise ValueError("an empty text would end every answer at once. Remove it")
        return texts


class Evaluate(SuiteSettings):
    """How to evaluate the model.

    Nothing here retrains, except a judge that is also a GRPO reward.
    """

    suites: dict[str, SuiteSettings] = {}
    """Further suites by name, such as one that guards against forgetting.

    The run passes only if every suite's gate does.
    """
    base: Text | None = None
    """The model that `baseline: base` means, in all suites.

    By default it is the one that the training starts from, or after `stages` the one that the first
    stage started from.
    """
    batch_size: int | None = Field(None, ge=1)
    """The most answers that a GPU generates at once. By default 128, or as many as fit."""
    engine: Literal["transformers", "vllm"] = "transformers"
    """What generates the answers. vLLM is faster on GPUs, and must be in the job's environment."""
    target: Text | None = None
    """The target that runs the evaluation, in a job of its own.

    The models are copied to its store. By default it is the training's target, where a recipe's
    training job generates the answers too.
    """
    entry: Text | None = None
    """For a script: a program of the source that evaluates the model in `{model_dir}`."""
    args: Texts = []
    """The arguments of `entry`."""

    @field_validator("suites", mode="before")
    @classmethod
    def _well_named(cls, suites: Any) -> Any:
        for name in suites if isinstance(suites, dict) else ():
            if name == MAIN or not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", str(name), re.ASCII):
                raise ValueError(
                    f"{name!r} cannot name a suite. Use letters, digits, - and _, and not '{MAIN}'"
                )
        return {} if suites is None else suites
