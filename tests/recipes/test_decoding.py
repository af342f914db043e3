"""Whatever the batches are, each prompt gets the tokens that transformers gives it alone."""

import pytest

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "head_dim": 8,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 99,
}
ENDS = [0]
# Rows that cross pages while they grow, beside rows that end at once.
LENGTHS_AND_LIMITS = [(60, 9), (1, 1), (4, 70), (130, 2), (2, 5), (64, 3), (7, 12)]
PAGED = {
    "qwen3": {},
    "gpt2": {},
    "mixtral": {"num_local_experts": 4},
    "gemma3_text": {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]},
}
IN_ROUNDS = {
    "gpt_oss": {"sliding_window": 6, "num_local_experts": 4},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
        **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
    },
}


def build(kind, **config):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    settings = {**SIZES, **(PAGED | IN_ROUNDS)[kind], **config}
    config = AutoConfig.for_model(kind, **settings, initializer_range=0.3)
    return AutoModelForCausalLM.from_config(config).eval()


def requests_of(lengths_and_limits, start=(5, 6, 7)):
    import torch

    from tunelock.recipes.decoding import Request

    return {
        index: Request([*start, *torch.randint(1, 99, (length,)).tolist()], limit)
        for index, (length, limit) in enumerate(lengths_and_limits)
    }


def alone(model, requests):
    import torch

    greedy = {"do_sample": False, "eos_token_id": ENDS, "pad_token_id": -1}
    return {
        index: model.generate(torch.tensor([each.prompt]), **greedy, max_new_tokens=each.limit)[
            0, len(each.prompt) :
        ].tolist()
        for index, each in requests.items()
    }


def decode(model, requests, batch_size=None, has_stopped=lambda *_: False):
    """Return the answers, and how many passes through the model they took."""
    from tunelock.recipes.decoding import Decoder

    passes = []
    decoder = Decoder(model, ENDS, lambda: passes.append(1), batch_size)
    return dict(decoder.decode(requests, has_stopped)), len(passes)


@pytest.mark.parametrize("kind", [*PAGED, *IN_ROUNDS])
def test_rows_that_begin_alike_and_end_apart_get_their_own_answers(kind):
    model, requests = build(kind), requests_of(LENGTHS_AND_LIMITS)
    expected = alone(model, requests)
    answers, passes = decode(model, requests, batch_size=2)
    assert answers == expected
    if kind in PAGED:
        # Until nothing waits, no place is empty for even one pass.
        ends = [0, 0]
        for index in sorted(requests, key=lambda index: -len(requests[index].prompt)):
            ends[ends.index(min(ends))] += len(expected[index])
        assert passes == max(ends)


@pytest.mark.parametrize("kind", ["qwen3", "gpt2", "gpt_oss"])
def test_prompts_near_the_context_limit_share_a_batch(kind):
    model = build(kind, max_position_embeddings=48)
    requests = requests_of([(48 - 3 - room, room) for room in range(1, 17)])
    answers, passes = decode(model, requests)
    assert answers == alone(model, requests)
    assert passes <= 16


def test_a_model_on_several_gpus_is_refilled_too():
    import torch

    model, requests = build("qwen3"), requests_of([(5, 9), (4, 1), (3, 8)])
    expected = decode(model, requests, batch_size=2)

    def index_on_the_last_gpu(_, args, options):
        # accelerate has moved every tensor among the arguments to the first GPU.
        if torch.is_tensor(options.get("logits_to_keep")):
            raise RuntimeError("indices should be on the same device as the indexed tensor")

    model.register_forward_pre_hook(index_on_the_last_gpu, with_kwargs=True)
    assert decode(model, requests, batch_size=2) == expected


def test_no_memory_is_taken_for_tokens_that_are_never_written():
    model, requests = build("qwen3"), requests_of([(3, 10**12)] * 4)
    answers, _ = decode(model, requests, has_stopped=lambda _, answer: len(answer) == 3)
    assert [len(answer) for answer in answers.values()] == [3] * 4


@pytest.mark.parametrize("kind", ["qwen3", "gpt_oss"])
def test_rows_that_outgrow_their_room_wait_and_go_on(kind, monkeypatch):
    monkeypatch.setattr("tunelock.recipes.decoding._TOKENS_IN_RAM", 100)
    monkeypatch.setattr("tunelock.recipes.decoding._SHORTEST_ROUND", 4)
    model, requests = build(kind), requests_of([(length, 14) for length in (20, 21, 22, 23)], ())
    assert decode(model, requests)[0] == alone(model, requests)


@pytest.mark.parametrize("kind", ["qwen3", "gpt_oss"])
def test_a_batch_is_halved_until_it_fits_and_one_row_too_many_is_an_error(
    kind, capsys, monkeypatch
):
    import torch

    model, requests = build(kind), requests_of([(length, 6) for length in range(10, 22)])
    # Collecting garbage takes a second each time, and frees no GPU here.
    monkeypatch.setattr("tunelock.recipes.decoding.free_memory", lambda: None)
    expected, passes, most = alone(model, requests), [], [100]

    def allocate(_, inputs):
        passes.append(tokens := inputs[0].shape[:-1].numel())
        # One failure comes in the second step of decoding, when answers are half written.
        is_second_step = tokens < 10 and sum(each < 10 for each in passes) == 2
        if tokens > most[0] or is_second_step:
            raise torch.OutOfMemoryError

    # In the last layer, so that a pass fails with its cache half written.
    model.model.layers[-1].mlp.register_forward_pre_hook(allocate)
    assert decode(model, requests)[0] == expected
    assert capsys.readouterr().out.count("the batch is halved") >= 2
    most[0] = 20
    with pytest.raises(torch.OutOfMemoryError):
        decode(model, requests)


def test_losses_are_taken_in_smaller_batches_when_memory_runs_out():
    import torch

    from tunelock.chat.encoding import IGNORED, Example
    from tunelock.recipes.likelihood import losses

    def allocate(_, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError

    model = build("qwen3")
    examples = [Example([1, 2, n], [IGNORED, 2, n]) for n in range(3, 10)]
    expected = [pytest.approx(each) for each in losses(model, examples, 99, lambda: None)]
    model.model.embed_tokens.register_forward_pre_hook(allocate)
    assert list(losses(model, examples, 99, lambda: None)) == expected
