"""Generates answers to prompts: `python -m tunelock.recipes.generate CONFIG.json`.

Each of its `sets` is one model on one file, and gives greedy answers or likelihoods. Its options:

- `max_new_tokens`, and `thinking_tokens` more for a generation that thinks;
- `stop`: texts that end an answer's content;
- `engine`: `vllm` generates in place of transformers, where it can;
- `likelihood`: give losses and no answers;
- `rewards`, and the `training` that they were called in: score each answer as GRPO does;
- `tools` to offer and run, for at most `tool_rounds` rounds of calls;
- `benchmark`: give lm-eval's scores, as `benchmark.py` describes;
- `so_far`: a file with the journal of an earlier job, to go on from;
- `optional`: if a row is unusable, skip the set and do not fail.
"""

from __future__ import annotations

import json
import shutil
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from tunelock.errors import InputError
from tunelock.placement import Placement
from tunelock.recipes import program, replicas, vllm_engine
from tunelock.recipes.attention import Tokens
from tunelock.recipes.decoding import Request, free_memory
from tunelock.recipes.held_out_rewards import HeldOutRewards
from tunelock.recipes.likelihood import losses
from tunelock.recipes.loaded_model import LoadedModel, ModelFiles
from tunelock.recipes.program import Progress
from tunelock.recipes.responses import Response, ResponseParser
from tunelock.recipes.rewards import as_completion
from tunelock.recipes.tools import Message, ResultEncoder, Toolbox

_PROMPTS = "prompts.jsonl"
# Finished answers are scored and saved in batches of this size, or after this time.
_USUAL_BATCH = 32
_SAVE_SECONDS = 30

Answers = dict[int, dict[str, Any]]
Rows = Mapping[int, Mapping[str, Any]]
Encoded = TypeVar("Encoded")


class _UnusableRowError(InputError):
    """A row cannot be encoded, or is too long for the model."""

    code = "unusable_row"


