"""Records a running job's log, training curve, timeline and warnings, with secrets masked."""

from __future__ import annotations

import json
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any, Mapping

from tunelock.job.description import Job
from tunelock.job.masking import Masker
from tunelock.store import Store
from tunelock.store.streams import StreamWriter

STARTED = "Started."
FINISHED = "Finished."
"""The two events in the timeline of a job that went well."""
FULL_LOG_BYTES = 64 << 20
"""The cap up to which all output is logged. Samples follow, until the log is twice as large."""

_SAMPLE_SECONDS = 60
_SAMPLE_BYTES = 8 << 10
_HELD_BYTES = 256 << 10
_TAIL_LINES = 3000
_MOST_WARNINGS = 50
_LAST_LINES = 20
_LAST_LINES_WIDTH = 300


class Journal:
    """Prints a job's log, and keeps its records in memory until `flush` has stored them.

    Writing never fails, because a full disk must not take the supervisor down too.
    """

    def __init__(
        self, store: Store, job: Job, writer: str, log: StreamWriter | None = None
    ) -> None:
        """`log` is given where a training and its follow-up write one log."""
        self.masker = Masker(job.secrets)
        self.timeline: list[dict[str, Any]] = []
        self.warnings: list[str] = []
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._last_lines: deque[str] = deque(maxlen=_LAST_LINES)
        self._line_count = 0
        self._lock = threading.RLock()
        self._flushing = threading.Lock()
        self._store = store
        self._log_stream = log or StreamWriter(job.paths.stream("log"), writer)
        self._history = StreamWriter(job.paths.stream("history"), writer)
        self._log_bytes = 0
        self._held: deque[str] = deque()
        """Past the cap, the newest output that is not logged yet."""
        self._held_size = 0
        self._left_out = 0
        self._sample_due = 0.0

    def output(self, lines: list[str]) -> None:
        """Log lines of a program's output."""
        masked = self.masker.text("\n".join(lines))
        with self._lock:
            lines = masked.split("\n")
            self._tail.extend(lines)
            self._last_lines.extend(line[:_LAST_LINES_WIDTH] for line in lines[-_LAST_LINES:])
            self._line_count += len(lines)
            if self._log_bytes < FULL_LOG_BYTES:
                self._log(masked)
            else:
                self._hold(lines)

    def event(self, text: str) -> None:
        """Log what the runner did, and add it to the timeline."""
        text = self.masker.text(text)
        with self._lock:
            self.timeline.append({"at": time.time(), "event": text})
            self._log_held()
            self._log(f"[tunelock] {text}")

    def warn(self, text: str) -> None:
        """Log something that the user must see, once."""
        text = self.masker.text(text)
        with self._lock:
            if text not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
                self.warnings.append(text)
                self._log(f"[tunelock] warning: {text}")

    def point(self, values: dict[str, Any]) -> None:
        """Add a point to the training curve."""
        with self._lock:
            self._history.append(f"{json.dumps(self.masker.value(values))}\n".encode())

    def state(self) -> dict[str, Any]:
        """Return the timeline, the warnings, the number of output lines and the last few lines."""
        with self._lock:
            output = {"lines": self._line_count, "last_lines": list(self._last_lines)}
            return {"timeline": self.timeline.copy(), "warnings": self.warnings.copy(), **output}

    def take_tail(self) -> str:
        """Return the last of the output since the previous call."""
        with self._lock:
            tail = "\n".join(self._tail)
            self._tail.clear()
        return tail

    def flush(self, also: Mapping[str, bytes] | None = None) -> None:
        """Store what is new together with the objects in `also`. It may be repeated after an error.

        That takes one batch of writes, unless many megabytes are waiting.
        """
        with self._lock:
            if time.monotonic() >= self._sample_due and self._log_bytes < 2 * FULL_LOG_BYTES:
                self._sample_due = time.monotonic() + _SAMPLE_SECONDS
                self._log_held(_SAMPLE_BYTES)
        with self._flushing:
            while self._write_batch(also or {}):
                also = None

    def close(self) -> None:
        """Store all that is left, with the last of any output that the cap has held back."""
        with self._lock:
            self._log_held()
        self.flush()

    def _write_batch(self, also: Mapping[str, bytes]) -> bool:
        """Write the next chunks of both streams, and tell whether more are waiting."""
        with self._lock:
            log, history = self._log_stream.unstored(), self._history.unstored()
            has_backlog = self._log_stream.has_backlog or self._history.has_backlog
        if objects := {**log, **history, **also}:
            self._store.write_many(objects)
        with self._lock:
            self._log_stream.mark_stored(log)
            self._history.mark_stored(history)
        return has_backlog

    def _hold(self, lines: list[str]) -> None:
        if not self._held:
            self.warn(
                f"The log has reached {FULL_LOG_BYTES >> 20} MiB, so only a sample of the later "
                "output is kept, and the end of each launch. Have the program print less."
            )
        self._held.extend(lines)
        self._held_size += sum(map(len, lines)) + len(lines)
        self._drop_held(_HELD_BYTES)

    def _drop_held(self, most: int) -> None:
        while self._held_size > most and len(self._held) > 1:
            self._held_size -= len(self._held.popleft()) + 1
            self._left_out += 1

    def _log_held(self, most: int = _HELD_BYTES) -> None:
        """Log the newest of the lines that were held back, and how many others there were."""
        self._drop_held(most)
        if self._left_out:
            self._log(f"[tunelock] {self._left_out:,} of the program's lines are left out here.")
        if self._held:
            self._log("\n".join(self._held))
        self._held.clear()
        self._held_size = self._left_out = 0

    def _log(self, text: str) -> None:
        data = f"{text}\n".encode(errors="replace")
        self._log_stream.append(data)
        self._log_bytes += len(data)
        with suppress(OSError):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
