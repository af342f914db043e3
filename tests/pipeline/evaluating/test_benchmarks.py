"""Suites with `benchmark`, on local tasks, against the real lm-eval."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.recipes.launches import Launch
from tests.support.direct import evaluate_directly, run_directly, stage_directly
from tests.support.rigs import rig
from tunelock.errors import InputError, MissingExtraError
from tunelock.job.description import Job
from tunelock.pipeline.evaluating.staged import staged_suites
from tunelock.pipeline.job_packages import with_recipe_libraries
from tunelock.pipeline.loading import load_context
from tunelock.runs.catalog import find_run
from tunelock.runs.scratch import staging_file_lock
from tunelock.runs.verdicts import read_scores
from tunelock.source.task_files import task_files

SUMS = """\
task: sums
include: rows.yaml
output_type: generate_until
doc_to_text: "Question: {{question}}\\nAnswer:"
doc_to_target: !function helpers.target
num_fewshot: 1
generation_kwargs: {until: ["Question:"], do_sample: false, max_gen_toks: 8}
filter_list:
  - name: strict
    filter: [{function: regex, regex_pattern: "=(\\\\d+)"}, {function: take_first}]
  - name: flexible
    filter: [{function: regex, regex_pattern: "(\\\\d+)"}, {function: take_first}]
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true}
"""
CHOICES = """\
task: choices
include: rows.yaml
output_type: multiple_choice
doc_to_text: question
doc_to_choice: choices
doc_to_target: label
"""
ROWS = "dataset_path: json\ndataset_kwargs: {data_files: {test: sums/*.jsonl}}\ntest_split: test\n"
LM_EVAL_ALONE = """
import json, sys, lm_eval, lm_eval.tasks

manager = lm_eval.tasks.TaskManager(include_path="tasks", include_defaults=False)
results = lm_eval.simple_evaluate(
    "hf", {"pretrained": sys.argv[1]}, ["sums", "choices"],
    device="cpu", apply_chat_template=True, task_manager=manager,
)
with open(sys.argv[2], "w") as file:
    json.dump(results["samples"], file, default=float)
