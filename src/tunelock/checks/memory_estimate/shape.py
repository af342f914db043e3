"""Counts a model's sizes from its config.json. Norms and biases, under 1%, are left out."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunelock.chat.files import read_json
from tunelock.store.records import Record

_GATED = """
    cohere cohere2 deepseek_v2 deepseek_v3 ernie4_5 exaone4 gemma gemma2 gemma3_text glm glm4
    glm4_moe gpt_oss granite granitemoe helium llama ministral ministral3 mistral mixtral olmo olmo2
    olmo3 olmoe phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_5_moe_text qwen3_5_text qwen3_moe qwen3_next
    seed_oss smollm3 stablelm
""".split()  # noqa: SIM905
_UNGATED = "bloom falcon gpt2 gpt_bigcode gpt_neox gptj opt phi starcoder2".split()  # noqa: SIM905
COUNTED = (*_GATED, *_UNGATED)

# Configs leave out what equals their class's default.
_TIED = tuple("bloom cohere ernie4_5 falcon gemma gpt2 gpt_big opt smol starc".split())  # noqa: SIM905
_DEFAULTS = {
    "gemma3_text": {
        "vocab_size": 262_208,
        "head_dim": 256,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
    }
}
_ALIASES = {
    "hidden_size": ("n_embd", "n_embed"),
    "num_hidden_layers": ("n_layer",),
    "num_attention_heads": ("n_head",),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size"),
    "max_position_embeddings": ("n_positions",),
    "num_experts": ("num_local_experts", "n_routed_experts"),
}
_CACHED = ("k_proj", "v_proj", "kv_b_proj")
_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}


class UncountableError(Exception):
    """A size cannot be read from the model's config or the job's options."""


@dataclass(frozen=True)
class Matrix:
    """A kind of weight matrix, and how many of it the model has."""

    name: str
    """As in Llama, whatever the architecture calls it."""
    inputs: int
    outputs: int
    count: int
    is_expert: bool = False

    @property
    def weights(self) -> int:
        return self.inputs * self.outputs * self.count


@dataclass(frozen=True)
class Shape:
    kind: str
    width: int
    layers: int
    vocabulary: int
    context: int | None
    heads: int
    attention_width: int
    cache_width: int
    """The keys and values of one token, in all layers."""
    active_width: int
    """The inner width of the MLPs that one token passes in a layer."""
    active_experts: int
    matrices: tuple[Matrix, ...]
    weights: int
    stored_bytes: int
    stored_dtype_bytes: int
    stored_bits: int | None
    """Set if the model's files are already quantized."""
    quantized_bytes: int
    """The bytes of a model that is loaded as it was quantized, or 0. MXFP4 and FP8 are unpacked."""

    @property
    def packable_weights(self) -> int:
        """Return how many weights bitsandbytes packs. Experts are no linear layers to it."""
        return min(sum(m.weights for m in self.matrices if not m.is_expert), self.weights)


def read_shape(folder: Path) -> Shape:
    whole = read_json(folder / "config.json")
    index = read_json(folder / "model.safetensors.index.json").get("metadata") or {}
    try:
        return _shape(whole, index)
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise UncountableError(
            f"the model's config.json lacks or misstates a size ({error})"
        ) from None


