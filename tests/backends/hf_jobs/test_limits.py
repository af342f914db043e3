"""The Hub's rate limit, and tokens and storage that do not last as long as a job."""

import os
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.backends.hf_jobs.work import BUCKET, STORE, backend_with, job_with, new_work
from tests.support.waiting import until
from tunelock.errors import InputError, StoppedError
from tunelock.job.journal import Journal
from tunelock.runs.cancel import write_stop_record
from tunelock.runs.catalog import find_run
from tunelock.runs.options import Options
from tunelock.store.trees import files_under, put_tree, remove_tree
from tunelock.sweeps.sweep import Sweep

pytestmark = pytest.mark.without_prefect

WINDOW_SECONDS, FREE_API_CALLS, FREE_DOWNLOADS = 300, 1000, 5000
HOUR = 3600


def calls_of(hub, action):
    before = len(hub.api_calls())
    action()
    return len(hub.api_calls()) - before


def test_the_calls_of_a_default_sweep_add_up_to_under_a_quarter_of_the_limit(project, hf, tmp_path):
    hf.jobs.starts_by_itself = False
    project.stepper().set({"target": "hf", "targets.hf": {"backend": "hf_jobs"}})
    sweep = Sweep(str(project.spec), [(f"train.seed={n}",) for n in range(4)], Options(), None)
    members = []

    def advance(member):
        member.advance()
        members.append(member)
        if len(members) == 4:
            raise StoppedError

    sweep.prepare()
    with pytest.raises(StoppedError):
        sweep.run_to_completion(advance, lambda: None)
    assert all(member.has_job() for member in members)
    start, context = len(hf.hub.api_calls()), members[0].context
    poll = calls_of(hf.hub, members[0].has_job)

    store, journal = context.store, Journal(context.store, job_with(), "1-0")
    journal.output(["step 1"])
    journal.point({"loss": 1})
    flush = calls_of(hf.hub, lambda: journal.flush({"progress.json": b"{}"}))

    (tmp_path / "saved").mkdir()
    for number in range(30):
        (tmp_path / "saved" / f"shard-{number}").write_text(str(number))
    save = calls_of(hf.hub, lambda: put_tree(store, "new", files_under(tmp_path / "saved")))
    save += calls_of(hf.hub, lambda: remove_tree(store, "new"))

    assert (poll, flush, save) == (1, 1, 6)
    polls = WINDOW_SECONDS / context.backend.sweep_poll_seconds * poll
    each = WINDOW_SECONDS / store.progress_seconds * flush
    each += save * (1 + WINDOW_SECONDS / store.state_seconds)
    assert start + polls + 4 * each < FREE_API_CALLS / 4


CHATTY = """
import itertools, os, pathlib, time

folder = pathlib.Path(os.environ["TUNELOCK_CHECKPOINT_DIR"])
for step in itertools.count(1):
    print(f"step {step}/100000 loss {1 / step}")
    (folder / "events.log").write_text(str(step))
    if step % 200 == 0:
        (folder / f"checkpoint-{step}").mkdir()
        for name in [*"abcdefghij", "DONE"]:
            (folder / f"checkpoint-{step}" / name).write_text(name)
    time.sleep(1)
"""


@pytest.mark.chaos
def test_a_default_sweep_takes_under_a_quarter_of_the_api_limit_as_it_starts(project, hf):
    hf.jobs.page_size = hf.buckets.page_size = 1000
    project.script(CHATTY, progress=r"step (?P<step>\d+)/(?P<total>\d+) loss (?P<loss>\S+)")
    project.set({"target": "hf", "targets.hf": {"backend": "hf_jobs"}})
    sweep = project.start("sweep", "spec.yaml", "train.args.rate=1,2,3,4")
    until(lambda: hf.hub.api_calls() or sweep.poll())
    time.sleep(WINDOW_SECONDS)
    calls, downloads = hf.hub.api_calls(), hf.hub.downloads()
    assert [job.stage for job in hf.jobs.all] == ["RUNNING"] * 4
    assert sum(path.endswith("/DONE") for path in hf.buckets.files(BUCKET)) == 4
    kinds = Counter("/".join(path.split("/")[2:6:3]) for _, path in calls)
    print(f"{len(calls)} API calls and {len(downloads)} downloads: {kinds}")
    assert len(calls) < FREE_API_CALLS / 4
    assert len(downloads) < FREE_DOWNLOADS / 4


