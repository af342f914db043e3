"""Tiny models that have a real family's chat template, with its markers as special tokens."""

import re
from importlib.util import find_spec
from pathlib import Path

from tests.support.models import build_tiny_model

TEMPLATES = Path(find_spec("trl").origin).with_name("chat_templates")
_MARKER = re.compile(
    r'<\|[\w"]+\|?>|<\w+\|>|<\uff5c[\w\u2581]+\uff5c>|</?(?:think|tool_call|assistant)>'
    r"|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]"
)


def build_family_model(folder, family, *, preamble="", build=build_tiny_model) -> Path:
    """Write a model with the template that TRL ships as `family`, after a Jinja preamble."""
    template = (TEMPLATES / f"{family}.jinja").read_text(encoding="utf-8")
    markers = sorted(set(_MARKER.findall(template)))
    return build(folder, template=preamble + template, special_tokens=markers)