def _shape(whole: Record, index: Record) -> Shape:
    text = whole.get("text_config") or whole
    kind = text.get("model_type") or f"{whole.get('model_type')}_text"
    c = {**_DEFAULTS.get(kind, {}), **{k: v for k, v in text.items() if v is not None}}
    for key, others in _ALIASES.items():
        for other in c.keys() & others:
            c.setdefault(key, c[other])
    dtype_bytes = _BYTES.get(str(whole.get("dtype") or whole.get("torch_dtype")), 2)
    quantization = whole.get("quantization_config") or {}
    if kind not in COUNTED and not index.get("total_parameters"):
        raise UncountableError(f"the layers of the architecture '{kind}' are not known")

    width, layers, vocabulary = c["hidden_size"], c["num_hidden_layers"], c["vocab_size"]
    c.setdefault("head_dim", width // c["num_attention_heads"])
    c.setdefault("intermediate_size", 4 * width)
    matrices = (*_attention(c, kind), *_mlps(c, kind))
    is_tied = c.get("tie_word_embeddings", whole.get("tie_word_embeddings", kind.startswith(_TIED)))
    weights = sum(m.weights for m in matrices) + vocabulary * width * (1 if is_tied else 2)
    if kind in ("gpt2", "gpt_bigcode", "opt"):
        weights += c.get("max_position_embeddings", 0) * width
    if whole.get("model_type") == "gemma3":
        weights += _image_encoder(whole.get("vision_config") or {})
    if kind not in COUNTED:
        # Only the total is known. It is spread as if the layers were Llama's.
        weights = int(index["total_parameters"])
    bits = _bits(quantization) if quantization else 0
    by_name = {m.name: m for m in reversed(matrices)}
    active = c.get("num_experts_per_tok", 0) if c.get("num_experts") else 0
    inner = c.get("moe_intermediate_size", c["intermediate_size"])
    stored = int(index.get("total_size") or weights * (bits / 8 if bits else dtype_bytes))
    stays_quantized = bits and quantization.get("quant_method") not in ("mxfp4", "fp8")
    return Shape(
        kind=kind,
        width=width,
        layers=layers,
        vocabulary=vocabulary,
        context=c.get("max_position_embeddings"),
        heads=c["num_attention_heads"],
        attention_width=by_name["o_proj"].inputs,
        cache_width=sum(m.outputs * m.count for m in matrices if m.name in _CACHED),
        active_width=active * inner + _shared_width(c) if active else c["intermediate_size"],
        active_experts=active,
        matrices=matrices,
        weights=weights,
        stored_bytes=stored,
        stored_dtype_bytes=dtype_bytes,
        stored_bits=bits or None,
        quantized_bytes=min(stored, weights * bits // 8) if stays_quantized else 0,
    )


def _attention(c: dict[str, Any], kind: str) -> Iterator[Matrix]:
    width, layers, heads = c["hidden_size"], c["num_hidden_layers"], c["num_attention_heads"]
    if rank := c.get("kv_lora_rank"):
        rope, plain, value = c["qk_rope_head_dim"], c["qk_nope_head_dim"], c["v_head_dim"]
        if query_rank := c.get("q_lora_rank"):
            yield Matrix("q_a_proj", width, query_rank, layers)
            yield Matrix("q_b_proj", query_rank, heads * (rope + plain), layers)
        else:
            yield Matrix("q_proj", width, heads * (rope + plain), layers)
        yield Matrix("kv_a_proj_with_mqa", width, rank + rope, layers)
        yield Matrix("kv_b_proj", rank, heads * (plain + value), layers)
        yield Matrix("o_proj", heads * value, width, layers)
        return
    queries = inner = heads * c["head_dim"]
    if "linear_num_value_heads" in c:
        kinds = c.get("layer_types")
        full = kinds.count("full_attention") if kinds else layers // c["full_attention_interval"]
        keys = c["linear_num_key_heads"] * c["linear_key_head_dim"]
        values = c["linear_num_value_heads"] * c["linear_value_head_dim"]
        yield Matrix("in_proj_qkvz", width, 2 * (keys + values), layers - full)
        yield Matrix("out_proj", values, width, layers - full)
        # The query projection also computes an output gate.
        layers, queries = full, 2 * inner
    groups = c.get("num_key_value_heads", heads)
    if kind in ("falcon", "gpt_bigcode"):
        shared = 1 if c.get("multi_query", True) else heads
        groups = c.get("num_kv_heads", heads) if c.get("new_decoder_architecture") else shared
    yield Matrix("q_proj", width, queries, layers)
    yield Matrix("k_proj", width, groups * c["head_dim"], layers)
    yield Matrix("v_proj", width, groups * c["head_dim"], layers)
    yield Matrix("o_proj", inner, width, layers)


def _mlps(c: dict[str, Any], kind: str) -> Iterator[Matrix]:
    width, layers, experts = c["hidden_size"], c["num_hidden_layers"], c.get("num_experts", 0)

    def mlp(inner: int, count: int, is_expert: bool = False) -> Iterator[Matrix]:
        if inner and count:
            if kind not in _UNGATED:
                yield Matrix("gate_proj", width, inner, count, is_expert)
            yield Matrix("up_proj", width, inner, count, is_expert)
            yield Matrix("down_proj", inner, width, count, is_expert)

    sparse = sum(
        (number + 1) % c.get("decoder_sparse_step", 1) == 0
        for number in range(c.get("first_k_dense_replace", 0), layers if experts else 0)
        if number not in c.get("mlp_only_layers", ())
    )
    yield from mlp(c["intermediate_size"], layers - sparse)
    yield from mlp(_shared_width(c), sparse)
    yield from mlp(c.get("moe_intermediate_size", c["intermediate_size"]), sparse * experts, True)
    if sparse:
        yield Matrix("router", width, experts, sparse, True)


def _shared_width(c: dict[str, Any]) -> int:
    shared = c.get("n_shared_experts", 0) * c.get("moe_intermediate_size", 0)
    return int(c.get("shared_expert_intermediate_size", shared))


def _image_encoder(c: Record) -> int:
    width = c.get("hidden_size", 0)
    layer = 4 * width * width + 2 * width * c.get("intermediate_size", 0)
    return int(layer * c.get("num_hidden_layers", 0))


def _bits(quantization: Record) -> int:
    is_8 = quantization.get("quant_method") == "fp8" or quantization.get("load_in_8bit")
    return int(quantization.get("bits") or (8 if is_8 else 4))
