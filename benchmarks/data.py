"""How fast short rows are prepared in each format, and in how much memory."""

import csv
import gzip
import json
import random
import shutil
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from benchmarks.bench import PROGRAMS, Bench, expect
from benchmarks.tables import Row

CASES = {
    "jsonl": ("rows.jsonl", {}),
    "messages": ("messages.jsonl", {}),
    "json": ("rows.json", {}),
    "csv": ("rows.csv", {}),
    "gzip": ("rows.jsonl.gz", {}),
    "parquet": ("rows.parquet", {}),
    "holdout": ("rows.jsonl", {"holdout": 1000}),
}


def generate(count: int) -> Iterator[dict[str, str]]:
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 8))) for _ in range(5000)]
    for _ in range(count):
        yield {
            "prompt": " ".join(chance.choices(words, k=10)) + "?",
            "completion": " ".join(chance.choices(words, k=4)),
        }


def write(path: Path, count: int) -> None:
    rows = generate(count)
    if path.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        schema = pa.schema({"prompt": pa.string(), "completion": pa.string()})
        with pq.ParquetWriter(path, schema) as writer:
            while batch := list(islice(rows, 100_000)):
                writer.write_table(pa.Table.from_pylist(batch))
        return
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, ["prompt", "completion"])
            writer.writeheader()
            writer.writerows(rows)
        elif path.suffix == ".json":
            file.writelines(("," if n else "[") + json.dumps(row) for n, row in enumerate(rows))
            file.write("]")
        else:
            for row in rows:
                if path.stem == "messages":
                    turns = zip(("user", "assistant"), row.values(), strict=True)
                    row = {"messages": [{"role": role, "content": text} for role, text in turns]}
                file.write(json.dumps(row) + "\n")


def mixing(bench: Bench) -> Iterator[Row]:
    """Filter two files and mix them 3 to 1, at two sizes, which shows whether memory is flat."""
    for count in (bench.size(100_000, 400), bench.size(1_000_000, 4000)):
        for name in ("tickets.jsonl", "chat.jsonl"):
            with (bench.folder / name).open("w") as file:
                for number, row in enumerate(generate(count // 2)):
                    tags = {
                        "prompt": f"{name} {row['prompt']}",
                        "lang": "en" if number % 10 else "de",
                    }
                    file.write(json.dumps(row | tags) + "\n")
        sources = [
            {"path": "tickets.jsonl", "where": {"lang": "en"}, "weight": 3},
            {"path": "chat.jsonl", "where": {"lang": ["en", "de"]}, "weight": 1},
        ]
        section = json.dumps({"train": sources})
        sample = bench.measure(sys.executable, PROGRAMS / "prepare_rows.py", section)
        expect("the rows that pass `where`", sample.json, count * 19 // 20)
        with (bench.folder / "out" / "train.jsonl").open() as lines:
            expect("the rows mixed", sum(1 for _ in lines), count * 6 // 10)
        shutil.rmtree(bench.folder / "out")
        bench.forget_runs()
        yield {
            "Rows": f"{count:,}",
            "Rows a second": f"{count / sample.seconds:,.0f}",
            "Rows a CPU second": f"{count / sample.cpu_seconds:,.0f}",
            "Peak memory (MB)": f"{sample.megabytes:.0f}",
        }


def formats(bench: Bench) -> Iterator[Row]:
    count = bench.size(1_000_000, 2000)
    for case, (name, options) in CASES.items():
        if not (bench.folder / name).exists():
            write(bench.folder / name, count)
        section = json.dumps({"train": name, **options})
        sample = bench.measure(sys.executable, PROGRAMS / "prepare_rows.py", section)
        expect("the rows read", sample.json, count)
        shutil.rmtree(bench.folder / "out")
        bench.forget_runs()
        yield {
            "Input": case,
            "Rows a second": f"{count / sample.seconds:,.0f}",
            "Rows a CPU second": f"{count / sample.cpu_seconds:,.0f}",
            "Peak memory (MB)": f"{sample.megabytes:.0f}",
        }
