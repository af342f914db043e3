"""Shows a run's progress and report: a live bar on a terminal, and plain lines in a pipe."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tunelock.cli.output import message_text, show, show_status, terminal_safe
from tunelock.runs import events
from tunelock.runs.formatting import position
from tunelock.runs.report import Interrupted, RunReport, failure_lines, result_lines
from tunelock.runs.stored import JobResult

_PLAIN_SECONDS = 10
_SYMBOLS = {"skipped": ("-", "dim"), "failed": ("✗", "red"), "cached": ("✓", "cyan")}


def run_and_report(command: Callable[[], RunReport], json: bool) -> int:
    """Call `command` with progress shown, print its report, and return the exit code."""
    try:
        with showing_progress():
            report = command()
    except Interrupted as interruption:
        report = interruption.report
    except KeyboardInterrupt:
        report = RunReport(status="interrupted", code="interrupted", error="Interrupted.")
    for line in failure_lines(report):
        show_status(line)
    if json:
        print(report.model_dump_json())
    else:
        show(result_lines(report))
    return report.exit_code


@contextmanager
def showing_progress() -> Iterator[None]:
    display = _TerminalDisplay() if sys.stderr.isatty() else _PlainDisplay()
    try:
        with events.listening(events.without_repeated_warnings(display.on_event)):
            yield
    finally:
        display.close()


class _PlainDisplay:
    def __init__(self) -> None:
        self._step = "job"
        self._phase: str | None = None
        self._seen: tuple[str | None, int | None] = (None, None)
        self._due = 0.0

    def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.StepChanged):
            self._step = event.step
            self.step_changed(event)
        elif isinstance(event, events.Message):
            self.message(event)
        elif (
            isinstance(event, events.JobProgressed | events.CallsProgressed)
            and event.progress.phase
        ):
            self.progressed(event.progress)

    def step_changed(self, event: events.StepChanged) -> None:
        if event.state != "started":
            show_status(_step_line(event))

    def message(self, message: events.Message) -> None:
        show_status(message_text(message))

    def progressed(self, progress: JobResult) -> None:
        is_due = progress.phase != self._phase or time.monotonic() >= self._due
        seen = progress.phase, progress.step
        if is_due and seen != self._seen and seen[1] is not None and progress.status is None:
            self._phase, self._due = progress.phase, time.monotonic() + _PLAIN_SECONDS
            self._seen = seen
            show_status(f"{self._step:<9} {progress.phase:<10} {position(progress)}")

    def close(self) -> None:
        pass


class _TerminalDisplay(_PlainDisplay):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

        super().__init__()
        self._bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TextColumn("{task.fields[position]}", markup=False),
            console=Console(stderr=True, highlight=False, markup=False, emoji=False),
            transient=True,
            redirect_stdout=False,
            # The job needs the processor more than the bar does.
            refresh_per_second=4,
        )
        self._begin("starting")
        self._bar.start()

    def step_changed(self, event: events.StepChanged) -> None:
        if event.state == "started":
            self._begin(event.step)
            return
        symbol, style = _SYMBOLS.get(event.state, ("✓", "green"))
        line = self._bar.console.render_str(f"{symbol} {terminal_safe(_step_line(event))}")
        line.stylize(style, 0, None if event.state == "skipped" else 1)
        self._bar.console.print(line, soft_wrap=True)

    def message(self, message: events.Message) -> None:
        style = "yellow" if message.is_warning else "dim"
        self._bar.console.print(terminal_safe(message_text(message)), style=style, soft_wrap=True)

    def progressed(self, progress: JobResult) -> None:
        self._bar.update(
            self._bar.task_ids[0],
            description=terminal_safe(f"{self._step:<9} {progress.phase}"),
            # A full bar would stop the spinner while the job is still saving.
            total=progress.total and progress.total * 1.001,
            completed=progress.step or 0,
            position=position(progress),
        )

    def close(self) -> None:
        self._bar.stop()

    def _begin(self, step: str) -> None:
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
        self._bar.add_task(f"{step:<9}", total=None, position="")


def _step_line(event: events.StepChanged) -> str:
    return f"{event.step:<9} {event.state:<10} {event.detail}".rstrip()
