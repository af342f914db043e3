"""A teacher answers the rows that have no answer, and an endpoint is the baseline."""

import json
import os
import shutil
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tunelock
from tests.budget.conftest import meter  # noqa: F401
from tests.support.direct import run_directly, stage_directly
from tests.support.endpoint import Raw, completion, question, sound_judge
from tests.support.waiting import until
from tunelock.checks.preflight import CHECKS, REHEARSAL
from tunelock.endpoints.client import chat_request
from tunelock.errors import OverBudgetError
from tunelock.pipeline.endpoint_calls import Endpoints
from tunelock.pipeline.evaluating.rows import fetch_rows
from tunelock.pipeline.loading import load_context
from tunelock.runs import events
from tunelock.runs.options import Options
from tunelock.runs.scratch import staging_file_lock
from tunelock.sweeps.sweep import Sweep

EXAMPLE = Path(__file__).parents[2] / "examples" / "distill"


def route(ticket):
    words = {"billing": ("charged", "invoice", "card"), "account": ("password", "log in", "user")}
    return next((to for to, some in words.items() if any(w in ticket for w in some)), "delivery")


@pytest.fixture
def teacher(project, serve, tiny_model):
    server = serve(lambda request: f"About {question(request)}")
    project.write("train.jsonl", [{"prompt": f"topic{number}"} for number in range(40)])
    data = {"train": "train.jsonl", "teacher": "big"}
    project.set({"model": str(tiny_model), "endpoints.big": server.settings(), "data": data})
    return server


@pytest.fixture
def example(project, serve, tiny_model, monkeypatch):
    """The example as it is, but for its server's address and its model."""
    shutil.copytree(EXAMPLE, project.folder / "example")
    monkeypatch.setenv("OPENAI_API_KEY", "k3y-of-the-endpoint")
    server = serve(lambda request: route(question(request)))
    changes = {"name": project.name, "model": str(tiny_model), "endpoints.api.url": server.url}
    return server, {**changes, "targets.local.store": str(project.store)}


def staged_rows(project, tmp_path, **options):
    context = load_context(project.spec, Options(**options))
    with staging_file_lock():
        rows = stage_directly(context).rows
    file = fetch_rows(context.store, rows.tree, "train", tmp_path / rows.digests["train"])
    return [json.loads(line) for line in file.read_text().splitlines()], rows.profile


def test_only_rows_without_an_answer_are_asked_and_bad_replies_are_counted(
    project, teacher, tmp_path
):
    replies = {
        "cut": completion("It beg", "length"),
        "empty": completion("<think>Hm</think> "),
        "refused": completion(None, refusal="No."),
        "filtered": completion("", "content_filter"),
        "new": completion("<think>Hm</think>\n\nFresh"),
    }
    teacher.script = lambda request: replies[question(request)]
    lines = ["question,answer", "old,Mine", *(f"{name}," for name in replies), "new, "]
    project.write("train.csv", "\r\n".join(lines))
    project.set({"data.train": "train.csv", "data.system": "Be brief."})
    heard = []
    with events.listening(heard.append):
        rows, profile = staged_rows(project, tmp_path)
    assert [row["messages"][-1]["content"] for row in rows] == ["Mine", "Fresh", "Fresh"]
    assert sorted(map(question, teacher.requests)) == sorted(replies)
    assert teacher.requests[0]["messages"][0] == {"role": "system", "content": "Be brief."}
    assert profile["left_out"] == {"train": {"cut": 1, "empty": 1, "refused": 2}}
    assert "(1 cut, 1 empty, 2 refused). The first is train.csv, line 3" in profile["warnings"][0]
    shown = [event.progress for event in heard if isinstance(event, events.CallsProgressed)]
    assert (shown[-1].phase, shown[-1].step, shown[-1].total) == ("teacher", 5, 5)


def test_conversations_and_grpo_rows_get_their_answers(project, teacher, tmp_path):
    user, blank = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": ""}
    project.write("train.jsonl", [{"messages": [user]}, {"messages": [user, blank]}])
    taught = {"messages": [user, {"role": "assistant", "content": "About Hi"}]}
    assert staged_rows(project, tmp_path)[0] == [taught, taught]
    project.write("train.jsonl", [{"prompt": "Hi", "level": 1}, {"prompt": "Yo", "answer": 2}])
    project.set({"train": {"method": "grpo", "rewards": ["exact_match"]}})
    assert [row["answer"] for row in staged_rows(project, tmp_path)[0]] == ["About Hi", 2]
    assert len(teacher.requests) == 1


def test_a_failed_call_is_made_again_only_on_request(project, teacher, tmp_path):
    teacher.script = lambda request: Raw(400) if question(request) == "topic7" else "ok"
    rows, profile = staged_rows(project, tmp_path)
    assert (len(rows), "--refresh makes the failed calls" in profile["warnings"][0]) == (39, True)
    teacher.script = lambda request: "ok"
    assert staged_rows(project, tmp_path)[0] == rows
    assert len(staged_rows(project, tmp_path, refresh=True)[0]) == 40
    assert (len(staged_rows(project, tmp_path)[0]), len(teacher.requests)) == (40, 41)


