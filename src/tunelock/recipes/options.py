"""Builds TRL's configuration from the user's options, naming any mistake."""

from __future__ import annotations

import dataclasses
import enum
import importlib.util
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from tunelock.errors import InputError, MissingExtraError, suggest
from tunelock.recipes.devices import device_options
from tunelock.recipes.settings import Places, Settings
from tunelock.recipes.sharding import with_preset

_REFUSED = {
    "output_dir": "tunelock chooses the folders",
    "resume_from_checkpoint": "runs resume by themselves; for another run's, use --resume-from",
    "save_only_model": "a checkpoint without the optimizer cannot be resumed",
    "enable_jit_checkpoint": "the recipes already save when they are stopped",
    "push_to_hub": "the export is the run's result; upload that",
    "dataset_text_field": "name the column under data.columns",
    "dataset_kwargs": "the recipes prepare the rows themselves",
    "reward_weights": "give each entry of train.rewards a 'weight'",
}
_RENAMED = {
    "warmup_ratio": "warmup_steps",
    "evaluation_strategy": "eval_strategy",
    "max_seq_length": "max_length",
    "lr": "learning_rate",
    "epochs": "num_train_epochs",
    "batch_size": "per_device_train_batch_size",
}
# The recipes render the rows, so these never reach TRL, and every method takes them.
TEMPLATE_OPTIONS = ("chat_template_path", "chat_template_kwargs", "eos_token")
_POSITIVE = (
    "per_device_train_batch_size",
    "per_device_eval_batch_size",
    "gradient_accumulation_steps",
    "num_train_epochs",
    "max_length",
    "max_completion_length",
    "num_generations",
    "num_iterations",
    "steps_per_generation",
)
_MOST_SET_ASIDE = 500
# transformers reads this as no limit at all.
_NO_STEPS = ("max_steps", 0)
_KINDS = {bool: "true or false", int: "a whole number", float: "a number"}


def trainer_options(
    config_class: Any, settings: Settings, places: Places, defaults: Mapping[str, Any]
) -> Any:
    """Return TRL's configuration: the user's options over the recipe's and the machine's."""
    refuse(trainer_mistakes(config_class, settings.args))
    if settings.args.get("use_vllm"):
        require("vllm", "train.args.use_vllm")
    if settings.args.get("deepspeed"):
        require("deepspeed", "train.args.deepspeed")
    if settings.sharding == "zero3":
        require("deepspeed", "train.sharding")
    return configure(config_class, settings, places, defaults)


def configure(
    config_class: Any, settings: Settings, places: Places, defaults: Mapping[str, Any]
) -> Any:
    """Build TRL's configuration from options that have passed `trainer_mistakes`."""
    given = _for_trl(settings.args)
    uses_fsdp = settings.sharding == "fsdp" or given.get("fsdp")
    if uses_fsdp and settings.lora is not None and given.get("precompute_ref_log_probs"):
        raise InputError(
            "train.args.precompute_ref_log_probs would run the model before FSDP has sharded it.",
            "Remove it: under LoRA the reference takes no memory of its own.",
        )
    options = {
        "seed": settings.seed,
        "data_seed": given.get("seed", settings.seed),
        "run_name": places.run_id,
        "report_to": "none",
        "logging_steps": 1,
        "disable_tqdm": True,
        "log_level_replica": "error",
        "save_steps": 0,
        # Ranks may wait for hours while one reads or merges a model. The runner watches for hangs.
        "ddp_timeout": 24 * 3600,
        **device_options(given),
        **_validation_options(given, settings, places),
        **defaults,
        **given,
        "output_dir": str(places.checkpoints),
        "logging_nan_inf_filter": False,
        # Pruning and the best checkpoint are handled in checkpoints.py.
        "save_total_limit": None,
        "load_best_model_at_end": False,
    }
    if options.get("save_strategy") in ("no", "best"):
        options.update(save_strategy="steps", save_steps=0)
    with as_input_error("train.args"):
        arguments = config_class(**with_preset(options, settings))
    # TRL refuses to spread one process over several GPUs.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


def trainer_mistakes(config_class: Any, args: Mapping[str, Any]) -> dict[str, InputError]:
    """Return an error for each option that is wrong on its own."""
    refused = {
        key: InputError(f"train.args.{key} cannot be set: {reason}.")
        for key, reason in _REFUSED.items()
        if args.get(key)
    }
    found = mistakes_in(_for_trl(args), config_class, "train.args", _RENAMED, TEMPLATE_OPTIONS)
    return {**refused, **dict(found)}


