import shutil
import tarfile
from pathlib import Path

import pytest

import tunelock
from tests.support.direct import run_directly
from tests.support.waiting import until

pytestmark = pytest.mark.without_prefect


def files_of(project):
    return {file for file in project.store.rglob("*") if file.is_file()}


def test_it_only_shows_until_told_and_spares_the_result(project):
    done = project.stepper().run()
    before = files_of(project)
    shown = project.call("gc", "--json").json
    assert files_of(project) == before
    assert "a finished run's checkpoint" in {item["what"] for item in shown["items"]}
    project.call("gc", "--yes")
    assert project.stored_checkpoints().keys() == {"checkpoint-6"}
    shutil.rmtree(done.output_dir)
    assert project.run().steps["submit"] == "cached"


def test_live_and_unfinished_runs_keep_what_they_need(project):
    failed = project.stepper("oom@3", "hold@3").run()
    live = project.run(overrides={"train.args.steps": 8}, resume_from=failed.run, wait=False)
    project.held()
    assert "may still be running" in project.call("gc", live.run, "--yes", code=2).err
    assert f"{live.run} builds on it" in project.call("gc", failed.run, "--yes", code=2).err
    until(lambda: len(list(project.store.glob("runs/*/attempts/1/job/checkpoint/*/*.json"))) == 2)
    project.call("gc", "--keep", "0", "--yes")
    project.release()
    assert tunelock.run(live.run).status == tunelock.run(failed.run).status == "succeeded"
    assert project.starts() == [0, 2, 2]


def test_keep_deletes_old_runs_with_their_files_but_not_the_last_result(project):
    project.stepper("none@0", "none@0", "oom@1")
    reports = []
    for version in range(3):
        project.write("notes.txt", str(version))
        reports.append(project.run())
    old, good, failed = reports
    assert project.call("gc", failed.run).out.count("the whole run") == 1
    items = project.call("gc", old.run, "--json").json["items"]
    assert {item["run"] for item in items} == {old.run, None}
    trees = len(list(project.store.glob("trees/*")))
    project.call("gc", "--keep", "1", "--yes")
    assert [run["run"] for run in project.call("runs", "--json").json] == [failed.run, good.run]
    assert (Path(old.output_dir).exists(), Path(good.output_dir).exists()) == (False, True)
    assert len(list(project.store.glob("trees/*"))) == trees - 1
    with pytest.raises(tunelock.InputError, match="There is no run"):
        tunelock.run(old.run)


SAVES = """
import json, os, pathlib
folder = pathlib.Path(os.environ["TUNELOCK_CHECKPOINT_DIR"])
for step in (9, 10, 11):
    saved = folder / f"checkpoint-{step}"
    saved.mkdir()
    (saved / "weights").write_text(f"step {step}")
    (saved / "trainer_state.json").write_text(json.dumps({"best_global_step": 9}))
    (saved / "DONE").touch()
(folder / "final").mkdir()
(folder / "final" / "weights").write_text("final model")
pathlib.Path("saved").mkdir()
pathlib.Path("saved", "weights").write_text("model in the working folder")
pathlib.Path("train.log").write_text("done")
"""


def weights_in(folder):
    return {file.read_text() for file in folder.rglob("weights")}


def listed(project):
    return {folder.name for folder in (project.store / "runs").iterdir()}


@pytest.fixture
def use_home(project, monkeypatch):
    def use(name):
        monkeypatch.setenv("TUNELOCK_HOME", str(project.root / name))

    use("home")
    return use


def test_plain_gc_keeps_a_scripts_newest_and_best_checkpoints_and_undelivered_files(project):
    run_directly(project.script(SAVES, outputs=["train.log"]).spec)
    workspace = project.workspace()
    before = weights_in(workspace)
    assert "model in the working folder" in before
    assert "step 10" in weights_in(project.store)
    out = project.call("gc", "--yes").out
    assert weights_in(project.store) == {"step 9", "step 11", "final model"}
    assert weights_in(workspace) == before
    assert f"{workspace} may hold files that were not delivered" in out
    assert f"In the store {project.store}:" in out
    assert f"In the store {project.home / 'store'}:" in out


def test_a_damaged_newest_checkpoint_supersedes_no_other(project):
    run_directly(project.stepper().spec)
    next(project.stored_checkpoints()["checkpoint-6"].rglob("state.json")).unlink()
    project.call("gc", "--yes")
    assert set(project.stored_checkpoints()) == {"checkpoint-4", "checkpoint-6"}


def test_keep_spares_the_best_the_newest_passing_the_published_and_other_homes_runs(
    project, use_home
):
    code = "import json, os, sys\nwith open(os.environ['TUNELOCK_OUTPUT_DIR'] + '/metrics.json', "
    project.script(f"{code}'w') as file: json.dump({{'loss': float(sys.argv[2])}}, file)")
    gate = {"metric": "loss", "lower_is_better": True, "gate": {"max_score": 0.5}}
    project.set({"evaluate": gate})

    def train(loss):
        return run_directly(project.spec, {"train.args.loss": loss}).run

    best, published, old, passing, old_failure, failure = map(train, (0.1, 0.3, 0.2, 0.4, 0.8, 0.9))
    tunelock.publish(published, project.root / "release")
    use_home("colleague")
    theirs = train(0.7)
    use_home("home")

    answer = project.call("gc", "--keep", "1", "--yes", "--json").json
    assert listed(project) == {best, published, passing, failure, theirs}
    assert {item["run"] for item in answer["items"] if item["what"] == "a run"} == {
        old,
        old_failure,
    }
    assert {item["run"]: item["why"] for item in answer["kept"]} == {
        best: "it is the top-ranked run of its name",
        published: f"it was published to {project.root / 'release'}",
        passing: "it is the newest passing run of its name",
        theirs: "it was started from another home",
    }

    notes = project.home / "outputs" / best / "notes.txt"
    notes.write_text("mine")
    assert "1 file that the run did not write" in project.call("gc", best, theirs, "--yes").out
    assert listed(project) == {published, passing, failure}
    assert list(notes.parent.iterdir()) == [notes]


def test_a_store_of_format_1_keeps_its_runs_and_frees_a_recipes_checkpoint(project, use_home):
    with tarfile.open(Path(__file__).parents[1] / "store" / "format-1.tar.xz") as tar:
        tar.extractall(project.root, filter="data")
    before = listed(project)
    # A run that is not known here is looked for in the stores of this folder's specs.
    project.set({"name": "recipe", "train.method": "script", "train.entry": "train.py"})
    project.write("train.py", "")
    project.call("show", "recipe")
    assert project.stored_checkpoints()
    kept = project.call("gc", "--keep", "0", "--yes", "--json").json["kept"]
    assert (listed(project), project.stored_checkpoints()) == (before, {})
    assert {item["why"] for item in kept} == {"it was started from another home"}


def test_read_only_caches_are_deleted(project, use_home):
    folder = project.home / "environments" / "one" / "lib"
    folder.mkdir(parents=True)
    (folder / "module.py").touch()
    for each in (folder, folder.parent):
        each.chmod(0o555)
    project.call("gc", "--caches", "--yes")
    assert not (project.home / "environments").exists()
