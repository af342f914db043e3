"""The `train` section."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from tunelock.spec.fields import (
    Options,
    Section,
    Spelled,
    Text,
    Texts,
    as_json,
    check_variable_name,
    format_booleans,
    one_or_many,
    shorthand,
)

Method = Literal["sft", "dpo", "kto", "grpo", "script"]
RECIPES = tuple(method for method in get_args(Method) if method != "script")

_RECIPE_ONLY = ("lora", "quantize", "sharding", "merge", "keep_best", "rewards", "tools")
_WATCHED = ("workdir", "checkpoints", "exports", "never_mirror", "progress", "outputs")
_SCRIPT_ONLY = ("entry", "command", "extra_args", "metrics", *_WATCHED)
_RUNNER_ONLY = ("setup", *_WATCHED)
NEEDS_RUNNER = "has no effect on an image that runs as it is. Remove it, or give 'train.entry'"
_NUMBER = re.compile(r"[-+]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
# TRL takes text for these: a run may be called "2024", and a revision may be all digits.
_TEXT_OPTION = re.compile(
    r"project|pad_to_multiple_of|.*_(name|id|token|revision|path|repo|regex|host|dir)"
)


def _well_named(env: dict[str, str]) -> dict[str, str]:
    return {check_variable_name(name): value for name, value in env.items()}


Variables = Annotated[
    dict[str, Text], BeforeValidator(format_booleans), AfterValidator(_well_named)
]


class Reward(Section):
    """One GRPO reward. A bare value stands for `name`."""

    name: Text
    """`numeric`, `math`, `exact_match`, `regex`, `format`, `judge`, or your `file.py:function`."""
    weight: float = Field(1.0, allow_inf_nan=False)
    """Its weight in the sum of rewards."""
    args: Options = {}
    """Keyword arguments for it, such as the `pattern` of `regex`."""


class Input(Section):
    """Files that the program gets unparsed. A bare value stands for `path`."""

    path: Text | None = None
    """A file, a folder or an `s3://` URI, which is copied to the job."""
    node: Text | None = None
    """A path that is already on the training machine. Its name is hashed, not its bytes."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.path is None) == (self.node is None):
            raise ValueError("give exactly one of 'path' and 'node'")
        return self


