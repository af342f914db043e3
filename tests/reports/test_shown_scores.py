"""What the terminal, the report, the card and `scores` show of each kind of metric.

The generations are made up. Their scoring and everything after it is real. `SCREENSHOTS=folder`
keeps pictures of the report.
"""

import csv
import json
import os
import re
import shutil
import tarfile
import tracemalloc
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import tunelock
from tests.pipeline.evaluating.test_tasks import assistant, said, user, wrote
from tests.reports.test_page import MARKUP, text_of
from tests.store.test_old_stores import ARCHIVES
from tests.support.browser import QUIET
from tests.support.direct import run_directly
from tests.support.graded import graded
from tests.support.needs import needs
from tests.support.prefect_api import artifacts_of, flow_runs
from tests.support.projects import Project
from tunelock.evaluation.aggregation import combine_verdicts
from tunelock.evaluation.items import item_of
from tunelock.evaluation.suites import Suite
from tunelock.evaluation.verdict import Verdict
from tunelock.pipeline.evaluating.generated import Candidate, GeneratedSuite
from tunelock.pipeline.evaluating.staged import StagedSuite
from tunelock.pipeline.loading import load_context
from tunelock.publishing.card import render_card
from tunelock.publishing.lock import Lock
from tunelock.reports.comparison_table import comparison_lines
from tunelock.reports.html.file import current_page
from tunelock.runs.run import Run
from tunelock.spec.evaluate import Evaluate
from tunelock.store.records import write_record
from tunelock.sweeps.report import sweep_lines

PRAISE = re.compile(r"\b(better|best|worse|worst|won)\b", re.IGNORECASE)


class Evaluated:
    """Two finished runs of a script, whose verdicts the tests replace."""

    def __init__(self, project):
        self.project = project.script("pass")
        ids = [run_directly(project.spec, {"train.args.n": n}).run for n in range(2)]
        self.context = load_context(project.spec)
        self.run, self.other = (Run(self.context.store, each) for each in ids)

    def score(self, metric, rows, given, name="main", **staged):
        staged = {"metric": metric, "labels": [], "overlapping": [], "code": None, **staged}
        staged["few_shot"] = {"examples": [{}] * 3, "labels": staged["labels"]}
        items = [item_of(row, index) for index, row in enumerate(rows)]
        suite, candidate = (
            Suite(name, Evaluate(), metric, False, None),
            Candidate({}, {"name": "base"}),
        )
        verdict = GeneratedSuite(
            self.run.store, suite, StagedSuite(**staged), items, candidate
        ).verdict(given)
        against = "the base model" if "baseline" in given else None
        return verdict.model_copy(update={"suite": name, "against": against})

    def store(self, *verdicts, run=None):
        run, self.verdict = run or self.run, combine_verdicts(verdicts)
        evaluation = self.verdict.model_dump(mode="json")
        write_record(run.store, run.paths.report, {**run.report(), "evaluation": evaluation})
        return self

    @property
    def terminal(self):
        return str(tunelock.RunReport(run="run", status="succeeded", evaluation=self.verdict))

    @property
    def page(self):
        return current_page(self.run)

    @property
    def card(self):
        spec, evaluation = {"name": "mine", "train": {}}, self.verdict.model_dump(mode="json")
        values = {"inputs": {"method": "sft"}, "outputs": {}, "evaluation": evaluation}
        return render_card(Lock(run="mine-0", key="0", spec=spec, **values), {"model": {}}, {})


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shown"))
    yield Evaluated(project)
    project.close()


@pytest.fixture
def shown(finished):
    finished.context.remember_store()
    return finished


def missing(text, *expected):
    return [words for words in expected if words not in text]


