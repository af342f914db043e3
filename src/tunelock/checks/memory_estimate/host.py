"""Estimates the RAM of a machine that trains on its GPUs."""

from dataclasses import replace

from tunelock.backends.base import Hardware
from tunelock.checks.memory_estimate.advice import with_as_much_gpu
from tunelock.checks.memory_estimate.memory import (
    GIB,
    Estimate,
    arithmetic_of,
    has_reference,
    trained_weights,
)
from tunelock.checks.memory_estimate.workload import PRESETS, Workload
from tunelock.findings import Finding, FindingState

PROCESS_RAM = 2.5 * GIB
"""Assumed for Python with torch and CUDA's libraries."""


def check_host_memory(
    workload: Workload, machine: Hardware, others: list[Hardware], is_paid: bool
) -> Finding:
    def fits(workload: Workload, machine: Hardware) -> bool:
        return estimate_host_memory(workload, machine).likely <= (machine.ram_gib or 0) * GIB

    need = estimate_host_memory(workload, machine)
    parts = ", ".join(f"{name} {size / GIB:,.1f}" for name, size in need.parts.items() if size)
    message = f"Training likely takes {need.likely / GIB:,.1f} GiB of RAM ({parts})"
    if machine.ram_gib is None:
        return Finding("host-memory", "could_not_check", f"{message}. The target's is not known.")
    has = f"{machine.name} has {machine.ram_gib:,.1f} GiB"
    if fits(workload, machine):
        return Finding("host-memory", "ok", f"{message}, and {has}.")
    remedies = [
        f"set train.sharding: {name}, and no train.args.fsdp or train.args.deepspeed"
        for name, preset in PRESETS.items()
        if workload.processes > 1 and fits(replace(workload, sharding=preset), machine)
    ][:1]
    like = with_as_much_gpu(machine, others)
    other = next((other.name for other in like if fits(workload, other)), "a machine with more RAM")
    remedy = ", or ".join([*remedies, f"use {other}"])
    # A machine of one's own may swap.
    state: FindingState = "failed" if need.least > machine.ram_gib * GIB and is_paid else "warning"
    message = f"{message}, and at least {need.least / GIB:,.1f} GiB, but {has}."
    return Finding("host-memory", state, message, f"{remedy[0].upper()}{remedy[1:]}.")


def estimate_host_memory(workload: Workload, machine: Hardware) -> Estimate:
    """Return the bytes at the largest of three moments: the load, the export and the merge."""
    shape, sharding, local = workload.shape, workload.sharding, workload.local_processes
    numbers = arithmetic_of(workload, machine)
    trained = trained_weights(workload, numbers)
    whole, share = shape.weights * numbers.weight, local / workload.processes
    # Without sharding, and in 4 bits, the weights go from their files straight to the GPU.
    copies = {"each": local, "first": 1, None: 0}[sharding.loading_ranks] * (not workload.is_4bit)
    each = 2 * 4 + trained.optimizer_bytes if sharding.by_deepspeed else 4 + trained.optimizer_bytes

    def offloaded(count: int) -> float:
        states = count * each * sharding.offloads_optimizer
        return share * (states + whole * sharding.offloads_weights)

    gathered = trained.count * (2 if sharding.by_deepspeed else trained.weight_bytes)
    reference = 2 * shape.weights * has_reference(workload)
    merged = 4 * _merges_whole(workload)
    moments: list[dict[str, float]] = [
        {"loading": copies * (whole + reference)},
        {"offloaded": offloaded(trained.count), "export": gathered * (sharding.stage == 3)},
        {"merging": merged * shape.weights},
    ]
    parts = {**max(moments, key=lambda each: sum(each.values())), "processes": local * PROCESS_RAM}
    # Weights that keep their dtype may stay mapped to their files.
    converted = copies * whole * (numbers.weight != shape.stored_dtype_bytes)
    least = max(converted, offloaded(trained.surely), merged * shape.packable_weights)
    return Estimate(least, sum(parts.values()), parts)


def _merges_whole(workload: Workload) -> bool:
    """Return whether recipes/merging.py loads the whole base in float32, as it does for PiSSA."""
    start = (workload.lora or {}).get("init_lora_weights")
    return workload.merges and isinstance(start, str) and start != "gaussian"
