"""GRPO's trainer, which resumes exactly, and its warnings about rewards that teach nothing."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from transformers import TrainerCallback
from trl import GRPOTrainer
from trl.trainer import grpo_trainer

from tunelock.chat.encoding import Encoder
from tunelock.recipes.program import Progress
from tunelock.recipes.responses import ResponseParser
from tunelock.recipes.resumable import Resumable, derived_seed
from tunelock.recipes.rewards import as_completion
from tunelock.recipes.rows import TEXT, TOKENS
from tunelock.recipes.tools import Message, ResultEncoder, Toolbox, calls_to_run

COLUMNS = {"prompt_ids": TOKENS, "row": TEXT}
_ROUNDS_BEFORE_WARNING = 5


def with_prompts(batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Give TRL the prompt. The other columns stay JSON text until a reward reads them."""
    return {**batch, "prompt": [json.loads(row)["prompt"] for row in batch["row"]]}


class Trainer(Resumable, GRPOTrainer):  # type: ignore[misc]
    def __init__(self, *args: Any, encoder: Encoder, toolbox: Toolbox, **trl: Any) -> None:
        # TRL takes tools only under the chat templates that it lists, for which it has a parser
        # and a way to append results. The methods below do both under any template.
        with mock.patch.multiple(
            grpo_trainer,
            supports_tool_calling=lambda _: True,
            is_chat_template_prefix_preserving=lambda _: True,
            add_response_schema=lambda tokenizer: tokenizer,
        ):
            super().__init__(*args, tools=list(toolbox.functions.values()), **trl)
        tokenizer, stop_ids = self.processing_class, self.eos_token_ids
        self._parser = ResponseParser(tokenizer, encoder.template, stop_ids)
        self._schemas = toolbox.schemas
        if self.tools:
            self._results = ResultEncoder(encoder, tokenizer, stop_ids)

    def _tool_call_loop(
        self, prompts: Any, prompt_ids: Any, completion_ids: Any, _: Any, *others: Any
    ) -> Any:
        """Run TRL's loop of calls and further turns, with each turn parsed as evaluation does."""

        def parse(_: Any, ids: list[int], prefix: list[int], **__: Any) -> Message:
            response = self._parser.parse(prefix, ids, self._schemas)
            response = replace(response, tool_calls=calls_to_run(response))
            return as_completion(response, {"tools": self._schemas})[0]

        pairs = zip(prompt_ids, completion_ids, strict=True)
        first_turns = [[parse(None, ids, prompt)] for prompt, ids in pairs]
        with mock.patch.object(grpo_trainer, "parse_response", parse):
            return super()._tool_call_loop(
                prompts, prompt_ids, completion_ids, first_turns, *others
            )

    def _get_tool_suffix_ids(self, tool_messages: list[Message]) -> list[int]:
        return self._results.encode(tool_messages)

    def _calculate_rewards(
        self,
        inputs: list[dict[str, Any]],
        prompts: Any,
        completions: Any,
        completion_ids: list[list[int]],
    ) -> Any:
        """Give the rewards parsed completions, as evaluation does, in place of TRL's plain text."""
        if not self.tools:
            completions = []
            for given, ids in zip(inputs, completion_ids, strict=True):
                row = json.loads(given["row"])
                response = self._parser.parse(given["prompt_ids"], ids, row.get("tools"))
                completions.append(as_completion(response, row))
        return super()._calculate_rewards(inputs, prompts, completions, completion_ids)

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> Any:
        self._prompt_ids = [row["prompt_ids"] for row in inputs]
        return super()._generate_and_score_completions(inputs)

    def _tokenize_prompts(self, prompts: list[Any]) -> Any:
        """Use the tokens made at the start, which include each row's own tools."""
        return self._prompt_ids, None, {}

    def _get_train_sampler(self, dataset: Any = None) -> Any:
        return _SeededByEpoch(super()._get_train_sampler(dataset), self)

    def save_extra_state(self, checkpoint: Path) -> None:
        """Save the completions that later steps still train on, since they cannot be redrawn."""
        per_round = self.args.steps_per_generation * self.num_iterations
        unspent = self._buffered_inputs if self._step % per_round else []
        checkpoint.mkdir(parents=True, exist_ok=True)
        torch.save({"batches": self._step, "unspent": unspent}, self._rollouts_in(checkpoint))

    def train(self, *args: Any, **kwargs: Any) -> Any:
        checkpoint = self.places.resume_from
        if checkpoint and not self.is_foreign:
            device = "cpu" if self.args.use_cpu else self.args.device
            saved = torch.load(self._rollouts_in(checkpoint), device, weights_only=True)
            self._step: int = saved["batches"]
            self._buffered_inputs = saved["unspent"]
        return super().train(*args, **kwargs)

    def _rollouts_in(self, checkpoint: Path) -> Path:
        return checkpoint / f"rollouts_{self.args.process_index}.pt"


class _SeededByEpoch(torch.utils.data.Sampler):  # type: ignore[misc]
    """Seeds TRL's sampler by the epoch, since a restart loses the generator's state."""

    def __init__(self, sampler: Any, trainer: Trainer) -> None:
        self._sampler = sampler
        self._trainer = trainer

    def __iter__(self) -> Iterator[int]:
        if self._sampler.shuffle:
            epoch = int(self._trainer.state.epoch or 0)
            self._sampler.generator.manual_seed(derived_seed(self._trainer.args.data_seed, epoch))
        yield from self._sampler

    def __len__(self) -> int:
        return len(self._sampler)


class RewardWatch(TrainerCallback):  # type: ignore[misc]
    """Warns when training has nothing to learn from, early on and again at the end."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._checked = False

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._checked and len(rounds := _rounds(state)) >= _ROUNDS_BEFORE_WARNING:
            self._checked = True
            if state.global_step < state.max_steps:
                self._check(args, rounds, "so far")

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step >= state.max_steps and (rounds := _rounds(state)):
            self._check(args, rounds, "in the whole run")

    def _check(self, args: Any, rounds: list[dict[str, Any]], when: str) -> None:
        if all(logs["frac_reward_zero_std"] == 1 for logs in rounds):
            self._progress.warn(
                f"The rewards never varied among the answers to a prompt {when}, so the model "
                "learns NOTHING from them. Add a reward that gives partial credit, use easier "
                "prompts, or raise num_generations."
            )
        else:
            for key in rounds[0]:
                is_spread = key.startswith("rewards/") and key.endswith("/std")
                if is_spread and not any(logs.get(key) for logs in rounds):
                    name = key.removeprefix("rewards/").removesuffix("/std")
                    self._progress.warn(f"The reward '{name}' never varied {when}.")
        if all(logs.get("completions/clipped_ratio") == 1 for logs in rounds):
            self._progress.warn(
                f"Every answer {when} was cut off at {args.max_completion_length} tokens. "
                "Raise train.args.max_completion_length."
            )


def _rounds(state: Any) -> list[dict[str, Any]]:
    return [logs for logs in state.log_history if "frac_reward_zero_std" in logs]
