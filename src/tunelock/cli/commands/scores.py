"""`tunelock scores`."""

import io
import sys
from pathlib import Path
from typing import cast

from tunelock import api
from tunelock.cli.options import Switch
from tunelock.cli.output import show, show_json, showing_messages
from tunelock.reports import scored_rows
from tunelock.words import counted


def scores(
    run: str,
    /,
    *,
    suite: str | None = None,
    wrong: Switch = False,
    worse: Switch = False,
    out: Path | None = None,
    json: Switch = False,
) -> None:
    """Print a run's evaluated rows as JSON Lines, with both models' answers and scores.

    Parameters
    ----------
    run
        An id, a unique prefix, or a name for its newest run.
    suite
        Only this suite's rows. By default, those of every suite.
    wrong
        Only the rows on which this model has less than the full score. It does not apply to a loss,
        or to other scores outside 0 to 1.
    worse
        Only the rows on which the baseline scored better. It needs a baseline.
    out
        Write them to this .jsonl, .csv or .json file. It never becomes part of a run's source.
    json
        Print one JSON array of the rows, or with --out one object with the run, the file and the
        number of rows.
    """
    with showing_messages():
        rows = api.scores(run, suite=suite, wrong=wrong, worse=worse)
    if out is not None:
        count, file = rows.write(out), out.expanduser().absolute()
        if json:
            show_json({"run": rows.run, "file": str(file), "rows": count})
        else:
            show([f"Wrote {counted(count)} to {file}"])
        return
    # JSON is UTF-8 whatever the locale.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")
    if json:
        scored_rows.write_json_array(rows, sys.stdout)
    else:
        sys.stdout.writelines(f"{row.to_json()}\n" for row in rows)
