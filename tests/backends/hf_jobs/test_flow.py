"""Whole runs, whose jobs really run."""

import os
import signal
from pathlib import Path

import pytest

from tests.backends.hf_jobs.work import BUCKET, STORE, backend_with, job_with, new_work
from tests.support.direct import run_directly
from tests.support.projects import chain
from tests.support.waiting import until
from tunelock.runs.cancel import stop_run
from tunelock.runs.catalog import find_run


def test_a_run_goes_on_from_the_step_at_which_a_limit_or_a_cancel_stopped_it(on_hf_jobs, hf):
    project = on_hf_jobs.stepper("hold@1", "hold@3")
    hf.jobs.lost_replies = 1
    run = run_directly(project.spec, wait=False).run
    project.held()
    assert hf.buckets.all[BUCKET].private

    # What the runner's timer sends shortly before the limit.
    hf.only_job().signal(signal.SIGALRM)
    work = find_run(run).training
    until(lambda: hf.only_job().has_ended)
    assert work.latest().state == "failed"
    assert "time limit" in work.latest().result.diagnosis.advice

    run_directly(project.spec, wait=False)
    project.held(2)
    assert [attempt.state for attempt in stop_run(find_run(run), "cancel")] == ["cancelled"]

    report = run_directly(project.spec)
    assert (report.status, report.attempts, project.starts()) == ("succeeded", 3, [0, 1, 3])
    assert Path(report.output_dir, "model.txt").read_text() == chain(6)
    assert report.platform["link"] == f"{hf.hub.url}/jobs/acme/{hf.jobs.all[2].id}"
    assert len(hf.jobs.all) == 3


def test_with_a_store_on_s3_the_job_gets_the_named_keys_and_no_bucket_is_made(
    on_hf_jobs, hf, bucket
):
    endpoint = {"AWS_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"]}
    project = on_hf_jobs.set(hf.target(store=f"s3://{bucket}/store", environment=endpoint))
    project.set({"secrets": ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]})
    project.script(
        "import os, pathlib\n"
        "print('token', os.environ['HF_TOKEN'], os.environ.get('TUNELOCK_RUNTIME_URL'))\n"
        "pathlib.Path(os.environ['TUNELOCK_OUTPUT_DIR'], 'model.txt').write_text('done')\n"
    )
    report = run_directly(project.spec)
    assert Path(report.output_dir, "model.txt").read_text() == "done"
    assert "token *** None" in hf.only_job().lines
    assert "X-Amz-Signature" not in str(hf.only_job().describe())
    assert hf.buckets.all == {}


def test_the_stock_image_gets_git_for_a_job_that_needs_it(hf):
    needs = {"text": "trl @ git+https://git.example.com/trl", "constraints": "", "local_paths": []}
    jobs = job_with(store=STORE), job_with(store=STORE, requirements=needs)
    variables = [backend_with().render(job)["env"] for job in jobs]
    assert ["TUNELOCK_INSTALL_GIT" in names for names in variables] == [False, True]
    work = new_work(job_with(setup=["git --version"]))
    work.submit()
    work.wait(1)
    assert any(line.startswith("git version") for line in hf.only_job().lines)


# Loaded into the recipe's process. It stands still once, so that the time can run out.
PAUSE = """
import os, pathlib, sys, time

if any(argument.startswith("tunelock.recipes.sft") for argument in sys.orig_argv[:3]):
    from transformers import Trainer

    order, training_step = pathlib.Path(os.environ["CONTROL"], "pause"), Trainer.training_step

    def step(trainer, *args):
        if trainer.state.global_step == 15 and order.exists():
            order.unlink()
            time.sleep(600)
        return training_step(trainer, *args)

    Trainer.training_step = step
"""


@pytest.mark.chaos
def test_a_model_learns_through_a_lost_reply_a_dropped_log_and_a_timeout(
    on_hf_jobs, hf, tiny_model
):
    project = on_hf_jobs
    hf.hub.commit_folder("acme/tiny", tiny_model)
    hf.hub.repo("acme/tiny").private = True
    for name, numbers in (("train", range(16)), ("eval", range(100, 120))):
        rows = [{"question": f"Is {number} fine?", "answer": "ok"} for number in numbers]
        project.write(f"{name}.jsonl", rows)
    (project.control / "sitecustomize.py").write_text(PAUSE)
    (project.control / "pause").touch()
    args = {"max_steps": 30, "learning_rate": 2e-2, "per_device_train_batch_size": 4}
    variables = {"CONTROL": str(project.control), "PYTHONPATH": str(project.control)}
    project.set(
        {
            "model": "acme/tiny",
            "data": {"train": "train.jsonl", "eval": "eval.jsonl"},
            "train": {"lora": {"r": 8}, "args": {**args, "save_steps": 10}, "env": variables},
            "evaluate": {"max_new_tokens": 4, "gate": {"min_gain": 0.5}},
            "targets.hf.poll_seconds": 1,
        }
    )
    hf.jobs.lost_replies, hf.jobs.holds_streams_open = 1, True
    waiting = project.start("run", "spec.yaml", "--json")
    until(lambda: waiting.poll() or not (project.control / "pause").exists(), "step 15")
    job = hf.only_job()

    hf.jobs.log_cuts = [(3, "abruptly"), (2, "abruptly"), (5, "quietly")]
    following = project.start("logs", project.name, "-f")
    until(lambda: not hf.jobs.log_cuts, "the streams to be dropped")

    def is_mirrored():
        stored = hf.buckets.files(BUCKET)
        return any("/checkpoint/" in path and path.endswith("/manifest.json") for path in stored)

    until(is_mirrored, "the checkpoint")
    assert job.stage == "RUNNING"
    job.time_out()
    timed_out = project.finish(waiting)
    assert (timed_out.code, timed_out.json["status"], len(hf.jobs.all)) == (1, "failed", 1)
    assert "Job timeout" in timed_out.json["error"]
    assert "continues from checkpoint-10" in timed_out.json["error"]
    assert project.finish(following).out == "".join(f"{line}\n" for line in job.lines[1:])

    report = project.run()
    assert (report.status, report.attempts) == ("succeeded", 2)
    assert (report.evaluation.baseline, report.evaluation.candidate) == (0, 1)
    assert Path(report.output_dir, "adapter_model.safetensors").is_file()
    assert any("Restored checkpoint-10" in line for line in hf.jobs.all[1].lines)
    assert [job.stage for job in hf.jobs.all] == ["ERROR", "COMPLETED"]
