"""`tunelock why`."""

import sys
from collections import deque
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tunelock.cli.options import Switch
from tunelock.cli.output import show, show_json, showing_messages
from tunelock.data.formats.decoding import READ_ERRORS, open_unpacked
from tunelock.errors import InputError
from tunelock.evaluation.formatting import verdict_lines
from tunelock.evaluation.verdict import Verdict
from tunelock.job.diagnosis import diagnose
from tunelock.job.masking import Masker
from tunelock.pipeline.resolve_run import resolve_run
from tunelock.reports.summary import detail
from tunelock.runs import formatting
from tunelock.runs.run import ways_to_continue
from tunelock.store.records import Record

_PIECE_BYTES = 1 << 20
_TAIL_PIECES = 8
_NO_FAILURE: Record = {"cause": None, "retry": None, "evidence": [], "advice": None}


def why(
    run: str | None = None,
    /,
    *,
    log: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    exit_code: int | None = None,
    reason: str | None = None,
    json: Switch = False,
) -> None:
    """Say why a run, or the job behind any log, has failed: the cause, evidence and advice.

    For a run that missed its gate, it shows the verdict.

    Parameters
    ----------
    run
        An id, a unique prefix, or a name for its newest run.
    log
        In place of a run: a log file, or - for standard input. Its last 8 MB are read.
    exit_code
        With --log: how the job exited.
    reason
        With --log: what the platform said about the ending.
    json
        Print one JSON object with cause, retry, evidence and advice.
    """
    if (run is None) == (log is None) or (run and (exit_code, reason) != (None, None)):
        raise InputError("Give either a run, or --log FILE with its --exit-code and --reason.")
    if log is None:
        _explain_run(str(run), json)
        return
    found = asdict(diagnose(Masker([]).text(_read_log(log)), exit_code, reason))
    if json:
        show_json(found)
    else:
        show(formatting.diagnosis_lines(found))


def _explain_run(reference: str, json: bool) -> None:
    with showing_messages():
        run = resolve_run(reference)
        found = detail(run)
    status = found["status"]
    timeline = found["evaluation_timeline"] if status == "evaluation_failed" else found["timeline"]
    diagnosis = timeline[-1]["diagnosis"] if timeline else None
    if json:
        about = {"run": run.id, "status": status, "timeline": timeline}
        show_json({**(diagnosis or _NO_FAILURE), **about})
        return
    show(formatting.timeline_lines(timeline))
    if diagnosis:
        show(formatting.diagnosis_lines(diagnosis, run.id))
        show(() if status == "evaluation_failed" else ways_to_continue(run))
        show([f"The whole log: tunelock logs {run.id}"])
        return
    verdict = Verdict.model_validate(found["evaluation"]) if status == "gate_failed" else None
    show([f"{formatting.status_line(run.id, status, verdict)}; no job has failed"])
    if verdict:
        show(verdict_lines(verdict))
        show([f"Its answers, won and lost: tunelock report {run.id} --open"])


def _read_log(name: str) -> str:
    if name == "-":
        return _tail(sys.stdin.buffer.read)
    try:
        with open_unpacked(Path(name).expanduser(), name) as file:
            return _tail(file.read)
    except READ_ERRORS as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"--log: cannot read {name}: {reason}.", "Check the path, and that the file is whole."
        ) from None


def _tail(read: Callable[[int], bytes]) -> str:
    pieces = deque(iter(lambda: read(_PIECE_BYTES), b""), maxlen=_TAIL_PIECES)
    # A crash leaves stray bytes and NULs in a log, and they must not hide its cause.
    text = b"".join(pieces).decode("utf-8-sig", errors="replace").replace("\0", "")
    # A log that was copied from a web console has no-break spaces.
    return text.replace("\xa0", " ")
