"""What the job mends by itself, and what the flow mends for it."""

import shutil
import textwrap
from pathlib import Path

import pytest

import tunelock
from tests.support.direct import run_directly
from tests.support.projects import chain, model_of
from tests.support.rigs import mlflow_on_path  # noqa: F401
from tests.support.waiting import is_alive, until
from tunelock.store.trees import files_under

pytestmark = pytest.mark.without_prefect


def test_a_crash_and_a_torn_save_are_restarted_inside_one_job(project):
    report = project.stepper("crash@3", "tear@5").run()
    assert (report.attempts, project.starts(), model_of(report)) == (1, [0, 2, 4], chain(6))


def test_a_hang_that_keeps_printing_is_ended_with_its_stacks(project):
    report = project.stepper("hang@3").set({"recovery.hang_seconds": 3}).run()
    assert model_of(report) == chain(6)
    assert " in act" in project.call("logs", project.name).out


def test_exit_0_before_the_last_step_is_no_success(project):
    report = project.stepper("quit@3", "quit@3", "quit@3").run()
    assert report.status == "failed"
    assert "exited 0 at step 3 of 6" in report.error


def test_a_missing_output_is_no_success(project):
    report = project.script("print('done')", outputs=["results/*.json"]).run()
    assert (report.status, report.output_dir) == ("failed", None)
    assert "results/*.json" in report.error


def test_a_job_that_dies_without_a_word_is_replaced(project):
    waiting = project.stepper("hold@3").start("run", "spec.yaml", "--json")
    held = project.held()
    project.kill_runner()
    report = project.finish(waiting).json
    assert (report["status"], report["attempts"], project.starts()) == ("succeeded", 2, [0, 2])
    assert not is_alive(held["worker"])


def test_lost_machines_are_replaced_within_the_budget(project):
    project.stepper("hold@1", "hold@1", "hold@1").set({"recovery.max_attempts": 2})
    waiting = project.start("run", "spec.yaml", "--json")
    for count in (1, 2):
        project.held(count)
        project.kill_runner()
    answer = project.finish(waiting)
    assert (answer.code, [a["state"] for a in answer.json["timeline"]]) == (1, ["lost", "lost"])


@pytest.mark.parametrize(("is_damaged", "start"), [(False, 4), (True, 2)])
def test_a_wiped_disk_is_restored_from_the_newest_sound_checkpoint(project, is_damaged, start):
    project.stepper("hold@5").run(wait=False)
    newest = until(lambda: len(kept := project.stored_checkpoints()) == 2 and kept["checkpoint-4"])
    project.held()
    project.kill_runner()
    shutil.rmtree(project.workspace())
    if is_damaged:
        state = newest / "files" / "checkpoint-4" / "state.json"
        state.write_text(state.read_text().replace('"step": 4', '"step": 5'))
    assert model_of(project.run()) == chain(6)
    assert project.starts() == [0, start]


def test_a_checkpoint_that_was_damaged_before_it_was_stored_is_passed_over(project):
    project.stepper("oom@5").run()
    project.set({"recovery.max_restarts": 30})
    shutil.rmtree(project.stored_checkpoints()["checkpoint-4"])
    (project.workspace() / "checkpoints" / "checkpoint-4" / "state.json").write_text("{")
    assert model_of(project.run()) == chain(6)
    assert project.starts() == [0, 2]


def test_a_job_keeps_to_its_own_time_limit_and_is_not_replaced(project):
    report = project.stepper("hold@1").set({"recovery.max_minutes": 0.02}).run()
    assert (report.status, report.attempts, "limit of 1.2 s" in report.error) == ("failed", 1, True)


def test_only_the_last_few_checkpoints_are_kept(project):
    project.stepper().set({"train.args": {"steps": 12, "pause": 0.15}}).run()
    assert sorted(project.stored_checkpoints()) == [
        "checkpoint-10",
        "checkpoint-12",
        "checkpoint-8",
    ]


def test_a_store_on_the_same_disk_gets_a_warning(project):
    project.stepper("hold@3").run(wait=False)
    until(lambda: "only on this machine's disk" in project.call("logs", project.name).out)


@pytest.mark.with_prefect
def test_resume_from_is_offered_and_continues_under_new_settings(project):
    failed = project.stepper("oom@5").run()
    assert f"--resume-from {failed.run}" in failed.error
    options = {"overrides": {"train.args.steps": 8}, "resume_from": project.name}
    resumed = project.run(**options)
    assert (project.starts(), model_of(resumed)) == ([0, 4], chain(8))
    assert project.run(**options).run == resumed.run != failed.run
    with pytest.raises(tunelock.InputError, match=f"add --resume-from {failed.run} again"):
        project.run(overrides=options["overrides"])
    assert project.run(**options | {"resume_from": failed.run}).run == resumed.run
    assert project.starts() == [0, 4]
    project.run(overrides=options["overrides"], fresh=True)
    assert project.starts() == [0, 4, 0]


