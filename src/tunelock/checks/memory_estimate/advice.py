"""Suggests settings and machines with which a job that is too large would fit."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations

from tunelock.backends.base import Hardware
from tunelock.checks.memory_estimate.memory import GIB, estimate_memory
from tunelock.checks.memory_estimate.precision import uses_gpu
from tunelock.checks.memory_estimate.workload import PRESETS, Workload

_SHORTEST = 256

Change = tuple[str, Workload]


def fits(workload: Workload, machine: Hardware) -> bool:
    return estimate_memory(workload, machine).likely <= capacity(workload, machine)


def capacity(workload: Workload, machine: Hardware) -> float:
    """Return the bytes for one process: a GPU's memory, or else its share of the RAM."""
    if uses_gpu(workload.args, machine):
        return (machine.gpu_gib or 0) * GIB
    return (machine.ram_gib or 0) * GIB / workload.local_processes


def memory_remedy(workload: Workload, machine: Hardware, others: list[Hardware]) -> str:
    """Say how to make the job fit. `others` are the target's other machines, cheapest first."""
    with_gpus = [other for other in others if other.gpus >= workload.local_processes]
    remedies = []
    if settings := _fitting_settings(workload, machine):
        remedies.append(f"Set {settings}.")
    if other := next((other for other in with_gpus if fits(workload, other)), None):
        remedies.append(f"{'Or use' if remedies else 'Use'} {_format_machine(other)}.")
    if not remedies:
        found = ((other, _fitting_settings(workload, other)) for other in with_gpus)
        remedies += next(([f"Use {_format_machine(m)} and set {s}."] for m, s in found if s), [])
    return " ".join(remedies) or "Use a smaller model, or set train.sharding on more GPUs."


def with_as_much_gpu(machine: Hardware, others: list[Hardware]) -> list[Hardware]:
    """Return the other machines that have at least this one's GPUs, in number and in memory."""
    least = machine.gpu_gib or 0
    return [each for each in others if each.gpus >= machine.gpus and (each.gpu_gib or 0) >= least]


def _format_machine(machine: Hardware) -> str:
    return f"{machine.name} ({machine.gpus} x {machine.gpu}, {machine.gpu_gib:g} GiB)"


def _fitting_settings(workload: Workload, machine: Hardware) -> str | None:
    """Return changes that make the job fit, preferring those that leave its result alone."""
    kinds: list[Callable[[Workload, Hardware], Iterator[Change]]]
    kinds = [_batches, _recomputing, _sharded, _adapter, _4bit, _lengths]
    sets = (each for size in range(1, 7) for each in combinations(range(len(kinds)), size))
    for chosen in sorted(sets, key=lambda each: sum(2**n for n in each)):
        # The batch is chosen last, as the largest that the other changes leave room for.
        for words, changed in _combined([kinds[n] for n in reversed(chosen)], workload, machine):
            if fits(changed, machine):
                return ", and ".join(words)
    return None


def _combined(
    kinds: list[Callable[[Workload, Hardware], Iterator[Change]]],
    workload: Workload,
    machine: Hardware,
) -> Iterator[tuple[list[str], Workload]]:
    if not kinds:
        yield [], workload
        return
    for words, changed in kinds[0](workload, machine):
        for more, last in _combined(kinds[1:], changed, machine):
            yield [words, *more], last


def _with_args(workload: Workload, **args: int) -> Change:
    words = " with ".join(f"train.args.{key}: {str(value).lower()}" for key, value in args.items())
    return words, replace(workload, args={**workload.args, **args})


def _batches(workload: Workload, machine: Hardware) -> Iterator[Change]:
    rows = workload.batch * workload.accumulation
    for batch in range(min(workload.batch - 1, 64), 0, -1):
        if (
            rows % batch == 0
            and workload.batch % batch == 0
            and "steps_per_generation" not in workload.args
        ):
            steps = rows // batch
            yield _with_args(
                workload, per_device_train_batch_size=batch, gradient_accumulation_steps=steps
            )


def _recomputing(workload: Workload, machine: Hardware) -> Iterator[Change]:
    for key in ("activation_checkpointing", "gradient_checkpointing"):
        if workload.args.get(key) is False or (key.startswith("act") and not machine.gpus):
            yield _with_args(workload, **{key: True})


def _sharded(workload: Workload, machine: Hardware) -> Iterator[Change]:
    processes = machine.gpus * workload.processes // workload.local_processes
    if processes > 1 and not workload.args.get("deepspeed"):
        words = "train.sharding: fsdp"
        words += " in place of train.args.fsdp" * bool(workload.args.get("fsdp"))
        if machine.gpus != workload.local_processes:
            words += f" with train.processes: {machine.gpus}"
        spread = replace(workload, processes=processes, local_processes=machine.gpus)
        yield words, replace(spread, sharding=PRESETS["fsdp"])


def _adapter(workload: Workload, machine: Hardware) -> Iterator[Change]:
    if workload.lora is None:
        yield "train.lora: {r: 16}", replace(workload, lora={"r": 16})


def _4bit(workload: Workload, machine: Hardware) -> Iterator[Change]:
    if machine.gpus and not workload.is_4bit and not workload.shape.stored_bits:
        words = "train.quantize: 4bit" + " with train.lora: {r: 16}" * (workload.lora is None)
        yield (
            words,
            replace(
                workload, is_4bit=True, lora={"r": 16} if workload.lora is None else workload.lora
            ),
        )


def _lengths(workload: Workload, machine: Hardware) -> Iterator[Change]:
    key = "max_completion_length" if workload.method == "grpo" else "max_length"
    length = 1 << max((workload.completion or workload.longest) - 1, 1).bit_length()
    while (length := length // 2) >= _SHORTEST:
        yield _with_args(workload, **{key: length})
