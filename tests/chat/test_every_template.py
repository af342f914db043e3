"""Under every text chat template that TRL ships, a row is trained whole or refused by name."""

import json
import re
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer

from tests.chat.test_encoding import SHIPPED_WITH_TRL
from tests.recipes.launches import TOOLS, assistant, user
from tests.support.models import build_tiny_model
from tunelock.chat.encoding import IGNORED
from tunelock.chat.loading import load_encoder
from tunelock.data.prepare import prepare
from tunelock.data.sources import locate
from tunelock.data.tokens import measure_tokens
from tunelock.errors import InputError
from tunelock.spec.data import Data

# These take a list of image and text parts, and show nothing of a plain text.
VISION_ONLY = re.compile(r"(idefics\d|llava_next|smolvlm)(_training)?")
TEMPLATES = sorted(
    file.stem for file in SHIPPED_WITH_TRL.glob("*.jinja") if not VISION_ONLY.fullmatch(file.stem)
)
MARKERS = r"<[|\uff5c][^<>\s'\"]+>|<\w+\|>|<\w+_of_\w+>|</assistant>"

WHY = "Three and four make seven."
CALLS = [
    {"id": f"call0000{n}", "type": "function", "function": {"name": "look_up", "arguments": given}}
    for n, given in enumerate([{"code": "A1"}, {"code": "B2"}])
]
CALLED = [call["function"] for call in CALLS]
SYSTEM = {"role": "system", "content": "Be brief."}
RESULT = {"role": "tool", "name": "look_up", "tool_call_id": "call00000", "content": "Sent"}
# Each row, and the reasoning, content and calls of each of its answers.
ROWS = {
    "plain": ([SYSTEM, user("3+4?"), assistant("7")], [(None, "7", [])]),
    "reasoned": ([user("3+4?"), assistant("7", reasoning_content=WHY)], [(WHY, "7", [])]),
    "inline": ([user("3+4?"), assistant(f"<think>\n{WHY}\n</think>\n\n7")], [(WHY, "7", [])]),
    "two calls": ([user("A1, B2?"), assistant("", tool_calls=CALLS)], [(None, "", CALLED)]),
    "two answers": (
        [SYSTEM, user("3+4?"), assistant("7"), user("+1?"), assistant("8")],
        [(None, "7", []), (None, "8", [])],
    ),
    "two thoughts": (
        [
            *(user("3+4?"), assistant("7", reasoning_content=WHY)),
            *(user("+1?"), assistant("8", reasoning_content="One more.")),
        ],
        [(WHY, "7", []), ("One more.", "8", [])],
    ),
    "call and answer": (
        [user("A1?"), assistant("", tool_calls=CALLS[:1]), RESULT, assistant("It is sent.")],
        [(None, "", CALLED[:1]), (None, "It is sent.", [])],
    ),
}
SINGLE_TURN = ("plain", "reasoned", "two calls")
# TRL's own variants would double the time. DiffusionGemma, which is no causal model, repeats its
# role after a tool's result.
SINGLE_TURN_ONLY = re.compile(r".*_training|diffusion_gemma")
THINKING_IS_OFF = r"deepseekv3_v[56]|gemma4_v([6-9]|10)|laguna(_v[23])?|qwen3_5_nothink"
ONE_CALL_A_TURN = r"gptoss|llama3_[12]"
REFUSED_UNDER = {
    **dict.fromkeys(("reasoned", "inline", "two thoughts"), THINKING_IS_OFF),
    "two calls": ONE_CALL_A_TURN,
}


def as_row(messages):
    uses_tools = any("tool_calls" in message for message in messages)
    return {"messages": messages, **({"tools": TOOLS} if uses_tools else {})}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """For each kind of row, the folder that `prepare` makes of a file with it on line 2."""
    folders = {}
    for kind, (messages, _) in ROWS.items():
        folder = folders[kind] = tmp_path_factory.mktemp("rows")
        rows = [as_row([user("Hi"), assistant("Hello")]), as_row(messages)]
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        data = Data(train="rows.jsonl")
        prepare(data, "sft", {"train": locate(data.train, folder, None)}, folder)
    return folders


def answers_in(examples):
    """Yield the ids before each stretch that carries loss, and the stretch."""
    for ids, labels in examples:
        edges = [
            index
            for index, label in enumerate([*labels, IGNORED])
            if index and (label == IGNORED) != (labels[index - 1] == IGNORED)
        ]
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            yield ids[:start], ids[start:end]


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_trained_tokens_follow_the_prompt_and_parse_back(name, prepared, tmp_path):
    from tunelock.recipes.responses import ResponseParser
    from tunelock.recipes.tools import ResultEncoder

    source = (SHIPPED_WITH_TRL / f"{name}.jinja").read_text(encoding="utf-8")
    markers = sorted(set(re.findall(MARKERS, source)))
    model = build_tiny_model(tmp_path, template=source, special_tokens=markers)
    special_tokens = {"bos_token": "<|im_start|>", "eos_token": "<|endoftext|>"}
    (model / "special_tokens_map.json").write_text(json.dumps(special_tokens))
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    encoder = load_encoder(model)

    encoded = {}
    for kind in SINGLE_TURN if SINGLE_TURN_ONLY.fullmatch(name) else ROWS:
        if re.fullmatch(f"({REFUSED_UNDER.get(kind)})(_training)?", name):
            with pytest.raises(InputError, match=r"^rows.jsonl, line 2: .*chat template"):
                measure_tokens(prepared[kind], "sft", model, None)
        else:
            encoded[kind] = encoder.examples(as_row(ROWS[kind][0]))

    backend = SimpleNamespace(backend_tokenizer=tokenizer)
    parser = ResponseParser(backend, encoder.template, encoder.stop_ids)
    for kind, examples in encoded.items():
        messages, expected = ROWS[kind]
        tools = as_row(messages).get("tools")
        turns = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        trained = list(answers_in(examples))
        assert [ids for ids, _ in trained] == [encoder.prompt(messages[:i], tools) for i in turns]
        parsed = [parser.parse(prompt, answer, tools) for prompt, answer in trained]
        assert [(p.reasoning, p.content.strip(), p.tool_calls) for p in parsed] == expected, kind
        assert not parsed[-1].capped, kind
        if RESULT in messages:
            prompt, _ = trained[-1]
            result = ResultEncoder(encoder, backend, encoder.stop_ids).encode([RESULT])
            assert prompt[-len(result) :] == result
            assert prompt[-len(result) - 1] in encoder.stop_ids
        if SYSTEM in messages:
            assert SYSTEM["content"] in tokenizer.decode(trained[0][0])