OWN_LAYOUT = """
import os, pathlib, sys
saves = pathlib.Path("saves")
done = len(list(saves.glob("step-*")))
for step in range(done + 1, 5):
    (saves / f"step-{step}").mkdir(parents=True)
    (saves / f"step-{step}" / "weights").write_text(str(step))
    (saves / f"step-{step}" / "big.tmp").write_text("scratch")
    pathlib.Path(f"export-{step}.txt").write_text(f"attempt {os.environ['TUNELOCK_ATTEMPT']}")
    if step == 1 and not done:
        raise RuntimeError("CUDA out of memory")
"""


def test_a_programs_own_layout_and_exports_come_back_on_a_new_machine(project):
    layout = {"checkpoints": "saves/step-*", "exports": "export-*.txt", "never_mirror": "*.tmp"}
    project.script(OWN_LAYOUT, **layout).set({"recovery.max_restarts": 0})
    assert project.run().status == "failed"
    shutil.rmtree(project.workspace())
    exports = {file.name: file.read_text() for file in Path(project.run().output_dir).iterdir()}
    assert exports == {f"export-{step}.txt": f"attempt {min(step, 2)}" for step in (1, 2, 3, 4)}
    assert not list(project.store.rglob("*.tmp"))


LAUNCHES = """
import os, pathlib, sys, time
count = pathlib.Path(os.environ["CONTROL"], "count")
launch = len(count.read_text()) + 1 if count.exists() else 1
count.write_text("x" * launch)
out = pathlib.Path(os.environ["TUNELOCK_OUTPUT_DIR"])
saves = pathlib.Path(os.environ["TUNELOCK_CHECKPOINT_DIR"])

def write(path, text="data"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)

def report(folder):
    names = sorted(str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file())
    write(out / "model.txt", " ".join(names))

def run_out_of_memory():
    raise RuntimeError("CUDA out of memory")
"""


def program(project, code, **train):
    project.script(LAUNCHES + textwrap.dedent(code), env={"CONTROL": str(project.control)}, **train)
    return project.set({"recovery.max_restarts": 0})


@pytest.mark.parametrize(
    ("names", "train"),
    [
        (["checkpoint-1/model.bin", "checkpoint-2/model.bin"], {}),
        (["run/checkpoint-2/DONE"], {}),
        (["model.pt", "rng.pt"], {"checkpoints": "*.pt"}),
        (["global_step5/model.pt", "latest"], {"checkpoints": "global_step*"}),
    ],
)
@pytest.mark.parametrize("how", ["new machine", "resume from"])
def test_what_a_program_needs_to_resume_is_there(project, names, train, how):
    code = f"""
        if launch == 1:
            for name in {names}:
                write(saves / name)
            run_out_of_memory()
        report(saves)
    """
    failed = program(project, code, **train).run()
    shutil.rmtree(project.workspace())
    report = project.run(resume_from=failed.run if how == "resume from" else None)
    assert model_of(report).split() == [name for name in names if "checkpoint-1" not in name]


def test_a_continued_run_keeps_its_tracker_run(project):
    code = """
        write(saves / f"checkpoint-{launch}/DONE")
        print("ids:", os.environ["WANDB_RUN_ID"], os.environ["TUNELOCK_TRACKER_RUN_ID"])
        run_out_of_memory()
    """
    program(project, code)

    def train(seed, **options):
        run = run_directly(project.spec, {"train.seed": seed}, **options).run
        *_, line = (line for line in tunelock.Handle(run).logs() if line.startswith("ids:"))
        return run, set(line.split()[1:])

    first, of_first = train(1)
    second, of_second = train(2, resume_from=first)
    assert of_first == of_second == train(3, resume_from=second)[1] == {first}
    # The step that chooses the checkpoint is cached by now.
    assert train(2, resume_from=first, alongside=True) == (second, {second})


