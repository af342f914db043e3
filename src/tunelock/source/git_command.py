"""Runs git with no shell, no prompts and a time limit."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import IO

from tunelock.errors import InputError, TransientError

LOCAL_SECONDS = 120

_POLL_SECONDS = 0.1

# Set inside a git hook, these would point every command at the user's own repository.
_REPOSITORY_VARIABLES = {
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
}
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "LC_ALL": "C",
}
_SETTINGS = ("core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false")


class GitError(InputError):
    """git ended with an error. The message is its own, on one line and without credentials."""


def git(
    *arguments: str,
    folder: Path,
    seconds: float = LOCAL_SECONDS,
    feed: bytes = b"",
    output: IO[bytes] | None = None,
) -> bytes:
    """Run git in `folder` and return what it printed, unless that goes to `output`."""
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    inherited = {key: os.environ[key] for key in os.environ.keys() - _REPOSITORY_VARIABLES}
    try:
        # A file, since `communicate` sends no more input once it has timed out.
        with tempfile.TemporaryFile() as given:
            given.write(feed)
            given.seek(0)
            process = subprocess.Popen(
                ["git", *settings, *arguments],
                cwd=folder,
                env=inherited | _NO_PROMPTS,
                stdin=given,
                stdout=output or subprocess.PIPE,
                stderr=subprocess.PIPE,
                # With no terminal, ssh cannot ask for a passphrase or about a host key.
                start_new_session=True,
            )
    except FileNotFoundError:
        raise InputError("The source needs git, which is not on PATH.", "Install git.") from None
    with process:
        try:
            printed, stderr = _communicate(process, seconds)
        except subprocess.TimeoutExpired:
            raise TransientError(
                f"git {arguments[0]} did not finish in {seconds:g} s.",
                "Check the network, and run again.",
            ) from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        message = " ".join(stderr.decode(errors="replace").split())
        raise GitError(re.sub(r"://[^/\s]+@", "://", message))
    return printed or b""


def _communicate(process: subprocess.Popen[bytes], seconds: float) -> tuple[bytes, bytes]:
    """Wait for git in short turns, since a step's thread is interrupted only between them."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=_POLL_SECONDS)
    raise subprocess.TimeoutExpired(process.args, seconds)
