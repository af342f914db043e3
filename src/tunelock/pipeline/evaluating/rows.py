"""Reads a suite's rows, chooses and checks its metric, and draws its few-shot examples."""

import json
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from tunelock.errors import InputError
from tunelock.evaluation.defaults import (
    default_metric,
    find_labels,
    has_short_answers,
    rows_with_calls,
)
from tunelock.evaluation.items import Item, item_of, items_for, read_items
from tunelock.evaluation.metrics import (
    BUILT_IN,
    JUDGE,
    LIKELIHOOD,
    LOSS,
    REWARD,
    REWARD_ACCURACY,
    TOOL_CALL,
)
from tunelock.evaluation.spec_problems import gate_problems
from tunelock.evaluation.suites import Suite
from tunelock.matching import MATCHERS
from tunelock.pipeline.evaluating.staged import FewShot
from tunelock.runs.references import fetch_staged
from tunelock.runs.scratch import scratch_folder
from tunelock.spec.evaluate import MAIN
from tunelock.spec.root import Spec
from tunelock.store import Store
from tunelock.store.records import Record

_SPARE_EXAMPLES = 32
_FEW_SHOTS = 3
_LONGEST_EXAMPLES = 4000
"""In characters. Longer ones would cost more than the comparison is worth."""


def fetch_rows(store: Store, tree: str, role: str, folder: Path) -> Path:
    """Download one role's rows, with the record of where each came from, and return the file."""
    fetch_staged(store, tree, folder, lambda name: name.startswith(role))
    return folder / f"{role}.jsonl"


def held_out_items(store: Store, tree: str) -> list[Item]:
    with scratch_folder() as folder:
        return read_items(fetch_rows(store, tree, "eval", folder))


def reading_method(spec: Spec, suite: Suite) -> str:
    """Return the method whose shape suits a suite's own rows. GRPO's keeps every column."""
    # In any other shape, an answer with a thumbs-down would become a reference.
    if spec.train.method == "kto":
        return "kto"
    # Another task's rows have neither the rewards' columns nor, in GRPO's shape, their calls.
    is_default = suite.metric is None and not is_trained_task(suite)
    is_rewarded = spec.train.method == "grpo" and suite.metric not in (
        *LIKELIHOOD,
        JUDGE,
        TOOL_CALL,
    )
    if (is_rewarded and not is_default) or suite.metric_file or suite.settings.pattern:
        return "grpo"
    return "dpo" if suite.metric in (None, *LIKELIHOOD) and suite.metric != LOSS else "sft"


def choose_metric(
    spec: Spec, suite: Suite, items: Sequence[Item], labels: Collection[str], folder: Path
) -> str:
    """Return the metric, having made sure that it can score every row and serve the gate."""
    method = spec.train.method if is_trained_task(suite) else None
    metric = suite.metric or default_metric(items, method, labels)
    if suite.metric is None and metric == LOSS and suite.settings.judge:
        metric = JUDGE if all(item.prompt for item in items) else LOSS
    if suite.baseline.endpoint and metric in (*LIKELIHOOD, REWARD):
        raise InputError(
            f"{suite.key}.baseline: the default metric of these rows is {metric}, which cannot "
            "score an endpoint.",
            f"Add '{suite.key}.judge', or set '{suite.key}.metric' to one that reads the answers.",
        )
    if suite.metric is None and suite.settings.gate:
        _refuse_gate_that_misses_wrong_answers(suite, metric, items)
    needs_answers = metric == REWARD and any(r.name in MATCHERS for r in spec.train.rewards)
    shots = max(suite.settings.shots, suite.baseline_shots)
    _check_feedback(suite, metric, items)
    scored = {item.index for item in items_for(metric, items)}
    for index, item in enumerate(items):
        if item.index not in scored:
            continue
        fault = item.unfit_for(metric, suite.settings.pattern, shots)
        if needs_answers and item.reference is None:
            fault = item.unfit_for("exact_match", None, shots)
        if fault:
            from tunelock.data.origins import Origins

            raise InputError(
                f"{Origins.load(folder, 'eval').of(index)}: this held-out row {fault}, so it "
                f"cannot be scored by {metric}.",
                "Correct the row, name its columns under "
                f"'{suite.key if suite.data else 'data'}.columns', or choose another "
                f"'{suite.key}.metric'.",
            )
    for limit, problem in gate_problems(suite, metric) if metric in BUILT_IN else ():
        raise InputError(f"{suite.key}.gate.{limit}: {problem}")
    return metric


