"""Builds Markdown artifacts that fit Prefect's page at 1280 px, and in which text stays text.

Prefect cuts off its table artifacts and its code blocks, and breaks no long word. Each function
here returns a block of HTML instead, since Markdown reads nothing inside one as markup.
"""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape

from prefect import artifacts, get_run_logger

from tunelock.words import printable

_Column = tuple[str, ...]

# In characters. Between Prefect's menu and an artifact's details there are 585 px.
_PAGE_WIDTH = 72
_LONGEST_WORD = 60
_LONGEST_WORD_IN_CELL = 30
_LONGEST_WORD_IN_HEADING = 48
_CELL_PADDING = 2


def show(name: str, what: str, *blocks: str, description: str = "") -> None:
    """Create the artifact `<name>-<what>` from blocks. The description's one line is its card's."""
    words = f"<p>{escape(printable(description))}</p>" if description else what.capitalize()
    artifacts.create_markdown_artifact("\n\n".join(filter(None, blocks)), key(name, what), words)


def key(name: str, what: str) -> str:
    """Return the key of a spec's artifact, in the characters that Prefect allows."""
    return re.sub(r"[^a-z0-9]+", "-", f"{name}-{what}".lower())


@contextmanager
def ignoring_errors() -> Iterator[None]:
    """Log an error instead of raising it, since a missing artifact must not fail a run."""
    try:
        yield
    except Exception as error:
        get_run_logger().warning("Prefect's view of this run is incomplete: %r", error)


def heading(title: str) -> str:
    return f"<h3>{_inline(title, _LONGEST_WORD_IN_HEADING)}</h3>"


def text(lines: Iterable[str]) -> str:
    """Return a terminal's lines as paragraphs that wrap. An indented line stays with the last."""
    paragraphs: list[list[str]] = []
    for line in filter(str.strip, "\n".join(lines).expandtabs().splitlines()):
        indent = len(line) - len(line.lstrip())
        if not (indent and paragraphs):
            paragraphs.append([])
        paragraphs[-1].append("&nbsp;" * min(indent, 8) + _inline(line.strip(), _LONGEST_WORD))
    return "".join(f"<p>{'<br>'.join(paragraph)}</p>" for paragraph in paragraphs)


def code(lines: Iterable[str]) -> str:
    """Return a block of code. Only the first 64 characters of a line show without scrolling."""
    return "<pre><code>{}</code></pre>".format(escape("\n".join(lines), quote=False))


def image(svg: str, description: str) -> str:
    """Return a picture. Under an image artifact, Prefect would print its whole data URL."""
    url = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return f'<p><img src="{url}" alt="{escape(printable(description))}"></p>'


def table(rows: Sequence[Sequence[str]], longest_word: int = _LONGEST_WORD_IN_CELL) -> str:
    """Return a table whose first row is its headings. Its cells wrap, and empty columns go.

    Columns that still do not fit continue in a further table, which repeats the first column.
    """
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    parts = _fitting(columns, longest_word) if columns else ()
    return "\n\n".join(_table(part, longest_word) for part in parts)


def _fitting(columns: list[_Column], longest_word: int) -> Iterator[list[_Column]]:
    part = columns[:1]
    for column in columns[1:]:
        if sum(_least_width(each, longest_word) for each in [*part, column]) > _PAGE_WIDTH:
            yield part
            part = columns[:1]
        part.append(column)
    yield part


def _least_width(column: _Column, longest_word: int) -> int:
    longest = max(map(len, printable(" ".join(column)).split()), default=0)
    return min(longest, longest_word) + _CELL_PADDING


def _table(columns: list[_Column], longest_word: int) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        texts = (_inline(cell, longest_word) for cell in cells)
        return "<tr>{}</tr>".format("".join(f"<{tag}>{each}</{tag}>" for each in texts))

    headings, *rows = zip(*columns, strict=True)
    body = "".join(row("td", cells) for cells in rows)
    return f"<table><thead>{row('th', headings)}</thead><tbody>{body}</tbody></table>"


def _inline(line: str, longest: int) -> str:
    """Escape a line, and break each word that is longer than `longest`."""
    words = (split_word(word, longest) for word in printable(line).split(" "))
    return " ".join("<br>".join(escape(part, quote=False) for part in word) for word in words)


def split_word(word: str, longest: int) -> list[str]:
    """Split a word into parts of at most `longest` characters, after a `/` or else a `_`."""
    start = rf".{{1,{longest - 1}}}"
    return re.findall(rf"(?s).{{1,{longest}}}\Z|{start}/|{start}_|.{{{longest}}}", word)
