"""Runs on a real Slurm. Those with a real model are in tests/e2e/test_clusters.py."""

import shlex
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

import tunelock
from tests.backends.clusters import (
    check_sweep_night_and_reconcile,
    finished,
    retarget,
    runner_of,
    runners_of,
    seen_by,
    started,
)
from tests.backends.test_ssh import SECRET, write_wheel
from tests.support.direct import run_directly
from tests.support.projects import chain, model_of
from tests.support.registry import running_registry
from tests.support.rigs import make_image, private_storage, rig
from tests.support.waiting import until
from tunelock.backends import backend_at
from tunelock.backends.slurm.options import SlurmOptions
from tunelock.backends.slurm.request import script_for
from tunelock.cleanup.orphans import stray_jobs
from tunelock.errors import ElsewhereError, InputError, TransientError
from tunelock.pipeline.loading import load_context
from tunelock.runs.catalog import find_run
from tunelock.runs.jobs import draft_job

PROGRAM = """
import json, os, pathlib, socket, sys
import greeting

model = os.environ.get("TUNELOCK_MODEL_DIR")
seen = {
    "greeting": greeting.TEXT, "python": sys.version_info[:2], "host": socket.gethostname(),
    "model": model and pathlib.Path(model, "config.json").read_text(),
    **{name: os.environ.get(name, "")[::-1] for name in ("MY_TOKEN", "SITE", "LOADED")},
}
pathlib.Path(os.environ["TUNELOCK_OUTPUT_DIR"], "seen.json").write_text(json.dumps(seen))
"""


def with_greeting(project, tmp_path):
    """Have the project's program need a package, and return the folder that has its wheel."""
    write_wheel(tmp_path / "wheels")
    project.write("requirements.txt", "greeting\n")
    project.script(PROGRAM).set({"requirements": "requirements.txt"})
    return tmp_path / "wheels"


def test_slurm_gets_every_option_and_shows_no_secret(project, on_slurm, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    # As inside another job, whose settings must not reach ours.
    monkeypatch.setenv("SQUEUE_PARTITION", "high")
    comment = "it's $(touch x); `y`"
    options = {"partition": "low", "account": "lab", "gpus": 2, "gpu_type": "a100", "cpus": 3}
    options |= {"memory": "2gb", "max_runtime": "3d", "sbatch": {"comment": comment, "nice": 1}}
    project.stepper("hold@3").set({**on_slurm.target(**options), "secrets": ["MY_TOKEN"]})
    attempt = started(project).latest()
    project.held()
    monkeypatch.delenv("SQUEUE_PARTITION")
    (job_id,) = on_slurm.queue()
    shown = on_slurm.run("scontrol", "show", "job", "--details", job_id)
    wanted = "Account=lab Partition=low CPUs/Task=3 MinMemoryNode=2G gpu:a100:2 Nice=1 Requeue=1"
    assert [word for word in (*wanted.split(), comment) if word not in shown] == []
    assert "TimeLimit=04:00:00" in shown, "three days are cut to the partition's four hours"
    variables = runner_of(attempt.job.name).environ()
    assert (variables["MY_TOKEN"], variables["CUDA_VISIBLE_DEVICES"]) == (SECRET, "0,1")
    assert variables["TUNELOCK_TIME_LIMIT"] == str(4 * 3600)

    texts = [shown, on_slurm.run("scontrol", "write", "batch_script", job_id, "-")]
    texts += [str(process.info) for process in psutil.process_iter(["cmdline"])]
    project.release()
    report = finished(project)
    texts += [f.read_text("latin-1") for f in on_slurm.home.rglob("*") if f.is_file()]
    assert not [text for text in texts if "s3cret" in text]
    assert (model_of(report), report.warnings) == (chain(6), [])
    assert report.platform["slurm_job_id"] == job_id


def test_a_plan_asks_slurm_and_submits_nothing(project, on_slurm, tmp_path, monkeypatch):
    def findings(**options):
        plan = tunelock.plan(retarget(project.stepper(), on_slurm, **options).spec)
        return {finding.check: (finding.state, finding.message) for finding in plan.checks}

    good = findings(gpus=2)
    assert "The cluster 'rig' answers, and jobs get Python 3." in good["credentials"][1]
    assert (good["quota"][0], " to start at " in good["quota"][1]) == ("ok", True)
    for options, said in (
        ({"partition": "absent"}, "Invalid partition name"),
        ({"gpus": 3}, "configuration is not available"),
        ({"sbatch": {"no-such-option": True}}, "unrecognized option"),
    ):
        state, message = findings(**options)["quota"]
        assert (state, said in message) == ("failed", True), message
    assert findings(python="/no/python")["credentials"][0] == "failed"
    assert findings(environment={"PATH": "/nowhere"})["credentials"][0] == "could_not_check"
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".bash_profile").write_text(
        'echo Welcome\nmodule() { [ "$2" = py ] || { echo "no module $2" >&2; return 1; }; }\n'
    )
    assert findings(modules="py", python=sys.executable)["credentials"][0] == "ok"
    state, message = findings(modules="pie")["credentials"]
    assert (state, "no module pie" in message) == ("failed", True)
    assert (on_slurm.queue(), on_slurm.home.exists()) == ([], False)


