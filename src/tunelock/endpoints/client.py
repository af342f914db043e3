"""An endpoint's settings and prices, and a single call to it."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from tunelock.chat.reasoning import split_reasoning
from tunelock.errors import (
    AccessDeniedError,
    InputError,
    NotFoundError,
    PaymentRequiredError,
    TunelockError,
)
from tunelock.secret_detection import MASK, mask_secrets
from tunelock.store.records import Record

MAX_TOKENS = 2048
_TEMPLATE_TOKENS = 512
"""What a server's chat template may add to a request, such as a system prompt of its own."""
_LIMIT_KEYS = ("max_completion_tokens", "max_tokens")
_REFUSED = (400, 413, 422)
_THROTTLED = (429, 503, 529)
_LOST_REPLY = (408, 502, 504, 524)
"""A gateway sends these when it stops waiting for a model that may go on, and be billed."""
_CUT = ("length", "model_length")
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
"""The values of `finish_reason` with which servers send a reply that they failed to finish."""
_LONGEST_MESSAGE = 300


@dataclass(frozen=True)
class Reply:
    """An endpoint's answer to one request."""

    text: str = ""
    """The content, without reasoning. If it was refused or has failed, the reason given."""
    ending: Literal["complete", "cut", "refused", "failed"] = "complete"
    """`refused` is the model's own answer. `failed` is a server's error, and is never stored."""
    reasoning: str | None = None
    tool_calls: list[Record] = field(default_factory=list)
    """Each has a `name` and `arguments`, which stay text if they are no JSON object."""
    input_tokens: int | None = None
    output_tokens: int | None = None

    def as_generated(self, stop: Sequence[str] = ()) -> Record:
        """Return it as a generation job records an answer, ended by the first of `stop`."""
        whole = "" if self.ending in ("refused", "failed") else self.text
        start = len(whole) - len(whole.lstrip())
        ends = [at for text in stop if (at := whole.find(text, start)) >= 0]
        calls = [call for call in self.tool_calls if isinstance(call["arguments"], dict)]
        return {
            "text": whole[: min(ends, default=None)],
            "reasoning": self.reasoning,
            "tool_calls": calls,
            "malformed_call": len(calls) < len(self.tool_calls),
            "capped": self.ending == "cut" and not ends,
        }


@dataclass(frozen=True)
class Endpoint:
    """One model on one server. The fields after `name` are those of the spec's `endpoints`."""

    name: str
    url: str
    model: str
    secret: str | None = None
    price: Record | None = None
    args: Record = field(default_factory=dict)
    concurrency: int = 32
    timeout: float = 600

    @property
    def settings(self) -> Record:
        """Return what every request holds beside its messages."""
        limit = {} if self.args.get("max_completion_tokens") else {"max_tokens": MAX_TOKENS}
        given = {"model": self.model, "temperature": 0, **limit, **self.args}
        return {key: value for key, value in given.items() if value is not None}

    @property
    def max_tokens(self) -> int:
        return max(int(self.settings.get(key, 0)) for key in _LIMIT_KEYS)

    def api_key(self) -> str | None:
        """Return the value of its secret, or None if it needs none."""
        if self.secret is None:
            return None
        value = os.environ.get(self.secret, "").strip()
        if not (value and value.isascii() and value.isprintable()):
            fault = "holds characters that no API key has" if value else "is not set"
            raise InputError(
                f"endpoints.{self.name}.secret: {self.secret} {fault}.",
                "Export the key under that name, or keep it in a Prefect Secret block.",
            )
        return value

    def cost(self, input_tokens: float, output_tokens: float) -> float:
        """Return the price of these tokens in dollars, which is 0 if it has no `price`."""
        price = self.price or {"input": 0, "output": 0}
        return float(input_tokens * price["input"] + output_tokens * price["output"]) / 1e6

    def worst_cost(self, request: Record) -> float:
        """Return the most that a request can cost. No tokenizer makes several tokens of a byte."""
        text = json.dumps({**self.settings, **request}, ensure_ascii=False)
        return self.cost(len(text.encode(errors="replace")) + _TEMPLATE_TOKENS, self.max_tokens)

    def billed_cost(self, request: Record, reply: Reply) -> float:
        """Return what a reply cost by its `usage`, or its worst case if the server gave none."""
        if reply.input_tokens is None or reply.output_tokens is None:
            return self.worst_cost(request)
        return self.cost(reply.input_tokens, reply.output_tokens)


def chat_request(messages: list[Record], tools: list[Record] | None = None) -> Record:
    """Return the request for a row's prompt, with its turns in the form that the API takes."""
    turns: list[Record] = []
    unanswered: list[str] = []
    for number, message in enumerate(messages):
        turn = {"role": message["role"], "content": message.get("content") or ""}
        if calls := message.get("tool_calls"):
            turn["tool_calls"] = [
                {
                    "id": call.get("id") or f"call_{number}_{index}",
                    "type": "function",
                    "function": {
                        "name": call["function"]["name"],
                        "arguments": json.dumps(call["function"]["arguments"]),
                    },
                }
                for index, call in enumerate(calls)
            ]
            unanswered = [call["id"] for call in turn["tool_calls"]]
        elif turn["role"] == "tool":
            in_order = unanswered.pop(0) if unanswered else f"call_{number}"
            turn["tool_call_id"] = message.get("tool_call_id") or in_order
        turns.append(turn)
    return {"messages": turns, **({"tools": tools} if tools else {})}


@dataclass(frozen=True)
class Failure:
    """A call that gave no reply."""

    message: str
    kind: Literal["throttled", "transient", "crashed", "refused", "fatal"]
    """`refused` concerns this request alone, as `crashed` may, and `fatal` every request."""
    may_be_billed: bool = False
    retry_after: float | None = None
    error: TunelockError | None = None
    """What to raise for a `fatal` one."""


