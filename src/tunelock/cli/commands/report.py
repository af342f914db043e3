"""`tunelock report`."""

import webbrowser
from pathlib import Path

from tunelock.cli.options import Switch
from tunelock.cli.output import show, show_json, show_status, showing_messages
from tunelock.errors import InputError
from tunelock.pipeline.resolve_run import resolve_run
from tunelock.reports.html.file import copy_page, current_page


def report(
    run: str,
    /,
    *,
    open: Switch = False,
    out: Path | None = None,
    markdown: Switch = False,
    json: Switch = False,
) -> None:
    """Write a run's report as one self-contained HTML file, and print its path.

    Parameters
    ----------
    run
        An id, a unique prefix, or a name for its newest run.
    open
        Open it in the browser.
    out
        Copy it to this file, or into this folder.
    markdown
        Print a summary for a pull request, in place of writing the page.
    json
        Print one JSON object.
    """
    if markdown:
        if open or out:
            raise InputError("--open and --out are for the HTML page.", "Save the summary with >.")
        _print_summary(run, json)
        return
    with showing_messages():
        found = resolve_run(run)
        file = current_page(found, rewrite=not found.report() or found.may_be_live())
    if out is not None:
        file = copy_page(file, out.absolute())
    if json:
        show_json({"run": found.id, "file": str(file)})
    else:
        show([str(file)])
    if open and not webbrowser.open(file.as_uri()):
        show_status(
            "Warning: no browser could be started here. Copy the file to where there is one."
        )


def _print_summary(run: str, as_json: bool) -> None:
    from tunelock.publishing.pull_request import render_summary

    with showing_messages():
        found = resolve_run(run)
        text = render_summary(found)
    if as_json:
        show_json({"run": found.id, "markdown": text})
    else:
        show(text.splitlines())
