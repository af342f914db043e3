"""Builds the model at its full size without weights, and checks `train.lora` against it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from peft import get_peft_model
from peft.tuners.tuners_utils import BaseTunerLayer
from transformers import CONFIG_MAPPING, MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig

from tunelock.chat.files import read_json
from tunelock.errors import InputError, suggest
from tunelock.findings import TRY_A_SHORT_RUN, Finding
from tunelock.recipes.lora import (
    absent_targets,
    has_experts,
    linear_names,
    lora_mistakes,
    lora_options,
)
from tunelock.recipes.rehearsal.job import RehearsalJob, finding_of, format_error
from tunelock.recipes.rehearsal.shrinking import build

# PEFT maps these onto experts that are stored fused.
_EXPERT_NAMES = ("gate_proj", "up_proj", "down_proj", "w1", "w2", "w3")
_NEEDS_AN_ADAPTER = ("bitsandbytes", "gptq", "awq")


@dataclass(frozen=True)
class Adapter:
    """What a valid `train.lora` covers."""

    weights: int
    modules: frozenset[str]


def read_config(job: RehearsalJob) -> Any:
    """Return the model's config, or raise `InputError` where the job would."""
    folder = job.base_model or job.model
    assert folder is not None
    settings = read_json(folder / "config.json")
    kind, own_code = settings.get("model_type"), settings.get("auto_map") or {}
    runs_own_code = job.trusts_code and "AutoModelForCausalLM" in own_code
    if kind not in CONFIG_MAPPING and not runs_own_code:
        if own_code:
            raise InputError(
                f"The architecture '{kind}' is code that comes with the model.",
                "Read that code, then set train.args.trust_remote_code.",
            )
        raise InputError(
            f"transformers {transformers.__version__} has no architecture '{kind}'.",
            "Name a newer transformers in 'requirements', or another model.",
        )
    config = AutoConfig.from_pretrained(str(folder), trust_remote_code=job.trusts_code)
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING and not runs_own_code:
        raise InputError(
            f"transformers cannot load the architecture '{kind}' as a causal language model.",
            "Name a model that continues text.",
        )
    method = (settings.get("quantization_config") or {}).get("quant_method")
    if method in _NEEDS_AN_ADAPTER and job.settings.lora is None:
        raise InputError(
            f"The model's weights are quantized with {method}, so they cannot be trained.",
            "Add 'lora: {r: 16}', or name the unquantized model.",
        )
    return config


def check_adapter(job: RehearsalJob, config: Any) -> tuple[Finding, Adapter | None]:
    """Check `train.lora`, against the architecture too if there is a `config`."""
    lora = job.settings.lora or {}
    mistakes = lora_mistakes(lora)
    given = {key: value for key, value in lora.items() if key not in mistakes}
    problems, cautions, adapter = list(mistakes.values()), [], None
    unknown = "The model's architecture could not be built"
    try:
        model = config and build(config)
    except Exception as error:
        model, unknown = None, f"{unknown} ({format_error(error)})"
    if model is not None:
        cautions = list(_matching_nothing(given, model))
        try:
            adapter = _adapt(given, model)
        except InputError as error:
            problems += [error, *cautions]
        except Exception as error:
            unknown = f"PEFT could not adapt the model without its weights ({format_error(error)})"
    if problems:
        return finding_of("lora", "failed", problems), None
    if adapter is None:
        message = f"{unknown}, so the adapter's targets are unchecked."
        return Finding("lora", "could_not_check", message, TRY_A_SHORT_RUN), None
    if cautions:
        return finding_of("lora", "warning", cautions), adapter
    message = f"The adapter trains {adapter.weights:,} weights in {len(adapter.modules)} modules."
    return Finding("lora", "ok", message), adapter


def _adapt(given: Mapping[str, Any], model: Any) -> Adapter:
    config = lora_options(given, model)
    # The other ways to start an adapter read the base's weights.
    config.init_lora_weights = True
    linear = ", ".join(sorted(linear_names(model)))
    try:
        with torch.device("meta"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            adapted = get_peft_model(model, config)
    except (ValueError, TypeError) as error:
        cause = " ".join(str(error).split()).partition(". Please check")[0][:300].rstrip(".")
        raise InputError(
            f"train.lora: {cause}.", f"The model's linear layers are {linear}."
        ) from None
    if isinstance(adapted.get_output_embeddings(), BaseTunerLayer):
        raise InputError(
            "train.lora.target_modules covers the output layer, which TRL cannot adapt.",
            "Name it in modules_to_save instead.",
        )
    modules = (name for name, module in model.named_modules() if isinstance(module, BaseTunerLayer))
    trained = sum(weight.numel() for weight in adapted.parameters() if weight.requires_grad)
    return Adapter(trained, frozenset(modules))


def _matching_nothing(given: Mapping[str, Any], model: Any) -> Iterator[InputError]:
    """Yield the names and layers that the model lacks, which PEFT would skip in silence."""
    names = [name for name, _ in model.named_modules()]
    endings = {name.rpartition(".")[2] for name in names if not name[-1:].isdigit()} - {""}
    for name in _as_list(given.get("modules_to_save")):
        if not any(module.endswith(str(name)) for module in names):
            advice = suggest(str(name), endings)
            yield InputError(
                f"train.lora.modules_to_save names '{name}', which this model lacks.", advice
            )
    depth = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    layers = _as_list(given.get("layers_to_transform"))
    if depth and (beyond := [number for number in layers if number not in range(depth)]):
        yield InputError(
            f"train.lora.layers_to_transform names {', '.join(map(str, beyond))}, and the model "
            f"has {depth} layers.",
            f"Give numbers from 0 to {depth - 1}.",
        )
    if isinstance(targets := given.get("target_modules"), list) and has_experts(model):
        yield from absent_targets((t for t in targets if t not in _EXPERT_NAMES), model).values()


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
