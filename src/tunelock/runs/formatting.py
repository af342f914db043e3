"""Formats a run's metrics, output, diagnosis, timeline and progress as lines of text."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tunelock.evaluation.verdict import Verdict
from tunelock.job.description import ADAPTER_CONFIG, Job
from tunelock.runs.stored import JobResult
from tunelock.spec.trl_defaults import BATCH_SIZE
from tunelock.store.records import Record
from tunelock.words import counted, duration

UNTRAINED_ROWS_NOTE = (
    "The other training rows had nothing to learn within max_length, or were set aside to choose a "
    "checkpoint."
)

_MOST_METRICS = 8
_MOST_EVENTS = 12
_JOBS_SOURCE = re.compile(r'(?<=File ")[^"]*-[0-9a-f]{12}-[0-9a-f]{8}/source/')


def metric_lines(metrics: Record) -> Iterator[str]:
    names = sorted(metrics, key=lambda name: "/" in name)
    numbers = [f"{n} {metrics[n]:.6g}" for n in names if type(metrics[n]) in (int, float)]
    if numbers:
        more = ", ..." if len(numbers) > _MOST_METRICS else ""
        yield f"Metrics: {', '.join(numbers[:_MOST_METRICS])}{more}"


def output_lines(output_dir: str) -> Iterator[str]:
    """Yield where the output is and, for a model, the code that loads it."""
    folder, found = Path(output_dir), model_loader(output_dir)
    if found is None:
        yield f"Output: {folder}"
        return
    package, loader = found
    yield f"Model: {folder}"
    yield "Load it with:"
    yield f"  from {package} import {loader}"
    yield f"  model = {loader}.from_pretrained({json.dumps(output_dir, ensure_ascii=False)})"


def model_loader(output_dir: str) -> tuple[str, str] | None:
    """Return the package and the class that load an output, or None if it is no model."""
    folder = Path(output_dir)
    if (folder / ADAPTER_CONFIG).is_file():
        names_its_class = _settings(folder / ADAPTER_CONFIG).get("auto_mapping")
        return "peft", "AutoPeftModel" if names_its_class else "AutoPeftModelForCausalLM"
    if (folder / "config.json").is_file() and (folder / "generation_config.json").is_file():
        has_vision = "vision_config" in _settings(folder / "config.json")
        return (
            "transformers",
            "AutoModelForImageTextToText" if has_vision else "AutoModelForCausalLM",
        )
    return None


def _settings(file: Path) -> Record:
    """Read a model's JSON file. A script may have written anything under that name."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(file.read_bytes()))
    return {}


def format_step_size(job: Job) -> str:
    """Say how much a recipe trains on in one step, which grows with the number of processes."""
    args, processes = job.config["args"], job.processes * job.nodes
    batch = args.get("per_device_train_batch_size", BATCH_SIZE)
    batches = args.get("gradient_accumulation_steps", 1)
    ranks = f"{processes} process{'es' * (processes > 1)}"
    if not (isinstance(batch, int) and isinstance(batches, int)):
        return f"It trains with {ranks}."
    noun = "completion" if job.entry["target"] == "grpo" else "row"
    size = counted(batch * batches * processes, f"packed {noun}" if args.get("packing") else noun)
    return f"A step takes {size}: batch size {batch} x accumulation {batches} x {ranks}."


def status_line(run: str, status: str, verdict: Verdict | None = None) -> str:
    is_unsure = status == "gate_failed" and verdict and verdict.overall_gate == "inconclusive"
    return f"{run}: {'gate inconclusive' if is_unsure else status.replace('_', ' ')}"


def format_outcome(status: str, verdict: Verdict | None) -> str:
    """Format a status in words, with the verdict's score."""
    score = f", {verdict.metric} {verdict.format_candidate()}" if verdict else ""
    return f"{status.replace('_', ' ')}{score}"


def diagnosis_lines(diagnosis: Record, run: str | None = None) -> Iterator[str]:
    helps = "can" if diagnosis["retry"] else "will not"
    yield f"Cause: {diagnosis['cause']} (running it again unchanged {helps} help)"
    # Paths are shown from the source's root, since the job's copy is not the file to edit.
    yield from (f"  | {_JOBS_SOURCE.sub('', line)}" for line in diagnosis["evidence"])
    yield f"Advice: {advice_of(diagnosis, run)}"


def advice_of(diagnosis: Record, run: str | None) -> str:
    return str(diagnosis["advice"]).replace("--resume-from RUN", f"--resume-from {run or 'RUN'}")


def platform_lines(facts: Record) -> Iterator[str]:
    for name, value in facts.items():
        shown = ", ".join(map(str, value)) if isinstance(value, list) else value
        yield f"{name.replace('_', ' ').capitalize()}: {shown}"


def timeline_lines(timeline: list[Record], heading: str = "Attempt") -> Iterator[str]:
    for attempt in timeline:
        facts = [attempt["state"], f"job {attempt['job']} on {attempt['backend']}"]
        facts += [counted(attempt["restarts"], "restart")] if attempt["restarts"] else []
        yield f"{heading} {attempt['attempt']}: {', '.join(facts)}"
        yield from (f"  {line}" for line in platform_lines(attempt["platform"]))
        entries = [f"  {clock(entry['at'])}  {entry['event']}" for entry in attempt["events"]]
        if len(entries) > _MOST_EVENTS:
            entries[2 : 3 - _MOST_EVENTS] = [f"  ({len(entries) + 1 - _MOST_EVENTS} more events)"]
        yield from entries
        if attempt["reason"] and not any(attempt["reason"] in entry for entry in entries):
            yield f"  {clock(attempt['ended_at'] or time.time())}  Ended: {attempt['reason']}."


def clock(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def position(progress: JobResult) -> str:
    """Format a job's step, loss and remaining time."""
    step, total, loss, left = progress.step, progress.total, progress.loss, progress.seconds_left
    # An evaluation counts the answers of both models together.
    unit = " answers" if progress.phase == "generating" else ""
    parts = [
        step is not None and f"{step:,}" + (f"/{total:,}" if total else "") + unit,
        loss is not None and f"loss {loss:.4f}",
        left and f"{duration(left)} left",
    ]
    return "  ".join(part for part in parts if part)
