"""`tunelock schema` agrees with the spec on what it accepts."""

import contextlib
import io
import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from pydantic import ValidationError
from ruamel.yaml import YAML

from tunelock.backends import backend_class
from tunelock.cli.commands.schema import schema as print_schema
from tunelock.errors import InputError
from tunelock.spec.root import Spec
from tunelock.spec.yaml import parse_yaml

ROOT = Path(__file__).parents[2]
SPECS = [*ROOT.glob("examples/**/spec.yaml"), *ROOT.glob("deployments/smoke-*.yaml")]


@pytest.fixture(scope="module")
def schema():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        print_schema()
    return json.loads(printed.getvalue())


def editor_says(schema, text):
    return [
        e.message for e in Draft202012Validator(schema).iter_errors(YAML(typ="safe").load(text))
    ]


def load(text):
    spec = Spec.model_validate(parse_yaml(text, "spec").value)
    for target in spec.targets.values():
        backend_class(target.backend).Options.model_validate(target.options)


def test_it_is_a_valid_schema_with_descriptions(schema):
    Draft202012Validator.check_schema(schema)
    assert schema["properties"]["model"]["description"].startswith("A Hub `id[@revision]`")
    assert (
        schema["properties"]["train"]["description"]
        == "How to train: with a built-in recipe, or with your own script."
    )
    assert "The execution role" in json.dumps(schema["$defs"]["Target"])


def test_every_shipped_spec_is_accepted(schema):
    assert len(SPECS) > 10
    assert {path: editor_says(schema, path.read_text()) for path in SPECS} == {p: [] for p in SPECS}


@pytest.mark.parametrize(
    "lines",
    [
        "data: rows.jsonl\nsource: .\nimage: team/image:1\nsecrets: HF_TOKEN",
        "data: {train: [a.csv, 2024], eval: {path: b.csv}, template: 'Q: {q}'}",
        "data: {train: [a.csv, {path: b.csv, where: {n: [1, a], ok: true, x: , y: z}}]}",
        "source: {git: a/b, ref: 1.10, packages: lib}",
        "image: {dockerfile: Dockerfile, build_args: {FAST: true, N: 2}}",
        "train:\nevaluate:\nrecovery:\ndownload:\ntargets:",
        "train: {method: GRPO, rewards: numeric, quantize: true, args: , env: {A: true, B: 1}}",
        "train: {rewards: [numeric, {name: 'a.py:f', weight: 2}], quantize: nf4, processes: auto}",
        "train: {method: script, args: [-n, 1], setup: ls, inputs: {a: x, b: {node: /y}}}",
        "evaluate: {baseline: 'run:x', stop: END, suites: {old: {data: old.csv}}}",
        "evaluate: {suites: }",
        "backup: a/b\npublish: ./out\nnotify: SLACK_URL\nsmoke: {targets: local}",
        "notify: [SLACK_URL]",
        "notify: {to: SLACK_URL, on: gate}",
        "targets: {a: {backend: sagemaker, max_runtime: 90m, fallbacks: ml.g5.xlarge}}",
        "targets: {a: {backend: sagemaker, tags: {on: true, n: 1}, max_pending: 2h}}",
        "targets: {a: {backend: hf_jobs, timeout: 2d, volumes: 'hf://datasets/a/b:/data'}}",
        "targets: {a: {backend: ssh, host: box, image: stock}, local: {store: here}}",
    ],
)
def test_both_accept_a_shorthand(schema, lines):
    text = f"name: 7\n{lines}"
    load(text)
    assert editor_says(schema, text) == []


@pytest.mark.parametrize(
    "lines",
    [
        "modle: a/b",
        "train: {metod: sft}",
        "train: {method: ppo}",
        "train: {rewards: [{name: numeric, wieght: 2}]}",
        "data: {train: {path: a.csv, limt: 3}}",
        "data: {train: a.csv, columns: {question: prompt}}",
        "evaluate: {suites: {old: {gate: {min_gian: 1}}}}",
        "evaluate: {shots: many}",
        "notify: {to: SLACK_URL, on: never}",
        "targets: {a: {backend: sagemaker, flavor: a10g-small}}",
        "targets: {a: {backend: sagemaker, fallbacks: [{spott: true}]}}",
        "targets: {a: {backend: hf_jobs, instance_type: ml.g5.xlarge}}",
        "targets: {a: {backend: local, host: box}}",
        "targets: {a: {backend: pbs}}",
        "targets: {a: {stor: here}}",
    ],
)
def test_both_refuse_a_mistake(schema, lines):
    text = f"name: mine\n{lines}"
    with pytest.raises((ValidationError, InputError)):
        load(text)
    assert editor_says(schema, text)


def test_a_target_may_leave_keys_to_the_users_config(schema):
    assert editor_says(schema, "name: a\ntargets: {aws: {spot: true}, box: {backend: ssh}}") == []
