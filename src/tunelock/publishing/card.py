"""Renders the model card of a publication from its lock."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tunelock.evaluation.formatting import (
    format_few_shot,
    gain_words,
    tool_lines,
    verdict_notes,
    weakest_first,
)
from tunelock.evaluation.verdict import Verdict
from tunelock.publishing.lock import INPUTS, Lock
from tunelock.publishing.portable import anonymized, base_name
from tunelock.runs import formatting
from tunelock.runs.exports import Export, score_table
from tunelock.runs.references import ADAPTER_CONFIG
from tunelock.spec.data import recorded_parts
from tunelock.spec.publishing import LOCK
from tunelock.store.records import Record
from tunelock.words import counted, flattened, printable

_METHODS = {
    "sft": "supervised fine-tuning",
    "dpo": "direct preference optimisation (DPO)",
    "kto": "Kahneman-Tversky optimisation (KTO)",
    "grpo": "group relative policy optimisation (GRPO)",
    "script": "its author's own program",
}
_EXPORTS = {
    "merged": "the whole model, for transformers or vLLM",
    "sagemaker": "a `model.tar.gz` for AWS's Hugging Face inference images",
    "gguf": "these files as `llama-server` scored them, and a Modelfile for Ollama",
}
_HUB_DATASET = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)")
_LONGEST_VALUE = 300
_MOST_LABELS = 100
_MACHINE_SETTINGS = ("env", "setup")
"""The keys of `train` that the card leaves out, since they say little about the model."""


def render_card(
    lock: Lock,
    staged: Record,
    gates: dict[str, Record],
    trained_rows: int | None = None,
    exports: Sequence[Export] = (),
) -> str:
    """Return the card as Markdown. `trained_rows` is how many rows were trained on, if known."""
    model = staged["model"].get("reference", {})
    sections = (
        _front_matter(lock, model),
        _summary(lock, model),
        _evaluation(lock, gates),
        _usage(lock, model),
        _exports(exports),
        _training(lock, trained_rows),
        _reproducing(lock),
    )
    return "\n\n".join(block for blocks in sections for block in blocks) + "\n"


def _front_matter(lock: Lock, model: Record) -> Iterator[str]:
    method, library = lock.inputs["method"], _library(lock)
    parts = recorded_parts(lock.spec.get("data", {}).get("train", {}))
    data = [path for part in parts for path in part.get("path", [])]
    datasets = sorted({found[1] for path in data if (found := _HUB_DATASET.match(path))})
    tags = ["tunelock", *([] if method == "script" else ["trl", method])]
    values = {
        "base_model": model.get("hub"),
        "base_model_relation": "hub" in model and ("adapter" if library == "peft" else "finetune"),
        "library_name": library,
        "pipeline_tag": method != "script" and "text-generation",
        "datasets": datasets,
        "tags": tags + (["lora"] if "lora" in lock.spec["train"] else []),
    }
    lines = [f"{key}: {json.dumps(value)}" for key, value in values.items() if value]
    yield "\n".join(["---", *lines, "---"])


def _summary(lock: Lock, model: Record) -> Iterator[str]:
    yield f"# {_text(lock.spec['name'])}"
    what = {"peft": "An adapter", "transformers": "A model", None: "The output"}[_library(lock)]
    base = ""
    if "hub" in model:
        link = f"https://huggingface.co/{model['hub']}/tree/{model['commit']}"
        base = f" from [{_text(model['hub'])}]({link})"
    elif model:
        base = f" from {_code(base_name(model)[2:])}, a model that is not on the Hub,"
    yield f"{what}, trained{base} by {_METHODS[lock.inputs['method']]}. Run: `{lock.run}`."


def _evaluation(lock: Lock, gates: dict[str, Record]) -> Iterator[str]:
    yield "## Evaluation"
    if lock.evaluation is None:
        yield "**This model was not evaluated, and no gate was applied.**"
        return
    verdict = Verdict.model_validate(lock.evaluation)
    if gates:
        yield "It passed the gate in the last column, which is the one that was applied."
    else:
        yield "**No gate was applied:** it was published whatever its scores."
    head = ("Suite", "Metric", "Rows", "Baseline", "This model", "Gain (95% interval)", "Gate")
    yield _table(head, [_suite(suite, gates.get(suite.suite)) for suite in verdict.all_suites])
    notes = [note for suite in verdict.all_suites if (note := _notes(suite))]
    if any(suite.interval for suite in verdict.all_suites):
        notes.append("Gains are paired row by row. The gain of a percentage is in points.")
    yield "\n".join(f"- {note}" for note in notes)
    for suite in verdict.all_suites:
        yield from _labels(suite)
        yield from _tool_use(suite)


def _suite(suite: Verdict, gate: Record | None) -> list[str]:
    gain = "-" if suite.gain is None else suite.format_gain(suite.gain)
    if suite.interval:
        low, high = map(suite.format_gain, suite.interval)
        gain += f" ({low} to {high}): {suite.outcome}"
    lower = " (lower is closer in style)" if suite.measures_style else " (lower is better)"
    rows = f"{suite.n or 0:,}" if suite.unit == "row" else counted(suite.n or 0, suite.unit)
    return [
        _text(suite.suite),
        _text(suite.metric) + (lower if suite.lower_is_better else ""),
        "-" if suite.n is None else rows,
        "-" if suite.baseline is None else suite.format_score(suite.baseline),
        f"**{suite.format_score(suite.candidate)}**",
        gain,
        ", ".join(_code(f"{name}: {limit}") for name, limit in (gate or {}).items()) or "none",
    ]


def _notes(suite: Verdict) -> str:
    _, won, lost = gain_words(suite)
    counts = {
        f"{suite.unit}s {won}": suite.won,
        lost: suite.lost,
        "answers unparsed": suite.unparsed or None,
        "answers cut at the length limit": suite.capped or None,
        "of the baseline's answers cut": suite.baseline_capped or None,
        f"{suite.unit}s left out for overlapping the training data": suite.overlapping or None,
        f"{suite.unit}s left out as repeats": suite.repeated or None,
    }
    facts = [f"against {_text(suite.against)}"] if suite.against else ["no baseline"]
    facts += [] if suite.n else ["the score is the program's own word"]
    facts += [f"{count:,} {what}" for what, count in counts.items() if count is not None]
    facts += [] if suite.p_value is None else [f"p = {suite.p_value:.2g}"]
    few_shot = [f"{format_few_shot(suite.few_shot)}."] if suite.few_shot else []
    opening = f"{_text(suite.suite)}: {', '.join(facts)}."
    return " ".join([opening, *few_shot, *verdict_notes(suite)])


def _labels(suite: Verdict) -> Iterator[str]:
    if (found := suite.classification) is None:
        return
    before, labels = suite.baseline_classification, weakest_first(found)
    theirs = f" (baseline {before.macro_f1:.1%})" if before else ""
    listed = "labels with the lowest recall come first"
    if len(labels) > _MOST_LABELS:
        listed = f"table has the {_MOST_LABELS} of {len(labels):,} labels with the lowest recall"
    yield f"### By label: {_text(suite.suite)}"
    yield (
        f"Macro-F1 is {found.macro_f1:.1%}{theirs}. "
        f"{counted(found.invented, 'answer')} named an invented label. The {listed}."
    )
    rows = [
        [
            _code(each.label),
            f"{each.rows:,}",
            f"{each.right:,}",
            f"{each.recall:.1%}" if each.rows else "-",
            f"{each.precision:.1%}" if each.predicted else "-",
            f"{each.f1:.1%}",
        ]
        for each in labels[:_MOST_LABELS]
    ]
    yield _table(("Label", "Rows", "Right", "Recall", "Precision", "F1"), rows)


def _tool_use(suite: Verdict) -> Iterator[str]:
    if suite.tool_use:
        yield f"### Tool use: {_text(suite.suite)}"
        yield "\n".join(f"- {line}." for line in tool_lines(suite))


def _usage(lock: Lock, model: Record) -> Iterator[str]:
    yield "## Use"
    library = _library(lock)
    if library is None:
        yield "These are the files that the program wrote."
        return
    is_causal = lock.inputs["method"] != "script"
    is_chat = is_causal and "chat_template.jinja" in lock.outputs
    system = lock.spec.get("data", {}).get("system")
    loader = f"Auto{'Peft' * (library == 'peft')}Model{'ForCausalLM' * is_causal}"
    lines = [
        f"from {library} import {loader}",
        *(["from transformers import AutoTokenizer"] if is_causal else []),
        "",
        'place = "path/to/this/folder"  # Or the id of this repository.',
        f"model = {loader}.from_pretrained(place)",
        *(["tokenizer = AutoTokenizer.from_pretrained(place)"] if is_causal else []),
        *(_chat_example(system) if is_chat else []),
    ]
    yield "\n".join(["```python", *lines, "```"])
    if library == "peft" and model and "hub" not in model:
        where = f"It is in `{INPUTS}/{model['digest'][-12:]}/`"
        yield (
            f"**The adapter needs its base model, which is not on the Hub.** "
            f"{where if lock.carried and 'tree' in model else 'Ask the publisher for it'}. "
            f"`{ADAPTER_CONFIG}` looks for it at {_code(base_name(model))}; or load it yourself, "
            "and call `PeftModel.from_pretrained(base, place)`."
        )
    if system:
        yield f"It was trained with the system prompt {_code(system)}."


def _chat_example(system: str | None) -> list[str]:
    """Return the lines of example code that send the model one chat message."""
    # Escaped to one line without markup, so that it cannot end the code block.
    quoted = re.sub("[`<$]", lambda found: f"\\x{ord(found[0]):02x}", repr(system))
    # The card hides paths and account ids. A prompt with those cut out would mislead.
    is_shown = system is None or anonymized(system) == system
    opening = f"{quoted}}}," if is_shown else "...},  # Copy spec.data.system from the lock."
    return [
        "",
        "messages = [",
        *([f'    {{"role": "system", "content": {opening}'] if system else []),
        '    {"role": "user", "content": "Your question"},',
        "]",
        "inputs = tokenizer.apply_chat_template(",
        '    messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"',
        ").to(model.device)",
        "output = model.generate(**inputs, max_new_tokens=256, do_sample=False)",
        'answer = output[0, inputs["input_ids"].shape[1] :]',
        "print(tokenizer.decode(answer, skip_special_tokens=True))",
    ]


def _training(lock: Lock, trained_rows: int | None) -> Iterator[str]:
    yield "## Training"
    train = {
        key: value for key, value in lock.spec["train"].items() if key not in _MACHINE_SETTINGS
    }
    settings = flattened({"method": lock.inputs["method"], "seed": 42, **train})
    yield _table(("Setting", "Value"), [[_code(k), _code(v)] for k, v in settings.items()])
    if lock.data:
        yield from _data(lock, trained_rows)
    if lock.versions:
        yield f"Versions: {', '.join(_text(f'{n} {v}') for n, v in lock.versions.items())}."


def _data(lock: Lock, trained: int | None) -> Iterator[str]:
    counts = {role: f"{it['rows']:,}" for role, it in lock.data.items()}
    is_fewer = trained is not None and trained < lock.data["train"]["rows"]
    if is_fewer:
        counts["train"] = f"{trained:,} trained on, of {counts['train']}"
    rows = [
        [role, _origin(lock.spec["data"], role), counts[role], f"`{it['sha256'][:16]}`"]
        for role, it in lock.data.items()
    ]
    heading = "Rows prepared" if trained is None else "Rows"
    yield _table(("Data", "From", heading, "SHA-256"), rows)
    if is_fewer:
        yield formatting.UNTRAINED_ROWS_NOTE


def _origin(data: Record, role: str) -> str:
    if not data.get(role):
        return "held out from the training data"
    names = []
    for part in recorded_parts(data[role]):
        paths = part["path"]
        names += [p if p.startswith("hf://") else p.rstrip("/").rpartition("/")[2] for p in paths]
        names += [part[key] for key in ("config", "split") if part.get(key)]
    return ", ".join(map(_code, names))


def _reproducing(lock: Lock) -> Iterator[str]:
    yield "## Reproduce"
    yield f"`{LOCK}` pins every input, and holds the checksum of every file here."
    yield f"```sh\ntunelock run {LOCK}\n```"
    if lock.carried:
        yield f"The run's own inputs are in `{INPUTS}/`. Keep that folder beside the lock."
    else:
        yield (
            "Rows and code that came from the publisher's disk are not included. Run this in a "
            "folder that holds them; it names what is missing or differs."
        )


def _exports(exports: Sequence[Export]) -> Iterator[str]:
    yield from ["## Exports"] if exports else []
    for export in exports:
        yield f"`{export.format}/` holds {_EXPORTS[export.format]}."
        if passed := [each for each in export.quantizations if each.passed]:
            head, *rows = score_table(export.model_copy(update={"quantizations": passed}))
            yield _table(head, [list(map(_text, row)) for row in rows])
        if export.unchecked:
            yield f"They were not evaluated on {_text(', '.join(export.unchecked))}."


def _library(lock: Lock) -> str | None:
    """Return the library that loads the outputs, or None if they are not a model."""
    if ADAPTER_CONFIG in lock.outputs:
        return "peft"
    has_weights = any(name.startswith(("model", "pytorch_model")) for name in lock.outputs)
    return "transformers" if "config.json" in lock.outputs and has_weights else None


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _plain(value: Any) -> str:
    value = anonymized(value)
    text = printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _text(value: Any) -> str:
    """Escape a user's text, so that Markdown finds no markup, link or formula in it."""
    markup = r"[^\w .,/+()-]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\."
    return re.sub(markup, lambda found: f"&#{ord(found[0])};", _plain(value))


def _code(value: Any) -> str:
    """Format a value as a code span, or as escaped text if it could end the span or the cell."""
    text = _plain(value)
    return _text(text) if re.search(r"[`|<$]", text) or not text.strip() else f"`{text}`"
