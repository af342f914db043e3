"""A user's program, run as it is."""

import json
import platform
import shutil
import subprocess
import sys
import tarfile
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

import tunelock
from tests.support.direct import run_directly
from tests.support.rigs import rig
from tunelock.job.runtime import add_bytecode, write_runtime

pytestmark = pytest.mark.without_prefect

TELL = """
import json, os, pathlib, sys

def main():
    told = {"args": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd()}
    told["files"] = {a: pathlib.Path(a).read_text() for a in sys.argv[1:] if os.path.isfile(a)}
    told["env"].pop("MY_SECRET", None)
    pathlib.Path(os.environ["TUNELOCK_OUTPUT_DIR"], "told.json").write_text(json.dumps(told))

if __name__ == "__main__":
    main()
"""
AWKWARD = 'a b; $(touch pwned) `x` \'q\' "d" *\nsecond line {"json": 1}'


def told(report):
    report = report if isinstance(report, dict) else report.model_dump()
    assert report["status"] == "succeeded", report["error"]
    return json.loads(Path(report["output_dir"], "told.json").read_text())


@pytest.mark.parametrize("entry", ["pkg/tell.py", "pkg.tell", "pkg.tell:main", "go.sh"])
def test_every_kind_of_entry_gets_its_arguments_as_data(project, entry):
    project.write("pkg/tell.py", TELL)
    project.write("go.sh", 'python pkg/tell.py "$@"')
    project.set({"train": {"method": "script", "entry": entry, "args": [AWKWARD, "", "007"]}})
    assert told(project.run())["args"] == [AWKWARD, "", "007"]


def test_a_mapping_of_arguments_and_those_after_two_dashes(project):
    args = {
        "lr": 0.002,
        "use_amp": True,
        "--dry": None,
        "n": 3,
        "--sizes": [1, 2],
        "id": "{run_id}",
    }
    project.script(TELL, args=args, env={"OUT": "{output_dir}/x"})
    report = project.call("run", "spec.yaml", "--json", "--", "--help", "--json", "007").json
    seen = told(report)
    assert " ".join(seen["args"]) == (
        f"--id {report['run']} --lr 0.002 -n 3 --use_amp True --dry --sizes 1 2 --help --json 007"
    )
    assert seen["env"]["OUT"] == f"{seen['env']['TUNELOCK_OUTPUT_DIR']}/x"
    assert not [name for name in seen["env"] if name.startswith("PREFECT_")]


def test_setup_workdir_outputs_and_named_metrics(project):
    project.write("exp/env.sh", "export FROM_SETUP='set up'")
    project.write("exp/run.py", f"{TELL}\npathlib.Path('score.json').write_text('{{\"f1\": 0.5}}')")
    train = {
        "entry": "run.py",
        "workdir": "exp",
        "setup": ["source env.sh"],
        "metrics": "score.json",
    }
    report = project.set({"train": {"method": "script", **train}}).run()
    assert told(report)["env"]["FROM_SETUP"] == "set up"
    assert told(report)["cwd"].endswith("/exp")
    assert report.metrics == {"f1": 0.5}
    assert Path(report.output_dir, "score.json").is_file()


def test_a_failing_setup_command_stops_the_job(project):
    report = project.script(TELL, setup=["false && true", "true"]).run()
    assert "setup exited with code 1" in report.error


def test_inputs_and_data_arrive_and_count_towards_the_key(project, s3, bucket):
    s3.put_object(Bucket=bucket, Key="prepared/a.txt", Body=b"from the bucket")
    project.write("raw/b.txt", "from a folder")
    project.write("rows.csv", "q,a\nHi,007\n")
    node = project.root / "on-node.txt"
    node.write_text("on the node")
    inputs = {"far": f"s3://{bucket}/prepared/", "near": "raw", "there": {"node": str(node)}}
    args = ["{inputs.far}/a.txt", "{inputs.near}/b.txt", "{inputs.there}", "{data_dir}/train.jsonl"]
    project.script(TELL, inputs=inputs, args=args).set({"data.train": "rows.csv"})
    *texts, rows = told(project.run())["files"].values()
    assert texts == ["from the bucket", "from a folder", "on the node"]
    assert json.loads(rows)["messages"][1]["content"] == "007"
    s3.put_object(Bucket=bucket, Key="prepared/a.txt", Body=b"changed")
    assert project.run().changes == ["inputs.far: changed"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train.entry": "trian.py"}, "no file trian.py. Did you mean 'train.py'"),
        ({"train.entry": "trin.py", "train.setup": "true"}, "Did you mean 'train.py'"),
        ({"train.entry": "windows.sh"}, "Windows line ends"),
        ({"train.checkpoints": "ck**"}, "is not a glob"),
        ({"train.entry": "train.py:mian"}, "no function 'mian'"),
        ({"train.inputs.x": "absent"}, "train.inputs.x: .* does not exist"),
        ({"train.args": ["{ouput_dir}"]}, "Did you mean 'output_dir'"),
        ({"secrets": ["NOT_SET"]}, "NOT_SET is not set"),
        ({"requirements": "absent.txt"}, "absent.txt"),
    ],
)
def test_a_mistake_is_found_before_any_job(project, change, message):
    project.write("windows.sh", "echo\r\n")
    with pytest.raises(tunelock.InputError, match=message):
        project.script(TELL).run(overrides=change)
    assert project.jobs() == []


