"""Calls to an endpoint: the cache, retries, the budget and the key."""

import math
import threading
import time
from collections import Counter
from email.utils import formatdate

import pytest

from tests.support.endpoint import Raw, completion, question
from tunelock.endpoints import caller as calling
from tunelock.endpoints.caller import Caller
from tunelock.endpoints.client import Endpoint, chat_request
from tunelock.endpoints.meter import JobMeter, read_tallies
from tunelock.endpoints.replies import ReplyCache
from tunelock.errors import OutageError, OverBudgetError, TunelockError
from tunelock.store import open_store

KEY = "k3y-of-the-endpoint"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(calling, "_FIRST_PAUSE_SECONDS", 0.001)
    return open_store(str(tmp_path / "store"))


def ask(store, server, texts, budget=None, patience=600, **settings):
    endpoint = Endpoint("big", **server.settings(**settings))
    caller = Caller(endpoint, ReplyCache(store, endpoint), JobMeter(store, "t", budget), patience)
    return caller.ask([chat_request([{"role": "user", "content": str(text)}]) for text in texts])


def counted(store):
    return math.fsum(tally["dollars"] for tally in read_tallies(store, "t").values())


def test_a_reply_is_bought_once_and_settled_from_its_usage(store, serve):
    server = serve(lambda request: question(request).upper())
    assert [reply.text for reply in ask(store, server, "abca")] == list("ABCA")
    assert [reply.text for reply in ask(store, server, "dcb")] == list("DCB")
    assert sorted(map(question, server.requests)) == list("abcd")
    assert counted(store) == pytest.approx(server.bill)
    ask(store, server, "a", args={"max_completion_tokens": 9, "temperature": None})
    assert server.requests[-1].keys() == {"model", "messages", "max_completion_tokens"}
    assert ask(store, serve(lambda request: "another server"), "a")[0].text == "another server"


def test_calls_run_at_once_up_to_the_concurrency(store, serve):
    together, running, seen = threading.Barrier(4), set(), []

    def script(request):
        running.add(question(request))
        together.wait(60)
        seen.append(len(running))
        running.remove(question(request))
        return "ok"

    ask(store, serve(script), range(12), concurrency=4)
    assert max(seen) == 4


@pytest.mark.parametrize("form", ["seconds", "milliseconds", "date"])
def test_retry_after_is_honoured(store, serve, form):
    times, due = [], []

    def script(request):
        times.append(time.time())
        if due:
            return "ok"
        due.append(math.ceil(times[0] + 0.2) if form == "date" else times[0] + 0.2)
        headers = {
            "seconds": {"Retry-After": "0.2"},
            "milliseconds": {"retry-after-ms": "200"},
            "date": {"Retry-After": formatdate(due[0], usegmt=True)},
        }
        return Raw(429, headers=headers[form])

    assert ask(store, serve(script), "a")[0].text == "ok"
    assert times[1] >= due[0] - 0.01


def test_a_wait_beyond_its_patience_is_an_outage(store, serve):
    server = serve(lambda request: Raw(429, "slow down", {"Retry-After": "86400"}))
    with pytest.raises(OutageError, match="HTTP 429: slow down"):
        ask(store, server, "a")
    assert (len(server.requests), counted(store)) == (1, 0)


def test_under_429s_timeouts_and_a_small_budget_the_bill_stays_within_it(store, serve):
    tries, late, sleepers = Counter(), threading.Event(), []

    def script(request):
        number = int(question(request))
        tries[number] += 1
        if tries[number] == 1 and number % 3 == 0:
            return Raw(429, headers={"retry-after-ms": "5"})
        if tries[number] == 1 and number % 5 == 1:
            sleepers.append(threading.current_thread())
            late.wait(60)
        return "word " * 79

    server, budget = serve(script), 0.2
    for _ in range(2):
        with pytest.raises(OverBudgetError):
            ask(store, server, range(60), budget, timeout=0.5, concurrency=8)
    late.set()
    for thread in sleepers:
        thread.join(60)
    assert sleepers
    assert budget / 2 < server.bill <= counted(store) <= budget
    kept = len(store.sizes("replies"))
    server.script, server.requests = lambda request: "ok", []
    ask(store, server, range(60), 10)
    assert len(server.requests) == 60 - kept < 60