class Client:
    """Makes single calls, from any thread. It never retries, since each try needs a reservation."""

    def __init__(self, endpoint: Endpoint) -> None:
        # It takes half a second to import, and cached replies do not need it.
        import openai

        self._endpoint = endpoint
        self._key = endpoint.api_key()
        self._openai = openai.OpenAI(
            base_url=endpoint.url,
            api_key=self._key or "none",
            timeout=openai.Timeout(endpoint.timeout, connect=min(endpoint.timeout, 10)),
            max_retries=0,
        )
        # The client reads these from OPENAI_* variables, which are meant for another server.
        custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
        inherited = [line.partition(":")[0].strip() for line in custom if ":" in line]
        self._headers: dict[str, Any] = {
            **dict.fromkeys([*inherited, "OpenAI-Organization", "OpenAI-Project"], openai.omit),
            "Authorization": f"Bearer {self._key}" if self._key else openai.omit,
        }

    def call(self, request: Record) -> Reply | Failure:
        import httpx2
        import openai

        try:
            # A redirect would send the rows to a place that `plan` has not named.
            body = self._openai.post(
                "/chat/completions",
                cast_to=bytes,
                body={**self._endpoint.settings, **request},
                options={"headers": self._headers, "follow_redirects": False},
            )
        except openai.APIStatusError as error:
            return self._failure(error.status_code, error.body, error.response.headers)
        except openai.APIConnectionError as error:
            was_sent = not isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            return Failure(self._safe(error.__cause__ or error), "transient", was_sent)
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            given = json.loads(body)
            if given.get("error"):
                return Failure(self._safe(given["error"]), "transient", may_be_billed=True)
            if (finish := given["choices"][0].get("finish_reason")) in _BROKEN_OFF:
                return Failure(f"finish_reason {finish}", "crashed", may_be_billed=True)
            return read_reply(given)
        problem = f"sent no chat completion, but: {self._safe(body.decode(errors='replace'))}"
        return self._fatal(InputError, problem, "Check its 'url'.", may_be_billed=True)

    def close(self) -> None:
        self._openai.close()

    def _failure(self, status: int, body: object, headers: Mapping[str, str]) -> Failure:
        message = f"HTTP {status}: {self._safe(body)}"
        answered = f"answered {message}"
        if status == 402 or (isinstance(body, dict) and body.get("code") == "insufficient_quota"):
            return self._fatal(PaymentRequiredError, answered, "Add credit to its account.")
        if status in (401, 403):
            secret = self._endpoint.secret
            hint = f"Check the value of {secret}." if secret else "Name its key under 'secret'."
            return self._fatal(AccessDeniedError, answered, hint)
        if status in _REFUSED:
            return Failure(message, "refused")
        if status in (*_THROTTLED, *_LOST_REPLY, 409) or status >= 500:
            kinds: dict[int, Any] = {500: "crashed", **dict.fromkeys(_THROTTLED, "throttled")}
            kind = kinds.get(status, "transient")
            return Failure(message, kind, status in _LOST_REPLY, _retry_after(headers))
        hint = "Check its 'model', and its 'url', which most often ends in /v1."
        return self._fatal(NotFoundError if status == 404 else InputError, answered, hint)

    def _fatal(
        self, kind: type[TunelockError], problem: str, hint: str, may_be_billed: bool = False
    ) -> Failure:
        error = kind(f"The endpoint {self._endpoint.name} {problem}.", hint)
        return Failure(problem, "fatal", may_be_billed, error=error)

    def _safe(self, said: object) -> str:
        """Return a server's words as one short line. Some quote the key that they refuse."""
        text = str(said.get("message", said) if isinstance(said, dict) else said)
        text = mask_secrets(text.replace(self._key, MASK) if self._key else text)
        line = "".join(filter(str.isprintable, " ".join(text.split())))
        return line[:_LONGEST_MESSAGE].rstrip(".") or "no reason given"


def read_reply(completion: Record) -> Reply:
    """Return the reply in the JSON of a chat completion."""
    choice, usage = completion["choices"][0], completion.get("usage") or {}
    finish = choice.get("finish_reason") or ""
    # Gemini adds the filter's name to this word, and may send no message.
    is_filtered = finish.startswith("content_filter")
    message = (choice.get("message") or {}) if is_filtered else choice["message"]
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    inline, text = split_reasoning(content)
    is_refused = bool(message.get("refusal")) or is_filtered
    read, written, total = (
        int(usage.get(f"{part}_tokens") or 0) for part in ("prompt", "completion", "total")
    )
    # Zeros are what some servers give in place of a count.
    has_usage = read > 0 and "completion_tokens" in usage
    return Reply(
        text=str(message.get("refusal") or "its content filter") if is_refused else text,
        ending="refused" if is_refused else "cut" if finish in _CUT else "complete",
        reasoning=message.get("reasoning_content") or message.get("reasoning") or inline,
        tool_calls=[_tool_call(call["function"]) for call in message.get("tool_calls") or []],
        input_tokens=read if has_usage else None,
        # Some servers count reasoning only in the total, and bill it as output.
        output_tokens=max(written, total - read, 0) if has_usage else None,
    )


def _tool_call(function: Record) -> Record:
    arguments: Any = function.get("arguments") or {}
    with suppress(ValueError, TypeError):
        arguments = parsed if isinstance(parsed := json.loads(arguments), dict) else arguments
    return {"name": function["name"], "arguments": arguments}


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a server asks to wait, which it gives as a number or as a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return seconds
    with suppress(KeyError, ValueError, TypeError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
