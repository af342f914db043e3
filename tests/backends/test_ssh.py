"""Whole runs on a node."""

import json
import stat
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tunelock
from tests.support.projects import chain, model_of
from tests.support.rigs import rig
from tests.support.waiting import until
from tunelock.errors import InputError, TransientError
from tunelock.pipeline.job_controller import controller_for
from tunelock.pipeline.loading import load_context
from tunelock.runs.catalog import find_run
from tunelock.runs.jobs import draft_job

pytestmark = pytest.mark.without_prefect

SECRET = "s3cret-'$x\"-value"
PROGRAM = """
import json, os, pathlib, sys
import greeting

secret = os.environ["MY_TOKEN"]
print("the token is", secret)
shown = [file for file in pathlib.Path("/proc").glob("[0-9]*/cmdline")]
def holds(file):
    try:
        return secret.encode() in file.read_bytes()
    except OSError:
        return False
seen = {
    "python": sys.version_info[:2], "package": greeting.__file__, "greeting": greeting.TEXT,
    "arguments": sys.argv[2:], "input": open(sys.argv[1]).read(), "site": os.environ["SITE"],
    "secret": secret[::-1], "on_a_command_line": any(map(holds, shown)),
}
pathlib.Path(os.environ["TUNELOCK_OUTPUT_DIR"], "seen.json").write_text(json.dumps(seen))
"""


