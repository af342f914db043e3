"""Turns what is seen of a running job into events, each shown once."""

from tunelock.job.journal import FINISHED, STARTED
from tunelock.runs import events
from tunelock.runs.attempts import Attempt
from tunelock.runs.stored import JobResult
from tunelock.store.records import Record


class JobNotes:
    """Remembers what a command has already said about one job."""

    def __init__(self) -> None:
        self._noted: set[str] = set()
        self._detail: str | None = None

    def once(self, text: str) -> bool:
        """Show a note unless it has been shown, and return whether it was new."""
        if text in self._noted:
            return False
        self._noted.add(text)
        events.note(text)
        return True

    def platform_status(self, attempt: Attempt) -> None:
        if attempt.status is None:
            return
        self.console_link(attempt.status.facts)
        if attempt.status.detail not in (None, self._detail):
            self._detail = attempt.status.detail
            events.note(f"{attempt.job.name}: {self._detail}")

    def console_link(self, facts: Record) -> None:
        if (link := facts.get("link")) and self.once(f"Console: {link}"):
            events.emit(events.JobLinked(link))


def emit_progress(progress: JobResult, before: JobResult) -> None:
    """Emit a job's progress, with the events and warnings that are new since `before`."""
    for entry in progress.timeline[len(before.timeline) :]:
        # The steps' own lines say this much.
        if entry.event not in (STARTED, FINISHED):
            events.note(entry.event)
    for warning in progress.warnings[len(before.warnings) :]:
        events.warn(warning)
    events.emit(events.JobProgressed(progress))
