"""The user's functions that a model may call, in GRPO's rollouts and in their evaluation."""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from transformers.utils import get_json_schema
from transformers.utils.chat_template_utils import (
    DocstringParsingException,
    TypeHintParsingException,
)

from tunelock.chat.encoding import Encoder
from tunelock.errors import InputError
from tunelock.recipes.responses import Response
from tunelock.recipes.rewards import import_function

Message = dict[str, Any]

_IN_CALL, _IN_RESULT = "qzcallqz", "qzresultqz"


class Toolbox:
    """The functions of `train.tools`, each given as `file.py:function`."""

    def __init__(self, names: Sequence[str]) -> None:
        self.functions: dict[str, Callable[..., Any]] = {}
        self.schemas: list[dict[str, Any]] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        for name in names:
            function = import_function(name, "tool")
            try:
                self.schemas.append(get_json_schema(function))
            except (DocstringParsingException, TypeHintParsingException) as error:
                raise InputError(
                    f"The tool '{name}' cannot be described to the model: {error}",
                    "Give each parameter a type, and a line under 'Args:' in the docstring.",
                ) from None
            if function.__name__ in self.functions:
                raise InputError(f"Two tools are called '{function.__name__}'.", "Rename one.")
            self.functions[function.__name__] = _returning_text(function)

    def offered_to(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Return a row with these tools before its own, which are only shown."""
        own = [t for t in row.get("tools") or [] if _name_of(t) not in self.functions]
        return {**row, "tools": [*self.schemas, *own]} if self.schemas else dict(row)

    def run(self, response: Response) -> list[Message]:
        """Run a response's calls, and return a message for each, as TRL does in training."""
        return [
            {"role": "tool", "name": call["name"], "content": self._result(**call)}
            for call in calls_to_run(response)
        ]

    def _result(self, name: str, arguments: Mapping[str, Any]) -> str:
        try:
            if name not in self.functions:
                raise ValueError(f"Tool {name} not found.")
            result = self.functions[name](**arguments)
            if inspect.iscoroutine(result):
                # One loop for all calls, since an async client stays bound to its first.
                self._loop = self._loop or asyncio.new_event_loop()
                result = self._loop.run_until_complete(result)
        except Exception as error:
            return str({"error": str(error)})
        return str(result)

    def close(self) -> None:
        if self._loop:
            self._loop.close()


def calls_to_run(response: Response) -> list[dict[str, Any]]:
    """Return a response's calls, unless it was cut: no result can follow an unfinished turn."""
    return [] if response.capped else [dict(call) for call in response.tool_calls]


class ResultEncoder:
    """Encodes tools' results as the tokens between a calling turn's end and the next answer."""

    def __init__(self, encoder: Encoder, tokenizer: Any, stop_ids: Collection[int]) -> None:
        self._encoder = encoder
        self._tokenizer = tokenizer.backend_tokenizer
        self._stops = list(filter(None, map(self._tokenizer.id_to_token, stop_ids)))
        if _IN_RESULT not in self._text([{"role": "tool", "name": "probe", "content": _IN_RESULT}]):
            raise InputError(
                "The model's chat template has no end token between a tool call and its result, "
                "so the model could not stop for the tool to run.",
                "Name another template in train.args.chat_template_path.",
            )

    def encode(self, results: Sequence[Message]) -> list[int]:
        ids: list[int] = self._tokenizer.encode(self._text(results), add_special_tokens=False).ids
        return ids

    def _text(self, results: Sequence[Message]) -> str:
        calls, answers = [], []
        for number, result in enumerate(results):
            # Some templates insist on an id of nine characters, and find a result's tool by it.
            call_id, name = f"call{number:05}", result["name"]
            function = {"name": name, "arguments": {"text": _IN_CALL}}
            calls.append({"id": call_id, "type": "function", "function": function})
            answers.append({**result, "tool_call_id": call_id})
        asking = [{"role": "user", "content": "?"}]
        calling = {"role": "assistant", "content": "", "tool_calls": calls}
        template = self._encoder.template.with_tools
        after = template.render([*asking, calling, *answers], None, prompt=True)
        after = after.partition(_IN_CALL)[2]
        ends = [(after.index(stop), stop) for stop in self._stops if stop in after]
        return after.partition(min(ends)[1])[2] if ends else ""


def _name_of(tool: Any) -> Any:
    return tool.get("function", tool).get("name") if isinstance(tool, dict) else None


def _returning_text(function: Callable[..., Any]) -> Callable[..., Any]:
    """Write any other result as JSON. TRL would take a list for parts of a multimodal message."""

    def as_text(result: Any) -> str:
        if isinstance(result, str):
            return result
        return json.dumps(result, ensure_ascii=False, default=str)

    def tool(**arguments: Any) -> str:
        return as_text(function(**arguments))

    async def awaited_tool(**arguments: Any) -> str:
        return as_text(await function(**arguments))

    wrapper = awaited_tool if inspect.iscoroutinefunction(function) else tool
    return functools.wraps(function)(wrapper)
