"""Progress events and their listeners. Results are return values, never events."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Literal

from tunelock.runs.report import StepName, StepState
from tunelock.runs.stored import JobResult


@dataclass(frozen=True)
class StepChanged:
    step: StepName
    state: StepState | Literal["started"]
    detail: str = ""


@dataclass(frozen=True)
class Message:
    text: str
    is_warning: bool = False
    is_unchecked: bool = False
    """Whether it warns that something could not be checked, not that something is wrong."""


@dataclass(frozen=True)
class JobProgressed:
    progress: JobResult


@dataclass(frozen=True)
class CallsProgressed:
    """How many of a batch of calls to an endpoint are done, in the form of a job's progress."""

    progress: JobResult


@dataclass(frozen=True)
class JobPolled:
    """A job has not ended yet. A listener may raise to end the wait for it."""

    work: str
    """The prefix of the training or the evaluation that the job is an attempt at."""


@dataclass(frozen=True)
class JobLinked:
    url: str
    """The job's page in its platform's console."""


@dataclass(frozen=True)
class Registered:
    run: str


Event = StepChanged | Message | JobProgressed | CallsProgressed | JobPolled | JobLinked | Registered
Listener = Callable[[Event], None]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


@contextmanager
def listening(listener: Listener, *, alone: bool = False) -> Iterator[None]:
    """Send events to `listener` inside the block. With `alone`, other listeners get none."""
    token = _listeners.set((listener,) if alone else (*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


@contextmanager
def holding(keep: Callable[[Callable[[], None]], None]) -> Iterator[None]:
    """Hold back the block's events. For each, `keep` gets a function that emits it later."""
    listeners = _listeners.get()

    def hold(event: Event) -> None:
        # With its context, an event is still logged under the task that it came from.
        origin = copy_context()
        origin.run(_listeners.set, listeners)
        keep(partial(origin.run, emit, event))

    with listening(hold, alone=True):
        yield


def without_repeated_warnings(listener: Listener) -> Listener:
    """Return a listener that passes each warning on only once."""
    seen: set[str] = set()

    def listen(event: Event) -> None:
        if isinstance(event, Message) and event.is_warning:
            if event.text in seen:
                return
            seen.add(event.text)
        listener(event)

    return listen


def emit(event: Event) -> None:
    for listener in _listeners.get():
        listener(event)


def started(step: StepName) -> None:
    emit(StepChanged(step, "started"))


def note(text: str) -> None:
    emit(Message(text))


def warn(text: str, *, is_unchecked: bool = False) -> None:
    emit(Message(text, is_warning=True, is_unchecked=is_unchecked))