class Journal:
    """The answers so far, one batch to a line, so that a restart carries on."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.answers: Answers = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        whole = 0
        with path.open("r+b") as file:
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self.answers.update(json.loads(line))
                whole += len(line)
            # A kill may have torn the last line.
            file.truncate(whole)

    def add(self, batch: Answers) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(list(batch.items())) + "\n")
        self.answers.update(batch)


@dataclass(frozen=True)
class _Set:
    """One entry of `sets`, with the rows of its file."""

    entry: Mapping[str, Any]
    rows: Sequence[Mapping[str, Any]]
    waiting: Rows
    """The rows that have no answer yet, by their index."""

    def share(self, rank: int, count: int) -> _Set:
        return replace(self, waiting=dict(islice(self.waiting.items(), rank, None, count)))


def generate(config: dict[str, Any], progress: Progress) -> None:
    data, output = map(program.required_path, ("TUNELOCK_DATA_DIR", "TUNELOCK_OUTPUT_DIR"))
    checkpoints = program.required_path("TUNELOCK_CHECKPOINT_DIR")
    output.mkdir(parents=True, exist_ok=True)
    entries = [{"prompts": _PROMPTS, **config, **entry} for entry in config.get("sets", [])]
    files = {
        name: [row for _, row in program.read_rows(data / name)]
        for name in {entry["prompts"] for entry in entries}
    }
    journals = {}
    for entry in entries:
        path = checkpoints / f"{entry['name']}.jsonl"
        if entry.get("so_far") and not path.exists():
            shutil.copyfile(data / entry["so_far"], path)
        journals[entry["name"]] = Journal(path)
    total = sum(len(files[entry["prompts"]]) for entry in entries)

    def report() -> None:
        done = sum(len(journal.answers) for journal in journals.values())
        progress.write({"step": done, "total": total})
        progress.say(f"answered {done}/{total}")

    report()
    by_model: dict[ModelFiles, list[_Set]] = {}
    for entry in entries:
        rows, answered = files[entry["prompts"]], journals[entry["name"]].answers
        if waiting := {index: row for index, row in enumerate(rows) if index not in answered}:
            by_model.setdefault(ModelFiles.of(entry), []).append(_Set(entry, rows, waiting))
    # One model at a time, so that each has all of the memory.
    for model, sets in by_model.items():
        progress.phase("loading")
        with closing(_answer_on_all_gpus(model, sets, progress)) as batches:
            for name, batch in batches:
                journals[name].add(batch)
                report()
        free_memory()
    for name, journal in journals.items():
        with (output / f"{name}.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(f"{json.dumps(each)}\n" for _, each in sorted(journal.answers.items()))


def _answer_on_all_gpus(
    model: ModelFiles, sets: list[_Set], progress: Progress
) -> Generator[tuple[str, Answers], None, None]:
    """Share the rows among as many copies of the model as the machine has room for."""
    placement = model.placement()
    count = min(placement.replicas, max(len(each.waiting) for each in sets))
    if placement.gpus:
        progress.say(replace(placement, replicas=count).describe())
    if model.uses_vllm and (obstacle := vllm_engine.obstacle(model.adapter, placement)):
        progress.warn(f"transformers generates in place of vLLM, since {obstacle}.")
        model = replace(model, uses_vllm=False)
    # vLLM gives its memory back only when its process ends.
    if count == 1 and not model.uses_vllm:
        return _answer(model, placement, sets, progress)
    shares = [[each.share(rank, count) for each in sets] for rank in range(count)]
    calls = [(model, placement, share, progress) for share in shares]
    return replicas.in_processes(_answer, calls, placement.gpus)


def _answer(
    model: ModelFiles, placement: Placement, sets: list[_Set], progress: Progress
) -> Generator[tuple[str, Answers], None, None]:
    """Load one copy of a model, and yield batches of records with the name of their set."""
    loaded = LoadedModel(model, placement)
    for each in (each for each in sets if each.waiting):
        name = each.entry["name"]
        try:
            for batch in _run_set(loaded, each.entry, each.rows, each.waiting, progress):
                yield name, {i: {**one, "precision": loaded.precision} for i, one in batch.items()}
        except _UnusableRowError as error:
            if not each.entry.get("optional"):
                raise
            yield name, {index: {"skipped": str(error)} for index in range(len(each.rows))}


def _run_set(
    loaded: LoadedModel,
    entry: Mapping[str, Any],
    rows: Sequence[Mapping[str, Any]],
    waiting: Rows,
    progress: Progress,
) -> Iterator[Answers]:
    """Yield the records of the rows that are waiting, a batch at a time."""
    if entry.get("benchmark"):
        # Imported late, since lm-eval is optional.
        from tunelock.recipes.benchmark import score_benchmark

        yield score_benchmark(loaded, entry, waiting, progress)
        return
    if entry.get("likelihood"):
        yield from _likelihoods(loaded, entry, waiting, progress)
        return
    with closing(Toolbox(entry.get("tools", []))) as toolbox:
        offered = {index: toolbox.offered_to(row) for index, row in waiting.items()}
        generation = _Generation(loaded, entry, offered, toolbox, progress)
        yield from _generated(generation, entry, rows, toolbox, progress)


def _generated(
    generation: _Generation,
    entry: Mapping[str, Any],
    rows: Sequence[Mapping[str, Any]],
    toolbox: Toolbox,
    progress: Progress,
) -> Iterator[Answers]:
    if not entry.get("rewards"):
        for batch in generation.batches():
            yield {index: _record(*answer) for index, answer in batch.items()}
        return
    every_row = [toolbox.offered_to(row["row"]) for row in rows]
    with closing(
        HeldOutRewards(entry["rewards"], every_row, **entry.get("training", {}))
    ) as rewards:
        for batch in generation.batches():
            progress.phase("scoring")
            totals = rewards.totals([(every_row[index], *batch[index]) for index in batch])
            yield {
                index: {**_record(*answer), "reward": total}
                for (index, answer), total in zip(batch.items(), totals, strict=True)
            }


def _record(ids: Tokens, response: Response) -> dict[str, Any]:
    has_calls = response.tool_calls or response.malformed_call
    return {
        "text": response.content,
        "reasoning": response.reasoning,
        "tool_calls": response.tool_calls,
        "malformed_call": response.malformed_call,
        "capped": response.capped,
        "tokens": len(ids),
        **({"earlier": response.earlier} if response.earlier else {}),
        **({"text_with_calls": response.content_with_calls} if has_calls else {}),
    }


class _Generation:
    """One model's greedy answers to the rows of one set."""

    def __init__(
        self,
        loaded: LoadedModel,
        entry: Mapping[str, Any],
        rows: Rows,
        toolbox: Toolbox,
        progress: Progress,
    ) -> None:
        encoder = loaded.encoder
        self._prompts = _encoded(rows, lambda row: encoder.prompt(row["prompt"], row.get("tools")))
        longest = max(rows, key=lambda index: len(self._prompts[index]))
        if (length := len(self._prompts[longest])) >= loaded.context:
            raise _UnusableRowError(
                f"Held-out row {longest + 1}: the prompt has {length} tokens, "
                f"and the model reads {loaded.context}.",
                "Shorten it, or show fewer examples.",
            )
        self._rows = rows
        self._context = loaded.context
        self._max_new_tokens: int = entry.get("max_new_tokens") or 256
        self._thinking_tokens: int = entry.get("thinking_tokens") or 0
        self._stops: list[str] = entry.get("stop") or []
        self._batch_size: int | None = entry.get("batch_size")
        self._parser = ResponseParser(loaded.tokenizer, encoder.template, loaded.stop_ids)
        self._loaded = loaded
        self._toolbox = toolbox
        self._tool_rounds: int | None = entry.get("tool_rounds") if toolbox.functions else 0
        if toolbox.functions:
            self._results = ResultEncoder(encoder, loaded.tokenizer, loaded.stop_ids)
        self._on_token = partial(progress.phase, "generating")
        self._on_token()

    def batches(self) -> Iterator[dict[int, tuple[Tokens, Response]]]:
        """Yield finished answers by their row's index: the tokens, and what they were parsed to."""
        batch, due = {}, time.monotonic() + _SAVE_SECONDS
        for index, ids, response in self._answers():
            batch[index] = ids, response
            if len(batch) == (self._batch_size or _USUAL_BATCH) or time.monotonic() > due:
                yield dict(sorted(batch.items()))
                batch, due = {}, time.monotonic() + _SAVE_SECONDS
        if batch:
            yield dict(sorted(batch.items()))

    def _answers(self) -> Iterator[tuple[int, Tokens, Response]]:
        """Yield each row's last turn, with all tokens after its first prompt.

        The results of a turn's calls extend its prompt, if they leave room for another turn.
        """
        most = self._max_new_tokens + self._thinking_tokens
        starts = {index: len(ids) for index, ids in self._prompts.items()}
        ends = {index: min(start + most, self._context) for index, start in starts.items()}
        earlier: dict[int, list[Message]] = {index: [] for index in starts}
        rounds = 0
        while earlier:
            prompts = {index: self._prompts[index] for index in earlier}
            requests = {i: Request(ids, ends[i] - len(ids)) for i, ids in prompts.items()}
            for index, ids in self._loaded.decode(
                requests, self._has_stopped, self._on_token, self._batch_size
            ):
                response = replace(self._parse(index, ids), earlier=earlier.pop(index))
                so_far = prompts[index] + ids
                results = [] if rounds == self._tool_rounds else self._toolbox.run(response)
                if results and len(longer := so_far + self._results.encode(results)) < ends[index]:
                    self._prompts[index] = longer
                    earlier[index] = [*as_completion(response, self._rows[index]), *results]
                else:
                    yield index, so_far[starts[index] :], response
            rounds += 1

    def _has_stopped(self, index: int, ids: Tokens) -> bool:
        """Return whether an answer has met a stop text, or its limit without having thought."""
        if len(ids) == self._max_new_tokens:
            response = self._parse(index, ids)
            if not (response.is_thinking or response.reasoning):
                return True
        if not self._stops:
            return False
        # No token is shorter than a byte.
        tail = self._parser.decode(ids[-max(len(text.encode()) for text in self._stops) - 1 :])
        return any(text in tail for text in self._stops) and not self._parse(index, ids).capped

    def _parse(self, index: int, ids: Tokens) -> Response:
        tools = self._rows[index].get("tools")
        return self._parser.parse(self._prompts[index], ids, tools, self._stops)


