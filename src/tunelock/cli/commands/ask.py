"""`tunelock ask`."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterator
from itertools import zip_longest
from json import dumps
from typing import Annotated

from cyclopts import Parameter
from rich.cells import cell_len, chop_cells

from tunelock.cli.options import Switch
from tunelock.cli.output import show, show_json, terminal_safe
from tunelock.cli.progress import showing_progress
from tunelock.errors import InputError
from tunelock.pipeline import asking

_GAP = " │ "


def _refuse_flags(_: type, prompts: str | tuple[str, ...]) -> None:
    """Refuse a misspelt flag, which would pass for a prompt since `-` has to."""
    for text in [prompts] if isinstance(prompts, str) else prompts:
        if re.fullmatch(r"--?[a-z][\w-]*(=.*)?", text) and "--" not in sys.argv:
            raise InputError(f"Unknown option: {text}.", "See `tunelock ask --help`.")


_Prompt = Annotated[str, Parameter(allow_leading_hyphen=True, validator=_refuse_flags)]


def ask(
    run: str,
    prompt: _Prompt,
    /,
    *more: _Prompt,
    system: str | None = None,
    max_new_tokens: int | None = None,
    checkpoint: int | None = None,
    target: str = "local",
    json: Switch = False,
) -> None:
    """Show what the base and the tuned model answer, side by side.

    Parameters
    ----------
    run
        A run, or any model: a published folder, a Hub id or an s3:// URI.
    prompt
        What a user would send, or - to read it from standard input.
    more
        Further prompts.
    system
        A system prompt, in place of the spec's. An empty one gives none.
    max_new_tokens
        The longest generation. By default 256, and 4096 more for a model that thinks.
    checkpoint
        Ask the run's checkpoint of this step.
    target
        Which target runs the models, wherever they were trained. A model with no run can use the
        targets in config.yaml.
    json
        Print one JSON list.
    """
    prompts = [sys.stdin.read().strip() if text == "-" else text for text in (prompt, *more)]
    with showing_progress():
        exchanges = asking.ask(
            run,
            prompts,
            system=system,
            max_new_tokens=max_new_tokens,
            checkpoint=checkpoint,
            target=target,
        )
    if json:
        show_json([exchange.model_dump() for exchange in exchanges])
        return
    width = max((shutil.get_terminal_size().columns - len(_GAP)) // 2, 20)
    for index, exchange in enumerate(exchanges):
        show([*[""] * bool(index), textwrap.indent(exchange.prompt, "> ")])
        if exchange.base is None:
            show(_column("TUNED", exchange.tuned, 2 * width))
            continue
        sides = _column("BASE", exchange.base, width), _column("TUNED", exchange.tuned, width)
        rows = zip_longest(*sides, fillvalue="")
        show(
            f"{left}{' ' * (width - cell_len(left))}{_GAP}{right}".rstrip() for left, right in rows
        )


def _column(heading: str, reply: asking.Reply, width: int) -> Iterator[str]:
    yield f"{heading} (cut short)" if reply.capped else heading
    for paragraph in terminal_safe(_format_reply(reply)).split("\n"):
        for line in textwrap.wrap(paragraph, width) or [""]:
            yield from chop_cells(line, width) or [""]


def _format_reply(reply: asking.Reply) -> str:
    """Return a reply's reasoning, content and calls, with labels unless it has only content."""
    parts = [f"Reasoning: {reply.reasoning}"] if reply.reasoning else []
    if reply.text:
        parts.append(f"Answer: {reply.text}" if parts else reply.text)
    for call in reply.tool_calls:
        parts.append(f"Call: {call['name']} {dumps(call['arguments'], ensure_ascii=False)}")
    return "\n\n".join(parts)
