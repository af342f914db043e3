"""Builds the `Job` that a spec and its staged inputs describe, and names it."""

import json
import re
import uuid
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import count
from secrets import token_hex
from typing import Any

from tunelock.backends.base import UNBUILT_IMAGE, Backend
from tunelock.errors import InputError
from tunelock.evaluation.metrics import JUDGE
from tunelock.hashing import digest_value
from tunelock.job.description import Job
from tunelock.job.host.gpus import VISIBLE
from tunelock.job.program.sagemaker_toolkit import hyperparameters_of, toolkit_flags
from tunelock.runs import events
from tunelock.runs.context import Context
from tunelock.runs.endpoints import endpoint_of, reward_judge
from tunelock.runs.keys import process_count, shipped_rows, train_settings
from tunelock.runs.run import KEY_LENGTH
from tunelock.runs.staged import Staged, StagedImage, StagedInputs, StagedModel, StagedSource
from tunelock.spec.image import STOCK
from tunelock.spec.root import Spec
from tunelock.store import Store, paths
from tunelock.store.records import Record, read_record, write_record

_LONGEST_JOB_NAME = 63
# Leaving one out only costs time, since the recipe checks that stored tokens are its own.
_TOKEN_OPTIONS = (
    "assistant_only_loss",
    "chat_template_kwargs",
    "chat_template_path",
    "completion_only_loss",
    "eos_token",
    "max_length",
    "packing",
    "packing_strategy",
    "truncation_mode",
)


def training_job(spec: Spec, staged: Staged, run_id: str) -> Job:
    train, is_script = spec.train, spec.train.method == "script"
    files = {f"{name}.jsonl": f"{role}.jsonl" for name, role in shipped_rows(spec, staged).items()}
    return Job(
        run=run_id,
        work=paths.Run(run_id).prefix,
        entry=_entry(spec, staged),
        recovery=spec.recovery.model_dump(),
        image=staged.image.image,
        nodes=staged.nodes,
        source=staged.source.tree,
        data={"tree": staged.rows.tree, "files": files} if files else None,
        models={"model": staged.model.reference} if staged.model else {},
        inputs=staged.inputs.references,
        requirements=staged.image.requirements,
        resume_from=staged.resume.trees,
        tracker_run=staged.resume.tracker_run,
        config={} if is_script else _recipe_config(spec, staged.model.reference),
        args=[*command_line(train.args), *train.extra_args] if is_script else [],
        command=train.command,
        hyperparameters=_hyperparameters(spec) if is_script else {},
        env=train.env,
        secrets=_secrets(spec),
        setup=train.setup,
        workdir=train.workdir or ".",
        processes=process_count(spec, staged),
        seed=train.seed,
        checkpoints=train.checkpoints,
        exports=train.exports,
        never_mirror=train.never_mirror,
        progress=train.progress,
        outputs=train.outputs,
        metrics=train.metrics,
        backup=spec.backup.hub if spec.backup else None,
    )


def auto_processes(context: Context) -> int:
    """Return what `processes: auto` means on the target: one for each GPU, and at least one."""
    train = context.spec.train
    if train.wanted_processes != "auto" or (train.method != "script" and train.args.get("use_cpu")):
        return 1
    count = context.backend.count_gpus(train.env)
    if count is None and "processes" not in train.model_fields_set:
        events.warn(
            f"The GPUs of the target '{context.spec.target}' cannot be counted before a job "
            "starts, so one process trains. To use several GPUs, set train.processes."
        )
        return 1
    if count is None:
        raise InputError(
            f"train.processes: the GPUs of the target '{context.spec.target}' cannot be counted "
            "before a job starts, so 'auto' has no meaning there.",
            "Give the number on each machine.",
        )
    return max(count, 1)


def evaluation_gpus(spec: Spec) -> int | None:
    """Return how many GPUs the evaluation takes where jobs share a machine. None means all."""
    wanted = spec.train.processes
    return (
        wanted if isinstance(wanted, int) and "processes" in spec.train.model_fields_set else None
    )


def draft_job(context: Context, auto_processes: int = 1) -> Job:
    """Return a job like the one that will be submitted, before anything is staged."""
    spec, image = context.spec, context.target.image or context.spec.image
    tree, run = paths.tree("0" * 64), f"{spec.name}-{'0' * KEY_LENGTH}"
    inputs = {
        name: {"node": given.node} if given.node else {"tree": tree, "digest": ""}
        for name, given in spec.train.inputs.items()
    }
    staged = Staged(
        image=StagedImage(image=None if image.uri == STOCK else image.uri or UNBUILT_IMAGE),
        source=StagedSource(entry={"kind": "python", "target": spec.train.entry}),
        model=StagedModel(reference={"name": spec.model}) if spec.model else StagedModel(),
        inputs=StagedInputs(references=inputs),
        nodes=context.backend.nodes,
        auto_processes=auto_processes,
    )
    return as_claimed(training_job(spec, staged, run), context)


def as_claimed(job: Job, on: Context) -> Job:
    """Return the job with stand-ins for what a claim adds, so that a backend can check it."""
    name, runtime = job_name(job.run, 1), paths.tree("0" * 64)
    return replace(job, name=name, attempt=1, store=on.store.url, runtime=runtime)


def _entry(spec: Spec, staged: Staged) -> dict[str, str]:
    if spec.train.method != "script":
        return {"kind": "recipe", "target": spec.train.method}
    return staged.source.entry if spec.train.entry else {"kind": "image", "target": ""}


