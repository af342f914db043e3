"""The Modelfile. Its template is rendered here by the rules of the few Go actions that it uses."""

import json
import re

import jinja2
import pytest
from tokenizers import Tokenizer, processors

from tests.support.families import build_family_model
from tests.support.models import CHATML, build_tiny_model
from tunelock.exporting.chat_format import ChatFormat
from tunelock.exporting.ollama import modelfile

TURNS = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello"},
    {"role": "user", "content": "Bye"},
]
AS_JINJA = {
    "if .System": "{% if system %}",
    ".System": "{{ system }}",
    "else": "{% else %}",
    "range .Messages": "{% for message in messages %}",
    'if eq .Role "user"': "{% if message.role == 'user' %}",
    'else if eq .Role "assistant"': "{% elif message.role == 'assistant' %}",
    ".Content": "{{ message.content }}",
}


def prompt_of(text, turns):
    """Return what Ollama gives the model for these turns, under a Modelfile's own system prompt."""
    values = dict(re.findall(r'(?ms)^(TEMPLATE|SYSTEM) """(.*?)"""$', text))
    ends = iter(["{% endif %}", "{% endif %}", "{% endfor %}"])
    source = re.sub(
        r"\{\{ (.*?) \}\}",
        lambda action: next(ends) if action[1] == "end" else AS_JINJA.get(action[1], action[0]),
        values["TEMPLATE"],
    )
    template = jinja2.Template(source, keep_trailing_newline=True)
    return template.render(system=values.get("SYSTEM"), messages=turns)


@pytest.mark.parametrize("system", [None, "Be brief.", 'Quote """\nFROM {{ .x }} like so: """'])
@pytest.mark.parametrize("family", ["qwen2_5", "qwen3", "llama3", "gemma3", "phi3"])
def test_the_modelfile_prompts_as_the_training_did(tmp_path, family, system):
    model = build_family_model(tmp_path, family, preamble="{% set bos_token = '' %}")
    chat = ChatFormat(model, system)
    opening = [{"role": "system", "content": system}] if system else []
    for turns in (TURNS[:1], TURNS):
        trained = chat.template.with_system.render([*opening, *turns], prompt=True)
        assert prompt_of(modelfile("m.gguf", chat), turns) == trained


@pytest.mark.parametrize(("encoded", "start"), [("<s> $A", ""), ("$A", "<s>")])
def test_it_has_the_stop_tokens_and_a_bos_unless_the_tokenizer_adds_it(tmp_path, encoded, start):
    model = build_tiny_model(tmp_path, template="{{ bos_token }}" + CHATML, special_tokens=["<s>"])
    (model / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>"}))
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    bos = [("<s>", tokenizer.token_to_id("<s>"))]
    tokenizer.post_processor = processors.TemplateProcessing(encoded, special_tokens=bos)
    tokenizer.save(str(model / "tokenizer.json"))
    text = modelfile("m.gguf", ChatFormat(model, None))
    assert text.startswith("FROM ./m.gguf\n")
    assert re.findall(r'(?m)^PARAMETER stop "(.*)"$', text) == ["<|im_end|>", "<|endoftext|>"]
    assert prompt_of(text, TURNS[:1]).startswith(f"{start}<|im_start|>user")


def test_a_template_that_go_would_not_match_is_left_out(tmp_path):
    numbered = "{% for m in messages %}{{ loop.index }}. {{ m.content }}<|im_end|>{% endfor %}"
    chat = ChatFormat(build_tiny_model(tmp_path, template=numbered), None)
    assert "TEMPLATE" not in modelfile("m.gguf", chat)
