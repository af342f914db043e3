"""Each signature matches its example, is cheap to search for, and travels with the job."""

import json
import re
import subprocess
from configparser import ConfigParser
from pathlib import Path
from re import _parser

import pytest

from tests.support.rigs import rig
from tunelock.job.diagnosis import (
    diagnose,
    lines,
    matches,
    parsed_log,
    root_cause,
    signatures,
    tracebacks,
)
from tunelock.job.diagnosis.signatures import RETRY_BY_CAUSE, SIGNATURES, Scope
from tunelock.job.host import node
from tunelock.job.runtime import write_runtime
from tunelock.store.ssh.link import needed_by

KEYS = {"match", "advice", "example", "retry", "role", "scope", "exit_codes"}


@pytest.mark.parametrize("name", SIGNATURES)
def test_each_example_gives_its_cause_and_advice(name):
    signature = SIGNATURES[name]
    example = signature.example

    found = diagnose("", None, example) if signature.scope is Scope.REASON else diagnose(example, 1)

    assert (found.cause, found.advice) == (name.partition(":")[0], signature.advice)
    assert found.evidence[-1] == example.splitlines()[-1]


def test_the_file_has_no_misspelt_key_and_no_pattern_that_cannot_match():
    parser = ConfigParser(interpolation=None)
    parser.read(Path(signatures.__file__).with_suffix(".ini"), encoding="utf-8")
    sections = [parser[name] for name in parser.sections()]
    literals = [re.sub(r"\\.", "", section.get("match", "")) for section in sections]

    assert {key for section in sections for key in section} == KEYS
    assert [text for text in literals if re.search("[A-Z'\"`]", text)] == []


def test_no_signature_assumes_that_the_run_has_data():
    about_data = re.compile(r"tunelock data|'data:'|\bdata\.\w")

    assert [name for name, found in SIGNATURES.items() if about_data.search(found.advice)] == []


def test_the_docs_list_every_cause():
    page = (Path(__file__).parents[3] / "docs/topics/recovery.md").read_text(encoding="utf-8")
    table = page.partition("## Causes")[2].partition("\n## ")[0]

    assert set(re.findall(r"(?m)^\| `(\w+)` \|", table)) == {*RETRY_BY_CAUSE, "budget"}


def open_repeats(items):
    """Return the most repeats without a limit that one try can pass. Nested ones count as many."""
    count = 0
    for operation, argument in items:
        if operation is _parser.BRANCH:
            count += max(map(open_repeats, argument[1]))
        elif operation in (_parser.SUBPATTERN, _parser.ASSERT, _parser.ASSERT_NOT):
            count += open_repeats(argument[-1])
        elif operation in (_parser.MAX_REPEAT, _parser.MIN_REPEAT):
            _, most, body = argument
            count += open_repeats(body) * most + (most is _parser.MAXREPEAT)
    return count


@pytest.mark.parametrize(("pattern", "count"), [("a.*b|c+", 1), ("a.*b.*c", 2), ("(a+){1,9}", 9)])
def test_open_repeats_are_counted(pattern, count):
    assert open_repeats(_parser.parse(pattern)) == count


def test_no_pattern_is_slow_on_a_long_line():
    """Each further open repeat multiplies the worst case by the length of the line."""
    modules = (lines, matches, parsed_log, root_cause, tracebacks)
    values = [value for module in modules for value in vars(module).values()]
    values += [signature.pattern for signature in SIGNATURES.values()]
    patterns = [value.pattern for value in values if isinstance(value, re.Pattern)]

    assert len(patterns) > len(SIGNATURES)
    assert [pattern for pattern in patterns if open_repeats(_parser.parse(pattern)) > 1] == []


def test_a_bare_python_3_8_loads_the_signatures_from_the_runtime_zip(tmp_path):
    write_runtime(tmp_path / "runtime.zip")
    code = (
        "import json, sys; from tunelock.job.diagnosis import diagnose\n"
        "print(json.dumps([diagnose(log, 1).cause for log in json.load(sys.stdin)]))"
    )
    in_logs = [found for found in SIGNATURES.values() if found.scope is not Scope.REASON]

    causes = subprocess.check_output(
        [rig("python3.8/bin/python3.8"), "-S", "-c", code],
        input=json.dumps([found.example for found in in_logs]).encode(),
        env={"PYTHONPATH": tmp_path / "runtime.zip"},
        cwd=tmp_path,
    )

    assert json.loads(causes) == [found.cause for found in in_logs]


def test_an_ssh_node_needs_the_signatures_only_in_the_runtime_zip():
    """Calls to a node carry the text of modules, and no data file."""
    assert "tunelock.job.diagnosis" not in needed_by(node.__name__)
