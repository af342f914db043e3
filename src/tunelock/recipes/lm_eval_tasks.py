"""Runs an lm-eval task: `python -m tunelock.recipes.lm_eval_tasks CONFIG.json` tries one.

The trial needs no model and no torch. It gives each question a blank answer, and writes the task's
`rows` and its `metrics` to the file `result`. A benchmark's options:

- `task`: the name of a task or a group, or a YAML file below the working directory;
- `limit`, `shots` and `max_new_tokens`: lm-eval's `limit`, `num_fewshot` and `max_gen_toks`.
"""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any
from unittest import mock

import lm_eval
from lm_eval.api.model import LM
from lm_eval.api.registry import get_metric_aggregation
from lm_eval.tasks import TaskManager

from tunelock.errors import InputError, suggest
from tunelock.recipes import program

Sample = Mapping[str, Any]
"""What lm-eval logs of one row under one filter."""

_BLANK = {"generate_until": "", "loglikelihood": (-1.0, False), "loglikelihood_rolling": -1.0}
_MEANS = ("mean", "nanmean")


class BlankModel(LM):  # type: ignore[misc]
    """Gives every request a blank answer. A subclass gives real ones in `answer`."""

    tokenizer_name = "tunelock"

    def answer(self, kind: str, requests: Sequence[Any]) -> list[Any]:
        return [_BLANK[kind]] * len(requests)

    def generate_until(self, requests: Sequence[Any]) -> list[Any]:
        return self.answer("generate_until", requests)

    def loglikelihood(self, requests: Sequence[Any]) -> list[Any]:
        return self.answer("loglikelihood", requests)

    def loglikelihood_rolling(self, requests: Sequence[Any]) -> list[Any]:
        return self.answer("loglikelihood_rolling", requests)

    def apply_chat_template(self, history: Sequence[Mapping[str, str]], **_: Any) -> str:
        """Return the question alone, without its examples."""
        return next(turn["content"] for turn in reversed(history) if turn["role"] == "user")


def run_task(model: BlankModel, benchmark: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return lm-eval's results, with its seeds and with the examples as earlier turns of a chat."""
    name, tokens = benchmark["task"], benchmark.get("max_new_tokens")
    is_file = Path(name).is_file()
    manager = _manager(not is_file)
    if not is_file and name not in manager.all_tasks:
        hint = suggest(name, manager.all_tasks) or "`lm-eval ls tasks` lists them."
        raise InputError(f"lm-eval has no task '{name}'.", hint)
    # Describing the environment takes seconds, and nothing reads it.
    with mock.patch("lm_eval.evaluator.add_env_info"):
        results: Mapping[str, Any] = lm_eval.simple_evaluate(
            model,
            tasks=[name],
            task_manager=manager,
            limit=benchmark.get("limit"),
            num_fewshot=benchmark.get("shots"),
            gen_kwargs={"max_gen_toks": tokens} if tokens else None,
            apply_chat_template=True,
            fewshot_as_multiturn=True,
            bootstrap_iters=0,
            # Seeding torch would import it, and blank answers need none.
            **({"torch_random_seed": None} if type(model) is BlankModel else {}),
        )
    return results


@cache
def _manager(has_own_tasks: bool) -> Any:
    """Return an index of tasks. Reading all of lm-eval's own takes many seconds."""
    return TaskManager(include_defaults=has_own_tasks)


def samples_by_row(results: Mapping[str, Any]) -> dict[tuple[str, int], list[Sample]]:
    """Return each row's samples, one for each filter, by its task and its number there."""
    found: dict[tuple[str, int], list[Sample]] = {}
    for task, samples in results["samples"].items():
        for sample in samples:
            found.setdefault((task, sample["doc_id"]), []).append(sample)
    return found


def scores_of(samples: Sequence[Sample]) -> dict[str, float]:
    """Return a row's scores that are one number, by names such as `exact_match,strict-match`."""
    return {
        _name(metric, sample): float(score)
        for sample in samples
        for metric in sample["metrics"]
        if isinstance(score := _plain(sample[metric]), Real) and math.isfinite(score)
    }


def _plain(score: Any) -> Any:
    """Return one of NumPy's scalars as Python's own."""
    return score.item() if getattr(score, "shape", None) == () else score


def _name(metric: str, sample: Sample) -> str:
    return metric if sample["filter"] == "none" else f"{metric},{sample['filter']}"


def _row(task: str, sample: Sample) -> dict[str, Any]:
    (question, *_), target = sample["arguments"][0], sample["target"]
    choices = [arguments[-1] for arguments in sample["arguments"]]
    if isinstance(target, int) and len(choices) > 1 and 0 <= target < len(choices):
        target = choices[target].strip()
    return {
        "task": task,
        **{key: sample[key] for key in ("doc_id", "doc_hash")},
        "prompt": [{"role": "user", "content": question}],
        "reference": str(target),
    }


def _row_means(
    results: Mapping[str, Any], task: str, samples: Sequence[Sample]
) -> Iterator[tuple[str, bool]]:
    """Yield the metrics that are a mean of the rows' scores, each with whether lower is better.

    Others, such as a perplexity or a corpus's BLEU, have no score of a row to pair.
    """
    listed = results["configs"][task].get("metric_list") or []
    given = {each["metric"]: each.get("aggregation") for each in listed}
    scores = scores_of(samples)
    for sample in samples:
        for metric in (each for each in sample["metrics"] if _name(each, sample) in scores):
            usual = getattr(get_metric_aggregation(metric), "__name__", "mean")
            if (given.get(metric) or usual) in _MEANS:
                yield _name(metric, sample), results["higher_is_better"][task].get(metric) is False


def _try(config: dict[str, Any], _: program.Progress) -> None:
    results = run_task(BlankModel(), config)
    rows = samples_by_row(results)
    by_task = {task: samples for (task, _), samples in rows.items()}
    first, *others = (dict(_row_means(results, *each)) for each in by_task.items())
    result = {
        "rows": [_row(task, samples[0]) for (task, _), samples in rows.items()],
        "metrics": {name: first[name] for name in first if all(name in each for each in others)},
    }
    Path(config["result"]).write_text(json.dumps(result), encoding="utf-8")


if __name__ == "__main__":
    sys.exit(program.run(_try))
