"""The pages of docs/reference are what their generator makes of today's code."""

import re
import runpy
from pathlib import Path

import pytest

import tunelock
import tunelock.flows
from tests.e2e.test_documented_names import CLASSES, ENTRY_POINTS, FUNCTIONS
from tunelock.backends import backend_class, backend_names
from tunelock.cli.commands import COMMANDS
from tunelock.cli.dispatch import app
from tunelock.spec.fields import Section
from tunelock.spec.schema import spec_schema

FOLDER = Path(__file__).parents[3] / "docs" / "reference"
PAGES = {page.name: page.read_text(encoding="utf-8") for page in FOLDER.glob("*.md")}


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(FOLDER / "generate.py"))


def test_the_pages_are_up_to_date(generator, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    written = generator["pages"]()
    stale = [name for name in written.keys() | PAGES.keys() if written.get(name) != PAGES.get(name)]
    assert not stale, "These pages differ from the code. Run `make docs`, and commit them."


def test_a_key_without_a_docstring_is_refused(generator):
    class Options(Section):
        queue: str
        """Where jobs wait."""
        folder: str

    with pytest.raises(generator["UndescribedError"], match=r"Options\.folder has no description"):
        generator["SpecPage"]().keys(Options)


def test_every_key_of_the_schema_is_listed():
    def keys(part):
        if isinstance(part, dict | list):
            yield from part.get("properties", ()) if isinstance(part, dict) else ()
            for inner in part.values() if isinstance(part, dict) else part:
                yield from keys(inner)

    schema = spec_schema({name: backend_class(name).Options for name in backend_names()})
    assert set(keys(schema)) == set(re.findall(r"(?m)^\| `(\w+)` \|", PAGES["spec.md"]))


def test_help_prints_the_description_that_the_page_has(capsys):
    app(["gc", "--help"])
    sentence = "Nothing is deleted without --yes"
    assert sentence in " ".join(capsys.readouterr().out.split())
    assert sentence in PAGES["commands.md"].replace("`", "")
    assert re.findall(r"(?m)^## tunelock (\w+)", PAGES["commands.md"]) == list(COMMANDS)


def test_every_name_that_a_release_has_shown_is_listed():
    page = PAGES["python.md"]
    names = {*FUNCTIONS.split(), *CLASSES.split(), *tunelock.__all__}
    names |= {f"flows.{name}" for name in (*ENTRY_POINTS, *tunelock.flows.__all__)}
    names |= {"job.diagnosis.diagnose", "backends.base", "recipes.sft"}
    assert [name for name in names if not re.search(rf"tunelock\.{name}\b", page)] == []
    methods = "prepare submit wait evaluate status logs cancel await_report configured place at"
    assert [name for name in methods.split() if not re.search(rf"[` ]{name}\(", page)] == []


def test_the_files_that_the_contributors_guide_names_exist():
    root = FOLDER.parents[1]
    guide = (root / "CONTRIBUTING.md").read_text()
    named = set(re.findall(r"`([a-z_./]+/(?:\w+\.(?:py|ini))?)`", guide)) - {"recipes/NAME.py"}
    assert len(named) > 20
    places = (root, root / "src" / "tunelock")
    assert [name for name in named if not any((place / name).exists() for place in places)] == []