def test_two_commands_pay_once_for_the_rows_that_both_need(project, teacher):
    context, heard, go_on = load_context(project.spec), [], threading.Event()

    def ask(numbers):
        requests = [chat_request([{"role": "user", "content": str(n)}]) for n in numbers]
        with events.listening(heard.append):
            return Endpoints(context, f"{project.name}-0").ask("big", "teacher", requests)

    ask([0])
    teacher.script = lambda request: go_on.wait(60) and "ok"
    with ThreadPoolExecutor() as pool:
        first = pool.submit(ask, [1, 2])
        until(lambda: len(teacher.requests) == 3, "the first command's calls")
        assert ask([0])[0].text == "About 0"
        second = pool.submit(ask, [2, 3])
        until(lambda: "another command's calls" in str(heard), "the second command to wait")
        go_on.set()
    assert first.result()[1] == second.result()[0]
    assert sorted(map(question, teacher.requests)) == list("0123")


def test_the_teacher_is_not_paid_while_the_judge_fails_its_controls(project, teacher, serve):
    judge = serve(lambda request: "Verdict: A")
    project.set({"endpoints.j": judge.settings(), "data.holdout": 8, "evaluate.judge": "j"})
    assert run_directly(project.spec, until="data").code == "judge_untrusted"
    assert (len(judge.requests), teacher.requests) == (48, [])
    judge.script = sound_judge
    assert run_directly(project.spec, {"endpoints.j.model": "new"}, until="data").exit_code == 0
    assert len(teacher.requests) == 40


def test_a_small_budget_exits_4_and_a_larger_one_buys_only_the_rest(project, teacher):
    first = run_directly(project.spec, {"budget": 0.02}, until="data")
    bought = len(teacher.requests)
    assert (first.exit_code, 0 < bought < 40, teacher.bill <= 0.02) == (4, True, True)
    assert "the next call to the endpoint big" in first.error
    assert run_directly(project.spec, {"budget": 0.02}, until="data").exit_code == 4
    assert len(teacher.requests) == bought
    assert run_directly(project.spec, {"budget": 1}, until="data").status == "prepared"
    assert len(teacher.requests) == 40


def test_tokens_and_machines_share_the_budget(project, teacher, meter):  # noqa: F811
    dear = {"input": 5000, "output": 50_000}
    target = {"backend": "metered", "store": str(project.store), "hourly": 60}
    project.set({"endpoints.big.price": dear, "targets.m": target, "target": "m", "budget": 30})
    skipped = [name for check in CHECKS for name in check.names if name != "budget"]
    report = run_directly(project.spec, wait=False, skip_checks=skipped)
    (job,) = meter.values()
    tokens = teacher.bill * 500
    assert report.cost.tokens == pytest.approx(tokens)
    assert tokens > 4
    assert 29 <= tokens + job.worst <= 30


def test_a_sweep_pays_its_teacher_once_and_from_its_own_budget(project, teacher):
    def prepared(budget):
        points = [("train.seed=1",), ("train.seed=2",)]
        sweep = Sweep(str(project.set({"budget": budget}).spec), points, Options(), 1)
        sweep.prepare()
        return sweep.report()

    with pytest.raises(OverBudgetError, match="The sweep's budget"):
        prepared(0.02)
    assert prepared(1).cost.tokens == pytest.approx(teacher.bill)
    assert len(teacher.requests) == 40


def test_a_mistake_is_found_before_the_teacher_is_paid(project, teacher):
    for changes, said in (
        ({"model": "./nowhere"}, "nowhere"),
        ({"endpoints.big.secret": "UNSET_KEY"}, "UNSET_KEY is not set"),
        ({"endpoints.big.price": None, "budget": 1}, "without the price of the endpoint big"),
    ):
        report = run_directly(project.spec, changes, until="data")
        assert (report.exit_code, said in report.error) == (2, True), report.error
    assert teacher.requests == []


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"data.teacher": "bigg"}, "Did you mean 'big'"),
        ({"endpoints.big.url": "llm.example.com"}, "this is no address"),
        ({"endpoints.big.url": "http://127.0.0.1:9/v1?key=hunter2"}, "without a login or a query"),
        ({"endpoints.big.secret": "sk-hunter2-0123456789"}, "not a variable's name"),
        ({"endpoints.big.args": {"n": 4}}, "'n' is tunelock's to set"),
        ({"endpoints.big.args.max_tokens": "many"}, "Give a number above 0"),
        ({"train.method": "dpo"}, "sft and grpo alone"),
        ({"data.holdout": 4, "evaluate.metric": "judge"}, "needs a judge"),
        ({"data.holdout": 4, "evaluate": {"metric": "loss", "baseline": "endpoint:big"}}, "score"),
        ({"train": {"method": "grpo", "rewards": ["judge"]}}, "Add 'evaluate.judge'"),
    ],
)
def test_a_mistake_in_the_spec_is_named(project, teacher, changes, said):
    with pytest.raises(tunelock.InputError, match=said) as caught:
        load_context(project.set(changes).spec)
    assert "hunter2" not in str(caught.value)


