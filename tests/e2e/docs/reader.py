"""A reader who follows a page from top to bottom, with stand-ins for all that is not local.

A page starts in a copy of the folder under examples/guides that it links to. One that neither shows
a spec nor calls `init` starts with an example: `dates` if its commands need a model, and else the
script. `RUN` means that example's finished run.
"""

import json
import re
import shlex
import shutil
from contextlib import suppress
from itertools import pairwise

from tests.e2e.docs.pages import ROOT
from tests.support.aws import needs_containers
from tests.support.endpoint import question, sound_judge
from tests.support.rigs import rig
from tunelock.spec.yaml import parse_yaml

FIXTURES = {"aws": "aws", "hf": "hf", "box": "sshd", "hpc": "slurm", "k8s": "kubernetes"}
"""The stand-in behind each of the names that the manual gives to targets."""
HARDWARE = ("instance_type", "flavor")
EXAMPLE_FILES = {
    "train.csv": "question,answer\nOne?,1\nTwo?,2\n",
    "test.csv": "question,answer\nThree?,3\n",
    "pairs.jsonl": [{"prompt": "Fine?", "chosen": "ok", "rejected": "no"}],
    "train.log": "torch.OutOfMemoryError: CUDA out of memory.\n",
}
# These run until they are stopped, open a browser, or name a store of the reader's past.
NOT_RUN = re.compile("^serve|--open|--forget")


def mentions(page, pattern):
    return any(re.search(pattern, " ".join(command.arguments)) for command in page.commands)


def needs_a_model(page):
    if page.spec:
        return "model" in parse_yaml(page.spec, page.name).value
    return mentions(page, r"\bdates\b|train\.(args|lora)|^init (?!script)")


def targets_of(page):
    """Return the names of the targets that a page's commands reach."""
    default = page.spec and parse_yaml(page.spec, page.name).value.get("target")
    stores = {"aws": "|s3://", "hf": "|hf://"}
    return [
        name
        for name in FIXTURES
        if name == default or mentions(page, f"--target {name}{stores.get(name, '')}")
    ]


def judge_or_teach(request):
    with suppress(json.JSONDecodeError):
        return sound_judge(request)
    return ("billing", "delivery")[len(question(request)) % 2]


class Reader:
    def __init__(self, page, project, fixture, model, *, keeps_gates=False, keeps_hardware=False):
        """`model` is the folder that the Hub serves under the name of any model."""
        self.page, self.project, self.fixture, self.model = page, project, fixture, model
        self.keeps_gates, self.keeps_hardware = keeps_gates, keeps_hardware
        self._adapted = {}
        for folder, _ in page.links():
            if folder.parent == ROOT / "examples/guides":
                shutil.copytree(folder, project.folder, dirs_exist_ok=True)
        if mentions(page, "gguf"):
            project.environment["TUNELOCK_LLAMA_CPP"] = str(rig("llama"))
        if not page.spec and not mentions(page, "^init"):
            self._start_with_an_example()

    def steps(self):
        """Save each file as it comes, and yield each command once the specs are ready for it."""
        for block in self.page.blocks:
            if block.file:
                self.project.write(block.file, block.text)
            for command in block.commands if block.is_run else ():
                if not NOT_RUN.search(" ".join(command.arguments)):
                    self._adapt_specs()
                    yield command

    def run(self, command):
        words = [self.project.name if word == "RUN" else word for word in command.arguments]
        if words[0] == "sweep":
            # Two of its settings show that it works.
            words = shlex.split(re.sub(r" --samples \d+", "", shlex.join(words)) + " --samples 2")
        if model := dict(pairwise(words)).get("--model"):
            self._serve_model(model)
        return self.project.cli(*words, code=command.exit_code)

    def _start_with_an_example(self):
        example = "sft" if needs_a_model(self.page) else "script"
        shutil.copytree(ROOT / "examples" / example, self.project.folder, dirs_exist_ok=True)
        for name, content in EXAMPLE_FILES.items():
            self.project.write(name, content)
        if example == "sft" or mentions(self.page, r"\bRUN\b"):
            self._adapt_specs()
            # Each worker trains it once, and later pages get a copy of that store.
            trained = self.fixture("tmp_path_factory").getbasetemp() / f"store-of-{example}"
            if trained.exists():
                shutil.copytree(trained, self.project.store)
            self.project.cli("run", "spec.yaml")
            if not trained.exists():
                shutil.copytree(self.project.store, trained)

    def _adapt_specs(self):
        for file in self.project.folder.rglob("spec.yaml"):
            if (text := file.read_text()) != self._adapted.get(file):
                self._adapted[file] = json.dumps(self._adapt(parse_yaml(text, file.name).value))
                file.write_text(self._adapted[file])

    def _adapt(self, spec):
        self.project.name = spec["name"]
        shown = spec.get("targets", {})
        spec["targets"] = {"local": {"store": str(self.project.store)}}
        for name in targets_of(self.page):
            spec["targets"][name] = self._stand_in(name, shown.get(name, {}))
        spec["recovery"] = {**spec.get("recovery", {}), "pause_seconds": 0}
        for endpoint in spec.get("endpoints", {}).values():
            endpoint["url"] = self.fixture("serve")(judge_or_teach).url
            self.fixture("monkeypatch").setenv(endpoint["secret"], "a-key-for-tests")
        if "model" in spec:
            self._serve_model(spec["model"])
            # A tiny model has two layers, passes no gate, and never ends its answer.
            spec.get("train", {}).get("lora", {}).pop("layers_to_transform", None)
            if "evaluate" in spec and not self.keeps_gates:
                spec["evaluate"].pop("gate", None)
                spec["evaluate"].setdefault("max_new_tokens", 8)
        return spec

    def _serve_model(self, name):
        self.fixture("hub").commit_folder(name, self.model)

    def _stand_in(self, name, shown):
        platform = self.fixture(FIXTURES[name])
        options = {key: shown[key] for key in HARDWARE if self.keeps_hardware and key in shown}
        if name == "aws":
            needs_containers()
            platform.client("s3").create_bucket(Bucket="models")
        if name == "hpc":
            options["offline"] = True
        return platform.target(**options)[f"targets.{name}"]
