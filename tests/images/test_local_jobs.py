"""Jobs inside an image on this machine."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.support.direct import run_directly
from tests.support.projects import chain
from tests.support.rigs import buildah, make_image
from tests.support.waiting import is_alive, until
from tunelock.errors import InputError
from tunelock.runs.catalog import find_run

pytestmark = pytest.mark.usefixtures("engine")

TRAIN = """#!/bin/sh
cd /opt/ml
echo "$@" > model/arguments
cat input/data/rows/rows.txt input/config/hyperparameters.json > model/seen
echo "$GREETING" > output/data/greeting
echo "$KEY, $HEADER" > output/data/secrets
echo '{"accuracy": 0.5}' > model/metrics.json
ln -s /opt/ml/model/seen model/alias
ln -s /etc/passwd model/outside
printf 'a last line with no end'
"""


@pytest.fixture
def stepping(project, bare_python):
    project.stepper("hold@3")
    return project.set({"image": bare_python, "train.inputs.control.node": str(project.control)})


def alone(project, image, script):
    train = {"method": "script", "command": ["/bin/sh", "-c", script]}
    return project.set({"image": image, "train": train, "recovery.stop_seconds": 0.5})


def log_of(run):
    return list(find_run(run).training.log(1))


def await_end(run):
    attempt = find_run(run).training.latest()
    until(lambda: attempt.backend.status(attempt.job.name).state == "ended")
    assert buildah("containers", "--quiet") == ""


def test_an_image_without_python_is_built_pushed_and_run_as_it_is(
    project, busybox, registry, logins, monkeypatch
):
    registry.write_login(logins)
    monkeypatch.setenv("KEY", "it's s3cr3t")
    project.write("entry.sh", TRAIN).chmod(0o755)
    project.write("rows.txt", "one row\n")
    project.write("Dockerfile", f'FROM {busybox}\nCOPY entry.sh /\nENTRYPOINT ["/entry.sh"]')
    train = {"args": {"rows": "{inputs.rows}", "epochs": 3}, "inputs": {"rows": "rows.txt"}}
    project.set({"image": {"dockerfile": "Dockerfile", "repository": registry.repository()}})
    env = {"GREETING": "hello", "HEADER": "as {secrets.KEY}"}
    project.set({"secrets": "KEY", "train": {"method": "script", "env": env, **train}})
    report = project.run()
    assert (report.status, report.metrics) == ("succeeded", {"accuracy": 0.5}), report.error
    output, rows = Path(report.output_dir), "/opt/ml/input/data/rows/rows.txt"
    row, hyperparameters = (output / "alias").read_text().splitlines()
    assert (row, json.loads(hyperparameters)) == ("one row", {"rows": rows, "epochs": "3"})
    assert (output / "arguments").read_text() == "train\n"
    assert (output / "output-data/greeting").read_text() == "hello\n"
    assert (output / "output-data/secrets").read_text() == "it's s3cr3t, as it's s3cr3t\n"
    assert not (output / "outside").exists()
    assert "@sha256:" in find_run(report.run).training.latest().job.image
    assert log_of(report.run)[-1] == "a last line with no end"
    assert not list(project.home.glob(f"work/{project.name}-*/"))
    await_end(report.run)
    again = project.cli("run", "spec.yaml", "--json").json
    assert (again["run"], again["steps"]["image"], len(project.jobs())) == (report.run, "cached", 1)


def test_a_pulled_image_that_fails_says_why_and_its_next_attempt_finds_its_checkpoints(
    project, registry, logins, tmp_path
):
    registry.write_login(logins)
    made = make_image(f"localhost/{project.name}", tmp_path)
    image = registry.push(made, f"{registry.repository()}:1")
    buildah("rmi", made)
    script = (
        "cd /opt/ml; cp checkpoints/kept model/ && exit; touch checkpoints/kept model/stale;"
        "echo the data is odd > output/failure; exit 7"
    )
    report = run_directly(alone(project, image, script).spec)
    assert (report.status, log_of(report.run)[0]) == ("failed", f"[tunelock] Pulling {image}.")
    assert "the image exited with code 7: the data is odd" in report.error
    output = Path(run_directly(project.spec).output_dir)
    assert [file.name for file in output.glob("[!.]*")] == ["kept"]


def test_flags_that_an_image_would_never_get_are_refused(project, busybox):
    project.set({"image": busybox, "train": {"method": "script", "args": {"n": 3, "--dry": None}}})
    with pytest.raises(InputError, match="no flags beside them"):
        project.run()
    assert project.jobs() == []


def test_cancelling_an_image_asks_first_and_then_leaves_nothing(project, busybox):
    script = "trap 'echo asked' TERM; setsid sleep 900 & echo $$ $!; while :; do sleep 0.1; done"
    run = run_directly(alone(project, busybox, script).spec, wait=False).run
    pids = until(lambda: log_of(run))[0].split()
    project.cli("cancel", run)
    await_end(run)
    assert find_run(run).training.latest().state == "cancelled"
    assert not any(map(is_alive, pids))
    assert "asked" in log_of(run)


def test_a_script_needs_python_in_its_image(project, busybox):
    report = run_directly(project.script("").set({"image": busybox}).spec)
    assert (report.status, report.attempts) == ("failed", 1)
    assert "the image has no Python 3.8" in report.error


def test_the_runner_in_an_image_is_cancelled_killed_and_resumed_like_any_other(stepping):
    run = run_directly(stepping.spec, wait=False).run
    held = stepping.held()
    stepping.cli("cancel", run)
    await_end(run)
    assert not is_alive(held["pid"]) and not is_alive(held["worker"])
    assert "[tunelock] Stopped." in log_of(run)

    stepping.order("hold@3", "hold@5")
    run_directly(stepping.spec, wait=False)
    held, job = stepping.held(2), find_run(run).training.latest().job.name
    os.kill(int((stepping.home / "jobs" / job / "pid").read_text()), signal.SIGKILL)
    await_end(run)
    assert not is_alive(held["pid"]) and not is_alive(held["worker"])

    report = run_directly(stepping.spec)
    assert (report.attempts, stepping.starts()) == (3, [0, 3, 4])
    assert Path(report.output_dir, "model.txt").read_text() == chain(6)


@pytest.mark.chaos
def test_a_baked_image_installs_nothing_at_start_and_gets_only_named_secrets(
    project, bare_python, monkeypatch
):
    monkeypatch.setenv("MY_KEY", 'it\'s "private"\n$HOME')
    monkeypatch.setenv("UNNAMED", "stays outside")
    project.write("needs.txt", "six")
    project.script(
        "import json, os, sys, boto3, huggingface_hub, six\n"
        "seen = [sys.version_info[:2], six.__file__, os.environ['MY_KEY'][::-1]]\n"
        "seen += [name for name in ('UNNAMED', 'AWS_ACCESS_KEY_ID') if name in os.environ]\n"
        "json.dump(seen, open('/opt/ml/model/seen.json', 'w'))\n"
    )
    project.set({"image": {"base": bare_python}, "requirements": "needs.txt", "secrets": "MY_KEY"})
    report = project.run()
    assert json.loads(Path(report.output_dir, "seen.json").read_text()) == [
        [3, 8],
        "/usr/local/lib/python3.8/site-packages/six.py",
        os.environ["MY_KEY"][::-1],
    ]
    assert not [line for line in log_of(report.run) if "Installing" in line]
    inputs = find_run(report.run).record["inputs"]
    assert (inputs["image"], inputs["requirements"]["text"]) == (f"built on {bare_python}", "six\n")
