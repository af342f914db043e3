"""`tunelock completion`."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, Literal, cast, get_args

from cyclopts import App

from tunelock.cli.commands import COMMANDS
from tunelock.cli.dispatch import app
from tunelock.cli.options import Switch
from tunelock.cli.output import show_json
from tunelock.errors import InputError

Shell = Literal["bash", "zsh", "fish"]

# These are text to their commands, since they may also be a run or a URI.
_OFTEN_FILES = {"spec", "specs", "subject", "file", "eval", "data", "model", "log", "to"}
# cyclopts only defines its function. With this, the script can be sourced or lie on `fpath`.
_ZSH_ENDING = """\
compdef _cyclopts_tunelock tunelock
if (( $+compstate )); then _cyclopts_tunelock "$@"; fi"""


def completion(shell: Shell | None = None, /, *, json: Switch = False) -> None:
    """Print a script that completes commands, flags and files.

    Parameters
    ----------
    shell
        The shell to write it for. By default, the one that SHELL names.
    json
        Print one JSON object.
    """
    name = shell or Path(os.environ.get("SHELL", "")).name
    if name not in get_args(Shell):
        raise InputError(
            f"SHELL names {name!r}, which has no completion.", "Add bash, zsh or fish."
        )
    script = _with_files().generate_completion(shell=cast(Shell, name))
    if name == "zsh":
        script += _ZSH_ENDING
    if json:
        show_json({"shell": name, "script": script})
    else:
        print(script)


def _with_files() -> App:
    """Return a copy of the app that types `_OFTEN_FILES` as paths, so that files complete."""
    copy = App(name=app.name, help=app.help, version=app.version)
    for name, summary in COMMANDS.items():
        if command := app[name].default_command:
            copy.command(_retyped(command), name=name, help=summary)
    return copy


def _retyped(command: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(command)
    def copy() -> None: ...

    signature = inspect.signature(command)
    parameters = [
        parameter.replace(annotation=Path) if name in _OFTEN_FILES else parameter
        for name, parameter in signature.parameters.items()
    ]
    copy.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    copy.__dict__["__signature__"] = signature.replace(parameters=parameters)
    return copy