def tickets(shown, name="main"):
    """`refund` has 4 of 14 right: 8 are taken for `billing`, and 2 get an invented label."""
    truth = ["billing"] * 26 + ["delivery"] * 16 + ["refund"] * 14
    tuned = truth[:46] + ["billing"] * 8 + ["money back"] * 2
    given = {
        "candidate": list(map(wrote, tuned)),
        "baseline": [wrote("Happy to help!")] * 56,
        "few_shot.baseline": [wrote("billing")] * 56,
    }
    rows = [said(label, f"Ticket {number}") for number, label in enumerate(truth)]
    return shown.score("classification", rows, given, name, labels=sorted(set(truth)))


def intents(shown):
    labels = [f"card_payment_not_recognised_{number}" for number in range(76)] + [MARKUP]
    truth = labels * 10
    tuned = [truth[n - n % 5] if n % 7 == 0 else label for n, label in enumerate(truth)]
    rows = [said(label, f"Ticket {number}") for number, label in enumerate(truth)]
    given = {"candidate": list(map(wrote, tuned)), "baseline": [wrote(labels[0])] * 770}
    return shown.score("classification", rows, given, "intents", labels=labels)


def capitals(shown, loss=1.0, name="main"):
    def losses(mean):
        return [{"sides": [{"loss": mean + number / 10, "tokens": 1}]} for number in range(8)]

    rows = [said(f"It is Town {number}.", f"The capital of Land {number}?") for number in range(8)]
    given = {"candidate": losses(loss), "baseline": losses(4.8)}
    given["sample.candidate"] = [wrote("It is Springfield.")] * 6
    given["sample.baseline"] = [wrote(f"Town {number}") for number in range(6)]
    return shown.score("held_out_loss", rows, given, name)


def weather(shown, name="main"):
    def conversation(city):
        call = assistant(weather={"city": city})
        return {
            "messages": [user(f"Hi from {city}"), assistant("Hello!"), user("Is it wet?"), call]
        }

    tuned = [
        wrote("Hi"),
        {**wrote(weather={"city": "Oslo"}), "reasoning": "They are in Oslo."},
        wrote(clock={}),
        wrote(weather={"city": "Paris"}),
        wrote("Hi"),
        wrote("No idea."),
        wrote("Hi"),
        wrote(clock={}),
        wrote(""),
        {**wrote("{"), "malformed_call": True},
    ]
    rows = list(map(conversation, ("Oslo", "Lima", "Rome", "Bern", "Kyiv")))
    given = {"candidate": tuned, "baseline": [wrote("Hello!")] * 10}
    return shown.score("tool_call", rows, given, name)


def test_a_classifier_shows_its_weakest_label_and_its_confusions(shown):
    shown.store(tickets(shown))
    few_shot = "Against the base model with 3 examples and the labels: 46.4% "
    assert not missing(
        shown.terminal,
        "classification on 56 held-out rows: 0.0% -> 82.1% (better)",
        f"{few_shot}-> 82.1% (better; +35.7 points, 95% interval",
        "Accuracy: 82.1%, 95% interval 70.2% to 90.0%; macro-F1 0.0% -> 77.0%",
        "Weakest label: 'refund', with 4 of 14 right (recall 28.6%)",
        "Invented labels: 2 answers (baseline 56)",
    )
    assert not missing(
        text_of(shown.page),
        few_shot,
        "Right 46 0 Wrong 8 0 Unparsed 2 56 Cut at the limit 0 0 In all 56 56",
        "Rows won 46 Rows lost 0 Rows tied 10",
        "Baseline F1 refund 4 of 14 28.6% 100.0% 44.4% 0.0% billing 26 of 26 100.0% 76.5% 86.7%",
        "billing delivery refund no label billing 26 delivery 16 refund 8 4 2",
        "refund taken for billing 8",
        "money back 2",
    )
    assert not missing(
        shown.card, few_shot, "Macro-F1 is 77.0%", "| `refund` | 14 | 4 | 28.6% | 100.0% | 44.4% |"
    )
    assert "money back" not in shown.card + shown.terminal


