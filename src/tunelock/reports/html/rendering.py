"""Renders a run's HTML report, with every value escaped."""

import base64
import hashlib
import json
import re
import time
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from tunelock import __version__
from tunelock.reports.html.content import content
from tunelock.reports.scored_rows import turn_number
from tunelock.runs.run import Run
from tunelock.words import counted, duration, format_bytes

_HERE = Path(__file__).parent
_LONGEST_TEXT = 1500
_HIDDEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    "\ud800-\udfff\ufff9-\ufffb\U000e0000-\U000e007f]"
)
"""Controls, the marks that reorder text, and others that a browser would hide."""


def render(run: Run) -> str:
    style = (_HERE / "report.css").read_text(encoding="utf-8")
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    values = {"style": Markup(style), "style_hash": style_hash, "version": __version__}
    return f"{_environment().get_template('report.html').render(**content(run), **values)}\n"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_HERE),
        # Compiling the templates takes longer than rendering them.
        bytecode_cache=FileSystemBytecodeCache(pattern=f"tunelock-{__version__}-%s"),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "counted": counted,
        "duration": duration,
        "bytes": format_bytes,
        "clock": _clock,
        "value": _value,
        "figure": _figure,
        "calls": _calls,
        "turn_number": turn_number,
    }
    return environment


def _visible(value: Any) -> Any:
    """Shorten a long text to its start and end, and escape what a browser would hide.

    Every value that a template prints passes through here.
    """
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    if (extra := len(value) - _LONGEST_TEXT) > 100:
        half = _LONGEST_TEXT // 2
        value = f"{value[:half]}\n[… {extra:,} characters left out …]\n{value[-half:]}"
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], value)


def _value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _calls(calls: list[Any]) -> str:
    """Format tool calls, one on a line, as a message or an answer holds them."""
    functions = (call.get("function", call) for call in calls)
    return "\n".join(f"{each['name']}({_value(each.get('arguments', {}))})" for each in functions)


def _figure(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else _value(value)


def _clock(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(moment))
