"""The image, the source and the data are prepared side by side."""

import signal
from types import SimpleNamespace

import pytest

from tests.support.prefect_api import flow_runs, task_runs
from tests.support.waiting import is_alive, until
from tunelock.pipeline.branches import branch
from tunelock.source.git_command import git

# Each step leaves a mark as it starts, and then does what the variable of its name says.
PROGRAM = """
import os, pathlib, time
from tunelock import InputError
from tunelock.cli import main
from tunelock.staging import image, rows, source

marks = pathlib.Path("../control")

def held(compute):
    def run(step):
        (marks / step.name).touch()
        order = os.environ.get(step.name)
        while len(list(marks.iterdir())) < 3 or order == "work":
            time.sleep(0.02)
        if order == "block":
            time.sleep(3600)
        if order == "fail":
            raise InputError(f"The {step.name} is wrong.")
        return compute(step)
    return run

for kind in (image.ImageStep, source.SourceStep, rows.RowsStep):
    kind.compute = held(kind.compute)
main()
"""


@pytest.fixture
def start(project):
    project.write("rows.jsonl", [{"text": "a"}])
    project.write("requirements.txt", "packaging\n")
    project.script("pass").set({"data": "rows.jsonl", "requirements": "requirements.txt"})

    def start(**orders):
        project.environment |= orders
        return project.start_python("-c", PROGRAM, "run", "spec.yaml", "--until", "data", "--json")

    return start


def states(project):
    tasks = task_runs(flow_runs(project)[0], 4)
    return [tasks[name]["state_name"] for name in ("build image", "stage source", "prefetch data")]


def test_all_three_are_under_way_at_once_and_are_shown_in_order(project, start):
    answer = project.finish(start())
    assert (answer.code, answer.json["status"]) == (0, "prepared"), answer.err
    shown = [line.split()[0] for line in answer.err.splitlines() if " ran" in line]
    assert shown == ["image", "source", "data"]


def test_a_failure_stops_the_later_steps(project, start):
    answer = project.finish(start(source="fail", data="work"))
    assert (answer.code, answer.json["error"]) == (2, "The source is wrong.")
    steps = [answer.json["steps"][name] for name in ("image", "source", "data")]
    assert steps == ["ran", "failed", "pending"]
    assert states(project) == ["Completed", "Failed", "Cancelled"]
    assert "Traceback" not in answer.err


def test_ctrl_c_waits_for_no_step(project, start):
    command = start(source="work", data="block")
    until(lambda: len([*project.control.iterdir()]) == 3, "the three steps to start")
    assert any(line.startswith("image") for line in command.stderr)
    command.send_signal(signal.SIGINT)
    answer = project.finish(command)
    assert (answer.code, answer.json["status"]) == (130, "interrupted")
    assert "Traceback" not in answer.err


def test_an_interrupted_step_leaves_no_git_running(tmp_path):
    pid = tmp_path / "pid"

    def fetch(_):
        git("-c", "alias.slow=!echo $PPID > pid; sleep 300", "slow", folder=tmp_path)

    with branch(fetch, SimpleNamespace(allows_branches=True)):
        until(lambda: pid.exists() and pid.read_text(), "git to start")
    until(lambda: not is_alive(int(pid.read_text())), "git to end")
