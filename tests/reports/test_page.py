"""The HTML report. `SCREENSHOTS=folder` keeps pictures of it."""

import os
import re
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.support.browser import QUIET
from tests.support.direct import run_directly
from tests.support.needs import needs
from tests.support.projects import Project
from tunelock.evaluation.aggregation import combine_verdicts, compute_verdict
from tunelock.evaluation.gate import apply_gate
from tunelock.evaluation.scores import Answer, Scored
from tunelock.reports.html.file import write_page
from tunelock.runs.run import Run
from tunelock.runs.verdicts import keep_scores
from tunelock.spec.evaluate import Gate
from tunelock.store import open_store
from tunelock.store.records import write_record
from tunelock.store.trees import remove_tree

MARKUP = '</pre><script>document.title="ran"</script><img src="http://127.0.0.1:9/x">{{ 7 * 7 }}'
AWKWARD = f"{MARKUP} \u202edesrever \x1b[31m \ud800 {'w' * 5000}"


def text_of(file):
    body = Path(file).read_text().partition("<body>")[2]
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", body)).split())


@pytest.fixture(scope="module")
def restarted(tmp_path_factory):
    """A script's run that crashed once."""
    project = Project(tmp_path_factory.mktemp("page")).stepper("crash@5")
    project.write("train.jsonl", [{"prompt": f"{n}?", "completion": MARKUP} for n in range(30)])
    project.set({"data": "train.jsonl", "train.args.note": MARKUP, "evaluate.metric": "score"})
    project.report = run_directly(project.spec)
    yield project
    project.close()


@pytest.fixture
def run(restarted, tmp_path):
    return Run(
        open_store(str(shutil.copytree(restarted.store, tmp_path / "s"))), restarted.report.run
    )


def give_verdict(run):
    """Put real verdicts on made-up answers in its report: 30 rows won, 2 lost, 1 overlapping."""

    def row(number, before, after, **more):
        prompt = [{"role": "user", "content": f"Question {number}"}]
        return Scored(prompt, "right", after, before, **more)

    right, wrong = Answer(1, "right"), Answer(0, "wrong")
    rows = [row(number, wrong, right) for number in range(30)]
    rows += [row(30, right, Answer(0, AWKWARD, capped=True))]
    rows += [row(31, right, Answer(0, "", unparsed=True)), row(32, right, wrong, overlaps=True)]
    losses = [row(40 + n, Answer(2.0), Answer(2.0 + (n - 4) / 10)) for n in range(10)]
    gates = {"main": {"min_gain": 0.2}, "general": {"max_drop": 0.1}}
    verdicts = [
        apply_gate(
            compute_verdict(metric, scored, metric == "loss"), Gate(**gates[name])
        ).model_copy(
            update={"suite": name, "scores": keep_scores(run.store, scored), "against": "the base"}
        )
        for name, metric, scored in (("main", "exact_match", rows), ("general", "loss", losses))
    ]
    asked = {"gate": gates["main"], "suites": {"general": {"gate": gates["general"]}}}
    report, request = run.report(), run.invocation().to_json()
    report |= {
        "status": "gate_failed",
        "evaluation": combine_verdicts(verdicts).model_dump(mode="json"),
    }
    report["judged_by"]["evaluate"] = request["spec"]["evaluate"] = asked
    write_record(run.store, run.paths.report, report)
    write_record(run.store, run.paths.request, request)
    return verdicts


def test_a_scripts_run_has_its_score_curve_and_pins(restarted, run, tmp_path):
    file = restarted.call("report", run.id, "--out", tmp_path / "a/r.html", "--json").json["file"]
    assert Path(file).read_bytes() == Path(restarted.report.report_file).read_bytes()
    text, inputs = text_of(file), run.record["inputs"]
    expected = ["This model 0.75", "no baseline", "Restarted: step 5", "Rows prepared 30", MARKUP]
    expected += [inputs["source"], inputs["data"]["train"], "model.txt"]
    assert [words for words in expected if words not in text] == []


def test_examples_are_bounded_and_follow_the_metrics_direction(run):
    verdicts = give_verdict(run)
    text = text_of(write_page(run))
    expected = ["gate inconclusive", "main: Got better 6 of 30 rows", "main: Got worse 2 rows"]
    expected += ["general: Got worse 5 rows Row 10 ", "general: Got better 4 rows Row 1 "]
    expected += ["Right 30 2 Wrong 1 30 Unparsed 1 0 Cut at the limit 0 0 In all 32 32"]
    expected += ["1 of this model's answers and 0 of the baseline's hit the token limit"]
    expected += ["Left out as overlap 1", "Gate: max_drop 0.1"]
    assert [words for words in expected if words not in text] == []
    assert "Question 32" not in text

    write_page(run).unlink()
    for tree in (verdicts[0].scores, run.record["source"]["tree"]):
        remove_tree(run.store, tree)
    assert "The rows of main are no longer in the store" in text_of(write_page(run))


def test_an_unchanged_page_is_kept_without_rendering(run):
    file = write_page(run)
    code = (
        "import sys; from tunelock.reports.html.file import Run, write_page; "
        "from tunelock.store import open_store; "
        "print(write_page(Run(open_store(sys.argv[1]), sys.argv[2])), 'jinja2' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", code, run.store.url, run.id], text=True)
    assert said.split() == [str(file), "False"]
    write_record(run.store, run.paths.report, {**run.report(), "evaluation": None})
    assert "This run has no verdict" in text_of(write_page(run))


def test_a_failed_run_has_its_diagnosis_and_timeline(project):
    report = run_directly(project.stepper("oom@3").spec)
    text = text_of(report.report_file)
    expected = [
        "What went wrong",
        report.diagnosis["advice"],
        "CUDA out of memory",
        "Attempt 1 failed",
    ]
    assert [words for words in expected if words not in text] == []


def test_in_a_browser_text_stays_text_and_nothing_is_fetched(run):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    needs(chromium, "Chromium")
    give_verdict(run)
    url, heard, backgrounds = write_page(run).as_uri(), [], set()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        page.on("request", lambda request: heard.append(request.url))
        page.on("console", lambda message: heard.append(message.text))
        page.goto(url)
        for scheme, width in (("light", 1200), ("dark", 340)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
            if folder := os.environ.get("SCREENSHOTS"):
                page.screenshot(path=Path(folder, f"report-{scheme}.png"), full_page=True)
        assert page.locator("script, img, a").count() == 0
        assert f"{MARKUP} \\u202edesrever \\x1b[31m \\ud800" in page.inner_text("#examples")
        assert (heard, len(backgrounds)) == ([url], 2)
        # Should markup ever slip through, the policy still stops it.
        with pytest.raises(Exception, match="Content Security Policy"):
            page.add_script_tag(content="document.title = 'ran'")
