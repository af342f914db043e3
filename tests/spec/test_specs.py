"""Specs as people write and save them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunelock.errors import InputError
from tunelock.pipeline.loading import load_context
from tunelock.runs.options import Options, format_overrides
from tunelock.spec.loading import Draft

SPEC = """\
name: no
model: owner/model
data:
  train: rows.jsonl   # é
  system: no
train:
  lora: {r: 8}
  args: {learning_rate: 2e-3, max_steps: 12}
"""
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text(),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content, *overrides, **options):
        (tmp_path / "spec.yaml").write_bytes(content.encode() if type(content) is str else content)
        return load_context("spec.yaml", Options(overrides=list(overrides), **options)).spec

    return load


def test_numbers_and_words_are_read_as_meant(load):
    spec = load(SPEC)
    assert (spec.name, spec.data.system) == ("no", "no")
    assert spec.train.args == {"learning_rate": 0.002, "max_steps": 12}


def test_a_byte_order_mark_and_windows_line_ends_do_not_count(load):
    assert load(SPEC.replace("\n", "\r\n").encode("utf-8-sig")) == load(SPEC)


@pytest.mark.parametrize(
    ("content", "place"),
    [
        ("\ufeffname: a\n# słońce\n".encode() + b"# \x96\n", "3: the byte 0x96"),
        ("name: a\n".encode("utf-16"), "1: the byte 0xFF"),
        ("name: a\n".encode("utf-16-le"), "1: the byte 0x00"),
    ],
)
def test_a_spec_that_is_not_utf8_is_refused_with_its_line(load, content, place):
    with pytest.raises(InputError, match=f"spec.yaml:{place} .*Save the file as UTF-8"):
        load(content)


def test_a_no_break_space_after_a_key_is_named(load):
    with pytest.raises(InputError, match="Line 1 has a no-break space"):
        load("name:\xa0a\nmodel: b\n")


def test_every_mistake_is_reported_at_once_with_its_line(load):
    wrong = (
        SPEC.replace("  lora:", "  loar:") + "evaluate:\n  metric: exact_mach\n  gate: 3\nname: b\n"
    )
    with pytest.raises(InputError) as caught:
        load(wrong, "train.seed=many", target="awz")
    lines = str(caught.value).splitlines()
    assert lines[0] == "The spec has 6 mistakes:"
    for expected in (
        "spec.yaml:1: name: is given again on line 12",
        "spec.yaml:7: train.loar: unknown key. Did you mean 'lora'?",
        "spec.yaml:10: evaluate.metric: 'exact_mach' is unknown. Did you mean 'exact_match'?",
        "spec.yaml:11: evaluate.gate: got 3",
        "--set: train.seed: got 'many'",
        "--target: target: 'awz' is not under 'targets'",
    ):
        assert any(expected in line for line in lines), lines


def test_set_merges_deeply(load):
    spec = load(
        SPEC, "train.args.max_steps=3", "train={lora: {lora_alpha: 4}}", "data.train.limit=5"
    )
    assert spec.train.args == {"learning_rate": 0.002, "max_steps": 3}
    assert spec.train.lora == {"r": 8, "lora_alpha": 4}
    assert (spec.data.train.path, spec.data.train.limit) == (["rows.jsonl"], 5)


def test_set_reaches_beside_a_short_form(load):
    short = SPEC.replace("rows.jsonl", "[a.csv, b.csv]\n  template: '{q}'") + "notify: SLACK_URL\n"
    changes = ("data.train.1=c.csv", "data.train.limit=5", "data.template.text='{t}'")
    spec = load(short, *changes, "notify.on=success")
    assert (spec.data.train.path, spec.data.train.limit) == (["a.csv", "c.csv"], 5)
    assert spec.data.template == {"prompt": "{q}", "text": "{t}"}
    assert (spec.notify.to, spec.notify.on) == (["SLACK_URL"], ["success"])


@given(VALUES)
def test_a_python_callers_value_survives_the_trip_through_set(value):
    spec = {"name": "a", "model": "o/m", "data": "rows.jsonl"}
    overrides = format_overrides({"train.args.value": value})
    found = load_context(spec, Options(overrides=overrides)).spec.train.args["value"]
    assert json.dumps(found) == json.dumps(value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is not a spec"),
        ("name: a\ntrain:\n\tmethod: sft\n", "spec.yaml:3: .*spaces, not tabs"),
        ("#" * 300_000, "larger than 256 KiB"),
        ("a: &a [*a]", "more than 20,000 values or 32 levels"),
        (SPEC + "evaluate: {gate: {min_gain: 0.1}}", "needs held-out rows"),
        (
            SPEC + f"targets: {{a: {{backend: sagemaker, environment: {{HF_TOKEN: {'x' * 20}}}}}}}",
            "HF_TOKEN looks like a secret",
        ),
        (SPEC.replace("name: no", "name: ../up"), "cannot name a run"),
        (SPEC + "source: https://me:hunter2@host/repo.git", r"^(?!.*hunter2).*holds a password"),
        (SPEC + "  rewards: [{name: numeric, weight: .nan}]", "weight: got nan"),
        (SPEC + "max_steps: 3", "max_steps: unknown key. Did you mean 'train.args.max_steps'"),
        (SPEC + "target: aws", "Add it, like 'targets: {aws: {backend: sagemaker}}'"),
    ],
    ids=range(11),
)
def test_refusals(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_targets_may_stand_in_the_users_config(load, tmp_path, monkeypatch):
    monkeypatch.setenv("TUNELOCK_HOME", str(tmp_path))
    (tmp_path / "config.yaml").write_text("targets:\n  disk: {backend: local, store: /mnt/a}\n")
    assert load(SPEC, target="disk").targets["disk"].store == "/mnt/a"
    assert load(SPEC + "targets: {disk: {store: /mnt/b}}").targets["disk"].store == "/mnt/b"


@pytest.mark.parametrize(
    ("values", "override", "expected"),
    [
        (
            {"evaluate": {"judge": "api"}},
            "evaluate.judge.rubric=Brief",
            {"evaluate": {"judge": {"endpoint": "api", "rubric": "Brief"}}},
        ),
        (
            {"evaluate": {"judge": "api"}},
            "evaluate.judge={rubric: Brief}",
            {"evaluate": {"judge": {"endpoint": "api", "rubric": "Brief"}}},
        ),
        (
            {"data": {"train": ["a.csv", "b.csv"]}},
            "data.train.1.limit=5",
            {"data": {"train": ["a.csv", {"path": "b.csv", "limit": 5}]}},
        ),
    ],
)
def test_set_reaches_into_a_bare_value_and_keeps_it(values, override, expected, tmp_path):
    draft = Draft.from_values(values, tmp_path, "spec")
    draft.override([override])
    assert draft.values == expected