def _check_feedback(suite: Suite, metric: str, items: Sequence[Item]) -> None:
    """Refuse KTO's rows if they leave the metric nothing to measure."""
    kinds = {item.is_desirable for item in items}
    if metric == REWARD_ACCURACY and kinds not in ({None}, {True, False}):
        raise InputError(
            f"{suite.key}: {metric} needs preference pairs alone, or else both desirable and "
            "undesirable answers alone.",
            "Hold out more rows, with 'data.stratify'.",
        )
    if not items_for(metric, items):
        raise InputError(
            f"{suite.key}: every held-out answer is undesirable, so {metric} has no reference.",
            "Hold out more rows, with 'data.stratify'.",
        )


def _refuse_gate_that_misses_wrong_answers(
    suite: Suite, metric: str, items: Sequence[Item]
) -> None:
    """Refuse a gate on a default metric under which wrong answers score well."""
    if metric == LOSS and any(item.prompt for item in items):
        raise InputError(
            f"{suite.key}.gate: these answers are too long to match, so the default metric is "
            f"{LOSS}. That shows only closeness to the references' style: a model that gives "
            "wrong answers can pass.",
            f"Set '{suite.key}.metric' to one that checks the answers, such as contains, regex, "
            f"token_f1, {JUDGE} or your own, or to {LOSS} to gate on style.",
        )
    if metric == TOOL_CALL and (calling := len(rows_with_calls(items))) * 2 < len(items):
        raise InputError(
            f"{suite.key}.gate: the default metric is {TOOL_CALL}, but only {calling:,} of "
            f"{len(items):,} held-out rows call a tool. It takes any text for a right answer to "
            "the others: a model that gives wrong answers can pass.",
            f"Set '{suite.key}.metric' to one that checks text and calls, such as exact_match or "
            f"contains, or to {TOOL_CALL} to gate on the calls alone.",
        )


def choose_examples(
    suite: Suite, items: Sequence[Item], training: Callable[[], Path], count: int, seed: int
) -> list[Record]:
    """Draw the examples that the suite asks for from the `count` training rows."""
    wanted = max(suite.settings.shots, suite.baseline_shots)
    usable = _draw(items, training, count, seed, wanted) if wanted else []
    if len(usable) < wanted:
        raise InputError(
            f"{suite.key}: {wanted} examples are asked for, and the training rows give "
            f"{len(usable)} with a prompt and an answer that are not held out.",
            "Lower 'shots'.",
        )
    return [example.row for example in usable[:wanted]]


def choose_few_shot(
    suite: Suite,
    metric: str,
    items: Sequence[Item],
    labels: Collection[str],
    training: Callable[[], Path],
    count: int,
    seed: int,
) -> FewShot | None:
    """Return the examples and labels with which the default baseline is asked a second time.

    A base model that was never shown the format of short answers scores near 0 whatever it knows.
    """
    is_default = suite.settings.baseline is None and not suite.settings.shots
    if not (is_default and has_short_answers(items)) or metric in (
        *LIKELIHOOD,
        JUDGE,
        REWARD,
        TOOL_CALL,
    ):
        return None
    has_examples = count and is_trained_task(suite)
    drawn = _draw(items, training, count, seed, _FEW_SHOTS) if has_examples else []
    short = (e.row for e in drawn if len(json.dumps(e.row)) * _FEW_SHOTS <= _LONGEST_EXAMPLES)
    found = FewShot(examples=list(short)[:_FEW_SHOTS], labels=find_labels(items, labels))
    return found if found.examples or found.labels else None


def is_trained_task(suite: Suite) -> bool:
    """Return whether its rows are like the training rows. A further suite's own may be any."""
    return suite.name == MAIN or suite.data is None


def _draw(
    items: Sequence[Item], training: Callable[[], Path], count: int, seed: int, wanted: int
) -> list[Item]:
    """Return a few more training rows than `wanted`, without those whose prompt is held out."""
    from tunelock.data.sampling import shuffled

    drawn = shuffled(count, seed, most=2 * wanted + _SPARE_EXAMPLES).tolist()
    chosen = set(drawn)
    with training().open("rb") as lines:
        found = {i: item_of(json.loads(line)) for i, line in enumerate(lines) if i in chosen}
    asked = {json.dumps(item.prompt) for item in items}
    usable = [found[i] for i in drawn if found[i].prompt and found[i].reference is not None]
    return [example for example in usable if json.dumps(example.prompt) not in asked]
