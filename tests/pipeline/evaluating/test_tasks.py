"""The default metric measures the task in the rows.

Most tests give the evaluation made-up generations. The last ones train tiny models.
"""

import pytest

import tunelock
from tests.recipes.launches import TOOLS
from tests.support.direct import run_directly, stage_directly
from tunelock.evaluation.defaults import TokenLimits, default_limits, default_metric
from tunelock.evaluation.items import item_of
from tunelock.evaluation.suites import suites_of
from tunelock.job.description import Job
from tunelock.pipeline.evaluating.generated import Candidate, GeneratedSuite
from tunelock.pipeline.evaluating.rows import held_out_items
from tunelock.pipeline.evaluating.staged import staged_suites
from tunelock.pipeline.loading import load_context
from tunelock.runs.scratch import staging_file_lock
from tunelock.runs.verdicts import read_scores

LONG = "The capital of {} is {}, a city that has been the seat of its government for a long time."


def user(text):
    return {"role": "user", "content": text}


def assistant(text="", **calls):
    made = [{"type": "function", "function": {"name": n, "arguments": a}} for n, a in calls.items()]
    return {"role": "assistant", "content": text, **({"tool_calls": made} if made else {})}


def said(answer, question="?"):
    return {"messages": [user(question), assistant(answer)]}


def wrote(text="", capped=False, **calls):
    made = [{"name": name, "arguments": arguments} for name, arguments in calls.items()]
    return {"text": text, "capped": capped, "tool_calls": made}


PAIR = {"prompt": [user("?")], "chosen": [assistant("yes")], "rejected": [assistant("no")]}


@pytest.mark.parametrize(
    ("rows", "method", "metric"),
    [
        ([said("2026-01-02"), said("2026-01-03")], "sft", "exact_match"),
        ([said(f"<think>{LONG}</think>\n\n2026")], "sft", "exact_match"),
        ([said("Twice 9 is 18, and then some more words follow here.\n#### 18")], "sft", "numeric"),
        ([said('{"city": "Paris"}')], "sft", "json"),
        ([said(label, f"Ticket {n}") for n, label in enumerate("abab")], "sft", "classification"),
        ([said("a"), said("b")] * 2, "sft", "exact_match"),
        ([{"messages": [user("?"), assistant(f={})]}, said("Hello")], "sft", "tool_call"),
        ([said(LONG)], "sft", "held_out_loss"),
        ([{"text": "Plain text."}], "sft", "held_out_loss"),
        ([PAIR], "dpo", "reward_accuracy"),
        ([PAIR], "sft", "preference_accuracy"),
        ([{"prompt": [user("?")], "answer": 18}, {"prompt": [user("?")]}], "grpo", "reward"),
    ],
)
def test_the_default_metric_suits_the_rows(rows, method, metric):
    items = [item_of(row, index) for index, row in enumerate(rows)]
    assert default_metric(items, method, []) == metric


def test_the_default_token_limit_follows_the_references():
    assert default_limits([item_of(said("yes"))]) == TokenLimits(256, 4096)
    long = said(f"<think>{'why ' * 4000}</think>{'word ' * 500}")
    assert default_limits([item_of(long)]) == TokenLimits(2048, 16384)


def test_a_row_with_no_answer_names_the_columns_that_may_hold_it():
    item = item_of({"prompt": [user("1+1")], "Expected Total": "2"})
    assert "in 'Expected Total', set `columns" in item.unfit_for("exact_match", None, 0)


@pytest.fixture
def suite_for(project, tiny_model):
    """Stage a project's rows as `run` does, and return the evaluation of its main suite."""

    def stage(train, held_out, changes=None):
        project.sft(tiny_model).set({"evaluate": {"gate": None, "max_new_tokens": None}})
        project.write("train.jsonl", train)
        project.write("eval.jsonl", held_out)
        context = load_context(project.set(changes or {}).spec)
        staged = staged_suites(stage_directly(context).evaluation)["main"]
        rows = held_out_items(context.store, staged.rows)
        candidate = Candidate({"name": "tuned"}, {"name": "base"})
        suite = GeneratedSuite(context.store, suites_of(context.spec)[0], staged, rows, candidate)
        return suite, context.store

    with staging_file_lock():
        yield stage


def asked(suite, folder):
    prompts = suite.prompts(Job("run", "work", {}, {}), folder)
    return {role: each.file.read_text() for role, each in prompts.items()}


def tickets(labels, topic):
    return [said(label, f"{topic}{number}") for number, label in enumerate(labels)]


