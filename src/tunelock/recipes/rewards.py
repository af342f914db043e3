"""GRPO's rewards: the built-in ones, and the user's own as `file.py:function`."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import json
import numbers
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from tunelock.chat.reasoning import END_THINK, THINK, split_reasoning
from tunelock.errors import InputError, suggest
from tunelock.matching import MATCHERS
from tunelock.recipes.program import read_rows
from tunelock.recipes.responses import Response

Reward = Callable[..., Any]
Completions = Sequence[Sequence[Mapping[str, Any]]]

_FROM_TRL = ("prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric")
_THINK_THEN_ANSWER = r"<think>.*?</think>\s*<answer>.*?</answer>"


def as_completion(response: Response, row: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return what a reward gets for one generation, under the keys that TRL's parser uses."""
    calls = [{"type": "function", "function": call} for call in response.tool_calls]
    message = {
        "role": "assistant",
        # Without tools on offer, text that looks like a call may be the very answer that is wanted.
        "content": response.content if row.get("tools") else response.content_with_calls,
        "reasoning_content": response.reasoning or "",
        "tool_calls": calls,
        "raw_content": response.raw_content,
    }
    return [*map(dict, response.earlier), message]


def _texts(completions: Completions, pattern: str = "") -> list[str]:
    """Return the contents, or the whole texts for a pattern that names the tags of a thought."""
    messages = [completion[-1] for completion in completions]
    if any(tag in pattern.replace("\\", "") for tag in (THINK, END_THINK)):
        return [message.get("raw_content") or message["content"] for message in messages]
    return [split_reasoning(message["content"])[1] for message in messages]


def _matching(name: str) -> Reward:
    def reward(completions: Completions, answer: Sequence[Any]) -> list[float | None]:
        references = (a if isinstance(a, str | None) else json.dumps(a) for a in answer)
        matches = MATCHERS[name]
        return [
            None if wanted is None else float(matches(text, split_reasoning(wanted)[1]) or 0)
            for text, wanted in zip(_texts(completions), references, strict=True)
        ]

    return reward


def _regex(completions: Completions, pattern: str) -> list[float]:
    return [float(bool(re.search(pattern, text))) for text in _texts(completions, pattern)]


def _format(completions: Completions, pattern: str = _THINK_THEN_ANSWER) -> list[float]:
    texts = _texts(completions, pattern)
    return [float(bool(re.fullmatch(pattern, text.strip(), re.DOTALL))) for text in texts]


BUILT_IN: dict[str, Reward] = {
    **{name: _matching(name) for name in MATCHERS},
    "regex": _regex,
    "format": _format,
}


def columns_of(file: Path) -> set[str]:
    """Return the columns that the rows offer to a reward."""
    return {key for _, row in read_rows(file) for key in row} - {"prompt"}


def load_rewards(entries: Sequence[Mapping[str, Any]], columns: Collection[str]) -> list[Reward]:
    """Return the rewards as TRL calls them, having checked that each will get what it needs."""
    if not entries:
        raise InputError("GRPO needs a reward.", "Add one, like 'rewards: [numeric]'.")
    rewards: dict[str, Reward] = {}
    for entry in entries:
        name, arguments = entry["name"], entry.get("args") or {}
        if name == "judge":
            # Imported late, since only this reward needs the store and its libraries.
            from tunelock.recipes.judge_reward import judge_reward

            rewards[name] = judge_reward(arguments)
            rewards[name].__name__ = name
            continue
        function = _find(name)
        offered = _by_parameter(function, columns)
        _check_call(name, function, arguments, offered)
        if name in ("regex", "format"):
            _check_pattern(name, arguments.get("pattern", ""))
        # TRL logs each reward under its function's name.
        label = name.rpartition(":")[2]
        label = f"{label}_{len(rewards) + 1}" if label in rewards else label
        rewards[label] = _for_trl(name, function, arguments, offered)
        rewards[label].__name__ = label
    return list(rewards.values())


def _find(name: str) -> Reward:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if not name.rpartition(":")[0]:
        raise InputError(
            f"'{name}' is not a built-in reward.",
            f"{suggest(name, BUILT_IN)} Name your own as 'file.py:function'.",
        )
    return import_function(name, "reward")


