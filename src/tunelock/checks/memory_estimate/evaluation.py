"""Checks that the evaluation's job can load its models, and says how it will."""

from collections.abc import Iterator
from dataclasses import dataclass

from tunelock.backends.base import Hardware
from tunelock.checks.environment import Environment
from tunelock.checks.memory_estimate.host import PROCESS_RAM
from tunelock.checks.memory_estimate.memory import GIB, with_overhead
from tunelock.checks.memory_estimate.precision import has_bf16
from tunelock.checks.memory_estimate.shape import Shape, UncountableError, read_shape
from tunelock.checks.packages import will_have
from tunelock.checks.subject import Subject
from tunelock.findings import TRY_A_SHORT_RUN, Finding, FindingState
from tunelock.placement import NF4_BYTES, Placement, place, room_for_weights
from tunelock.runs.context import Context
from tunelock.runs.jobs import evaluation_gpus
from tunelock.staging.model import small_files

EVALUATION_MEMORY = "evaluation-memory"

_USUAL_TOKENS = 256


@dataclass(frozen=True)
class Need:
    """What one copy of a model takes while it answers the longest row."""

    placement: Placement
    weights: float
    cache: float
    precision: str

    @property
    def likely(self) -> float:
        """Return the bytes on each of its GPUs, or in RAM if it has none."""
        return with_overhead((self.weights + self.cache) / max(self.placement.gpus, 1))


def estimate_evaluation(shape: Shape, machine: Hardware, gpus: int, tokens: int) -> Need:
    """Apply the job's own rule of placement to a model's counted weights."""
    is_bf16 = gpus > 0 and has_bf16(machine) is not False
    each = 2 if is_bf16 else 4
    whole = packed = float(shape.quantized_bytes or shape.weights * each)
    if not shape.stored_bits:
        packed -= shape.packable_weights * (each - NF4_BYTES)
    placement = place(whole, packed, gpus, (machine.gpu_gib or 0) * GIB)
    precision = "4 bits" if placement.is_4bit else "bfloat16" if is_bf16 else "float32"
    weights = packed if placement.is_4bit else whole
    cache = min(tokens, shape.context or tokens) * shape.cache_width * each
    return Need(placement, weights, cache, "its own format" if shape.quantized_bytes else precision)


def check_evaluation_memory(subject: Subject, on: Context) -> Iterator[Finding]:
    """Check the trained model and each other baseline on the target of `on`."""
    environment = Environment(on, subject.staged, subject.job)
    if on.spec.evaluate.engine == "vllm" and will_have(environment, "vllm") is False:
        message = f"evaluate.engine is vllm, which is not in {environment.place}."
        remedy = "Add it to 'requirements', or transformers generates the answers."
        yield Finding(EVALUATION_MEMORY, "warning", message, remedy)
    baselines = (s.get("rival", {}) for s in subject.staged.evaluation.get("suites", {}).values())
    models = {"the model": subject.job.models.get("model")}
    models |= {
        f"the baseline {each['name']}": each["model"] for each in baselines if "model" in each
    }
    machine, settings = on.backend.hardware(), on.spec.evaluate
    new = max(
        each.max_new_tokens or _USUAL_TOKENS for each in (settings, *settings.suites.values())
    )
    tokens = subject.lengths.get("lengths", {}).get("max", 0) + new
    for name, model in ((name, model) for name, model in models.items() if model):
        try:
            if machine is None or (machine.gpu_gib if machine.gpus else machine.ram_gib) is None:
                raise UncountableError("the target's memory is not known")
            shape = read_shape(small_files(subject.context.store, model.get("base") or model))
        except UncountableError as error:
            message = f"Evaluating {name} cannot be estimated: {error}."
            yield Finding(EVALUATION_MEMORY, "could_not_check", message, TRY_A_SHORT_RUN)
        else:
            yield _check(name, shape, machine, tokens, environment)


def _check(
    name: str, shape: Shape, machine: Hardware, tokens: int, environment: Environment
) -> Finding:
    context = environment.context
    backend = context.backend
    # On a paid machine, no other job has a share of the GPUs.
    most = None if backend.is_paid else evaluation_gpus(context.spec)
    need = estimate_evaluation(shape, machine, min(most or machine.gpus, machine.gpus), tokens)
    placement, gpu, ram = need.placement, (machine.gpu_gib or 0) * GIB, (machine.ram_gib or 0) * GIB
    room = gpu if placement.gpus else ram
    message = (
        f"Evaluating {name} in {need.precision} likely takes {need.likely / GIB:,.1f} GiB "
        f"{'on each GPU' if placement.gpus else 'of RAM'} for its longest row, and {machine.name} "
        f"has {room / GIB:,.1f} GiB.{f' {placement.describe()}' * bool(placement.gpus)}"
    )
    roomy = (
        other.name
        for other in backend.other_hardware()
        if (found := estimate_evaluation(shape, other, other.gpus, tokens)).placement.gpus
        and not found.placement.is_4bit
        and found.likely <= (other.gpu_gib or 0) * GIB
    )
    move = f"name a target with {next(roomy, 'more memory')} in evaluate.target"
    in_ram = need.weights - placement.gpus * room_for_weights(gpu)
    in_ram *= placement.offloads or not placement.gpus

    def finding(state: FindingState, cause: str, remedy: str) -> Finding:
        advice = f"{remedy[0].upper()}{remedy[1:]}."
        return Finding(EVALUATION_MEMORY, state, f"{message} {cause}".strip(), advice)

    if ram and in_ram + placement.replicas * PROCESS_RAM * bool(placement.gpus) > ram:
        # A machine of one's own may swap.
        state: FindingState = "failed" if in_ram > ram and backend.is_paid else "warning"
        return finding(state, f"Its {ram / GIB:,.1f} GiB of RAM are too few.", move)
    if placement.offloads:
        return finding("warning", "That is very slow.", move)
    if placement.is_4bit and not environment.job.config.get("quantize"):
        if will_have(environment, "bitsandbytes") is False:
            cause = "That needs bitsandbytes, which the job lacks."
            return finding("failed", cause, f"add it to 'requirements', or {move}")
        return finding("warning", "It is not trained in 4 bits, so its score may be lower.", move)
    if need.likely > room:
        return finding("warning", "", f"lower evaluate.max_new_tokens, or {move}")
    return Finding(EVALUATION_MEMORY, "ok", message)
