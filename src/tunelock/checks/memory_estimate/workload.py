"""The settings of a job that decide what it needs, with the recipes' defaults filled in."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from tunelock.chat import DEFAULT_MAX_LENGTH
from tunelock.checks.memory_estimate.shape import Shape, UncountableError
from tunelock.checks.subject import LocalInputs
from tunelock.spec.trl_defaults import BATCH_SIZE, COMPLETION_LENGTH
from tunelock.store.records import Record

T = TypeVar("T")


@dataclass(frozen=True)
class Sharding:
    stage: int = 0
    """As in ZeRO: 1 splits the optimizer, 2 the gradients too, and 3 the weights too."""
    offloads_optimizer: bool = False
    offloads_weights: bool = False
    by_deepspeed: bool = False
    syncs_each_batch: bool = True
    """Whether the gradients stay sharded while they accumulate."""
    loading_ranks: Literal["each", "first"] | None = None
    """Which ranks load the whole model into RAM. None do if it goes straight to the GPUs."""
    saves_weights_twice: bool = False
    """Whether a checkpoint has a whole model beside the sharding library's own files."""


PRESETS = {"fsdp": Sharding(3, loading_ranks="first"), "zero3": Sharding(3, by_deepspeed=True)}
"""What `train.sharding` stands for, as recipes/sharding.py sets it up."""


@dataclass(frozen=True)
class Workload:
    shape: Shape
    method: str
    args: Record
    lora: Record | None
    is_4bit: bool
    processes: int
    """On all nodes together."""
    local_processes: int
    lengths: Record
    """As in `Subject`."""
    sharding: Sharding
    merges: bool
    """Whether the export is the base with the adapter merged in."""

    @classmethod
    def of(cls, inputs: LocalInputs, shape: Shape) -> "Workload":
        job, args = inputs.job, inputs.job.config.get("args", {})
        # One process has nobody to share with.
        preset = job.config.get("sharding") if job.processes * job.nodes > 1 else None
        return cls(
            shape=shape,
            method=job.entry["target"],
            args=args,
            lora=job.config.get("lora"),
            is_4bit=bool(job.config.get("quantize")),
            processes=job.processes * job.nodes,
            local_processes=job.processes,
            lengths=inputs.lengths,
            sharding=_sharding(args, preset, inputs.source or inputs.context.folder),
            merges=bool(job.config.get("merge") or inputs.base_model),
        )

    def option(self, key: str, default: T) -> T:
        return option(self.args, key, default)

    @property
    def batch(self) -> int:
        return max(self.option("per_device_train_batch_size", BATCH_SIZE), 1)

    @property
    def accumulation(self) -> int:
        return max(self.option("gradient_accumulation_steps", 1), 1)

    @property
    def completion(self) -> int:
        if self.method != "grpo":
            return 0
        return self.option("max_completion_length", COMPLETION_LENGTH)

    @property
    def max_length(self) -> int | None:
        if self.method == "grpo" or self.args.get("max_length", 0) is None:
            return None
        default = min(DEFAULT_MAX_LENGTH, self.shape.context or DEFAULT_MAX_LENGTH)
        return self.option("max_length", default)

    @property
    def longest(self) -> int:
        """The tokens in the longest row that the trainer may see."""
        measured = self.lengths.get("lengths", {}).get("max")
        length = measured or self.max_length or DEFAULT_MAX_LENGTH
        if self.args.get("packing") and self.max_length:
            return self.max_length
        return int(min(length, self.max_length or length) + self.completion)

    @property
    def typical(self) -> int:
        """The tokens that half of the rows have at least. GRPO's answers may be very short."""
        median = self.lengths.get("lengths", {}).get("median", 0)
        return int(min(median, self.max_length or median))

    @property
    def generated(self) -> int:
        """How many answers one process writes at once."""
        if self.method != "grpo":
            return 0
        rounds = self.option("steps_per_generation", self.accumulation)
        return self.option("generation_batch_size", 0) // self.processes or self.batch * rounds


def option(settings: Any, key: str, default: T) -> T:
    """Return a setting. One of the wrong type counts as unset: another check names it."""
    value = settings.get(key) if isinstance(settings, dict) else None
    kinds = (int, float) if isinstance(default, float) else (type(default),)
    return value if type(value) in kinds else default  # type: ignore[return-value]


def _sharding(args: Record, preset: str | None, source: Path) -> Sharding:
    """Read the user's own settings, which lie over those of the preset."""
    if preset == "zero3" or args.get("deepspeed"):
        config = _mapping("deepspeed", args, source)
        zero = option(config, "zero_optimization", {"stage": 3 if preset else 0})
        stage = option(zero, "stage", 3)
        optimizer, weights = (
            option(option(zero, key, {}), "device", "none") != "none"
            for key in ("offload_optimizer", "offload_param")
        )
        gathers = stage < 3 or option(zero, "stage3_gather_16bit_weights_on_model_save", False)
        return Sharding(
            stage,
            optimizer,
            weights,
            by_deepspeed=True,
            loading_ranks="each" if stage < 3 else None,
            saves_weights_twice=gathers,
        )
    if style := args.get("fsdp") or preset:
        given = _mapping("fsdp_config", args, source)
        config = {key.removeprefix("fsdp_"): value for key, value in given.items()}
        keeps = config.get("reshard_after_forward") is False or "shard_grad_op" in str(style)
        offloads_all = bool(config.get("cpu_offload")) or "offload" in str(style)
        accumulating = _mapping("accelerator_config", args, source)
        accumulating = option(accumulating, "gradient_accumulation_kwargs", {})
        loads_once = option(config, "cpu_ram_efficient_loading", bool(preset))
        saved = option(config, "state_dict_type", "SHARDED" if preset else "FULL")
        return Sharding(
            0 if "no_shard" in str(style) else 2 if keeps else 3,
            offloads_all,
            offloads_all,
            syncs_each_batch=option(accumulating, "sync_each_batch", bool(preset)),
            loading_ranks="first" if loads_once else "each",
            saves_weights_twice=saved.startswith("FULL"),
        )
    return Sharding()


def _mapping(key: str, args: Record, source: Path) -> Record:
    """Read a config that is given in place, as JSON text, or as a file in the source."""
    given = args.get(key) or {}
    try:
        if isinstance(given, str) and not given.startswith("{"):
            given = (source / given).read_text(encoding="utf-8")
        return dict(json.loads(given) if isinstance(given, str) else given)
    except (OSError, ValueError, TypeError):
        raise UncountableError(f"train.args.{key} cannot be read here") from None
