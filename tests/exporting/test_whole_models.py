"""The formats merged and sagemaker, the folder that they go to, and their publication."""

import json
import tarfile
from contextlib import nullcontext
from unittest import mock

import pytest

import tunelock
from tests.publishing.models import files_in, lock_in, set_up, trained
from tests.support.direct import run_directly
from tests.support.models import CHATML, build_tiny_model
from tests.support.projects import Project
from tunelock.cli.dispatch import dispatch
from tunelock.exporting.delivery import deliver
from tunelock.exporting.llama_cpp import CONVERTER, QUANTIZER, SERVER
from tunelock.exporting.sagemaker import write_archive
from tunelock.pipeline.advance import report_if_finished
from tunelock.pipeline.loading import load_context
from tunelock.runs.exports import Export
from tunelock.store.trees import describe

MARKER = ".tunelock-export"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A script's runs: `first` has a whole model of two shards, and `second` of one."""
    project = set_up(Project(tmp_path_factory.mktemp("whole")), shards=2)
    project.first = trained(project.spec).run
    project.second = trained(project.spec, {"train.args.shards": 1}).run
    yield project
    project.close()


def test_an_export_replaces_the_last_one_and_leaves_other_files(runs, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    tunelock.export(runs.first, to=tmp_path)
    tunelock.export(runs.first, "sagemaker", tmp_path)
    assert dispatch(["export", runs.second, "--to", str(tmp_path), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["format"], printed["folder"]) == ("merged", str(tmp_path))
    assert [name for name in printed["files"] if "model" in name] == ["model-0-of-1.safetensors"]
    assert files_in(tmp_path).keys() == {*printed["files"], "model.tar.gz", "notes.txt", MARKER}


@pytest.mark.parametrize("name", ["config.json", "other.safetensors", "adapter_config.json"])
def test_a_file_that_was_edited_or_is_of_another_model_stops_an_export(runs, tmp_path, name):
    tunelock.export(runs.first, to=tmp_path)
    (tmp_path / name).write_text("mine")
    before = files_in(tmp_path)
    with pytest.raises(tunelock.InputError, match=name):
        tunelock.export(runs.second, to=tmp_path)
    assert files_in(tmp_path) == before


def test_gguf_files_add_up_within_a_run_and_never_outlive_it(tmp_path):
    def deliver_gguf(run, *names):
        made = {name: tmp_path / name for name in (*names, "Modelfile")}
        for name, file in made.items():
            file.write_text(f"{run} {name} {names}")
        export = Export(run=run, format="gguf", folder=str(tmp_path), files=describe(made).files)
        deliver(export, run.partition("-")[0], tmp_path / "to")
        return sorted(file.name for file in tmp_path.glob("to/*.gguf"))

    deliver_gguf("a-1", "a-Q4.gguf")
    assert deliver_gguf("a-1", "a-Q8.gguf") == ["a-Q4.gguf", "a-Q8.gguf"]
    assert deliver_gguf("a-2", "a-Q8.gguf") == ["a-Q8.gguf"]
    with pytest.raises(tunelock.InputError, match="Modelfile"):
        deliver_gguf("b-1", "b-Q8.gguf")
    assert (tmp_path / "to/a-Q8.gguf").read_text().startswith("a-2")


def test_an_export_is_cached_while_its_files_are_whole(runs):
    made = tunelock.export(runs.first, "sagemaker")
    archive = runs.home / "exports" / runs.first / "sagemaker" / "model.tar.gz"
    before = archive.read_bytes(), archive.stat().st_ino
    assert tunelock.export(runs.first, "sagemaker") == made
    assert archive.stat().st_ino == before[1]
    archive.write_bytes(b"damaged")
    assert tunelock.export(runs.first, "sagemaker") == made
    assert archive.read_bytes() == before[0]


def test_publish_includes_exports_only_when_asked(runs, tmp_path):
    tunelock.export(runs.first, "sagemaker")
    tunelock.publish(runs.first, tmp_path, with_exports=True)
    assert "sagemaker/model.tar.gz" in lock_in(tmp_path)["exports"].keys() & files_in(tmp_path)
    assert "`sagemaker/` holds" in (tmp_path / "README.md").read_text()
    assert "sagemaker/model.tar.gz" in tunelock.publish(runs.first, tmp_path).removed


def test_export_in_the_spec_trains_nothing_again_even_inside_the_source(project):
    first = trained(set_up(project).set({"source": "."}).spec)
    project.set({"export": ["merged", {"format": "sagemaker", "to": "./serve"}]})
    project.set({"publish": {"to": "./release", "with_exports": True}})
    assert tunelock.plan(project.spec).steps["export"].action == "run"
    assert report_if_finished(load_context(project.spec)) is None
    report = trained(project.spec)
    assert (report.run, [each.format for each in report.exports]) == (
        first.run,
        ["merged", "sagemaker"],
    )
    assert (project.folder / "serve/model.tar.gz").is_file()
    assert (project.folder / "release/merged/config.json").is_file()
    assert report_if_finished(load_context(project.spec)).exports == report.exports
    assert tunelock.plan(project.spec).steps["export"].action == "cached"
    assert len(project.jobs()) == 1


@pytest.mark.parametrize(
    ("export", "cause"),
    [
        ({"format": "gguf", "llama_cpp": "absent"}, "convert_hf_to_gguf.py is not in"),
        ({"format": "merged", "to": "."}, "holds the project"),
        ({"format": "merged", "to": "s3://bucket/model"}, "is no folder"),
        ({"format": "merged", "quantize": "Q8_0"}, "is for the format gguf"),
        ({"format": "gguf", "quantize": "../x"}, "no type of llama-quantize"),
        (["gguf", "gguf"], "named twice"),
        ("onnx", "onnx"),
    ],
)
def test_an_export_that_cannot_work_is_refused_before_any_job(project, export, cause):
    set_up(project).set({"export": export})
    try:
        error = run_directly(project.spec).error
    except tunelock.InputError as refused:
        error = str(refused)
    assert cause in error
    assert project.jobs() == []


def test_an_export_hides_none_of_the_source_from_later_jobs(project):
    project.write("models/network.py", "LAYERS = 2\n")
    run = trained(set_up(project).spec).run
    with pytest.raises(tunelock.InputError, match=r"part of the source, and holds network\.py"):
        tunelock.export(run, to=project.folder / "models")
    for folder in ("out/inner", "out", "out"):
        tunelock.export(run, to=project.folder / folder)
    assert trained(project.spec).run == run


@pytest.fixture
def llama(tmp_path_factory, monkeypatch):
    """A llama.cpp whose programs do nothing, with a server that prompts as the training did."""
    folder = tmp_path_factory.mktemp("llama")
    for name in (CONVERTER, QUANTIZER, SERVER):
        (folder / name).write_text("#!/bin/sh\n")
        (folder / name).chmod(0o755)
    chat = mock.Mock(encoder=mock.Mock(stop_ids=[0]), mismatches=lambda *_: [])
    monkeypatch.setattr("tunelock.exporting.chat_format.ChatFormat", lambda *_: chat)
    monkeypatch.setattr("tunelock.pipeline.evaluating.served.serving", lambda *_: nullcontext())
    return folder


def test_a_gate_that_a_server_cannot_answer_is_not_passed(project, llama):
    exporting = {"export": {"format": "gguf", "llama_cpp": str(llama)}}
    refused = run_directly(set_up(project).spec, exporting)
    assert ("could pass evaluate.gate" in refused.error, project.jobs()) == (True, [])

    def checked(overrides):
        run = trained(project.spec, overrides).run
        return tunelock.export(run, check=llama / SERVER, llama_cpp=llama)

    gated, ungated = checked(None), checked({"evaluate.gate": None})
    assert (gated.passed, gated.quantizations[0].cause) == (False, "unchecked")
    assert "inconclusive" in str(gated)
    assert (ungated.passed, ungated.unchecked, len(project.jobs())) == (True, ["main"], 1)


def test_the_archive_has_its_files_at_the_root_and_settings_for_transformers_4(tmp_path):
    rope = {"rope_type": "linear", "factor": 2.0, "rope_theta": 500000.0}
    model = build_tiny_model(tmp_path / "model", rope_parameters=rope)
    saved_by_5 = {"tokenizer_class": "TokenizersBackend", "extra_special_tokens": ["<|im_end|>"]}
    (model / "tokenizer_config.json").write_text(json.dumps(saved_by_5))
    write_archive(model, tmp_path / "model.tar.gz")
    with tarfile.open(tmp_path / "model.tar.gz") as archive:
        files = {entry.name: archive.extractfile(entry).read() for entry in archive}
    assert files.keys() == files_in(model).keys()
    assert files["model.safetensors"] == (model / "model.safetensors").read_bytes()
    config = json.loads(files["config.json"])
    old = config["rope_theta"], config["rope_scaling"]["factor"], config["torch_dtype"]
    assert old == (500000, 2, "float32")
    assert json.loads(files["tokenizer_config.json"]) == {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "additional_special_tokens": ["<|im_end|>"],
        "chat_template": CHATML,
    }
