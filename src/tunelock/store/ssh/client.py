"""Runs the user's own `ssh` as a pipe that never prompts and never waits for ever."""

from __future__ import annotations

import os
import re
import selectors
import signal
import subprocess
import tempfile
from contextlib import suppress

from tunelock.errors import ElsewhereError, InputError, TransientError, TunelockError

HOST = re.compile(
    r"(?P<user>\w[\w.@+-]*@)?(?:(?P<name>\w[\w.+-]*)|\[(?P<address>[\da-fA-F:.]+)\])"
    r"(?::(?P<port>\d{1,5}))?"
)
HOST_FORM = "Give a name or an alias of your ssh config, as [user@]host[:port]"
PYTHON_LINK = ".tunelock/python"
"""A link to a usable Python, in the user's home on a node whose PATH has none."""

_NO_PYTHON = 119
# The same text always, in quotes that every login shell reads alike. Values come through stdin.
_COMMAND = (
    "sh -c 'read -r named; "
    f'for p in python3 python "$HOME/{PYTHON_LINK}" "$named" "$HOME/${{named#?/}}"; do '
    '"$p" -IS -c "import sys; sys.exit(sys.version_info < (3, 8))" </dev/null 2>/dev/null && '
    'exec "$p" -I -c "import json, sys; exec(json.loads(sys.stdin.buffer.readline()))"; '
    f"done; exit {_NO_PYTHON}'"
)
_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=20",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=4",
    # An open master is used. To become one would tie the user's other logins to this process.
    "ControlMaster=no",
    # Turn off what an alias may set up for an interactive login.
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "PermitLocalCommand=no",
)
_REMEDIES = {
    "IDENTIFICATION HAS CHANGED": "Its host key has changed. If that is expected, remove the old "
    "one with `ssh-keygen -R`, and run `{ssh}` once",
    "Host key verification failed": "Run `{ssh}` once, and accept its key if it is the right one",
    r"Permission denied \(|Too many authentication failures": "tunelock never asks for a "
    "password. Load a key with `ssh-add`, or open a ControlMaster connection with `{ssh}` first",
    "[Bb]ad configuration option|Bad owner or permissions": "Mend your ssh config",
}


class BrokenConnection(Exception):
    """The pipe has closed or gone silent."""


class LoginRefusedError(InputError, ElsewhereError):
    """ssh cannot log in to a node, and a retry will not help.

    Nothing is known of the node's jobs, so `run` and `eval` end as `unreachable`, with exit code 1.
    """

    code = "login_refused"


def ssh_arguments(host: str) -> list[str]:
    parts = HOST.fullmatch(host)
    if parts is None:
        raise InputError(f"'{host}' is not a host.", f"{HOST_FORM}.")
    port = ["-p", parts["port"]] if parts["port"] else []
    return [*port, (parts["user"] or "") + (parts["name"] or parts["address"])]


class Client:
    def __init__(self, host: str, silence_seconds: float) -> None:
        self.silence_seconds = silence_seconds
        self._host = host
        self._unread = bytearray()
        options = [f"-o{option}" for option in _OPTIONS]
        command = ["ssh", "-T", "-x", *options, *ssh_arguments(host), _COMMAND]
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                # A jump host does not inherit BatchMode. With no terminal, it cannot ask either.
                env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
                start_new_session=True,
            )
        except FileNotFoundError:
            self._stderr.close()
            raise LoginRefusedError(
                f"Cannot reach {host}: there is no `ssh`.", "Install OpenSSH."
            ) from None
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        os.set_blocking(self._input.fileno(), False)

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            self._wait_for(self._input.fileno(), selectors.EVENT_WRITE)
            try:
                rest = rest[self._input.write(rest) or 0 :]
            except BrokenPipeError:
                raise BrokenConnection from None

    def read(self, size: int) -> bytes:
        while len(self._unread) < size:
            self._fill()
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def skip_past(self, marker: bytes) -> None:
        while marker not in self._unread:
            self._fill()
        self.read(self._unread.index(marker) + len(marker))

    def close(self) -> None:
        self._end(0)
        self._stderr.close()

    def failure(self, broken: BrokenConnection) -> TunelockError:
        """Close a broken connection, and return the error to raise."""
        code = self._end(0 if broken.args else 5)
        with self._stderr as stderr:
            stderr.seek(0)
            output = stderr.read().decode(errors="replace").strip()
        lines = [*output.splitlines()[-2:], *broken.args] or ["the connection was closed"]
        cause = " ".join(f"{line.strip().rstrip('.')}." for line in lines)
        problem, ssh = f"Cannot reach {self._host}:", " ".join(["ssh", *ssh_arguments(self._host)])
        if code == _NO_PYTHON:
            return LoginRefusedError(
                f"{self._host} has no Python 3.8 or newer on the PATH that `{ssh} COMMAND` gets.",
                "Install one, or name it as the target's 'python'.",
            )
        for pattern, remedy in _REMEDIES.items():
            if found := re.search(f".*(?:{pattern}).*", output):
                line = found[0].strip("@ .!\r")
                return LoginRefusedError(f"{problem} {line}.", f"{remedy.format(ssh=ssh)}.")
        return TransientError(f"{problem} {cause}", f"See whether `{ssh}` works.")

    def _fill(self) -> None:
        self._wait_for(self._output.fileno(), selectors.EVENT_READ)
        data = self._output.read(1 << 18)
        if not data:
            raise BrokenConnection
        self._unread += data

    def _wait_for(self, descriptor: int, event: int) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(descriptor, event)
            if not selector.select(self.silence_seconds):
                raise BrokenConnection(f"It gave no answer for {self.silence_seconds:g} s")

    def _end(self, grace_seconds: float) -> int:
        self._input.close()
        self._output.close()
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(grace_seconds)
        # The group holds a jump host's ssh too.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        return self._process.wait()