def test_a_loss_on_conversations_is_never_called_better(shown):
    shown.store(capitals(shown, loss=2.0), run=shown.other).store(capitals(shown))
    page, comparison = text_of(shown.page), tunelock.compare(shown.run.id, shown.other.id)
    compared = "\n".join(comparison_lines(comparison))
    swept = "\n".join(sweep_lines(tunelock.SweepReport(comparison=comparison)))
    for text in (shown.terminal, page, shown.card, compared, swept):
        assert "shows only closeness to the references' style" in text
        assert PRAISE.findall(text) == []
    assert f"{shown.run.id} is closer to the references' style than the other" in compared
    assert not missing(
        page, "Sample answers 6 rows", "Baseline Town 5 This model It is Springfield"
    )
    assert [row.answer for row in tunelock.scores(shown.run.id)][5:7] == [
        "It is Springfield.",
        None,
    ]

    stored = shown.verdict.model_dump(mode="json")
    del stored["measures_style"]
    shown.verdict = Verdict.model_validate(stored)
    assert PRAISE.findall(shown.terminal) == []


def test_a_loss_on_plain_text_is_better_when_it_is_lower(shown):
    rows = [{"text": f"Sentence {number}."} for number in range(8)]
    given = {
        role: [{"sides": [{"loss": loss + n / 10, "tokens": 1}]} for n in range(8)]
        for role, loss in (("candidate", 1), ("baseline", 2))
    }
    shown.store(shown.score("held_out_loss", rows, given))
    assert "2.35 -> 1.35 (better)" in shown.terminal
    assert "style" not in shown.terminal + text_of(shown.page) + shown.card


def test_tool_use_is_shown_by_turn_with_calls_and_reasoning(shown):
    shown.store(weather(shown))
    lines = [
        "Should call a tool: 1 of 5 turns right (baseline 0), 1 with wrong arguments, "
        "1 with wrong tools, 1 with a malformed call, 1 with no call",
        "Should not call: 3 of 5 turns right (baseline 5), 1 with a call, 1 empty or malformed",
    ]
    assert not missing(shown.terminal, "on 10 held-out turns", "10 turns form 5 clusters", *lines)
    assert not missing(shown.card, "| 10 turns |", "1 turns won", *lines)
    assert not missing(
        text_of(shown.page),
        "Turns won 1 Turns lost 2 Turns tied 7",
        "Should not call This model Baseline Right 3 5 A call 1 0",
        "Got worse 2 turns Row 2, turn 1 user Hi from Lima expected Any reply, and no call",
        'Reasoning They are in Oslo. calls weather({"city": "Oslo"})',
        'expected weather({"city": "Lima"})',
        'calls weather({"city": "Paris"})',
    )
    right = list(tunelock.scores(shown.run.id))[1]
    call = {"name": "weather", "arguments": {"city": "Oslo"}}
    assert (right.row, right.turn, right.reasoning) == (1, 2, "They are in Oslo.")
    assert right.tool_calls == right.reference_calls == [call]


def test_reward_accuracy_is_explained_by_the_reference_model(shown):
    def losses(*chosen):
        return [{"sides": [{"loss": c, "tokens": 1}, {"loss": 1.0, "tokens": 1}]} for c in chosen]

    sides = {"chosen": [assistant("yes")], "rejected": [assistant("no")]}
    rows = [{"prompt": [user(f"Pair {number}")], **sides} for number in range(4)]
    base = losses(9, 9, 9, 0.5)
    given = {"candidate": losses(5, 5, 5, 0.7), "baseline": base, "reference.base": base}
    shown.store(shown.score("reward_accuracy", rows, given))
    for text in (shown.terminal, text_of(shown.page), shown.card):
        assert not missing(text, "75.0%", "That model itself scores 50%")


