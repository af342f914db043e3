"""Calls to an endpoint on loopback that takes 200 ms for each: new ones, and then cached ones."""

import shutil
import sys
import time
from collections.abc import Iterator

from benchmarks.bench import PROGRAMS, Bench, Sample, expect
from benchmarks.tables import Row, limit_row

_LATENCY_SECONDS = 0.2


def calls(bench: Bench) -> Iterator[Row]:
    from tests.support.endpoint import ScriptedEndpoint, question

    def answer(request: object) -> str:
        time.sleep(_LATENCY_SECONDS)
        return question(request)

    server, count = ScriptedEndpoint(answer), bench.size(1000, 40)
    bench.callback(server.close)
    spec = {"name": "calls", "train": {"method": "script", "entry": "main.py"}, "budget": 100}
    spec |= {"endpoints": {"big": server.settings()}, "targets": {"local": {"store": "store"}}}
    project = bench.project("calls", {"spec.yaml": spec})

    def ask(new_calls: int) -> Sample:
        if new_calls:
            shutil.rmtree(project / "store", ignore_errors=True)
        server.requests.clear()
        sample = bench.measure(sys.executable, PROGRAMS / "ask_endpoint.py", count, cwd=project)
        expect("Right replies", sample.json, count)
        expect("Calls that the server got", len(server.requests), new_calls)
        return sample

    (new,) = bench.alternate(lambda: ask(count), rounds=3)
    (cached,) = bench.alternate(lambda: ask(0), rounds=5)
    yield limit_row(f"{count:,} calls of 200 ms, under a budget", new, 15)
    yield limit_row("The same calls, cached", cached, 2)