def write_wheel(folder):
    folder.mkdir()
    with zipfile.ZipFile(folder / "greeting-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "TEXT = 'hello'")
        about = "greeting-1.dist-info"
        wheel.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{about}/RECORD", "")


def python_without_pip(folder):
    """A Python 3.8 as Ubuntu ships it, with neither pip nor ensurepip."""
    subprocess.run(
        [rig("python3.8/bin/python3.8"), "-m", "venv", "--without-pip", folder], check=True
    )
    hider = "import sys; sys.modules['ensurepip'] = None\n"
    (folder / "lib/python3.8/site-packages/debian.pth").write_text(hider)
    return folder / "bin" / "python"


def context_of(project):
    return load_context(project.spec)


def test_a_bare_node_builds_its_environment_once_and_keeps_no_secret(
    project, on_ssh, tmp_path, monkeypatch
):
    python = python_without_pip(tmp_path / "a python")
    for name in ("python3", "python"):
        on_ssh.install(name, "exit 1")
    write_wheel(tmp_path / "wheels")
    on_ssh.home = on_ssh.user_home / 'say "hi"; `x`'
    variables = {"PIP_FIND_LINKS": str(tmp_path / "wheels"), "SITE": "it's here"}
    project.set(
        on_ssh.target(home=f"~/{on_ssh.home.name}", python=str(python), environment=variables)
    )
    (on_ssh.user_home / "my data").write_text("rows")
    project.write("requirements.txt", "greeting\n")
    monkeypatch.setenv("MY_TOKEN", SECRET)
    project.script(PROGRAM, inputs={"d": {"node": "~/my data"}}, args=["{inputs.d}", "a 'b' $c"])
    project.set({"requirements": "requirements.txt", "secrets": ["MY_TOKEN"]})

    first = project.run()
    assert first.status == "succeeded", first.error
    seen = json.loads(Path(first.output_dir, "seen.json").read_text())
    assert Path(seen.pop("package")).is_relative_to(on_ssh.home / "environments")
    assert seen == {
        "python": [3, 8],
        "greeting": "hello",
        "arguments": ["a 'b' $c"],
        "input": "rows",
        "site": "it's here",
        "secret": SECRET[::-1],
        "on_a_command_line": False,
    }
    assert stat.S_IMODE(on_ssh.home.stat().st_mode) == 0o700
    files = [file for file in on_ssh.user_home.rglob("*") if file.is_file()]
    assert not [file for file in files if b"s3cret" in file.read_bytes()]
    assert (on_ssh.user_home / ".tunelock/python").readlink() == python

    on_ssh.cable.bytes_sent = 0
    second = project.run(overrides={"train.seed": 1})
    assert second.status == "succeeded", second.error
    logs = ["\n".join(tunelock.Handle(one.run).logs()) for one in (first, second)]
    assert ["Installing the" in log for log in logs] == [True, False]
    assert [(job / "log").stat().st_size for job in on_ssh.jobs()] == [0, 0]
    assert on_ssh.cable.bytes_sent < (on_ssh.jobs()[0] / "runtime.zip").stat().st_size
    assert on_ssh.cable.connections == 1


@pytest.mark.with_prefect
def test_a_cut_connection_loses_nothing_and_a_reboot_is_resumed(project, on_ssh):
    project.stepper("hold@3", "hold@5")
    attempts = find_run(project.run(wait=False).run).training
    backend, name = attempts.latest().backend, attempts.latest().job.name
    project.held()
    on_ssh.cable.pull()
    with pytest.raises(TransientError, match="Cannot reach box"):
        backend.status(name)
    on_ssh.cable.plug()
    assert attempts.latest().state == "running"

    until(lambda: "checkpoint-2" in project.stored_checkpoints())
    on_ssh.reboot()
    lost = attempts.latest()
    assert (lost.state, lost.result.diagnosis.retry) == ("lost", True)
    assert "rebooted" in lost.result.reason

    def finish_the_job_out_of_reach():
        try:
            project.held(2)
            until(lambda: list(project.store.glob("runs/*/attempts/2/job/progress.json")))
            on_ssh.cable.pull()
            refusals = on_ssh.cable.refusals
            until(lambda: on_ssh.cable.refusals > refusals, "the flow to miss the node")
            project.release()
            until(lambda: list(project.store.glob("runs/*/attempts/2/job/result.json")))
        finally:
            project.release()
            on_ssh.cable.plug()

    with ThreadPoolExecutor(1) as pool:
        meddling = pool.submit(finish_the_job_out_of_reach)
        report = project.run()
        meddling.result()
    assert (report.status, report.attempts, project.starts()) == ("succeeded", 2, [0, 2])
    assert model_of(report) == chain(6)


def test_the_store_may_be_a_bucket(project, on_ssh, bucket, s3_endpoint):
    variables = {"AWS_ENDPOINT_URL": s3_endpoint}
    project.stepper().set(on_ssh.target(store=f"s3://{bucket}/runs", environment=variables))
    report = project.run()
    assert report.status == "succeeded", report.error
    assert model_of(report) == chain(6)
    assert (len(on_ssh.jobs()), on_ssh.store.exists()) == (1, False)


def test_the_store_may_be_a_mount(project, on_ssh, tmp_path):
    report = project.stepper().set(on_ssh.target(store=str(tmp_path / "mount"))).run()
    assert model_of(report) == chain(6)
    assert (len(on_ssh.jobs()), on_ssh.store.exists()) == (1, False)


def test_what_the_node_lacks_is_named_and_no_job_starts(project, on_ssh, tmp_path):
    on_ssh.use_python(rig("python3.8/bin/python3.8"))
    context = context_of(project.stepper().set(on_ssh.target(store=str(tmp_path / "unmounted"))))
    backend, job = context.backend, draft_job(context)
    with pytest.raises(InputError, match=r"unmounted is not mounted here.*ssh://HOST"):
        backend.submit(job, {})
    with pytest.raises(InputError, match="inputs: ~/absent is not on box"):
        backend.check_path("~/absent", "inputs")
    with pytest.raises(InputError, match="on box lacks no_such_package"):
        backend.check_packages(["json", "no_such_package"])
    assert backend.origins()[0].endswith(", 3.8 (from the PATH on box)")

    context = context_of(project.set(on_ssh.target(python="/no/python", store="ssh://other/a")))
    with pytest.raises(InputError, match="names another host"):
        context.backend.check(draft_job(context))
    with pytest.raises(InputError, match="no program /no/python"):
        context.backend.origins()

    del project.values["train"], project.values["targets"]
    project.write("rows.jsonl", [{"prompt": "a", "completion": "b"}])
    project.set({**on_ssh.target(), "model": "acme/tiny", "data": "rows.jsonl"})
    context = context_of(project)
    recipe = controller_for(context, draft_job(context)).job
    assert {"torch>=2.8", "trl==1.20.0"} <= set(recipe.requirements["text"].split())
    with pytest.raises(InputError, match=r"is Python 3\.8, and this job needs 3\.11"):
        context.backend.submit(recipe, {})
    assert on_ssh.jobs() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": "-oProxyCommand=x"}, "is not a host"),
        ({"home": "/data/$USER"}, "cannot hold environments"),
        ({"home": "relative"}, "Start it with / or ~/"),
        ({"environment": {"HF_TOKEN": "x" * 20}}, "looks like a secret"),
    ],
)
def test_a_bad_option_is_refused(project, options, message):
    project.stepper().set({"targets.box": {"backend": "ssh", "host": "box", **options}})
    with pytest.raises(InputError, match=message):
        context_of(project)


@pytest.mark.chaos
@pytest.mark.with_prefect
def test_a_real_model_is_trained_and_evaluated_over_a_cut_connection(project, on_ssh, tiny_model):
    project.sft(tiny_model).set({"train.args.save_steps": 5})

    def train_out_of_reach():
        try:
            until(
                lambda: any("[tunelock] Started" in (j / "log").read_text() for j in on_ssh.jobs())
            )
            on_ssh.cable.pull()
            until(lambda: on_ssh.cable.refusals and project.stored_checkpoints())
        finally:
            on_ssh.cable.plug()

    with ThreadPoolExecutor(1) as pool:
        meddling = pool.submit(train_out_of_reach)
        report = project.run()
        assert report.status == "succeeded", report.error
        meddling.result()
    assert (report.attempts, len(on_ssh.jobs()), report.evaluation.passed) == (1, 1, True)
    assert any("Cannot reach box" in warning for warning in report.warnings)
    assert Path(report.output_dir, "adapter_model.safetensors").is_file()
    assert len(list(on_ssh.home.glob("environments/*/ready"))) == 1
