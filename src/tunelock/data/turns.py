"""Normalises conversations from many formats to turns with a role, content and tool calls."""

import ast
import math
import re
import warnings
from itertools import chain
from typing import Any

from tunelock.data import providers
from tunelock.data.column_names import fold
from tunelock.data.json_values import as_json_text, decode
from tunelock.data.records import BadRow, ErrorCell, Row, quoted
from tunelock.spec.fields import Spelled

_ROLES = {
    spelling: role
    for role, spellings in {
        "system": "system developer",
        "user": "user human prompter",
        "assistant": "assistant gpt chatgpt bot chatbot model ai",
        "tool": "tool function observation functionresponse toolresponse toolresult ipython",
        "call": "functioncall toolcall",
    }.items()
    for spelling in spellings.split()
}
_ROLE_KEYS = ("role", "from", "speaker")
_CONTENT_KEYS = ("content", "value", "text", "parts")
REASONING_FIELDS = ("reasoning_content", "thinking")
_KEPT_KEYS = (*REASONING_FIELDS, "name", "tool_call_id")
# Trainers' names for how much a turn is trained on, as a number or as true and false.
_WEIGHT_KEYS = (
    *("weight", "lossweight", "lossscale", "lossmask", "steplossmask"),
    *("train", "training", "trainable"),
)
# These may also hold a measured loss or a class, so only false counts.
_FLAG_KEYS = ("loss", "label")
_SPEAKER = re.compile(r"(?:\A|\n\n)(Human|Assistant): ?")
_WRITTEN_TURNS = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")
# numpy prints an array's items with no commas between them. Texts are matched to be passed over.
_TEXT_OR_GAP = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|\}\s+\{""")
# Python's parser takes hundreds of bytes for each byte that it reads.
_MAX_LITERAL_CHARACTERS = 200_000


def is_blank(value: Any) -> bool:
    """Return whether a value is null, an empty list or only white space."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value == []


def is_empty(row: Row | BadRow) -> bool:
    """Return whether all of a row's values are blank."""
    return isinstance(row, dict) and all(map(is_blank, row.values()))


def as_number(value: Any) -> float | None:
    """Read a number or a boolean, which may be written as text. Return None for anything else."""
    if not isinstance(value, str | int | float):
        return None
    text = str(value).strip().lower()
    try:
        number = float({"true": "1", "false": "0"}.get(text, text.replace(",", ".")))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def is_turn(value: Any) -> bool:
    """Return whether a value is one turn of a conversation."""
    if not isinstance(value, dict):
        return False
    keys = {fold(key) for key in value}
    return not keys.isdisjoint(_ROLE_KEYS) and not keys.isdisjoint((*_CONTENT_KEYS, "toolcalls"))


def as_text(value: Any, what: str) -> str:
    """Return a value as the text that was typed."""
    if isinstance(value, ErrorCell):
        raise BadRow(f"{what} holds the spreadsheet error {value}.", "Correct its formula.")
    if isinstance(value, str):
        return value
    if isinstance(value, Spelled):
        return value.spelling
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return as_json_text(value)
    raise BadRow(
        f"{what} holds {quoted(value)}, not text.",
        "Make it text, or pick from it with `columns` or `template`, as in answers.text.0.",
    )


def system_text(value: Any, what: str) -> str:
    """Return a system prompt, which providers' formats wrap in a list of parts."""
    if isinstance(value, dict) and isinstance(value.get("parts"), list):
        value = value["parts"]
    if isinstance(value, list) and all(isinstance(part, dict) for part in value):
        parts = [providers.common_part(part) for part in value]
        if all("text" in part for part in parts):
            return "".join(as_text(part["text"], what) for part in parts)
    return as_text(value, what)


def unpack(value: Any, what: str) -> Any:
    """Parse a list or mapping that was stored as text: JSON, or Python as pandas writes it."""
    if not isinstance(value, str):
        return value
    try:
        return decode(value)
    except ValueError:
        pass
    try:
        if len(value) <= _MAX_LITERAL_CHARACTERS:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                literal = _TEXT_OR_GAP.sub(lambda match: match[1] or "}, {", value.strip())
                return decode(as_json_text(ast.literal_eval(literal)))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        pass
    raise BadRow(f"{what} holds {quoted(value)}, which is not valid JSON.", "Correct it.")


def holds_turns(value: Any) -> bool:
    """Return whether a value is a turn or a list of them, perhaps written into a cell.

    LangChain's do not count: a script gets rows that hold them as they are.
    """
    if isinstance(value, str):
        return _WRITTEN_TURNS.match(value) is not None
    return is_turn(value[0] if isinstance(value, list) and value else value)


def is_transcript(value: Any) -> bool:
    """Return whether a value is a dialogue written as "Human: ... Assistant: ..."."""
    return (
        isinstance(value, str)
        and value.startswith(("\n\nHuman:", "Human:"))
        and "\n\nAssistant:" in value
    )


def read_turns(value: Any, what: str) -> list[Row]:
    """Normalise a conversation."""
    if is_transcript(value):
        _, *parts = _SPEAKER.split(value)
        value = [{"role": a, "content": b} for a, b in zip(parts[::2], parts[1::2], strict=True)]
    if isinstance(value, str) and not value.lstrip().startswith(("[", "{", "(")):
        raise BadRow(
            f"{what} holds the text {quoted(value)}, not a list of turns.",
            "Write turns with role and content, or say what each column is with `columns: "
            "{prompt: ..., completion: ...}`.",
        )
    value = unpack(value, what)
    if isinstance(value, dict):
        value = _turns_of_mapping(value, what)
    if not isinstance(value, list):
        raise BadRow(
            f"{what} holds {quoted(value)}.", "Write a list of turns with role and content."
        )
    turns: list[Row] = []
    for number, turn in enumerate(value, 1):
        if type(turn) is dict and len(turn) == 2:
            role, content = turn.get("role"), turn.get("content")
            if type(content) is str and role in ("user", "assistant", "system"):
                turns.append({"role": role, "content": content})
                continue
        turns.extend(_read_turn(turn, f"turn {number} of {what}"))
    return turns


def _turns_of_mapping(value: Row, what: str) -> Any:
    if "messages" in value:
        return unpack(value["messages"], what)
    # `datasets` stores a sequence of mappings as a mapping of lists.
    if all(isinstance(part, list) for part in value.values()):
        try:
            return [
                dict(zip(value, cells, strict=True)) for cells in zip(*value.values(), strict=True)
            ]
        except ValueError:
            raise BadRow(f"the lists in {what} differ in length.", "Correct them.") from None
    return [value]


def _read_turn(raw: Any, what: str) -> list[Row]:
    if isinstance(raw, str) and raw.lstrip().startswith("{"):
        raw = unpack(raw, what)
    if not isinstance(raw, dict):
        raise BadRow(f"{what} is {quoted(raw)}.", "Write a mapping with role and content.")
    given = {fold(key): item for key, item in raw.items() if item is not None}
    spelling = next((given[key] for key in _ROLE_KEYS if key in given), None)
    if providers.is_function_response(given.get("parts")):
        spelling = "user"
    if spelling is None and (pair := _read_exchange(given, what)):
        return pair
    if spelling is None and providers.is_langchain_message(raw):
        return _read_turn(providers.langchain_turn(raw), what)
    role = _ROLES.get(fold(spelling)) if isinstance(spelling, str) else None
    if role is None:
        found = "no role" if spelling is None else f"the unknown role {quoted(spelling)}"
        raise BadRow(f"{what} has {found}.", "Use system, user, assistant or tool.")
    is_trained = role not in ("assistant", "call") or _is_trained(given, what)
    if "thinking" not in given and (reasoning := _other_reasoning(given)):
        given.setdefault("reasoningcontent", reasoning)
    content = next((given[key] for key in _CONTENT_KEYS if key in given), None)
    calls = given.get("toolcalls") or given.get("functioncall") or []
    if role == "call":
        role, content, calls = "assistant", "", content
    calls = unpack(calls, f"the tool call in {what}")
    calls = list(calls) if isinstance(calls, list) else [calls]
    if content is None and "candidates" in given:
        raise BadRow(
            f"{what} holds candidates, which make a preference pair.", "Use the method dpo."
        )
    if content is None and not calls:
        raise BadRow(f"{what} has no content.", "Fill it in, or remove the turn.")
    results: list[Row] = []
    if role == "tool" and isinstance(content, dict | list) and not _are_text_parts(content):
        content = as_json_text(content)
    elif isinstance(content, list):
        content = _join_parts(content, given, calls, results, what)
    turn: Row = {"role": role, "content": "" if content is None else as_text(content, what)}
    for key in _KEPT_KEYS:
        if not is_blank(kept := given.get(fold(key))):
            turn[key] = as_text(kept, f"'{key}' in {what}")
    if calls:
        if role != "assistant":
            raise BadRow(f"{what} calls a tool as the {role}.", "Give it the role assistant.")
        turn["tool_calls"] = [_read_call(call, what) for call in calls]
    if not is_trained:
        turn["weight"] = 0
    return results if results and not content else [*results, turn]


def _other_reasoning(given: Row) -> str:
    """Return reasoning that a turn keeps under a name that chat templates do not read."""
    for key in ("reasoning", "thought", "thoughts"):
        if isinstance(given.get(key), str) and given[key]:
            return str(given[key])
    # OpenRouter's blocks. Encrypted ones have no text.
    details = given.get("reasoningdetails")
    blocks = [b for b in details if isinstance(b, dict)] if isinstance(details, list) else []
    return "".join(str(block.get("text") or block.get("summary") or "") for block in blocks)


def _is_trained(given: Row, what: str) -> bool:
    """Return whether an answer is to be trained on. `given` has its fields by folded name."""
    weights = {key: given[key] for key in _WEIGHT_KEYS if not is_blank(given.get(key))}
    for weight in weights.values():
        if as_number(weight) not in (0, 1):
            raise BadRow(
                f"{what} has the weight {quoted(weight)}.", "Use 1, or 0 to leave it untrained."
            )
    is_flagged = any(str(given[key]).lower() == "false" for key in _FLAG_KEYS if key in given)
    # torchtune's messages say the opposite: whether a turn is left out of the loss.
    is_masked = as_number(given.get("masked")) == 1
    return not (is_flagged or is_masked) and all(map(as_number, weights.values()))


def _read_exchange(given: Row, what: str) -> list[Row]:
    """Read a mapping that holds both sides, such as {human: ..., assistant: ...}."""
    sides = {"input": "user", "output": "assistant", **_ROLES}
    said = {sides[key]: text for key, text in given.items() if key in sides}
    if not {"user", "assistant"} <= said.keys():
        return []
    turns: list[Row] = [
        {"role": role, "content": as_text(said[role], what)}
        for role in ("system", "user", "assistant")
        if role != "system" or not is_blank(said.get(role))
    ]
    if not _is_trained(given, what):
        turns[-1]["weight"] = 0
    return turns


def _are_text_parts(content: Any) -> bool:
    return bool(content) and all(
        isinstance(part, dict) and part.get("type") == "text" for part in content
    )


def _join_parts(
    parts: list[Any], turn: Row, calls: list[Any], results: list[Row], what: str
) -> str:
    """Return the text of a list of content parts, adding its reasoning, calls and results."""
    texts = []
    for part in parts:
        if not isinstance(part, dict):
            texts.append(as_text(part, what))
            continue
        if not _is_trained({fold(key): item for key, item in part.items()}, what):
            raise BadRow(
                f"{what} leaves one of its parts untrained.", "Set `weight` on whole turns."
            )
        part = providers.common_part(part)
        if part.get("type") == "thinking" or part.get("thought") is True:
            thought = as_text(part.get("thinking", part.get("text")), what)
            turn["reasoningcontent"] = as_text(turn.get("reasoningcontent", ""), what) + thought
        elif part.get("type") == "tool_use":
            calls.append({**part, "arguments": part.get("input")})
        elif part.get("type") == "tool_call":
            calls.append(part.get("value", part))
        elif part.get("type") == "tool_result":
            result = {"content": part.get("content", ""), "tool_call_id": part.get("tool_use_id")}
            results.extend(_read_turn({"role": "tool", "name": part.get("name"), **result}, what))
        elif part.get("text") is not None:
            texts.append(as_text(part["text"], what))
        else:
            kind = quoted(part.get("type", part))
            raise BadRow(
                f"{what} holds the part {kind}, and only text is trained on.", "Remove it."
            )
    return "".join(texts)


def _read_call(call: Any, what: str) -> Row:
    call = unpack(call, f"the tool call in {what}")
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise BadRow(f"the tool call in {what} names no function.", "Give it a name and arguments.")
    arguments = function.get("arguments", function.get("parameters", function.get("args")))
    label = f"'arguments' in {what}"
    arguments = {} if is_blank(arguments) else unpack(arguments, label)
    # Some exports encode the arguments twice.
    arguments = unpack(arguments, label)
    if not isinstance(arguments, dict):
        raise BadRow(f"{label} holds {quoted(arguments)}.", "Write a JSON object.")
    identity = {} if is_blank(call.get("id")) else {"id": as_text(call["id"], what)}
    named = {"name": function["name"], "arguments": arguments}
    return {**identity, "type": "function", "function": named}


def read_tools(value: Any, what: str) -> list[Row]:
    """Normalise the definitions of tools to the form that chat templates expect."""
    value = unpack(value, what)
    entries = [unpack(item, what) for item in (value if isinstance(value, list) else [value])]
    tools = []
    for tool in chain.from_iterable(map(providers.common_tools, entries)):
        function = tool.get("function", tool) if isinstance(tool, dict) else None
        if not isinstance(function, dict) or "name" not in function:
            raise BadRow(f"{what} holds {quoted(tool)}.", "Give each tool a name and parameters.")
        function = {
            "parameters" if key == "input_schema" else key: part
            for key, part in function.items()
            if (key, part) != ("type", "function")
        }
        tools.append({"type": "function", "function": function})
    return tools


def read_history(value: Any, what: str) -> list[Row]:
    """Normalise earlier exchanges, given as turns or as [question, answer] pairs."""
    value = unpack(value, what)
    if isinstance(value, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in value):
        value = [{"user": asked, "assistant": answered} for asked, answered in value]
    return read_turns(value, what)
