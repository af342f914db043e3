"""`logs` and `report` of a run of 24 hours, whose store is 50 ms away."""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks import servers
from benchmarks.bench import TUNELOCK, Bench, Sample, expect, script_spec
from benchmarks.tables import Row, limit_row
from tunelock.store import paths
from tunelock.store.streams import StreamWriter
from tunelock.store.trees import in_parallel

_LATENCY_SECONDS = 0.05
_TARGET_SECONDS = 10
_STEPS_IN_A_FLUSH = 10
_WRITER = paths.written_by(1, 0)

Layout = Callable[[str, list[bytes]], dict[str, bytes]]
"""Gives the objects that a stream's flushes leave under a prefix."""


def _as_today(prefix: str, flushes: list[bytes]) -> dict[str, bytes]:
    writer, objects = StreamWriter(prefix, _WRITER), {}
    for data in flushes:
        writer.append(data)
        objects |= (chunks := writer.unstored())
        writer.mark_stored(chunks)
    return objects


def _as_in_first_release(prefix: str, flushes: list[bytes]) -> dict[str, bytes]:
    return {paths.numbered(prefix, n, _WRITER): data for n, data in enumerate(flushes)}


def _log_line(step: int) -> str:
    return f"step {step} of a long run: loss {1 / step:.6f}, grad_norm 0.8512, learning_rate 2e-05"


def _point(step: int) -> str:
    return json.dumps({"step": step, "loss": 1 / step, "learning_rate": 2e-5, "launch": 1})


def long_run(bench: Bench) -> Iterator[Row]:
    """Give a real run the log and the history of one step a second, in each layout."""
    steps = bench.size(24 * 3600, 1000)
    s3 = servers.minio(bench)
    bench.start_server()
    layouts: dict[str, Layout] = {"today's": _as_today, "0.1.0's": _as_in_first_release}
    runs = {name: _make_run(bench, s3, steps, layout) for name, layout in layouts.items()}
    servers.add_latency(bench, _LATENCY_SECONDS)
    lines = [_log_line(step) for step in range(1, steps + 1)]

    def logs(run: str) -> Sample:
        sample = bench.measure(TUNELOCK, "logs", run)
        expect("every line, once and in order", sample.out.splitlines() == lines, True)
        return sample

    def report(run: str) -> Sample:
        shutil.rmtree(bench.home / "reports", ignore_errors=True)
        sample = bench.measure(TUNELOCK, "report", run, "--out", "report.html")
        page = (bench.folder / "report.html").read_text()
        expect("the curve's last step", f"step {steps:,}" in page, True)
        return sample

    for name, (run, objects) in runs.items():
        for command in (logs, report):
            (sample,) = bench.alternate(partial(command, run), rounds=3)
            work = f"`{command.__name__}` in {name} layout, {objects:,} objects in all"
            yield limit_row(work, sample, _TARGET_SECONDS)


def _make_run(bench: Bench, s3: Any, steps: int, layout: Layout) -> tuple[str, int]:
    """Return a finished run's id, and the number of objects of its log and its history."""
    name = layout.__name__.strip("_").replace("_", "-")
    spec = script_spec(name) | {"targets": {"local": {"store": f"s3://{servers.BUCKET}/store"}}}
    # Two specs that differ only in their names would share one training, and so its log.
    folder = bench.project(name, {"spec.yaml": spec, "main.py": f"# {name}"})
    run = json.loads(bench.call(TUNELOCK, "run", "spec.yaml", "--json", cwd=folder))["run"]
    attempt, objects = paths.Attempt(f"store/{paths.Run(run).prefix}", 1), {}
    for stream, text in (("log", _log_line), ("history", _point)):
        prefix = attempt.stream(stream)
        for entry in s3.list_objects_v2(Bucket=servers.BUCKET, Prefix=prefix).get("Contents", []):
            s3.delete_object(Bucket=servers.BUCKET, Key=entry["Key"])
        flushes = [
            "".join(f"{text(step)}\n" for step in range(first, first + _STEPS_IN_A_FLUSH)).encode()
            for first in range(1, steps + 1, _STEPS_IN_A_FLUSH)
        ]
        objects |= layout(prefix, flushes)
    in_parallel(
        lambda key: s3.put_object(Bucket=servers.BUCKET, Key=key, Body=objects[key]), objects
    )
    return run, len(objects)
