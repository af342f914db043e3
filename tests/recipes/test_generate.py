import json
from unittest.mock import ANY

import pytest

from tests.recipes.launches import assistant, user
from tests.support.models import build_tiny_model

PROMPTS = [{"prompt": [user("q" * length)]} for length in (3, 9, 1, 30, 5)]
MISTRAL = {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "sliding_window": 24}
PLAIN = {"reasoning": None, "tool_calls": [], "malformed_call": False, "precision": "float32"}


def answers(job, name):
    return [json.loads(line) for line in (job.output / f"{name}.jsonl").read_text().splitlines()]


def one_at_a_time(model, export, limit):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(export)
    ends = tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])
    greedy = {"do_sample": False, "repetition_penalty": 1.0, "eos_token_id": ends}
    for row in PROMPTS:
        inputs = tokenizer.apply_chat_template(
            row["prompt"], add_generation_prompt=True, return_tensors="pt"
        )
        ids = model.generate(**inputs, **greedy, max_new_tokens=limit)[0].tolist()
        capped = ids[-1] not in ends
        prompt = inputs["input_ids"].shape[1]
        text = tokenizer.decode(ids[prompt:], skip_special_tokens=not capped)
        yield {**PLAIN, "text": text, "capped": capped, "tokens": len(ids) - prompt}


@pytest.mark.parametrize("config", [{}, MISTRAL])
def test_batches_give_the_answers_of_plain_greedy_generation(launch, tmp_path, config):
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoModelForCausalLM

    base = build_tiny_model(tmp_path / "base", **config)
    (base / "generation_config.json").write_text('{"do_sample": true, "repetition_penalty": 5.0}')
    replies = ("a", "bcd", "ef", "ghijklmnop", "r")
    rows = [
        {"messages": [*p["prompt"], assistant(r)]} for p, r in zip(PROMPTS, replies, strict=True)
    ]
    args = {"max_steps": 40, "learning_rate": 2e-2}
    export = launch("sft", rows, model=base, lora={"r": 8}, args=args).output
    (base / "chat_template.jinja").write_text("not the template of the training")
    sets = [
        {"name": "baseline", "model": str(base), "base": None, "template": str(export)},
        {"name": "tuned", "model": str(export), "base": str(base), "template": str(export)},
    ]
    job = launch("generate", PROMPTS, sets=sets, max_new_tokens=6, batch_size=4)

    plain = AutoModelForCausalLM.from_pretrained(base)
    assert answers(job, "baseline") == list(one_at_a_time(plain, export, 6))
    tuned = AutoPeftModelForCausalLM.from_pretrained(export)
    assert answers(job, "tuned") == list(one_at_a_time(tuned, export, 6))
    assert {answer["capped"] for answer in answers(job, "tuned")} == {True, False}
    assert job.progress("step")[-1] == {"step": 10, "total": 10}
    assert job.progress("finished")


def test_a_restart_keeps_whole_batches_and_redoes_a_torn_one(launch, tiny_model):
    sets = [{"name": "a", "model": str(tiny_model)}]
    options = {"sets": sets, "max_new_tokens": 4, "batch_size": 2}
    whole = launch("generate", PROMPTS, **options)
    first, second, _ = (whole.checkpoints / "a.jsonl").read_text().splitlines(keepends=True)
    resumed = launch(
        "generate", PROMPTS, files={"checkpoints/a.jsonl": first + second[:9]}, **options
    )
    assert [record["step"] for record in resumed.progress("step")] == [2, 4, 5]
    assert answers(resumed, "a") == answers(whole, "a")


def test_an_adapter_that_matches_no_module_is_an_error(launch, tiny_model):
    from safetensors.numpy import load_file, save_file

    rows = [{"messages": [user("a"), assistant("b")]}]
    export = launch("sft", rows, lora={"r": 2}, args={"max_steps": 1}).output
    file = export / "adapter_model.safetensors"
    save_file({k.replace("layers", "blocks"): v.copy() for k, v in load_file(file).items()}, file)
    sets = [{"name": "a", "model": str(export), "base": str(tiny_model)}]
    assert "does not match the modules" in launch("generate", PROMPTS, sets=sets, exit_code=2).error


def test_likelihoods_are_transformers_own_and_stop_texts_end_answers(launch, tiny_model):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    sides = {"chosen": [assistant("yes")], "rejected": [assistant("no, not at all")]}
    rows = [{"text": "Plain text."}, {"prompt": [user("q" * 9)], **sides}]
    model = {"model": str(tiny_model), "max_new_tokens": 12}
    free = answers(launch("generate", PROMPTS, sets=[{"name": "a", **model}]), "a")
    stop = next(text for each in free if (text := each["text"][2:4]).isascii())
    sets = [
        {"name": "a", **model, "stop": [stop]},
        {"name": "b", **model, "prompts": "rows.jsonl", "likelihood": True},
    ]
    files = {"data/rows.jsonl": "".join(f"{json.dumps(row)}\n" for row in rows)}
    job = launch("generate", PROMPTS, sets=sets, files=files)

    cut = [{**f, "text": f["text"].split(stop)[0], "capped": False, "tokens": ANY} for f in free]
    assert answers(job, "a") == [
        c if stop in f["text"] else f for c, f in zip(cut, free, strict=True)
    ]
    plain, tokenizer = (
        k.from_pretrained(tiny_model) for k in (AutoModelForCausalLM, AutoTokenizer)
    )

    def expected(prompt, answer):
        before, after = (tokenizer.encode(text) for text in (prompt, answer))
        labels, count = [-100] * len(before) + after, len(after) - (not before)
        loss = plain(torch.tensor([before + after]), labels=torch.tensor([labels])).loss.item()
        return {"loss": pytest.approx(loss * count, rel=1e-4), "tokens": count}

    asked = tokenizer.apply_chat_template(
        rows[1]["prompt"], tokenize=False, add_generation_prompt=True
    )
    assert [each["sides"] for each in answers(job, "b")] == [
        [expected("", "Plain text.<|endoftext|>")],
        [expected(asked, f"{text}<|im_end|>") for text in ("yes", "no, not at all")],
    ]
