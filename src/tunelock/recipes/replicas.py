"""Runs one generator in several processes, each of which sees GPUs of its own."""

from __future__ import annotations

import gc
import multiprocessing
import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar
from unittest import mock

from tunelock.errors import TunelockError
from tunelock.recipes import USUAL_THRESHOLD, program

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_END = "end"
_EXIT_SECONDS = 60

T = TypeVar("T")


def in_processes(
    work: Callable[..., Iterator[T]], calls: Sequence[tuple[Any, ...]], gpus: int
) -> Generator[T, None, None]:
    """Call `work` with each tuple of arguments and `gpus` GPUs, and yield what the calls yield.

    If one process fails, the others are stopped, and this one fails in the same way.
    """
    # CUDA does not survive a fork.
    context = multiprocessing.get_context("spawn")
    given = os.environ.get(_VISIBLE)
    names = given.split(",") if given else list(map(str, range(gpus * len(calls))))
    processes: dict[Any, Any] = {}
    try:
        for rank in range(len(calls)):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs,))
            own = {_VISIBLE: ",".join(names[rank * gpus : (rank + 1) * gpus])}
            # Set from here, since the new process imports torch before it runs any code of ours.
            with mock.patch.dict(os.environ, own):
                process.start()
            theirs.close()
            processes[ours] = process
        # Sent only now, since each send waits for its process to finish importing.
        for pipe, arguments in zip(processes, calls, strict=True):
            pipe.send((work, arguments))
        running = list(processes)
        while running:
            for pipe in wait(running):
                if (item := _receive(pipe, processes[pipe])) == _END:
                    running.remove(pipe)
                    processes[pipe].join(_EXIT_SECONDS)
                else:
                    yield item
    finally:
        for process in processes.values():
            process.terminate()
        for process in processes.values():
            process.join()


def _receive(pipe: Any, process: Any) -> Any:
    try:
        item = pipe.recv()
    except (EOFError, ConnectionError):
        # Its traceback is in the log already, and the runner reads a signal from the exit code.
        process.join()
        sys.exit(128 - process.exitcode if process.exitcode < 0 else process.exitcode or 1)
    if isinstance(item, TunelockError):
        raise item
    return item


def _serve(pipe: Connection) -> None:
    # An exit, and not death by the signal, so that vLLM stops the processes that it started.
    with program.on_sigterm(lambda: sys.exit(program.STOPPED)), program.quiet():
        work, arguments = pipe.recv()
        gc.freeze()
        gc.set_threshold(*USUAL_THRESHOLD)
        try:
            for item in work(*arguments):
                pipe.send(item)
            pipe.send(_END)
        except TunelockError as error:
            pipe.send(error)
