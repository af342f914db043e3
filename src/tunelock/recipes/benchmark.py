"""Scores a model on an lm-eval task, through lm-eval's own class for transformers' models.

A set's `benchmark` has the options of `lm_eval_tasks.py`, and `files` is the folder of a local
task. Its rows are those that the trial listed.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from lm_eval.models.huggingface import HFLM

from tunelock.chat.reasoning import END_THINK
from tunelock.errors import InputError
from tunelock.recipes.decoding import free_memory
from tunelock.recipes.lm_eval_tasks import BlankModel, run_task, samples_by_row, scores_of
from tunelock.recipes.loaded_model import LoadedModel
from tunelock.recipes.models import unadapted
from tunelock.recipes.program import Progress

_BATCH_ON_A_GPU = 32
_BATCH_IN_RAM = 8


class _Model(BlankModel):
    """Answers the `wanted` rows, and leaves the others to other copies of the model.

    Every copy builds all requests, since lm-eval draws each row's examples from one sequence.
    """

    def __init__(
        self, loaded: LoadedModel, wanted: Collection[tuple[str, int]], batch_size: int | None
    ) -> None:
        super().__init__()
        tokenizer = copy.deepcopy(loaded.tokenizer)
        template = tokenizer.chat_template = loaded.encoder.template.source
        usual = _BATCH_ON_A_GPU if loaded.model.device.type == "cuda" else _BATCH_IN_RAM
        self._wanted = wanted
        self._model = HFLM(
            loaded.model,
            backend="causal",
            tokenizer=tokenizer,
            batch_size=batch_size or usual,
            think_end_token=END_THINK if END_THINK in template else None,
        )

    def apply_chat_template(self, history: Sequence[Mapping[str, str]], **options: Any) -> str:
        return str(self._model.apply_chat_template(history, **options))

    def answer(self, kind: str, requests: Sequence[Any]) -> list[Any]:
        answers = super().answer(kind, requests)
        own = [
            n for n, each in enumerate(requests) if (each.task_name, each.doc_id) in self._wanted
        ]
        while own:
            try:
                given = getattr(self._model, kind)([requests[n] for n in own], disable_tqdm=True)
                for position, answer in zip(own, given, strict=True):
                    answers[position] = answer
                break
            except torch.OutOfMemoryError:
                if self._model.batch_size_per_gpu == 1:
                    raise
            # lm-eval takes the longest rows first, so little is lost.
            self._model.batch_size_per_gpu //= 2
            free_memory()
        return answers


def score_benchmark(
    loaded: LoadedModel,
    entry: Mapping[str, Any],
    rows: Mapping[int, Mapping[str, Any]],
    progress: Progress,
) -> dict[int, dict[str, Any]]:
    """Return each row's `scores` by metric, and its `text` if the task generates one."""
    ids = {index: (row["task"], row["doc_id"]) for index, row in rows.items()}
    inner = unadapted(loaded.model)
    with ExitStack() as stack:
        # A base model must stop where the tuned model's template ends a turn.
        stack.enter_context(
            mock.patch.object(inner.generation_config, "eos_token_id", loaded.stop_ids)
        )
        stack.enter_context(
            inner.get_input_embeddings().register_forward_hook(lambda *_: progress.phase("scoring"))
        )
        stack.callback(os.chdir, Path.cwd())
        os.chdir(entry.get("files") or ".")
        model = _Model(loaded, set(ids.values()), entry.get("batch_size"))
        found = samples_by_row(run_task(model, entry["benchmark"]))
    records = {}
    for index, row in rows.items():
        samples = found.get(ids[index])
        if not samples or samples[0]["doc_hash"] != row["doc_hash"]:
            raise InputError(
                f"The data set of the task {row['task']} has changed since its rows were listed.",
                "Run the spec with --refresh.",
            )
        first = samples[0]["resps"][0][0]
        text = first if isinstance(first, str) else None
        records[index] = {"scores": scores_of(samples), "text": text}
    return records
