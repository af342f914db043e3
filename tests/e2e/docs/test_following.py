"""Each page's commands work, in the order in which it shows them."""

import json
import re
from itertools import pairwise

import httpx
import pytest

import tunelock
from tests.e2e.docs.pages import MANUAL, TUTORIAL
from tests.e2e.docs.reader import needs_a_model, targets_of
from tests.endpoints.conftest import smollm2  # noqa: F401 - a fixture
from tests.planning.rigs import TORCH_CHECKS
from tests.support.llama import llama_server
from tunelock.spec.overrides import parse_override


def is_quick(page):
    return not needs_a_model(page) and not targets_of(page)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=() if is_quick(page) else pytest.mark.chaos)
        for page in MANUAL
        if page.commands and page is not TUTORIAL
    ],
    ids=str,
)
def test_its_commands_run(page, reader_of):
    reader = reader_of(page)
    for command in reader.steps():
        reader.run(command)


@pytest.mark.parametrize("page", [p for p in MANUAL if p.spec and not is_quick(p)], ids=str)
def test_its_spec_passes_the_plan(page, reader_of, project):
    reader = reader_of(page, keeps_gates=True, keeps_hardware=True)
    for command in reader.steps():
        if command.arguments[0] in ("plan", "run"):
            break
        reader.run(command)
    changes = [
        parse_override(text) for flag, text in pairwise(command.arguments) if flag == "--set"
    ]
    plan = tunelock.plan(project.spec, overrides=dict(changes), skip_checks=TORCH_CHECKS)
    assert plan.passed, plan.failures


@pytest.mark.chaos
def test_the_tutorial_ends_in_the_answer_that_it_shows(reader_of, project, smollm2):  # noqa: F811
    reader = reader_of(TUTORIAL, model=smollm2, keeps_gates=True)
    for command in reader.steps():
        reader.run(command)

    file = re.search(r"llama-server --model (\S+)", TUTORIAL.text)[1]
    route, body = re.search(r"(?s)curl .*?:8080(\S+).*?-d '(.*?)'", TUTORIAL.text).groups()
    with llama_server(project.folder / file) as url:
        reply = httpx.post(url + route, json=json.loads(body), trust_env=False, timeout=120)
    answer = reply.json()["choices"][0]["message"]["content"]
    assert f'"content":"{answer}"' in TUTORIAL.text
