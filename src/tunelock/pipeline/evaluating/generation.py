"""Generation requests (a model and its prompts), and the jobs that run them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tunelock.hashing import digest_file, digest_value
from tunelock.job.description import CHAT_TEMPLATE, Job
from tunelock.runs.context import Context
from tunelock.runs.jobs import evaluation_gpus
from tunelock.runs.references import identity
from tunelock.store import Store
from tunelock.store.records import Record
from tunelock.store.trees import keep_tree, require_manifest

GENERATION_VERSION = 2
"""Raise it when a correction changes the answers."""


@dataclass(frozen=True)
class GenerationRequest:
    """One model's answers to one file of prompts, as a job is asked for them."""

    name: str
    """What the job calls its answers' file."""
    key: str
    """A hash of all that its answers depend on, and of nothing about how they are scored."""
    model: Record
    prompts: Path | None = None
    template: Record | None = None
    """The model whose chat template is used."""
    options: Record | None = None
    key_in_0_1: str | None = None
    """The key that 0.1.0 gave it, which stored answers as plain text."""
    key_inputs: Record | None = None
    """What `key` is the hash of. `job/follow_up.py` completes it for a model still in training."""
    so_far: Path | None = None
    """The journal of a follow-up that has generated some of the answers."""

    @property
    def is_optional(self) -> bool:
        """Return whether it is answered only along with others, never in a job of their own."""
        return bool(self.options and self.options.get("optional"))


def distinct(requests: Iterable[GenerationRequest]) -> list[GenerationRequest]:
    """Return the first request of each key."""
    first: dict[str, GenerationRequest] = {}
    for each in requests:
        first.setdefault(each.key, each)
    return list(first.values())


def write_prompts(prompts: Iterable[Record], folder: Path) -> Path:
    """Write the prompts to a file that is named for its content, and return it."""
    draft = folder / "draft"
    with draft.open("w") as file:
        file.writelines(f"{json.dumps(prompt)}\n" for prompt in prompts)
    return draft.replace(folder / f"{digest_file(draft)[:16]}.jsonl")


def generation_request(
    name: str,
    model: Record,
    template: Record,
    prompts: Path,
    options: Record,
    on: Context,
    store: Store,
) -> GenerationRequest:
    """Return the request for a model's answers on the target of `on`.

    `options` are those of a set in `recipes/generate.py`. `store` holds the models.
    """
    files = require_manifest(store, template["tree"]).files if "tree" in template else {}
    has_other_template = template is not model
    chat = files.get(CHAT_TEMPLATE, {}).get("sha256")
    machine = {key: value for key, value in on.target.options.items() if key != "price"}
    covered = {
        "version": GENERATION_VERSION,
        "weights": identity(model),
        "prompts": digest_file(prompts),
        "template": chat or (identity(template) if has_other_template else None),
        "end_token": _end_token(on) if has_other_template else None,
        # The job picks the precision for its device, for which the target stands.
        "precision": [on.target.backend, machine],
        **{key: value for key, value in options.items() if value},
    }
    old = {key: value for key, value in covered.items() if key != "thinking_tokens"}
    key_in_0_1 = digest_value({**old, "version": 1})
    return GenerationRequest(
        name, digest_value(covered), model, prompts, template, options, key_in_0_1, covered
    )


def _end_token(context: Context) -> object:
    args = context.spec.train.args
    return args.get("eos_token") if isinstance(args, dict) else None


def generation_job(context: Context, training: Job, requests: Sequence[GenerationRequest]) -> Job:
    """Return one job for these requests, in the training's environment."""
    models: dict[str, Record] = {}

    def folder(model: Record, prefix: str = "") -> str:
        name = f"model_{digest_value(identity(model))[:8]}"
        models[name] = model
        return f"{{{prefix}{name}_dir}}"

    files = {file.name: file for each in requests for file in (each.prompts, each.so_far) if file}
    sets = [
        {
            "name": each.name,
            "model": folder(each.model),
            "base": folder(each.model, "base_") if "base" in each.model else None,
            "template": folder(each.template or each.model),
            "prompts": each.prompts and each.prompts.name,
            **({"so_far": each.so_far.name} if each.so_far else {}),
            **(each.options or {}),
            # A local benchmark's files reach the job as a model's do.
            **({"files": folder(task)} if (task := (each.options or {}).get("files")) else {}),
        }
        for each in requests
    ]
    trusted = bool(training.config.get("args", {}).get("trust_remote_code"))
    config = {
        **context.spec.evaluate.model_dump(include={"batch_size", "engine"}),
        "gpus": evaluation_gpus(context.spec),
        "trust_remote_code": trusted,
        # It brings bitsandbytes. The job uses 4 bits only where the model needs them.
        "quantize": training.config.get("quantize"),
    }
    return replace(
        _in_environment_of(training, {"kind": "recipe", "target": "generate"}),
        data={"tree": keep_tree(context.store, files), "files": {name: name for name in files}},
        models=models,
        inputs=training.inputs if training.setup else {},
        # Sorted by model, so that each is loaded once.
        config={**config, "sets": sorted(sets, key=lambda each: str(each["model"]))},
    )


def precisions(given: Mapping[str, Sequence[Record]]) -> Record:
    """Return the verdict's fields that say what the models were run in, from answers by role."""

    def precision_of(role: str) -> str | None:
        # A job that was resumed on another kind of machine has two.
        found = {record.get("precision") for record in given.get(role, ())}
        return " and ".join(sorted(filter(None, found))) or None

    return {"precision": precision_of("candidate"), "baseline_precision": precision_of("baseline")}


def entry_request(name: str, model: Record, job: Job) -> GenerationRequest:
    """Return the request for a job of `evaluate.entry`, whose one answer is its metrics."""
    inputs = {key: identity(given) for key, given in job.inputs.items()}
    covered = {
        key: getattr(job, key) for key in ("entry", "args", "source", "data", "env", "setup")
    }
    environment = [job.image, job.requirements, job.workdir]
    return GenerationRequest(
        name, digest_value([covered, environment, inputs, identity(model)]), model
    )


def entry_job(context: Context, training: Job, staged: Record) -> Job:
    """Return the job of `evaluate.entry`, which still lacks its model."""
    return replace(
        _in_environment_of(training, staged["entry"]),
        source=staged["tree"],
        args=context.spec.evaluate.args,
        data=training.data,
        inputs=training.inputs,
        seed=training.seed,
    )


def _in_environment_of(training: Job, entry: dict[str, str]) -> Job:
    shared = ("image", "source", "requirements", "env", "secrets", "setup", "workdir")
    environment = {key: getattr(training, key) for key in shared}
    return Job(
        training.run,
        training.work,
        entry,
        training.recovery,
        tracker_run=training.tracker_run,
        **environment,
    )