@pytest.mark.chaos
def test_a_continued_run_goes_on_in_the_same_mlflow_run(project, mlflow_on_path):  # noqa: F811
    code = """
        import mlflow
        with mlflow.start_run() as run:
            mlflow.log_metric("loss", 1 / launch, step=launch)
        client = mlflow.MlflowClient()
        steps = sorted(point.step for point in client.get_metric_history(run.info.run_id, "loss"))
        print("runs:", len(client.search_runs(["0"])), "steps:", *steps)
        write(saves / f"checkpoint-{launch}/DONE")
        run_out_of_memory()
    """
    program(project, code)
    project.set({f"train.env.{name}": value for name, value in mlflow_on_path.items()})

    def train(seed, **options):
        run = run_directly(project.spec, {"train.seed": seed}, **options).run
        return run, [line for line in tunelock.Handle(run).logs() if line.startswith("runs:")]

    first, _ = train(1)
    assert train(2, resume_from=first)[1] == ["runs: 1 steps: 1 2"]
    assert train(3, resume_from=first, alongside=True)[1] == ["runs: 2 steps: 3"]


def test_a_checkpoint_is_not_blamed_for_running_out_of_memory(project):
    code = """
        if launch == 1:
            write(saves / "step-1.pt")
            write(saves / "step-2.pt")
        if launch < 3:
            run_out_of_memory()
        report(saves)
    """
    program(project, code, checkpoints="step-*")
    assert project.run().status == "failed"
    assert project.set({"recovery.max_restarts": 30}).run().status == "failed"
    assert model_of(project.run()) == "step-1.pt step-2.pt"


def test_a_smaller_checkpoint_counts_once_training_has_gone_past_it(project):
    code = """
        write(saves / "step-1/weights")
        write(saves / "step-1/only-once.json")
        write(saves / "step-2/weights")
        for step in range(10**6):
            print("step", step)
            time.sleep(0.1)
    """
    program(project, code, checkpoints="step-*", progress=r"step (\d+)").run(wait=False)
    until(lambda: "step-2" in project.stored_checkpoints())


def test_what_setup_writes_is_no_stale_output(project):
    fails_once = f"mark = pathlib.Path({str(project.control / 'mark')!r})\nif not mark.exists():\n"
    code = f"import pathlib\nopen('vocabulary')\n{fails_once}    mark.touch(); undefined"
    project.script(code, setup=["echo a > vocabulary"], outputs=["."])
    assert [run_directly(project.spec).status for _ in range(2)] == ["failed", "succeeded"]


def test_a_failed_attempts_outputs_do_not_pass_for_the_next_ones(project):
    code = """
        if launch == 1:
            write(pathlib.Path("result.json"), "{")
            run_out_of_memory()
    """
    program(project, code, outputs="result.json").run()
    assert "outputs are missing" in project.run().error


def test_a_program_that_counts_from_zero_finishes_in_a_later_attempt(project):
    code = """
        for step in range(5) if launch == 1 else range(5, 10):
            print(f"step {step}/10")
        if launch == 1:
            run_out_of_memory()
    """
    program(project, code, progress=r"step (\d+)/(\d+)").run()
    assert project.run().status == "succeeded"


@pytest.mark.parametrize(
    ("code", "train", "name"),
    [
        ("write(pathlib.Path('model.pt'))", {"setup": ["touch built"]}, "model.pt"),
        ("write(saves / 'last.pt')", {"checkpoints": "last.pt"}, "last.pt"),
        ("write(saves / 'a/w'); (out / 'best').symlink_to(saves / 'a')", {}, "best/w"),
    ],
)
def test_a_model_comes_back_wherever_it_was_written(project, code, train, name):
    report = program(project, code, **train).run()
    assert list(files_under(Path(report.output_dir))) == [name]


def test_a_start_that_was_given_up_for_a_resume_is_not_trained_after_all(project):
    failed = run_directly(project.stepper("oom@5", "oom@1").spec)
    project.write("fix.txt", "")
    run_directly(project.spec)
    assert run_directly(project.spec, resume_from=failed.run).status == "succeeded"
    assert (run_directly(project.spec).status, project.starts()) == ("invalid", [0, 0, 4])


def test_checkpoints_wait_for_the_mirror_interval_but_not_when_the_job_stops(project):
    project.stepper("hold@3").set({"train.args": {"steps": 40, "pause": 0.1}})
    run = project.set({"recovery.mirror_seconds": 3600}).run(wait=False).run
    project.held()
    until(project.stored_checkpoints, "the first checkpoint")
    project.release()
    until(lambda: len(project.notes("saves")) > 6)
    assert list(project.stored_checkpoints()) == ["checkpoint-2"]
    project.cli("cancel", run)
    assert f"checkpoint-{project.notes('saves')[-1]['step']}" in project.stored_checkpoints()
    assert project.set({"recovery.mirror_seconds": 1}).run(wait=False).run == run
