"""Makes accelerate shard on a CPU, as it does only on GPUs. FSDP2 and DeepSpeed then run for real.

With this folder on PYTHONPATH, it applies to each rank that torchrun starts.
"""

import importlib
import os


def shard_on_gloo():
    import torch
    from accelerate.state import AcceleratorState, DistributedType, PartialState

    PartialState._prepare_backend = lambda *_, **__: ("gloo", DistributedType.MULTI_CPU)
    PartialState.set_device = lambda state: setattr(state, "device", torch.device("cpu"))
    # For FSDP and DeepSpeed, accelerate's barrier names a GPU.
    PartialState.wait_for_everyone = lambda _: torch.distributed.barrier()
    importlib.import_module("transformers.training_args").is_torch_bf16_gpu_available = lambda: True
    configure = AcceleratorState.__init__

    def configure_with_fsdp(state, *args, fsdp_plugin=None, **options):
        configure(state, *args, fsdp_plugin=fsdp_plugin, **options)
        if fsdp_plugin is None:
            return
        PartialState._shared_state["distributed_type"] = DistributedType.FSDP
        state.distributed_type, state.fsdp_plugin = DistributedType.FSDP, fsdp_plugin
        if state.mixed_precision != "no":
            fsdp_plugin.set_mixed_precision(state.mixed_precision)

    AcceleratorState.__init__ = configure_with_fsdp
    if os.environ.get("DS_ACCELERATOR") == "cpu":
        # It would compile a shortcut for ranks that share a machine.
        importlib.import_module("deepspeed.comm.torch").build_shm_op = lambda: None


if "LOCAL_RANK" in os.environ:
    shard_on_gloo()
