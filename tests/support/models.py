"""A real Llama with random weights, small enough to train in a test. Built without torch."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
WIDTH, LAYERS = 32, 2


def build_tiny_model(
    folder, *, template=CHATML, seed=0, special_tokens=(), tokenizer=None, **config
) -> Path:
    """Write a model with one token per byte. With `template=None` it has no chat template."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = tokenizer or _byte_tokenizer()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>", *special_tokens])
    tokenizer.save(str(folder / "tokenizer.json"))
    if template is not None:
        (folder / "chat_template.jinja").write_text(template, encoding="utf-8")

    files = {
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": "<|endoftext|>",
        },
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": tokenizer.get_vocab_size(),
            "hidden_size": WIDTH,
            "intermediate_size": 2 * WIDTH,
            "num_hidden_layers": LAYERS,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "max_position_embeddings": 2048,
            "tie_word_embeddings": False,
            "bos_token_id": None,
            "eos_token_id": tokenizer.token_to_id("<|endoftext|>"),
            "dtype": "float32",
            **config,
        },
    }
    for name, settings in files.items():
        (folder / name).write_text(json.dumps(settings, indent=2))
    weights = _random_weights(tokenizer.get_vocab_size(), seed)
    save_file(weights, str(folder / "model.safetensors"), metadata={"format": "pt"})
    return folder


def _byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _random_weights(vocabulary, seed):
    random = np.random.default_rng(seed)

    def matrix(rows, columns):
        # Large enough that an adapter alone can make the frozen head prefer any token.
        return random.normal(0, columns**-0.5, (rows, columns)).astype(np.float32)

    weights = {
        "model.embed_tokens.weight": matrix(vocabulary, WIDTH),
        "model.norm.weight": np.ones(WIDTH, np.float32),
        "lm_head.weight": matrix(vocabulary, WIDTH),
    }
    for index in range(LAYERS):
        layer = {
            **{f"self_attn.{name}_proj": matrix(WIDTH, WIDTH) for name in "qkvo"},
            "mlp.gate_proj": matrix(2 * WIDTH, WIDTH),
            "mlp.up_proj": matrix(2 * WIDTH, WIDTH),
            "mlp.down_proj": matrix(WIDTH, 2 * WIDTH),
            "input_layernorm": np.ones(WIDTH, np.float32),
            "post_attention_layernorm": np.ones(WIDTH, np.float32),
        }
        weights.update({f"model.layers.{index}.{name}.weight": w for name, w in layer.items()})
    return weights


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory) -> Path:
    """The folder of a tiny model with a ChatML template. Shared: copy it before changing it."""
    return build_tiny_model(tmp_path_factory.mktemp("tiny-model"))
