"""The manual, held against the code."""

import inspect
import json
import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import pytest

from tests.support.aws import needs_containers
from tunelock.backends import backend_class, backend_names
from tunelock.cli.commands import COMMANDS
from tunelock.cli.dispatch import app
from tunelock.spec.root import Spec
from tunelock.spec.schema import spec_schema
from tunelock.spec.yaml import parse_yaml

ROOT = Path(__file__).parents[3]
PAGES = {p: p.read_text() for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))}
MANUAL = "\n".join(PAGES.values())
CODE = " ".join(re.findall(r"```.*?```|`[^`]+`", MANUAL, re.DOTALL))


def blocks(language, text=MANUAL):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(text=MANUAL):
    lines = (line for block in blocks("sh", text) for line in block.splitlines())
    found = (re.match(r"tunelock ([^>|]*)", line) for line in lines)
    return [shlex.split(command[1], comments=True) for command in found if command]


def flags(command):
    function = getattr(import_module(f"tunelock.cli.commands.{command}"), command)
    parameters = inspect.signature(function).parameters.values()
    return {f"--{p.name.replace('_', '-')}" for p in parameters if p.kind is p.KEYWORD_ONLY}


def test_every_command_that_is_shown_is_understood():
    assert len(commands()) > 20
    for arguments in commands():
        app.parse_args(arguments, print_error=False, exit_on_error=False)
    for command, rest in re.findall(r"`tunelock (\w+)([^`]*)`", MANUAL):
        assert command in (*COMMANDS, "COMMAND")
        used = set(re.findall(r"--[\w-]+", rest.partition(" -- ")[0])) - {"--help"}
        assert not used or used <= flags(command)


def test_every_command_and_flag_is_described():
    reference = PAGES[ROOT / "docs/topics/commands.md"]
    assert [name for name in COMMANDS if not re.search(f"`{name}[ `]", reference)] == []
    assert [(c, flag) for c in COMMANDS for flag in flags(c) if flag not in CODE] == []


def test_every_error_code_is_described():
    # A recipe's errors end its own process, and reach the user as a job's diagnosis.
    files = (file for file in ROOT.glob("src/**/*.py") if "recipes" not in file.parts)
    source = "".join(file.read_text() for file in files)
    codes = set(re.findall(r'\bcode = "(\w+)"', source))
    table = PAGES[ROOT / "docs/topics/commands.md"].partition("| `code` | Exit code |")[2]
    first_column = " ".join(re.findall(r"(?m)^\| (`.*?`) \| \d", table))
    assert set(re.findall(r"\w+", first_column)) == codes


def test_every_spec_key_is_described():
    schema = spec_schema({name: backend_class(name).Options for name in backend_names()})

    def keys(part):
        if isinstance(part, dict | list):
            yield from part.get("properties", ()) if isinstance(part, dict) else ()
            for inner in part.values() if isinstance(part, dict) else part:
                yield from keys(inner)

    assert sorted(set(keys(schema)) - set(re.findall(r"\w+", CODE))) == []


@pytest.mark.parametrize("block", blocks("yaml"), ids=lambda block: block.split(":")[0][:20])
def test_every_piece_of_a_spec_is_valid(block):
    spec = Spec.model_validate({"name": "shown", **(parse_yaml(block, "the manual").value or {})})
    for target in spec.targets.values():
        if target.backend in backend_names():
            backend_class(target.backend).Options.model_validate(target.options)


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", PAGES.get(page, ""))
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            goal = (page.parent / file).resolve() if file else page
            if not goal.exists() or (anchor and anchor not in anchors(goal)):
                broken.append((page.name, file, anchor))
    assert broken == []
    listed = PAGES[ROOT / "README.md"]
    assert [p.name for p in PAGES if str(p.relative_to(ROOT)) not in listed] == ["README.md"]


# These run until they are stopped, open a browser, or name a store of the reader's past.
NOT_RUN = re.compile("^serve|--open|--forget")


@pytest.mark.chaos
def test_the_commands_run_as_they_stand(project, hub, tiny_model, aws, hf, sshd, slurm, kubernetes):
    """A tiny model has the real one's name. It cannot learn the dates, so no gate is asked."""
    needs_containers()
    files = {file.name: file.read_bytes() for file in tiny_model.iterdir()}
    hub.commit("HuggingFaceTB/SmolLM2-135M-Instruct", files)
    aws.client("s3").create_bucket(Bucket="models")
    platforms = {"aws": aws, "hf": hf, "box": sshd, "k8s": kubernetes}
    targets = {name: list(platform.target().values())[1] for name, platform in platforms.items()}
    targets["hpc"] = slurm.target(offline=True)["targets.hpc"]
    project.environment["TUNELOCK_HOME"] = str(project.root / "home")
    project.write("../home/config.yaml", json.dumps({"targets": targets}))
    project.write("train.csv", "question,answer\nOne?,1\nTwo?,2\n")
    project.write("test.csv", "question,answer\nThree?,3\n")
    project.write("pairs.jsonl", [{"prompt": "Fine?", "chosen": "ok", "rejected": "no"}])
    project.write("train.log", "torch.OutOfMemoryError: CUDA out of memory.\n")
    try:
        # After a sweep, `publish` would rightly ask which run is meant.
        for arguments in sorted(commands(), key=lambda words: words[0] == "sweep"):
            # A second `init` wants an empty folder, where .ci/check_wheel.py runs it.
            if arguments[0] == "init" and project.spec.exists():
                continue
            if not NOT_RUN.search(" ".join(arguments)):
                project.cli(*(re.sub("^RUN$|^dates-[0-9a-f]{12}$", "dates", w) for w in arguments))
            if arguments[0] == "init":
                spec = project.folder / "mine" / "spec.yaml"
                spec.write_text(re.sub(r" *(gate|layers_to_transform):.*\n", "", spec.read_text()))
                shutil.copytree(spec.parent, project.folder, dirs_exist_ok=True)
    finally:
        project.cli("ui", "--stop")
    assert (project.folder / "dates.html").is_file()
