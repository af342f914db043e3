"""That every GPU which is paid for can work, as far as it is known before the job."""

import pytest

from tests.planning.rigs import said, states
from tunelock.errors import InputError
from tunelock.runs.catalog import find_run


@pytest.fixture(autouse=True)
def large_flavors(bench):
    bench.hf.jobs.hourly |= {"a10g-largex4": 5.0, "rtx-pro-6000": 2.75}


def claimed(bench):
    report = bench.run(alongside=True)
    assert report.status == "submitted", report.error
    return find_run(report.run).training.latest().job


def test_a_recipe_takes_every_gpu_and_says_what_a_step_is(bench):
    bench.set(bench.hf.target(flavor="a10g-largex4"))
    step = "A step takes 16 rows: batch size 4 x accumulation 1 x 4 processes."
    assert step in said(bench.plan(), "batch")
    job = claimed(bench)
    assert (job.processes, job.gpus) == (4, 4)

    bench.set({"train.processes": 1})
    job = claimed(bench)
    assert (job.processes, job.gpus) == (1, 1)
    bench.set({"train.args.use_cpu": True})
    assert claimed(bench).gpus == 0


def test_a_script_keeps_its_one_process(bench):
    bench.script().set(bench.hf.target(flavor="a10g-largex4"))
    job = claimed(bench)
    assert (job.processes, job.gpus) == (1, 0)


def test_a_run_that_began_with_one_process_is_still_found(bench):
    bench.set(bench.hf.target(flavor="a10g-largex4") | {"train.processes": 1})
    first = bench.run().run
    del bench.project.values["train"]["processes"]
    bench.set({})
    assert (bench.run().run, len(bench.jobs())) == (first, 1)


def test_blackwell_gets_a_stock_image_that_runs_it(bench):
    assert "CUDA 12.6, which runs the A10G" in said(bench.plan(), "cuda")
    bench.set(bench.hf.target(flavor="rtx-pro-6000"))
    plan = bench.plan(request=True)
    assert "CUDA 13.0, which runs the RTX PRO 6000" in said(plan, "cuda")
    assert "cuda13.0" in plan.request["image"]


@pytest.mark.chaos
def test_an_image_whose_cuda_cannot_run_the_gpu_is_refused(bench):
    image = bench.registry.push("team/pytorch:2.13.0-cuda12.6-cudnn9-runtime")
    bench.set(bench.hf.target(flavor="rtx-pro-6000") | {"image": image})
    assert states(bench.plan())["cuda"] == "failed"

    del bench.project.values["image"]
    bench.on_sagemaker(instance_type="ml.p3.2xlarge")
    assert "cannot run the V100" in said(bench.plan(), "cuda")
    assert "cannot run the V100" in bench.run().error
    assert not bench.jobs()


def test_zero3_brings_deepspeed_and_takes_no_fsdp_options(bench):
    bench.set(bench.hf.target(flavor="a10g-largex4") | {"train.sharding": "zero3"})
    job = claimed(bench)
    assert job.config["sharding"] == "zero3"
    assert "deepspeed" in job.requirements["text"].split()
    bench.set({"train.args.fsdp": True})
    with pytest.raises(InputError, match=r"contradicts 'train\.args\.fsdp'"):
        bench.run()
