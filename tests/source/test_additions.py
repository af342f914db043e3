import json

import pytest
from pydantic import ValidationError

from tests.source.projects import collect, contents, write
from tests.support.direct import run_directly, stage_directly
from tunelock.errors import InputError
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.train import identify_run
from tunelock.runs.options import Options
from tunelock.runs.references import read_listing
from tunelock.store import open_store


def test_packages_are_found_by_name_or_path_and_never_run(tmp_path, monkeypatch):
    write(tmp_path, "libs/by_path/a.py", "libs/by_path/.env", "libs/single.py")
    write(tmp_path, {"site/installed/__init__.py": "raise SystemExit"}, "site/installed/t.json")
    project = write(tmp_path / "project", "code/train.py", "src/near/__init__.py")
    monkeypatch.syspath_prepend(tmp_path / "site")
    packages = ["installed", "near", "../libs/by_path/", "../libs/single.py"]
    assert set(collect(project, path="code", packages=packages).files) == {
        *("train.py", "installed/__init__.py", "installed/t.json"),
        *("near/__init__.py", "by_path/a.py", "single.py"),
    }


def test_a_package_replaces_the_sources_own_and_says_so(tmp_path):
    write(tmp_path, "code/lib/old.py", "lib/__init__.py")
    bundle = collect(tmp_path, path="code", packages=["lib"])
    assert list(bundle.files) == ["lib/__init__.py"]
    assert "replaces the source's own lib" in bundle.notes[0]
    assert collect(tmp_path, packages=["lib"]).notes == []


def test_the_ignore_file_beside_the_spec_reaches_packages(tmp_path):
    write(tmp_path, "libs/far/a.py", "libs/far/README.md", "libs/far/tests/t.py")
    project = write(
        tmp_path / "project",
        *("code/train.py", "src/near/__init__.py", "src/near/data/big.bin", "src/near/notes.md"),
        *("src/near/prompt.md", "src/near/made.py", "vendor/whole/a.py", "vendor/whole/a.md"),
        {"src/near/.tunelockignore": "!prompt.md", "src/near/.gitignore": "made.py"},
        {".tunelockignore": "*.md\nsrc/near/data/\nfar/tests/\n!made.py\nvendor/**"},
    )
    bundle = collect(project, path="code", packages=["near", "../libs/far", "vendor/whole"])
    assert set(bundle.files) == {
        *("train.py", "far/a.py", "near/__init__.py", "near/prompt.md", "near/made.py"),
        *("whole/a.py", "whole/a.md"),
    }
    assert bundle.left_out["near/data/"] == "ignored by .tunelockignore"


def test_a_run_from_before_packages_obeyed_that_file_is_not_trained_again(project):
    for name in ("code/train.py", "lib/__init__.py", "lib/notes.md"):
        project.write(name, "open('model.txt', 'w').write('weights')")
    source = {"path": "code", "packages": ["lib"]}
    project.set({"source": source, "train": {"method": "script", "entry": "train.py"}})

    def run_id():
        context = load_context(project.spec)
        return identify_run(context, stage_directly(context)).run.id

    old = run_directly(project.spec).run
    project.write(".tunelockignore", "*.md")
    new = run_id()
    assert new != old

    # Version 0.1.0 shipped the same files despite that line, and recorded no home.
    file = project.store / "runs" / old / "run.json"
    file.write_text(
        json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k != "home"})
    )
    again = run_directly(project.spec)
    assert (again.run, again.steps["submit"]) == (old, "cached")
    for _ in range(2):
        assert run_directly(project.spec, {"name": "renamed"}).steps["submit"] == "cached"
    other = stage_directly(load_context(project.spec, Options(overrides=["train.seed=1"])))
    assert "lib/notes.md" not in read_listing(open_store(str(project.store)), other.source.tree)
    assert run_directly(project.spec, fresh=True).run == run_id() == new


def test_overlays_replace_files_and_merge_folders(tmp_path):
    write(tmp_path, {"code/exp/a.json": "old", "code/exp/b.json": "kept"})
    write(tmp_path, {"new.json": "new", "more/c.json": "added"})
    overlay = {"./exp/a.json": "new.json", "exp": "more", "other/": "new.json"}
    assert contents(collect(tmp_path, path="code", overlay=overlay)) == {
        "exp/a.json": "new",
        "exp/b.json": "kept",
        "exp/c.json": "added",
        "other/new.json": "new",
    }


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"overlay": {"a.py": "~nobody-here/a.py"}}, "there is no .*~nobody-here"),
        ({"packages": ["~nobody-here/lib"]}, "there is no .*~nobody-here"),
        ({"packages": ["no_such_package"]}, "neither in .* nor installed"),
        ({"packages": ["lib.inner"]}, "top-level import name"),
        ({"overlay": {"a.json": "missing.json"}}, r"no .*missing\.json"),
        ({"overlay": {"lib": "a.py"}}, "both a file and a folder"),
        ({"overlay": {"a.py": "lib"}}, "both a file and a folder"),
    ],
)
def test_a_wrong_addition_is_explained(tmp_path, source, message):
    write(tmp_path, "a.py", "lib/b.py")
    with pytest.raises(InputError, match=message):
        collect(tmp_path, **source)


@pytest.mark.parametrize("name", ["../a.py", "/a.py", "exp/../../a.py"])
def test_an_overlay_stays_inside_the_source(tmp_path, name):
    with pytest.raises(ValidationError, match="not inside the source"):
        collect(tmp_path, overlay={name: "a.py"})
