import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.budget.conftest import meter  # noqa: F401 - a fixture
from tests.support.browser import page  # noqa: F401 - a fixture
from tests.support.prefect_api import delete_deployments


@pytest.fixture
def webhook():
    """A real receiver on loopback. `messages` holds each title and text."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.messages.append((sent["title"], sent["message"]))
            self.send_response_only(server.status)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.status = [], 200
        server.url = f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def serve(project):
    """Start `tunelock serve` on the project's spec, and return it with what it announces."""

    def serve():
        with (project.root / "serve.log").open("a") as log:
            command = project.start("serve", "spec.yaml", "--json", stderr=log)
        return command, json.loads(command.stdout.readline())

    yield serve
    project.close()
    delete_deployments()