def test_a_refused_job_says_why_and_the_corrected_one_runs(project, on_slurm):
    report = run_directly(project.stepper().set(on_slurm.target(partition="absent")).spec)
    assert (report.status, "Invalid partition name" in report.error) == ("invalid", True)
    assert model_of(finished(retarget(project, on_slurm))) == chain(6)


def test_a_queued_job_shows_its_reason_and_can_be_cancelled(project, on_slurm):
    on_slurm.occupy("high", "--time=60", "--wrap=sleep 3600")
    attempts = started(project.stepper().set(on_slurm.target(price=36, max_runtime="1h")))
    until(lambda: "expected to start at 2" in attempts.latest().status.detail, "an estimate")
    assert attempts.latest().state == "queued"
    reasons = "(Resources)", "(Nodes req"
    until(lambda: any(why in attempts.latest().status.detail for why in reasons), "a reason")
    tunelock.Handle(project.name).cancel()
    attempt = attempts.latest()
    assert (attempt.state, len(on_slurm.queue())) == ("cancelled", 1)
    assert attempt.backend.status(attempt.job.name).facts["never_started"]


def test_racing_and_interrupted_submits_start_one_job(project, on_slurm, tmp_path, monkeypatch):
    broken = tmp_path / "broken" / "scontrol"
    broken.parent.mkdir()
    real = shlex.quote(shutil.which("scontrol"))
    broken.write_text(f'#!/bin/sh\n[ "$1" != release ] && exec {real} "$@"\n')
    broken.chmod(0o755)
    project.stepper("hold@3").set({"recovery.outage_seconds": 0})
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(broken.parent), prepend=":")
        assert run_directly(project.spec, wait=False).status == "unreachable"
    attempt = find_run(project.name).training.latest()
    assert (attempt.state, len(on_slurm.queue())) == ("claimed", 1)
    project.release()
    assert (finished(project).attempts, project.starts()) == (1, [0])

    # This name is in no claim, so its runner ends at once.
    other, backend = replace(attempt.job, name=f"{attempt.job.name}0"), attempt.backend
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: backend.submit(other, {}), range(8)))
    until(lambda: not on_slurm.queue(), "every copy to end")
    assert "".join(backend.logs(other.name)[0]).count("does nothing") == 1


def test_ends_are_told_apart_after_slurm_has_forgotten_them(project, on_slurm):
    def start(seed, **options):
        retarget(project, on_slurm, **options).set({"train.seed": seed})
        return started(project, alongside=True)

    project.stepper("hold@3", "hold@3", "hold@3")
    cancelled = start(1)
    project.held(1)
    on_slurm.run("scancel", *on_slurm.queue())
    unstarted = start(2, sbatch={"begin": "now+1hour"})
    on_slurm.run("scancel", f"--name={unstarted.latest().job.name}")
    killed = start(3)
    project.held(2)
    runner_of(killed.latest().job.name).kill()
    preempted = start(4, price=36, max_runtime="1h")
    project.held(3)
    on_slurm.preempt()
    until(lambda: not on_slurm.queue("--states=all"), "Slurm to forget every job")

    ended = [attempts.latest() for attempts in (cancelled, unstarted, killed, preempted)]
    assert [attempt.state for attempt in ended] == ["cancelled", "failed", "lost", "lost"]
    assert "before its script ran" in ended[1].result.reason
    assert (ended[3].result.cause, ended[3].status.facts["billable_seconds"] > 0) == (
        "preempted",
        True,
    )
    for attempt in ended:
        attempt.backend.submit(attempt.job, {})
    assert on_slurm.queue("--states=all") == []
    report = finished(project, alongside=True)
    assert (report.attempts, model_of(report), project.starts()[-1]) == (2, chain(6), 3)


def reach_time_limit(project, attempts, holds):
    """Ring the runner's alarm for its time limit, which Slurm cannot set below a minute."""
    project.held(holds)
    runner_of(attempts.claim(attempts.count()).job.name).send_signal(signal.SIGALRM)


