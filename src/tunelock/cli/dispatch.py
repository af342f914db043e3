"""Parses the arguments, calls a command and prints its error. Only that command is imported."""

import json
import sys
from itertools import takewhile

from cyclopts import App, CycloptsError, MissingArgumentError

from tunelock import __version__
from tunelock.cli.commands import COMMANDS, PURPOSE
from tunelock.errors import InputError, TunelockError

app = App(
    name="tunelock",
    help=PURPOSE,
    version=__version__,
    result_action="return_value",
)
for position, name in enumerate(COMMANDS):
    app.command(f"tunelock.cli.commands.{name}:{name}", name=name, sort_key=position)


def dispatch(arguments: list[str]) -> int:
    """Run a command, and return its exit code."""
    try:
        code = app(arguments, print_error=False, exit_on_error=False) or 0
        sys.stdout.flush()
    except CycloptsError as error:
        command = f" {arguments[0]}" if arguments[0] in COMMANDS else ""
        problem = str(error).strip()
        if isinstance(error, MissingArgumentError) and error.argument and not error.tokens_so_far:
            problem = f"{error.argument.name} is missing."
        code = _fail(InputError(problem, f"See `tunelock{command} --help`."), arguments)
    except TunelockError as error:
        code = _fail(error, arguments)
    except OSError as error:
        code = _fail(
            TunelockError(f"{error}.", "Check free space and permissions there."), arguments
        )
    except KeyboardInterrupt:
        code = 130
    return int(code)


def _fail(error: TunelockError, arguments: list[str]) -> int:
    from tunelock.cli.output import show_status

    show_status(f"Error: {error}")
    if "--json" not in takewhile(lambda argument: argument != "--", arguments):
        return error.exit_code
    from tunelock.runs.report import RunReport, error_fields, status_of

    if arguments[0] in ("run", "eval"):
        print(RunReport(status=status_of(error), **error_fields(error)).model_dump_json())
    else:
        print(json.dumps(error_fields(error)))
    return error.exit_code
