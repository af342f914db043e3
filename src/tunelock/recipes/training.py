"""The steps that the recipes share: load, encode, train and export."""

from __future__ import annotations

import math
import random
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset

from tunelock.chat import DEFAULT_MAX_LENGTH
from tunelock.chat.files import read_own_template, read_template
from tunelock.chat.sequences import repair_notes
from tunelock.chat.template import PLAIN_TEMPLATE, with_defaults
from tunelock.errors import InputError, suggest
from tunelock.hashing import digest_file, digest_value
from tunelock.recipes import end_token, export, merging, models, options, program, rows, sharding
from tunelock.recipes.lora import lora_mistakes, lora_options
from tunelock.recipes.program import DivergedError, Progress, Stopped
from tunelock.recipes.reporting import final_metrics
from tunelock.recipes.settings import Places, Settings
from tunelock.recipes.trackers import prepare_trackers


class Training:
    """One launch of a recipe. Every rank calls the same methods in the same order."""

    def __init__(self, config: dict[str, Any], progress: Progress) -> None:
        self.settings = Settings.from_config(config)
        self.places = Places.from_environment()
        self.progress = progress

    def load(self, config_class: Any, **defaults: Any) -> None:
        """Check the options, then load the tokenizer and the model."""
        settings, places = self.settings, self.places
        self.args = options.trainer_options(config_class, settings, places, defaults)
        options.refuse(lora_mistakes(settings.lora or {}))
        self._callbacks = prepare_trackers(self.args, places)
        if settings.sharding and not sharding.is_sharded(self.args):
            self.progress.warn("train.sharding has no effect with one process, or on a CPU.")
        self._load_options = self._choose_load_options()
        self._trusts_code = self._load_options["trust_remote_code"]
        placement = self._placement()
        self._load_tokenizer()

        self._once_per_node(self._clear_scratch)
        self._start = self._prepare_start()
        self.model = sharding.load_model(self._start, self.args, **self._load_options | placement)
        models.fix_base_model(self.model)
        # They get no gradient, so a sharded optimizer could not restore its state for them.
        self._frozen = models.towers(self.model) if settings.sharding else []
        for name in self._frozen:
            self.model.get_submodule(name).requires_grad_(False)
        if self.args.ddp_find_unused_parameters is None:
            self.args.ddp_find_unused_parameters = models.may_skip_weights(self.model)
        if hasattr(self.args, "max_length"):
            self._fit_max_length()

    def datasets(
        self, columns: Mapping[str, Any], encode: rows.Encode, depends_on: object = None
    ) -> dict[str, Any]:
        """Encode the rows, and return them as a trainer's keyword arguments.

        `depends_on` holds the options that `encode` reads. With it, the tokens are cached.
        """
        datasets = {"train_dataset": self._dataset("train", columns, encode, depends_on)}
        if self.places.has_validation:
            datasets["eval_dataset"] = self._dataset("validation", columns, encode, depends_on)
        if options.keeps_best(self.settings) and not self.places.has_validation:
            datasets = self._set_rows_aside(datasets["train_dataset"])
        self._train_rows = len(datasets["train_dataset"].unique(rows.ROW_NUMBER))
        if self.encoder.inlines_tools:
            self.progress.warn(
                "The model's chat template has no place for some of the tool definitions, calls "
                "or results, so they are written into the messages. The export does the same."
            )
        for note in repair_notes(self.encoder.repairs):
            self.progress.warn(note)
        return {name: each.remove_columns(rows.ROW_NUMBER) for name, each in datasets.items()}

    def _dataset(
        self, name: str, columns: Mapping[str, Any], encode: rows.Encode, depends_on: object
    ) -> Any:
        """Return the rows of one file as tokens, which one process on each node finds or writes."""
        # `datasets` writes what it derives beside the file that it opened, so it gets a link.
        source, link = self.places.data / f"{name}.jsonl", self.places.scratch / name

        def write() -> None:
            table = link.with_suffix(".arrow")
            if self.places.tokens and depends_on is not None and source.is_file():
                key = [digest_file(source), self.encoder.digest, list(columns), repr(depends_on)]
                table = self.places.tokens / f"{name}-{digest_value(key)[:32]}.arrow"
                table.parent.mkdir(parents=True, exist_ok=True)
            if rows.Summary.of(table):
                self.progress.say(f"The tokens of {source.name} were cached.")
            else:
                rows.TableWriter(source, columns, encode, self.encoder).write(table, self.progress)
            link.symlink_to(table)

        self._once_per_node(write)
        summary = rows.Summary.of(link.resolve())
        assert summary is not None
        summary.report(source.name, self.progress)
        # Every rank must end with the template that the rows were encoded with.
        for row in summary.repairing_rows:
            encode(row)
        return Dataset.from_file(str(link))

    def _set_rows_aside(self, dataset: Any) -> dict[str, Any]:
        """Split a seeded sample off the training rows, to choose the best checkpoint on."""
        numbers = dataset.data[rows.ROW_NUMBER].to_pylist()
        distinct = sorted(set(numbers))
        if len(distinct) < 2:
            raise InputError(
                "train.keep_best needs rows to validate on, and there is one training row.",
                "Set data.validation.",
            )
        count = options.rows_set_aside(len(distinct))
        aside = set(random.Random(self.settings.seed).sample(distinct, count))
        self.progress.warn(
            f"{count} of the {len(distinct)} training rows are set aside to choose the best "
            "checkpoint. To train on them all, give data.validation rows of its own."
        )
        return {
            "train_dataset": dataset.select([i for i, n in enumerate(numbers) if n not in aside]),
            "eval_dataset": dataset.select([i for i, n in enumerate(numbers) if n in aside]),
        }

    def run(self, trainer_class: Any, callbacks: Sequence[Any] = (), **trl: Any) -> None:
        """Train, from the checkpoint if there is one, and export."""
        lora = self._lora_settings()
        self.tokenizer.chat_template = self.encoder.template.source
        stop_ids = models.stop_ids(self.encoder, self.model.generation_config.eos_token_id)
        export.set_end_tokens(self.model, stop_ids, self.tokenizer.pad_token_id)
        with (
            options.as_input_error("train"),
            sharding.own_reference(trainer_class, self._load_reference, self.args),
        ):
            trainer = trainer_class(
                self.settings,
                self.places,
                self.progress,
                model=self.model,
                args=self.args,
                processing_class=self.tokenizer,
                peft_config=None if lora is None else lora_options(lora, self.model),
                callbacks=[*self._callbacks, *callbacks],
                **trl,
            )
        end_token.expose_bias(self.model)
        resume_from = self.places.resume_from
        with program.on_sigterm(trainer.request_stop):
            trainer.train(resume_from_checkpoint=resume_from and str(resume_from))
        if trainer.stopped or trainer.stop_requested:
            raise Stopped
        self._export(trainer, self._final_metrics(trainer))

    def _prepare_start(self) -> Path:
        """Return the folder of the weights to start from, writing it first if need be."""
        places, start = self.places, self.places.scratch / "start"
        if models.is_adapter(places.model):
            base = models.require_base(places.model, places.base_model)
            self._once_per_node(lambda: self._merge(base, places.model, start))
            return start
        # transformers can neither quantize nor split for ZeRO-3 the weights that it dequantizes.
        is_packed = models.dequantizer(models.load_config(places.model, self._trusts_code))
        if is_packed and (self.settings.quantize or self.args.deepspeed):
            self._once_per_node(lambda: self._merge(places.model, None, start))
            return start
        return places.model

    def _load_reference(self) -> Any:
        # FSDP computes in bf16 whatever the weights are kept in.
        halved = {"dtype": torch.bfloat16} if self.args.fsdp and self.args.bf16 else {}
        chosen = self._load_options | halved | self._placement()
        return sharding.load_model(self._start, self.args, **chosen)

    def _lora_settings(self) -> dict[str, Any] | None:
        """Return `train.lora`, extended to an end token that the base was never trained on."""
        lora = self.settings.lora
        if lora is not None and self._frozen:
            lora = {
                "exclude_modules": rf"({'|'.join(map(re.escape, self._frozen))})(\..*)?",
                **lora,
            }
        if lora is None or end_token.trains_embeddings(lora, self.model):
            return lora
        ids = end_token.untrained_template_tokens(self.model, self.tokenizer, self.encoder)
        if not ids:
            return lora
        problem = (
            "The base model was never trained on the chat template's end token, so an adapter "
            "alone could not teach it to stop."
        )
        if sharding.is_sharded(self.args):
            # TRL cannot gather a sharded output layer of which only some rows are trained.
            raise InputError(
                problem, "Add lm_head to train.lora.modules_to_save, or use the instruct model."
            )
        tokens = ", ".join(self.tokenizer.convert_ids_to_tokens(ids))
        self.progress.warn(f"{problem} The embeddings of {tokens} are trained too.")
        return {**lora, "trainable_token_indices": end_token.token_indices(self.model, ids)}

    def close(self) -> None:
        if hasattr(self, "args") and self._is_local_main:
            shutil.rmtree(self.places.scratch, ignore_errors=True)

    def _final_metrics(self, trainer: Any) -> dict[str, float]:
        """Return the metrics of the step to export, which is `best_step` if there is one."""
        state, saved_state = trainer.state, trainer.saved_state
        if not math.isfinite(trainer.step_loss):
            raise DivergedError(
                f"The loss is nan at step {state.global_step}, so nothing is exported.",
                "Lower the learning rate, or train in bf16 or full precision.",
            )
        metrics = {"steps": state.global_step, "train_rows": self._train_rows}
        if saved_state.loss_count:
            metrics["train_loss"] = saved_state.loss_sum / saved_state.loss_count
        step = state.global_step
        if options.keeps_best(self.settings) and state.best_global_step:
            step = metrics["best_step"] = state.best_global_step
        validated = any(logs["step"] == step and "eval_loss" in logs for logs in state.log_history)
        if self.args.eval_strategy != "no" and not validated:
            trainer.evaluate()
        return {**final_metrics(state.log_history, step), **metrics}

    def _export(self, trainer: Any, metrics: Mapping[str, float]) -> None:
        self.progress.phase("exporting")
        trained = trainer.weights_of(int(metrics.get("best_step", metrics["steps"])))
        if self.args.process_index > 0:
            return
        settings, start, output = self.settings, self._start, self.places.output
        with export.failing_if_incomplete():
            if settings.lora is None:
                self._merge(trained, None, output, phase="exporting", stored_like=start)
            # An adapter on top of an earlier one would have no base that a user could name.
            elif settings.merge or models.is_adapter(self.places.model):
                self._merge(start, trained, output, phase="exporting")
            else:
                export.copy_adapter(trained, start, output, settings.base, self._trusts_code)
        self.tokenizer.save_pretrained(str(output))
        self.model.generation_config.save_pretrained(str(output))
        export.write_json(output / "metrics.json", metrics)

    def _merge(
        self,
        base: Path,
        adapter: Path | None,
        target: Path,
        phase: str = "loading",
        stored_like: Path | None = None,
    ) -> None:
        merging.merge(
            base,
            adapter,
            target,
            stored_like=stored_like,
            trust_remote_code=self._trusts_code,
            on_shard=lambda: self.progress.phase(phase),
        )

    def _choose_load_options(self) -> dict[str, Any]:
        # Frozen weights may be rounded. Trained ones need 32 bits to take small updates.
        is_frozen = self.settings.lora is not None
        return {
            "dtype": torch.bfloat16 if is_frozen and self.args.bf16 else torch.float32,
            "trust_remote_code": self.args.trust_remote_code,
            **(self.args.model_init_kwargs or {}),
        }

    def _placement(self) -> dict[str, Any]:
        args = self.args
        is_sharded = sharding.is_sharded(args)
        placement: dict[str, Any] = {}
        if not is_sharded and (args.device.type == "cuda" or self.settings.quantize):
            placement["device_map"] = {"": "cpu" if args.use_cpu else args.device}
        if self.settings.quantize:
            options.require("bitsandbytes", "train.quantize")
            dtype = torch.bfloat16 if args.bf16 else torch.float16 if args.fp16 else torch.float32
            # FSDP shards only weights that are stored like their neighbours.
            storage = self._load_options["dtype"] if is_sharded else torch.uint8
            placement["quantization_config"] = models.nf4_config(dtype, storage)
        return placement

    def _load_tokenizer(self) -> None:
        given, places = self.settings.args, self.places
        tokenizer = self.tokenizer = models.load_tokenizer(
            places.model, places.base_model, trust_remote_code=self.args.trust_remote_code
        )
        if eos_token := given.get("eos_token"):
            if eos_token not in tokenizer.get_vocab():
                advice = suggest(eos_token, tokenizer.all_special_tokens)
                raise InputError(f"train.args.eos_token '{eos_token}' is not a token.", advice)
            tokenizer.eos_token = eos_token
        if tokenizer.eos_token is None:
            raise InputError("The tokenizer has no end token.", "Name one in train.args.eos_token.")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        template = with_defaults(self._find_template(), given.get("chat_template_kwargs") or {})
        self.encoder = models.build_encoder(tokenizer, template, {})

    def _find_template(self) -> str:
        if name := self.settings.args.get("chat_template_path"):
            return read_own_template(Path(), name)
        for folder in (self.places.model, self.places.base_model):
            if folder and (template := read_template(folder)):
                return template
        self.progress.say("The model has no chat template, so a plain one is used and exported.")
        return PLAIN_TEMPLATE

    def _fit_max_length(self) -> None:
        context = models.context_length(self.model)
        if "max_length" not in self.settings.args:
            self.args.max_length = min(DEFAULT_MAX_LENGTH, context or DEFAULT_MAX_LENGTH)
        elif context and (self.args.max_length or 0) > context:
            self.progress.warn(
                f"train.args.max_length is {self.args.max_length}, "
                f"but the model was built for {context} tokens."
            )

    def _clear_scratch(self) -> None:
        shutil.rmtree(self.places.scratch, ignore_errors=True)
        for folder in (self.places.scratch, self.places.checkpoints, self.places.output):
            folder.mkdir(parents=True, exist_ok=True)

    @property
    def _is_local_main(self) -> bool:
        return bool(self.args.local_process_index == 0)

    def _once_per_node(self, action: Callable[[], None]) -> None:
        if self._is_local_main:
            action()
        self.args.distributed_state.wait_for_everyone()


def run_recipe(recipe: Callable[[Training], None], argv: Sequence[str] | None = None) -> int:
    """Run a recipe as a program, and return its exit code."""

    def action(config: dict[str, Any], progress: Progress) -> None:
        training = Training(config, progress)
        try:
            recipe(training)
        finally:
            training.close()
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()

    return program.run(action, argv)
