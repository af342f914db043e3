"""What a user is told when the evaluation's job runs out of memory."""

import pytest

from tests.support.direct import evaluate_directly
from tunelock.pipeline.loading import load_context


@pytest.mark.parametrize(
    "line",
    ["torch.OutOfMemoryError: CUDA out of memory.", "OSError: [Errno 12] Cannot allocate memory"],
)
def test_the_advice_names_the_evaluation_s_keys(project, tiny_model, line):
    project.sft(tiny_model).set({"train.setup": [f"echo '{line}'; exit 1"], "evaluate.gate": None})
    advice = evaluate_directly(load_context(project.spec)).diagnosis["advice"]
    assert "evaluate.target" in advice
    assert "train.args" not in advice
