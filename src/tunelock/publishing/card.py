"""Renders the model card of a publication from its lock."""

import json
import re
from collections.abc import Iterator, Sequence

from tunelock.evaluation.formatting import (
    tool_lines,
    weakest_first,
)
from tunelock.evaluation.verdict import Verdict
from tunelock.job.description import ADAPTER_CONFIG
from tunelock.publishing.lock import INPUTS, Lock
from tunelock.publishing.markdown import as_code, as_table, as_text, verdict_table
from tunelock.publishing.portable import anonymized, base_name
from tunelock.runs import formatting
from tunelock.runs.exports import Export, score_table
from tunelock.spec.data import recorded_parts
from tunelock.spec.publishing import LOCK
from tunelock.store.records import Record
from tunelock.words import counted, flattened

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
    yield f"# {as_text(lock.spec['name'])}"
    what = {"peft": "An adapter", "transformers": "A model", None: "The output"}[_library(lock)]
    base = ""
    if "hub" in model:
        link = f"https://huggingface.co/{model['hub']}/tree/{model['commit']}"
        base = f" from [{as_text(model['hub'])}]({link})"
    elif model:
        base = f" from {as_code(base_name(model)[2:])}, a model that is not on the Hub,"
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
    yield from verdict_table(verdict, gates)
    for suite in verdict.all_suites:
        yield from _labels(suite)
        yield from _tool_use(suite)


def _labels(suite: Verdict) -> Iterator[str]:
    if (found := suite.classification) is None:
        return
    before, labels = suite.baseline_classification, weakest_first(found)
    theirs = f" (baseline {before.macro_f1:.1%})" if before else ""
    listed = "labels with the lowest recall come first"
    if len(labels) > _MOST_LABELS:
        listed = f"table has the {_MOST_LABELS} of {len(labels):,} labels with the lowest recall"
    yield f"### By label: {as_text(suite.suite)}"
    yield (
        f"Macro-F1 is {found.macro_f1:.1%}{theirs}. "
        f"{counted(found.invented, 'answer')} named an invented label. The {listed}."
    )
    rows = [
        [
            as_code(each.label),
            f"{each.rows:,}",
            f"{each.right:,}",
            f"{each.recall:.1%}" if each.rows else "-",
            f"{each.precision:.1%}" if each.predicted else "-",
            f"{each.f1:.1%}",
        ]
        for each in labels[:_MOST_LABELS]
    ]
    yield as_table(("Label", "Rows", "Right", "Recall", "Precision", "F1"), rows)


def _tool_use(suite: Verdict) -> Iterator[str]:
    if suite.tool_use:
        yield f"### Tool use: {as_text(suite.suite)}"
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
            f"`{ADAPTER_CONFIG}` looks for it at {as_code(base_name(model))}; or load it yourself, "
            "and call `PeftModel.from_pretrained(base, place)`."
        )
    if system:
        yield f"It was trained with the system prompt {as_code(system)}."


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
    yield as_table(("Setting", "Value"), [[as_code(k), as_code(v)] for k, v in settings.items()])
    if lock.data:
        yield from _data(lock, trained_rows)
    if lock.versions:
        yield f"Versions: {', '.join(as_text(f'{n} {v}') for n, v in lock.versions.items())}."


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
    yield as_table(("Data", "From", heading, "SHA-256"), rows)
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
    return ", ".join(map(as_code, names))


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
            yield as_table(head, [list(map(as_text, row)) for row in rows])
        if export.unchecked:
            yield f"They were not evaluated on {as_text(', '.join(export.unchecked))}."


def _library(lock: Lock) -> str | None:
    """Return the library that loads the outputs, or None if they are not a model."""
    if ADAPTER_CONFIG in lock.outputs:
        return "peft"
    has_weights = any(name.startswith(("model", "pytorch_model")) for name in lock.outputs)
    return "transformers" if "config.json" in lock.outputs and has_weights else None
