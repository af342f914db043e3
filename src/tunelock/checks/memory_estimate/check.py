"""Checks that a recipe fits the machine's memory and disk, and that the GPU has its precision."""

from collections.abc import Iterator
from dataclasses import replace

from tunelock.backends.base import Hardware
from tunelock.checks.memory_estimate.advice import capacity, memory_remedy
from tunelock.checks.memory_estimate.disk import check_disk
from tunelock.checks.memory_estimate.host import check_host_memory
from tunelock.checks.memory_estimate.memory import GIB, estimate_memory
from tunelock.checks.memory_estimate.precision import check_precision, uses_gpu
from tunelock.checks.memory_estimate.shape import UncountableError, read_shape
from tunelock.checks.memory_estimate.workload import Workload
from tunelock.checks.subject import LocalInputs, Subject, local_inputs
from tunelock.errors import InputError
from tunelock.findings import TRY_A_SHORT_RUN, Finding, FindingState
from tunelock.source.entries import option_files

FIT = ("gpu-memory", "disk", "precision", "host-memory")

_SOME_GPU = Hardware("the target", gpus=1)


def check_fit(subject: Subject) -> Iterator[Finding]:
    # A DeepSpeed or FSDP file in the source says how the model is spread over the GPUs.
    reads_source = bool(option_files(subject.context.spec))
    if subject.checklist.can_run(FIT, ["source", "rewards"] if reads_source else []):
        with local_inputs(subject, rows=False, source=reads_source) as inputs:
            yield from check_machines(inputs)


def check_machines(inputs: LocalInputs) -> Iterator[Finding]:
    """Check the target's machine and each fallback. Only a recipe's needs can be estimated."""
    if not inputs.job.is_recipe:
        return
    backend = inputs.context.backend
    first = list(_check_machine(inputs, backend.hardware()))
    yield from first
    for machine in backend.fallback_hardware():
        for found in _check_machine(inputs, machine):
            if found.state != "ok" and found not in first:
                yield replace(found, message=f"On a fallback: {found.message}")


def _check_machine(inputs: LocalInputs, machine: Hardware | None) -> Iterator[Finding]:
    backend, folder = inputs.context.backend, inputs.base_model or inputs.model
    others = backend.other_hardware()
    try:
        if folder is None:
            raise UncountableError("the model's config is not at hand")
        workload = Workload.of(inputs, read_shape(folder))
    except (UncountableError, InputError) as error:
        message = f"Nothing can be estimated: {str(error).rstrip('.')}."
        for name in ("gpu-memory", "disk", "host-memory"):
            yield Finding(name, "could_not_check", message, TRY_A_SHORT_RUN)
    else:
        yield _check_memory(workload, machine or _SOME_GPU, others, backend.is_paid)
        yield check_disk(inputs, workload, machine or _SOME_GPU, others)
        # Without a GPU, `gpu-memory` is about the RAM.
        if uses_gpu(workload.args, machine or _SOME_GPU):
            yield check_host_memory(workload, machine or _SOME_GPU, others, backend.is_paid)
    yield check_precision(inputs.job.config, machine, others)


def _check_memory(
    workload: Workload, machine: Hardware, others: list[Hardware], is_paid: bool
) -> Finding:
    need, room = estimate_memory(workload, machine), capacity(workload, machine)
    on_gpu = uses_gpu(workload.args, machine)
    large = {name: size for name, size in need.parts.items() if size >= 0.05 * GIB}
    large["overhead"] = need.likely - sum(large.values())
    parts = ", ".join(f"{name} {size / GIB:,.1f}" for name, size in large.items())
    message = (
        f"Training a model of {_format_count(workload.shape.weights)} weights likely takes "
        f"{need.likely / GIB:,.1f} GiB {'on each GPU' if on_gpu else 'of RAM for each process'} "
        f"({parts})"
    )
    if not room:
        return Finding("gpu-memory", "could_not_check", f"{message}. The target's is not known.")
    has = f"{machine.name} has {room / GIB:,.1f} GiB"
    if need.likely <= room:
        return Finding("gpu-memory", "ok", f"{message}, and {has}.")
    # A machine of one's own may swap.
    state: FindingState = "failed" if need.least > room and (on_gpu or is_paid) else "warning"
    message = f"{message}, and at least {need.least / GIB:,.1f} GiB, but {has}."
    return Finding("gpu-memory", state, message, memory_remedy(workload, machine, others))


def _format_count(count: int) -> str:
    if count < 10**6:
        return f"{count:,}"
    return f"{count / 1e9:,.1f} billion" if count >= 10**9 else f"{count / 1e6:.0f} million"
