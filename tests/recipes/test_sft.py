import json
import logging
import warnings

import pytest

from tests.recipes.launches import ROWS, TOOLS, assistant, calling, user, weights_in
from tests.support.models import build_tiny_model
from tunelock.chat.loading import load_encoder
from tunelock.job.diagnosis import diagnose

IN_ORDER = {"train_sampling_strategy": "sequential", "num_train_epochs": 1}
SHORT = {"max_steps": 3, "per_device_train_batch_size": 4, "learning_rate": 1e-2}


def given(job):
    """Return the text and the supervised text of each row that the trainer saw."""
    return [
        (job.decode(ids[mask == 1]), job.decode(labels))
        for batch in job.batches
        for ids, mask, labels in zip(
            batch["input_ids"], batch["attention_mask"], batch["labels"], strict=True
        )
    ]


def logits(model):
    import torch

    with torch.no_grad():
        return model(torch.arange(20)[None]).logits


def test_the_trainer_gets_the_text_as_typed_with_loss_on_the_answers(launch, tiny_model):
    awkward = ["2024-01-05", "007", "NA", " 1.10 ", "\né\u2028🙂\r\n"]
    rows = [{"messages": [user(text), assistant(text)]} for text in awkward]
    rows += [{"text": "2024-01-05T00:00:00"}]
    rows += [{"messages": [user("a"), calling(code="007")], "tools": TOOLS}]
    rows += [{"messages": [user("b"), calling(count=1)]}]
    job = launch("sft", rows, args=IN_ORDER)

    *chats, plain, first_call, second_call = given(job)
    turns = "<|im_start|>user\n{0}<|im_end|>\n<|im_start|>assistant\n{0}<|im_end|>\n"
    assert chats == [(turns.format(text), f"{text}<|im_end|>") for text in awkward]
    assert plain == ("2024-01-05T00:00:00<|endoftext|>",) * 2
    assert json.dumps(TOOLS) in first_call[0]
    assert '"arguments": {"code": "007"}}' in first_call[1]
    assert '"arguments": {"count": 1}}' in second_call[1]

    (batch,) = job.batches
    lengths = batch["attention_mask"].sum(1).tolist()
    firsts = ((batch["labels"][:, 1:] >= 0).int().argmax(1) + 1).tolist()
    examples = [each for row in rows for each in load_encoder(tiny_model).examples(row)]
    measured = [(len(each.input_ids), each.first_supervised) for each in examples]
    assert measured == list(zip(lengths, firsts, strict=True))

    from transformers import AutoModelForCausalLM, AutoTokenizer

    exported = AutoTokenizer.from_pretrained(job.output)
    assert exported.apply_chat_template(rows[6]["messages"], TOOLS, tokenize=False) == first_call[0]
    plain_loss = AutoModelForCausalLM.from_pretrained(tiny_model)(**batch).loss.item()
    assert job.progress("loss")[0]["loss"] == pytest.approx(plain_loss, rel=1e-5)


def test_a_model_without_a_template_is_given_one(launch, tmp_path):
    model = build_tiny_model(tmp_path / "bare", template=None)
    job = launch("sft", ROWS["sft"][:1], model=model, args=IN_ORDER)
    assert given(job) == [("User:\nq0\n\nAssistant:\nab<|endoftext|>\n", "ab<|endoftext|>")]
    assert "Assistant:" in (job.output / "chat_template.jinja").read_text()


def test_a_template_of_ones_own_is_exported_with_its_variables(launch):
    from transformers import AutoTokenizer

    source = "{{ mood }}{% for m in messages %}[{{ m.content }}<|im_end|>{% endfor %}"
    args = {"chat_template_path": "t.jinja", "chat_template_kwargs": {"mood": "calm"}}
    job = launch("sft", ROWS["sft"][:1], files={"t.jinja": source}, args=IN_ORDER | args)
    exported = AutoTokenizer.from_pretrained(job.output)
    rendered = exported.apply_chat_template(ROWS["sft"][0]["messages"], tokenize=False)
    assert given(job)[0][0] == rendered == "calm[q0<|im_end|>[ab<|im_end|>"


def test_rows_lost_to_max_length_are_counted(launch):
    pairs = [("a", "b"), ("a", "b" * 50), ("a" * 50, "b")]
    rows = [{"messages": [user(question), assistant(answer)]} for question, answer in pairs]
    job = launch("sft", rows, args=IN_ORDER | {"max_length": 30})
    assert len(given(job)) == 2
    assert "1 of 3 rows of train.jsonl are dropped" in job.warnings
    assert "1 of 3 rows of train.jsonl are cut" in job.warnings


def test_packed_rows_keep_their_labels(launch):
    job = launch("sft", ROWS["sft"][:2], args=IN_ORDER | {"packing": True})
    ((labels,),) = [batch["labels"] for batch in job.batches]
    assert sorted(job.decode(labels).split("<|im_end|>")) == ["", "ab", "abab"]