def command_line(args: dict[str, Any] | list[Any]) -> Iterator[str]:
    """Yield a script's arguments.

    A mapping becomes flags as in SageMaker's toolkit. A key that starts with a dash stays as it is.
    """
    if isinstance(args, list):
        yield from map(_word, args)
        return
    yield from toolkit_flags({key: value for key, value in args.items() if not key.startswith("-")})
    for key, value in sorted(args.items()):
        if key.startswith("-"):
            values = value if isinstance(value, list) else [] if value is None else [value]
            yield from (key, *map(_word, values))


def _hyperparameters(spec: Spec) -> dict[str, Any]:
    """Return a mapping of `args`, and over it the flags that follow `--`.

    An image with no runner gets either hyperparameters or flags, so its flags stay flags.
    """
    train = spec.train
    mapping = train.args if isinstance(train.args, dict) else {}
    return mapping | hyperparameters_of(train.extra_args) if train.entry else mapping


def _word(value: Any) -> str:
    return json.dumps(value, sort_keys=True) if isinstance(value, dict | list) else str(value)


def _recipe_config(spec: Spec, model: Record) -> Record:
    train, settings = spec.train, train_settings(spec)
    return {
        **train.model_dump(mode="json", include={"lora", "quantize", "merge", "keep_best", "seed"}),
        **train.model_dump(include={"sharding"}, exclude_none=True),
        "args": settings.get("args", {}),
        "rewards": [
            {**reward.model_dump(), "name": shipped["name"], **_judge_settings(spec, reward.name)}
            for reward, shipped in zip(train.rewards, settings.get("rewards", []), strict=True)
        ],
        **({"tools": settings["tools"]} if train.tools else {}),
        "base": {"name": model["name"], "revision": model.get("commit")},
        "checkpoint_seconds": spec.recovery.checkpoint_minutes * 60,
        "keep_checkpoints": spec.recovery.keep_checkpoints,
    }


def _judge_settings(spec: Spec, reward: str) -> Record:
    """Return the `args` with which the job calls the judge, if that is the reward."""
    judge = reward_judge(spec) if reward == JUDGE else None
    if judge is None:
        return {}
    return {"args": {"endpoint": asdict(endpoint_of(spec, judge.endpoint)), "rubric": judge.rubric}}


def _secrets(spec: Spec) -> list[str]:
    """Return the spec's secrets. A job gets an endpoint's key only if it calls that endpoint."""
    judge = reward_judge(spec)
    key = judge and spec.endpoints[judge.endpoint].secret
    return [*spec.secrets, key] if key and key not in spec.secrets else spec.secrets


def job_name(run: str, number: int, token: str | None = None) -> str:
    """Return a name that every platform accepts. The token makes it unique across stores."""
    suffix = f"{run[-12:]}-{number}-{token or token_hex(4)}"
    name = re.sub(r"[^A-Za-z0-9]+", "-", run[:-13])[: _LONGEST_JOB_NAME - len(suffix) - 1]
    return f"{name.rstrip('-')}-{suffix}"


def claimable_name(store: Store, job: Job, number: int, backend: Backend) -> str:
    """Return the job name to write into an attempt's claim.

    On a store with no conditional write, two commands may overwrite each other's claim, so both
    must choose the same name. They take the first of a fixed series that the platform does not
    know, since the store may have been wiped. A command that already sees this attempt's job picks
    a later name, but then also sees the earlier claim and writes none.
    """
    if store.has_conditional_write:
        return job_name(job.run, number)
    where = {key: value for key, value in backend.place().items() if key != "options"}
    tokens = (digest_value([store.url, job.work, where, n])[:8] for n in count())
    names = (job_name(job.run, number, token) for token in tokens)
    return next(name for name in names if backend.find(name) is None)


def expected_gpus(job: Job, backend: Backend) -> int:
    """Return how many GPUs a recipe must find on each of the backend's machines."""
    if not job.is_recipe or job.config.get("args", {}).get("use_cpu") or VISIBLE in job.env:
        return 0
    # An evaluation has no `use_cpu`, and a slow one on a machine of one's own costs nothing.
    if not (job.is_training or backend.is_paid):
        return 0
    # Fallbacks may differ in their count, which then is known only for each of them.
    count = backend.count_gpus(job.env)
    if count is None:
        count = machine.gpus if (machine := backend.hardware()) else 0
    return min(count, job.processes)


def with_stored_tokens(job: Job, store: Store) -> Job:
    """Name an attempt that has tokenised the job's rows, or else record that this one will.

    A job may write only under its own prefix, so the record of where tokens lie is kept from here.
    """
    if not (job.is_recipe and job.is_training):
        return job
    options = {name: job.config["args"].get(name) for name in _TOKEN_OPTIONS}
    key = digest_value([job.runtime, job.entry, job.data, job.models, job.source, options])
    path = paths.step_result("tokens", key[:32])
    if found := read_record(store, path):
        attempt = paths.Attempt(paths.Run(found["run"]).prefix, found["attempt"])
        if store.read(paths.manifest(attempt.tokenised_rows)) is not None:
            return replace(job, tokens_from=found)
    write_record(store, path, {"run": job.run, "attempt": job.attempt})
    return job


def record_refresh(context: Context) -> None:
    """Have the next jobs of this name resolve their requirements again.

    It is stored, because the command with `--refresh` may find its run finished and start no job.
    """
    write_record(context.store, _refresh_path(context), {"refreshed": uuid.uuid4().hex})


def with_last_refresh(job: Job, context: Context) -> Job:
    """Return `job` with the id of its name's last `--refresh`, if it installs anything."""
    record = read_record(context.store, _refresh_path(context)) if job.requirements else None
    return replace(job, refreshed=record["refreshed"]) if record else job


def _refresh_path(context: Context) -> str:
    return paths.pin(context.spec.name, "requirements")
