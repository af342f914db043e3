"""Only what can change the weights retrains."""

import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

import tunelock
from tests.support.direct import run_directly, stage_directly
from tests.support.projects import chain
from tunelock.cleanup.garbage import plan_cleanup
from tunelock.errors import InputError
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.train import identify_run
from tunelock.runs.catalog import find_run
from tunelock.runs.options import Options, format_overrides
from tunelock.runs.same_training import training_inputs

LOGGING = {
    "train.args": {"logging_steps": 7, "save_steps": 3, "report_to": "none", "run_name": "x"},
    "train.env": {"WANDB_PROJECT": "p", "MLFLOW_TRACKING_URI": "http://127.0.0.1:9"},
}


@pytest.fixture
def released(project):
    """The project of a recipe that 0.1.0 has trained, and the id of its run."""
    with tarfile.open(Path(__file__).parents[1] / "store" / "format-1.tar.xz") as tar:
        tar.extractall(project.root, filter="data")
    (run,) = project.store.glob("runs/recipe-*")
    return project.root / "recipe" / "project" / "spec.yaml", run.name


def identified(project, spec, changes):
    overrides = format_overrides({"targets.local.store": project.store, **changes})
    context = load_context(spec, Options(overrides=overrides))
    return identify_run(context, stage_directly(context))


@pytest.mark.parametrize(
    ("changes", "is_found"),
    [(LOGGING, True), (LOGGING | {"name": "renamed"}, True), ({"train.args.beta": 1}, False)],
)
def test_a_run_of_the_last_release_is_found(project, released, changes, is_found):
    spec, run = released
    assert (identified(project, spec, changes).registration.trained_as == run) == is_found


def test_a_run_of_one_process_is_kept_where_the_default_means_more(project, released):
    spec, run = released
    found = identified(project, spec, {})

    def on_four_gpus(is_written):
        train = found.context.spec.train.model_copy(update={"processes": "auto"})
        if not is_written:
            train.model_fields_set.discard("processes")
        context = replace(
            found.context, spec=found.context.spec.model_copy(update={"train": train})
        )
        training = identify_run(context, replace(found.staged, auto_processes=4))
        return training.run.id == run, training.job.processes

    assert (on_four_gpus(False), on_four_gpus(True)) == ((True, 1), (False, 4))


@pytest.mark.parametrize(
    ("method", "train", "counts"),
    [
        ("sft", {"args": {"save_steps": 5}, "env": {"WANDB_ANYTHING": "1"}}, False),
        ("sft", {"args": {"eval_steps": 5}}, True),
        ("script", {"env": {"WANDB_MODE": "offline"}}, False),
        ("script", {"env": {"MLFLOW_MODEL_URI": "models:/a/1"}}, True),
        ("script", {"args": {"save_steps": 5}}, True),
    ],
)
def test_which_settings_count(method, train, counts):
    assert (training_inputs({"method": method, "train": train}) != {"method": method}) == counts


def test_logging_counts_where_it_says_when_to_validate():
    def inputs(steps):
        args = {"eval_steps": None, "logging_steps": steps}
        return training_inputs({"method": "sft", "train": {"args": args}})

    assert inputs(1) != inputs(2)


def test_a_trackers_variable_or_a_new_name_starts_no_job(project):
    first = run_directly(project.stepper().spec)
    database = project.write("../mlflow.db", "runs")
    project.set({"train.env.MLFLOW_TRACKING_URI": str(database)})
    assert run_directly(project.spec).run == first.run

    name = f"{project.name}-new"
    assert tunelock.plan(project.set({"name": name}).spec).steps["submit"].action == "cached"
    renamed = run_directly(project.spec)
    assert (renamed.status, find_run(name).id) == ("succeeded", renamed.run)
    assert Path(renamed.output_dir).name == renamed.run != first.run
    assert Path(renamed.output_dir, "model.txt").read_text() == chain(6)
    assert (tunelock.Handle(name).status(), run_directly(name).status) == ("succeeded",) * 2
    assert len(project.jobs()) == 1

    with pytest.raises(InputError, match=f"{renamed.run} builds on it"):
        plan_cleanup([find_run(first.run)], None, False)
    for item in plan_cleanup([find_run(name)], None, False).garbage:
        item.delete()
    assert run_directly(first.run).steps["submit"] == "cached"
    assert run_directly(project.spec, fresh=True).steps["submit"] == "ran"


def test_a_spec_renamed_while_it_trains_shares_the_job_and_its_checkpoints(project):
    run_directly(project.stepper("hold@4").spec, wait=False)
    project.held()
    renamed = run_directly(project.set({"name": f"{project.name}-new"}).spec, wait=False)
    assert renamed.steps["submit"] == "attached"
    tunelock.Handle(renamed.run).cancel()
    assert run_directly(project.spec).status == "succeeded"
    assert len(project.starts()) == 2
    assert project.starts()[1] > 0
