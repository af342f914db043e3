"""Starts `llama-server` on a GGUF file, and asks it for prompts, answers and losses."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

import httpx

from tunelock.chat.encoding import IGNORED, Example
from tunelock.endpoints.client import Reply, chat_request, read_reply
from tunelock.errors import TunelockError
from tunelock.exporting.programs import program_error
from tunelock.store.records import Record

Item = TypeVar("Item")

_SLOTS = 4
_HARDWARE = ("LLAMA_ARG_THREADS", "LLAMA_ARG_N_GPU_LAYERS", "LLAMA_ARG_DEVICE")
_FIRST_CANDIDATES = 16
_CERTAIN = 1e9
"""A bias that makes the server sample a token whatever its logit."""
_LEAST_LOG_PROBABILITY = -104.0
"""The server works in float32, and gives a smaller probability as the lowest float."""
# The server ends with its standard input, so it outlives not even a command that is killed.
_UNTIL_INPUT_ENDS = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@"'


class RefusedError(TunelockError):
    """The server has answered a request with an error."""


class Server:
    """A running `llama-server`. A row is a `prompt` of messages, with any `tools`."""

    def __init__(self, client: httpx.Client) -> None:
        self._client = client
        self.context: int = client.get("/props").json()["default_generation_settings"]["n_ctx"]

    def render(self, row: Record) -> str:
        """Return the text that the model is given for a chat request."""
        request = chat_request(row["prompt"], row.get("tools"))
        return str(self._post("/apply-template", **request)["prompt"])

    def tokenize(self, text: str) -> list[int]:
        return list(self._post("/tokenize", content=text, add_special=True)["tokens"])

    def stops_at(self, token: int) -> bool:
        return bool(self._sample([token], token)["stop_type"] == "eos")

    def answer(self, row: Record, options: Record, slot: int) -> Record:
        """Return the greedy answer as a generation job with these options would record it."""
        request = {**chat_request(row["prompt"], row.get("tools")), "id_slot": slot}
        limit, thinking = options["max_new_tokens"], options.get("thinking_tokens") or 0

        def complete(tokens: int) -> Reply:
            greedy = {"temperature": 0, "repeat_penalty": 1, "max_tokens": tokens}
            return read_reply(self._post("/v1/chat/completions", **request, **greedy))

        try:
            reply = complete(limit)
            if thinking and reply.ending == "cut" and reply.reasoning:
                reply = complete(limit + thinking)
        except RefusedError as error:
            # It refuses output that it cannot parse, which leaves a user with no answer either.
            return {**Reply().as_generated(), "malformed_call": True, "error": str(error)}
        return reply.as_generated(options.get("stop") or [])

    def loss(self, example: Example, end_token: int, slot: int) -> Record:
        """Return an example's summed `loss` in nats, and its number of labelled `tokens`.

        The server gives no probabilities for a prompt, so each token is asked for in turn. It
        keeps the prompt so far, which makes this cost about as much as generating them.
        """
        ids, labels = example.within(self.context - 1)
        logs = [
            self._log_probability(ids[:index], label, end_token, slot)
            for index, label in enumerate(labels)
            if index and label != IGNORED
        ]
        return {"loss": -sum(logs), "tokens": len(logs)}

    def map(self, function: Callable[[Item, int], Record], items: Sequence[Item]) -> list[Record]:
        """Call a function on each item and a free slot, with all the server's slots in use."""
        free: SimpleQueue[int] = SimpleQueue()
        for slot in range(_SLOTS):
            free.put(slot)

        def call(item: Item) -> Record:
            slot = free.get()
            try:
                return function(item, slot)
            finally:
                free.put(slot)

        pool = ThreadPoolExecutor(_SLOTS)
        try:
            return list(pool.map(call, items))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _log_probability(self, ids: list[int], token: int, end_token: int, slot: int) -> float:
        # The end token is sampled, since the server reports nothing after half of a character.
        count = _FIRST_CANDIDATES
        while True:
            sampled = self._sample(ids, end_token, n_probs=count, id_slot=slot)
            likeliest = sampled["completion_probabilities"][0]["top_logprobs"]
            for each in likeliest:
                if each["id"] == token:
                    return max(float(each["logprob"]), _LEAST_LOG_PROBABILITY)
            if len(likeliest) < count:
                raise RefusedError(f"The file's vocabulary has no token {token}.")
            count *= _FIRST_CANDIDATES

    def _sample(self, ids: list[int], token: int, **options: int) -> Record:
        forced = {"logit_bias": [[token, _CERTAIN]], "temperature": 0, "n_predict": 1}
        fields = ["completion_probabilities", "stop_type"]
        return self._post("/completion", prompt=ids, response_fields=fields, **forced, **options)

    def _post(self, route: str, **body: Any) -> Record:
        response = self._client.post(route, json=body)
        given: Record = response.json()
        if response.is_error:
            raise RefusedError(" ".join(str(given["error"]["message"]).split())[-200:])
        return given


@contextmanager
def serving(program: Path, file: Path, tokens: int) -> Iterator[Server]:
    """Serve a file, with room for `tokens` in each slot, on a socket of this user alone."""
    # In the system's folder, since a socket's path may have only about 100 characters.
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+b") as log:
        socket = f"{folder}/server.sock"
        command: list[str | Path] = [program, "--model", file, "--host", socket, "--jinja"]
        command += ["--parallel", str(_SLOTS), "--ctx-size", str(_SLOTS * tokens)]
        transport = httpx.HTTPTransport(uds=socket)
        with (
            httpx.Client(transport=transport, base_url="http://localhost", timeout=None) as client,
            subprocess.Popen(
                ["sh", "-c", _UNTIL_INPUT_ENDS, "sh", *command],
                env=_variables(),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            ) as process,
        ):
            try:
                while process.poll() is None and not _is_ready(client):
                    time.sleep(0.05)
                yield Server(client)
            except httpx.TransportError:
                output = Path(log.name).read_text(errors="replace")
                hint = "Check that the file is whole, and that llama.cpp knows its model."
                raise program_error(f"llama-server stopped on {file}", output, hint) from None


def _variables() -> dict[str, str]:
    """Return the server's environment. Of llama.cpp's settings, only those of hardware are kept.

    Another could replace the file's template, which is the very thing to be checked.
    """
    kept = {n: v for n, v in os.environ.items() if not n.startswith("LLAMA_") or n in _HARDWARE}
    # By default it takes every core, and its threads spin while they wait for a busy one.
    threads = kept.get("OMP_NUM_THREADS", "")
    default = {"LLAMA_ARG_THREADS": threads} if threads.isdecimal() else {}
    return {**default, **kept, "LLAMA_ARG_CACHE_RAM": "0"}


def _is_ready(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return client.get("/health").is_success
    return False
