"""One script, under AWS's `sagemaker-training` toolkit and under ours."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.direct import run_directly
from tests.support.rigs import rig
from tunelock.job.program.sagemaker_toolkit import toolkit_flags

# It names each folder by what it finds or puts there, since the two runs lie in other places.
SCRIPT = """
import json, os, sys

env = os.environ
about = json.loads(env["SM_TRAINING_ENV"])
names = {path: f"<{name}>" for name, path in about["channel_input_dirs"].items()}
names.update({path: f"<{name}>" for name, path in about.items() if name.endswith("_dir")})
names[about["job_name"]] = "<job>"


def named(text):
    for path in sorted(names, key=len, reverse=True):
        text = text.replace(path, names[path])
    return text


def read(*parts):
    with open(os.path.join(*parts)) as file:
        return file.read()


shown = [name for name in env if name.startswith(("SM_", "CURRENT_HOST", "TRAINING_JOB_NAME"))]
seen = {
    "arguments": [named(word) for word in sys.argv[1:]],
    "variables": {name: named(env[name]) for name in shown},
    "channels": {
        name: {file: read(path, file) for file in os.listdir(path)}
        for name, path in about["channel_input_dirs"].items()
    },
    "by the usual path": read(env["SM_INPUT_DIR"], "data", "extra", "one.txt"),
    "config": [
        json.loads(read(env["SM_INPUT_CONFIG_DIR"], name))
        for name in ("inputdataconfig.json", "resourceconfig.json")
    ],
    "epochs": json.loads(read(env["SM_INPUT_CONFIG_DIR"], "hyperparameters.json"))["epochs"],
    "starts in its code": os.path.samefile(".", env["SM_MODULE_DIR"]),
}
with open(os.path.join(env["SM_MODEL_DIR"], "seen.json"), "w") as file:
    json.dump(seen, file)
with open(os.path.join(env["SM_OUTPUT_DIR"], "data", "plot.txt"), "w") as file:
    file.write("plotted")
"""
PLAIN = {"epochs": 3, "lr": 0.001, "k": 5, "use-fp16": True, "title": 'it\'s a "run" é', "no": ""}
NESTED = {"layers": [1, "a"], "lora": {"r": 8, "a": 0.5}, "none": None, "sagemaker_own": 1}
CHANNELS = {"train": {"a.csv": "1", "b.csv": "2"}, "extra": {"one.txt": "only"}}


@pytest.fixture
def under_the_toolkit(tmp_path):
    def run(hyperparameters):
        base = tmp_path / "ml"
        host = {"current_host": "localhost", "hosts": ["localhost"]}
        group = {"instance_group_name": "homogeneousCluster", "instance_type": "local"}
        channel = {"TrainingInputMode": "File", "S3DistributionType": "FullyReplicated"}
        submitted = {
            "sagemaker_program": "train.py",
            "sagemaker_submit_directory": str(base / "code"),
        }
        config = {
            "hyperparameters": {k: json.dumps(v) for k, v in (hyperparameters | submitted).items()},
            "inputdataconfig": {
                name: {**channel, "RecordWrapperType": "None"} for name in CHANNELS
            },
            "resourceconfig": {
                **host,
                "current_instance_type": "local",
                "current_group_name": "homogeneousCluster",
                "instance_groups": [{**group, "hosts": host["hosts"]}],
                "network_interface_name": "lo",
            },
        }
        files = {f"input/config/{name}.json": json.dumps(value) for name, value in config.items()}
        for name, held in CHANNELS.items():
            files |= {f"input/data/{name}/{file}": text for file, text in held.items()}
        files |= {"code/train.py": SCRIPT, "model/.keep": "", "output/data/.keep": ""}
        for name, text in files.items():
            (base / name).parent.mkdir(parents=True, exist_ok=True)
            (base / name).write_text(text)
        variables = {"SAGEMAKER_BASE_DIR": str(base), "TRAINING_JOB_NAME": "a-job-of-aws"}
        train = rig("toolkit/ready").with_name("bin") / "train"
        done = subprocess.run([train], env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads((base / "model/seen.json").read_text())

    return run


def under_ours(project, hyperparameters):
    for name, held in CHANNELS.items():
        for file, text in held.items():
            project.write(f"{name}/{file}", text)
    project.script(
        SCRIPT, args=hyperparameters, inputs={"train": "train", "extra": "extra/one.txt"}
    )
    report = run_directly(project.spec)
    assert report.status == "succeeded", report.error
    assert Path(report.output_dir, "output-data/plot.txt").read_text() == "plotted"
    return json.loads(Path(report.output_dir, "seen.json").read_text())


def test_a_script_sees_the_same_arguments_variables_and_channels(project, under_the_toolkit):
    ours, theirs = under_ours(project, PLAIN), under_the_toolkit(PLAIN)
    assert ours["variables"] == theirs["variables"]
    assert ours == theirs
    assert (ours["channels"], ours["variables"]["SM_HP_USE-FP16"]) == (CHANNELS, "true")


def test_lists_mappings_and_the_platforms_own_keys_are_spelt_alike(project, under_the_toolkit):
    given = PLAIN | NESTED
    ours, theirs = under_ours(project, given), under_the_toolkit(given)
    assert toolkit_flags(given) == theirs["arguments"]
    assert ours["variables"] == theirs["variables"]


def test_rows_are_channels_too_and_a_number_keeps_its_spelling_only_as_a_flag(project):
    project.write("rows.jsonl", [{"prompt": "a", "completion": "b"}])
    project.script(
        "import json, os, sys\n"
        "seen = [sys.argv[1:], os.environ['SM_HPS'], os.listdir(os.environ['SM_CHANNEL_TRAIN'])]\n"
        "json.dump({'seen': seen}, open(os.environ['SM_MODEL_DIR'] + '/metrics.json', 'w'))\n"
    ).set({"data": "rows.jsonl"})
    later = ["--n", "4", "--fast", "--to=a=b", "--shift", "-1", "--sizes", "1", "02"]
    sets = ["train.args.lr=2e-3", "train.args.id=007", "train.args.n=3"]
    report = run_directly(project.spec, overrides=[*sets, f"train.extra_args={json.dumps(later)}"])
    flags = ["--id", "007", "--lr", "2e-3", "-n", "3", *later]
    settings = '{"fast":true,"id":"007","lr":0.002,"n":4,"shift":-1,"sizes":[1,"02"],"to":"a=b"}'
    assert report.metrics["seen"] == [flags, settings, ["train.jsonl"]]
