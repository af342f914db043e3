"""A run whose store, a real S3 server or a folder, fails now and then."""

import errno
import os

import pytest

from tests.backends.hf_jobs.work import job_with
from tests.support.direct import run_directly
from tests.support.projects import chain, model_of
from tests.support.proxy import relay_to
from tests.support.waiting import until
from tunelock.job.background import Background
from tunelock.job.journal import Journal
from tunelock.job.stopping import StopFlag
from tunelock.runs.catalog import find_run
from tunelock.store import open_store, paths


@pytest.fixture
def relay(project, bucket, s3_endpoint, monkeypatch):
    with relay_to(s3_endpoint) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        project.set({"targets.local.store": f"s3://{bucket}/store"})
        yield relay


def test_a_failed_call_and_lost_replies_cost_no_second_job(project, relay):
    planned = {"/job/output/": "refuse", "/claim.json": "lose", "/result.json": "lose"}

    def fault(method, path):
        due = [part for part in planned if part in path and method == "PUT"]
        return planned.pop(due[0], None) if due else None

    relay.fault = fault
    report = run_directly(project.stepper().spec)
    assert (report.status, report.attempts, project.starts(), planned) == ("succeeded", 1, [0], {})
    assert model_of(report) == chain(6)


@pytest.mark.chaos
def test_failed_calls_lost_replies_and_an_outage_cost_no_second_job(project, relay):
    planned = {"/trees/": ["refuse"] * 12, "/claim.json": ["lose"], "/result.json": ["lose"]}

    def fault(method, path):
        due = [faults for part, faults in planned.items() if part in path and faults]
        return due[0].pop() if due and method == "PUT" else None

    relay.fault = fault
    command = project.stepper("hold@3").start("run", "spec.yaml", "--json")
    project.held()
    before, relay.fault = relay.faults, lambda *_: "refuse"
    project.release()
    until(lambda: relay.faults > before + 12)
    relay.fault = fault
    answer = project.finish(command)
    assert (answer.code, answer.json["attempts"], project.starts()) == (0, 1, [0]), answer.err
    assert model_of(answer.json) == chain(6)
    assert not any(planned.values())


def test_a_final_upload_that_fails_is_a_failure(project, relay):
    relay.fault = lambda method, path: "refuse" if "/job/output/" in path else None
    project.stepper().set({"recovery.outage_seconds": 0})
    report = run_directly(project.spec)
    assert (report.exit_code, report.output_dir) == (1, None)
    assert "the final upload failed" in report.error


def test_a_store_that_keeps_refusing_checkpoints_stops_the_job(project, relay):
    relay.fault = lambda method, path: "full" if "/job/checkpoint/" in path else None
    project.stepper("hold@3").set({"recovery.outage_seconds": 0})
    report = run_directly(project.spec)
    assert (report.exit_code, report.attempts, report.diagnosis["cause"]) == (1, 1, "disk_full")
    assert "the store has refused the job" in report.error
    assert project.notes("saves")[-1]["step"] == 3, "it was asked to save, and trained no further"


@pytest.mark.chaos
@pytest.mark.parametrize("refusal", ["expired", "over quota"])
def test_a_job_that_can_store_nothing_more_stops_and_is_not_replaced(project, relay, refusal):
    project.stepper("hold@3").set({"recovery.outage_seconds": 1})
    command = project.start("run", "spec.yaml", "--json")
    project.held()
    relay.fault = lambda method, path: refusal if method == "PUT" and "/job/" in path else None
    report = project.finish(command).json
    assert (report["status"], report["attempts"], project.starts()) == ("failed", 1, [0])
    assert "store" in report["diagnosis"]["advice"]


@pytest.mark.chaos
def test_a_passing_refusal_and_a_refusal_to_delete_stop_nothing(project, relay):
    refusals = ["denied"] * 2

    def fault(method, path):
        if "delete" in path:
            return "denied"
        return refusals.pop() if refusals and "/job/checkpoint/" in path else None

    relay.fault = fault
    project.stepper().set({"train.args": {"steps": 40, "pause": 0.3}})
    report = project.set({"recovery.outage_seconds": 5}).cli("run", "spec.yaml", "--json").json
    assert model_of(report) == chain(40)
    assert not refusals


def test_progress_is_still_written_while_the_final_upload_is_held_up(project):
    run = run_directly(project.stepper("hold@3").spec, wait=False).run
    attempts = find_run(run).training
    # No file can take a folder's place, so the upload is tried again and again.
    obstacle = project.store / paths.payload(attempts.paths(1).output, "model.txt")
    obstacle.mkdir(parents=True)
    project.release()
    until(lambda: "Trying again" in str(attempts.progress(1).timeline), "news of the upload")
    obstacle.rmdir()
    assert run_directly(project.spec).status == "succeeded"


def test_a_full_folder_stops_the_job_like_any_other_store(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store, stop = open_store(str(tmp_path)), StopFlag()
    background = Background(Journal(store, job_with(), "writer"), stop, patience=0)
    monkeypatch.setattr(os, "fsync", fail)
    background.every(0.01, lambda: store.write("progress.json", b"{}"))
    until(lambda: stop.raised, "the job to be stopped")
    background.end()
    assert background.refusal.diagnosis.cause == "disk_full"
    assert "`tunelock gc`" in background.refusal.reason
