"""`tunelock ask`: what the base and the tuned model answer to a prompt."""

import os
from collections.abc import Sequence
from dataclasses import asdict

from pydantic import BaseModel

from tunelock.errors import InputError
from tunelock.evaluation.defaults import TokenLimits, default_limits
from tunelock.evaluation.scores import ToolCall
from tunelock.pipeline.prompting import find_prompted_model
from tunelock.store.records import Record


class Reply(BaseModel):
    """One model's answer."""

    text: str
    """The answer's content, without its reasoning and calls."""
    capped: bool
    """Whether it was cut at `max_new_tokens`."""
    reasoning: str | None = None
    """The model's reasoning before its answer."""
    tool_calls: list[ToolCall] = []
    """Its tool calls, each with `name` and `arguments`."""
    malformed_call: bool = False
    """Whether it began a call that cannot be read. `text` then holds the call as written."""


class Exchange(BaseModel):
    """A prompt with both models' answers."""

    run: str
    """The id of the run whose job gave the answers."""
    prompt: str
    """What was asked."""
    base: Reply | None
    """The base model's answer. None for a whole model that names no base on the Hub."""
    tuned: Reply
    """The tuned model's answer."""


def ask(
    run: str | os.PathLike[str],
    prompts: str | Sequence[str],
    *,
    system: str | None = None,
    max_new_tokens: int | None = None,
    checkpoint: int | None = None,
    target: str = "local",
) -> list[Exchange]:
    """Return the greedy answers of the base and the tuned model, as `tunelock ask` does.

    `run` may also be a published model. By default the models run on this machine.
    """
    texts = [prompts] if isinstance(prompts, str) else list(prompts)
    if not texts or not all(text.strip() for text in texts):
        raise InputError("A prompt is empty.", "Give the text that a user would send.")
    limits = default_limits([]) if max_new_tokens is None else token_limits(max_new_tokens)
    found = find_prompted_model(os.fspath(run), target, checkpoint)
    system = found.setting("data", "system").get("system") if system is None else system
    opening = [{"role": "system", "content": system}] if system else []
    asked = ({"prompt": [*opening, {"role": "user", "content": text}]} for text in texts)
    tuned, *base = found.answer(asked, asdict(limits), with_base=True)
    return [
        Exchange(
            run=found.run.id,
            prompt=text,
            base=reply_of(base[0][index]) if base else None,
            tuned=reply_of(tuned[index]),
        )
        for index, text in enumerate(texts)
    ]


def token_limits(max_new_tokens: int) -> TokenLimits:
    if max_new_tokens < 1:
        raise InputError(f"max_new_tokens is {max_new_tokens}.", "Give 1 or more.")
    return TokenLimits(max_new_tokens)


def reply_of(record: Record) -> Reply:
    text = record["text_with_calls"] if record["malformed_call"] else record["text"]
    return Reply.model_validate({**record, "text": text})
