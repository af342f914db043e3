"""Builds the spec's JSON Schema, for editors."""

import ast
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import pairwise
from textwrap import dedent
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from pydantic_core import core_schema

from tunelock.spec.data import PARTS, long_form
from tunelock.spec.fields import SpelledInt
from tunelock.spec.root import Spec

Schema = dict[str, Any]

_ONE = SpelledInt(1)
_ONE.spelling = "1"
_SAMPLES = {"string": "1", "number": _ONE, "boolean": True, "null": None, "array": ["1"]}
_TEXT = {"type": ["string", "number"]}


def spec_schema(backends: Mapping[str, type[BaseModel]]) -> Schema:
    """Return the JSON Schema. `backends` gives each backend's options by its name."""
    models: list[type[BaseModel]] = [Spec, *backends.values()]
    references, whole = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_WithShorthands
    )
    sections: dict[str, Schema] = whole["$defs"]

    def section(reference: Schema) -> Schema:
        return sections[reference["$ref"].rpartition("/")[2]]

    for found in sections.values():
        for key, field in found["properties"].items():
            if field.get("default") in (None, []) or isinstance(field["default"], dict):
                field.pop("default", None)
            if key in ("columns", "template"):
                field["propertyNames"] = {"enum": list(PARTS)}
    _add_spellings(sections["Train"]["properties"])

    options = {name: section(references[model, "validation"]) for name, model in backends.items()}
    _add_options(sections["Target"], {name: o["properties"] for name, o in options.items()})
    root = sections.pop("Spec")
    used = {name: found for name, found in sections.items() if found not in options.values()}
    return {"$schema": _WithShorthands.schema_dialect, **root, "title": "tunelock", "$defs": used}


def _add_spellings(train: Schema) -> None:
    """Add the alternative spellings of `train` values, which sample values cannot discover."""
    method = train["method"]
    names = method.pop("enum")
    in_any_case = "|".join("".join(f"[{c}{c.upper()}]" for c in name) for name in names)
    method["anyOf"] = [{"enum": names}, {"pattern": f"^({in_any_case})$"}]
    del train["quantize"]["anyOf"]
    train["quantize"]["enum"] = ["4bit", "4-bit", "nf4", 4, True, False, None]
    train["args"]["type"] = ["object", "array", "null"]


def _add_options(target: Schema, options: Mapping[str, Schema]) -> None:
    """Add each backend's options. None is required, since the user's config file can give any."""
    target["properties"]["backend"] |= {"enum": sorted(options)}
    shared: Schema = {key: {} for key in target["properties"]}

    def only(fields: Schema) -> Schema:
        return {"properties": shared | fields, "additionalProperties": False}

    target["allOf"] = [
        {
            "if": {"properties": {"backend": {"const": name}}, "required": ["backend"]},
            "then": only(fields),
        }
        for name, fields in options.items()
    ]
    any_key: Schema = {key: {} for fields in options.values() for key in fields}
    target["allOf"].append({"if": {"not": {"required": ["backend"]}}, "then": only(any_key)})


class _WithShorthands(GenerateJsonSchema):
    """Adds each shorthand to the schema, by calling its validator on sample values."""

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Schema:
        long = super().function_before_schema(schema)
        if schema["function"]["type"] != "no-info":
            return long
        expand: Callable[..., Any] = schema["function"]["function"]
        kinds = [kind for kind, sample in _SAMPLES.items() if _is_read(expand, sample)]
        if not kinds:
            values = long.get("additionalProperties")
            if isinstance(values, dict) and _is_read(expand, {"KEY": True}):
                long["additionalProperties"] = {"anyOf": [values, {"type": "boolean"}]}
            return long
        if long == {"type": "string"}:
            return {"type": ["string", *kinds]}
        short: Schema = {"type": kinds}
        if "items" in long and "boolean" not in kinds:
            short["allOf"] = [long["items"]]
        if "array" in kinds:
            short["items"] = {"anyOf": [_TEXT, long]} if expand is long_form else _TEXT
        takes_one_mapping = "items" in long and _is_read(expand, {"KEY": True})
        return {"anyOf": [long, short, *([long["items"]] if takes_one_mapping else [])]}

    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        """Add the fields' docstrings. pydantic's own option would read them on every start."""
        found = super().model_schema(schema)
        for key, text in field_docstrings(schema["cls"]).items():
            if key in schema["cls"].model_fields:
                found["properties"][key]["description"] = text
        return found

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def field_docstrings(kind: type) -> dict[str, str]:
    """Return the docstring under each annotated attribute of a class and of its bases."""
    found = {}
    for each in reversed([each for each in kind.__mro__ if each not in BaseModel.__mro__]):
        # A built-in class has no source, and neither has one that was made at run time.
        with suppress(OSError, TypeError):
            (written,) = ast.parse(dedent(inspect.getsource(each))).body
            for pair in pairwise(getattr(written, "body", [])):
                match pair:
                    case ast.AnnAssign(ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                        found[key] = inspect.cleandoc(text)
    return found


def _is_read(expand: Callable[[Any], Any], sample: Any) -> bool:
    """Return whether a validator converts a value. One that refuses a text also parses texts."""
    try:
        result = expand(sample)
    except ValueError:
        return isinstance(sample, str)
    return bool(result != sample)
