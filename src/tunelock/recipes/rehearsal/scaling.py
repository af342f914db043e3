"""Scales a job's settings down to two small steps on a CPU, and says what that leaves out."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from tunelock.recipes.options import TEMPLATE_OPTIONS
from tunelock.recipes.rehearsal.job import RehearsalJob
from tunelock.recipes.settings import Settings

STEPS = 2
GROUP = 2
"""GRPO's completions for each prompt."""
_RANK = 4

# By the start of an option's name.
_SWITCHED_OFF = {
    "16-bit arithmetic": ("bf16", "fp16", "tf32"),
    "DeepSpeed": ("deepspeed",),
    "FSDP": ("fsdp",),
    "vLLM": ("use_vllm", "vllm_"),
    "liger": ("use_liger_kernel", "liger_"),
    "torch.compile": ("torch_compile",),
    "activation offloading": ("activation_offloading",),
    "the faster ways to generate": ("use_transformers_", "transformers_", "cache_implementation"),
    "trackers": ("report_to", "log_completions", "trackio_"),
    "parallelism": ("parallelism_config", "ddp_", "accelerator_config"),
}
_DROPPED = (
    "auto_find_batch_size",
    "dataloader_",
    "dataset_num_proc",
    "eval_delay",
    "eval_on_start",
    "eval_steps",
    "full_determinism",
    "generation_batch_size",
    "logging_",
    "num_generations_eval",
    "pad_to_multiple_of",
    "precompute_ref_batch_size",
    "save_",
    "skip_memory_metrics",
    "steps_per_generation",
    "warmup_steps",
)
_CPU_OPTIMIZERS = ("adamw_torch", "adafactor", "sgd", "adagrad", "rmsprop")
_BY_LAYER = ("layers_to_transform", "layers_pattern", "layer_replication", "rank_pattern")
_SMALL = {
    "use_cpu": True,
    "max_steps": STEPS,
    "per_device_train_batch_size": 2,
    "per_device_eval_batch_size": 2,
    "gradient_accumulation_steps": 1,
}
_SMALL_GRPO = {
    "num_generations": GROUP,
    "per_device_train_batch_size": 2 * GROUP,
    "max_completion_length": 6,
}


def scaled_down(job: RehearsalJob, adapted: Collection[str]) -> tuple[Settings, list[str]]:
    """Return the settings and what they leave out. `adapted` names the modules for LoRA."""
    settings, left_out = job.settings, []
    args = {k: v for k, v in settings.args.items() if not k.startswith(_DROPPED)}
    for feature, starts in _SWITCHED_OFF.items():
        values = [args.pop(key) for key in list(args) if key.startswith(starts)]
        if any(value and value not in ("none", ["none"]) for value in values):
            left_out.append(feature)
    if args.get("optim", "adamw_torch") not in _CPU_OPTIMIZERS:
        left_out.append(f"the optimizer {args['optim']}")
        args = {key: value for key, value in args.items() if not key.startswith("optim")}
    loading = args.pop("model_init_kwargs", None) or {}
    left_out += [f"model_init_kwargs.{key}" for key in loading if key != "trust_remote_code"]
    if settings.quantize:
        left_out.append("4-bit weights")
    if settings.sharding:
        left_out.append("sharding")
    if job.processes > 1:
        left_out.append(f"{job.processes} processes")
    if job.base_model:
        left_out.append("merging the earlier adapter")

    if args.get("eval_strategy", "no") != "no":
        args["eval_strategy"] = "steps"
    if generation := args.get("generation_kwargs"):
        unwanted = ("_tokens", "_length", "cache_implementation")
        args["generation_kwargs"] = {
            k: v for k, v in generation.items() if not k.endswith(unwanted)
        }
    args.update(_small(job))
    lora = None if settings.lora is None else _small_adapter(settings.lora, adapted, left_out)
    return replace(settings, args=args, lora=lora, quantize=None, sharding=None), left_out


def with_default_options(job: RehearsalJob, scaled: Settings) -> Settings:
    """Return the settings without the user's options, to see whether those cause a failure."""
    args = {key: value for key, value in scaled.args.items() if key in TEMPLATE_OPTIONS}
    lora = None if scaled.lora is None else {"r": _RANK}
    return replace(scaled, args={**args, **_small(job)}, lora=lora, keep_best=False)


def _small(job: RehearsalJob) -> dict[str, Any]:
    return {
        **_SMALL,
        **(_SMALL_GRPO if job.method == "grpo" else {}),
        "eval_steps": STEPS,
        "trust_remote_code": job.trusts_code,
    }


def _small_adapter(
    lora: Mapping[str, Any], adapted: Collection[str], left_out: list[str]
) -> dict[str, Any]:
    """Adapt the same kinds of module in every layer, since the small model has fewer layers."""
    small = {key: value for key, value in lora.items() if key not in _BY_LAYER}
    small["r"] = min(small.get("r", _RANK), _RANK)
    if not isinstance(small.get("init_lora_weights", True), bool):
        left_out.append(f"init_lora_weights: {small.pop('init_lora_weights')}")
    targets = small.get("target_modules")
    names_layers = targets not in (None, "all-linear") and (
        isinstance(targets, str) or any("." in str(name) for name in targets)
    )
    if names_layers:
        small["target_modules"] = sorted({name.rpartition(".")[2] for name in adapted}) or None
    if saved := small.get("modules_to_save"):
        small["modules_to_save"] = [name for name in saved if not any(map(str.isdigit, name))]
    return small
