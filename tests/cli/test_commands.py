"""The commands around `run`."""

import os
import pty
from contextlib import suppress

import pytest

import tunelock
from tunelock.pipeline.loading import load_context

pytestmark = pytest.mark.without_prefect


@pytest.mark.parametrize("method", ["sft", "dpo", "grpo"])
def test_init_writes_a_valid_spec(project, method):
    spec = project.call("init", method, "new", "--json").json["spec"]
    assert load_context(project.folder / spec).spec.train.method == method


def test_the_script_example_runs_and_init_overwrites_nothing(project):
    project.cli("init", "script")
    assert "Gate: passed" in project.cli("run", "spec.yaml", "--set", f"name={project.name}").out
    project.write("train.py", "mine")
    assert "already exists" in project.cli("init", "script", code=2).err
    assert (project.folder / "train.py").read_text() == "mine"


def test_looking_at_a_run_that_failed_and_then_succeeded(project):
    failed = project.stepper("oom@3", "hold@4").run()
    run = failed.run
    assert (failed.code, f"--resume-from {run}" in failed.hint) == ("job_ended", True)
    assert failed.error.endswith(failed.hint)
    why = project.call("why", project.name, "--json").json
    assert (why["cause"], why["retry"]) == ("gpu_oom", False)
    assert "Cause: gpu_oom" in project.call("show", run[:-3]).out
    shown_text = project.call("why", run[-12:-4]).out
    assert "continues from checkpoint-2" in shown_text
    assert shown_text.count(f"--resume-from {run}") == 2

    project.run(wait=False)
    project.held()
    (row,) = project.call("runs", project.name, "--json").json
    assert (row["run"], row["status"], row["attempts"]) == (run, "running", 2)
    follower = project.start("logs", run, "-f", "--attempt", "2")
    assert any("step 4/6" in line for line in follower.stdout)
    project.release()
    assert [line[:8] for line in follower.stdout if "/6" in line] == ["step 5/6", "step 6/6"]
    assert project.finish(follower).code == 0

    shown = project.call("show", run, "--json").json
    assert [attempt["state"] for attempt in shown["timeline"]] == ["failed", "succeeded"]
    assert project.call("why", run, "--json").json["cause"] is None
    assert "nothing was running" in project.call("cancel", run).out


def test_why_reads_any_log(project):
    log = "step 1\r\nOSError: [Errno 28] No space left on device\r\n"
    (project.folder / "job.log").write_bytes(log.encode("utf-16"))
    found = project.call("why", "--log", "job.log", "--exit-code", "-9", "--json").json
    assert found["cause"] == "disk_full"
    assert set(found) == {"cause", "retry", "evidence", "advice"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.yaml"], "Cannot read absent.yaml"),
        (["run", "spec.yaml", "--frsh"], "--fresh"),
        (["run", "spec.yaml", "train.seed=1"], "--set KEY=VALUE"),
        (["show", "nothing"], "There is no run 'nothing'"),
        (["rn"], "run"),
    ],
)
def test_a_mistake_is_one_message_and_one_json_object(project, arguments, message):
    answer = project.cli(*arguments, "--json", code=2)
    assert message in answer.json["error"]
    assert answer.json["code"] in ("invalid_input", "not_found")
    assert answer.err.startswith("Error: ")
    assert "Traceback" not in answer.err


@pytest.mark.with_prefect
def test_a_refused_run_has_one_code_and_hint_in_json_and_in_python(project):
    project.stepper().set({"publish": "./"})
    refused = project.cli("run", "spec.yaml", "--json", code=2).json
    with pytest.raises(tunelock.InputError) as caught:
        tunelock.run(project.spec)

    error = caught.value
    assert error.message == f"publish: {project.folder} holds the project."
    assert error.hint == "Publish to a folder of its own, like ./model."
    assert (refused["code"], refused["hint"]) == ("invalid_input", error.hint)
    assert (error.code, str(error)) == (refused["code"], refused["error"])


def test_a_terminal_gets_a_bar_and_a_pipe_plain_lines(project):
    project.stepper("hold@3").environment |= {"TERM": "xterm", "COLUMNS": "100"}
    ours, theirs = pty.openpty()
    command = project.start("run", "spec.yaml", stderr=theirs)
    os.close(theirs)
    screen = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen += chunk
            if b"3/6  loss 0.3330" in screen:
                project.release()
    os.close(ours)
    assert project.finish(command).code == 0
    assert "━".encode() in screen
    assert project.cli("run", "spec.yaml").err.splitlines()[:2] == [
        "image     skipped",
        "source    cached     1 file",
    ]


def test_another_machine_finds_a_run_through_the_spec(project):
    run = project.stepper().run().run
    for number, reference in enumerate([run, "spec.yaml"]):
        project.environment["TUNELOCK_HOME"] = str(project.root / f"home-{number}")
        assert project.call("show", reference, "--json").json["run"] == run
