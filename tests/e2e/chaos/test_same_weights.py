"""A run that is killed mid-step and mid-save, and then loses its disk, ends with the same bits."""

import shutil
from pathlib import Path

import pytest

from tests.support.waiting import until

# Loaded into the real recipe's process. It kills that process at an exact point, once each.
SABOTEUR = """
import os, pathlib, signal, sys, time

control = pathlib.Path(os.environ["CONTROL"])

def is_due(name):
    if os.environ.get("RANK", "0") != "0" or not (control / name).exists():
        return False
    (control / name).unlink()
    return True

if any(argument.startswith("tunelock.recipes") for argument in sys.orig_argv[:3]):
    from transformers import Trainer

    training_step, save_rng_state = Trainer.training_step, Trainer._save_rng_state

    def step(trainer, *args):
        loss = training_step(trainer, *args)
        if trainer.state.global_step == 3 and is_due("mid-step"):
            os.kill(os.getpid(), signal.SIGKILL)
        if trainer.state.global_step == 7 and is_due("pause"):
            time.sleep(600)
        return loss

    def save(trainer, *args):
        if trainer.state.global_step == 6 and is_due("mid-save"):
            os.kill(os.getpid(), signal.SIGKILL)
        return save_rng_state(trainer, *args)

    Trainer.training_step, Trainer._save_rng_state = step, save
"""
ROWS = {
    "sft": [{"prompt": f"Say {n}", "completion": str(n)} for n in range(8)],
    "dpo": [{"prompt": f"Say {n}", "chosen": str(n), "rejected": "no"} for n in range(8)],
    "grpo": [{"prompt": f"Say {n}"} for n in range(4)],
}
REWARD = (
    "def ascii(completions):\n    return [sum(map(ord, c[0]['content'])) % 7 for c in completions]"
)


@pytest.mark.chaos
@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.parametrize("method", ROWS)
@pytest.mark.without_prefect
def test_the_weights_are_those_of_an_undisturbed_run(project, tiny_model, method, processes):
    (project.control / "sitecustomize.py").write_text(SABOTEUR)
    project.write("rows.jsonl", ROWS[method])
    args = {
        "max_steps": 10,
        "save_steps": 2,
        "per_device_train_batch_size": 2,
        "learning_rate": 0.01,
    }
    train = {"method": method, "processes": processes, "lora": {"r": 4, "lora_dropout": 0.1}}
    if method == "grpo":
        project.write("rewards.py", REWARD)
        train["rewards"] = ["rewards.py:ascii"]
        args |= {"num_generations": 2, "max_completion_length": 6}
    train["env"] = {"CONTROL": str(project.control), "PYTHONPATH": str(project.control)}
    project.set(
        {"model": str(tiny_model), "data": "rows.jsonl", "train": train, "train.args": args}
    )
    project.set({"recovery": {"pause_seconds": 0}})
    calm = project.run()
    assert calm.status == "succeeded", calm.error
    assert calm.metrics["epoch"] > 2

    shutil.rmtree(project.store / "runs")
    expected = Path(calm.output_dir, "adapter_model.safetensors").read_bytes()
    shutil.rmtree(calm.output_dir)
    for mishap in ("mid-step", "mid-save", "pause"):
        (project.control / mishap).touch()
    project.run(wait=False)
    until(lambda: not (project.control / "pause").exists(), "the third launch")
    until(lambda: "checkpoint-6" in project.stored_checkpoints())
    project.kill_runner()
    shutil.rmtree(project.workspace())
    battered = project.run()

    assert Path(battered.output_dir, "adapter_model.safetensors").read_bytes() == expected
    log = project.call("logs", battered.run).out
    for event in (
        "Restarted from checkpoint-2",
        "Restarted from checkpoint-4",
        "Restored checkpoint-6",
    ):
        assert event in log
