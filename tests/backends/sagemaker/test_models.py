"""Models that are trained, downloaded and evaluated on the stand-in's machines."""

import re
from pathlib import Path

import pytest

from tests.backends.sagemaker.jobs import stored
from tests.support.direct import run_directly
from tests.support.follow_ups import await_saved_answers, order_generation
from tests.support.graded import graded
from tests.support.waiting import until
from tunelock.runs.catalog import find_run

# Loaded into the recipe's process. It stands still once, so that the machines can be taken away.
PAUSE = """
import os, pathlib, sys, time

if any(argument.startswith("tunelock.recipes.sft") for argument in sys.orig_argv[:3]):
    from transformers import Trainer

    order, training_step = pathlib.Path(os.environ["CONTROL"], "pause"), Trainer.training_step

    def step(trainer, *args):
        leads = os.environ.get("RANK", "0") == "0"
        if trainer.state.global_step == 15 and leads and order.exists():
            order.unlink()
            time.sleep(600)
        return training_step(trainer, *args)

    Trainer.training_step = step
"""


def test_a_training_and_its_evaluations_need_no_more_than_the_accounts_policy(cloud, aws):
    report = run_directly(graded(cloud).spec)
    assert (report.status, report.evaluation.candidate) == ("succeeded", 0.75), report.error
    used = [call.resource for call in aws.calls if call.who == "job"]
    assert any("/evaluations/" in resource for resource in used)


@pytest.fixture
def sft(cloud, tiny_model):
    return cloud.sft(tiny_model)


def weights_of(report):
    assert report.status == "succeeded", report.error
    assert (report.evaluation.baseline, report.evaluation.candidate) == (0, 1)
    return Path(report.output_dir, "adapter_model.safetensors").read_bytes()


@pytest.mark.chaos
def test_a_model_learns_with_no_more_than_the_accounts_policy(sft, aws, monkeypatch):
    monkeypatch.setenv("KEY", "s3cr3t-value")
    sft.set({"secrets": ["KEY"]})
    assert weights_of(sft.run(skip_checks=["options", "lora", "rehearsal"]))
    assert [job.status for job in aws.sagemaker.jobs.values()] == ["Completed"]
    made = {(call.who, call.action) for call in aws.calls}
    assert made >= {("job", "s3:PutObject"), ("job", "secretsmanager:GetSecretValue")}


@pytest.mark.chaos
def test_one_billed_job_trains_and_generates_through_a_spot_interruption(sft, aws):
    order_generation(sft, "hold").set({"targets.aws.spot": True, "targets.aws.price": 36})
    options = {"skip_checks": ["options", "lora", "rehearsal"], "overrides": {"budget": 50}}
    run = find_run(run_directly(sft.spec, wait=False, **options).run)
    await_saved_answers(run)
    waiting = run_directly(sft.spec, wait=False, **options)
    assert (waiting.status, waiting.cost.spent) == ("submitted", 0)
    assert waiting.cost.reserved > 40

    (job,) = aws.sagemaker.jobs.values()
    job.interrupt()
    report = run_directly(sft.spec, **options)
    assert weights_of(report)
    assert (len(aws.sagemaker.jobs), len(job.launches), job.status) == (1, 2, "Completed")
    assert report.cost.spent == pytest.approx(report.platform["billable_seconds"] / 100)
    assert (report.cost.reserved, report.cost.unbilled) == (0, 0)
    assert sum("answered 0/" in line for line in run.training.log(1)) == 1


@pytest.mark.chaos
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_spot_interruption_leaves_the_weights_of_an_undisturbed_run(sft, aws, nodes):
    (sft.control / "sitecustomize.py").write_text(PAUSE)
    variables = {"CONTROL": str(sft.control), "PYTHONPATH": str(sft.control)}
    sft.set({"train.env": variables, "train.args.save_steps": 10})
    sft.set({"targets.aws.spot": True, "targets.aws.instance_count": nodes})
    calm = weights_of(sft.run())
    assert [len(job.hosts) for job in aws.sagemaker.jobs.values()] == (
        [2, 1] if nodes == 2 else [1]
    )

    (sft.control / "pause").touch()
    run = sft.run(fresh=True, wait=False).run
    job, manifest = [*aws.sagemaker.jobs.values()][-1], re.compile(r"/checkpoint/.*/manifest\.json")

    def mirrored():
        keys = [key for _, key in stored(aws) if f"/runs/{run}/" in key]
        return sum(bool(manifest.search(key)) for key in keys) >= nodes

    until(lambda: not (sft.control / "pause").exists(), "step 15")
    until(mirrored, "every node's part of the checkpoint")
    job.interrupt()
    battered = sft.run()
    assert (battered.run, battered.attempts, len(job.launches)) == (run, 1, 2)
    assert weights_of(battered) == calm
    assert any("Restored checkpoint-10" in line for line in find_run(run).training.log(1))
