"""The manual's pages, and the files and commands that they show.

A fence like ```yaml title="spec.yaml" is a file that the reader saves. In a ```sh block, each line
that starts with `tunelock` is a command, which exits 0 unless its comment says `exits N`. The
commands of a ```sh no-run block are only parsed.
"""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[3]
FENCE = re.compile(r"^ *```(\w*)(.*)\n((?s:.*?))^ *```$", re.MULTILINE)
COMMAND = re.compile(r"^(?: *(?:- )?run: )?tunelock ([^>|\n]*)(.*)", re.MULTILINE)


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    exit_code: int


@dataclass(frozen=True)
class Block:
    language: str
    options: str
    text: str

    @property
    def file(self):
        title = re.search(r'title="(.*?)"', self.options)
        return title and title[1]

    @property
    def commands(self):
        """The commands of a shell block, or of a CI workflow's steps."""
        if self.language not in ("sh", "yaml"):
            return []
        found = []
        for line in COMMAND.finditer(self.text.replace("\\\n", "")):
            exits = re.search(r"# exits (\d+)", line[0])
            found.append(
                Command(shlex.split(line[1], comments=True), int(exits[1]) if exits else 0)
            )
        return found

    @property
    def is_run(self):
        return self.language == "sh" and "no-run" not in self.options


class Page:
    def __init__(self, path):
        self.path, self.text = path, path.read_text()
        self.name = path.relative_to(ROOT).as_posix()
        self.blocks = [Block(*parts) for parts in FENCE.findall(self.text)]
        self.prose = FENCE.sub("", self.text)
        self.commands = [each for block in self.blocks if block.is_run for each in block.commands]
        self.spec = next((block.text for block in self.blocks if block.file == "spec.yaml"), None)

    def __str__(self):
        return self.name

    def links(self):
        """Return the file and the anchor of each link that stays in the repository."""
        targets = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)', self.prose)
        return [
            ((self.path.parent / (file or self.path.name)).resolve(), to) for file, to in targets
        ]

    def anchors(self):
        headings = re.findall(r"(?m)^#+ (.*)", self.prose)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


PAGES = {path: Page(path) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])}
# The reference is generated, and the changelog shows what older versions took.
MANUAL = [
    page for page in PAGES.values() if not page.name.startswith(("docs/reference/", "CHANGELOG"))
]
TUTORIAL = PAGES[ROOT / "docs/tutorial.md"]
