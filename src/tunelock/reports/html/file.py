"""Writes a run's HTML report to the home, unless the file there is up to date."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from tunelock import __version__
from tunelock.hashing import digest_value
from tunelock.home import home_folder
from tunelock.reports.output_files import writing_output
from tunelock.reports.smoke_history import History, night_of
from tunelock.reports.stages import stage_reports
from tunelock.runs import events
from tunelock.runs.run import Run, page_file
from tunelock.runs.stages import stored_stages

_PAGE_FORMAT = 3
"""Raise it to have the pages that are on disk written again."""


def write_page(run: Run) -> Path | None:
    """Return the up-to-date HTML report, or warn and return None if it cannot be written."""
    try:
        return current_page(run)
    except Exception as error:
        # A page that cannot be made is no reason to fail a run. `tunelock report` does fail.
        events.warn(f"The report could not be written: {error}")
        return None


def current_page(run: Run, *, rewrite: bool = False) -> Path:
    """Return the HTML report, after writing it if it is outdated or `rewrite` is set."""
    file, ending = page_file(run.id), f"<!-- {_stamp(run)} -->\n".encode()
    with suppress(OSError), file.open("rb") as page:
        page.seek(-len(ending), os.SEEK_END)
        if page.read() == ending and not rewrite:
            return file
    # Slow to import, and an unchanged re-run does not get this far.
    from tunelock.reports.html.rendering import render

    draft = home_folder("reports") / f".{os.urandom(8).hex()}.partial"
    try:
        draft.write_bytes(render(run).encode() + ending)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    return file


def copy_page(page: Path, out: Path) -> Path:
    """Copy an HTML report to a file or into a folder, and return the copy."""
    target = out / page.name if out.is_dir() else out
    with writing_output(target), suppress(shutil.SameFileError):
        shutil.copyfile(page, target)
    return target


def _stamp(run: Run) -> str:
    """Hash the few records of which at least one changes whenever the page would."""
    last = run.training.paths(run.training.count())
    records = [run.paths.report, run.paths.request, last.result, last.ending, last.platform]
    if night := night_of(run):
        records += [History(run.store, run.name).path(night), run.paths.other_nights]
    contents = [(run.store.read(path) or b"").decode(errors="replace") for path in records]
    contents += [stage.model_dump_json() for stage in stage_reports(run, stored_stages(run))]
    evaluations = run.store.children(run.paths.evaluations)
    return digest_value(
        [__version__, _PAGE_FORMAT, run.store.url, last.number, evaluations, contents]
    )
