"""Starts and stops the local Prefect server of a home. It stays up while a command leases it.

Its state is three file locks, so no `kill -9` leaves a stale one behind. The server holds
`running`, whoever starts or stops it holds `starting`, and the commands that use it share `leases`.
"""

import math
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tunelock.errors import InputError, TunelockError
from tunelock.file_locks import is_held, locked, try_lock
from tunelock.home import home_folder
from tunelock.orchestrator.environment import bypass_proxy, may_have_api_url

HOST = "127.0.0.1"
IDLE_VARIABLE = "TUNELOCK_SERVER_IDLE_SECONDS"

_IDLE_SECONDS = 1800
_MOST_STARTS = 3
_START_SECONDS = 300
_STOP_SECONDS = 15


class HomeServer:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or home_folder("prefect")
        self.running = self.folder / "running.lock"
        self.leases = self.folder / "leases.lock"
        self.log = self.folder / "server.log"
        self.auth_file = self.folder / "auth"
        self.pid_file = self.folder / "pid"
        self.database = self.folder / "prefect.db"
        self._starting = self.folder / "starting.lock"
        # Exists from the database's creation until a server has first answered with it.
        self._unused = self.folder / "database-unused"

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self._number('port')}"

    @property
    def auth(self) -> str:
        return self.auth_file.read_text()

    @contextmanager
    def leased(self) -> Iterator[None]:
        """Keep the server up. One that is killed meanwhile comes back on the same port."""
        done = threading.Event()

        def revive() -> None:
            while not done.wait(0.5):
                with suppress(TunelockError, OSError):
                    self.start()

        with locked(self.leases, shared=True):
            self._await_ready()
            threading.Thread(target=revive, daemon=True).start()
            try:
                yield
            finally:
                done.set()

    def start(self) -> bool:
        """Start the server unless it runs, and do not wait for it. Return whether it started."""
        with locked(self._starting):
            lock = None if is_held(self.running) else try_lock(self.running)
            if lock is None:
                return False
            with lock, self._listen() as listener, self.log.open("wb") as log:
                self._make_auth()
                self.pid_file.unlink(missing_ok=True)
                if not self.database.exists():
                    self._unused.touch()
                    # Prefect would skip registering its block types in the new database.
                    (self.folder / "memo_store.toml").unlink(missing_ok=True)
                bypass_proxy(self.url)
                process = subprocess.Popen(
                    [
                        sys.executable,
                        "-P",
                        "-m",
                        f"{__package__}.server_process",
                        str(listener.fileno()),
                    ],
                    cwd=self.folder,
                    env=self._environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=(listener.fileno(), lock.fileno()),
                    start_new_session=True,
                )
        threading.Thread(target=process.wait, daemon=True).start()
        return True

    def stop(self) -> bool:
        """End the server, and return whether it was running."""
        with locked(self._starting):
            if not is_held(self.running):
                return False
            if not self._is_unleased():
                raise TunelockError(
                    "The Prefect server is in use by a running command.",
                    "Let it finish, or end it.",
                )
            for number in (signal.SIGTERM, signal.SIGKILL):
                deadline = time.monotonic() + _STOP_SECONDS
                pid = None
                while time.monotonic() < deadline:
                    if not is_held(self.running):
                        return True
                    # A server that has only just started may not have written its id yet.
                    if pid is None and (pid := self._number("pid")):
                        with suppress(ProcessLookupError):
                            os.kill(pid, number)
                    time.sleep(0.05)
        raise TunelockError(f"The Prefect server, process {self._number('pid')}, does not end.")

    def _is_unleased(self) -> bool:
        # The server's own idle check takes this file lock for a moment.
        for _ in range(10):
            if lock := try_lock(self.leases):
                lock.close()
                return True
            time.sleep(0.05)
        return False

    def _await_ready(self) -> None:
        deadline, starts = time.monotonic() + _START_SECONDS, 0
        while time.monotonic() < deadline:
            starts += self.start()
            while is_held(self.running) and time.monotonic() < deadline:
                if self._answers():
                    self._unused.unlink(missing_ok=True)
                    return
                time.sleep(0.05)
            if starts == _MOST_STARTS:
                break
            self._set_aside_damaged_database()
        raise self._start_error()

    def _start_error(self) -> TunelockError:
        log = self.log.read_text(errors="replace") if self.log.exists() else ""
        errors = re.findall(r"^[\w.]*(?:Error|Exception): .*", log, re.MULTILINE)
        cause = f" ({errors[-1][:200]})" if errors else ""
        return TunelockError(
            f"The Prefect server does not start{cause}.",
            f"See {self.log}, or set PREFECT_API_URL to another. If a newer Prefect wrote "
            f"{self.database}, upgrade Prefect, or move that file away to start without its "
            "Secret blocks and flow history.",
        )

    def _set_aside_damaged_database(self) -> None:
        """Move a damaged database to a dated name. A sound one stays: it holds Secret blocks."""
        with locked(self._starting):
            if is_held(self.running) or not self.database.exists():
                return
            if _is_corrupt(self.database):
                problem = "is damaged"
            elif self._unused.exists():
                # A first start that is killed can leave a migration half applied.
                problem = "was never fully set up"
            else:
                return
            stamp = f"{time.strftime('%Y-%m-%d-%H%M%S')}-{secrets.token_hex(2)}"
            kept = self.folder / f"prefect-damaged-{stamp}.db"
            for suffix in ("-wal", "-shm", "-journal", ""):
                with suppress(FileNotFoundError):
                    Path(f"{self.database}{suffix}").rename(f"{kept}{suffix}")
        # No run has begun that could report this, and the command line silences logging.
        print(
            f"Warning: The Prefect server's database {problem}, and was moved to {kept}. The new "
            "one is empty: create any Secret blocks again. Runs and models are not affected.",
            file=sys.stderr,
        )

    def _answers(self) -> bool:
        # An unchanged re-run imports this module, but asks no server.
        import http.client

        connection = http.client.HTTPConnection(HOST, self._number("port"), timeout=5)
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request("GET", "/api/health")
            return connection.getresponse().status == 200
        return False

    def _listen(self) -> socket.socket:
        """Bind the server's port in this process, so that no other program can take it first."""
        try:
            listener = socket.create_server((HOST, self._number("port") or 0))
        except (OSError, OverflowError):
            listener = socket.create_server((HOST, 0))
        port = listener.getsockname()[1]
        if port != self._number("port"):
            (self.folder / "port").write_text(str(port))
        return listener

    def _make_auth(self) -> None:
        self.folder.chmod(0o700)
        self.auth_file.touch(0o600)
        if not self.auth:
            self.auth_file.write_text(f"tunelock:{secrets.token_urlsafe(24)}")

    def _environment(self) -> dict[str, str]:
        idle_seconds()  # A bad value must fail here, where the user sees it.
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith("PREFECT")},
            "DO_NOT_TRACK": "1",
            "PREFECT_HOME": str(self.folder),
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_API_AUTH_STRING": self.auth,
            "PREFECT_SERVER_API_PORT": str(self._number("port")),
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            # By default the UI is unpacked into site-packages, which may be read-only or shared.
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self.folder / "ui"),
        }

    def _number(self, name: str) -> int | None:
        with suppress(OSError, ValueError):
            return int((self.folder / name).read_text())
        return None


def prepare_prefect(*, quiet: bool = True) -> None:
    """Set Prefect's environment for a command, and start the local server if it is needed.

    Call it before Prefect is imported, since Prefect reads its settings only then.
    """
    if quiet:
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_DEBUG_LEVEL", "CRITICAL")
    if may_have_api_url():
        return
    server = HomeServer()
    # The server starts up while this process imports.
    server.start()
    os.environ.setdefault("DO_NOT_TRACK", "1")
    if not os.environ.get("PREFECT_PROFILE"):
        os.environ["PREFECT_HOME"] = str(server.folder)


def _is_corrupt(database: Path) -> bool:
    """Return whether SQLite finds the file damaged. A locked or unreadable file is not."""
    import sqlite3  # An unchanged re-run has no use for it.

    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
            return bool(connection.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok")
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def idle_seconds() -> float:
    """Return how long the server stays up with no lease and no request."""
    text = os.environ.get(IDLE_VARIABLE) or str(_IDLE_SECONDS)
    with suppress(ValueError):
        if not math.isnan(seconds := float(text)) and seconds >= 0:
            return seconds
    raise InputError(f"{IDLE_VARIABLE} is {text!r}.", "Set it to a number of seconds, or unset it.")
