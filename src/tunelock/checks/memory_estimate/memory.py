"""Estimates the bytes that one process holds on its GPU. docs/topics/gpus.md gives the method."""

import re
from dataclasses import dataclass

from tunelock.backends.base import Hardware
from tunelock.checks.memory_estimate.precision import Arithmetic, arithmetic, uses_gpu
from tunelock.checks.memory_estimate.workload import Workload, option
from tunelock.placement import NF4_BYTES

GIB = 2**30
_RUNTIME = 0.8 * GIB
_FRAGMENTATION = 1.1
_LOGIT_TILE = (4096, 32_768)
# The first that matches: how many numbers an optimizer keeps for each weight.
_MOMENTS = {
    r"^sgd|adafactor|lomo|galore|apollo": 0,
    r"lion|rmsprop|adagrad|schedule_free_sgd": 1,
    r"ademamix": 3,
    r"": 2,
}
# Other architectures' names for the matrices that `Shape` names as Llama does.
_COVERS = {
    "c_attn": "q_proj k_proj v_proj",
    "qkv_proj": "q_proj k_proj v_proj",
    "query_key_value": "q_proj k_proj v_proj",
    "gate_up_proj": "gate_proj up_proj",
    "c_proj": "o_proj down_proj",
    **dict.fromkeys(("dense", "out_proj"), "o_proj out_proj"),
    **dict.fromkeys(("c_fc", "fc1", "dense_h_to_4h", "w3"), "up_proj"),
    **dict.fromkeys(("fc2", "dense_4h_to_h", "w2"), "down_proj"),
    "w1": "gate_proj",
}


@dataclass(frozen=True)
class Estimate:
    """A number of bytes, as a lower bound and as a likely value."""

    least: float
    """No run needs less."""
    likely: float
    parts: dict[str, float]
    """What `likely` is mostly made of."""


@dataclass(frozen=True)
class Trained:
    """The weights that training changes."""

    count: int
    surely: int
    weight_bytes: int
    optimizer_bytes: float


def arithmetic_of(workload: Workload, machine: Hardware) -> Arithmetic:
    return arithmetic(
        workload.args, workload.lora is not None, workload.shape.stored_dtype_bytes, machine
    )


def trained_weights(workload: Workload, numbers: Arithmetic) -> Trained:
    count = surely = workload.shape.weights
    size = numbers.weight
    if workload.lora is not None:
        count, surely = _adapter_weights(workload)
        size = 2 if workload.is_4bit and numbers.is_bf16 else 4
    name = workload.option("optim", "adamw_torch")
    moments = next(n for pattern, n in _MOMENTS.items() if re.search(pattern, name))
    each = 0.5 if "4bit" in name else 1 if "8bit" in name else 4 if "32bit" in name else size
    return Trained(count, surely, size, moments * each)


