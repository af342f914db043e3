"""`tunelock run LOCK`, with a new home and store."""

import json
import shutil
import subprocess

import pytest

import tunelock
from tests.publishing.models import LOCK, PROGRAM, ROWS, lock_in, set_up, trained
from tests.support.direct import run_directly
from tunelock.errors import InputError


def git(folder, *arguments):
    identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


def edit_lock(folder, change):
    lock = lock_in(folder)
    change(lock)
    (folder / LOCK).write_text(json.dumps(lock))


def test_pins_hold_after_every_branch_has_moved(project, hub, monkeypatch, move_away):
    def move_branches(version):
        hub.commit("acme/base", {"config.json": json.dumps({"version": version})})
        hub.commit("acme/rows", {"a.jsonl": json.dumps(ROWS[version])}, kind="dataset")
        project.write("code/train.py", f"{PROGRAM}# {version}")
        git(code, "add", ".")
        git(code, "commit", "-m", "Change")

    monkeypatch.setenv("HF_TOKEN", hub.token)
    (code := project.folder / "code").mkdir()
    git(code, "init", "-b", "main")
    move_branches(0)
    commit = hub.repo("acme/base").refs["main"]
    moving = {"model": "acme/base", "data": "hf://datasets/acme/rows/a.jsonl"}
    set_up(project, adapter="yes").set({**moving, "source": {"git": "./code", "ref": "main"}})
    run = trained(project.spec).run
    move_branches(1)
    run_directly(project.spec, refresh=True, until="data")
    reference = tunelock.publish(run, "hf://acme/model").reference
    files = hub.files("acme/model")
    config = json.loads(files["adapter_config.json"])
    assert (config["base_model_name_or_path"], config["revision"]) == ("acme/base", commit)
    assert b'base_model: "acme/base"' in files["README.md"]
    assert b'datasets: ["acme/rows"]' in files["README.md"]

    hub.commit("acme/model", {LOCK: "{}"})
    shutil.copytree(code, move_away() / "code")
    again = trained(reference)
    assert (again.run, again.steps["submit"], again.reproduced) == (run, "ran", True)


def test_private_inputs_are_asked_for_and_checked(runs, tmp_path, move_away):
    tunelock.publish(runs.first, out := tmp_path / "out")
    here = move_away()
    missing = run_directly(out)
    assert missing.exit_code == 2
    assert f"data.train: train.jsonl\n  source: train.py\nPut them in {here}" in missing.error

    (here / "train.py").write_text(f"{PROGRAM}# edited")
    (here / "train.jsonl").write_text(json.dumps(ROWS[0]))
    refused = run_directly(out / LOCK)
    assert (refused.exit_code, refused.run) == (2, None)
    assert "source: train.py changed" in refused.error
    assert "data.train: 4 rows (" in refused.error

    for name in ("train.py", "train.jsonl"):
        shutil.copy(runs.folder / name, here)
    shutil.copy(out / LOCK, here / "copied.json")
    changed = run_directly("copied.json", {"train.args.shards": 3})
    assert "train.args.shards: 2 -> 3" in changed.error
    with pytest.raises(InputError, match="--refresh"):
        run_directly("copied.json", refresh=True)
    again = trained("copied.json")
    assert (again.run, again.reproduced, again.evaluation.gate) == (runs.first, True, "passed")


def test_inputs_can_travel_and_differing_outputs_are_named(project, bucket, move_away):
    project.write("extra/notes.txt", "an input")
    project.write("base/config.json", "{}")
    set_up(project, random="yes").set({"model": "./base", "train.inputs.extra": "extra"})
    trained(project.spec)
    run = trained(project.spec, fresh=True).run
    tunelock.publish(run, f"s3://{bucket}/model", with_inputs=True)
    move_away()
    assert tunelock.plan(f"s3://{bucket}/model").run == run
    again = trained(f"s3://{bucket}/model")
    assert (again.run, again.reproduced) == (run, False)
    assert "these outputs differ: model-0-of-1.safetensors." in again.warnings[-1]


def test_a_strangers_lock_places_sends_and_takes_nothing(runs, tmp_path, move_away):
    tunelock.publish(runs.first, out := tmp_path / "out", with_inputs=True)
    theirs = {
        "publish": str(tmp_path / "stolen"),
        "notify": "json://127.0.0.1:9/",
        "backup": "stranger/copy",
        "secrets": ["AWS_SECRET_ACCESS_KEY"],
        "target": "theirs",
        "targets": {"theirs": {"store": str(tmp_path / "their-store")}},
    }
    edit_lock(out, lambda lock: lock["spec"].update(theirs))
    home = move_away().parent / "home"
    assert trained(out).run == runs.first
    request = json.loads((home / "store/runs" / runs.first / "request.json").read_text())
    assert not request["spec"].keys() & theirs.keys()
    assert not (tmp_path / "stolen").exists()


def test_a_lock_cannot_pass_other_inputs_off_as_its_own(runs, tmp_path, move_away):
    tunelock.publish(runs.first, out := tmp_path / "out", with_inputs=True)
    move_away()
    rows = next(out.glob("tunelock-inputs/*/train.jsonl"))
    rows.write_text("{}")
    assert "fails its checksum" in run_directly(out).error
    edit_lock(out, lambda lock: lock["carried"]["staged"]["rows"].update(digests={"train": "0"}))
    assert "not those that its lock describes" in run_directly(out).error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"tunelock_lock": 1, "run"', "not a whole tunelock lock"),
        ('{"tunelock_lock": 1}', "damaged at 'run'"),
        ('{"tunelock_lock": 2}', "Upgrade tunelock"),
    ],
)
def test_a_bad_lock_is_named(tmp_path, text, message):
    (tmp_path / LOCK).write_text(text)
    with pytest.raises(InputError, match=message):
        run_directly(tmp_path)


def test_a_run_on_another_runs_model_and_checkpoint_travels(project, tmp_path, move_away):
    base = trained(project.stepper().spec).run
    project.set({"model": f"run:{base}"})
    earlier = trained(project.spec).run
    run = trained(project.spec, {"train.args.steps": 8}, resume_from=earlier).run
    tunelock.publish(run, tmp_path / "bare")
    tunelock.publish(run, tmp_path / "whole", with_inputs=True)
    shutil.copy(project.folder / "train.py", move_away())
    assert f"model: run:{base}" in run_directly(tmp_path / "bare").error
    again = trained(tmp_path / "whole")
    assert (again.run, again.reproduced, project.starts()[-1]) == (run, True, 6)


def test_a_lock_keeps_the_values_of_where_and_makes_a_map_portable(project):
    rows = [{"prompt": "Hi", "completion": "Hello", "path": path} for path in ("/api/chat", "/")]
    clean = project.write("clean.py", "def row(row):\n    return row\n")
    set_up(project).write("train.jsonl", rows)
    source = {"path": "train.jsonl", "where": {"path": "/api/chat"}, "map": f"{clean}:row"}
    tunelock.publish(trained(project.set({"data": {"train": source}}).spec).run, project.root / "m")
    locked = lock_in(project.root / "m")["spec"]["data"]["train"]
    assert (locked["where"], locked["map"]) == ({"path": ["/api/chat"]}, "./clean.py:row")