def _likelihoods(
    loaded: LoadedModel, entry: Mapping[str, Any], rows: Rows, progress: Progress
) -> Iterator[Answers]:
    """Give each row's answer, or both sides of its pair, a total loss and a count of tokens."""

    def total(parts: list[dict[str, float]]) -> dict[str, float]:
        return {key: sum(part[key] for part in parts) for key in ("loss", "tokens")}

    by_side = _encoded(rows, loaded.encoder.sides)
    examples = {index: list(chain(*each)) for index, each in by_side.items()}
    order = sorted(examples, key=lambda index: -max(len(e.input_ids) for e in examples[index]))
    size = entry.get("batch_size") or _USUAL_BATCH
    for start in range(0, len(order), size):
        batch = order[start : start + size]
        flat = [example for index in batch for example in examples[index]]
        found = losses(loaded.model, flat, loaded.context, lambda: progress.phase("scoring"))
        yield {
            index: {"sides": [total([next(found) for _ in side]) for side in by_side[index]]}
            for index in batch
        }


def _encoded(rows: Rows, encode: Callable[[Mapping[str, Any]], Encoded]) -> dict[int, Encoded]:
    encoded = {}
    for index, row in rows.items():
        try:
            encoded[index] = encode(row)
        except InputError as error:
            raise _UnusableRowError(
                f"Held-out row {index + 1}: {error.message}", error.hint
            ) from None
    return encoded


def main(argv: Sequence[str] | None = None) -> int:
    return program.run(generate, argv)


if __name__ == "__main__":
    sys.exit(main())
