"""Chooses the device, and the precision and the kernels that suit it."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import torch

from tunelock.errors import TunelockError


def find_device() -> str:
    _require_gpus(int(os.environ.get("TUNELOCK_GPUS", "0")))
    if torch.cuda.is_available():
        return "cuda"
    # MPS cannot be shared among processes.
    if torch.backends.mps.is_available() and os.environ.get("WORLD_SIZE", "1") == "1":
        return "mps"
    return "cpu"


def _require_gpus(count: int) -> None:
    """Fail at once on a machine whose GPUs do not work, where its CPU would take days."""
    if not count:
        return
    needs = f"The job needs {count} GPU{'s' * (count > 1)}"
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        raise TunelockError(
            f"{needs}, and CUDA does not start: {str(error).rstrip('.')}.",
            "To train on the CPU, set train.args.use_cpu.",
        ) from None
    if (found := torch.cuda.device_count()) < count:
        raise TunelockError(f"{needs}, and CUDA sees only {found}.", "Check nvidia-smi.")


def has_fast_bf16(device: str) -> bool:
    return device == "cuda" and bool(torch.cuda.is_bf16_supported(including_emulation=False))


def use_onednn(model: Any) -> None:
    """Have oneDNN compute the linear layers of a model that is only evaluated on an x86 CPU.

    torch gives float32 products to MKL, which on AMD's CPUs takes nearly twice as long.
    """
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        return
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.weight.dtype == torch.float32:
            layer.forward = partial(_onednn_linear, layer.weight, layer.bias)


def _onednn_linear(weight: Any, bias: Any, states: Any) -> Any:
    # The kernel that `torch.compile` uses. It reads the weight in place.
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")


def device_options(given: dict[str, Any]) -> dict[str, Any]:
    """Return TRL's defaults for this machine, leaving the precision to a user who names one."""
    device = "cpu" if given.get("use_cpu") else find_device()
    options = {"use_cpu": device == "cpu", "bf16": False, "dataloader_pin_memory": device == "cuda"}
    if "bf16" not in given and not given.get("fp16"):
        options["bf16"] = has_fast_bf16(device)
        options["fp16"] = device == "cuda" and not options["bf16"]
    if "gradient_checkpointing" not in given:
        options["activation_checkpointing"] = device == "cuda"
    return options
