"""Only what can change the weights retrains."""

import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

import tunelock
from tests.support.direct import run_directly, stage_directly
from tests.support.projects import chain
from tunelock.backends.local import LocalBackend
from tunelock.cleanup.garbage import plan_cleanup
from tunelock.errors import InputError
from tunelock.hashing import digest_value
from tunelock.pipeline.advance import advance
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.smoke import SmokeRun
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


@pytest.fixture
def four_gpus(monkeypatch):
    monkeypatch.setattr(LocalBackend, "count_gpus", lambda self, variables: 4)


def rewrite(file, change):
    record = json.loads(file.read_text())
    change(record)
    file.write_text(json.dumps(record))


def copied(project, run, train, *, name="recipe", is_finished=True):
    """Store a later run like the released one, with these `train` settings too. Return its id."""
    record = json.loads((project.store / "runs" / run / "run.json").read_text())
    record["inputs"]["train"] |= train
    record |= {"key": digest_value(record["inputs"]), "created_at": record["created_at"] + 1}
    copy = project.store / "runs" / f"{name}-{digest_value(record)[:12]}"
    shutil.copytree(project.store / "runs" / run, copy)
    (copy / "run.json").write_text(json.dumps(record))
    claim = copy / "attempts" / "1" / "claim.json"
    claim.write_text(claim.read_text().replace(run, copy.name))
    if not is_finished:
        (copy / "attempts" / "1" / "job" / "result.json").unlink()
    return copy.name


def test_on_more_gpus_a_spec_means_its_own_run_and_not_a_newer_one(project, released, four_gpus):
    spec, run = released
    merged = copied(project, run, {"merge": True})
    assert identified(project, spec, {}).run.id == run
    assert identified(project, spec, {"train.merge": True}).run.id == merged


@pytest.mark.parametrize("changes", [{}, LOGGING])
def test_an_unfinished_fresh_start_stays_the_specs_run(project, released, four_gpus, changes):
    spec, run = released
    fresh = copied(project, run, {}, is_finished=False)
    assert identified(project, spec, changes).run.id == fresh


def test_a_run_is_found_under_a_name_that_has_other_runs(project, released):
    spec, run = released
    copied(project, run, {"seed": 1}, name="renamed")
    found = identified(project, spec, LOGGING | {"name": "renamed"})
    assert found.registration.trained_as == run


def test_a_released_run_that_names_a_file_is_found_on_more_gpus(project, released, four_gpus):
    spec, run = released
    env = {"WORD_LIST": str(project.write("../words.txt", "a"))}
    named = copied(project, run, {"env": env})
    claim = project.store / "runs" / named / "attempts" / "1" / "claim.json"
    rewrite(claim, lambda record: record.update(claimed_at=2e10))
    assert identified(project, spec, {"train.env": env}).run.id == named


def test_a_released_run_that_names_a_file_is_found_under_a_new_name(project, released):
    spec, run = released
    words = project.write("../words.txt", "a")
    named = copied(project, run, {"env": {"WORD_LIST": str(words)}})
    claim = project.store / "runs" / named / "attempts" / "1" / "claim.json"
    changes = {"train.env.WORD_LIST": words, "name": "renamed"}
    assert identified(project, spec, changes).registration.trained_as != named
    rewrite(claim, lambda record: record.update(claimed_at=2e10))
    assert identified(project, spec, changes).registration.trained_as == named


@pytest.mark.parametrize(
    ("stored", "written", "is_found"),
    [
        ({"LAB_API_KEY": "q7Zk2m9Xw4Rb8Tn3Vc6L"}, {}, True),
        ({"DB": "pg://me:q7Zk2m9Xw4Rb8Tn3@one"}, {"DB": "pg://me:{secrets.LAB_API_KEY}@one"}, True),
        ({"DB": "pg://me:q7Zk2m9Xw4Rb8Tn3@one"}, {"DB": "pg://me:{secrets.LAB_API_KEY}@b"}, False),
        ({"SEPARATOR": "***"}, {}, False),
    ],
)
def test_a_released_run_is_found_once_its_token_is_a_secret(
    project, released, stored, written, is_found
):
    spec, run = released
    old = copied(project, run, {"env": stored, "seed": 1})
    changes = {"train.env": written, "train.seed": 1, "secrets": ["LAB_API_KEY"]}
    assert (identified(project, spec, changes).run.id == old) == is_found


def test_a_resumed_run_is_not_trained_from_the_start_on_more_gpus(project, released, four_gpus):
    spec, run = released
    record = project.store / "runs" / run / "run.json"
    rewrite(record, lambda stored: stored["inputs"].update(resume_from="0" * 64))
    with pytest.raises(InputError, match="has finished these inputs from another run's checkpoint"):
        identified(project, spec, {}).registration.register()


def test_equal_numbers_that_a_script_reads_differently_are_different_runs(project):
    project.write("train.py", "")
    project.set({"train": {"method": "script", "entry": "train.py"}})
    runs = set()
    for limit in (1, 1.0, True):
        training = identified(project, project.spec, {"train.args.limit_train_batches": limit})
        training.registration.register()
        runs.add(training.run.id)
    assert len(runs) == 3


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


def test_a_resumed_run_is_kept_after_an_edit_to_its_logging_or_its_name(project):
    run_directly(project.stepper("oom@5").spec)
    resumed = run_directly(project.set({"train.args.steps": 8}).spec, resume_from=project.name)
    for edit in ({"train.env.WANDB_PROJECT": "p"}, {"name": f"{project.name}-new"}, {}):
        again = run_directly(project.set(edit).spec, resume_from=project.name)
        assert find_run(again.run).trained_as == resumed.run
    assert project.starts() == [0, 4]


def test_a_renamed_spec_knows_the_files_that_its_job_has_written(project):
    code = "import sys; open(sys.argv[1], 'w').write('log'); open('model.txt', 'w').write('1')"
    first = run_directly(project.script(code, args=[str(project.root / "train.log")]).spec)
    project.set({"name": f"{project.name}-new"})
    runs = [run_directly(project.spec).run for _ in range(2)]
    assert [find_run(run).trained_as for run in runs] == [first.run] * 2


def test_a_spec_renamed_while_it_trains_shares_the_job_and_its_checkpoints(project):
    run_directly(project.stepper("hold@4").spec, wait=False)
    project.held()
    renamed = run_directly(project.set({"name": f"{project.name}-new"}).spec, wait=False)
    assert renamed.steps["submit"] == "attached"
    tunelock.Handle(renamed.run).cancel()
    assert run_directly(project.spec).status == "succeeded"
    assert len(project.starts()) == 2
    assert project.starts()[1] > 0


def test_a_smoke_test_trains_on_each_target_of_one_store(project):
    project.stepper().set({"targets.other.store": str(project.store)})
    nights = (SmokeRun(str(project.spec), target, "tonight") for target in ("local", "other"))
    assert [advance(night.context).steps["submit"] for night in nights] == ["ran", "ran"]
