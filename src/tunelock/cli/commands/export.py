"""`tunelock export`."""

from json import dumps

from tunelock.cli.options import Switch
from tunelock.cli.output import show
from tunelock.cli.progress import showing_progress
from tunelock.pipeline import exporting
from tunelock.runs.exports import ExportFailedError, export_lines
from tunelock.runs.report import error_fields
from tunelock.spec.export import Format


def export(
    run: str,
    /,
    *,
    format: Format | None = None,
    to: str | None = None,
    quantize: str | None = None,
    llama_cpp: str | None = None,
    check: str | None = None,
    json: Switch = False,
) -> int:
    """Make a model that servers load, with no new training. Each GGUF file gets a verdict.

    Parameters
    ----------
    run
        An id, a unique prefix, or a name for its newest run.
    format
        What to make. By default merged, or gguf if one of that format's flags is given.
    to
        A folder that gets a copy. Without one, the files stay in tunelock's home.
    quantize
        For gguf: types such as Q4_K_M,Q8_0. By default Q8_0.
    llama_cpp
        For gguf: the folder of llama.cpp. By default TUNELOCK_LLAMA_CPP, or else PATH.
    check
        Evaluate this GGUF file, which was made elsewhere, and export nothing.
    json
        Print one JSON object.
    """
    with showing_progress():
        made = exporting.export(
            run, format, to, quantize=quantize or (), llama_cpp=llama_cpp, check=check
        )
    error = None if made.passed else ExportFailedError(made)
    if json:
        print(dumps(made.model_dump(mode="json") | (error_fields(error) if error else {})))
    else:
        show(export_lines(made))
    return error.exit_code if error else 0
