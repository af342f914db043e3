"""Each spec in examples/ passes, changed only in where its platform and its files are."""

import shutil
import subprocess
from pathlib import Path

import pytest

import tunelock
from tests.planning.rigs import TORCH_CHECKS, states
from tests.support.aws.stack import Stack
from tests.support.models import build_tiny_model
from tests.support.rigs import rig

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = sorted(spec.parent.relative_to(EXAMPLES).as_posix() for spec in EXAMPLES.rglob("spec.yaml"))
# Its run is not known until its teacher has answered. tests/endpoints plans and runs it.
NAMES.remove("distill")
# Nor is a chain's, until the stage before the last has trained.
NAMES.remove("stages")
RECIPES = ["dpo", "grpo", "sft"]
GSM8K = "---\nconfigs:\n- config_name: main\n  data_files: [{split: train, path: main/*}]\n---\n"


def on_the_hub(bench, folder):
    # The SFT example trains the layers from the 15th to the 29th.
    model = build_tiny_model(bench.project.root / "model", num_hidden_layers=30)
    for name in ("HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen2.5-0.5B-Instruct"):
        bench.hub.commit_folder(name, model)
    sums = "".join(f"What is {n} + 1?,One more. #### {n + 1}\n" for n in range(120))
    files = {"README.md": GSM8K, "main/train.csv": f"question,answer\n{sums}"}
    bench.hub.commit("openai/gsm8k", files, kind="dataset")
    return {}


def in_an_account(bench, folder):
    Stack.deploy(bench.aws)
    bench.aws.client("s3").create_bucket(Bucket="my-bucket")
    bench.aws.client("s3").put_object(Bucket="my-bucket", Key="prepared/rows.txt", Body=b"a\n")
    return {}


def on_a_node(bench, folder):
    node = bench.fixture("sshd").target()
    return {**node, "train.inputs.tokens.node": str(bench.project.control)}


def in_git(bench, folder):
    commit = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-qm", "Run"]
    for command in (["init", "-qb", "my-branch"], ["add", "."], commit):
        subprocess.run(["git", *command], cwd=folder / "repository", check=True)
    return {"source.git": (folder / "repository").as_uri()}


SETTINGS = {
    **dict.fromkeys(RECIPES, on_the_hub),
    **dict.fromkeys(["migrate/function", "migrate/image", "migrate/spot"], in_an_account),
    "migrate/node": on_a_node,
    "migrate/git": in_git,
}


def plan_of(bench, name, skipped):
    folder = shutil.copytree(EXAMPLES / name, bench.project.root / "example")
    overrides = SETTINGS[name](bench, folder) if name in SETTINGS else {}
    plan = tunelock.plan(folder, overrides=overrides, skip_checks=skipped)
    assert plan.passed, plan.failures
    assert (plan.run is not None, plan.steps["submit"].action) == (True, "run"), plan.checks
    return plan


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.chaos] * n.startswith("migrate/")) for n in NAMES]
)
def test_it_passes(bench, name):
    plan_of(bench, name, TORCH_CHECKS)


def test_the_chain_passes(bench, monkeypatch):
    monkeypatch.setenv("TUNELOCK_LLAMA_CPP", str(rig("llama")))
    folder = shutil.copytree(EXAMPLES / "stages", bench.project.root / "example")
    plan = tunelock.plan(folder, overrides=on_the_hub(bench, folder), skip_checks=TORCH_CHECKS)
    assert plan.passed, plan.failures


@pytest.mark.chaos
@pytest.mark.parametrize("name", RECIPES)
def test_it_passes_its_rehearsal(bench, name):
    found = states(plan_of(bench, name, []))
    assert {found[check] for check in TORCH_CHECKS} <= {"ok", "warning"}
