"""Restarts follow progress, and a job can be stopped whatever its program prints."""

import json
import textwrap
from types import SimpleNamespace

import pytest

from tests.support.direct import run_directly
from tests.support.projects import chain, model_of
from tests.support.waiting import is_alive, until
from tunelock.job import restarts
from tunelock.job.description import Job
from tunelock.job.diagnosis import Diagnosis
from tunelock.job.program import progress
from tunelock.recipes import program
from tunelock.spec.root import Recovery

STEPS = r"step (?P<step>\d+)/(?P<total>\d+)"
PRELUDE = """
import os, pathlib, sys, time
count = pathlib.Path(os.environ["CONTROL"], "count")
launch = len(count.read_text()) + 1 if count.exists() else 1
count.write_text("x" * launch)
out = pathlib.Path(os.environ["TUNELOCK_OUTPUT_DIR"])
saves = pathlib.Path(os.environ["TUNELOCK_CHECKPOINT_DIR"])

def save(step):
    folder = saves / f"checkpoint-{step}"
    if folder.exists():
        return
    folder.mkdir()
    (folder / "weights").write_text(str(step))
    (folder / "DONE").touch()

def finish():
    (out / "model.bin").write_text("weights")
"""


def script(project, code, recovery=None, **train):
    project.script(PRELUDE + textwrap.dedent(code), env={"CONTROL": str(project.control)}, **train)
    return project.set({"recovery": {"pause_seconds": 0, **(recovery or {})}})


def launches(project):
    return len((project.control / "count").read_text())


@pytest.mark.parametrize(
    ("advance", "train"),
    [("print(f'step {launch}/5')", {"progress": STEPS}), ("save(launch)", {})],
)
def test_any_error_is_restarted_after_progress(project, advance, train):
    code = f"{advance}\nif launch < 5:\n    {{}}['choices']\nfinish()"
    report = run_directly(script(project, code, **train).spec)
    assert (report.status, report.attempts, launches(project)) == ("succeeded", 1, 5)


def test_a_job_that_was_progressing_says_that_running_it_again_can_help(project):
    code = "save(launch); {}['choices']"
    report = run_directly(script(project, code, {"max_restarts": 1}).spec)
    assert (report.status, report.diagnosis["cause"]) == ("failed", "user_code")
    assert "running it again unchanged can help" in project.call("why", report.run).out


def test_a_network_fault_in_setup_is_waited_out(project):
    fault = "raise ConnectionResetError(104, 'Connection reset by peer')"
    project.write("download.py", f"{PRELUDE}\nif launch == 1:\n    {fault}")
    report = run_directly(script(project, "finish()", setup=["python download.py"]).spec)
    assert (report.status, report.attempts, launches(project)) == ("succeeded", 1, 3)


def test_running_out_of_memory_after_progress_is_restarted(project):
    report = run_directly(project.stepper("oom@3").set({"recovery.max_restarts": 1}).spec)
    assert (project.starts(), model_of(report)) == ([0, 2], chain(6))


@pytest.mark.parametrize(
    ("code", "recovery", "cause", "expected"),
    [
        ("print('step 0/9'); import not_installed", {}, "dependency", 1),
        ("print('step 1/9'); raise OSError(28, 'No space left on device')", {}, "disk_full", 1),
        ("print('step 1/9'); save(1); {}['choices']", {}, None, 3),
        ("print(f'step {launch}/9'); sys.exit(1)", {"max_restarts": 1}, "unknown", 2),
        ("raise ConnectionError('Connection refused')", {"outage_seconds": 0}, "network", 3),
    ],
)
def test_restarts_end(project, code, recovery, cause, expected):
    report = run_directly(script(project, code, recovery, progress=STEPS).spec)
    assert (report.status, report.attempts, launches(project)) == ("failed", 1, expected)
    assert cause in (None, report.diagnosis["cause"])


def test_a_nan_loss_is_not_restarted(project):
    report = run_directly(project.stepper("nan@3").spec)
    assert (report.diagnosis["cause"], project.starts()) == ("diverged", [0])


