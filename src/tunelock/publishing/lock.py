"""The lock: a published record of a run's inputs, and of its outputs' checksums."""

import json
from typing import Any

from pydantic import BaseModel, ValidationError

from tunelock.errors import InputError
from tunelock.spec.publishing import LOCK_SIGNATURE
from tunelock.store.records import Record

CARD = "README.md"
INPUTS = "tunelock-inputs"
"""The folder of a publication that holds the run's inputs, if they were asked for."""

_FORMAT = 1


class File(BaseModel):
    size: int
    sha256: str
    executable: bool = False


class Tree(BaseModel):
    files: dict[str, File]
    about: Record = {}


class PublishedInputs(BaseModel):
    """The inputs that `--with-inputs` adds: their staged record, and each tree that it names."""

    staged: Record
    trees: dict[str, Tree]


class Lock(BaseModel):
    run: str
    key: str
    """The hash of `inputs`."""
    generation: int = 0
    """How often these inputs had been started over with `--fresh`."""
    spec: Record
    """Without targets, secrets and recipients, and with paths relative to the project."""
    inputs: Record
    pins: dict[str, str] = {}
    """What each moving reference stood for."""
    data: dict[str, Record] = {}
    """The `rows` and the `sha256` of each role, once normalised."""
    suites: dict[str, dict[str, str]] = {}
    """The checksums of each suite's rows and metric code."""
    source: dict[str, str] = {}
    """The checksum of each shipped file."""
    git: dict[str, str] | None = None
    image: str | None = None
    """The image's digest. None for a stock one."""
    secrets: list[str] = []
    """The names of the secrets that the job was given."""
    versions: dict[str, str] = {}
    metrics: Record = {}
    evaluation: Record | None = None
    """The verdict. The gate that was applied to it stands in `spec`."""
    outputs: dict[str, File]
    exports: dict[str, File] = {}
    """The files of the run's exports, each format in a folder of its name."""
    card: str = ""
    """The checksum of the model card."""
    carried: PublishedInputs | None = None

    def to_bytes(self) -> bytes:
        values = {LOCK_SIGNATURE: _FORMAT, **self.model_dump(mode="json", exclude_defaults=True)}
        return f"{json.dumps(values, indent=1)}\n".encode()

    @property
    def input_files(self) -> dict[str, File]:
        trees = self.carried.trees if self.carried else {}
        return {input_path(t, n): f for t, tree in trees.items() for n, f in tree.files.items()}

    @property
    def files(self) -> dict[str, str]:
        """The checksum of every other file of the publication."""
        files = self.outputs | self.exports | self.input_files
        return {CARD: self.card} | {name: file.sha256 for name, file in files.items()}


def input_path(tree: str, name: str) -> str:
    """Return where a file of an input tree lies in a publication."""
    return f"{INPUTS}/{tree[-12:]}/{name}"


def parse_lock(data: bytes, shown_as: str) -> Lock:
    """Parse a lock file. An error calls it `shown_as`."""
    try:
        values: dict[str, Any] = json.loads(data)
        if values[LOCK_SIGNATURE] > _FORMAT:
            raise InputError(f"{shown_as} was written by a later tunelock.", "Upgrade tunelock.")
        return Lock.model_validate(values)
    except ValidationError as error:
        problem = f"is damaged at '{'.'.join(map(str, error.errors()[0]['loc']))}'"
    except (ValueError, KeyError, TypeError, RecursionError):
        problem = "is not a whole tunelock lock"
    raise InputError(f"{shown_as} {problem}.", "Download it again from where it was published.")
