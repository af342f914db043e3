"""`predict` and `ask`, on a tiny model that has learnt to say "ok"."""

import csv
import io
import json
import sys

import pytest

import tunelock
from tests.publishing import models as publishing
from tests.support.direct import run_directly
from tests.support.projects import Project
from tests.support.sshd import HOST, sshd  # noqa: F401
from tests.support.waiting import until
from tunelock.cli.dispatch import dispatch
from tunelock.data.prompts import read_prompts
from tunelock.data.sources import locate
from tunelock.pipeline import asking, predicting
from tunelock.pipeline.prompting import PromptedModel, find_prompted_model
from tunelock.spec.data import Data


def prompts_in(folder, name, content, **settings):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    data = Data.model_validate({"train": name, **settings})
    return read_prompts(locate(data.train, folder, None), data, print)


def test_prompts_are_made_as_in_training_without_the_answer_column(tmp_path):
    settings = {"template": "Sort: {ticket}", "columns": {"answer": "team"}, "system": "Be brief."}
    content = "id;ticket\r\n007;Café shut\r\n;\r\n".encode("utf-8-sig")
    ((row, asked),) = prompts_in(tmp_path, "new.csv", content, **settings)
    assert row == {"id": "007", "ticket": "Café shut"}
    assert [turn["content"] for turn in asked["prompt"]] == ["Be brief.", "Sort: Café shut"]


def test_a_kto_runs_prompts_need_no_feedback(tmp_path):
    columns = {"prompt": "asked", "completion": "said", "feedback": "liked"}
    ((_, asked),) = prompts_in(tmp_path, "new.csv", "id,asked\n1,Hi\n", columns=columns)
    assert asked == {"prompt": [{"role": "user", "content": "Hi"}]}


def test_a_conversation_is_asked_without_its_last_answer(tmp_path):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    ((row, asked),) = prompts_in(tmp_path, "chat.jsonl", json.dumps({"messages": turns}))
    assert (row, asked) == ({"messages": turns}, {"prompt": turns[:1]})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"question": "Hi"}\n{"question": "", "id": 2}', "line 2: 'question' is empty"),
        ('{"from": "a", "blurb": "b"}', "--column"),
        ("", "no rows|empty"),
    ],
)
def test_an_unusable_row_is_named(tmp_path, content, cause):
    with pytest.raises(tunelock.InputError, match=cause):
        prompts_in(tmp_path, "rows.jsonl", content)


@pytest.mark.parametrize(
    ("out", "cause"), [("rows.csv", "is the input"), ("a.xlsx", "must end"), ("rows.csv/a.csv", "")]
)
def test_an_unusable_output_is_refused_before_the_model_is_looked_for(tmp_path, out, cause):
    (tmp_path / "rows.csv").write_text("question\nHi\n")
    with pytest.raises(tunelock.InputError, match=f"--out: .*{cause}"):
        tunelock.predict("absent", tmp_path / "rows.csv", out=tmp_path / out)


@pytest.fixture
def echo(monkeypatch):
    """A model that repeats its prompt. Returns the spec that trained it."""

    class Echo(PromptedModel):
        def answer(self, prompts, options):
            texts = [each["prompt"][-1]["content"] for each in prompts]
            return [[{"text": t, "capped": t == "-5", "malformed_call": False} for t in texts]]

    model = Echo(None, type("Run", (), {"id": "echo"}), None, {}, None, {})
    monkeypatch.setattr(predicting, "find_prompted_model", lambda *_: model)
    return model.spec


def test_the_rows_of_a_model_that_had_a_map_need_one_too(tmp_path, monkeypatch, echo, capsys):
    echo["data"] = {"train": {"sources": [{"path": ["a.csv"], "map": "clean.py:row"}]}}
    monkeypatch.chdir(tmp_path)
    code = "def row(r):\n    return None if r['id'] == '1' else {'prompt': r['question'].upper()}"
    (tmp_path / "clean.py").write_text(code)
    (tmp_path / "rows.csv").write_text("id,question\n1,spam\n2,hi\n")
    command = ["predict", "echo", "rows.csv", "--out", "out.json"]
    assert (dispatch(command), "Add --map clean.py:row" in capsys.readouterr().err) == (2, True)
    assert dispatch([*command, "--map", "clean.py:row"]) == 0
    assert "Left out 1 row" in capsys.readouterr().err
    written = tmp_path / "out.json"
    assert json.loads(written.read_text()) == [{"id": "2", "question": "hi", "answer": "HI"}]
    assert dispatch([*command, "--map", ""]) == 0
    assert [row["answer"] for row in json.loads(written.read_text())] == ["spam", "hi"]