def test_cut_answers_and_a_sweep_are_named_as_what_widens_the_interval(shown):
    rows = [said(f"{number}", f"What is {number}?") for number in range(20)]
    right, wrong, cut = [wrote(f"{n}") for n in range(20)], wrote("99"), wrote("Let me", True)
    given = {"candidate": right[:12] + [wrong] * 8, "baseline": right[:2] + [cut] * 18}
    shown.store(shown.score("numeric", rows, given).model_copy(update={"sweep_size": 24}))
    notes = ["the baseline's score could be 10.0% to 100.0%", "corrected for the 24 runs"]
    assert not missing(shown.terminal, "unclear, since", "Raise evaluate.max_new_tokens", *notes)
    assert not missing(shown.card, *notes)
    counts = "Right 12 2 Wrong 8 0 Unparsed 0 0 Cut at the limit 0 18 In all 20 20"
    assert not missing(text_of(shown.page), counts, *notes)


def test_scores_lists_every_row_and_filters_as_the_verdict_counts(shown):
    rows = [said("yes", f"Question {number}") for number in range(5)]
    given = {
        "candidate": list(map(wrote, ["yes", "no", "no", "yes", "no\x1b\x9b é\ud800"])),
        "baseline": list(map(wrote, ["no", "yes", "no", "yes", "yes"])),
    }
    main = shown.score("exact_match", rows, given, overlapping=[4])
    run = shown.store(main, capitals(shown, name="chat")).run.id
    printed = shown.project.call("scores", run).out
    listed = [json.loads(line) for line in printed.splitlines()]
    assert listed == [vars(row) for row in tunelock.scores(run)]
    assert [row["suite"] for row in listed] == ["main"] * 5 + ["chat"] * 8
    assert (listed[4]["left_out"], listed[4]["prompt"]) == ("overlap", [user("Question 4")])
    assert r"no\u001b\u009b é\ud800" in printed

    wrong = shown.project.call("scores", run, "--wrong", "--json")
    assert [row["row"] for row in wrong.json] == [2, 3]
    assert "chat has no wrong rows" in wrong.err
    (worse,) = tunelock.scores(run, worse=True)
    assert (worse.row, worse.answer, worse.score) == (2, "no", 0)
    assert (worse.baseline_answer, worse.baseline_score) == ("yes", 1)
    assert len(tunelock.scores(run, suite="chat")) == 8


def test_scores_says_why_it_has_no_rows(shown, tmp_path):
    alone = shown.score("exact_match", [said("yes")], {"candidate": [wrote("yes")]})
    run = shown.store(alone, Verdict(metric="bleu", candidate=3, suite="own")).run.id
    (tmp_path / "folder.csv").mkdir()
    for flags, message in [
        ({"suite": "mian"}, "no suite 'mian'.*main"),
        ({"suite": "own"}, "reported 'bleu' as one number"),
        ({"worse": True}, "no baseline, which --worse needs"),
        ({"out": tmp_path / "rows.xlsx"}, r"must end in \.jsonl"),
        ({"out": tmp_path / "folder.csv"}, "cannot write"),
    ]:
        with pytest.raises(tunelock.InputError, match=message):
            tunelock.scores(run, **flags)
    assert [path.name for path in tmp_path.iterdir()] == ["folder.csv"]
    tunelock.scores(run, wrong=True, out=tmp_path / "none.json")
    assert json.loads((tmp_path / "none.json").read_text()) == []


