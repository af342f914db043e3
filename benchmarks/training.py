"""Real training: the quick start, and what mirroring its checkpoints costs."""

import json
import pydoc_data.topics
import random
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from benchmarks import servers
from benchmarks.bench import (
    PROGRAMS,
    TUNELOCK,
    Bench,
    BenchmarkError,
    Sample,
    expect,
    script_spec,
)
from benchmarks.overhead import from_nothing
from benchmarks.tables import Row, comparison_row
from tunelock.data.sampling import shuffled

_ROUNDING = 0.03
"""How far tuned scores may differ. The two sides add up the same numbers in another order."""


def quick_start(bench: Bench) -> Iterator[Row]:
    project = _example(bench)
    bench.start_server()
    ours, theirs = bench.alternate(
        lambda: from_nothing(bench, project),
        lambda: bench.measure(sys.executable, PROGRAMS / "plain_trl.py", cwd=project),
        rounds=3,
    )
    verdict, plain = ours.json["evaluation"], json.loads(theirs.out.splitlines()[-1])
    expect("the base model's score", verdict["baseline"], plain["baseline"])
    if abs(verdict["candidate"] - plain["candidate"]) > _ROUNDING:
        raise BenchmarkError(
            f"Tuned scores differ: {verdict['candidate']} and {plain['candidate']}"
        )
    scores = "{baseline:.0%} to {candidate:.0%}".format_map
    work, peer = f"The quick start ({scores(verdict)})", f"a plain TRL script ({scores(plain)})"
    yield comparison_row(work, ours, peer, theirs, 0.7)


def mirror(bench: Bench) -> Iterator[Row]:
    """Time training with checkpoints that are mirrored to S3, and with ones that are not."""
    s3 = servers.minio(bench)
    project = _example(bench)
    (project / "main.py").write_text((PROGRAMS / "plain_trl.py").read_text())
    bench.start_server()
    numbers = count()

    def train(is_mirrored: bool) -> Sample:
        name = f"mirror{next(numbers)}"
        folder = "{checkpoint_dir}" if is_mirrored else str(bench.folder / name)
        spec = script_spec(name, args={"checkpoints": folder, "save-steps": bench.size(4, 1)})
        spec["targets"] = {"local": {"store": f"s3://{servers.BUCKET}/{name}"}}
        (project / "spec.yaml").write_text(json.dumps(spec))
        sample = bench.measure(TUNELOCK, "run", "spec.yaml", "--json", cwd=project)
        stored = s3.list_objects_v2(Bucket=servers.BUCKET, Prefix=f"{name}/runs/")["Contents"]
        has_checkpoints = any(item["Key"].endswith("optimizer.pt") for item in stored)
        expect("checkpoints in the store", has_checkpoints, is_mirrored)
        return replace(sample, seconds=sample.json["metrics"]["loop_seconds"])

    ours, plain = bench.alternate(lambda: train(True), lambda: train(False), rounds=9)
    expect("the training loss", *(side.json["metrics"]["loss"] for side in (ours, plain)))
    yield comparison_row(
        "Training while checkpoints go to S3", ours, "the same without", plain, 1.03
    )


def tokenise(bench: Bench) -> Iterator[Row]:
    """Time how conversations become tokens: for the first time, and after a restart."""
    model, draw = fetch_model("HuggingFaceTB/SmolLM2-135M-Instruct"), random.Random(0)
    # Python's own help is English text that is always at hand.
    words = re.findall(r"[A-Za-z]+[.,]?", pydoc_data.topics.topics["types"])

    def say(role: str, most: int) -> dict[str, str]:
        return {"role": role, "content": " ".join(draw.choices(words, k=draw.randint(5, most)))}

    def conversation() -> str:
        exchanges = ([say("user", 40), say("assistant", 120)] for _ in range(draw.randint(1, 3)))
        return json.dumps({"messages": list(chain(*exchanges))}) + "\n"

    rows = bench.size(20_000, 1000)
    folder = bench.project("rows", {"train.jsonl": "".join(conversation() for _ in range(rows))})

    def prepare(side: str, *, is_restart: bool = False) -> Sample:
        if side == "tunelock" and not is_restart:
            shutil.rmtree(folder / "tokens", ignore_errors=True)
        sample = bench.measure(sys.executable, PROGRAMS / "tokenise.py", side, model, folder)
        sample = replace(sample, out=sample.out.splitlines()[-1])
        return replace(sample, seconds=sample.json["seconds"])

    ours, again, theirs = bench.alternate(
        lambda: prepare("tunelock"),
        lambda: prepare("tunelock", is_restart=True),
        lambda: prepare("trl"),
        rounds=3,
    )
    for side in (ours, again):
        expect(
            "the rows, their tokens and the sum of those",
            side.json["tokens"],
            theirs.json["tokens"],
        )
    peer = "TRL's own preparation"
    yield comparison_row(f"Tokenising {rows:,} conversations", ours, peer, theirs, 1)
    yield comparison_row("The same after a restart", again, peer, theirs, 0.05)


def _example(bench: Bench) -> Path:
    """Write the quick start, with its spec as JSON for the plain script, and fetch its model."""
    project = bench.folder / "dates"
    bench.call(TUNELOCK, "init", "sft", project)
    spec: dict[str, Any] = YAML(typ="safe").load(project / "spec.yaml")
    if bench.quick:
        spec["train"]["args"]["max_steps"] = 2
        del spec["evaluate"]["gate"]
        rows = (project / "eval.jsonl").read_text().splitlines(keepends=True)
        bench.project("dates", {"spec.yaml": spec, "eval.jsonl": "".join(rows[:4])})
    fetch_model(spec["model"])
    train = (project / "train.jsonl").read_text().splitlines()
    drawn = shuffled(len(train), seed=0)[: spec["evaluate"]["baseline"]["shots"]]
    examples = [json.loads(train[index]) for index in drawn]
    return bench.project("dates", {"settings.json": {**spec, "examples": examples}})


def fetch_model(name: str) -> str:
    from huggingface_hub import snapshot_download

    return snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.safetensors"])