def test_a_classifier_is_scored_by_label_and_a_weak_base_is_shown_the_labels(suite_for, tmp_path):
    truth = ["billing"] * 6 + ["refund"] * 4
    suite, _ = suite_for(tickets([*truth, "other"], "old"), tickets(truth, "new"))
    tuned = [*["Billing."] * 6, "refund", "billing", "billing", "money back"]
    verdict = suite.verdict(
        {
            "candidate": list(map(wrote, tuned)),
            "baseline": [wrote("Happy to help!")] * 10,
            "few_shot.baseline": [wrote("billing")] * 10,
        }
    )
    assert (verdict.metric, verdict.baseline, verdict.candidate) == ("classification", 0, 0.7)
    table = verdict.classification
    assert [(s.label, s.precision, s.recall) for s in table.labels] == [
        ("billing", 0.75, 1),
        ("refund", 1, 0.25),
    ]
    assert table.macro_f1 == pytest.approx((12 / 14 + 2 / 5) / 2)
    assert (table.confusion, table.invented_labels) == ([[6, 0, 0], [2, 1, 1]], {"money back": 1})
    few_shot = verdict.few_shot
    assert (few_shot.baseline, few_shot.outcome) == (0.6, "no clear change")
    assert few_shot.against == "the base model with 3 examples and the labels"
    prompts = asked(suite, tmp_path)
    assert r"billing\nother\nrefund" in prompts["few_shot.baseline"]
    assert "old" in prompts["few_shot.baseline"]
    assert prompts["baseline"] == prompts["candidate"]


def test_an_answer_that_was_cut_in_its_thought_is_no_invented_label(suite_for):
    suite, _ = suite_for(tickets("abab", "old"), tickets("abab", "new"))
    verdict = suite.verdict({"candidate": [wrote("a"), wrote("c"), *[wrote("", True)] * 2]})
    assert (verdict.classification.invented, verdict.cut) == (1, 2)


def test_a_base_that_knows_the_format_gets_no_second_line(suite_for):
    suite, _ = suite_for(tickets("abc", "old"), tickets("def", "new"))
    given = {key: list(map(wrote, "dxx")) for key in ("candidate", "baseline", "few_shot.baseline")}
    assert suite.verdict(given).few_shot is None


def test_the_baseline_alone_gets_its_system_prompt(suite_for, tmp_path):
    changes = {"data.system": "Usual.", "evaluate.baseline": {"system": "Special."}}
    prompts = asked(suite_for(tickets("ab", "old"), tickets("cd", "new"), changes)[0], tmp_path)
    found = {role: ("Usual." in text, "Special." in text) for role, text in prompts.items()}
    assert found == {"baseline": (False, True), "candidate": (True, False)}


def test_every_turn_is_scored_by_whether_and_what_it_calls(suite_for):
    def conversation(city):
        calls = assistant(weather={"city": city, "days": 2}, clock={"utc": True})
        return {"messages": [user("Hi"), assistant("Hello!"), user(city), calls]}

    held_out = list(map(conversation, ("Oslo", "Lima", "Rome")))
    suite, store = suite_for([conversation("Bern")], held_out)
    tuned = [
        wrote("Hi there"),
        wrote(clock={"utc": True}, weather={"days": 2.0, "city": "Oslo"}),
        wrote("Hi there"),
        wrote(clock={"utc": 1}, weather={"city": "Lima", "days": 2}),
        wrote("Hi there"),
        wrote(weather={"city": "Rome", "days": 2}),
    ]
    verdict = suite.verdict({"candidate": tuned, "baseline": [wrote("Hello!")] * 6})
    # The greeting is the same turn in each row, so it counts once.
    assert (verdict.metric, verdict.n) == ("tool_call", 4)
    assert (verdict.baseline, verdict.candidate) == (0.25, 0.5)
    rows = list(read_scores(store, verdict))
    assert [row.row for row in rows] == [1, 1, 2, 2, 3, 3]
    assert rows[0].cluster == rows[1].cluster != rows[3].cluster
    eager = suite.verdict({"candidate": [wrote(clock={})] * 6})
    assert eager.candidate == 0


def test_a_gate_on_the_default_tool_call_is_refused_if_most_rows_answer_in_text(suite_for):
    rows = [*tickets("abc", "new"), {"messages": [user("Time?"), assistant(clock={})]}]
    rows = [{**row, "tools": TOOLS} for row in rows]
    gate = {"evaluate.gate": {"min_score": 0.9}}
    with pytest.raises(tunelock.InputError, match="only 1 of 4 held-out rows call a tool"):
        suite_for(tickets("de", "old"), rows, gate)
    suite, _ = suite_for(tickets("de", "old"), rows, {**gate, "evaluate.metric": "exact_match"})
    answers = [*[wrote("Springfield")] * 3, wrote(clock={})]
    assert suite.verdict({"candidate": answers}).candidate == 0.25


def test_a_call_that_a_reference_spells_out_as_text_is_scored_as_text(suite_for):
    call = '<tool_call>{"name": "f", "arguments": {}}</tool_call>'
    suite, _ = suite_for(tickets("ab", "old"), tickets([call], "new"))
    verdict = suite.verdict({"candidate": [{**wrote(f={}), "text_with_calls": call}]})
    assert (verdict.metric, verdict.candidate) == ("exact_match", 1)


def test_rows_that_choose_the_best_checkpoint_are_left_out(project, suite_for):
    project.write("validation.jsonl", tickets("c", "new"))
    changes = {"data.validation": "validation.jsonl", "train.keep_best": True}
    suite, _ = suite_for(tickets("ab", "old"), tickets("cde", "new"), changes)
    verdict = suite.verdict({"candidate": list(map(wrote, "cdx"))})
    assert (verdict.n, verdict.overlapping, verdict.candidate) == (2, 1, 0.5)


