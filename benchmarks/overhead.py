"""What a command costs when there is nothing to do."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import peers
from benchmarks.bench import PROGRAMS, TUNELOCK, Bench, Sample, expect, script_spec
from benchmarks.tables import Row, comparison_row, limit_row

STEPS = 7


def rerun(bench: Bench) -> Iterator[Row]:
    dvc = peers.installed("dvc") / "dvc"
    bench.environment["DVC_SITE_CACHE_DIR"] = str(bench.folder / "dvc-cache")
    stages = {
        f"s{n}": {"cmd": f"cp {n - 1}.txt {n}.txt", "deps": [f"{n - 1}.txt"], "outs": [f"{n}.txt"]}
        for n in range(1, STEPS + 1)
    }
    pipeline = bench.project("dvc", {"dvc.yaml": {"stages": stages}, "0.txt": "0"})
    # Without git, which is dvc at its fastest.
    for command in ("init --no-scm", "config core.check_update false", "repro"):
        bench.call(dvc, *command.split(), cwd=pipeline)
    bench.start_server()
    bench.call(TUNELOCK, "init", "script", "ours")
    run = (TUNELOCK, "run", "ours/spec.yaml", "--json")
    bench.call(*run)

    def theirs() -> Sample:
        sample = bench.measure(dvc, "repro", cwd=pipeline)
        expect("dvc's cached stages", sample.out.count("didn't change, skipping"), STEPS)
        return sample

    samples = bench.alternate(lambda: unchanged(bench, *run), theirs, rounds=9, warm_up=True)
    yield comparison_row(
        "Unchanged re-run", samples[0], "`dvc repro`, 7 cached stages", samples[1], 0.5
    )


def help_text(bench: Bench) -> Iterator[Row]:
    dvc = peers.installed("dvc") / "dvc"
    ours, theirs = bench.alternate(
        lambda: bench.measure(TUNELOCK, "--help"),
        lambda: bench.measure(dvc, "--help"),
        rounds=21,
        warm_up=True,
    )
    expect("both list their commands", ("sweep" in ours.out, "repro" in theirs.out), (True, True))
    yield comparison_row("`--help`", ours, "`dvc --help`", theirs, 1)


def noop(bench: Bench) -> Iterator[Row]:
    python = peers.installed("metaflow") / "python"
    bench.environment.setdefault("USER", "benchmark")
    flow = bench.project("metaflow", {"flow.py": (PROGRAMS / "metaflow_noop.py").read_text()})
    project = bench.project("ours", {"spec.yaml": script_spec("noop"), "main.py": "pass\n"})
    bench.start_server()

    def theirs() -> Sample:
        sample = bench.measure(python, "flow.py", "--no-pylint", "run", cwd=flow)
        expect("Metaflow's steps", sample.out.count("Task finished successfully"), STEPS)
        return sample

    samples = bench.alternate(lambda: from_nothing(bench, project), theirs, rounds=5, warm_up=True)
    work = "A no-op script through the whole flow"
    yield comparison_row(work, samples[0], "Metaflow, 7 no-op steps", samples[1], 0.8)


def branches(bench: Bench) -> Iterator[Row]:
    spec = {**script_spec("slow"), "data": "rows.jsonl", "requirements": "requirements.txt"}
    files = {"main.py": "pass\n", "rows.jsonl": {"text": "a"}, "requirements.txt": "packaging\n"}
    project = bench.project("ours", {"spec.yaml": spec, **files})
    bench.start_server()

    def prepare() -> Sample:
        bench.forget_runs()
        run = ("run", "spec.yaml", "--until", "data", "--json")
        sample = bench.measure(sys.executable, PROGRAMS / "slow_steps.py", *run, cwd=project)
        expect("the steps", list(sample.json["steps"].values())[:3], ["ran"] * 3)
        return sample

    (sample,) = bench.alternate(prepare, rounds=3)
    yield limit_row("Three preparing steps that each wait 5 s", sample, 7)


def from_nothing(bench: Bench, project: Path, *flags: str) -> Sample:
    """Measure `run` with the server up and nothing cached."""
    bench.forget_runs()
    sample = bench.measure(TUNELOCK, "run", "spec.yaml", "--json", *flags, cwd=project)
    expect("the step `wait`", sample.json["steps"]["wait"], "ran")
    expect(
        "cached steps", [s for s, state in sample.json["steps"].items() if state == "cached"], []
    )
    return sample


def unchanged(bench: Bench, *run: object) -> Sample:
    sample = bench.measure(*run)
    expect("steps that ran again", set(sample.json["steps"].values()) - {"skipped"}, {"cached"})
    return sample
