"""Connects Prefect to a server for the length of a `with` block."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings, temporary_settings

from tunelock.errors import TransientError
from tunelock.orchestrator.environment import bypass_proxy
from tunelock.orchestrator.home_server import HomeServer

_FLUSH_SECONDS = 30


@dataclass(frozen=True)
class Server:
    """The Prefect server that is in use."""

    api_url: str
    """The address of its API."""
    ui_url: str
    """The address of its UI."""
    auth_file: Path | None = None
    """For tunelock's own server: the file that holds its `user:password`."""


@contextmanager
def server() -> Iterator[Server]:
    """Use the configured Prefect server inside a `with` block, or else start tunelock's own.

    Call your own flows inside it.
    """
    settings = get_current_settings()
    if settings.api.url:
        bypass_proxy(settings.api.url)
        yield Server(settings.api.url, settings.ui_url or settings.api.url)
        return
    own = HomeServer()
    with own.leased():
        bypass_proxy(own.url)
        found = Server(f"{own.url}/api", own.url, own.auth_file)
        with temporary_settings(
            {"api.url": found.api_url, "api.auth_string": own.auth, "ui_url": own.url},
            restore_defaults=["api.key"],
        ):
            try:
                yield found
            finally:
                # In a thread: under a running event loop, as in a notebook, it would not wait.
                flusher = threading.Thread(target=flush, daemon=True)
                flusher.start()
                flusher.join()


def flush() -> None:
    """Wait until Prefect's background workers have sent their task states and logs."""
    EventsWorker.drain_all(_FLUSH_SECONDS)
    APILogWorker.drain_all(_FLUSH_SECONDS)


@contextmanager
def api_errors(found: Server) -> Iterator[None]:
    """Turn an HTTP error from Prefect's API into a `TransientError` with a remedy."""
    try:
        yield
    except (httpx.HTTPError, RuntimeError) as error:
        fault = error if isinstance(error, httpx.HTTPError) else error.__cause__
        if not isinstance(fault, httpx.HTTPError):
            raise
        address = urlsplit(found.api_url).netloc.rpartition("@")[2]
        status = fault.response.status_code if isinstance(fault, httpx.HTTPStatusError) else None
        hint = "Check PREFECT_API_URL, or unset it to use tunelock's own server."
        if found.auth_file:
            hint = "Run the command again."
        elif status in (401, 403):
            hint = "Set PREFECT_API_AUTH_STRING, or PREFECT_API_KEY for Prefect Cloud."
        what = f"answered {status}" if status else f"cannot be reached ({type(fault).__name__})"
        raise TransientError(f"The Prefect server at {address} {what}.", hint) from error
