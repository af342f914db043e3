"""Runs a preparing step in a thread, beside the others.

The command reads as if the steps ran in order: a step's events and its error reach the main thread
only when that asks for the step's result.
"""

import ctypes
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache, partial
from queue import SimpleQueue
from threading import Thread
from typing import TypeVar

from tunelock.pipeline.results import CheckedTarget
from tunelock.runs import events

Result = TypeVar("Result")

_GRACE_SECONDS = 0.5


@contextmanager
def branch(
    step: Callable[[CheckedTarget], Result], target: CheckedTarget
) -> Iterator[Callable[[], Result]]:
    """Start a step, and yield the function that waits for its result.

    A step that is still running when the block ends is interrupted. Prefect's `submit` cannot do
    that, so Ctrl-C would wait for the step.
    """
    if not target.allows_branches:
        yield cache(partial(step, target))
        return
    outcome: Future[Result] = Future()
    held: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def run() -> None:
        try:
            with events.holding(held.put):
                outcome.set_result(step(target))
        except BaseException as error:
            outcome.set_exception(error)
        finally:
            held.put(None)

    @cache
    def result() -> Result:
        while emit := held.get():
            emit()
        return outcome.result()

    # A daemon, so that a step which is blocked in a system call does not keep the process alive.
    thread = Thread(target=copy_context().run, args=[run], daemon=True)
    thread.start()
    try:
        yield result
    finally:
        _stop(thread)


def _stop(thread: Thread) -> None:
    """Give a thread a moment to end, and then raise in it what Ctrl-C raises in the main thread."""
    thread.join(_GRACE_SECONDS)
    if thread.is_alive() and thread.ident:
        interrupt = ctypes.py_object(KeyboardInterrupt)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), interrupt)
        thread.join(_GRACE_SECONDS)
