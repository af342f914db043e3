"""A recipe's side of the contract with the runner: environment, progress file and exit code."""

from __future__ import annotations

import gc
import json
import logging
import math
import os
import re
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tunelock.errors import InputError, TunelockError
from tunelock.recipes import USUAL_THRESHOLD

STOPPED = 128 + signal.SIGTERM
_HEARTBEAT_SECONDS = 10
# Warnings that a user can do nothing about. Any other may matter, so it reaches the log.
_NOISE = "|".join(
    (
        "The `model_init_kwargs` will be ignored",
        "When using FSDP, prefer",
        "The tokenizer has new PAD/BOS/EOS tokens",
        r"`torch\.distributed\.\w+` is deprecated",
    )
)


class Stopped(BaseException):
    """The program was asked to stop. Not an Exception, so that no library swallows it."""


class DivergedError(TunelockError):
    """A loss or a weight is not finite."""

    code = "diverged"


class Progress:
    """Tells the runner and the log how far the work is. Silent on every rank but the first."""

    def __init__(self) -> None:
        self._is_first = os.environ.get("RANK", "0") == "0"
        self._file = optional_path("TUNELOCK_PROGRESS_FILE")
        self._phase = ""
        self._written_at = 0.0

    def phase(self, name: str) -> None:
        """Report a new phase. Repeating the current one is a sign of life, and is throttled."""
        if name != self._phase or time.monotonic() - self._written_at > _HEARTBEAT_SECONDS:
            self._phase = name
            self.write({"phase": name})

    def warn(self, sentence: str) -> None:
        self.write({"warning": sentence})
        self.say(f"Warning: {sentence}")

    def say(self, line: str) -> None:
        if self._is_first:
            print(line, flush=True)

    def write(self, record: dict[str, Any]) -> None:
        self._written_at = time.monotonic()
        if self._is_first and self._file:
            safe = {key: _json_safe(value) for key, value in record.items()}
            with self._file.open("a", encoding="utf-8") as file:
                file.write(json.dumps(safe) + "\n")


def run(
    action: Callable[[dict[str, Any], Progress], None], argv: Sequence[str] | None = None
) -> int:
    """Call `action` with the configuration named on the command line. Return the exit code."""
    if gc.get_threshold() != USUAL_THRESHOLD:
        gc.freeze()
        gc.set_threshold(*USUAL_THRESHOLD)
    progress = Progress()
    try:
        with on_sigterm(_stop_now), quiet():
            config = _read_config(sys.argv[1:] if argv is None else argv)
            progress.phase("loading")
            action(config, progress)
            progress.write({"finished": True})
    except Stopped:
        progress.say("Stopped on request.")
        return STOPPED
    except TunelockError as error:
        message = " ".join(str(error).splitlines())
        # The runner knows an error by the name of its class in `tunelock.errors`.
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "tunelock.errors")
        print(f"tunelock.errors.{kind.__name__}: {message}", file=sys.stderr, flush=True)
        return error.exit_code
    return 0


@contextmanager
def on_sigterm(action: Callable[[], None]) -> Iterator[None]:
    previous = signal.signal(signal.SIGTERM, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def optional_path(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).absolute() if value else None


def required_path(variable: str) -> Path:
    path = optional_path(variable)
    if path is None:
        raise InputError(f"{variable} is not set.", "Set it to a folder, or use 'tunelock run'.")
    return path


def read_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each row of a JSON Lines file with its line number."""
    if not path.is_file():
        raise InputError(
            f"{path} does not exist.", "Point TUNELOCK_DATA_DIR at a folder that has it."
        )
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                try:
                    yield number, json.loads(line)
                except ValueError as error:
                    raise InputError(f"{path.name}, row {number}: not JSON ({error}).") from None


def _read_config(argv: Sequence[str]) -> dict[str, Any]:
    if len(argv) != 1:
        raise InputError("A recipe takes one argument: the path of its CONFIG.json.")
    try:
        config = json.loads(Path(argv[0]).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{argv[0]} cannot be read as JSON: {error}") from None
    return {key: value for key, value in config.items() if value is not None}


def _stop_now() -> None:
    raise Stopped


@contextmanager
def quiet() -> Iterator[None]:
    """Hide the libraries' warnings that are known to be noise, and the other ranks' copies."""
    hidden = _NOISE if os.environ.get("RANK", "0") == "0" else ""
    make_record = logging.getLogRecordFactory()

    # A filter would have to be put on each library's own loggers or handlers.
    def demoted(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if record.levelno == logging.WARNING and re.search(hidden, str(record.msg)):
            record.levelno = -1
        return record

    logging.setLogRecordFactory(demoted)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=f"(?s).*({hidden})")
            yield
    finally:
        logging.setLogRecordFactory(make_record)


def _json_safe(value: Any) -> Any:
    """Return NaN and infinity as text, since JSON has neither."""
    if isinstance(value, float) and not math.isfinite(value):
        return "nan" if math.isnan(value) else "inf"
    return value