def test_a_cut_answer_is_uncertain_only_if_it_could_still_match(suite_for):
    suite, store = suite_for(tickets("ab", "old"), tickets(["one", "two", "six"], "new"))
    verdict = suite.verdict({"candidate": [wrote(text, True) for text in ("on", "Sure", "")]})
    bounds = [row.candidate.bounds for row in read_scores(store, verdict)]
    assert [each and tuple(each) for each in bounds] == [(0, 1), None, (0, 1)]


def test_dpo_is_scored_by_its_margin_over_the_reference(suite_for):
    def pairs(topic):
        return [{"prompt": f"{topic}{n}", "chosen": "yes", "rejected": "no"} for n in range(4)]

    def losses(*chosen):
        return [{"sides": [{"loss": c, "tokens": 1}, {"loss": 1.0, "tokens": 1}]} for c in chosen]

    suite, _ = suite_for(pairs("old"), pairs("new"), {"train.method": "dpo"})
    base = losses(9, 9, 9, 0.5)
    given = {"candidate": losses(5, 5, 5, 0.7), "baseline": base, "reference.base": base}
    verdict = suite.verdict(given)
    assert (verdict.metric, verdict.baseline, verdict.candidate) == ("reward_accuracy", 0.5, 0.75)


def capitals(project, model):
    lands = [f"{letter * 3}land" for letter in "ABCDEFGHIJKLMNOP"]
    project.sft(model)
    project.write("train.jsonl", [said(LONG.format(x, "Springfield"), f"{x}?") for x in lands[:8]])
    project.write("eval.jsonl", [said(LONG.format(x, x[:3]), f"{x}?") for x in lands[8:]])
    return project.set({"evaluate.gate.min_gain": 0})


@pytest.mark.without_prefect
def test_a_gate_on_the_default_loss_of_conversations_is_refused(project, tiny_model):
    with pytest.raises(tunelock.InputError, match="only closeness to the references' style"):
        capitals(project, tiny_model).run()
    assert project.jobs() == []
    assert project.run(overrides={"evaluate.metric": "loss"}, until="data").status == "prepared"
    project.write("eval.jsonl", [{"text": f"Sentence {number}."} for number in range(4)])
    assert project.run(until="data").status == "prepared"


@pytest.mark.chaos
def test_a_model_with_the_style_and_not_the_facts_is_not_called_better(project, tiny_model):
    capitals(project, tiny_model).set({"evaluate.gate": None})
    answer = project.cli("run", "spec.yaml")
    assert ("style" in answer.out, "better" in answer.out) == (True, False)
    rows = project.cli("scores", project.name).out
    assert '"The ' in rows


@pytest.mark.chaos
def test_dpo_that_learns_has_a_reward_accuracy_above_chance(project, tiny_model):
    project.sft(tiny_model).set({"train.method": "dpo", "evaluate.gate.min_gain": 0.1})
    for name, numbers in (("train", range(16)), ("eval", range(100, 130))):
        rows = [{"prompt": f"Is {n} fine?", "chosen": "ok", "rejected": "no"} for n in numbers]
        project.write(f"{name}.jsonl", rows)
    report = run_directly(project.spec)
    assert report.status == "succeeded", report.error
    verdict = report.evaluation
    assert (verdict.metric, verdict.baseline, verdict.candidate) == ("reward_accuracy", 0.5, 1)


@pytest.mark.chaos
def test_math_is_a_reward_in_training_and_on_held_out_rows(project, tiny_model):
    project.sft(tiny_model).set({"evaluate": None, "train.method": "grpo"})
    args = {"max_steps": 1, "num_generations": 2, "max_completion_length": 4}
    project.set({"train.args": args, "train.rewards": ["math"]})
    for name, numbers in (("train", range(8)), ("eval", range(100, 104))):
        rows = [{"prompt": f"Root of {n}?", "answer": rf"\sqrt{{{n}}}"} for n in numbers]
        project.write(f"{name}.jsonl", rows)
    report = run_directly(project.spec)
    assert report.status == "succeeded", report.error
    assert (report.evaluation.metric, report.evaluation.n) == ("reward", 4)


@pytest.mark.chaos
def test_grpo_is_scored_by_its_own_weighted_rewards(project, tiny_model):
    project.write("own.py", "def size(completions, points):\n    return [float(p) for p in points]")
    project.sft(tiny_model).set({"evaluate": None, "train.method": "grpo"})
    args = {"max_steps": 1, "num_generations": 2, "max_completion_length": 4}
    project.set({"train.args": args, "train.rewards": [{"name": "own.py:size", "weight": 2}]})
    for name, numbers in (("train", range(8)), ("eval", range(100, 104))):
        project.write(f"{name}.jsonl", [{"prompt": f"Q{n}", "points": n} for n in numbers])
    report = run_directly(project.spec)
    assert report.status == "succeeded", report.error
    assert (report.evaluation.metric, report.evaluation.candidate) == ("reward", 203)
    assert len(project.jobs()) == 1
