"""examples/stages on the real SmolLM2: two files, SFT, DPO, and a GGUF file that is served."""

import json
import shutil
from pathlib import Path

import httpx
import pytest

from tests.endpoints.conftest import smollm2  # noqa: F401 - a fixture
from tests.support.llama import llama_server, with_template
from tests.support.rigs import rig
from tunelock.runs.catalog import find_run

EXAMPLE = Path(__file__).parents[3] / "examples" / "stages"
WITHOUT_ROLES = "{% for message in messages %}{{ message.content }}\n{% endfor %}"


@pytest.mark.chaos
def test_two_files_become_a_gguf_file_that_llama_server_answers_from(
    project,
    smollm2,  # noqa: F811
    monkeypatch,
):
    monkeypatch.setenv("TUNELOCK_LLAMA_CPP", str(rig("llama")))
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True)
    report = project.run(overrides={**project.values, "model": smollm2})
    assert [stage.status for stage in report.stages] == ["succeeded"] * 2, report.error
    rows = find_run(report.stages[0].run).staged().rows
    lines = (project.store / rows.tree / "files" / "train.jsonl").read_text().splitlines()
    short = sum("-" in json.loads(line)["messages"][0]["content"] for line in lines)
    assert (len(lines) - short, any("/" in line for line in lines)) == (3 * short, False)
    assert report.evaluation.baseline < 0.1 < 0.3 < report.evaluation.candidate
    assert (report.exit_code, report.exports[0].passed) == (0, True)

    file = project.folder / "gguf" / report.exports[0].smallest
    turns = [{"role": "user", "content": "ISO date: March 14, 1988"}]
    with llama_server(file) as url:
        body = {"messages": turns, "temperature": 0, "max_tokens": 14}
        reply = httpx.post(f"{url}/v1/chat/completions", json=body, trust_env=False, timeout=120)
    assert reply.json()["choices"][0]["message"]["content"] == "1988-03-14"

    wrong = with_template(file, project.root / "wrong.gguf", WITHOUT_ROLES)
    checked = project.cli("export", report.run, "--check", wrong, "--json", code=3).json
    assert checked["quantizations"][0]["cause"] == "template"
