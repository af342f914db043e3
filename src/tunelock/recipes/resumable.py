"""Makes a TRL trainer safe to stop at any step, and exact when it resumes."""

from __future__ import annotations

import hashlib
import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from transformers import PrinterCallback, TrainerCallback, set_seed

from tunelock.errors import InputError
from tunelock.recipes import checkpoints, sharding
from tunelock.recipes.checkpoints import RecipeState
from tunelock.recipes.models import load_model
from tunelock.recipes.program import Progress
from tunelock.recipes.reporting import ProgressCallback
from tunelock.recipes.settings import Places, Settings


class Resumable:
    """A mixin for a TRL trainer: `class Trainer(Resumable, SFTTrainer)`."""

    accelerator: Any
    args: Any
    control: Any
    lr_scheduler: Any
    model: Any
    optimizer: Any
    state: Any

    def __init__(self, settings: Settings, places: Places, progress: Progress, **trl: Any) -> None:
        self.places = places
        self.progress = progress
        super().__init__(**trl)
        self.stop_requested = False
        self.stopped = False
        self.step_loss = 0.0
        self._running_loss: Any = 0.0
        self._save_every = settings.checkpoint_seconds
        self._saved_at = time.monotonic()
        self._keep = settings.args.get("save_total_limit") or settings.keep_checkpoints
        self._is_sharded = sharding.is_sharded(self.args)
        self._progress_callback = ProgressCallback(progress)
        self._trl.remove_callback(PrinterCallback)
        self._trl.add_callback(self._progress_callback)
        self._trl.add_callback(_StepHooks(self))

        self.saved_state = self._new_recipe_state()
        self._resumed = (
            RecipeState.read(places.resume_from) if places.resume_from else self.saved_state
        )
        # After a restart the flag still stands, but the checkpoint is this run's own.
        self.is_foreign = settings.foreign_checkpoint and self._resumed.run_id != places.run_id
        if self.is_foreign:
            self._check_foreign()
        elif self._resumed.weights not in ("", self.saved_state.weights):
            # The trainer would load those that match, and start the others anew.
            raise InputError(
                "The checkpoint holds other weights than the model that these libraries build.",
                "Add --fresh to start again.",
            )
        else:
            self.saved_state = replace(
                self.saved_state,
                loss_sum=self._resumed.loss_sum,
                loss_count=self._resumed.loss_count,
            )

    @property
    def _trl(self) -> Any:
        """The trainer that this class is mixed into."""
        return super()

    def request_stop(self) -> None:
        self.stop_requested = True

    def save_extra_state(self, checkpoint: Path) -> None:
        """Save state that transformers does not know of. Every rank calls this."""

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        loss = self._trl.training_step(*args, **kwargs)
        self._running_loss = self._running_loss + loss.detach()
        return loss

    def compute_ref_log_probs(self, *args: Any, **kwargs: Any) -> Any:
        """Show a sign of life, since the reference's pass over all rows may take hours."""
        self.progress.phase("loading")
        return self._trl.compute_ref_log_probs(*args, **kwargs)

    def _precompute_ref_logps(self, *args: Any, **kwargs: Any) -> Any:
        """Have each node write the reference's scores. TRL expects all to read the first one's."""
        with mock.patch.object(Accelerator, "is_main_process", Accelerator.is_local_main_process):
            return self._trl._precompute_ref_logps(*args, **kwargs)

    def end_step(self) -> None:
        """Agree among the ranks on the loss and on stopping, and decide what happens next."""
        args, state, control = self.args, self.state, self.control
        is_due = time.monotonic() - self._saved_at >= self._save_every
        mine = [float(self._running_loss), float(self.stop_requested), float(is_due)]
        shared = self.accelerator.reduce(torch.tensor(mine, device=args.device), "sum").tolist()
        self._running_loss = 0.0
        self.step_loss = shared[0] / args.world_size
        self.stopped = shared[1] > 0

        # transformers logs, saves and validates an epoch after its last step. A checkpoint taken
        # between the two would resume without that, so it is done here.
        if float(state.epoch).is_integer() or control.should_training_stop:
            control.should_log |= args.logging_strategy == "epoch"
            control.should_save |= args.save_strategy == "epoch"
            control.should_evaluate |= (
                args.eval_strategy == "epoch" and state.epoch >= args.eval_delay
            )
        control.should_save |= self.stopped or shared[2] > 0
        if self.stopped:
            control.should_training_stop = True
            # Time is short, so validate only if the result steers the run.
            control.should_evaluate &= args.metric_for_best_model is not None
        if (control.should_save or control.should_training_stop) and self._has_nonfinite_weights():
            # The loss would show it only a step later, when they are already saved.
            self.step_loss = math.nan
        if math.isfinite(self.step_loss):
            self.saved_state.loss_sum += self.step_loss
            self.saved_state.loss_count += 1
        else:
            # A checkpoint of such weights must not replace the good ones.
            control.should_save = control.should_evaluate = False
        self._progress_callback.step_done(state, self.step_loss, control.should_log)

    def _has_nonfinite_weights(self) -> bool:
        trained = (weight for weight in self.model.parameters() if weight.requires_grad)
        is_ruined = not all(sharding.local_part(weight).isfinite().all() for weight in trained)
        mine = torch.tensor(float(is_ruined), device=self.args.device)
        return bool(self.accelerator.reduce(mine, "sum") > 0)

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        wanted = self.args.metric_for_best_model
        if wanted and wanted not in metrics and f"eval_{wanted}" not in metrics:
            raise InputError(
                f"train.args.metric_for_best_model is '{wanted}', which validation does not "
                "report.",
                f"Choose from: {', '.join(sorted(metrics))}.",
            )
        is_best: bool = self._trl._determine_best_metric(metrics, trial)
        self.control.should_save |= is_best
        return is_best

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        self.progress.phase("saving")
        root, step = self.places.checkpoints, self.state.global_step
        folder = checkpoints.folder_of(root, step)
        # Each node may have a disk of its own.
        is_local_main = self.accelerator.is_local_main_process
        if is_local_main:
            checkpoints.remove(folder)
        self.accelerator.wait_for_everyone()
        self._trl._save_checkpoint(model, trial)
        self.save_extra_state(folder)
        self.accelerator.wait_for_everyone()
        if is_local_main:
            checkpoints.finish(folder, self.saved_state)
            checkpoints.prune(root, step, self._keep, [self.state.best_global_step])
        # torchrun ends every rank as soon as one exits, so none may leave before the marker.
        self.accelerator.wait_for_everyone()
        self._saved_at = time.monotonic()

    def save_model(self, output_dir: str, _internal_call: bool = False) -> None:
        """Write a checkpoint's whole weights. Beside shards, only the best step needs them."""
        if not self._is_sharded:
            self._trl.save_model(output_dir, _internal_call)
        elif self.state.best_global_step == self.state.global_step:
            sharding.save_gathered(self, Path(output_dir))

    def weights_of(self, step: int) -> Path:
        """Return a folder in which the first rank finds the whole weights of the last or best step.

        Every rank must call this. None of them reads another's files, which may be on other disks.
        """
        folder = self._find_weights(step)
        if folder is None:
            assert step == self.state.global_step
            folder = self.places.scratch / "trained"
            sharding.save_gathered(self, folder)
        return folder

    def _find_weights(self, step: int) -> Path | None:
        """Return the checkpoint of a step if the first rank has whole weights in it."""
        roots = [self.places.checkpoints]
        if self.places.resume_from and not self.is_foreign:
            roots.append(self.places.resume_from.parent)
        folders = (checkpoints.folder_of(root, step) for root in roots)
        found: list[Path | None] = broadcast_object_list(
            [next(filter(checkpoints.has_whole_weights, folders), None)]
        )
        return found[0]

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """Write no model card. TRL would put one among the checkpoints at every save."""

    def _init_training_state(self, max_steps: int, *args: Any, **kwargs: Any) -> Any:
        position = self._trl._init_training_state(max_steps, *args, **kwargs)
        state = self.state
        # The checkpoint brings its own intervals, and a path from the machine that wrote it.
        state.compute_steps(self.args, max_steps)
        state.train_batch_size = self.args.train_batch_size
        state.best_model_checkpoint = None
        if state.best_global_step and not self.is_foreign:
            if best := self._find_weights(state.best_global_step):
                state.best_model_checkpoint = str(best)
            else:
                self.progress.warn(
                    f"The best checkpoint, of step {state.best_global_step}, is gone. "
                    "The best of the remaining steps will be exported."
                )
        if state.best_model_checkpoint is None:
            state.best_metric = state.best_global_step = None
        if self.is_foreign and state.global_step >= max_steps:
            self.progress.warn(
                f"The checkpoint is at step {state.global_step} and this run ends at step "
                f"{max_steps}, so it is exported untrained by the new settings. "
                "Raise max_steps or num_train_epochs to train on."
            )
        return position

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # Resumed at the last step, transformers would take one step more.
        if self.state.global_step >= self.state.max_steps:
            self.control.should_training_stop = True
        else:
            self._trl._run_epoch(*args, **kwargs)

    def _load_from_checkpoint(self, checkpoint: str, model: Any = None) -> None:
        if self._is_sharded or hasattr(self.model, "peft_config"):
            self._trl._load_from_checkpoint(checkpoint, model)
            return
        # Some weights, such as experts, are saved under other names than they have in memory.
        # The trainer's own loading skips those without a word; `from_pretrained` converts them.
        options = {"dtype": self.model.dtype, "trust_remote_code": self.args.trust_remote_code}
        self.model.load_state_dict(load_model(Path(checkpoint), **options).state_dict())

    def _load_rng_state(self, checkpoint: str | None) -> None:
        """Restore nothing, since every epoch and step is seeded by its number."""

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if not self.is_foreign:
            self._trl._load_optimizer_and_scheduler(checkpoint)
            return
        # Loading would bring back the old learning rate, decay and schedule with the moments.
        groups = [dict(group) for group in self.optimizer.param_groups]
        schedule = self.lr_scheduler.state_dict()
        if self._resumed.optimizer == self.saved_state.optimizer:
            self._trl._load_optimizer_and_scheduler(checkpoint)
        for group, fresh in zip(self.optimizer.param_groups, groups, strict=True):
            group.update(fresh)
        self.lr_scheduler.load_state_dict(schedule)
        if self.args.lr_scheduler_type not in ("reduce_lr_on_plateau", "greedy"):
            for _ in range(self.state.global_step):
                self.lr_scheduler.step()

    def _new_recipe_state(self) -> RecipeState:
        args = self.args
        shapes = [
            (name, tuple(getattr(weight, "ds_shape", weight.shape)))
            for name, weight in self.model.named_parameters()
            if weight.requires_grad
        ]
        return RecipeState(
            run_id=self.places.run_id,
            optimizer=args.optim.value.removesuffix("_fused"),
            weights=hashlib.sha256(repr(shapes).encode()).hexdigest(),
            rows_per_step=args.train_batch_size
            * args.gradient_accumulation_steps
            * args.world_size,
        )

    def _check_foreign(self) -> None:
        """Refuse another run's checkpoint that does not fit, and warn of smaller differences."""
        old, new = self._resumed, self.saved_state
        if old.weights and old.weights != new.weights:
            raise InputError(
                "The checkpoint given to --resume-from trains other weights than this run.",
                "Use its model, and its train.lora rank and target modules, or start afresh.",
            )
        if old.optimizer != new.optimizer:
            self.progress.warn("The checkpoint is of another optimizer, so this one starts anew.")
        if old.rows_per_step and old.rows_per_step != new.rows_per_step:
            self.progress.warn(
                f"A step took {old.rows_per_step} rows and now takes {new.rows_per_step}. The step "
                "count is kept, so some rows are repeated or skipped. To avoid that, change "
                "gradient_accumulation_steps against the batch size."
            )


class _StepHooks(TrainerCallback):  # type: ignore[misc]
    """Seeds each epoch and step by its number, so that restarts change no random draw."""

    def __init__(self, trainer: Resumable) -> None:
        self._trainer = trainer

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        set_seed(derived_seed(args.seed, "epoch", int(state.epoch or 0)))

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        set_seed(derived_seed(args.seed, "step", state.global_step, args.process_index))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._trainer.end_step()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_evaluate = control.should_save = False


def derived_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4], "big")