"""


def write_tasks(project):
    rows = [
        {"question": f"How many {thing}?", "answer": f"Count.\n= {7 + number % 2}"}
        | {"choices": ["a dozen or so", "7", "8"], "label": 1 + number % 2}
        for number, thing in enumerate(["cats", "red hens", "owls", "old goats", "bees", "eels"])
    ]
    project.write("sums/test.jsonl", rows)
    project.write("tasks/helpers.py", "def target(row):\n    return row['answer'].split()[-1]\n")
    for name, text in {"sums": SUMS, "choices": CHOICES, "rows": ROWS}.items():
        project.write(f"tasks/{name}.yaml", text)


@pytest.fixture
def lm_eval(monkeypatch, tmp_path):
    """Put lm-eval on the path of new processes. This one sees only its version."""
    (packages,) = rig("lm-eval/ready").parent.glob("lib/*/site-packages")
    (about,) = packages.glob("lm_eval-*.dist-info")
    (tmp_path / "about").mkdir()
    (tmp_path / "about" / about.name).symlink_to(about)
    monkeypatch.syspath_prepend(tmp_path / "about")
    monkeypatch.setenv("PYTHONPATH", str(packages), prepend=os.pathsep)
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "datasets"))
    monkeypatch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "0")


@pytest.fixture
def stage(project, tiny_model, lm_eval):
    def stage(**suite):
        project.set({"evaluate.suites.b": suite})
        return staged_suites(stage_directly(load_context(project.spec)).evaluation)["b"]

    write_tasks(project.sft(tiny_model))
    with staging_file_lock():
        yield stage


def test_a_task_brings_the_files_that_it_names_and_no_others(project):
    write_tasks(project)
    files = ["sums/test.jsonl", "tasks/helpers.py", "tasks/rows.yaml", "tasks/sums.yaml"]
    assert sorted(task_files("./tasks/sums.yaml", project.folder)) == files
    project.write("tasks/rows.yaml", ROWS.replace("sums/", "/data/"))
    with pytest.raises(InputError, match="job would not have"):
        task_files("tasks/sums.yaml", project.folder)
    project.write("tasks/rows.yaml", "a: [")
    with pytest.raises(InputError, match=r"tasks/rows\.yaml is not YAML"):
        task_files("tasks/sums.yaml", project.folder)


@pytest.mark.parametrize(
    ("suite", "words"),
    [
        ({"benchmark": "ifeval", "stop": ["x"]}, "no effect on a benchmark"),
        ({"benchmark": "ifeval", "baseline": {"shots": 2}}, "Name only its model"),
        ({"benchmark": "ifeval", "metric": "own.py:f"}, "benchmark's own"),
        ({"benchmark": "ifeval", "baseline": "endpoint:big"}, "cannot be an endpoint"),
        ({"limit": 5}, "is for 'evaluate.suites.b.benchmark'"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(project, tiny_model, suite, words):
    with pytest.raises(InputError, match=words):
        load_context(project.sft(tiny_model).set({"evaluate.suites.b": suite}).spec)


def test_without_lm_eval_nothing_is_trained(project, tiny_model):
    project.sft(tiny_model).set({"evaluate.suites.b": {"benchmark": "ifeval"}})
    with pytest.raises(MissingExtraError, match="'benchmarks' extra"), staging_file_lock():
        stage_directly(load_context(project.spec))


def test_a_job_in_an_image_gets_the_lm_eval_that_tried_its_task(project, tiny_model):
    backend = load_context(project.sft(tiny_model).spec).backend
    job = Job("run", "work", {"kind": "recipe"}, {}, image="acme/image")
    job = replace(job, config={"sets": [{"benchmark": {"version": "0.4.13"}}]})
    assert with_recipe_libraries(job, backend).requirements["text"] == "lm-eval[ifeval]==0.4.13\n"


def test_a_task_is_tried_before_the_training_and_its_trained_rows_are_left_out(project, stage):
    question = "If a hen lays two eggs on each day of the week, how many does it lay in June?"
    seen = {"question": question, "answer": "60", "choices": ["60"], "label": 0}
    project.write("sums/more.jsonl", [seen])
    project.write("train.jsonl", [{"question": question, "answer": "ok"}])
    staged = stage(benchmark="tasks/sums.yaml", metric="exact_match", limit=4)
    assert (staged.metric, staged.overlapping) == ("exact_match,strict", [0])


@pytest.mark.chaos
@pytest.mark.parametrize(
    ("suite", "change", "words"),
    [
        ({"benchmark": "ifevel"}, {}, "no task 'ifevel'.*'ifeval'"),
        ({"metric": "acc"}, {}, "exact_match,strict; exact_match,flexible"),
        ({}, {"{{question}}": "{{query}}"}, "cannot run tasks/sums.yaml.*query"),
        ({}, {"aggregation: mean": "aggregation: median"}, "no metric .* is a mean"),
    ],
)
def test_a_task_that_would_fail_is_refused_before_the_training(
    project, stage, suite, change, words
):
    for old, new in change.items():
        project.write("tasks/sums.yaml", SUMS.replace(old, new))
    with pytest.raises(InputError, match=words):
        stage(**{"benchmark": "tasks/sums.yaml", **suite})


def own_samples(project, model):
    """Return what lm-eval logs when it loads the model itself."""
    file = project.root / "samples.json"
    command = [sys.executable, "-c", LM_EVAL_ALONE, model, file]
    env = {**os.environ, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, cwd=project.folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(file.read_text())


@pytest.mark.chaos
def test_each_row_has_lm_eval_s_own_score_and_the_base_is_scored_once(project, tiny_model, lm_eval):
    write_tasks(project)
    project.sft(tiny_model).write(
        "train.jsonl",
        [{"question": f"Question: {n * 'x'}?\nAnswer:", "answer": "=7"} for n in range(0, 160, 10)],
    )
    suites = {
        "sums": {"benchmark": "tasks/sums.yaml", "shots": 1, "gate": {"min_score": 0.9}},
        "choices": {"benchmark": "tasks/choices.yaml", "metric": "acc_norm"},
    }
    del project.values["evaluate"]
    project.set({"data.eval": None, "evaluate.suites": suites, "train.merge": True})
    report = run_directly(project.spec)
    sums, choices = report.evaluation.all_suites
    assert (sums.metric, choices.metric) == ("sums/exact_match,strict", "choices/acc_norm")
    assert (sums.baseline, sums.gate, report.exit_code) == (0, "failed", 3)
    assert 0 < sums.candidate < 1

    own = own_samples(project, report.output_dir)
    store = load_context(project.spec).store
    strict = [sample for sample in own["sums"] if sample["filter"] == "strict"]
    assert [(row.candidate.text, row.candidate.score) for row in read_scores(store, sums)] == [
        (sample["resps"][0][0], sample["exact_match"]) for sample in strict
    ]
    scored = list(read_scores(store, choices))
    assert [row.candidate.score for row in scored] == [s["acc_norm"] for s in own["choices"]]
    assert (scored[1].prompt[0]["content"], scored[1].reference) == ("How many red hens?", "8")

    # One of several copies of a model gets only some rows, and must draw the same examples.
    share = Launch(
        project.root / "share",
        "generate",
        [{"task": "sums", **{k: each[k] for k in ("doc_id", "doc_hash")}} for each in strict[1::2]],
        None,
        sets=[{"name": "a", "model": str(tiny_model), "files": str(project.folder)}],
        benchmark={"task": "tasks/sums.yaml"},
    )
    assert (ended := share.run()).returncode == 0, ended.stderr
    texts = [
        json.loads(line)["text"] for line in (share.output / "a.jsonl").read_bytes().splitlines()
    ]
    assert texts == [row.baseline.text for row in read_scores(store, sums)][1::2]

    # Another metric costs no job, and another run's job leaves the base out.
    jobs = project.jobs()
    del project.values["evaluate"]["suites"]["sums"]
    project.set({"evaluate.suites.choices.metric": "acc"})
    again = evaluate_directly(load_context(project.spec), f"run:{report.run}").evaluation
    assert (again.metric, project.jobs()) == ("choices/acc", jobs)
    other = run_directly(project.set({"train.seed": 1, "train.args.max_steps": 1}).spec)
    (follow_up,) = find_run(other.run).evaluations()
    assert [*follow_up.names().values()] == ["candidate"]
    assert other.evaluation.baseline == again.baseline