@pytest.mark.parametrize(
    ("actions", "continuations", "status"),
    [
        ("hold@1 hold@3", 2, "succeeded"),
        ("hold@1 hold@3", 1, "failed"),
        ("hold@1 hold@1", 2, "failed"),
    ],
    ids=["with progress", "too often", "with no progress"],
)
def test_the_time_limit_costs_no_attempt_while_there_is_progress(
    project, on_slurm, actions, continuations, status
):
    project.stepper(*actions.split()).set({"recovery.max_attempts": 1})
    attempts = started(project.set(on_slurm.target(max_continuations=continuations)))
    reach_time_limit(project, attempts, 1)
    until(lambda: attempts.latest().has_ended)
    # As `reconcile` does, with no command waiting in between.
    assert run_directly(project.name, wait=False, automatic=True).status == "submitted"
    reach_time_limit(project, attempts, 2)
    report = run_directly(project.name, automatic=True)
    assert report.status == status
    if status == "succeeded":
        assert (project.starts(), model_of(report)) == ([0, 1, 3], chain(6))
    else:
        assert (report.attempts, "Job timeout" in report.error) == (2, True)


@pytest.mark.chaos
def test_the_time_limit_may_come_first_on_another_node_than_the_leader(project, on_slurm):
    project.stepper("hold@3").set(on_slurm.target(nodes=2, max_runtime="1h"))
    leader = 'if [ "$SLURM_PROCID" = 0 ]; then exec python train.py; fi'
    project.write("train.sh", f'{leader}\n: > "$CONTROL/second"\nexec sleep 600\n')
    attempts = started(project.set({"train.entry": "train.sh"}))
    project.held()
    until((project.control / "second").exists, "the second node")
    runners = runners_of(attempts.latest().job.name)
    next(r for r in runners if r.environ()["SLURM_PROCID"] == "1").send_signal(signal.SIGALRM)
    until(lambda: not on_slurm.queue(), "the job to end")
    assert (attempts.latest().state, attempts.latest().result.timed_out) == ("failed", True)


@pytest.mark.chaos
def test_the_limit_is_cut_to_the_partition_that_the_shell_names(project, on_slurm, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "high")
    options = {"max_runtime": "2d", "sbatch": {"begin": "now+1hour"}}
    started(project.stepper().set(on_slurm.target(**options)))
    assert on_slurm.run("squeue", "--noheader", "--format=%P %l") == "high 2-00:00:00"


def test_a_price_turns_the_budget_into_slurms_time_limit(project, on_slurm):
    project.stepper("hold@1").set({**on_slurm.target(price=6, nodes=2), "budget": 12})
    project.write("train.sh", 'if [ "$SLURM_PROCID" = 0 ]; then exec python train.py; fi\n')
    started(project.set({"train.entry": "train.sh"}))
    project.held()
    shown = on_slurm.run("scontrol", "show", "job", *on_slurm.queue())
    assert [word in shown for word in ("TimeLimit=00:55:00", "Requeue=0", "NumNodes=2")] == [
        True
    ] * 3
    project.release()
    report = finished(project)
    assert report.cost.spent == pytest.approx(report.platform["billable_seconds"] / 300, abs=1e-5)
    assert report.cost.spent > 0


def test_a_colleagues_job_a_stray_and_another_clusters_job_are_told_apart(project, on_slurm):
    attempt = started(project.stepper("hold@1")).latest()
    place, their_home = attempt.claim.place, str(project.root / "their home")
    colleague = backend_at({**place, "options": {**place["options"], "home": their_home}})
    colleague.submit(attempt.job, {})
    assert colleague.status(colleague.find(attempt.job.name)).state != "ended"
    assert len(on_slurm.queue()) == 1

    stray = "gone-0123456789ab-1-01234567"
    for name in (stray, "a job of the user's own"):
        on_slurm.occupy("low", "--hold", f"--job-name={name}", "--wrap=true")
    assert list(stray_jobs([])) == [{"job": stray, "backend": "slurm"}]
    with pytest.raises(ElsewhereError, match="on the cluster 'other', and this machine belongs"):
        backend_at({**attempt.claim.place, "cluster": "other"}).find(attempt.job.name)


