"""Trains a small copy of the model on a few rows, and works out what caused a failure."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from tunelock.errors import InputError
from tunelock.findings import TRY_A_SHORT_RUN, Finding
from tunelock.recipes import models
from tunelock.recipes.program import DivergedError
from tunelock.recipes.rehearsal import scaling
from tunelock.recipes.rehearsal.architecture import Adapter
from tunelock.recipes.rehearsal.guards import TooSlow, no_network, time_limit
from tunelock.recipes.rehearsal.job import RehearsalJob, finding_of, format_error
from tunelock.recipes.rehearsal.launch import READING_ROWS, LaunchState, launch_recipe
from tunelock.recipes.rehearsal.sampling import write_sample
from tunelock.recipes.rehearsal.shrinking import ShrinkingError, shrunken_model
from tunelock.recipes.rehearsal.user_rewards import SECONDS, GuardedRewards, RewardError
from tunelock.recipes.rewards import columns_of
from tunelock.recipes.rows import NoAnswerFitsError
from tunelock.recipes.settings import Settings
from tunelock.recipes.tools import Toolbox

_WEIGHTS = re.compile(r".*\.(safetensors|bin|pt|pth|gguf|index\.json)|(adapter_)?config\.json")
_NOT_ON_A_CPU = re.compile(
    r"cuda|\bgpu|\bcpu|triton|flash|kernel|network|space left|finite|is nan", re.IGNORECASE
)


def check_short_run(
    job: RehearsalJob, config: Any, arguments: Any, adapter: Adapter | None
) -> Finding:
    """Return the `rehearsal` finding. A bug in a reward is raised as `RewardError`."""
    data = job.folder / "data"
    data.mkdir()
    samples = {name: write_sample(file, data / f"{name}.jsonl") for name, file in job.rows.items()}
    settings, left_out = scaling.scaled_down(job, adapter.modules if adapter else ())
    rewards = GuardedRewards(job, getattr(arguments, "num_generations", 0))
    if job.method == "grpo":
        entries = _load_rewards(rewards, job, data / "train.jsonl", samples["train"][0])
        settings = replace(settings, rewards=entries)
    if settings.tools:
        try:
            with no_network(), time_limit(SECONDS), mock.patch.dict(os.environ, job.env):
                Toolbox(settings.tools)
            left_out.append("calls of the tools")
        except InputError as error:
            return finding_of("rehearsal", "failed", [error])
        except (Exception, SystemExit, TooSlow) as error:
            message = f"The tools cannot be imported here ({format_error(error)})."
            return Finding("rehearsal", "could_not_check", message, TRY_A_SHORT_RUN)
    try:
        small = shrunken_model(config)
    except ShrinkingError as error:
        cause = " ".join(str(error).split())[:200]
        message = f"No small copy of the architecture '{config.model_type}' works ({cause})."
        return Finding("rehearsal", "could_not_check", message, TRY_A_SHORT_RUN)
    state = LaunchState(job, _save(small, job), data, rewards)
    if getattr(config, "quantization_config", None):
        left_out.append("the model's own quantization")

    try:
        launch_recipe(settings, state)
    except RewardError:
        raise
    except Exception as error:
        if problem := next(_unknown_tokens(state, small), None):
            return finding_of("rehearsal", "failed", [problem])
        has_all_rows = all(is_whole for _, is_whole in samples.values())
        return _explain_failure(error, settings, state, has_all_rows)
    if problem := next(_unknown_tokens(state, small), None):
        return finding_of("rehearsal", "failed", [problem])
    warnings = list(rewards.warnings.values())
    if problem := _too_long(state, small, arguments):
        if state.longest > (models.context_length(small) or 0) and arguments.max_steps < 0:
            return finding_of("rehearsal", "failed", [problem])
        warnings.append(problem)
    done = (
        f"A small random {type(small).__name__} trained for {scaling.STEPS} steps, and saved, "
        f"resumed, exported and generated. Not covered: "
        f"{', '.join(['the real weights', 'a GPU', *left_out])}."
    )
    if warnings:
        warning = finding_of(
            "rehearsal", "could_not_check" if rewards.is_partial else "warning", warnings
        )
        return replace(warning, message=f"{warning.message} {done}")
    return Finding("rehearsal", "ok", done)


def _load_rewards(
    rewards: GuardedRewards, job: RehearsalJob, sample: Path, has_all_columns: bool
) -> list[dict[str, Any]]:
    try:
        return rewards.load(columns_of(sample))
    except RewardError:
        if has_all_columns:
            raise
    # Reading every row is slow, so it is done only to be sure of a failure.
    columns = columns_of(job.rows["train"])
    entries = rewards.load(columns)
    rows = sample.read_bytes().rstrip()
    extra = "".join(f", {json.dumps(key)}: null" for key in columns - columns_of(sample))
    sample.write_bytes(rows[:-1] + extra.encode() + b"}\n")
    return entries


def _save(small: Any, job: RehearsalJob) -> Path:
    """Write the small weights beside the model's own tokenizer, template and code."""
    folder = job.folder / "model"
    small.generation_config = type(small.generation_config)(
        eos_token_id=small.generation_config.eos_token_id
    )
    small.save_pretrained(str(folder))
    for source in filter(None, (job.base_model, job.model)):
        for file in source.iterdir():
            if file.is_file() and not _WEIGHTS.fullmatch(file.name):
                shutil.copyfile(file, folder / file.name)
    return folder


