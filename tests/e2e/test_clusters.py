"""The whole flow on each real scheduler, with a tiny real model that is trained and evaluated.

A cluster's fixture `on_NAME` points `project` at it, and gives an object with `target(**options)`,
`preempt()` and `jobs()`.
"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tunelock
from tests.support.direct import run_directly
from tests.support.kubernetes import kubernetes, kubernetes_daemons, on_kubernetes  # noqa: F401
from tests.support.slurm import on_slurm, slurm, slurm_daemons  # noqa: F401
from tests.support.waiting import until

STEPS = list(range(30))
# Loaded into the recipe's process. It notes each step, and once waits at step 10 to be stopped.
OBSERVER = """
import json, os, pathlib, signal, socket, sys, time

if "tunelock.recipes.sft" in sys.orig_argv[:3]:
    from transformers import Trainer

    control, training_step = pathlib.Path(os.environ["CONTROL"]), Trainer.training_step

    def step(trainer, *args):
        note = {"step": trainer.state.global_step, "host": socket.gethostname()}
        note["of"] = [trainer.args.process_index, trainer.args.world_size]
        with (control / "steps").open("a") as file:
            file.write(json.dumps(note) + "\\n")
        if note["step"] == 10 and (control / "pause").exists():
            stopped, handler = [], signal.getsignal(signal.SIGTERM)
            signal.signal(signal.SIGTERM, lambda *given: stopped.append(handler(*given)))
            (control / "pause").unlink()
            while not stopped:
                time.sleep(0.05)
        return training_step(trainer, *args)

    Trainer.training_step = step
"""


@pytest.fixture(params=["slurm", "kubernetes"])
def cluster(request, project, tiny_model):
    (project.control / "sitecustomize.py").write_text(OBSERVER)
    variables = {"CONTROL": str(project.control), "PYTHONPATH": str(project.control)}
    project.sft(tiny_model).set({"train.env": variables})
    return request.getfixturevalue(f"on_{request.param}")


def assert_learned(report):
    assert report.status == "succeeded", report.error
    assert Path(report.output_dir, "adapter_model.safetensors").is_file()
    assert report.evaluation.passed


def steps_of(project):
    return [note["step"] for note in project.notes("steps")]


def test_one_job_trains_and_evaluates(project, cluster):
    assert_learned(project.run())
    assert (len(cluster.jobs()), steps_of(project)) == (1, STEPS)


@pytest.mark.chaos
def test_a_preempted_training_resumes(project, cluster):
    (project.control / "pause").touch()

    def preempt():
        until(lambda: not (project.control / "pause").exists(), "step 10")
        cluster.preempt()

    with ThreadPoolExecutor(1) as pool:
        meddling = pool.submit(preempt)
        report = run_directly(project.spec)
        assert_learned(report)
        meddling.result()
    assert steps_of(project) == STEPS
    assert "from checkpoint-11" in "\n".join(tunelock.Handle(report.run).logs())


@pytest.mark.chaos
def test_a_training_goes_on_after_the_time_limit(project, cluster):
    (project.control / "pause").touch()
    project.set({**cluster.target(max_runtime="2m"), "recovery.max_attempts": 1})
    report = run_directly(project.spec)
    assert_learned(report)
    assert (report.attempts > 1, steps_of(project)) == (True, STEPS)


@pytest.mark.chaos
def test_two_nodes_train_one_model(project, cluster):
    report = run_directly(project.set(cluster.target(nodes=2)).spec)
    assert_learned(report)
    notes = project.notes("steps")
    assert sorted(steps_of(project)) == sorted(2 * STEPS)
    assert {tuple(note["of"]) for note in notes} == {(0, 2), (1, 2)}
    assert len({note["host"] for note in notes}) == 2
    assert len(cluster.jobs()) == 2, "the evaluation has a job of its own, on one node"


@pytest.mark.chaos
def test_eight_commands_at_once_give_one_training(project, cluster):
    commands = [project.start("run", project.spec, "--json") for _ in range(8)]
    answers = [project.finish(command) for command in commands]
    assert [answer.code for answer in answers] == [0] * 8, [answer.err for answer in answers]
    assert len({answer.json["run"] for answer in answers}) == 1
    assert all(answer.json["evaluation"]["passed"] for answer in answers)
    assert (len(cluster.jobs()), steps_of(project)) == (1, STEPS)
    again = project.run()
    assert_learned(again)
    assert (again.attempts, again.steps["submit"]) == (1, "cached")


@pytest.mark.chaos
def test_a_login_node_stages_the_baseline_for_a_job_that_also_generates(
    project,
    on_slurm,  # noqa: F811
    hub,
    tiny_model,
):
    hub.commit_folder("acme/other", tiny_model)
    target = on_slurm.target(offline=True, environment={"HF_HUB_CACHE": str(project.root / "hub")})
    project.sft(tiny_model).set({**target, "evaluate.baseline": "acme/other"})
    assert_learned(run_directly(project.spec))
    assert len(on_slurm.jobs()) == 1