def test_a_secret_reaches_the_program_and_nothing_else(project):
    secret = project.environment["MY_SECRET"] = "s3cr3t-value-of-mine"
    project.script(
        "import os\nprint('length', len(os.environ['MY_SECRET']))\n"
        "raise ValueError('bad key ' + os.environ['MY_SECRET'])",
        setup=["echo $MY_SECRET"],
    ).set({"secrets": ["MY_SECRET"]})
    said = [project.cli("run", "spec.yaml", "--json", code=1), project.cli("logs", project.name)]
    said.append(project.cli("run", "spec.yaml", "--set", f"train.args.key={secret}", code=2))
    assert f"length {len(secret)}" in said[1].out
    assert not [answer for answer in said if secret in answer.out + answer.err]
    folders = [project.store, project.workspace(), *project.home.glob(f"jobs/{project.name}-*")]
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    files += [*project.home.glob("prefect/prefect.db*"), *project.home.glob("cache/*")]
    assert not [file for file in files if secret.encode() in file.read_bytes()]


def test_requirements_go_into_an_environment_that_is_reused(project):
    wheel = project.root / "wheels" / "only_here-1.0-py3-none-any.whl"
    wheel.parent.mkdir()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("only_here.py", "")
        archive.writestr("only_here-1.0.dist-info/METADATA", "Name: only-here\nVersion: 1.0\n")
        archive.writestr("only_here-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        archive.writestr("only_here-1.0.dist-info/RECORD", "")
    project.write("needs.in", f"--no-index\n--find-links {wheel.parent}\nonly-here==1.0\n")
    project.script(f"import only_here\n{TELL}").set({"requirements": "needs.in"})
    first = project.run()
    wheel.unlink()
    second = project.run(overrides={"train.seed": 1})
    assert (first.status, second.status) == ("succeeded", "succeeded")
    assert (first.steps["image"], second.steps["image"]) == ("ran", "cached")
    assert subprocess.run(
        [sys.executable, "-c", "import only_here"], capture_output=True
    ).returncode


def test_until_source_lists_the_bundle_and_starts_nothing(project):
    project.write(".env", "KEY=1")
    answer = project.script(TELL).call("run", "spec.yaml", "--until", "source")
    assert "train.py" in answer.out
    assert "left out  .env" in answer.out
    archive = Path(answer.out.splitlines()[-1].removeprefix("Archive: "))
    assert archive.read_bytes() == next(project.store.rglob("source.tar.gz")).read_bytes()
    project.write("more.py", "")
    for _ in ("staged", "cached"):
        archive.unlink()
        with tarfile.open(run_directly(project.spec, until="source").source["archive"]) as files:
            assert files.getnames() == ["more.py", "train.py"]
    assert project.jobs() == []


def test_exports_are_backed_up_to_a_private_hub_repository(project, hub):
    project.environment |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": hub.token}
    project.script("open('best.txt', 'w').write('weights')", exports="best.txt")
    run = project.set({"backup": "acme/backup"}).call("run", "spec.yaml", "--json").json["run"]
    assert hub.repo("acme/backup").private
    assert hub.files("acme/backup")[f"{run}/best.txt"] == b"weights"


def test_a_glob_may_name_a_whole_folder_or_begin_with_a_dot(project):
    script = """
import os, pathlib
kept, output = (pathlib.Path(os.environ[f"TUNELOCK_{n}_DIR"]) for n in ("CHECKPOINT", "OUTPUT"))
for file in (kept / "a", kept / "big", output / "b", output / "big.log", pathlib.Path("c")):
    file.write_text("x")
"""
    globs = {
        "train.outputs": ["{checkpoint_dir}/", "."],
        "train.never_mirror": ["./big", "{checkpoint_dir}/b"],
    }
    report = project.script(script).set(globs).run()
    assert report.status == "succeeded", report.error
    names = {file.name for file in Path(report.output_dir).glob("[!.]*")}
    assert names == {"a", "b", "big.log", "c"}


def test_a_runtime_of_another_version_keeps_its_own_code(tmp_path):
    ours, older = tmp_path / "ours.zip", tmp_path / "older.zip"
    write_runtime(ours)
    with zipfile.ZipFile(ours) as source, zipfile.ZipFile(older, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b'MASK = "***"', b'MASK = "older"'))
    add_bytecode(older)
    ask = "from tunelock.job import masking, retry; print(masking.MASK, retry.__file__[-4:])"
    told = subprocess.check_output([sys.executable, "-S", "-c", ask], env={"PYTHONPATH": older})
    assert told.split() == [b"older", b".pyc"]


def test_a_job_records_the_versions_that_its_program_imports(project, tmp_path):
    about = tmp_path / "packages" / "TRL.egg-info" / "PKG-INFO"
    about.parent.mkdir(parents=True)
    about.write_text("Name: trl\nVersion: 0.1+mine\n")
    project.stepper().set({"train.env": {"PYTHONPATH": str(tmp_path / "packages")}})
    project.run()
    (result,) = project.store.glob("runs/*/attempts/1/job/result.json")
    versions = json.loads(result.read_text())["versions"]
    assert (versions["trl"], versions["torch"]) == ("0.1+mine", metadata.version("torch"))
    assert versions["python"] == platform.python_version()


def test_the_runner_needs_only_a_bare_python_3_8(project):
    python = rig("python3.8/bin/python3.8")
    project.stepper("crash@3").run()
    attempt = next(project.store.glob("runs/*/attempts/1"))
    shutil.rmtree(attempt / "job")
    project.order("none@0", "none@0", "crash@3")
    (job,) = project.jobs()
    claim = (attempt / "claim.json").relative_to(project.store)
    runtime = project.home / "jobs" / job / "runtime.zip"
    subprocess.run([python, "-S", runtime, job, project.store, claim, project.root], check=True)
    result = json.loads((attempt / "job" / "result.json").read_text())
    assert (result["status"], result["restarts"]) == ("succeeded", 1)
    assert result["versions"]["python"].startswith("3.8.")