def _explain_failure(
    error: Exception, settings: Settings, state: LaunchState, has_all_rows: bool
) -> Finding:
    """Return `failed` if the rows or the options caused an error, and else `could_not_check`."""
    phase, job = state.phase, state.job
    # `as_input_error` keeps the library's own words as the cause.
    cause = str(error.__cause__ or error) if isinstance(error, InputError) else format_error(error)
    cause = _without_folder(cause, state).rstrip(".")
    unsure = Finding(
        "rehearsal",
        "could_not_check",
        f"The small copy of the model failed while {phase} ({cause}), as the real one may not.",
        TRY_A_SHORT_RUN,
    )
    if isinstance(error, NoAnswerFitsError) and not (has_all_rows or job.loses_every_row):
        message = "None of the sampled rows has an answer within max_length."
        return replace(unsure, message=message, remedy="Raise train.args.max_length.")
    if isinstance(error, InputError) and phase == READING_ROWS:
        message, hint = (_without_folder(text, state) for text in (error.message, error.hint))
        return finding_of("rehearsal", "failed", [InputError(message, hint)])
    if isinstance(error, ImportError | MemoryError | DivergedError) or _NOT_ON_A_CPU.search(cause):
        return unsure
    # If the small model trains without the user's options, the fault lies with those.
    defaults = scaling.with_default_options(job, settings)
    try:
        launch_recipe(defaults, state)
    except RewardError:
        raise
    except Exception:
        return unsure
    suspects = [f"train.args.{key}" for key in settings.args if key not in defaults.args]
    suspects += [f"train.lora.{key}" for key in settings.lora or {} if key != "r"]
    named = [key for key in suspects if key.rpartition(".")[2] in cause] or suspects
    return Finding(
        "rehearsal",
        "failed",
        f"The recipe failed while {phase}: {cause}.",
        f"It works with the default options, so check {', '.join(named) or 'train.keep_best'}.",
    )


def _without_folder(text: str, state: LaunchState) -> str:
    return text.replace(str(state.model), "the model's folder")


def _unknown_tokens(state: LaunchState, small: Any) -> Iterator[InputError]:
    if state.highest_id >= (size := small.get_input_embeddings().weight.shape[0]):
        yield InputError(
            f"The tokenizer writes the token number {state.highest_id:,}, and the model has "
            f"{size:,} embeddings.",
            "Use the model's own tokenizer, or resize its embeddings.",
        )


def _too_long(state: LaunchState, small: Any, arguments: Any) -> InputError | None:
    """Check that the model has a position for the longest row, which the steps never saw."""
    context = models.context_length(small)
    length = state.longest + (getattr(arguments, "max_completion_length", 0) or 0)
    if context is None or length <= context:
        return None
    try:
        with torch.no_grad():
            places = torch.tensor([[0, length - 1]])
            small.base_model(input_ids=torch.tensor([[3, 4]]), position_ids=places, use_cache=False)
    except Exception as error:
        if re.search(r"out of (range|bounds)", str(error)):
            key = "max_completion_length" if state.job.method == "grpo" else "max_length"
            return InputError(
                f"A row can reach {length:,} tokens, and the model has no position beyond "
                f"{context:,}.",
                f"Lower train.args.{key}, or shorten the rows.",
            )
    return None