def test_the_users_endpoint_lends_its_key_to_no_other_address(project, teacher, monkeypatch):
    monkeypatch.setenv("TUNELOCK_HOME", str(project.root / "home"))
    mine = {"url": "http://127.0.0.1:9/v1", "model": "m", "secret": "MY_KEY"}
    project.write("../home/config.yaml", json.dumps({"endpoints": {"big": mine, "own": mine}}))
    project.set({"endpoints.own": {"model": "other"}})
    big, own = (load_context(project.spec).spec.endpoints[name] for name in ("big", "own"))
    assert (big.secret, own.secret, own.model) == (None, "MY_KEY", "other")


def test_the_plan_of_the_example_gives_its_calls_and_sends_nothing(project, example):
    server, changes = example
    spec, quick = project.folder / "example", {"skip_checks": list(REHEARSAL)}
    plan = tunelock.plan(spec, overrides=changes, **quick)
    assert (plan.passed, plan.run, plan.steps["submit"].action) == (True, None, "run")
    assert (server.requests, project.store.exists()) == ([], False)
    teacher, baseline = plan.endpoints
    assert (teacher.purpose, teacher.calls, baseline.calls) == ("teacher", 324, 120)
    assert f"  Sent to {server.url}: the prompts of 324 rows that have no answer" in teacher.lines()
    run_directly(spec, changes, until="data")
    spent = sum(
        json.loads(f.read_text())["dollars"] for f in project.store.glob("ledgers/**/*.json")
    )
    assert 0 < spent < teacher.most
    plan = tunelock.plan(spec, overrides=changes, **quick)
    assert (bool(plan.run), [(c.calls, c.cached) for c in plan.endpoints]) == (True, [(0, 120)])
    stored = b"".join(file.read_bytes() for file in project.store.rglob("*") if file.is_file())
    assert b"k3y-of-the-endpoint" not in stored


def test_a_student_is_compared_with_its_teacher(project, teacher, evaluate):
    teacher.script = lambda request: route(question(request))
    shutil.copy(EXAMPLE / "tickets.jsonl", project.folder / "train.jsonl")
    gate = {"baseline": "endpoint:big", "gate": {"max_drop": 0.05}}
    project.set({"data.holdout": 120, "evaluate": gate})
    report = evaluate(route)
    verdict, text = report.evaluation, str(report)
    assert (verdict.metric, verdict.baseline, verdict.gate) == ("classification", 1, "passed")
    assert len(teacher.requests) == 324
    assert report.cost.tokens == pytest.approx(teacher.bill)
    assert "Baseline: the endpoint big (scripted)" in text
    assert "this measures agreement with the teacher" in text
    assert "for the endpoint, 1.0 for this model" in text
    assert verdict.endpoint.cost_per_1000 == pytest.approx(1000 * teacher.bill / 324, rel=0.05)
    assert "for 1,000 such requests" in Path(report.report_file).read_text()
    assert evaluate(lambda ticket: "billing", **{"evaluate.shots": 1}).evaluation.gate == "failed"


@pytest.mark.chaos
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_after_a_kill_only_the_calls_under_way_are_made_again(project, teacher, how):
    go_on = threading.Event()

    def script(request):
        if int(question(request).removeprefix("topic")) >= 20:
            go_on.wait(120)
        return "ok"

    teacher.script = script
    project.set({"endpoints.big.concurrency": 4, "budget": 1})
    command = project.start("run", "spec.yaml", "--until", "data")
    until(lambda: len(teacher.requests) == 24, "half of the calls")
    os.kill(command.pid, how)
    threading.Timer(0.5, go_on.set).start()
    assert project.finish(command).code != 0
    project.cli("run", "spec.yaml", "--until", "data")
    twice = [asked for asked, n in Counter(map(question, teacher.requests)).items() if n > 1]
    assert len(twice) == (4 if how == signal.SIGKILL else 0)
    tallies = project.store.glob("ledgers/**/*.json")
    assert teacher.bill <= sum(json.loads(file.read_text())["dollars"] for file in tallies) + 1e-9


@pytest.mark.chaos
def test_the_example_replaces_its_endpoint(project, example, smollm2):
    server, changes = example
    report = run_directly(project.folder / "example", {**changes, "model": str(smollm2)})
    print(report)
    assert (report.status, report.evaluation.gate) == ("succeeded", "passed"), str(report)
    assert report.evaluation.endpoint.candidate_output_tokens <= 8
    assert len(server.requests) == 324