def estimate_memory(workload: Workload, machine: Hardware) -> Estimate:
    numbers, sharding, shape = arithmetic_of(workload, machine), workload.sharding, workload.shape
    trained = trained_weights(workload, numbers)
    share = {stage: 1 / workload.processes if sharding.stage >= stage else 1 for stage in (1, 2, 3)}
    if sharding.offloads_optimizer:
        share[1] = 0
        share[2] = share[2] if sharding.stage < 2 else 0
    if sharding.offloads_weights:
        share[3] = 0
    size, kept = trained.weight_bytes, trained.optimizer_bytes
    base = _base_bytes(workload, numbers)
    if sharding.by_deepspeed and numbers.activation == 2:
        # It trains 16-bit weights, and keeps the 32-bit ones with the optimizer.
        base, size, kept = min(base, 2 * shape.weights), 2, kept + 4
    reference = base * share[3] * has_reference(workload)
    if sharding.stage == 3 and numbers.is_bf16:
        reference = min(reference, 2 * shape.weights * share[3])

    def states(count: int) -> tuple[float, float, float]:
        adapter = count * size * (workload.lora is not None)
        # Until a step's last batch, FSDP may hold the whole gradient, in the activations' dtype.
        is_whole = workload.accumulation > 1 and not sharding.syncs_each_batch
        gradients = count * max(size * share[2], numbers.activation * is_whole)
        return (base + adapter) * share[3], gradients, count * kept * share[1]

    weights, gradients, optimizer = states(trained.count)
    activations = _activations(workload, numbers, machine)
    copies = _copies(workload, numbers, trained)
    logits = _logits(workload, numbers, machine)
    training = max(
        gradients + activations * _share_of_a_layer(workload, machine), activations + copies
    )
    if workload.accumulation > 1:
        training = gradients + activations + copies
    generation = _generation(workload, numbers) + copies
    parts = {"weights": weights, "optimizer": optimizer, "reference model": reference}
    if generation > training + logits and workload.generated:
        parts["generation"] = generation
    else:
        parts |= {"gradients and activations": training, "logits": logits}
    if workload.processes > 1:
        # DDP's buckets repeat the gradients. Sharded layers are gathered, two at a time.
        gathered = 2 * base / shape.layers + shape.vocabulary * shape.width * 2 * numbers.weight
        parts["exchange"] = gathered if sharding.stage == 3 else gradients
    if workload.args.get("use_vllm") and workload.option("vllm_mode", "colocate") == "colocate":
        taken = workload.option("vllm_gpu_memory_utilization", 0.3) * (machine.gpu_gib or 0) * GIB
        parts["vLLM"] = 0 if workload.args.get("vllm_enable_sleep_mode") else taken

    least = reference + _lower_bound(workload, numbers, machine, *states(trained.surely))
    if workload.is_4bit:
        # Each rank loads the whole 4-bit model before it is sharded.
        least = max(least, base)
        parts = max(parts, {"unsharded weights": base}, key=lambda each: sum(each.values()))
    return Estimate(least, max(with_overhead(sum(parts.values())), least), parts)


def with_overhead(tensors: float) -> float:
    """Return the bytes that a process takes whose tensors have this size."""
    return tensors * _FRAGMENTATION + _RUNTIME


