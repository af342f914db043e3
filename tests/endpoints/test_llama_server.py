"""The real SmolLM2 behind the real llama-server, as a teacher, a baseline and a judge."""

import json
import os
import signal
import subprocess
from collections import Counter

import httpx
import pytest

from tests.support.direct import run_directly
from tests.support.endpoint import Raw
from tests.support.llama import convert, llama_server
from tests.support.rigs import rig
from tests.support.waiting import until

pytestmark = pytest.mark.chaos

CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Italy": "Rome",
    "Spain": "Madrid",
    "Peru": "Lima",
    "Egypt": "Cairo",
    "Kenya": "Nairobi",
    "Canada": "Ottawa",
    "Norway": "Oslo",
    "Greece": "Athens",
    "Cuba": "Havana",
    "Poland": "Warsaw",
    "Austria": "Vienna",
    "Ireland": "Dublin",
    "Portugal": "Lisbon",
    "Sweden": "Stockholm",
    "China": "Beijing",
    "Russia": "Moscow",
    "Germany": "Berlin",
    "Hungary": "Budapest",
}


@pytest.fixture(scope="module")
def llama(smollm2, tmp_path_factory):
    file = convert(smollm2, tmp_path_factory.mktemp("llama") / "smollm2.gguf")
    quantized = file.with_name("q8.gguf")
    subprocess.run(
        [rig("llama/bin/llama-quantize"), file, quantized, "Q8_0"], check=True, capture_output=True
    )
    with llama_server(quantized, "--api-key", "k3y-of-llama", "--parallel", "4") as url:
        yield f"{url}/v1"


@pytest.fixture
def spec(project, llama, tiny_model, monkeypatch):
    monkeypatch.setenv("LLAMA_KEY", "k3y-of-llama")
    endpoint = {"url": llama, "model": "smollm2", "secret": "LLAMA_KEY", "concurrency": 4}
    endpoint |= {"price": {"input": 2.5, "output": 10}, "args": {"max_tokens": 64}}
    return project.set({"model": str(tiny_model), "endpoints.small": endpoint, "budget": 1})


def test_it_teaches_a_student_which_is_then_compared_with_it(spec, llama, serve):
    def relay(request):
        """Pass each call on as it is, so that the calls can be counted."""
        key = {"Authorization": "Bearer k3y-of-llama"}
        url = f"{llama}/chat/completions"
        answer = httpx.post(url, json=request, headers=key, timeout=120, trust_env=False)
        return Raw(answer.status_code, answer.json())

    calls = serve(relay)
    spec.write("rows.jsonl", [{"prompt": f"What is the capital of {land}?"} for land in CAPITALS])
    args = {"max_steps": 20, "learning_rate": 2e-2, "per_device_train_batch_size": 4}
    spec.set({"data": {"train": "rows.jsonl", "teacher": "small", "holdout": 6}})
    spec.set({"endpoints.small.url": calls.url, "train": {"lora": {"r": 8}, "args": args}})
    compared = {"metric": "token_f1", "baseline": "endpoint:small", "gate": {"max_drop": 0.05}}
    spec.set({"evaluate": {**compared, "max_new_tokens": 32}})
    command = spec.start("run", "spec.yaml")
    until(lambda: len(calls.requests) >= 10, "half of the calls")
    os.kill(command.pid, signal.SIGINT)
    assert (spec.finish(command).code, len(calls.requests) < len(CAPITALS)) == (130, True)
    # A random model of 2 layers is no match for its teacher.
    answer = spec.cli("run", "spec.yaml", code=3)
    print(answer.err, answer.out)
    assert list(Counter(map(json.dumps, calls.requests)).values()) == [1] * len(CAPITALS)
    assert "token_f1 on" in answer.out
    assert "100.0% ->" in answer.out
    assert "measures agreement with the teacher" in answer.out
    assert "for 1,000 such requests" in answer.out


def test_as_a_judge_it_fails_its_controls(spec):
    rows = [
        {"prompt": f"What is the capital of {land}?", "answer": f"The capital of {land} is {city}."}
        for land, city in CAPITALS.items()
    ]
    spec.write("rows.jsonl", rows)
    spec.set({"data": {"train": "rows.jsonl", "holdout": 10}})
    # Left to itself, it copies the JSON that it is given. A grammar makes it choose an answer.
    grammar = 'root ::= "Verdict: " ("A" | "B" | "tie")'
    spec.set({"endpoints.small": {"concurrency": 1, "args": {"grammar": grammar}}})
    report = run_directly(spec.set({"evaluate": {"metric": "judge", "judge": "small"}}).spec)
    replies = [json.loads(file.read_text())["reply"] for file in spec.store.glob("replies/*/*")]
    print(report, Counter((reply["ending"], reply["text"][:70]) for reply in replies))
    assert (report.code, len(replies), spec.jobs()) == ("judge_untrusted", 48, [])
    assert "unreadable" not in report.error
