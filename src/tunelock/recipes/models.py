"""Loads models, adapters and tokenizers from local folders."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    BitsAndBytesConfig,
    FineGrainedFP8Config,
    GenerationMixin,
    Mxfp4Config,
)
from transformers.integrations import deepspeed

from tunelock.chat.encoding import Encoder
from tunelock.chat.template import Template
from tunelock.errors import InputError

_DEQUANTIZERS: dict[str | None, Any] = {"mxfp4": Mxfp4Config, "fp8": FineGrainedFP8Config}


def is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").is_file()


def load_config(folder: Path, trust_remote_code: bool = False) -> Any:
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} has no config.json.", "Name a model in transformers' format.")
    return AutoConfig.from_pretrained(str(folder), trust_remote_code=trust_remote_code)


def model_class(config: Any, adapter: Path | None = None) -> Any:
    """Return the class that a config declares, as TRL does, if that class generates text.

    An `adapter` that was trained on the text model alone names other modules, and gets that class.
    """
    if _is_remote(config):
        auto = AutoModelForImageTextToText
        return auto if auto.__name__ in getattr(config, "auto_map", {}) else AutoModelForCausalLM
    declared = getattr(transformers, (config.architectures or [""])[0], None)
    if not (isinstance(declared, type) and issubclass(declared, GenerationMixin)):
        return AutoModelForCausalLM
    if adapter and _is_multimodal(config) and _is_for_text_model(adapter, build(declared, config)):
        return AutoModelForCausalLM
    return declared


def build(architecture: Any, config: Any, device: str = "meta") -> Any:
    """Return a model in float32 with random weights, or on the meta device with none."""
    config = copy.deepcopy(config)
    with torch.device(device):
        if hasattr(architecture, "from_config"):
            trusted = _is_remote(config)
            return architecture.from_config(config, dtype=torch.float32, trust_remote_code=trusted)
        return architecture._from_config(config, dtype=torch.float32)


def is_empty(model: Any) -> bool:
    """Return whether a model has only shapes, so that no adapter can start from its weights."""
    return all(weight.is_meta for weight in model.parameters())


def quantization_of(config: Any) -> str | None:
    """Return the method by which the stored weights are quantized, if they are."""
    method: str | None = (config.to_dict().get("quantization_config") or {}).get("quant_method")
    return method


def dequantizer(config: Any) -> Any:
    """Return the setting that unpacks MXFP4 or FP8 weights, which cannot be trained as they are."""
    setting = _DEQUANTIZERS.get(quantization_of(config))
    return setting and setting(dequantize=True)


def stays_quantized(config: Any) -> bool:
    """Return whether a model is loaded with its weights quantized, as they are stored."""
    return bool(quantization_of(config)) and not dequantizer(config)


def nf4_config(compute_dtype: Any, storage_dtype: Any = torch.uint8) -> Any:
    """Return QLoRA's quantization: NF4, with its scales quantized too."""
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=compute_dtype,
        bnb_4bit_quant_storage=storage_dtype,
    )


def load_model(folder: Path, *, adapter: Path | None = None, **options: Any) -> Any:
    """Load a model with its declared class, and MXFP4 or FP8 weights dequantized.

    `options` go to `from_pretrained`. `adapter` is one that will be added: see `model_class`.
    """
    config = load_config(folder, options.get("trust_remote_code", False))
    if (unpack := dequantizer(config)) and not options.get("quantization_config"):
        options["quantization_config"] = unpack
    model, report = model_class(config, adapter).from_pretrained(
        str(folder), output_loading_info=True, **options
    )
    # transformers would fill them with random numbers and carry on.
    refuse_missing(report["missing_keys"], model, folder)
    return model


def refuse_missing(missing: Collection[str], model: Any, folder: Path) -> None:
    if missing:
        raise InputError(
            f"The model in {folder} lacks {len(missing)} weights of a {type(model).__name__}, "
            f"such as {min(missing)}.",
            "Name a complete causal language model.",
        )


def load_adapted(adapter: Path, base: Path | None, **options: Any) -> Any:
    """Return `base` with the adapter on top."""
    base = require_base(adapter, base)
    model = load_model(base, adapter=adapter, **options)
    return add_adapter(model, adapter, base, options.get("max_memory"))


def require_base(adapter: Path, base: Path | None) -> Path:
    if base is None:
        raise InputError(f"{adapter} is an adapter, and no base model was given.", "Name its base.")
    return base


