"""A loopback relay in front of a test's own S3 server, which fails calls on demand."""

import http.client
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

_REFUSALS = {
    "refuse": (503, "ServiceUnavailable"),
    "expired": (400, "ExpiredToken"),
    "over quota": (400, "XMinioAdminBucketQuotaExceeded"),
    "full": (507, "XMinioStorageFull"),
    "denied": (403, "AccessDenied"),
}


class Relay(ThreadingHTTPServer):
    """`fault(method, path)` returns None, one of `_REFUSALS`, "lose" the reply or "cut" it."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = urlsplit(upstream).netloc
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda method, path: None
        self.faults = 0

    def handle_error(self, request, client_address):
        """A killed client is no news."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self.command, self.path)
        self.server.faults += fault is not None
        if fault in _REFUSALS:
            status, code = _REFUSALS[fault]
            error = f"<Error><Code>{code}</Code><Message>Not now</Message></Error>".encode()
            return self.answer(status, [("Content-Length", len(error))], error)
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        with closing(http.client.HTTPConnection(self.server.upstream)) as connection:
            connection.request(self.command, self.path, body, headers)
            reply = connection.getresponse()
            content = reply.read()
        self.close_connection |= fault is not None
        if fault == "lose":
            return None
        if fault == "cut":
            content = content[: len(content) // 2]
        return self.answer(reply.status, reply.getheaders(), content)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(b"" if self.command == "HEAD" else content)


@contextmanager
def relay_to(upstream):
    with Relay(upstream) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
