"""Runs a recipe's ranks as real processes, forked from one that has paid for the imports once."""

import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import traceback
from pathlib import Path

GLOO = Path(__file__).with_name("gloo")
_LONGEST_SECONDS = 120


class Ranks:
    def __init__(self, **variables):
        self._server = subprocess.Popen(
            [sys.executable, "-m", "tests.support.ranks"],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.communicate()

    def run(self, nodes, processes=1, kill_at=None):
        """Run `processes` ranks in each node's `Launch`. The last is killed during `kill_at`."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        size, ranks = len(nodes) * processes, []
        for rank in range(size):
            node = nodes[rank // processes]
            place = {
                "RANK": rank,
                "LOCAL_RANK": rank % processes,
                "GROUP_RANK": rank // processes,
                "WORLD_SIZE": size,
                "LOCAL_WORLD_SIZE": processes,
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": port,
            }
            variables = {name: str(value) for name, value in place.items() if size > 1}
            ranks.append(
                {
                    "method": node.method,
                    "config": str(node.config),
                    "variables": {**node.environment, **variables},
                    "log": str(node.folder / f"rank-{rank}.log"),
                    "kill_at": kill_at if rank == size - 1 else None,
                }
            )
        print(json.dumps(ranks), file=self._server.stdin, flush=True)
        codes = json.loads(self._server.stdout.readline())
        logs = [Path(rank["log"]) for rank in ranks]
        nodes[0].stderr = "\n".join(log.read_text() for log in logs)
        if kill_at:
            assert codes[-1] == -signal.SIGKILL, nodes[0].stderr
        else:
            assert not any(codes), nodes[0].stderr
        return [json.loads(log.with_suffix(".json").read_text()) for log in logs]


def _serve():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for method in ("sft", "dpo", "grpo"):
        importlib.import_module(f"tunelock.recipes.{method}")
    for module in ("torch.distributed.fsdp", "transformers.models.llama.modeling_llama"):
        importlib.import_module(module)
    if "DS_ACCELERATOR" in os.environ:
        importlib.import_module("deepspeed")
    # Or each rank's first collection would copy all of this process's memory.
    gc.freeze()
    for line in sys.stdin:
        codes = dict.fromkeys(_fork(rank) for rank in json.loads(line))
        while None in codes.values():
            pid, status = os.wait()
            codes[pid] = os.waitstatus_to_exitcode(status)
            # As torchrun does, though it asks first.
            for other in [other for other, code in codes.items() if code is None and codes[pid]]:
                os.kill(other, signal.SIGKILL)
        print(json.dumps(list(codes.values())), file=answers, flush=True)
    os._exit(0)


def _fork(rank):
    if pid := os.fork():
        return pid
    code = 1
    try:
        signal.alarm(_LONGEST_SECONDS)
        log = Path(rank["log"])
        with log.open("w") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        os.chdir(log.parent)
        os.environ.update(rank["variables"])
        importlib.import_module("tests.support.gloo.sitecustomize")
        _watch(log.with_suffix(".json"), rank["kill_at"])
        code = sys.modules[f"tunelock.recipes.{rank['method']}"].main([rank["config"]])
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(code)


def _watch(file, kill_at):
    """Record how many numbers this rank has read, and holds after the first backward pass."""
    from transformers import Trainer

    start, step, seen = Trainer.__init__, Trainer.training_step, {}

    def held(weights):
        parts = (getattr(w, "ds_tensor", getattr(w, "_local_tensor", w)) for w in weights)
        return sum(part.numel() for part in parts if part is not None and not part.is_meta)

    def watched_start(trainer, **options):
        seen["loaded"] = held(options["model"].parameters())
        file.write_text(json.dumps(seen))
        start(trainer, **options)

    def watched_step(trainer, *args):
        if trainer.state.global_step + 1 == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        loss = step(trainer, *args)
        if "weights" not in seen:
            weights, reference = list(trainer.model.parameters()), getattr(trainer, "ref_model", 0)
            seen["weights"], seen["gradients"] = held(weights), held(w.grad for w in weights)
            seen["reference"] = held(reference.parameters()) if reference else 0
            file.write_text(json.dumps(seen))
        return loss

    Trainer.__init__, Trainer.training_step = watched_start, watched_step


if __name__ == "__main__":
    _serve()
