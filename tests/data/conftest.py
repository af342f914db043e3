import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from tunelock.data.prepare import prepare
from tunelock.data.profile import Profile
from tunelock.data.sources import locate
from tunelock.spec.data import Data


@dataclass
class Prepared:
    folder: Path
    profile: Profile

    def of(self, role):
        lines = (self.folder / f"{role}.jsonl").read_text(encoding="utf-8").splitlines()
        return [json.loads(line) for line in lines]

    @property
    def rows(self):
        return self.of("train")

    @property
    def texts(self):
        """The contents of each training row's turns."""
        return [tuple(turn["content"] for turn in row["messages"]) for row in self.rows]

    @property
    def bytes(self):
        return (self.folder / "train.jsonl").read_bytes()

    @property
    def warnings(self):
        return "\n".join(self.profile.warnings)


@pytest.fixture
def save(tmp_path):
    """Write text, bytes or a list of rows (as JSON Lines) to a file, and return its name."""

    def save(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save


@pytest.fixture
def load(tmp_path, tmp_path_factory):
    """Prepare a `data` section whose paths are relative to `tmp_path`."""

    def load(train, method="sft", pin=lambda _ref, resolve: resolve(), **section):
        data = Data(train=train, **section)
        sources = {"train": data.train, "eval": data.eval, "validation": data.validation}
        located = {role: locate(where, tmp_path, pin) for role, where in sources.items() if where}
        out = tmp_path_factory.mktemp("prepared")
        return Prepared(out, prepare(data, method, located, out))

    return load
