"""An OpenAI-compatible server on loopback that answers by a script, and keeps its own bill."""

import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tunelock.endpoints.judge import GENERAL_KNOWLEDGE

PRICE = {"input": 10, "output": 100}


@dataclass
class Raw:
    """A response other than a chat completion."""

    status: int
    body: object = "went wrong"
    headers: dict = field(default_factory=dict)


def completion(text, finish="stop", **message):
    """Return a script's answer that needs more than a text."""
    return {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}


def question(request):
    return request["messages"][-1]["content"]


class ScriptedEndpoint:
    """`script` gets each request, and returns a text, a `completion` or a `Raw` response."""

    def __init__(self, script):
        self.script = script
        self.requests, self.headers = [], []
        self.bill = 0.0
        self._billing = threading.Lock()
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                raw = endpoint._answer(self.path, request, self.headers)
                body = raw.body if raw.status == 200 else {"error": {"message": raw.body}}
                data = (body if isinstance(body, str) else json.dumps(body)).encode()
                with suppress(OSError):
                    self.send_response(raw.status)
                    for name, value in {"Content-Length": len(data), **raw.headers}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(data)

            def log_message(self, *arguments):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

            def handle_error(self, *arguments):
                """Ignore a client that was killed."""

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def settings(self, **more):
        """Return its entry for a spec's `endpoints`."""
        limit = {"max_tokens": 100}
        return {"url": self.url, "model": "scripted", "price": PRICE, "args": limit, **more}

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path, request, headers):
        if path != "/v1/chat/completions":
            return Raw(404, "no such route")
        self.requests.append(request)
        self.headers.append(headers)
        answer = self.script(request)
        if isinstance(answer, Raw):
            return answer
        choice = completion(answer) if isinstance(answer, str) else answer
        read = sum(len(turn["content"]) for turn in request["messages"]) // 4 + 5
        written = len(choice["message"]["content"] or "") // 4 + 1
        # A reply is billed whether or not its client is still there to get it.
        with self._billing:
            self.bill += (read * PRICE["input"] + written * PRICE["output"]) / 1e6
        usage = {"prompt_tokens": read, "completion_tokens": written}
        return Raw(200, {"object": "chat.completion", "choices": [choice], "usage": usage})


@pytest.fixture
def serve():
    """Start scripted endpoints, which end with the test."""
    started = []

    def start(script):
        started.append(ScriptedEndpoint(script))
        return started[-1]

    yield start
    for endpoint in started:
        endpoint.close()


def judge_by(merit):
    """Return the script of a judge that goes by `merit(data, answer)`, from 0 to 1."""

    def script(request):
        data = json.loads(question(request))
        if "answer" in data:
            return f"I have read it.\nScore: {round(10 * merit(data, data['answer']))}"
        a, b = (merit(data, data[key]) for key in ("answer_a", "answer_b"))
        return f"I have read <both>.\n**Verdict: {'tie' if a == b else 'A' if a > b else 'B'}**"

    return script


def known_answer(data):
    """Return the reference, or what any real model knows of a question that has none."""
    return data.get("reference") or GENERAL_KNOWLEDGE.get(data["conversation"][-1]["content"])


def shared_words(data, answer):
    """Return the share of the words of this answer and the known one that both have."""
    ours, theirs = (set(re.findall(r"\w+", text)) for text in (answer, known_answer(data)))
    return len(ours & theirs) / len(ours | theirs)


sound_judge = judge_by(shared_words)