def test_a_csv_file_keeps_every_cell_and_holds_no_formula(tmp_path, echo):
    (tmp_path / "rows.csv").write_text("id,question,answer\n007,=1+1,2\n8,-5,\n")
    written = tunelock.predict("echo", tmp_path / "rows.csv", out=tmp_path / "out.csv")
    assert (written.rows, written.capped) == (2, 1)
    assert list(csv.reader(io.StringIO((tmp_path / "out.csv").read_text("utf-8-sig")))) == [
        ["id", "question", "original_answer", "answer", "capped"],
        ["007", "'=1+1", "2", "'=1+1", "false"],
        ["8", "-5", "", "-5", "true"],
    ]


def test_ask_reads_standard_input_and_takes_no_flag_for_a_prompt(monkeypatch, capsys):
    asked = []
    monkeypatch.setattr(asking, "ask", lambda run, prompts, **_: asked.append(prompts) or [])
    monkeypatch.setattr(sys, "stdin", io.StringIO("From a pipe\n"))
    assert dispatch(["ask", "run", "-", "- a list", "--json"]) == 0
    assert asked == [["From a pipe", "- a list"]]
    assert dispatch(["ask", "run", "Hi", "--sytem", "Be brief."]) == 2
    assert "--sytem" in capsys.readouterr().err


def test_a_folder_is_found_again_by_its_bare_name(project, monkeypatch):
    run = publishing.trained(publishing.set_up(project).spec).run
    monkeypatch.chdir(project.root)
    tunelock.publish(run, "release")
    first, second = (find_prompted_model("release", "local") for _ in range(2))
    assert first.run.id == second.run.id != run
    assert first.model == second.model
    (project.root / project.name).mkdir(exist_ok=True)
    with pytest.raises(tunelock.InputError, match=f"{run} has tuned no 'model'"):
        find_prompted_model(project.name, "local")


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_model):
    project = Project(tmp_path_factory.mktemp("predict")).sft(tiny_model)
    project.set({"data.system": "Say ok.", "data.template": "Q: {question}"})
    project.id = run_directly(project.spec).run
    yield project
    project.close()


@pytest.mark.chaos
def test_a_killed_predict_is_finished_by_the_same_command_with_no_second_job(trained):
    trained.write("new.csv", "id,question\n" + "".join(f"{n},Is {n} fine?\n" for n in range(40)))
    arguments = "predict", trained.name, "new.csv", "--out", "answers.jsonl", "--json"
    before, first = len(trained.jobs()), trained.start(*arguments)
    until(lambda: len(trained.jobs()) > before, "the job to start")
    first.kill()
    first.communicate()
    assert trained.cli(*arguments).json["rows"] == 40
    assert len(trained.jobs()) == before + 1
    rows = map(json.loads, (trained.folder / "answers.jsonl").read_text().splitlines())
    assert list(rows) == [
        {"id": str(n), "question": f"Is {n} fine?", "answer": "ok"} for n in range(40)
    ]


@pytest.mark.chaos
def test_a_published_folder_is_asked_in_a_home_that_never_saw_its_run(trained, monkeypatch):
    tunelock.publish(trained.id, trained.root / "release", with_inputs=True)
    monkeypatch.setenv("TUNELOCK_HOME", str(trained.root / "elsewhere"))
    monkeypatch.chdir(trained.root)
    (exchange,) = tunelock.ask("release", "Q: Is 7 fine?", max_new_tokens=4)
    assert exchange.tuned.text == "ok" != exchange.base.text

    rows = trained.write("one.jsonl", [{"question": "Is 7 fine?"}])
    written = tunelock.predict("./release", rows, out="one.json")
    assert json.loads((trained.root / "one.json").read_text())[0]["answer"] == "ok"
    assert tunelock.Handle(written.run).status() == "succeeded"
    # The lock's template and system prompt made the prompt that `ask` was given.
    asked = {
        file.read_text() for file in trained.root.glob("elsewhere/store/trees/*/files/*.jsonl")
    }
    assert sum("Say ok." in text and "Q: Is 7 fine?" in text for text in asked) == 1


@pytest.mark.chaos
def test_a_model_with_no_run_answers_on_a_target_of_the_users(project, tiny_model, sshd):  # noqa: F811
    project.environment["TUNELOCK_HOME"] = str(project.root / "home")
    targets = {"targets": {"box": {"backend": "ssh", "host": HOST}}}
    project.write("../home/config.yaml", json.dumps(targets))
    project.write("new.csv", "id,blurb\n1,Hi\n2,Bye\n")
    flags = "--column", "blurb", "--max-new-tokens", 2, "--target", "box", "--out", "out.json"
    project.cli("predict", tiny_model, "new.csv", *flags)
    rows = json.loads((project.folder / "out.json").read_text())
    assert [(row["blurb"], "answer" in row) for row in rows] == [("Hi", True), ("Bye", True)]
    assert len(sshd.jobs()) == 1