def test_an_adapter_loads_with_plain_peft_and_equals_its_merged_form(launch, tiny_model, tmp_path):
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoModelForCausalLM

    base = {"name": str(build_tiny_model(tmp_path / "known-as")), "revision": "abc"}
    job = launch("sft", ROWS["sft"], lora={"r": 2}, args=SHORT, base=base)
    merged = launch("sft", ROWS["sft"], lora={"r": 2}, args=SHORT, merge=True)

    config = job.exported("adapter_config.json")
    assert (config["base_model_name_or_path"], config["revision"]) == tuple(base.values())
    tuned = logits(AutoPeftModelForCausalLM.from_pretrained(job.output))
    assert tuned.allclose(logits(AutoModelForCausalLM.from_pretrained(merged.output)), atol=1e-4)
    assert not tuned.allclose(logits(AutoModelForCausalLM.from_pretrained(tiny_model)), atol=1e-2)
    assert not (merged.output / "adapter_config.json").exists()
    for export in (job, merged):
        ends = export.exported("generation_config.json")["eos_token_id"]
        assert export.decode(ends) == "<|im_end|><|endoftext|>"


def test_every_step_is_reported_whatever_is_logged(launch):
    job = launch("sft", ROWS["sft"], validation=ROWS["sft"][:2], args=SHORT | {"logging_steps": 2})
    assert job.progress("step")[0] == {"step": 0, "total": 3}
    losses = {record["step"]: record["loss"] for record in job.progress("loss")}
    assert list(losses) == [1, 2, 3]
    phases = {record["phase"] for record in job.progress("phase")}
    assert phases == {"loading", "training", "validating", "saving", "exporting"}
    assert job.progress("finished") == [{"finished": True}]
    metrics = job.exported("metrics.json")
    assert metrics["steps"] == 3
    assert metrics["train_loss"] == pytest.approx(sum(losses.values()) / 3)
    assert metrics["eval_loss"] == job.progress("eval_loss")[-1]["eval_loss"]


def test_the_best_checkpoint_is_kept_and_exported_even_after_a_move(launch):
    # Learning to say "ab" soon makes this answer less likely.
    validation = [{"messages": [user("q1"), assistant("XYZ" * 20)]}]
    args = SHORT | {"max_steps": 8, "eval_steps": 1, "save_steps": 1}
    options = {"validation": validation, "args": args, "keep_best": True, "keep_checkpoints": 2}
    job = launch("sft", ROWS["sft"], **options)
    best = min(job.progress("eval_loss"), key=lambda record: record["eval_loss"])
    assert best["step"] < 7
    assert job.finished_steps == [best["step"], 7, 8]
    assert job.weights == weights_in(job.checkpoint(best["step"]))
    assert job.exported("metrics.json")["eval_loss"] == best["eval_loss"]

    moved = job.checkpoints.rename(job.folder / "moved")
    resumed = launch("sft", ROWS["sft"], resume_from=moved / "checkpoint-7", **options)
    assert resumed.weights == job.weights


def test_a_nan_loss_is_shown_and_never_saved(launch):
    args = SHORT | {"learning_rate": 1e30, "max_steps": 5, "save_steps": 1}
    job = launch("sft", ROWS["sft"], args=args, exit_code=1)
    ruined = [record["step"] for record in job.progress("loss") if record["loss"] == "nan"]
    assert ruined
    assert not set(ruined) & set(job.finished_steps)
    assert not job.progress("finished")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"args": {"learning_rat": 1}}, "Did you mean 'learning_rate'?"),
        ({"args": {"warmup_ratio": 0.1}}, "Did you mean 'warmup_steps'?"),
        ({"args": {"learning_rate": "fast"}}, "learning_rate is 'fast'. Give a number"),
        ({"args": {"per_device_train_batch_size": 0}}, "per_device_train_batch_size is 0"),
        ({"args": {"lr_scheduler_type": "cosin"}}, "cosine"),
        ({"args": {"output_dir": "x"}}, "output_dir cannot be set"),
        ({"args": {"report_to": "wanb"}}, "Did you mean 'wandb'?"),
        ({"args": {"max_length": 4}}, "No row of train.jsonl has an answer"),
        ({"args": {"eval_strategy": "epoch"}}, "Set data.validation"),
        ({"args": {"chat_template_path": "t.jinja"}}, "'t.jinja', which is not a file"),
        ({"keep_best": True, "args": {"eval_strategy": "no"}}, "Leave train.args.eval_strategy on"),
        ({"lora": {"rank": 4}}, "Did you mean 'r'?"),
        ({"lora": {"target_modules": ["q_proj", "v_prj"]}}, "Did you mean 'v_proj'?"),
        ({"lora": {"layers_to_transform": [9]}}, "layers_to_transform"),
    ],
)
def test_a_mistake_ends_in_one_clear_line(launch, config, expected):
    job = launch("sft", ROWS["sft"], exit_code=2, **config)
    assert job.error.startswith("tunelock.errors.InputError: ")
    assert expected in job.error


def test_a_job_without_its_gpus_does_not_train_on_the_cpu(launch, monkeypatch):
    import torch

    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 7)
    job = launch("sft", ROWS["sft"], environment={"TUNELOCK_GPUS": 8}, exit_code=1)
    assert "needs 8 GPUs, and CUDA sees only 7" in job.error
    assert diagnose(job.stderr, 1).cause == "hardware"
    assert not job.batches


def test_only_known_noise_is_kept_out_of_the_log(caplog, recwarn):
    from tunelock.recipes.program import quiet

    with quiet():
        for text in ("The tokenizer has new PAD/BOS/EOS tokens", "Some weights were not saved"):
            logging.getLogger("trl").warning(text)
            warnings.warn(text, stacklevel=1)
    assert caplog.messages == [str(w.message) for w in recwarn] == ["Some weights were not saved"]
