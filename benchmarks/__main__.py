"""Measure tunelock beside its peers, and print the medians as Markdown tables."""

import argparse
import compileall
import os
import platform
import shutil
import sys
import tempfile
import time
import traceback
from importlib.metadata import version
from pathlib import Path

import psutil

import tunelock
from benchmarks import (
    data,
    endpoints,
    generation,
    long_run,
    overhead,
    scaling,
    sweep,
    training,
    transfer,
)
from benchmarks.bench import Bench, say
from benchmarks.tables import Row, markdown
from tunelock.orchestrator.home_server import HomeServer

BENCHMARKS = {
    "rerun": overhead.rerun,
    "help": overhead.help_text,
    "noop": overhead.noop,
    "branches": overhead.branches,
    "quickstart": training.quick_start,
    "gsm8k": generation.gsm8k,
    "calls": endpoints.calls,
    "mixed": generation.mixed_lengths,
    "tokenise": training.tokenise,
    "transfer": transfer.transfer,
    "mirror": training.mirror,
    "sweep": sweep.sweep,
    "rows": scaling.rows,
    "files": scaling.files,
    "runs": scaling.runs,
    "logs": scaling.logs,
    "longrun": long_run.long_run,
    "formats": data.formats,
    "mixing": data.mixing,
}


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return (
        f"{next(names, platform.machine())}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}, torch {version('torch')}; "
        f"load {os.getloadavg()[0]:.1f} at the start."
    )


def measure(name: str, scratch: Path, options: argparse.Namespace, rows: list[Row]) -> bool:
    """Add a benchmark's rows. If it fails, the others' minutes are not lost."""
    say(f"{name}:")
    started = time.monotonic()
    try:
        with Bench(scratch, name, options.quick, options.rounds) as bench:
            bench.forget_runs()
            for row in BENCHMARKS[name](bench):
                say(f"  {' | '.join(row.values())}")
                rows.append(row)
    except Exception:
        traceback.print_exc()
        return False
    finally:
        say(f"  took {time.monotonic() - started:.0f} s")
        if not options.keep:
            shutil.rmtree(scratch / name, ignore_errors=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that all works")
    parser.add_argument("--rounds", type=int, help="how often to measure each side")
    parser.add_argument("--keep", action="store_true", help="leave the scratch folders in place")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark {min(unknown)!r}; choose from {', '.join(BENCHMARKS)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")

    machine = hardware()
    compileall.compile_dir(Path(tunelock.__file__).parent, quiet=1)
    rows: list[Row] = []
    scratch = Path(tempfile.mkdtemp(prefix="tunelock-bench-"))
    try:
        names = dict.fromkeys(options.names or BENCHMARKS)
        broken = [name for name in names if not measure(name, scratch, options, rows)]
    finally:
        HomeServer(scratch / "home" / "prefect").stop()
        if options.keep:
            say(f"The projects and the last store are in {scratch}")
        else:
            shutil.rmtree(scratch)
    print(f"{markdown(rows)}\n\n{machine}")
    if options.quick:
        print("Measured with --quick: the figures mean nothing.")
    if broken:
        print(f"Not measured, since they failed: {', '.join(broken)}.")
    return 1 if broken else 0


sys.exit(main())
