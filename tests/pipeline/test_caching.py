"""What runs again, what does not, and what a cached step is checked against."""

import os
import shutil
from pathlib import Path

import pytest

import tunelock
from tests.support.direct import run_directly, stage_directly
from tunelock.errors import DamagedError
from tunelock.pipeline.loading import load_context
from tunelock.runs import events
from tunelock.runs.options import Options

pytestmark = pytest.mark.without_prefect

PROGRAM = """
import json, os, pathlib, helper
out = pathlib.Path(os.environ["TUNELOCK_OUTPUT_DIR"])
(out / "value.txt").write_text(helper.VALUE)
(out / "large.bin").write_bytes(b"x" * 2000)
(out / "metrics.json").write_text(json.dumps({"score": 0.5}))
"""


@pytest.fixture
def first(project):
    project.write("helper.py", "VALUE = 'one'")
    return project.script(PROGRAM).run()


def test_an_edited_import_runs_again_and_is_named(project, first):
    helper = project.folder / "helper.py"
    before = helper.stat()
    helper.write_text("VALUE = 'two'")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = project.run()
    assert second.changes == ["source: helper.py changed"]
    assert Path(second.output_dir, "value.txt").read_text() == "two"
    assert Path(first.output_dir, "value.txt").read_text() == "one"


def test_only_a_change_to_notes_alone_suggests_ignoring_them(project, first):
    def suggests_ignoring():
        heard = []
        with events.listening(heard.append):
            run_directly(project.spec)
        return any(".tunelockignore" in getattr(event, "text", "") for event in heard)

    project.write("notes.md", "An idea.")
    assert suggests_ignoring()
    project.write("notes.md", "Another idea.")
    project.write("helper.py", "VALUE = 'two'")
    assert not suggests_ignoring()


def test_touching_moving_and_judging_anew_start_no_job(project, first):
    os.utime(project.folder / "helper.py", (1, 1))
    project.folder = project.folder.rename(project.root / "elsewhere")
    project.set({"evaluate": {"metric": "score", "gate": {"min_score": 0.9}}})
    project.set({"recovery.max_restarts": 2})
    report = project.run()
    assert (report.run, report.status, report.exit_code) == (first.run, "gate_failed", 3)
    assert project.run(overrides={"evaluate.gate.min_score": 0.4}).status == "succeeded"
    assert len(project.jobs()) == 1


@pytest.mark.parametrize(
    "harm", [shutil.rmtree, lambda at: Path(at, "value.txt").write_text("eno")]
)
def test_a_deleted_or_edited_download_is_fetched_again(project, first, harm):
    harm(first.output_dir)
    again = project.run()
    assert (again.steps["submit"], again.steps["download"]) == ("cached", "ran")
    assert Path(again.output_dir, "value.txt").read_text() == "one"


def test_a_result_that_is_damaged_in_the_store_is_made_again(project, first):
    shutil.rmtree(first.output_dir)
    next(project.store.glob("runs/*/attempts/1/job/output/files/value.txt")).write_text("eno")
    again = project.run()
    assert (again.status, again.attempts) == ("succeeded", 2)
    assert Path(again.output_dir, "value.txt").read_text() == "one"


def test_an_output_that_is_always_damaged_buys_no_more_than_max_attempts(project, monkeypatch):
    def damaged(store, prefix, manifest, folder):
        assert len(project.jobs()) <= 2
        raise DamagedError("value.txt differs from its checksum.")

    monkeypatch.setattr("tunelock.pipeline.download.get_tree", damaged)
    project.write("helper.py", "VALUE = 'one'")
    report = run_directly(project.script(PROGRAM).spec, {"recovery.max_attempts": 2})
    assert (report.status, report.attempts) == ("failed", 2)


@pytest.mark.with_prefect
def test_a_wiped_store_is_not_answered_from_prefects_cache(project, first):
    shutil.rmtree(project.store)
    again = project.run()
    assert (again.steps["source"], again.steps["submit"]) == ("ran", "ran")


def test_a_damaged_cache_is_made_again_without_a_job(project, first):
    for file in project.store.glob("steps/*/*.json"):
        file.write_text('{"files": ')
    again = project.run()
    assert (again.run, again.steps["source"], again.steps["submit"]) == (first.run, "ran", "cached")


def test_large_files_may_stay_in_the_store(project, first):
    shutil.rmtree(first.output_dir)
    small = project.run(overrides={"download.max_file_megabytes": 0.001})
    assert {file.name for file in Path(small.output_dir).iterdir()} == {"metrics.json", "value.txt"}
    assert [Path(left).stat().st_size for left in small.left_in_store] == [2000]
    assert Path(project.run().output_dir, "large.bin").is_file()


def test_a_store_inside_the_project_is_not_shipped(project):
    project.write("helper.py", "VALUE = 'one'")
    project.script(PROGRAM).set({"targets.local.store": "runs"})
    assert project.run().run == project.run().run
    assert len(project.jobs()) == 1


def test_an_unchanged_command_does_not_import_prefect(project, first):
    project.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = {line.split("|")[-1].strip() for line in project.cli("run", ".").err.splitlines()}
    assert "tunelock.pipeline.lookup" in imported
    assert not imported & {"prefect", "torch", "numpy", "boto3"}


def test_a_spec_may_be_a_mapping(project, first, monkeypatch):
    monkeypatch.chdir(project.folder)
    assert tunelock.run(project.values).run == first.run


def test_changed_data_is_told_in_rows(project):
    project.script("").set({"data.train": "rows.jsonl"})
    told = []
    for texts in ("abc", "abde", "edba"):
        project.write("rows.jsonl", [{"text": text} for text in texts])
        told += run_directly(project.spec).changes
    assert told == [
        "data.train: changed (2 rows new and 1 gone; 4 in all)",
        "data.train: changed (reordered; 4 in all)",
    ]


def test_a_mixture_follows_its_map_with_what_that_imports_and_reads(project):
    project.write("rows.jsonl", [{"text": "a"}])
    project.write(
        "prep/clean.py", "import tail\nrow = lambda row: {'text': row['text'] + tail.END}"
    )
    project.write("prep/tail.py", "END = open('end.txt').read()")
    project.write("end.txt", "1")
    sources = ["rows.jsonl", {"path": "rows.jsonl", "map": "prep/clean.py:row"}]
    project.script("").set({"data.train": sources})

    def staged():
        return stage_directly(load_context(project.spec, Options())).rows.digests["train"]

    seen = [staged()]
    for name, text in (
        ("end.txt", "2"),
        ("prep/tail.py", "END = '3'"),
        ("prep/tail.py", "END = '1'"),
    ):
        project.write(name, text)
        seen.append(staged())
    assert len(set(seen)) == 3
    assert seen[-1] == seen[0]
    assert "rows.jsonl, rows.jsonl" in Path(run_directly(project.spec).report_file).read_text()


def test_after_going_back_a_spec_means_its_own_run_and_a_name_is_not_published(project):
    project.script("import os; open(os.environ['TUNELOCK_OUTPUT_DIR'] + '/model', 'w')")
    kept, tried, again = (run_directly(project.spec, {"train.seed": n}) for n in (1, 2, 1))
    run_directly(kept.run)
    assert str(again).startswith(f"{kept.run}: succeeded")
    assert [tunelock.Handle(str(s)).id for s in (project.spec, project.name)] == [
        kept.run,
        tried.run,
    ]
    refusal = project.call("publish", project.name, "--to", "../out", code=2).err
    assert f"{tried.run}, but your last `run` gave {kept.run}" in refusal
