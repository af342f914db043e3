"""What the manual shows is understood by the code, and its links lead somewhere."""

import inspect
import re
from importlib import import_module

import pytest

from tests.e2e.docs.pages import MANUAL, PAGES, ROOT
from tunelock.backends import backend_class, backend_names
from tunelock.cli.commands import COMMANDS
from tunelock.cli.dispatch import app
from tunelock.spec.root import Spec
from tunelock.spec.yaml import parse_yaml

SPECS = [
    pytest.param(block.text, id=page.name)
    for page in MANUAL
    for block in page.blocks
    if block.language == "yaml" and block.file in (None, "spec.yaml")
]


def flags(command):
    function = getattr(import_module(f"tunelock.cli.commands.{command}"), command)
    parameters = inspect.signature(function).parameters.values()
    return {f"--{p.name.replace('_', '-')}" for p in parameters if p.kind is p.KEYWORD_ONLY}


def test_every_command_that_is_shown_is_understood():
    commands = [each for page in MANUAL for block in page.blocks for each in block.commands]
    assert len(commands) > 20
    for command in commands:
        app.parse_args(command.arguments, print_error=False, exit_on_error=False)
    for page in MANUAL:
        for name, rest in re.findall(r"`tunelock (\w+)([^`]*)`", page.prose):
            assert name in (*COMMANDS, "COMMAND"), page.name
            used = set(re.findall(r"--[\w-]+", rest.partition(" -- ")[0])) - {"--help"}
            assert not used or used <= flags(name), page.name


@pytest.mark.parametrize("text", SPECS)
def test_every_piece_of_a_spec_is_valid(text):
    spec = Spec.model_validate({"name": "shown", **(parse_yaml(text, "the manual").value or {})})
    for target in spec.targets.values():
        if target.backend in backend_names():
            backend_class(target.backend).Options.model_validate(target.options)


def test_the_guide_shows_the_spec_that_init_distill_writes():
    shown = PAGES[ROOT / "docs/guides/replace-an-api.md"].spec
    written = (ROOT / "examples/distill/spec.yaml").read_text()
    assert parse_yaml(shown, "the guide").value == parse_yaml(written, "the example").value


def test_every_link_leads_somewhere():
    broken = [
        (page.name, file.name, anchor)
        for page in PAGES.values()
        for file, anchor in page.links()
        if not file.exists() or (anchor and not (file in PAGES and anchor in PAGES[file].anchors()))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in PAGES[ROOT / "README.md"].links()}
    assert [page.name for page in PAGES.values() if page.path not in linked] == ["README.md"]