@pytest.mark.chaos
def test_a_login_node_stages_for_offline_nodes_over_ssh(
    project, hub, slurm, sshd, tmp_path, monkeypatch
):
    for command in slurm.bin.iterdir():
        sshd.install(command.name, f'exec {shlex.quote(str(command))} "$@"')
    (sshd.user_home / ".bash_profile").write_text(
        f'module() {{ export LOADED="$*" PATH={shlex.quote(str(sshd.bin))}:$PATH; }}\n'
    )
    hub.commit("acme/tiny", {"config.json": "{}", "model.safetensors": "weights"})
    monkeypatch.setenv("MY_TOKEN", SECRET)
    wheels = with_greeting(project, tmp_path)
    slurm.home = sshd.user_home / "my jobs"
    variables = {"PIP_FIND_LINKS": str(wheels), "SITE": "it's $here"}
    variables["HF_HUB_CACHE"] = str(sshd.user_home / "hub")
    # The Hub is outside the cluster's network, and the job waits until the wheel has gone.
    options = {"host": "box", "home": "~/my jobs", "modules": ["cuda/12", "a b"], "offline": True}
    project.set(slurm.target(**options, environment=variables, sbatch={"begin": "now+1hour"}))
    attempts = started(project.set({"model": "acme/tiny", "secrets": ["MY_TOKEN"]}))
    until(lambda: "(BeginTime)" in (attempts.latest().status.detail or attempts.latest().result))
    shutil.rmtree(wheels)
    slurm.run("scontrol", "update", *(f"JobId={job}" for job in slurm.queue()), "StartTime=now")
    seen = seen_by(finished(project))
    assert (seen["greeting"], seen["model"], seen["host"] in ("n1", "n2")) == ("hello", "{}", True)
    given = [seen[name][::-1] for name in ("MY_TOKEN", "SITE", "LOADED")]
    assert given == [SECRET, "it's $here", "load cuda/12 a b"]

    project.write("requirements.txt", "no-such-package\n")
    report = run_directly(project.spec)
    assert (report.status, report.attempts, len(slurm.jobs())) == ("failed", 1, 1)
    assert "staging on the login node failed" in report.error
    assert "no-such-package" in "\n".join(tunelock.Handle(report.run).logs())
    assert slurm.queue() == []


@pytest.mark.chaos
def test_the_store_may_be_a_bucket(project, on_slurm, monkeypatch):
    import boto3

    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{on_slurm.namespace.start_s3()}")
    boto3.client("s3").create_bucket(Bucket="runs")
    report = finished(project.stepper().set(on_slurm.target(store="s3://runs/tunelock")))
    assert (model_of(report), project.store.exists()) == (chain(6), False)


@pytest.mark.chaos
def test_a_requeued_job_goes_on_with_no_command_waiting(project, on_slurm):
    attempts = started(project.stepper("hold@3"))
    project.held()
    on_slurm.preempt()
    until(lambda: attempts.latest().has_ended)
    assert (attempts.count(), attempts.latest().state, project.starts()) == (1, "succeeded", [0, 3])


@pytest.mark.chaos
def test_a_requeued_job_that_was_cancelled_in_the_queue_stays_cancelled(project, on_slurm):
    attempts = started(project.stepper("hold@3"))
    project.held()
    name = attempts.latest().job.name
    on_slurm.occupy("high", "--wrap=sleep 600")
    until(lambda: on_slurm.queue("--states=PENDING", f"--name={name}"), "Slurm to requeue the job")
    on_slurm.run("scancel", f"--name={name}")
    on_slurm.await_forgetting(name)
    assert attempts.latest().state == "cancelled"


@pytest.mark.chaos
def test_a_job_that_slurm_ends_at_its_limit_is_continued(project, on_slurm):
    attempts = started(project.stepper("hold@3").set({"recovery.max_attempts": 1}))
    project.held()
    # The runner has read the earlier limit, so it does not stop by itself.
    on_slurm.run("scontrol", "update", f"JobId={on_slurm.queue()[0]}", "TimeLimit=1")
    on_slurm.await_forgetting(attempts.latest().job.name)
    report = finished(project, automatic=True)
    assert (report.attempts, project.starts()) == (2, [0, 3])


@pytest.mark.chaos
def test_a_sweep_a_night_and_reconcile(project, on_slurm):
    check_sweep_night_and_reconcile(project, signal.SIGALRM)


@pytest.mark.chaos
def test_a_night_on_offline_nodes_uses_what_was_staged(project, on_slurm, tmp_path):
    wheels = with_greeting(project, tmp_path)
    project.set(on_slurm.target(offline=True, environment={"PIP_FIND_LINKS": str(wheels)}))
    report = finished(project.set({"train.env.TUNELOCK_NIGHT": "1"}))
    log = "\n".join(tunelock.Handle(report.run).logs())
    assert log.count("Installing the requirements") == 1
    assert not list(on_slurm.home.glob("**/ready"))


