"""Estimates the bytes that a job writes on one machine: the model, checkpoints and export."""

from dataclasses import replace

from tunelock.backends.base import Hardware
from tunelock.checks.memory_estimate.advice import with_as_much_gpu
from tunelock.checks.memory_estimate.memory import Estimate, arithmetic_of, trained_weights
from tunelock.checks.memory_estimate.workload import Workload
from tunelock.checks.subject import LocalInputs
from tunelock.findings import Finding, FindingState
from tunelock.words import format_bytes

_GB = 10**9


def check_disk(
    inputs: LocalInputs, workload: Workload, machine: Hardware, others: list[Hardware]
) -> Finding:
    def fits(workload: Workload, machine: Hardware, keep: int | None = None) -> bool:
        return estimate_disk(inputs, workload, machine, keep).likely <= (machine.disk_gb or 0) * _GB

    need = estimate_disk(inputs, workload, machine)
    parts = ", ".join(f"{name} {format_bytes(size)}" for name, size in need.parts.items() if size)
    message = f"The job likely writes {format_bytes(need.likely)} ({parts})"
    if machine.disk_gb is None:
        return Finding("disk", "could_not_check", f"{message}. The target's disk is not known.")
    room = f"{machine.name} has {format_bytes(machine.disk_gb * _GB)}"
    if fits(workload, machine):
        return Finding("disk", "ok", f"{message}, and {room}.")

    remedies = []
    if fits(workload, machine, keep=2):
        remedies.append("set recovery.keep_checkpoints: 2, and no train.args.save_total_limit")
    elif workload.lora is None and fits(replace(workload, lora={"r": 16}), machine):
        remedies.append("set train.lora: {r: 16}")
    like = with_as_much_gpu(machine, others)
    if other := next((other for other in like if fits(workload, other)), None):
        remedies.append(f"use {other.name} ({other.disk_gb:,.0f} GB)")
    remedy = ", or ".join([*remedies, f"give the job {format_bytes(need.likely * 1.1)} of disk"])
    state: FindingState = "failed" if need.least > machine.disk_gb * _GB else "warning"
    message = f"{message}, and at least {format_bytes(need.least)}, but {room}."
    return Finding("disk", state, message, f"{remedy[0].upper()}{remedy[1:]}.")


def estimate_disk(
    inputs: LocalInputs, workload: Workload, machine: Hardware, keep: int | None = None
) -> Estimate:
    config, shape = inputs.job.config, workload.shape
    numbers = arithmetic_of(workload, machine)
    trained = trained_weights(workload, numbers)
    each = trained.weight_bytes + trained.optimizer_bytes
    gathered = 2 if workload.sharding.by_deepspeed else trained.weight_bytes
    copy = gathered * workload.sharding.saves_weights_twice
    whole = shape.weights * shape.stored_dtype_bytes
    is_whole = workload.lora is None or config.get("merge") or inputs.base_model
    keep = keep or workload.option("save_total_limit", config.get("keep_checkpoints", 3))
    # The next is written before the oldest goes. The best is kept besides.
    kept = keep + 1 + bool(config.get("keep_best") or workload.args.get("load_best_model_at_end"))
    parts = {
        "model": shape.stored_bytes + (whole if inputs.base_model else 0),
        f"{kept} checkpoints": kept * trained.count * (each + copy),
        "export": whole if is_whole else trained.count * trained.weight_bytes,
    }
    if workload.sharding.stage == 3:
        # They are written once before the export gets its dtype, and for the best checkpoint.
        parts["gathered weights"] = trained.count * gathered * (kept - keep)
    # The last step is always saved. Sharding may spread it, in 16 bits, over the nodes.
    least = trained.surely * each + whole * bool(is_whole)
    least /= 2 * inputs.job.nodes if workload.sharding.stage else 1
    # A machine of one's own may hold the model already.
    least += shape.stored_bytes * inputs.context.backend.is_paid
    return Estimate(least, sum(parts.values()), parts)