def keeps_best(settings: Settings) -> bool:
    return settings.keep_best or bool(settings.args.get("load_best_model_at_end"))


def rows_set_aside(rows: int) -> int:
    """Return how many training rows `keep_best` validates on when no others are given."""
    return min(max(rows // 10, 1), _MOST_SET_ASIDE)


def _validation_options(
    given: Mapping[str, Any], settings: Settings, places: Places
) -> dict[str, Any]:
    if keeps_best(settings) and given.get("eval_strategy") == "no":
        raise InputError(
            "train.keep_best needs a validation loss to compare checkpoints by.",
            "Leave train.args.eval_strategy on.",
        )
    if not (places.has_validation or keeps_best(settings)):
        if given.get("eval_strategy", "no") != "no" or given.get("eval_on_start"):
            raise InputError("train.args asks for validation without rows.", "Set data.validation.")
        return {}
    return {
        "eval_strategy": "steps",
        "eval_steps": 0.2,
        "per_device_eval_batch_size": given.get("per_device_train_batch_size", 8),
        "metric_for_best_model": "loss" if keeps_best(settings) else None,
    }


def require(package: str, wanted_by: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise MissingExtraError(
            f"{wanted_by} needs the package {package}, which is not installed.",
            "Add it to the spec's requirements.",
        )


@contextmanager
def as_input_error(section: str) -> Iterator[None]:
    """Report a library's refusal of its options as the user's mistake."""
    try:
        yield
    except (ValueError, TypeError, NotImplementedError) as error:
        raise InputError(f"{section}: {error}") from error


def _for_trl(args: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in args.items() if k not in TEMPLATE_OPTIONS and k not in _REFUSED}


def joined(errors: Sequence[InputError]) -> InputError:
    """Return one error that names them all."""
    return errors[0] if len(errors) == 1 else InputError(" ".join(map(str, errors)))


def refuse(mistakes: Mapping[str, InputError]) -> None:
    """Raise the mistakes, if there are any, as one error."""
    if mistakes:
        raise joined(list(mistakes.values()))


def mistakes_in(
    given: Mapping[str, Any],
    config_class: Any,
    section: str,
    renamed: Mapping[str, str],
    also: tuple[str, ...] = (),
) -> Iterator[tuple[str, InputError]]:
    """Yield each option that a dataclass lacks or cannot take, with an error."""
    known = {field.name: field.type for field in dataclasses.fields(config_class) if field.init}
    for key, value in given.items():
        if key not in known:
            name = config_class.__name__
            near = get_close_matches(renamed.get(key, key).lower(), sorted([*known, *also]), n=1)
            hint = f"Did you mean '{near[0]}'?" if near else f"See the documentation of {name}."
            yield key, InputError(f"{section}.{key} is not an option of {name}.", hint)
        elif expected := _expected(known[key], value):
            yield key, InputError(f"{section}.{key} is {value!r}.", f"Give {expected}.")
        elif (choices := _choices(known[key])) and isinstance(value, str) and value not in choices:
            yield key, InputError(f"{section}.{key} cannot be {value!r}.", suggest(value, choices))
        elif (key, value) == _NO_STEPS or (
            key in _POSITIVE and isinstance(value, int | float) and value <= 0
        ):
            yield key, InputError(f"{section}.{key} is {value!r}.", "Give a number above 0.")


def _choices(annotation: Any) -> list[str]:
    """For an option that takes a member of an enumeration, return their names."""
    kinds: list[Any] = [k for k in typing.get_args(annotation) if isinstance(k, enum.EnumMeta)]
    return [member.value for kind in kinds for member in kind]


def _expected(annotation: Any, value: Any) -> str | None:
    """For an option that takes plain numbers or booleans, say what `value` fails to be."""
    if isinstance(annotation, str):
        annotation = {"int": int, "float": float, "bool": bool}.get(annotation)
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    allowed = set(typing.get_args(annotation)) if is_union else {annotation}
    kinds = allowed - {type(None)}
    if not kinds <= _KINDS.keys() or type(value) in allowed:
        return None
    if type(value) is int and float in kinds:
        return None
    return " or ".join(words for kind, words in _KINDS.items() if kind in kinds)
