"""Parses what a model generated into reasoning, content and tool calls."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

from transformers.utils.chat_parsing import parse_response

from tunelock.chat.calls import PROBE_ARGUMENTS, Call, CallReader, CallSyntax, call_syntaxes
from tunelock.chat.markers import TOOL_NAME, Markers, probe_call
from tunelock.chat.reasoning import (
    END_THINK,
    THINK,
    has_unclosed_thought,
    split_reasoning,
    without_gap,
)
from tunelock.chat.template import Template, Tools

# Enough of a prompt's last tokens to hold the marker that opens a thought.
_PROMPT_TAIL = 64
_AWKWARD_ARGUMENTS = {
    "code": "007",
    "text": '  It\'s "a", b(c)\n\\d ',
    "flag": False,
    "nested": {"list": [1, None, {"key": True}]},
}


@dataclass(frozen=True)
class Response:
    content: str
    """The answer without reasoning or calls. Empty if a thought was never closed."""
    reasoning: str | None
    tool_calls: list[Call]
    malformed_call: bool
    """Whether a call was begun that cannot be read, or that was cut."""
    capped: bool
    """Whether the generation was cut before an end token or a stop text."""
    is_thinking: bool
    """Whether it ends inside a thought."""
    content_with_calls: str
    """The content, followed by the calls as the model wrote them."""
    raw_content: str
    """The same after the reasoning, which stands between `<think>` tags under any template."""
    earlier: Sequence[Mapping[str, Any]] = ()
    """The messages between the prompt and this turn: calls that were run, and their results."""

    @classmethod
    def of_text(cls, text: str) -> Response:
        """Return the response of a model that wrote this text and ended."""
        reasoning, content = split_reasoning(text)
        return cls(content, reasoning, [], False, False, has_unclosed_thought(text), content, text)


class ResponseParser:
    """Parses generations under one chat template."""

    def __init__(self, tokenizer: Any, template: Template, stop_ids: Collection[int]) -> None:
        """`tokenizer` is one of transformers', and `stop_ids` are the tokens that end an answer."""
        self._tokenizer = tokenizer.backend_tokenizer
        self._response_template = getattr(tokenizer, "response_template", None)
        self._stop_ids = set(stop_ids)
        added = self._tokenizer.get_added_tokens_decoder()
        self._special = {index: token.content for index, token in added.items() if token.special}
        self._markers = Markers(template, [token.content for token in added.values()])
        self._syntaxes = call_syntaxes(self._markers)
        self._readers: dict[CallSyntax, list[CallReader]] = {}

    def parse(
        self,
        prompt_ids: Sequence[int],
        ids: Sequence[int],
        tools: Tools = None,
        stop: Collection[str] = (),
    ) -> Response:
        """Parse the tokens that follow a prompt. A `stop` text ends the content, and only that."""
        end = next((n for n, token in enumerate(ids) if token in self._stop_ids), len(ids))
        end_token = self.decode(ids[end : end + 1])
        prompt = self.decode(prompt_ids[-_PROMPT_TAIL:])
        text = self._markers.with_think_tags(prompt, self.decode(ids[:end]))
        reasoning, answer = split_reasoning(text)
        before, written, calls, after = self._split_calls(answer, end_token, tools)
        content = self._markers.content(before, is_framed=reasoning is not None or bool(written))
        if (cut := _find_stop(content, stop)) is not None:
            content, written, calls, after = content[:cut], "", [], ""
        capped = end == len(ids) and cut is None
        # An answer that runs on in special tokens must not look like one that ended before them.
        hidden = set() if capped else {self._special[i] for i in ids if i in self._special}

        def visible(part: str) -> str:
            for token in hidden - {THINK, END_THINK}:
                part = part.replace(token, "")
            return part

        with_calls = visible(content + written + after)
        if written:
            after = self._markers.content(after, is_framed=True)
            content = "\n".join(filter(None, (visible(part).strip() for part in (content, after))))
        return Response(
            content=visible(content),
            reasoning=visible(reasoning or "") or None,
            tool_calls=calls,
            malformed_call=bool(written) and (capped or not calls),
            capped=capped,
            is_thinking=has_unclosed_thought(text),
            content_with_calls=with_calls,
            raw_content=visible(_through_thoughts(text)) + with_calls,
        )

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text with its special tokens, and U+FFFD for ids that the tokenizer lacks."""
        runs = groupby(ids, lambda token: self._tokenizer.id_to_token(token) is not None)
        return "".join(
            self._tokenizer.decode(list(run), skip_special_tokens=False) if known else "\ufffd"
            for known, run in runs
        )

    def _split_calls(
        self, text: str, end_token: str, tools: Tools
    ) -> tuple[str, str, list[Call], str]:
        """Return the text before the calls, the calls as written and parsed, and the text after."""
        for syntax in self._syntaxes:
            before, start, rest = text.partition(syntax.start)
            follows_content = self._markers.content(before, is_framed=True).strip()
            if not start or (follows_content and not syntax.is_tagged):
                continue
            after = syntax.text_after(rest)
            # A further call that was left unfinished is no content.
            after = "" if syntax.start in after or self._markers.unusual_tags(after) else after
            written = start + rest.removesuffix(after)
            found = (_calls(read, written + end_token, tools) for read in self._readers_of(syntax))
            calls = next(filter(None, found), [])
            if calls or syntax.is_tagged or rest.startswith(_names(tools)):
                return before, written, calls, after
        return text, "", [], ""

    def _readers_of(self, syntax: CallSyntax) -> list[CallReader]:
        """Return the parsers that read probe calls back, those that read the most of them first.

        TRL picks a parser by the template's exact text, which an edited template no longer has.
        """
        if syntax not in self._readers:
            probes = list(self._probes(syntax))
            readers: list[CallReader] = [
                partial(_read_with, response_template["fields"]["tool_calls"])
                for response_template in (self._response_template, *_trl_response_templates())
                if response_template and "tool_calls" in response_template["fields"]
            ]
            scores = {
                read: sum(_calls(read, text, tools) == calls for text, tools, calls in probes)
                for read in [*readers, *syntax.readers]
            }
            self._readers[syntax] = sorted(filter(scores.get, scores), key=lambda r: -scores[r])
        return self._readers[syntax]

    def _probes(self, syntax: CallSyntax) -> Iterator[tuple[str, Tools, list[Call]]]:
        """Yield rendered calls, the tools on offer, and what a parser should make of them."""
        cases = [PROBE_ARGUMENTS, {}, *({key: value} for key, value in _AWKWARD_ARGUMENTS.items())]
        for arguments in cases:
            for count in range(syntax.probe_calls, 3):
                answer, tools = probe_call(arguments, count)
                if turn := self._markers.turn(answer, tools):
                    text = "".join(turn.generated.partition(syntax.start)[1:])
                    calls = [{"name": TOOL_NAME, "arguments": arguments}] * count
                    yield from ((text, offered, calls) for offered in (tools, None))


def _trl_response_templates() -> list[Mapping[str, Any]]:
    # Imported late, since it takes seconds and most answers call no tool.
    from trl import chat_template_utils

    defined = vars(chat_template_utils).values()
    return [value for value in defined if isinstance(value, dict) and "fields" in value]


def _read_with(field: Mapping[str, Any], text: str, tools: Tools) -> list[Call]:
    """Read calls with transformers' parser, given the `tool_calls` of a response template."""
    calls_only = {"start_anchor_pattern": "^", "fields": {"tool_calls": field}}
    message = parse_response(text, calls_only, prefix="", tools=tools)
    return [call["function"] for call in message.get("tool_calls", [])]


def _calls(read: CallReader, text: str, tools: Tools) -> list[Call]:
    """Return the calls that a parser finds, or none if any of them is malformed."""
    with suppress(ValueError, TypeError, LookupError, RecursionError):
        calls = [{"name": c["name"], "arguments": c["arguments"]} for c in read(text, tools)]
        if all(isinstance(c["name"], str) and isinstance(c["arguments"], dict) for c in calls):
            return calls
    return []


def _names(tools: Tools) -> tuple[str, ...]:
    functions = (tool.get("function", tool) for tool in tools or [] if isinstance(tool, dict))
    return tuple(function["name"] for function in functions if function.get("name"))


def _find_stop(content: str, stops: Collection[str]) -> int | None:
    """Return where the first stop text begins. Whitespace stops nothing before the first word."""
    first_word = len(content) - len(content.lstrip())
    found = (content.find(stop, 0 if stop.strip() else first_word) for stop in stops)
    return min((position for position in found if position >= 0), default=None)


def _through_thoughts(text: str) -> str:
    """Return the text up to where its answer begins."""
    if has_unclosed_thought(text):
        return text
    _, closed, answer = text.rpartition(END_THINK)
    return text.removesuffix(without_gap(answer)) if closed else ""