def test_in_csv_text_stays_text_and_the_file_is_no_source(shown):
    converted = ["=1+1", " =A1", "+x", "-x", "@x", "\t=x", "#N/A", "'quoted", "TRUE", "007", "1e5"]
    converted += ["2026-01-02", "3/4", "SEPT2", "3. März 2026", "Mar 3 5:00 PM", "$5", "2026年1月"]
    plain = ["zażółć 你好 😀", 'Say "hi",\nthen;=go', "Is 100 fine?", "true story"]
    texts = converted + plain
    answers = [{**wrote(text), "reasoning": text} for text in texts]
    rows = [{"messages": [user(text), assistant("ok")]} for text in texts]
    run = shown.store(shown.score("exact_match", rows, {"candidate": answers})).run.id
    written = shown.project.call("scores", run, "--out", "rows.CSV", "--json").json
    assert (written["run"], written["rows"]) == (run, len(texts))
    assert Path(written["file"]).read_bytes().startswith(b"\xef\xbb\xbfsuite,row,")
    with Path(written["file"]).open(encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    for column in ("prompt", "answer", "reasoning"):
        assert [row[column] for row in table] == [f"'{text}" for text in converted] + plain
    assert (table[0]["row"], table[0]["score"], table[0]["baseline_score"]) == ("1", "0.0", "")
    source = run_directly(shown.project.spec, until="source").source
    assert "rows.CSV" in source["left_out"]


def test_scores_holds_one_row_at_a_time(shown, tmp_path):
    rows = [said("ok", f"Question {number}") for number in range(1000)]
    given = {"candidate": [wrote("x" * 20_000)] * 1000}
    run = shown.store(shown.score("exact_match", rows, given)).run.id
    tracemalloc.start()
    try:
        tunelock.scores(run, out=tmp_path / "rows.jsonl")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (tmp_path / "rows.jsonl").stat().st_size / 4


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name)
def test_an_earlier_versions_run_has_scores_and_counts_that_add_up(project, archive):
    with tarfile.open(archive) as tar:
        tar.extractall(project.root, filter="data")
    spec = str(project.root / "recipe" / "project" / "spec.yaml")
    rows = list(tunelock.scores(spec))
    assert [row.row for row in rows] == list(range(1, 21))
    assert (rows[0].prompt[-1]["content"], rows[0].reference) == ("Is 100 fine?", "ok")
    assert (rows[0].answer, rows[0].score, rows[0].baseline_score) == ("ok", 1, 0)
    page = text_of(project.call("report", "recipe").out.strip())
    assert not missing(page, "In all 20 20", "Rows trained on 16")


def test_in_a_browser_3_labels_and_77_fit_the_page(shown):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    needs(chromium, "Chromium")
    shown.store(tickets(shown), intents(shown), weather(shown, "tools"), capitals(shown, 1, "chat"))
    assert "<script>" not in shown.card
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        page.goto(shown.page.as_uri())
        few, many = page.locator(".matrix").all()
        for scheme, width in (("light", 1200), ("dark", 340)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            if folder := os.environ.get("SCREENSHOTS"):
                page.screenshot(path=Path(folder, f"metrics-{scheme}.png"), full_page=True)
            # The names of the labels stay in view, wherever the matrix is scrolled to.
            many.evaluate("box => box.scrollTo(9999, 9999)")
            box, last = many.bounding_box(), many.locator("th[scope=row]").last.bounding_box()
            assert last["x"] == pytest.approx(box["x"], abs=1)
            assert last["width"] < box["width"] * 0.6
            many.evaluate("box => box.scrollTo(0, 0)")
        assert (few.locator("td").count(), many.locator("td").count()) == (3 * 4, 77 * 78)
        assert page.locator("script, img, a").count() == 0


@pytest.mark.chaos
def test_prefects_verdict_holds_what_the_terminal_says(project):
    report = graded(project).run()
    (flow_run,) = flow_runs(project)
    summary = artifacts_of(flow_run)["summary"]["data"]
    assert "<p>right on 40 held-out rows: 5.0% -&gt; 75.0% (better)</p>" in summary
    assert [row.score for row in tunelock.scores(report.run)] == [1] * 30 + [0] * 10


def test_rows_that_max_length_dropped_are_not_counted_as_trained(project, tiny_model):
    rows = [said("ok", f"Is {n} fine?" + " Say it again." * 200 * (n >= 6)) for n in range(10)]
    project.sft(tiny_model).write("train.jsonl", rows)
    changes = {"train.args.max_length": 128, "train.args.max_steps": 1}
    report = run_directly(project.set({**changes, "data.eval": None, "evaluate": None}).spec)
    assert "Rows trained on 6 Rows prepared 10" in text_of(report.report_file)
    assert "Rows: 10 train; 6 were trained on" in project.call("show", report.run).out
    tunelock.publish(report.run, to=str(project.root / "release"))
    assert "| 6 trained on, of 10 |" in (project.root / "release" / "README.md").read_text()
