"""The real llama.cpp: its converter, and its OpenAI-compatible server on loopback."""

import json
import os
import string
import subprocess
import sys
from contextlib import contextmanager

import httpx
from tokenizers import Tokenizer, decoders, models, normalizers

from tests.support.models import build_tiny_model
from tests.support.rigs import rig
from tests.support.s3 import free_port
from tests.support.waiting import until


def build_convertible_model(folder, **options):
    """Write a tiny model that llama.cpp converts. It takes only byte-level tokenizers it knows."""
    symbols = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", *string.printable[:94]]
    vocabulary = {symbol: index for index, symbol in enumerate(symbols)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps)
    folder = build_tiny_model(folder, tokenizer=tokenizer, **options)
    file = folder / "tokenizer_config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "add_prefix_space": False}))
    return folder


def convert(model, file):
    """Convert a model's folder to a GGUF file of 16 bits."""
    _run(rig("llama/convert_hf_to_gguf.py"), model, "--outfile", file, "--outtype", "f16")
    return file


def with_template(file, copy, template):
    """Copy a GGUF file, with another chat template in it."""
    script = rig("llama/gguf-py/gguf/scripts/gguf_new_metadata.py")
    _run(script, file, copy, "--chat-template", template, "--force")
    return copy


@contextmanager
def llama_server(file, *flags):
    """Serve a GGUF file, and yield the server's URL. OpenAI's routes are under `/v1`."""
    port, log = free_port(), file.with_suffix(".log")
    url = f"http://127.0.0.1:{port}"
    command = [rig("llama/bin/llama-server"), "--model", file, "--host", "127.0.0.1"]
    command += ["--port", str(port), "--threads", "1", "--offline", "--no-ui", *flags]
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output)

    def is_ready():
        assert server.poll() is None, log.read_text()
        try:
            return httpx.get(f"{url}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    try:
        until(is_ready, "llama-server to load its model")
        yield url
    finally:
        server.kill()
        server.wait()


def _run(script, *arguments):
    variables = {**os.environ, "PYTHONPATH": str(rig("llama/gguf-py"))}
    command = [sys.executable, script, *arguments]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