@pytest.mark.chaos
def test_a_job_obeys_a_stop_while_a_write_waits_for_the_rate_limit(on_hf_jobs, hf):
    limited = []

    def is_limited(request):
        if b"progress.json" in request.body:
            limited.append(request.path)
        return b"progress.json" in request.body

    hf.hub.is_rate_limited = is_limited
    project = on_hf_jobs.stepper("hold@1")
    work = find_run(project.run(wait=False).run).training
    project.held()
    until(lambda: limited, "a write of the progress")
    write_stop_record(work, 1, "cancel")
    until(lambda: project.notes("saves"), "the program to save")
    assert len(limited) == 1, "the write is still waiting"


@pytest.mark.chaos
@pytest.mark.parametrize("fault", ["is_full", "token_expires_at"])
def test_a_job_that_can_store_nothing_more_stops_and_is_not_replaced(on_hf_jobs, hf, fault):
    # Full storage shows when a Xet token is asked for.
    hf.hub.xet.token_seconds = 50
    project = on_hf_jobs.stepper("hold@3").set({"recovery.outage_seconds": 0})
    run = project.run(wait=False).run
    project.held()
    until(lambda: any("/checkpoint/" in p and "manifest" in p for p in hf.buckets.files(BUCKET)))
    setattr(hf.hub, fault, 1)
    until(lambda: hf.only_job().has_ended, "the job to stop")
    setattr(hf.hub, fault, None)
    attempt = find_run(run).training.latest()
    assert attempt.state == "failed"
    assert "store" in attempt.result.diagnosis.advice
    assert (project.run().status, project.starts()) == ("succeeded", [0, 2])


def expiry_of(job=None, **options):
    (finding,) = backend_with(**options).check_expiry(job or job_with(store=STORE))
    return finding


@pytest.mark.parametrize("known_to", ["the Hub", "the login"])
def test_a_token_that_expires_before_the_time_limit_starts_no_job(hf, known_to):
    hf.jobs.starts_by_itself = False
    expiry = int(time.time() + 8 * HOUR)
    if known_to == "the Hub":
        hf.hub.token_expires_at = expiry
    else:
        stored = f"[browser]\nhf_token = {hf.hub.token}\nexpires_at = {expiry}\n"
        Path(os.environ["HF_HOME"], "stored_tokens").write_text(stored)
    finding = expiry_of()
    assert finding.state == "failed"
    assert "expires in 8 h" in finding.message
    with pytest.raises(InputError, match="may run for 24 h"):
        new_work().submit()
    assert not hf.jobs.all
    assert expiry_of(job_with(store=STORE, time_limit=HOUR)).state == "ok"
    assert new_work(timeout="7h").submit().state == "ran"


def test_temporary_aws_keys_must_outlast_the_time_limit(hf, monkeypatch):
    keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
    job = job_with(store="s3://bucket/store", secrets=keys)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "temporary")
    assert "AWS_CREDENTIAL_EXPIRATION" in expiry_of(job).remedy
    assert expiry_of(job).state == "warning"
    expiry = datetime.fromtimestamp(time.time() + 3 * HOUR, UTC)
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", expiry.isoformat(timespec="seconds"))
    assert "AWS_SESSION_TOKEN expires in 3 h" in expiry_of(job).message
    assert (expiry_of(job).state, expiry_of(job, timeout="2h").state) == ("failed", "ok")
