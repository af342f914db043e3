"""`plan` says how the evaluation will load its models, and refuses one that it could not load."""

import pytest

from tests.checks.subjects import sizes
from tests.planning.rigs import TORCH_CHECKS, said, states

CHECK = "evaluation-memory"
OTHERS = [*TORCH_CHECKS, "gpu-memory", "host-memory", "disk"]
LLAMA_14B = sizes(5120, 40, 40, 8, 17408, 151_936)
LLAMA_70B = sizes(8192, 80, 64, 8, 28672, 128_256)
QLORA = {"train.quantize": "4bit"}


@pytest.mark.parametrize(
    ("shape", "flavor", "changes", "state", "words"),
    [
        (LLAMA_14B, "a10g-large", QLORA, "ok", "takes 1 GPU, in 4 bits"),
        (LLAMA_14B, "a10g-largex4", QLORA, "ok", "Each of 2 copies of the model takes 2 GPUs"),
        (LLAMA_14B, "a10g-large", {}, "failed", "bitsandbytes, which the job lacks"),
        (LLAMA_14B, "cpu-upgrade", {}, "failed", "evaluate.target"),
        (LLAMA_70B, "a10g-large", QLORA, "failed", "RAM are too few"),
        ({}, "a10g-large", {"evaluate.engine": "vllm"}, "warning", "transformers generates"),
    ],
)
def test_the_evaluation_must_fit(bench, shape, flavor, changes, state, words):
    bench.reshape(**shape).set({**bench.hf.target(flavor=flavor), **changes})
    plan = bench.plan(OTHERS)
    assert states(plan)[CHECK] == state
    assert words in said(plan, CHECK)
