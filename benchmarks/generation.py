"""Generation: three-shot GSM8K beside lm-eval, and mixed lengths beside static batches."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks import peers
from benchmarks.bench import ROOT, TUNELOCK, Bench, Sample, expect, say
from benchmarks.tables import Row, comparison_row
from benchmarks.training import fetch_model

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = 24
SHOTS = 3
MAX_NEW_TOKENS = 256
STOP = ["Question:"]
BATCH_SIZES = (2, 4, 8)

STATIC_BATCHES = "98e8914"
"""The last commit whose generation did not refill a batch."""
MIXED_ANSWERS = 200
MIXED_TOKENS = 512
COUNTRIES = """
    France Japan Peru Egypt Canada Italy Kenya India Norway Brazil Spain China Greece Mexico Poland
    Turkey Chile Sweden Portugal Australia
""".split()  # noqa: SIM905
QUESTIONS_ON_A_COUNTRY = (
    "What is the capital of {}?",
    "Which language is spoken in {}? Answer in one word.",
    "On which continent is {}?",
    "Is {} larger than Belgium? Answer yes or no.",
    "Name the currency of {}, and nothing else.",
    "Translate into German: I live in {}.",
    "Say in one sentence what {} is known for.",
    "Does {} have a coast?",
    "Correct the grammar of this sentence: She go to {} last year.",
)
ESSAYS = (
    "Write a long essay on {}.",
    "Tell the whole history of {} in detail.",
    "Plan a trip of two weeks through {}, day by day.",
    "Write a long story about a child who grows up in a village in {}.",
)


def gsm8k(bench: Bench) -> Iterator[Row]:
    from tunelock.data.sampling import shuffled

    lm_eval = peers.installed("lm-eval") / "lm-eval"
    count, limit = bench.size(QUESTIONS, 2), bench.size(MAX_NEW_TOKENS, 8)
    rows = _test_rows(count + SHOTS)
    questions, examples = rows[:count], rows[count:]
    spec = {
        "name": "gsm8k",
        "model": MODEL,
        "data": {"train": "examples.jsonl", "eval": "questions.jsonl"},
        "evaluate": {"metric": "numeric", "shots": SHOTS, "max_new_tokens": limit, "stop": STOP},
    }
    task = {
        "task": "same_gsm8k",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "questions.jsonl"}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "{{question}}",
        "doc_to_target": "{{answer}}",
        "num_fewshot": SHOTS,
        # In the order in which tunelock draws them.
        "fewshot_config": {
            "sampler": "first_n",
            "samples": [examples[i] for i in shuffled(SHOTS, 0)],
        },
        "generation_kwargs": {"do_sample": False, "max_gen_toks": limit, "until": STOP},
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }
    files = {"questions.jsonl": _lines(questions), "examples.jsonl": _lines(examples)}
    project = bench.project("gsm8k", {"spec.yaml": spec, "task/task.yaml": task, **files})
    bench.environment["HF_DATASETS_CACHE"] = str(bench.folder / "datasets")
    fetch_model(MODEL)
    bench.start_server()
    texts: dict[str, list[str]] = {}

    def ours() -> Sample:
        bench.forget_runs()
        sample = bench.measure(TUNELOCK, "eval", "spec.yaml", "--json", cwd=project)
        expect("the step `evaluate`", sample.json["steps"]["evaluate"], "ran")
        texts["ours"] = _our_texts(bench, sample)
        return sample

    def theirs(batch_size: int) -> Sample:
        shutil.rmtree(project / "results", ignore_errors=True)
        flags = (
            f"--model hf --model_args pretrained={MODEL},dtype=float32 --device cpu "
            f"--include_path task --tasks same_gsm8k --batch_size {batch_size} "
            "--apply_chat_template --fewshot_as_multiturn --log_samples --output_path results"
        )
        sample = bench.measure(lm_eval, *flags.split(), cwd=project)
        (log,) = project.glob("results/*/samples_*.jsonl")
        logged = sorted(map(json.loads, log.read_bytes().splitlines()), key=lambda r: r["doc_id"])
        texts["theirs"] = [row["resps"][0][0] for row in logged]
        return sample

    sizes = BATCH_SIZES[:1] if bench.quick else BATCH_SIZES
    best = min(sizes, key=lambda size: theirs(size).seconds) if len(sizes) > 1 else sizes[0]
    samples = bench.alternate(ours, partial(theirs, best), rounds=2)
    say(f"    CPU: {samples[0].cpu_seconds:.0f} s and {samples[1].cpu_seconds:.0f} s")
    expect("how many answers", (len(texts["ours"]), len(texts["theirs"])), (count, count))
    for number, pair in enumerate(zip(texts["ours"], texts["theirs"], strict=True), 1):
        expect(f"the answer to question {number}", *pair)
    work = f"Three-shot GSM8K ({count} answers, all equal)"
    yield comparison_row(work, samples[0], f"lm-eval, batches of {best}", samples[1], 0.35)


def mixed_lengths(bench: Bench) -> Iterator[Row]:
    """Run the generation job alone, on prompts of which one in ten asks for a long text."""
    from huggingface_hub import snapshot_download

    texts = [
        text.format(country)
        for number, country in enumerate(COUNTRIES)
        for text in (*QUESTIONS_ON_A_COUNTRY, ESSAYS[number % len(ESSAYS)])
    ][: bench.size(MIXED_ANSWERS, 10)]
    model = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    asked = {"name": "answers", "model": model, "max_new_tokens": bench.size(MIXED_TOKENS, 16)}
    prompts = _lines([{"prompt": [{"role": "user", "content": text}]} for text in texts])
    project = bench.project("mixed", {"config.json": {"sets": [asked]}, "prompts.jsonl": prompts})
    archive, old = bench.folder / "old.tar", bench.folder / "old"
    bench.call("git", "archive", "-o", archive, STATIC_BATCHES, "src/tunelock", cwd=ROOT)
    old.mkdir(exist_ok=True)
    bench.call("tar", "-xf", archive, "-C", old)
    bench.call(sys.executable, "-m", "compileall", "-q", old / "src/tunelock")
    answers: dict[Path, list[dict[str, Any]]] = {}

    def generate(tree: Path) -> Sample:
        shutil.rmtree(project / "saved", ignore_errors=True)
        folders = {"DATA": ".", "OUTPUT": "output", "CHECKPOINT": "saved"}
        bench.environment |= {f"TUNELOCK_{name}_DIR": path for name, path in folders.items()}
        bench.environment["PYTHONPATH"] = str(tree / "src")
        recipe = (sys.executable, "-m", "tunelock.recipes.generate", "config.json")
        sample = bench.measure(*recipe, cwd=project)
        lines = (project / "output/answers.jsonl").read_bytes().splitlines()
        answers[tree] = list(map(json.loads, lines))
        return sample

    ours, theirs = bench.alternate(partial(generate, ROOT), partial(generate, old), rounds=2)
    say(f"    CPU: {ours.cpu_seconds:.0f} s and {theirs.cpu_seconds:.0f} s")
    # Only today's records have this key, which shows that the other side ran the old code.
    expect("who counted tokens", ["tokens" in answers[t][0] for t in (ROOT, old)], [True, False])
    for number, pair in enumerate(zip(answers[ROOT], answers[old], strict=True), 1):
        expect(f"the answer to prompt {number}", *(each["text"] for each in pair))
    lengths = sorted(each["tokens"] for each in answers[ROOT])
    work = (
        f"{len(lengths)} equal answers of {lengths[0]} to {lengths[-1]} tokens, "
        f"with a median of {lengths[len(lengths) // 2]}"
    )
    yield comparison_row(work, ours, f"static batches, at {STATIC_BATCHES}", theirs, 0.6)


def _test_rows(count: int) -> list[dict[str, str]]:
    if folder := os.environ.get("BENCH_GSM8K"):
        with Path(folder, "test.jsonl").open("rb") as lines:
            return [json.loads(line) for line in islice(lines, count)]
    from datasets import load_dataset

    return list(load_dataset("openai/gsm8k", "main", split=f"test[:{count}]"))


def _our_texts(bench: Bench, sample: Sample) -> list[str]:
    from tunelock.evaluation.verdict import Verdict
    from tunelock.runs.verdicts import read_scores
    from tunelock.store import open_store

    verdict = Verdict.model_validate(sample.json["evaluation"])
    with patch.dict(os.environ, TUNELOCK_HOME=str(bench.home)):
        scores = read_scores(open_store(str(bench.home / "store")), verdict)
        return [row.candidate.text or "" for row in scores]


def _lines(rows: list[dict[str, Any]]) -> str:
    return "".join(f"{json.dumps(row)}\n" for row in rows)