def import_function(name: str, kind: str) -> Callable[..., Any]:
    """Return the user's `file.py:function`, which is a reward or a tool."""
    file, _, attribute = name.rpartition(":")
    if not Path(file).is_file():
        raise InputError(
            f"The {kind} '{name}' needs {file}, which is not in the source.", "Add it."
        )
    module = _import(Path(file))
    function = getattr(module, attribute, None)
    if not callable(function):
        defined = (key for key, value in vars(module).items() if inspect.isfunction(value))
        raise InputError(f"{file} has no function '{attribute}'.", suggest(attribute, defined))
    return function  # type: ignore[no-any-return]


def _import(file: Path) -> Any:
    """Import a file so that it finds its neighbours, its package and the source's root."""
    sys.path[:0] = [f for f in map(str, (file.resolve().parent, Path.cwd())) if f not in sys.path]
    if (file.parent / "__init__.py").is_file() and file.parent.name and not file.is_absolute():
        return importlib.import_module(".".join(file.with_suffix("").parts))
    loaded = sys.modules.get(file.stem)
    if loaded and getattr(loaded, "__file__", None) == str(file.resolve()):
        return loaded
    name = f"_reward_{file.stem}" if loaded else file.stem
    spec = importlib.util.spec_from_file_location(name, file.resolve())
    if spec is None or spec.loader is None:
        raise InputError(f"{file} is not a Python file.", "Name a reward as 'file.py:function'.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _parameters(function: Reward) -> tuple[dict[str, inspect.Parameter], bool]:
    """Return a function's named parameters, and whether it takes any others."""
    every = inspect.signature(function).parameters.values()
    named = {p.name: p for p in every if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    return named, any(p.kind is p.VAR_KEYWORD for p in every)


def _by_parameter(function: Reward, columns: Collection[str]) -> dict[str, str]:
    """Map parameter names to columns, so that `expected_total` gets `Expected Total`."""
    alike = {_normalised(column): column for column in sorted(columns)}
    required = (p.name for p in _parameters(function)[0].values() if p.default is p.empty)
    spelled = {name: alike[_normalised(name)] for name in required if _normalised(name) in alike}
    return spelled | {column: column for column in columns}


def _normalised(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def _check_call(
    name: str, function: Reward, arguments: Mapping[str, Any], columns: Collection[str]
) -> None:
    named, takes_any = _parameters(function)
    for key in arguments:
        if key not in named and not takes_any:
            advice = suggest(key, named.keys() - {*_FROM_TRL, *columns}) or "Remove it."
            raise InputError(f"The reward '{name}' takes no argument '{key}'.", advice)
    offered = {*_FROM_TRL, *columns, *arguments}
    for key, parameter in named.items():
        if key not in offered and parameter.default is parameter.empty:
            raise InputError(
                f"The reward '{name}' needs '{key}', which is neither a column of the data nor "
                "one of the reward's args.",
                suggest(key, offered),
            )


def _check_pattern(name: str, pattern: Any) -> None:
    try:
        re.compile(pattern)
    except (re.error, TypeError) as error:
        raise InputError(
            f"The pattern {pattern!r} of the reward '{name}' is not a regular expression: {error}"
        ) from None


def _for_trl(
    name: str, function: Reward, arguments: Mapping[str, Any], columns: Mapping[str, str]
) -> Reward:
    named, takes_any = _parameters(function)

    def call(given: Mapping[str, Any]) -> Any:
        rows = [json.loads(row) for row in given["row"]]
        offered = {key: [row.get(column) for row in rows] for key, column in columns.items()}
        offered.update({key: given[key] for key in _FROM_TRL if key in given}, **arguments)
        return function(**{k: v for k, v in offered.items() if takes_any or k in named})

    def reward(**given: Any) -> list[float | None]:
        return _checked(name, call(given), len(given["row"]))

    async def awaited_reward(**given: Any) -> list[float | None]:
        return _checked(name, await call(given), len(given["row"]))

    return awaited_reward if inspect.iscoroutinefunction(function) else reward


def _checked(name: str, scores: Any, count: int) -> list[float | None]:
    scores = scores.tolist() if hasattr(scores, "tolist") else scores
    if isinstance(scores, list | tuple) and len(scores) == count:
        plain = [score.item() if hasattr(score, "item") else score for score in scores]
        if all(score is None or isinstance(score, numbers.Real) for score in plain):
            return [None if score is None else float(score) for score in plain]
    raise InputError(
        f"The reward '{name}' returned {scores!r:.80} for {count} completions.",
        "Return a list with one number, or None, for each.",
    )
