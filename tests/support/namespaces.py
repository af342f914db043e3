"""Runs a real scheduler in namespaces of its own, from which it reaches nothing outside."""

import ctypes
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from tests.support.needs import needs
from tests.support.s3 import free_port
from tests.support.waiting import until

_UNSHARE = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc"]
_CLONE_NEWNET = 0x40000000


class Namespace:
    """Network, mount and PID namespaces around a script, which share the disk with the tests.

    The script starts its daemons, prints `ready`, and then reads its standard input. That closes
    when pytest ends, however it ends, and the kernel then kills every process inside.
    """

    def __init__(self, script, log, *, launcher=(), **variables):
        """`launcher` is a command that runs the rest of its line, as in a user namespace."""
        needs(os.geteuid() == 0, "root, to run a scheduler in namespaces of its own")
        self._sockets, self._guests = [], []
        with log.open("w") as errors:
            self._process = subprocess.Popen(
                [*launcher, *_UNSHARE, "--kill-child", "bash", script],
                env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", **variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
        if self._process.stdout.readline() != b"ready\n":
            self.close()
            raise AssertionError(log.read_text())
        inside = psutil.Process(self._process.pid).children(recursive=True)
        self.pid = next(process.pid for process in inside if process.name() == "bash")
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--pid"]
        """The start of a command that runs inside, with / as its working directory."""

    def expose(self, port, address="127.0.0.1", outside=0):
        """Make a port inside reachable on the tests' loopback, and return its number there."""
        listener = socket.create_server(("127.0.0.1", outside))
        self._sockets.append(listener)
        threading.Thread(target=self._relay, args=(listener, (address, port)), daemon=True).start()
        return listener.getsockname()[1]

    def start_s3(self):
        """Start an S3 server on every address inside. Return its port, the same outside."""
        port = free_port()
        server = [sys.executable, "-m", "moto.server", "-H", "0.0.0.0", "-p", str(port)]
        silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._guests.append(subprocess.Popen([*self.enter, *server], **silent))
        return self.publish(port)

    def publish(self, port):
        """Wait for a server inside, and make it reachable under the same port outside."""
        self.expose(port, outside=port)

        def is_listening():
            with self._socket_inside() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        until(is_listening, f"a server on port {port}")
        return port

    def close(self):
        self._process.communicate()
        for guest in self._guests:
            guest.wait()
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _socket_inside(self):
        """A socket stays in the network where it was made, so a thread goes there to make it."""

        def make():
            with open(f"/proc/{self.pid}/ns/net") as network:  # noqa: PTH123
                assert ctypes.CDLL(None).setns(network.fileno(), _CLONE_NEWNET) == 0
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()

    def _relay(self, listener, goal):
        with suppress(OSError):
            while True:
                near, far = listener.accept()[0], self._socket_inside()
                threading.Thread(target=_join, args=(near, far, goal), daemon=True).start()


def _join(near, far, goal):
    with near, far, suppress(OSError):
        far.connect(goal)
        back = threading.Thread(target=_carry, args=(far, near), daemon=True)
        back.start()
        _carry(near, far)
        back.join()


def _carry(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