def test_racing_processes_share_one_allowance(store, serve):
    server, ended = serve(lambda request: "word " * 79), []

    def rank(number):
        with pytest.raises(OverBudgetError):
            ask(store, server, range(100 * number, 100 * number + 50), 0.3, concurrency=4)
        ended.append(number)

    threads = [threading.Thread(target=rank, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(ended) == 4
    assert 0 < server.bill <= 0.3


def test_a_reply_without_usage_counts_for_its_worst_case(store, serve):
    server = serve(lambda request: Raw(200, {"choices": [completion("ok")]}))
    ask(store, server, "a")
    assert counted(store) > 100 * 100 / 1e6


def test_only_the_named_key_is_sent_and_no_error_shows_it(store, serve, monkeypatch):
    monkeypatch.setenv("BIG_KEY", f"{KEY}\n")
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Own: for-openai\nauthorization: for-openai")
    server = serve(lambda request: "ok")
    ask(store, server, "a")
    ask(store, server, "b", secret="BIG_KEY")
    assert [h["Authorization"] for h in server.headers] == [None, f"Bearer {KEY}"]
    assert "for-openai" not in str([str(headers) for headers in server.headers])
    server.script = lambda request: Raw(401, f"{KEY} is wrong")
    with pytest.raises(TunelockError, match=r"401: \*\*\* is wrong. Check the value of BIG_KEY"):
        ask(store, server, "c", secret="BIG_KEY")


@pytest.mark.parametrize(
    ("raw", "code", "said"),
    [
        (Raw(404), "not_found", "ends in /v1"),
        (Raw(402), "payment_required", "Add credit"),
        (Raw(400, "no such field"), "invalid_input", "requests with HTTP 400: no such field"),
        (Raw(200, "<html>Welcome</html>"), "invalid_input", "sent no chat completion"),
        (Raw(307, headers={"Location": "/v1/elsewhere"}), "invalid_input", "HTTP 307"),
        (Raw(500), "unreachable", "keeps failing: HTTP 500"),
    ],
)
def test_a_fault_of_the_endpoint_ends_the_calls_early(store, serve, raw, code, said):
    server = serve(lambda request: raw)
    with pytest.raises(TunelockError, match=said) as caught:
        ask(store, server, range(1000), concurrency=4)
    assert (caught.value.code, len(server.requests) < 200) == (code, True)


def test_a_few_requests_that_it_cannot_answer_stop_no_other(store, serve):
    faults = {"a": Raw(400, "too long"), "b": Raw(500, "Failed to parse input")}
    server = serve(lambda request: faults.get(question(request), "ok"))
    endings = [reply.ending for reply in ask(store, server, "abcde")]
    assert endings == ["failed", "failed", "complete", "complete", "complete"]
    faults.clear()
    assert {reply.text for reply in ask(store, server, "abcde")} == {"ok"}


@pytest.mark.parametrize(
    ("choice", "ending"),
    [
        (completion("It beg", "model_length"), "cut"),
        (completion("It beg", "content_filter: RECITATION"), "refused"),
        ({"finish_reason": "content_filter: PROHIBITED_CONTENT"}, "refused"),
        (completion("Whole", "eos"), "complete"),
        (completion("Whole", None), "complete"),
    ],
)
def test_other_servers_words_for_an_ending_are_read(store, serve, choice, ending):
    server = serve(lambda request: Raw(200, {"choices": [choice]}))
    assert ask(store, server, "a")[0].ending == ending


@pytest.mark.parametrize("finish", ["error", "abort", "insufficient_system_resource"])
def test_a_reply_that_the_server_broke_off_is_asked_for_again(store, serve, finish):
    replies = iter([completion("It beg", finish), "Whole"])
    server = serve(lambda request: next(replies))
    assert ask(store, server, "a")[0].text == "Whole"
    assert counted(store) >= server.bill


def test_tool_calls_are_sent_and_read_in_the_form_of_the_api(store, serve):
    made = [{"type": "function", "function": {"name": "clock", "arguments": {"zone": "UTC"}}}]
    turns = [{"role": "assistant", "tool_calls": made}, {"role": "tool", "content": "9"}]
    call, result = chat_request(turns)["messages"]
    assert result["tool_call_id"] == call["tool_calls"][0]["id"]
    server = serve(lambda request: completion(None, "tool_calls", tool_calls=call["tool_calls"]))
    assert ask(store, server, "a")[0].tool_calls == [made[0]["function"]]
