"""GGUF files of a tiny model that has learnt to say "ok", served by the real llama.cpp."""

import json
from pathlib import Path

import httpx
import psutil
import pytest

import tunelock
from tests.pipeline.evaluating.test_benchmarks import lm_eval, write_tasks  # noqa: F401
from tests.publishing.models import files_in, lock_in
from tests.support.direct import run_directly
from tests.support.families import build_family_model
from tests.support.llama import build_convertible_model, llama_server, with_template
from tests.support.models import CHATML
from tests.support.prefect_api import flow_runs, task_runs
from tests.support.projects import Project
from tests.support.rigs import rig
from tests.support.waiting import is_alive, until
from tunelock.chat.template import with_defaults
from tunelock.cli.dispatch import dispatch
from tunelock.exporting.chat_format import ChatFormat
from tunelock.exporting.llama_cpp import LlamaCpp
from tunelock.exporting.server import serving
from tunelock.pipeline.advance import report_if_finished
from tunelock.pipeline.loading import load_context
from tunelock.runs import events

pytestmark = pytest.mark.chaos

SERVE_AND_WAIT = """
import sys, time
from pathlib import Path
from tunelock.exporting.server import serving

with serving(Path(sys.argv[1]), Path(sys.argv[2]), 256):
    print(flush=True)
    time.sleep(600)
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("gguf")
    project = Project(root).sft(build_convertible_model(root / "base"))
    project.set({"data.system": "Say ok."})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNELOCK_LLAMA_CPP", str(rig("llama")))
        patch.setenv("OMP_NUM_THREADS", "1")
        project.id = run_directly(project.spec).run
        project.export = tunelock.export(project.id, to=root / "out", quantize="f32,q8_0")
        project.small = root / "out" / f"{project.name}-Q8_0.gguf"
        yield project
    project.close()


def test_each_file_is_paired_with_the_trained_model_and_the_smallest_is_named(trained):
    export = trained.export
    assert [(q.name, q.passed, q.warnings) for q in export.quantizations] == [
        ("Q8_0", True, []),
        ("F32", True, []),
    ]
    paired = export.quantizations[0].against_trained
    assert (paired.n, paired.baseline, paired.candidate) == (20, 1, 1)
    assert paired.interval[0] < 0 < paired.interval[1]
    assert export.quantizations[0].evaluation.gate == "passed"
    assert f"Smallest file that passes the gate: {trained.small.name}" in str(export)
    text = (trained.root / "out/Modelfile").read_text()
    assert text.startswith(f"FROM ./{trained.small.name}\n")
    assert 'SYSTEM """Say ok."""' in text


def test_a_server_of_the_users_own_answers_from_the_file(trained, tmp_path):
    (file := tmp_path / "copy.gguf").symlink_to(trained.small)
    turns = [{"role": "system", "content": "Say ok."}, {"role": "user", "content": "Is 7 fine?"}]
    with llama_server(file) as url:
        body = {"messages": turns, "temperature": 0, "max_tokens": 8}
        reply = httpx.post(f"{url}/v1/chat/completions", json=body, trust_env=False, timeout=120)
    assert reply.json()["choices"][0]["message"]["content"] == "ok"


def test_a_wrong_template_fails_with_its_cause_named_whatever_the_score(trained, tmp_path, capsys):
    spaced = CHATML.replace("message.content", "message.content + ' '")
    wrong = with_template(trained.small, tmp_path / "wrong.gguf", spaced)
    assert dispatch(["export", trained.id, "--check", str(wrong), "--json"]) == 3
    printed = json.loads(capsys.readouterr().out)
    (verdict,) = printed["quantizations"]
    assert (printed["code"], verdict["cause"]) == ("export_failed", "template")
    assert "Say ok.<|im_end|>" in verdict["reasons"][0]
    assert "Say ok. <|im_end|>" in verdict["reasons"][0]


def test_a_file_that_is_no_model_is_an_error_with_the_servers_words(trained):
    with pytest.raises(tunelock.TunelockError, match=r"(?s)llama-server stopped.*load"):
        tunelock.export(trained.id, check=trained.spec)
    with pytest.raises(tunelock.InputError, match="Did you mean 'q4_k_m'"):
        tunelock.export(trained.id, quantize="Q4_KM")


def test_the_loss_of_a_32_bit_file_is_the_trained_models(trained):
    odd = [{"question": f"Is {number} fine?", "answer": "Très 好"} for number in range(50, 55)]
    trained.write("odd.jsonl", odd)
    overrides = {
        "evaluate.suites.odd": {"data": "odd.jsonl", "metric": "held_out_loss"},
        "export": {"format": "gguf", "quantize": ["F32", "Q8_0"]},
    }
    report = run_directly(trained.spec, overrides)
    assert report.status == "succeeded", report.error
    rough, exact = (q.against_trained.suites["odd"] for q in report.exports[0].quantizations)
    assert exact.candidate == pytest.approx(report.evaluation.suites["odd"].candidate, rel=2e-3)
    assert rough.candidate == pytest.approx(exact.candidate, rel=0.1)
    assert rough.candidate != exact.candidate


def test_a_benchmark_is_listed_as_unchecked(trained, lm_eval):  # noqa: F811
    write_tasks(trained)
    overrides = {"evaluate.suites.sums.benchmark": "tasks/sums.yaml", "export": "gguf"}
    report = run_directly(trained.spec, overrides)
    assert report.status == "succeeded", report.error
    assert (report.exports[0].unchecked, report.exports[0].passed) == (["sums"], True)


def test_the_flow_exports_and_publishes_only_the_files_that_pass(trained):
    # An untrained file stands in for a quantization that has ruined the model.
    overrides = {
        "export": {"format": "gguf", "quantize": ["Q8_0", "Q4_0"], "to": "./served"},
        "publish": {"to": "./release", "with_exports": True},
    }
    real = LlamaCpp.quantize
    with pytest.MonkeyPatch.context() as patch:
        LlamaCpp.find(None).convert(trained.root / "base", trained.root / "base.gguf")

        def ruin(llama, source, file, kind, **options):
            real(llama, trained.root / "base.gguf", file, kind, **options)

        patch.setattr(LlamaCpp, "quantize", ruin)
        report = trained.run(overrides=overrides)
    assert report.status == "succeeded", report.error
    ruined, good = report.exports[0].quantizations
    assert (ruined.cause, ruined.against_trained.outcome, good.passed) == ("gate", "worse", True)
    shipped = {trained.small.name, "Modelfile"}
    assert files_in(trained.folder / "served").keys() == {*shipped, ".tunelock-export"}
    assert lock_in(trained.folder / "release")["exports"].keys() == {f"gguf/{n}" for n in shipped}
    assert {path.name for path in (trained.folder / "release/gguf").iterdir()} == shipped
    assert "export model" in task_runs(flow_runs(trained)[0], 11)

    failing = {**overrides, "export.quantize": ["Q4_0"]}
    report = run_directly(trained.spec, failing)
    assert (report.exit_code, report.code, report.published) == (3, "export_failed", None)
    assert tunelock.Handle(report.run).status() == "succeeded"
    assert files_in(trained.folder / "served").keys() >= shipped


def test_the_same_export_again_starts_no_program(trained):
    run_directly(trained.spec)
    heard = []
    with events.listening(heard.append):
        again = tunelock.export(trained.id, to=trained.root / "out", quantize="f32,q8_0")
    assert (again, heard) == (trained.export, [])


def test_merge_on_a_finished_run_merges_here_and_publishes_the_merged_model(trained):
    trained.set({"train.merge": True, "publish": "./merged-release"})
    try:
        report = run_directly(trained.spec)
        assert report_if_finished(load_context(trained.spec)).output_dir == report.output_dir
    finally:
        trained.set({"train.merge": False, "publish": None})
    assert (report.run, report.steps["submit"]) == (trained.id, "cached")
    for folder in (Path(report.output_dir), trained.folder / "merged-release"):
        assert (folder / "model.safetensors").is_file()
        assert not (folder / "adapter_config.json").exists()


def test_the_server_ends_with_a_command_that_is_killed(trained):
    server = rig("llama/bin/llama-server")
    command = trained.start_python("-c", SERVE_AND_WAIT, server, trained.small)
    command.stdout.readline()
    started = [child.pid for child in psutil.Process(command.pid).children(recursive=True)]
    command.kill()
    command.communicate()
    assert started
    until(lambda: not any(map(is_alive, started)), "llama-server to end")


def test_qwen3_without_thinking_is_served_as_trained_with_tools_too(tmp_path):
    no_thinking = with_defaults("", {"enable_thinking": False})
    model = build_family_model(
        tmp_path / "model", "qwen3", preamble=no_thinking, build=build_convertible_model
    )
    chat, llama = ChatFormat(model, "Be brief."), LlamaCpp(rig("llama"))
    llama.convert(model, tmp_path / "plain.gguf")
    fixed = with_template(tmp_path / "plain.gguf", tmp_path / "fixed.gguf", chat.gguf_template)
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tool = {"name": "weather", "description": "Café's weather", "parameters": city}
    call = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Köln"}}}
    turns = [
        {"role": "user", "content": "Rain?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Yes"},
    ]
    rows = [{"prompt": turns, "tools": [{"type": "function", "function": tool}]}]
    causes = []
    for file in (tmp_path / "plain.gguf", fixed):
        with serving(llama.tool("llama-server"), file, 256) as server:
            causes.append({cause: why for cause, why in chat.mismatches(server, rows) if cause})
    assert [list(each) for each in causes] == [["template"], []], causes


def test_a_grpo_run_is_scored_by_its_own_rewards(project, monkeypatch):
    monkeypatch.setenv("TUNELOCK_LLAMA_CPP", str(rig("llama")))
    rows = [{"prompt": f"Is {number} fine?", "bonus": number} for number in range(8)]
    project.write("train.jsonl", rows[:4])
    project.write("eval.jsonl", rows[4:])
    project.write("rewards.py", "def given(completions, bonus, **_):\n    return bonus\n")
    args = {"max_steps": 1, "num_generations": 2, "max_completion_length": 4}
    train = {"method": "grpo", "rewards": ["rewards.py:given"], "args": args}
    project.set({"model": str(build_convertible_model(project.root / "base")), "train": train})
    project.set({"data": {"train": "train.jsonl", "eval": "eval.jsonl"}, "export": "gguf"})
    report = run_directly(project.spec)
    assert report.status == "succeeded", report.error
    paired = report.exports[0].quantizations[0].against_trained
    assert (paired.metric, paired.baseline, paired.candidate) == ("reward", 5.5, 5.5)