def _lower_bound(
    workload: Workload,
    numbers: Arithmetic,
    machine: Hardware,
    weights: float,
    gradients: float,
    optimizer: float,
) -> float:
    """Return the larger of two peaks that every run has: an update, and a forward pass."""
    name = workload.option("optim", "")
    if name.startswith("paged"):
        optimizer = 0
    if re.search(r"lomo|layerwise", name):
        gradients = 0
    rows = 1 if workload.args.get("auto_find_batch_size") else workload.batch
    rows = min(rows, max(workload.lengths.get("rows", 0) // workload.processes, 1))
    tokens = rows * workload.typical * (2 if workload.method == "dpo" else 1)
    # Half of the count, for kernels that save less.
    saved = tokens * _saved_by_a_token(workload, numbers, machine) / 2
    may_save_less = ("activation_offloading", "padding_free", "packing", "parallelism_config")
    if any(map(workload.args.get, may_save_less)) or _adapts_some_layers(workload):
        saved = 0
    return weights + max(gradients + optimizer, saved)


def _base_bytes(workload: Workload, numbers: Arithmetic) -> float:
    shape = workload.shape
    if shape.quantized_bytes:
        return shape.quantized_bytes
    packed = shape.packable_weights * workload.is_4bit
    return packed * NF4_BYTES + (shape.weights - packed) * numbers.weight


def _adapter_weights(workload: Workload) -> tuple[int, int]:
    """Return how many weights the adapter likely has, and how many it surely has."""
    shape, lora = workload.shape, workload.lora or {}
    targets = lora.get("target_modules") or "all-linear"
    matrices = [m for m in shape.matrices if m.name != "router"]
    if targets != "all-linear":
        words = re.findall(r"\w+", str(targets))
        named = {name for word in words for name in _COVERS.get(word, word).split()}
        matrices = [m for m in matrices if m.name in named] or matrices
    count = option(lora, "r", 8) * sum((m.inputs + m.outputs) * m.count for m in matrices)
    if isinstance(layers := lora.get("layers_to_transform"), list) and layers:
        count = count * min(len(layers), shape.layers) // shape.layers
    whole = re.findall(r"lm_head|embed_tokens|wte", str(lora.get("modules_to_save")))
    saved = len(set(whole)) * shape.vocabulary * shape.width
    return count + saved, min(saved, shape.vocabulary * shape.width)


def _adapts_some_layers(workload: Workload) -> bool:
    lora = workload.lora or {}
    names_a_number = re.search(r"\d", str(lora.get("target_modules")))
    return bool(names_a_number or lora.keys() & {"layers_to_transform", "exclude_modules"})


def has_reference(workload: Workload) -> bool:
    """Return whether a reference model is loaded. Under LoRA, the base serves as one."""
    if workload.lora is not None or workload.method == "sft":
        return False
    if workload.method in ("dpo", "kto"):
        return not workload.args.get("precompute_ref_log_probs")
    return workload.option("beta", 0.0) != 0


def _recomputes(workload: Workload, machine: Hardware) -> bool:
    in_fsdp = "activation_checkpointing" in str(workload.args.get("fsdp_config"))
    by_default = workload.option("gradient_checkpointing", uses_gpu(workload.args, machine))
    return in_fsdp or workload.option("activation_checkpointing", by_default)


def _saved_in_a_layer(workload: Workload, numbers: Arithmetic) -> float:
    """Return the bytes that a layer keeps of each token, for the backward pass."""
    shape = workload.shape
    routed = 3 * shape.active_experts * shape.width
    inner = 3 * shape.width + 4 * shape.attention_width + 4 * shape.active_width + routed
    # Two norms work in 32 bits.
    return inner * numbers.activation + 3 * 4 * shape.width


def _saved_by_a_token(workload: Workload, numbers: Arithmetic, machine: Hardware) -> float:
    shape, layer = workload.shape, _saved_in_a_layer(workload, numbers)
    if _recomputes(workload, machine):
        return shape.layers * shape.width * min(numbers.weight, numbers.activation) + layer
    return shape.layers * layer


def _tokens(workload: Workload) -> int:
    return workload.batch * workload.longest * (2 if workload.method == "dpo" else 1)


def _activations(workload: Workload, numbers: Arithmetic, machine: Hardware) -> float:
    shape, layer = workload.shape, _saved_in_a_layer(workload, numbers)
    attention = option(workload.args.get("model_init_kwargs"), "attn_implementation", "")
    if attention == "eager" or (not attention and shape.kind in ("gpt_oss", "bloom", "gptj")):
        layer += shape.heads * workload.longest * (4 + numbers.activation)
    if _recomputes(workload, machine):
        # One layer is rebuilt at a time, with the gradients that flow through it.
        return _tokens(workload) * (shape.layers * shape.width * numbers.weight + 1.5 * layer)
    return _tokens(workload) * (shape.layers + 0.5) * layer


def _share_of_a_layer(workload: Workload, machine: Hardware) -> float:
    """Return the share of the activations that is left when the last gradients appear."""
    return 0.5 if _recomputes(workload, machine) else 1.5 / workload.shape.layers


def _copies(workload: Workload, numbers: Arithmetic, trained: Trained) -> float:
    """Return the bytes of the 16-bit copies that mixed precision makes of 32-bit weights."""
    is_mixed = trained.weight_bytes > numbers.activation and workload.sharding.stage < 3
    return 2 * trained.count if is_mixed and not workload.sharding.by_deepspeed else 0


def _logits(workload: Workload, numbers: Arithmetic, machine: Hardware) -> float:
    """Return the bytes of the logits. TRL computes them in tiles, unless labels are smoothed."""
    shape, tokens = workload.shape, _tokens(workload)
    if workload.method == "sft" and workload.option("label_smoothing_factor", 0.0):
        return tokens * shape.vocabulary * 3 * 4
    tile = min(tokens, _LOGIT_TILE[0]) * min(shape.vocabulary, _LOGIT_TILE[1])
    # Without Triton's kernel, several 32-bit tiles are alive at once.
    return tile * (numbers.activation + (0 if uses_gpu(workload.args, machine) else 4 * 4))


def _generation(workload: Workload, numbers: Arithmetic) -> float:
    """Return the bytes of GRPO's KV cache, and of one layer's pass over the prompts."""
    if workload.args.get("use_vllm"):
        return 0
    shape, prompt = workload.shape, workload.longest - workload.completion
    cache = workload.longest * shape.cache_width * numbers.weight
    layer = prompt * _saved_in_a_layer(workload, numbers)
    return workload.generated * (cache + layer + 4 * 4 * shape.vocabulary)
