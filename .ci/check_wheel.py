"""Builds the wheel, installs it without extras, and uses it from an empty folder.

To take seconds, it links the wheel's dependencies, and no others, from the environment that runs
this script. With --resolve PYTHON, pip installs them as for a user, which takes minutes.
With --git, pip installs the last commit from a git URL in place of the wheel.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from importlib.metadata import Distribution, distribution
from pathlib import Path

from packaging.requirements import Requirement
from tokenizers import Tokenizer, models

ROOT = Path(__file__).resolve().parent.parent
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
LEFT_OUT = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "PREFECT_", "TUNELOCK_")


def run(*command: object, code: int = 0) -> str:
    words = [str(word) for word in command]
    ended = subprocess.run(words, capture_output=True, text=True, check=False)
    if ended.returncode != code:
        sys.exit(
            f"`{' '.join(words)}` ended with {ended.returncode}:\n{ended.stdout}{ended.stderr}"
        )
    return ended.stdout


def check_contents(wheel: Path) -> None:
    """It holds the package's tracked files, the examples as templates, and nothing else."""
    listing = ("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    wanted = {
        name.removeprefix("src/").replace("examples/", "tunelock/templates/", 1)
        for name in run(*listing, "src", "examples").split("\0")
        if (ROOT / name).is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        found = {name for name in archive.namelist() if ".dist-info/" not in name}
    if found != wanted:
        sys.exit(f"The wheel lacks {sorted(wanted - found)} and adds {sorted(found - wanted)}.")


def link_dependencies(package: Distribution, extras: set[str], site: Path, seen: set[str]) -> None:
    for needed in map(Requirement, package.requires or []):
        if needed.marker and not any(needed.marker.evaluate({"extra": e}) for e in {"", *extras}):
            continue
        found = distribution(needed.name)
        if not needed.specifier.contains(found.version, prereleases=True):
            sys.exit(f"{package.name} needs {needed}, and {found.version} is installed.")
        if (key := f"{found.name}{sorted(needed.extras)}") in seen:
            continue
        seen.add(key)
        for top in {file.parts[0] for file in found.files or []} - {"..", "__pycache__"}:
            if not (site / top).is_symlink():
                (site / top).symlink_to(str(found.locate_file(top)))
        link_dependencies(found, needed.extras, site, seen)


def install(source: object, venv: Path, python: str, resolve: bool) -> None:
    if resolve:
        run(python, "-m", "venv", venv)
        run(venv / "bin/pip", "install", source)
        return
    run(python, "-m", "venv", "--without-pip", venv)
    run(*PIP, "--python", venv / "bin/python", "install", "--no-deps", "--no-compile", source)
    (record,) = venv.glob("lib/*/site-packages/tunelock-*.dist-info")
    link_dependencies(Distribution.at(record), set(), record.parent, set())


def write_model(folder: Path) -> None:
    """Enough of one for its rows to be measured, with no network."""
    folder.mkdir()
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "</s>": 1}, unk_token="?"))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text('{"model_type": "gpt2", "eos_token_id": 1}')
    (folder / "model.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")


def use(venv: Path, version: str) -> None:
    tunelock = venv / "bin/tunelock"
    assert run(tunelock, "--version").strip() == version
    run(venv / "bin/python", "-c", "import torch", code=1)
    # It loads every command.
    run(tunelock, "completion", "bash")
    run(tunelock, "init", "script")
    try:
        report = json.loads(run(tunelock, "run", "spec.yaml", "--json"))
        assert report["evaluation"]["gate"] == "passed", report
        assert report["run"] in Path(report["report_file"]).read_text(), report

        run(tunelock, "init", "sft", "recipe")
        write_model(Path("recipe/model"))
        recipe = ("recipe/spec.yaml", "--set", "model=./model", "--json")
        refusal = json.loads(run(tunelock, "run", *recipe, code=2))
        assert "'train' extra" in refusal["error"], refusal
    finally:
        run(tunelock, "ui", "--stop")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resolve", metavar="PYTHON", help="install with this Python's own pip")
    parser.add_argument("--git", action="store_true", help="install from a git URL")
    options = parser.parse_args()
    python = options.resolve
    for name in [name for name in os.environ if name.startswith(LEFT_OUT)]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ |= {"TUNELOCK_HOME": f"{name}/home", "PREFECT_HOME": f"{name}/prefect"}
        run(*PIP, "wheel", "--no-deps", "--wheel-dir", scratch, ROOT)
        (wheel,) = scratch.glob("*.whl")
        check_contents(wheel)
        source = f"git+{ROOT.as_uri()}" if options.git else wheel
        install(source, scratch / "venv", python or sys.executable, resolve=bool(python))
        (scratch / "empty").mkdir()
        os.chdir(scratch / "empty")
        use(scratch / "venv", wheel.name.split("-")[1])
    print(f"{source if options.git else wheel.name} installs and runs.")


if __name__ == "__main__":
    main()
