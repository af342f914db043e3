"""Writes an Ollama Modelfile that prompts a model as its training did."""

import re

from tunelock.chat.template import SENTINEL, Template
from tunelock.errors import InputError
from tunelock.exporting.chat_format import ChatFormat
from tunelock.runs import events

_QUOTES = '"""'


def modelfile(gguf: str, chat: ChatFormat) -> str:
    """Return the Modelfile of a GGUF file that lies beside it."""
    # Nothing escapes the quotes of SYSTEM, so a prompt that has them goes into the template.
    quoted = chat.system if chat.system and _QUOTES in chat.system else None
    lines = [f"FROM ./{gguf}"]
    if template := _go_template(chat.template.with_system, chat.bos, quoted):
        lines.append(f"TEMPLATE {_QUOTES}{template}{_QUOTES}")
    else:
        events.warn(
            "The chat template treats turns differently by their position, so the Modelfile has "
            "no TEMPLATE. Ollama then chooses one, which may not be the training's."
        )
    if chat.system and not quoted:
        lines.append(f"SYSTEM {_QUOTES}{chat.system}{_QUOTES}")
    lines += [f'PARAMETER stop "{token}"' for token in chat.stop_tokens]
    return "".join(f"{line}\n" for line in lines)


def _go_template(template: Template, bos: str, default_system: str | None) -> str | None:
    """Translate a Jinja template by the texts that it puts around messages, if those are fixed."""
    exchange = ["user", "assistant"]
    try:
        before_system, after_system, end = _texts_around(template, ["system", "user"])
        opening, before_answer, after_answer, _ = _texts_around(template, [*exchange, "user"])
        longest = _texts_around(template, ["system", *exchange, *exchange, "user"])
        shortest = _texts_around(template, ["user"])
    except (InputError, ValueError):
        return None
    expected = [before_system, after_system, *[before_answer, after_answer] * 2, end]
    if (longest, shortest) != (expected, [opening, end]):
        return None
    if default_system:
        opening = before_system + default_system + after_system
    # Ollama's tokenizer adds the BOS token.
    before_system, opening = before_system.removeprefix(bos), opening.removeprefix(bos)
    return (
        f"{{{{ if .System }}}}{_text(before_system)}{{{{ .System }}}}{_text(after_system)}"
        f"{{{{ else }}}}{_text(opening)}{{{{ end }}}}"
        '{{ range .Messages }}{{ if eq .Role "user" }}{{ .Content }}'
        '{{ else if eq .Role "assistant" }}'
        f"{_text(before_answer)}{{{{ .Content }}}}{_text(after_answer)}"
        f"{{{{ end }}}}{{{{ end }}}}{_text(end)}"
    )


def _texts_around(template: Template, roles: list[str]) -> list[str]:
    messages = [{"role": role, "content": SENTINEL} for role in roles]
    return template.render(messages, prompt=True).split(SENTINEL)


def _text(text: str) -> str:
    """Escape the characters that could begin an action of Go's, or end the Modelfile's quotes."""
    return re.sub(r'["{]', lambda found: f'{{{{ "\\x{ord(found[0]):02x}" }}}}', text)
