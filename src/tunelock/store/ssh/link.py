"""Calls tunelock's own functions on a node, over one standing SSH connection.

Each call carries the source text of the modules that the node has not been sent yet.
"""

from __future__ import annotations

import atexit
import json
import os
import re
import threading
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, Callable, Iterable

from tunelock import errors
from tunelock.errors import TunelockError
from tunelock.store.ssh.agent import GREETING, receive, send
from tunelock.store.ssh.client import BrokenConnection, Client

_LOGIN_SECONDS = 90
# ssh notices a dead network by itself. This is for a node that hangs, as on a stale mount.
_ANSWER_SECONDS = 900

_links: dict[tuple[int, str], Link] = {}

_IMPORT = re.compile(r"^from (tunelock[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def link_to(host: str) -> Link:
    """Return this process's link to a host, which its store and its backend share."""
    return _links.setdefault((os.getpid(), host), Link(host))


@atexit.register
def close_links() -> None:
    for (pid, _), link in list(_links.items()):
        if pid == os.getpid():
            link.close()


def _error_class(code: str) -> type[TunelockError]:
    known = (kind for kind in vars(errors).values() if getattr(kind, "code", None) == code)
    return next(known, TunelockError)


class Link:
    """A connection to a node's agent. It opens on first use, and again after it breaks.

    Threads take turns.
    """

    def __init__(self, host: str) -> None:
        self.host = host
        self.spare_python = ""
        """The Python that runs the agent if the node's PATH has no usable one."""
        self._lock = threading.Lock()
        self._client: Client | None = None
        self._sent: set[str] = set()

    def call(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        body: Callable[[], Iterable[bytes]] | None = None,
        take: Callable[[Any, Iterable[bytes]], Any] = lambda value, _: value,
    ) -> Any:
        """Run a function on the node, with JSON arguments and then the chunks of `body`.

        The function must be safe to repeat. `take` reads the bytes of a `Streamed` answer.
        """
        call = {"module": function.__module__, "function": function.__name__}
        request = {**call, "arguments": arguments, "has_body": body is not None}
        with self._lock:
            while True:
                was_open = self._client is not None
                client = self._client = self._client or Client(self.host, _LOGIN_SECONDS)
                try:
                    if not was_open:
                        self._start_agent(client)
                    answer = self._exchange(client, request, body() if body else (), take)
                    break
                except BrokenConnection as broken:
                    self._client = None
                    error = client.failure(broken)
                    # An old connection may have died long ago, as when a laptop slept.
                    if not was_open:
                        raise error from None
                except BaseException:
                    # Half a message may be on its way.
                    self.close()
                    raise
        if "error" in answer:
            kind = _error_class(answer["error"])
            raise kind(f"On {self.host}: {answer['message']}", answer["hint"])
        return answer["value"]

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _start_agent(self, client: Client) -> None:
        self._sent = {send.__module__}
        client.write(f"{self.spare_python}\n{json.dumps(source_of(send.__module__))}\n".encode())
        client.skip_past(GREETING)
        client.silence_seconds = _ANSWER_SECONDS

    def _exchange(
        self,
        client: Client,
        request: dict[str, Any],
        body: Iterable[bytes],
        take: Callable[[Any, Iterable[bytes]], Any],
    ) -> Any:
        unsent = needed_by(request["module"]) - self._sent
        send(client.write, {**request, "sources": {name: source_of(name) for name in unsent}}, body)
        self._sent |= unsent
        answer, chunks = receive(client.read)
        if "value" in answer:
            answer["value"] = take(answer["value"], chunks)
        for _ in chunks:
            pass
        return answer


@lru_cache(maxsize=None)
def source_of(module: str) -> str:
    spec: Any = find_spec(module)
    return str(spec.loader.get_source(module))


@lru_cache(maxsize=None)
def needed_by(module: str) -> frozenset[str]:
    """Return a module, its packages, and all of tunelock that loading them imports."""
    found: set[str] = set()
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if not name or name in found:
            continue
        found.add(name)
        waiting.append(name.rpartition(".")[0])
        for parent, names in _IMPORT.findall(source_of(name)):
            members = (f"{parent}.{member}" for member in re.findall(r"\w+", names))
            waiting += [parent, *filter(_is_module, members)]
    return frozenset(found)


def _is_module(name: str) -> bool:
    try:
        return find_spec(name) is not None
    except (ModuleNotFoundError, AttributeError):
        return False
