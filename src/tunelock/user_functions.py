"""Imports a user's `file.py:function`, in a process that was started for it."""

import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from tunelock.errors import InputError


def load_function(name: str) -> Callable[..., Any]:
    """Return the function. An error's message reads on from the function's name."""
    path, _, attribute = name.rpartition(":")
    file = Path(path)
    is_packaged = (file.parent / "__init__.py").is_file() and file.parent.name
    sys.path[:0] = [str(Path.cwd())] if is_packaged else [str(file.parent.resolve()), "."]
    # A file named like a module that is already loaded, such as `json.py`, must still be found.
    sys.modules.pop(file.stem, None)
    try:
        module = import_module(".".join(file.with_suffix("").parts) if is_packaged else file.stem)
    except Exception as error:
        hint = "It runs on this machine: install it here." * isinstance(error, ImportError)
        raise InputError(f"{describe_error(error)} as it was imported.", hint) from None
    function: Callable[..., Any] | None = getattr(module, attribute, None)
    if function is None or not callable(function):
        raise InputError(f"is no function of {path}.", "Check the name after the colon.")
    return function


def describe_error(error: Exception) -> str:
    """Name an exception, and the last line of the user's own files that it passed."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename[0] != "<"]
    own = [f for f in frames if Path(f.filename).resolve().is_relative_to(Path.cwd())]
    place = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
    return f"raised {type(error).__name__}: {error}{place}"
