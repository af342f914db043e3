import json
from pathlib import Path

import pytest

from tests.support.direct import evaluate_directly
from tests.support.endpoint import serve  # noqa: F401
from tests.support.models import build_tiny_model
from tests.support.needs import needs
from tunelock.pipeline.evaluating.answers import AnswerCache
from tunelock.pipeline.loading import load_context
from tunelock.runs.options import Options, format_overrides


@pytest.fixture(scope="session")
def smollm2():
    """The real model's folder, from the developer's own Hugging Face cache."""
    cached = Path.home() / ".cache/huggingface/hub/models--HuggingFaceTB--SmolLM2-135M-Instruct"
    weights = sorted(cached.glob("snapshots/*/model.safetensors"))
    needs(weights, "the model that `hf download HuggingFaceTB/SmolLM2-135M-Instruct` gets")
    return weights[0].parent


@pytest.fixture
def evaluate(project, monkeypatch, tmp_path):
    """Run `eval` on the project's spec. Functions of a question stand for the generation job."""
    tuned = build_tiny_model(tmp_path / "tuned", seed=1)

    def run(candidate, baseline=None, **overrides):
        def answer(request, line):
            model = candidate if request.name.endswith("candidate") else baseline
            given = model(json.loads(line)["prompt"][-1]["content"])
            given = {"text": given} if isinstance(given, str) else given
            return {"capped": False, "tokens": len(given["text"].split()), **given}

        def obtain(self, requests, job_for):
            lines = {each.key: each.prompts.read_text().splitlines() for each in requests}
            return {each.key: [answer(each, line) for line in lines[each.key]] for each in requests}

        monkeypatch.setattr(AnswerCache, "obtain", obtain)
        context = load_context(project.spec, Options(overrides=format_overrides(overrides)))
        return evaluate_directly(context, str(tuned))

    return run