@pytest.mark.chaos
def test_an_image_runs_through_apptainer(project, on_slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(rig("apptainer/bin").resolve()), prepend=":")
    # Without privileges, as a cluster's users run it.
    for name, value in {"APPTAINER_NO_PRIVS": 1, "HOME": tmp_path, "MY_TOKEN": SECRET}.items():
        monkeypatch.setenv(name, str(value))
    wheels, storage = with_greeting(project, tmp_path), private_storage(tmp_path)
    options = {"offline": True, "mounts": str(wheels), "gpus": 1}
    project.set({**on_slurm.target(**options), "train.env.PIP_FIND_LINKS": str(wheels)})
    # The registry is outside the cluster's network, so only the login node can pull.
    with running_registry(tmp_path) as registry:
        image = make_image("localhost/python:3.8", tmp_path, python=True, **storage)
        registry.push(image, name := f"{registry.repository()}:1", **storage)
        registry.write_login(tmp_path / ".docker" / "config.json")
        report = run_directly(project.set({"image": name, "secrets": ["MY_TOKEN"]}).spec)
    assert report.status == "succeeded", "\n".join(tunelock.Handle(report.run).logs())
    seen = seen_by(report)
    assert (seen["python"], seen["greeting"], seen["MY_TOKEN"][::-1]) == ([3, 8], "hello", SECRET)


def test_pyxis_gets_the_image_and_its_mounts(project):
    options = {"container": "pyxis", "home": "/shared/my jobs", "mounts": ["/data"]}
    project.stepper().set({"target": "hpc", "targets.hpc": {"backend": "slurm", **options}})
    context, digest = load_context(project.spec), f"sha256:{'a' * 64}"
    job = replace(draft_job(context), image=f"nvcr.io/nvidia/pytorch@{digest}", store="s3://b/t")
    words = shlex.split(context.backend.render(job)["script"].splitlines()[-1])
    assert f"--container-image=nvcr.io#nvidia/pytorch:{digest}" in words
    assert "--container-mounts=/shared/my jobs:/shared/my jobs,/data:/data" in words


def test_apptainer_shows_the_gpus_however_they_are_asked_for(project):
    def shows_gpus(**options):
        project.stepper().set(
            {"target": "hpc", "targets": {"hpc": {"backend": "slurm", **options}}}
        )
        context = load_context(project.spec)
        job = replace(draft_job(context), image="python:3.12", store="s3://b/t")
        return "--nv" in context.backend.render(job)["script"].split()

    assert not shows_gpus()
    assert shows_gpus(sbatch={"gpus-per-task": 4})
    assert shows_gpus(gpus=1, sbatch={})


def test_modules_add_to_the_targets_path_and_leave_its_other_variables():
    variables = {"PATH": "/slurm/bin", "SITE": "ours"}
    options = SlurmOptions(modules=["python"], environment=variables)
    script = script_for(options, ["/bin/sh", "-c", 'echo "$PATH $SITE"'])
    module = "module() { export PATH=/module/bin:$PATH SITE=theirs; }"
    printed = subprocess.check_output(["sh", "-c", f"{module}\n{script}"], text=True)
    assert printed == "/module/bin:/slurm/bin ours\n"


def test_a_controller_that_is_down_is_an_outage_and_no_lost_job(project, on_slurm, tmp_path):
    attempt = started(project.stepper("hold@1")).latest()
    down = tmp_path / "down" / "squeue"
    down.parent.mkdir()
    down.write_text("#!/bin/sh\necho 'Unable to contact slurm controller' >&2; exit 1\n")
    down.chmod(0o755)
    place = attempt.claim.place
    path = f"{down.parent}:{on_slurm.bin}:/usr/bin:/bin"
    backend = backend_at({**place, "options": {**place["options"], "environment": {"PATH": path}}})
    with pytest.raises(TransientError, match="Unable to contact"):
        backend.status(attempt.job.name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": 64}, "Write a whole number and a unit"),
        ({"max_runtime": "04:00:00"}, "Write it like 90m"),
        ({"sbatch": {"--time": "60"}}, "the target's 'max_runtime'"),
        ({"sbatch": {"job_name": "x"}}, "would keep tunelock from following"),
        ({"sbatch": {"C": "ib"}}, "is not a long option"),
        ({"home": "/scratch/%u"}, "no comma"),
        ({"home": "/scratch/$USER"}, "Leave out"),
        ({"gpu_type": "a100"}, "but no 'gpus'"),
        ({"store": "ssh://login/runs"}, "names another host"),
    ],
)
def test_a_bad_option_is_refused(project, options, message):
    project.stepper().set({"target": "hpc", "targets.hpc": {"backend": "slurm", **options}})
    with pytest.raises(InputError, match=message):
        context = load_context(project.spec)
        context.backend.check(draft_job(context))
