"""Only a run that has passed its gate is published, and its card names that gate."""

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import tunelock
from tests.publishing.models import LOCK, files_in, lock_in, set_up, trained
from tests.support.direct import run_directly
from tunelock.errors import InputError, TunelockError

GATE = "evaluate.gate"


def test_the_gate_decides(project, tmp_path):
    spec, out = set_up(project).set({f"{GATE}.min_score": 0.9}).spec, tmp_path / "out"

    def refusal():
        with pytest.raises(TunelockError) as caught:
            tunelock.publish(project.name, out)
        assert not out.exists()
        return caught.value.exit_code, str(caught.value)

    run = run_directly(spec, until="download").run
    code, message = refusal()
    assert (code, "has no verdict under its current gate" in message) == (2, True)

    assert run_directly(spec, {"publish": str(out)}).status == "gate_failed"
    answer = project.call("publish", run, "--to", out, "--json", code=3)
    assert "below min_score 0.9" in answer.json["error"]
    assert (answer.json["code"], "--set" in answer.json["hint"]) == ("gate_failed", True)

    # A verdict under a loose gate does not stand for a strict one that was asked for since.
    trained(spec, {f"{GATE}.min_score": 0.25})
    run_directly(spec, until="download")
    assert refusal()[0] == 2

    trained(run, {f"{GATE}.min_score": 0.25})
    assert tunelock.publish(run, out).gate == "passed"
    assert "`min_score: 0.25`" in (out / "README.md").read_text()
    assert lock_in(out)["spec"]["evaluate"]["gate"] == {"min_score": 0.25}

    trained(spec, {GATE: None})
    assert tunelock.publish(run, out).sent == ["README.md", LOCK]
    assert "No gate was applied" in (out / "README.md").read_text()


def test_a_failed_run_is_refused(project, tmp_path):
    run_directly(project.script("raise ImportError('no such thing')").spec)
    with pytest.raises(InputError, match="its status is 'failed'"):
        tunelock.publish(project.name, tmp_path / "out")


def test_the_spec_publishes_inside_its_project_and_trains_once(project):
    set_up(project).set({"publish": "./model"})
    first = project.run()
    out = project.folder / "model"
    assert (first.status, first.published) == ("succeeded", str(out))
    (out / LOCK).unlink()
    (out / "README.md").unlink()
    assert trained(project.spec).run == first.run == lock_in(out)["run"]
    assert not tunelock.publish(project.name).changed
    assert len(project.jobs()) == 1


def test_a_bad_publish_is_found_before_training(project, hub, monkeypatch):
    spec = set_up(project).set({"publish": "hf://acme/model"}).spec
    assert "there is no Hugging Face token" in run_directly(spec).error
    monkeypatch.setenv("HF_TOKEN", hub.token)
    hub.commit("acme/model", {})
    report = run_directly(spec)
    assert (report.exit_code, "acme/model is public" in report.error) == (2, True)
    assert project.jobs() == []


def test_the_card_keeps_text_as_text_and_gives_nothing_away(project, tmp_path, monkeypatch):
    base = tmp_path / "bases" / "small"
    base.mkdir(parents=True)
    (base / "config.json").write_text("{}")
    markup = "`<img src=x> | [a](b) **c** \n# d \u202e"
    key = "0123456789abcdefghij"
    flags = {"note": markup, "cache": "/home/ada/cache", "session": key}
    flags["role"] = "arn:aws:iam::123456789012:role/a s3://ada-123456789012/b"
    set_up(project, adapter="yes", **flags)
    project.set({"model": str(base), "data": str(project.folder / "train.jsonl")})
    run = trained(project.set({"data.system": markup}).spec).run
    # The value passed as a plain setting, and only the publisher's shell shows it to be a secret.
    with monkeypatch.context() as shell:
        shell.setenv("WANDB_API_KEY", key)
        tunelock.publish(run, out := tmp_path / "out")

    files = files_in(out)
    everything, card = b"".join(files.values()).decode(), files["README.md"].decode()
    assert not [text for text in (str(tmp_path), str(project.home), key) if text in everything]
    assert "private?" not in everything
    assert not [text for text in ("/home/ada", "123456789012", "\u202e") if text in card]
    assert '"base_model_name_or_path": "./small"' in files["adapter_config.json"].decode()
    assert "needs its base model, which is not on the Hub" in card
    assert ModelCard(card).data.to_dict() == {"library_name": "peft", "tags": ["tunelock"]}
    page = MarkdownIt().enable("table").render(ModelCard(card).text)
    assert page.count("`&lt;img src=x&gt; | [a](b) **c** \\n# d \\u202e") == 2

    # The masked key is a setting of the run, so whoever reproduces it must give it.
    monkeypatch.chdir(project.folder)
    given = {"model": str(base)}
    assert "give it with --set" in run_directly(out, given).error
    given["train.args.session"] = key
    assert run_directly(out, {**given, "targets": project.values["targets"]}).run == run


def test_a_secret_in_the_settings_of_an_old_run_is_not_published(project, tmp_path, monkeypatch):
    key = "0123456789abcdefghij"
    spec = set_up(project, **{"wandb-api-key": key}).spec
    with pytest.raises(InputError, match="looks like a secret"):
        run_directly(spec)
    with monkeypatch.context() as earlier_version:
        # 0.1.0 took such a spec.
        earlier_version.setattr("tunelock.pipeline.loading.check_spec", lambda *_, **__: [])
        run = trained(spec).run
    tunelock.publish(run, out := tmp_path / "out")

    assert key.encode() not in b"".join(files_in(out).values())
    assert lock_in(out)["spec"]["train"]["args"]["wandb-api-key"] == "***"
    monkeypatch.chdir(project.folder)
    assert "list it under 'secrets'" in run_directly(out).error