@pytest.mark.parametrize(
    ("error", "recovery", "expected"),
    [
        ("raise RuntimeError(f'request {os.getpid()}')", {"fast_failure_seconds": 0}, 3),
        ("undefined", {"fast_failure_seconds": 0}, 3),
        ("undefined", {}, 1),
    ],
)
def test_a_script_that_reports_no_steps_is_not_restarted_for_ever(
    project, error, recovery, expected
):
    report = run_directly(script(project, error, recovery).spec)
    assert (report.status, launches(project)) == ("failed", expected)


def test_a_network_fault_is_waited_out_beyond_the_other_limits(project):
    code = "if launch < 3:\n    raise ConnectionError('Connection refused')\nfinish()"
    recovery = {"max_restarts": 1, "max_failures_in_a_row": 1}
    report = run_directly(script(project, code, recovery).spec)
    assert (report.status, launches(project)) == ("succeeded", 3)


@pytest.fixture
def clock(monkeypatch):
    """Stands in for minutes of waiting."""
    clock = SimpleNamespace(now=1000.0)
    for module in (progress, program, restarts):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_each_outage_is_waited_out_for_outage_seconds(clock):
    policy = restarts.RestartPolicy(Recovery(outage_seconds=3600).model_dump())

    def gives_up(progressed):
        fault = Diagnosis("network", True, [], "")
        return policy.record_failure(fault, None, progressed=progressed, may_have_begun=False)

    for _ in range(2):
        began, verdict = clock.now, gives_up(progressed=True)
        while not verdict:
            clock.now += policy.pause
            verdict = gives_up(progressed=False)
        assert 3600 <= clock.now - began <= 3660


def test_a_recipes_hang_limit_is_ten_times_its_slowest_step(clock, tmp_path, monkeypatch):
    events = tmp_path / "events.jsonl"
    events.touch()
    monkeypatch.setenv("TUNELOCK_PROGRESS_FILE", str(events))
    job = Job("run", "work", {"kind": "recipe", "target": "grpo"}, Recovery().model_dump())
    runner = progress.Progress(job, events, SimpleNamespace(point=lambda values: None))
    recipe = program.Progress()
    with runner.launch(None):
        for step in range(2):
            clock.now += 540
            recipe.phase("training")
            recipe.write({"step": step, "total": 9})
            runner.read_events()
        clock.now += 5399
        assert runner.hung_for() is None
        clock.now += 2
        assert runner.hung_for() == 5400


@pytest.mark.parametrize(("first", "warns"), [(1, True), (21, False)])
def test_a_script_that_ignores_resume_from_is_said_not_to_have_resumed(project, first, warns):
    code = f"""
        if launch == 1:
            save(20)
            sys.exit(1)
        for step in (0, *range({first}, 31)):
            print(f"step {{step}}/30")
        finish()
    """
    failed = run_directly(script(project, code, {"max_restarts": 0}, progress=STEPS).spec)
    report = run_directly(project.spec, resume_from=failed.run)
    said = "did not resume from checkpoint-20: it began at step 1." in " ".join(report.warnings)
    assert (report.status, said) == ("succeeded", warns)


BACKTRACKS = r"(\w+ ?)+: step (?P<step>\d+)"
PROSE = "Some weights of the model were not initialized from the checkpoint and are new"


def test_a_backtracking_regex_still_finds_steps_and_does_not_delay_cancel(project):
    code = f"""
        print({PROSE!r}, "train: step 7", sep="\\n")
        count.with_name("pid").write_text(str(os.getpid()))
        time.sleep(600)
    """
    run_directly(script(project, code, progress=BACKTRACKS).spec, wait=False)

    def state():
        files = project.store.glob("runs/*/attempts/1/job/progress.json")
        return next((json.loads(file.read_text()) for file in files), {})

    until(lambda: state().get("step") == 7, "the step to be read")
    assert "too slow on some lines" in state()["warnings"][0]
    project.cli("cancel", project.name, "--force")
    until(lambda: not is_alive(int((project.control / "pid").read_text())), "the script to end")


def test_a_regex_that_is_slow_on_every_line_is_dropped(project):
    code = f"print('train: step 1/9')\nfor _ in range(20_000):\n    print({PROSE!r})\nfinish()"
    report = run_directly(script(project, code, progress=BACKTRACKS + r"/(?P<total>\d+)").spec)
    assert report.status == "succeeded"
    assert "steps are no longer read" in " ".join(report.warnings)
    assert "stopped by itself" not in " ".join(report.warnings)
