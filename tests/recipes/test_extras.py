"""What needs a GPU, or a package that tunelock does not install."""

import pytest

from tests.recipes.launches import ROWS, SMALL_GRPO, VARYING_REWARD, user, weights_in

ARGS = {"max_steps": 4, "learning_rate": 1e-2}
METHODS = {
    "sft": {"args": ARGS},
    "dpo": {"args": ARGS},
    "grpo": {"args": ARGS | SMALL_GRPO, "rewards": VARYING_REWARD},
}


def stop_and_resume(launch, method, **options):
    options = {"rows": ROWS[method], **METHODS[method], **options}
    stopped = launch(method, stop_at=2, **options)
    return launch(method, resume_from=stopped.checkpoint(2), **options)


def test_qlora_resumes_and_merges_into_unquantized_weights(launch, tiny_model):
    pytest.importorskip("bitsandbytes")

    job = stop_and_resume(launch, "sft", lora={"r": 2}, quantize="4bit", merge=True)
    base = weights_in(tiny_model)
    assert job.weights.keys() == base.keys()
    assert job.weights != base


def test_tensorboard_shows_the_whole_curve_after_a_move(launch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    job = stop_and_resume(launch, "sft", args=ARGS | {"report_to": "tensorboard"})
    curve = events.EventAccumulator(str(job.output / "tensorboard")).Reload().Scalars("train/loss")
    assert [point.step for point in curve] == [1, 2, 3, 4]


def test_one_mlflow_run_spans_a_move(launch, tmp_path):
    mlflow = pytest.importorskip("mlflow")
    environment = {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "TUNELOCK_TRACKER_RUN_ID": "earlier-run",
    }
    stop_and_resume(launch, "sft", args=ARGS | {"report_to": "mlflow"}, environment=environment)
    mlflow.flush_async_logging()
    client = mlflow.MlflowClient(environment["MLFLOW_TRACKING_URI"])
    (run,) = client.search_runs(["0"])
    assert (run.info.run_name, run.data.tags["tunelock_run"]) == ("test-run", "earlier-run")
    assert sorted(m.step for m in client.get_metric_history(run.info.run_id, "loss")) == [
        1,
        2,
        3,
        4,
    ]


def test_wandb_is_given_the_runs_id(prepare):
    pytest.importorskip("wandb")
    environment = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    job = prepare("sft", ROWS["sft"], args=ARGS | {"report_to": "wandb"}, environment=environment)
    result = job.run()
    assert result.returncode == 0, result.stderr
    assert list(job.folder.glob("wandb/offline-run-*/run-test-run.wandb"))


@pytest.mark.cuda
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "weights", [{}, {"lora": {"r": 2}}, {"lora": {"r": 2}, "quantize": "4bit"}], ids=str
)
def test_a_gpu_trains_resumes_and_generates(launch, tiny_model, method, weights):
    import torch

    torch.cuda.reset_peak_memory_stats()
    job = stop_and_resume(launch, method, **weights)
    assert torch.cuda.max_memory_allocated() > 0
    assert [record["step"] for record in job.progress("loss")] == [3, 4]
    sets = [{"name": "tuned", "model": str(job.output), "base": str(tiny_model)}]
    answered = launch("generate", [{"prompt": [user("a")]}], sets=sets, max_new_tokens=4)
    assert answered.progress("finished")


@pytest.mark.cuda
@pytest.mark.parametrize("quantize", [None, "4bit"])
def test_a_gpu_computes_in_bf16_and_resumes_to_nearly_the_same_weights(
    launch, monkeypatch, quantize
):
    import torch
    from safetensors.torch import load_file
    from transformers.models.llama.modeling_llama import LlamaMLP

    if not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("needs a GPU with bf16")
    seen, forward = set(), LlamaMLP.forward

    def watched(mlp, hidden):
        result = forward(mlp, hidden)
        seen.add((result.device.type, result.dtype, mlp.up_proj.base_layer.weight.dtype))
        return result

    monkeypatch.setattr(LlamaMLP, "forward", watched)
    options = {"lora": {"r": 2}, "quantize": quantize}
    jobs = [
        launch("sft", ROWS["sft"], args=ARGS, **options),
        stop_and_resume(launch, "sft", **options),
    ]
    assert seen == {("cuda", torch.bfloat16, torch.uint8 if quantize else torch.bfloat16)}
    whole, resumed = (load_file(job.output / "adapter_model.safetensors") for job in jobs)
    # Well under the 0.01 by which one step moves a weight.
    assert all((whole[name] - resumed[name]).abs().mean() < 1e-3 for name in whole)


@pytest.mark.cuda
@pytest.mark.parametrize("method", ["sft", "dpo"])
@pytest.mark.parametrize(
    "weights", [{}, {"lora": {"r": 2}}, {"lora": {"r": 2}, "quantize": "4bit"}], ids=str
)
@pytest.mark.parametrize("sharding", ["fsdp", "zero3"])
def test_two_gpus_shard_resume_and_export(prepare, tiny_model, sharding, weights, method):
    import torch
    from safetensors.torch import load_file

    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    options = {
        "args": ARGS | {"save_steps": 2, "per_device_train_batch_size": 2},
        "sharding": sharding,
        "merge": bool(weights),
        "environment": {"TUNELOCK_GPUS": 2},
        **weights,
    }
    whole = prepare(method, ROWS[method], **options)
    resumed = prepare(method, ROWS[method], resume_from=whole.checkpoint(2), **options)
    for job in (whole, resumed):
        result = job.run(processes=2)
        assert result.returncode == 0, result.stderr
    assert not list(whole.checkpoint(2).glob("*.safetensors")), "only shards"
    assert [record["step"] for record in resumed.progress("loss")] == [3, 4]
    base, *exports = (
        load_file(folder / "model.safetensors")
        for folder in (tiny_model, whole.output, resumed.output)
    )

    def distance(one, other):
        return sum((one[name] - other[name]).abs().sum() for name in base)

    assert distance(*exports) < distance(base, exports[0]) / 10


@pytest.mark.cuda
def test_a_job_that_expects_one_more_gpu_fails(launch):
    import torch

    expected = {"TUNELOCK_GPUS": torch.cuda.device_count() + 1}
    job = launch("sft", ROWS["sft"], environment=expected, exit_code=1)
    assert "CUDA sees only" in job.error