class Train(Section):
    """How to train."""

    method: Method = "sft"
    """A built-in recipe, or `script` for your own program."""
    args: Any = {}
    """For a recipe, TRL's options by TRL's names.

    An unknown one is refused. For a script, its arguments: a mapping of flags, or a list that is
    passed as it is.
    """
    seed: int = 42
    """The seed of a recipe. A script finds it in `TUNELOCK_SEED`."""
    processes: int | Literal["auto"] = "auto"
    """How many processes to start on each node.

    More than one are started by torchrun, and one needs no torch. `auto` is one for each GPU. A
    script that leaves this key out gets one.
    """
    env: Variables = {}
    """Environment variables for the program."""
    setup: Texts = []
    """Shell commands that run once in each attempt, in one shell, before the program.

    The program inherits their environment. After a network fault they run again from the first.
    """
    inputs: dict[str, Annotated[Input, BeforeValidator(shorthand("path"))]] = {}
    """Files or folders by name. `{inputs.NAME}` in `args` or `env` is the path of each."""

    lora: Options | None = None
    """For a recipe: PEFT's LoRA options, such as `{r: 16}`.

    Without it, all weights are trained. `target_modules` defaults to every linear layer, except
    Mamba's `out_proj` and Llama 4's router, which cannot take an adapter.
    """
    quantize: Literal["4bit"] | None = None
    """For a recipe: loads the base model in 4 bits (QLoRA), as NF4 with double quantization.

    It needs `lora` and the package `bitsandbytes`.
    """
    sharding: Literal["fsdp", "zero3"] | None = None
    """For a recipe: splits the weights, gradients and optimizer among the GPUs.

    `fsdp` is PyTorch's FSDP2, and `zero3` is DeepSpeed's ZeRO-3.
    """
    merge: bool = False
    """For a recipe with `lora`: exports whole weights, with the adapter merged in.

    Under QLoRA it is merged into the unquantized base. Setting it on a finished run trains nothing.
    """
    keep_best: bool = False
    """For a recipe: exports the step with the lowest validation loss, in place of the last.

    Under GRPO it is the step with the highest reward. `args.metric_for_best_model` picks another
    number.
    """
    rewards: Annotated[
        list[Annotated[Reward, BeforeValidator(shorthand("name"))]], one_or_many
    ] = []
    """For `grpo`: the rewards, whose weighted sum is maximised. It needs at least one."""
    tools: Texts = []
    """For `grpo`: functions that the model may call in its rollouts, each as `file.py:function`."""

    entry: Text | None = None
    """For a script: the Python file, module, `module:function` or shell script to run.

    A function that needs an argument gets the list of arguments.
    """
    command: Texts = []
    """For an image that runs as it is, with no `entry`: what replaces its entrypoint."""
    extra_args: Texts = []
    """For a script: arguments that follow `args`.

    What follows `--` on the command line goes here.
    """
    workdir: Text | None = None
    """For a script: the folder of the source in which it starts."""
    checkpoints: Texts = []
    """For a script: globs for its checkpoints, if they are not folders named `checkpoint-<step>`.
    """
    exports: Texts = []
    """For a script: globs for results that appear during training.

    They are uploaded as they appear, are never pruned, and come back.
    """
    never_mirror: Texts = []
    """For a script: globs for files that stay on the training machine."""
    progress: Text | None = None
    """For a script: a regex that finds its progress in its output.

    It has the group `step`, and optionally `total` and `loss`.
    """
    outputs: Texts = []
    """For a script: globs that narrow what comes back.

    Each must match. The output folder and `exports` always come back.
    """
    metrics: Text | None = None
    """For a script: the JSON file with its metrics, in place of the output's `metrics.json`."""

    @property
    def wanted_processes(self) -> int | Literal["auto"]:
        """`processes`, but 1 for a script that leaves it out, and may not be written for more."""
        is_unset = "processes" not in self.model_fields_set
        return 1 if is_unset and self.method == "script" else self.processes

    @field_validator("method", mode="before")
    @classmethod
    def _lower_case(cls, method: Any) -> Any:
        return method.lower() if isinstance(method, str) else method

    @field_validator("quantize", mode="before")
    @classmethod
    def _spellings_of_4bit(cls, value: Any) -> Any:
        if value is False:
            return None
        return "4bit" if value is True or value in (4, "4-bit", "nf4") else value

    @field_validator("args")
    @classmethod
    def _read_args(cls, args: Any, info: Any) -> Any:
        method = info.data.get("method")
        if args is None:
            return {}
        if isinstance(args, list) and method in ("script", None):
            nested = [item for item in args if isinstance(item, dict | list)]
            if nested:
                raise ValueError(
                    f"{as_json(nested[0])!r} is not a single argument. "
                    'Put placeholders in quotes, like "{output_dir}"'
                )
        elif not isinstance(args, dict):
            shape = "a mapping or a list" if method == "script" else "a mapping of TRL's options"
            raise ValueError(f"{args!r} is not {shape}")
        return as_json(_as_typed(args) if method == "script" else _unquote_numbers(args))

    @field_validator("lora")
    @classmethod
    def _read_lora(cls, lora: dict[str, Any] | None) -> dict[str, Any] | None:
        return lora and {
            key: _as_number(value) if key in ("r", "lora_alpha", "lora_dropout") else value
            for key, value in lora.items()
        }

    @field_validator("processes", mode="before")
    @classmethod
    def _count_or_auto(cls, value: Any) -> Any:
        """Validate `processes` with one message. pydantic would give one for each type."""
        if value != "auto" and not re.fullmatch(r"0*[1-9][0-9]*(\.0)?", str(value)):
            raise ValueError(f"{value!r} is not a count. Give 1 or more, or 'auto' for all GPUs")
        return value

    @field_validator("tools")
    @classmethod
    def _tools_are_functions(cls, tools: list[str]) -> list[str]:
        for name in tools:
            if not re.fullmatch(r".+\.py:\w+", name):
                raise ValueError(
                    f"{name!r} does not name a function. Write it like tools.py:search"
                )
        return tools

    @field_validator("inputs")
    @classmethod
    def _input_names(cls, inputs: dict[str, Input]) -> dict[str, Input]:
        for name in inputs:
            if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
                raise ValueError(f"{name!r} is not an input name. Use letters, digits, - and _")
        return inputs

    @field_validator("progress")
    @classmethod
    def _progress_regex(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError(f"{pattern!r} has no group. Mark the step as (?P<step>\\d+)")
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return pattern

    @field_validator("workdir", "checkpoints", "exports", "never_mirror", "outputs", "metrics")
    @classmethod
    def _stays_inside(cls, value: Any) -> Any:
        for path in [value] if isinstance(value, str) else value or []:
            if not path or path.startswith(("/", "~")) or (".." in path.split("/")):
                raise ValueError(f"{path!r} is not inside the job's folders. Give a relative path")
            if any("**" in part and part != "**" for part in path.split("/")):
                raise ValueError(f"{path!r} is not a glob. '**' stands alone between slashes")
        return value


def misplaced_keys(train: dict[str, Any], may_be_image_alone: bool) -> dict[str, str]:
    """Return the keys of a raw `train` section that do not fit its method, with the reasons."""
    method = str(train.get("method", "sft")).lower()
    given = {key for key, value in train.items() if value not in (None, False, [])}
    if method == "script":
        found = dict.fromkeys(given & {*_RECIPE_ONLY}, "is for the built-in recipes. Remove it")
        if {"entry", "command"} <= given:
            found["command"] = "is for an image that runs as it is. Remove it, or 'entry'"
        elif "entry" not in given and may_be_image_alone:
            found |= dict.fromkeys(given & {*_RUNNER_ONLY}, NEEDS_RUNNER)
        elif "entry" not in given:
            found["entry"] = "is missing. Name the program to run, like 'entry: train.py'"
        return found
    if method not in RECIPES:
        return {}
    found = dict.fromkeys(given & {*_SCRIPT_ONLY}, "needs 'method: script'. Set it, or remove this")
    if method == "grpo" and "rewards" not in given:
        found["rewards"] = "is missing. GRPO needs at least one, like 'rewards: [numeric]'"
    other = {"fsdp": "deepspeed", "zero3": "fsdp"}.get(str(train.get("sharding")))
    if isinstance(args := train.get("args"), dict) and args.get(other):
        found["sharding"] = f"contradicts 'train.args.{other}'. Remove one of them"
    for key in given & {"rewards", "tools"} if method != "grpo" else ():
        found[key] = f"has no effect on {method}. Remove it, or set 'method: grpo'"
    if "lora" not in given:
        for key in given & {"quantize", "merge"}:
            found[key] = "needs an adapter. Add 'lora: {r: 16}'"
    return found


def _unquote_numbers(args: Any) -> Any:
    """Read `"2e-5"` as a number, in all of TRL's options but those that take text."""
    if not isinstance(args, dict):
        return args
    numbers = dict(args)
    for key, value in args.items():
        if key == "lr_scheduler_kwargs":
            numbers[key] = _unquote_numbers(value)
        elif key == "loss_weights" and isinstance(value, list):
            numbers[key] = [_as_number(item) for item in value]
        elif not _TEXT_OPTION.fullmatch(str(key)):
            numbers[key] = _as_number(value)
    return numbers


def _as_number(value: Any) -> Any:
    if not isinstance(value, str) or not _NUMBER.fullmatch(value.strip()):
        return value
    return float(value) if re.search("[.eE]", value) else int(value)


def _as_typed(args: Any) -> Any:
    """Keep `007` and `1.10` as they were typed: to a program, an argument is text."""
    if isinstance(args, dict):
        return {
            key: value if isinstance(value, dict) else _as_typed(value)
            for key, value in args.items()
        }
    if isinstance(args, list):
        return [item if isinstance(item, dict | list) else _as_typed(item) for item in args]
    if isinstance(args, Spelled) and args.spelling != str(as_json(args)):
        return args.spelling
    return args
