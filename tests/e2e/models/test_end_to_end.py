"""Tiny real models through the whole flow."""

import shutil
from pathlib import Path

import pytest

import tunelock
from tunelock.runs.catalog import find_run
from tunelock.runs.follow_up import FollowUp


@pytest.fixture
def sft(project, tiny_model):
    return project.sft(tiny_model)


def test_a_model_learns_is_judged_and_nothing_is_paid_for_twice(sft):
    sft.write("own.py", "def short(answer):\n    return len(answer) < 3")
    sft.write(
        "old.csv", "q,a\nIs 3 fine?,ok\n" + "".join(f"Who is {n}?,me\n" for n in (*range(8), 0))
    )
    old = {"data": "old.csv", "columns": {"prompt": "q", "completion": "a"}, "metric": "loss"}
    suites = {"shown": {"metric": "own.py:short", "baseline": {"shots": 2}}, "old": old}
    first = sft.set({"evaluate.suites": suites}).cli("run", "spec.yaml")
    assert "exact_match on 20 held-out rows: 0.0% -> 100.0% (better)" in first.out
    assert "Precision: float32 for both models." in first.out
    assert "AutoPeftModelForCausalLM.from_pretrained" in first.out
    assert len(sft.jobs()) == 1

    sft.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    again = sft.cli("run", "spec.yaml").err
    del sft.environment["PYTHONPROFILEIMPORTTIME"]
    imported = {line.split("|")[-1].strip() for line in again.splitlines()}
    assert "tunelock.pipeline.evaluating.step" in imported
    assert not imported & {"prefect", "jinja2", "tokenizers", "numpy", "sympy"}

    strict = sft.cli("run", "spec.yaml", "--set", "evaluate.gate.min_gain=0.95", "--json", code=3)
    assert strict.json["evaluation"]["gate"] == "inconclusive"
    shown, old = strict.json["evaluation"]["suites"].values()
    assert (shown["candidate"], shown["against"]) == (1, "the base model with 2 examples")
    assert (old["n"], old["overlapping"], old["repeated"], old["lower_is_better"]) == (
        8,
        1,
        1,
        True,
    )
    assert old["gain"] == pytest.approx(old["baseline"] - old["candidate"])
    sft.write("own.py", "def short(answer):\n    return None")
    forgetful = sft.run(overrides={"evaluate.suites.old.gate.max_score": 0.1})
    assert forgetful.evaluation.suites["shown"].unparsed == 20
    assert (forgetful.exit_code, forgetful.evaluation.reasons[0][:5]) == (3, "old: ")
    assert (
        tunelock.evaluate(forgetful.run, overrides={"evaluate.metric": "f1"}).evaluation.gain > 0.5
    )
    with pytest.raises(tunelock.InputError, match="not its worst score"):
        sft.run(overrides={"evaluate.suites.shown.lower_is_better": True})
    elsewhere = {"name": "other", "model": sft.values["model"], "targets": sft.values["targets"]}
    elsewhere["evaluate"] = {"data": str(sft.folder / "train.jsonl"), "gate": {"min_score": 1}}
    with pytest.raises(tunelock.InputError, match="holds every held-out row"):
        tunelock.evaluate(elsewhere, model=f"run:{forgetful.run}")
    assert len(sft.jobs()) == 1

    from peft import AutoPeftModelForCausalLM
    from transformers import AutoTokenizer, GenerationConfig

    folder = strict.json["output_dir"]
    tokenizer, turn = (
        AutoTokenizer.from_pretrained(folder),
        {"role": "user", "content": "Is 7 fine?"},
    )
    prompt = tokenizer.apply_chat_template([turn], add_generation_prompt=True, return_tensors="pt")
    decoding = GenerationConfig.from_pretrained(folder, max_new_tokens=9)
    model = AutoPeftModelForCausalLM.from_pretrained(folder)
    ids = model.generate(**prompt, generation_config=decoding)
    assert tokenizer.decode(ids[0]).endswith("assistant\nok<|im_end|>")


@pytest.mark.chaos
def test_checkpoints_other_models_and_prompts_are_tried_without_training(sft, tiny_model):
    trained = sft.set({"train.args.save_steps": 10}).run()
    timid = sft.cli("run", "spec.yaml", "--set", "train.args.learning_rate=1e-9", "--json", code=3)
    assert timid.json["changes"] == ["train.args.learning_rate: 0.02 -> 1e-09"]
    assert (timid.json["steps"]["data"], timid.json["evaluation"]["gate"]) == ("cached", "failed")
    assert [*FollowUp.of(find_run(timid.json["run"]).training).names().values()] == ["candidate"]

    early = tunelock.evaluate(trained.run, checkpoint=20)
    assert (early.evaluation.baseline, early.evaluation.candidate) == (0, 1)
    jobs = sft.jobs()
    rival = sft.cli("eval", timid.json["run"], "--baseline", trained.run, "--json", code=3)
    assert (rival.json["evaluation"]["gain"], sft.jobs()) == (-1, jobs)
    rows = ("--data", "eval.jsonl", "--set", "evaluate.max_new_tokens=4")
    assert "0.0% -> 100.0% (better)" in sft.cli("eval", trained.output_dir, *rows).out
    tunelock.publish(trained.run, str(sft.root / "released"))
    shutil.copytree(tiny_model, sft.folder / tiny_model.name)
    released = sft.cli("eval", "../released", *rows[:2], "--json").json["evaluation"]
    assert (released["candidate"], released["settings"]) == (1, {"max_new_tokens": 4})
    assert "0.0% (95% interval 0.0% to 16.1%)" in sft.cli("eval", tiny_model, *rows).out
    (exchange,) = sft.cli("ask", trained.run, "Is 7 fine?", "--max-new-tokens", 5, "--json").json
    plain = {"reasoning": None, "tool_calls": [], "malformed_call": False}
    assert exchange["tuned"] == {"text": "ok", "capped": False, **plain} != exchange["base"]


@pytest.mark.without_prefect
def test_full_sft_from_the_hub_chains_into_dpo(sft, hub, tiny_model):
    hub.commit("acme/tiny", {file.name: file.read_bytes() for file in tiny_model.iterdir()})
    sft.set({"model": "acme/tiny", "data.eval": None, "evaluate": None, "train.lora": None})
    first = sft.set({"train.args.max_steps": 2}).run()
    assert Path(first.output_dir, "model.safetensors").is_file()
    hub.commit("acme/tiny", {"README.md": "The branch has moved."})
    hub.fail_with = 503
    assert sft.run().run == first.run

    shutil.rmtree(first.output_dir)
    sft.write("pairs.jsonl", [{"prompt": "Fine?", "chosen": "ok", "rejected": "no"}] * 4)
    changes = {"model": f"run:{first.run}", "data.train": "pairs.jsonl", "train.method": "dpo"}
    second = sft.run(overrides=changes)
    assert second.status == "succeeded", second.error
    assert second.metrics["rewards/margins"] > 0


@pytest.mark.without_prefect
def test_rows_that_cannot_be_scored_are_refused_before_training(sft):
    sft.write("eval.jsonl", [{"text": "No question, no answer."}])
    with pytest.raises(tunelock.InputError, match="cannot be scored"):
        sft.run(overrides={"evaluate.metric": "exact_match"})
    assert sft.jobs() == []