def add_adapter(model: Any, adapter: Path, base: Path, max_memory: Any = None) -> Any:
    """Return the model of `base` with the adapter on top, all of whose weights must fit.

    If some layers were left in RAM, PEFT spreads the model again, within `max_memory`.
    """
    from accelerate.hooks import remove_hook_from_submodules
    from peft import PeftConfig, get_peft_model

    if "cpu" in getattr(model, "hf_device_map", {}).values():
        # Such layers are on the meta device until their hooks give the weights back.
        remove_hook_from_submodules(model)
    config = PeftConfig.from_pretrained(str(adapter))
    config.inference_mode = True
    if is_empty(model):
        config.init_lora_weights = True
    try:
        with warnings.catch_warnings():
            # A merge leaves most of the model on the meta device, and PEFT compares folder names.
            warnings.filterwarnings("ignore", message=".*(meta parameter|base_model_name_or_path)")
            model = get_peft_model(model, config)
            report = model.load_adapter(
                str(adapter), "default", torch_device="cpu", max_memory=max_memory
            )
        misfits = [*report.unexpected_keys, *report.missing_keys]
        cause = f"{misfits[0]} has no counterpart" if misfits else None
    except (ValueError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "size mismatch" not in str(error):
            raise
        cause = " ".join(str(error).split())[:300]
    if cause:
        raise InputError(
            f"The adapter in {adapter} does not match the modules of the model in {base} "
            f"({cause}).",
            "Use the base model that it was trained on.",
        )
    return model.eval()


def _is_multimodal(config: Any) -> bool:
    return config.get_text_config() is not config


def _is_remote(config: Any) -> bool:
    """Return whether a config's class is code that came with the model."""
    return type(config).__module__.startswith("transformers_modules")


def _is_for_text_model(adapter: Path, model: Any) -> bool:
    """Return whether an adapter names `model.layers`, which this multimodal model lacks."""
    from peft import load_peft_weights

    names = load_peft_weights(str(adapter), device="cpu")
    is_flat = any(name.startswith("base_model.model.model.layers.") for name in names)
    return is_flat and not hasattr(model.base_model, "layers")


@contextmanager
def without_zero3() -> Iterator[None]:
    """Switch ZeRO-3 off, under which one rank could not build a model alone."""
    reference = deepspeed._hf_deepspeed_config_weak_ref
    deepspeed.unset_hf_deepspeed_config()
    try:
        yield
    finally:
        deepspeed._hf_deepspeed_config_weak_ref = reference


def fix_sampling(generation_config: Any) -> None:
    """Set `do_sample` if there are sampling settings, or transformers refuses to save them."""
    try:
        generation_config.validate(strict=True)
    except ValueError:
        generation_config.do_sample = True


def load_tokenizer(*folders: Path | None, trust_remote_code: bool = False) -> Any:
    """Load the tokenizer of the first folder that has one."""
    for folder in folders:
        if folder and (any(folder.glob("tokenizer*")) or any(folder.glob("vocab*"))):
            tokenizer = AutoTokenizer.from_pretrained(
                str(folder), trust_remote_code=trust_remote_code
            )
            if not hasattr(tokenizer, "backend_tokenizer"):
                raise InputError(
                    f"The tokenizer in {folder} cannot say where its tokens lie in a text.",
                    "Use a copy of the model that has a tokenizer.json.",
                )
            return tokenizer
    raise InputError(f"{folders[0]} has no tokenizer.", "Save the model's tokenizer beside it.")


def build_encoder(tokenizer: Any, template: str, special_tokens: Mapping[str, str]) -> Encoder:
    private_copy = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    named = {**tokenizer.special_tokens_map, **special_tokens}
    return Encoder(private_copy, Template(template, named))


def stop_ids(encoder: Encoder, *others: int | list[int] | None) -> list[int]:
    """Join the template's end tokens with values of `eos_token_id`, keeping the order."""
    ids = list(encoder.stop_ids)
    for other in others:
        ids += [other] if isinstance(other, int) else other or []
    return list(dict.fromkeys(ids))


def unadapted(model: Any) -> Any:
    """Return transformers' own model, which PEFT may have wrapped."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def fix_base_model(model: Any) -> None:
    """Correct Llama 4's `base_model`, through which TRL calls the layers without the head."""
    if model.base_model is model and hasattr(model, "model"):
        # On the class, since TRL loads a reference model of its own.
        type(model).base_model = property(lambda self: self.model)


def may_skip_weights(model: Any) -> bool:
    """Return whether a batch of text can leave weights unused: experts, or an image encoder."""
    has_experts = any("experts" in name for name, _ in model.named_modules())
    return has_experts or _is_multimodal(model.config)


def towers(model: Any) -> list[str]:
    """Return the names of the modules that text never passes through, such as an image encoder."""
    if not _is_multimodal(model.config):
        return []
    parts = (model.get_decoder(), model.get_input_embeddings(), model.get_output_embeddings())
    for_text = {id(weight) for part in parts for weight in part.parameters()}
    names: list[str] = []
    for name, module in model.named_modules():
        own = {id(weight) for weight in module.parameters()}
        if own and not own & for_text and not name.startswith(tuple(f"{n}." for n in names)):
            names.append(name)
    return names


def context_length(model: Any) -> int | None:
    length = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return length if isinstance(length, int) and length > 0 else None
