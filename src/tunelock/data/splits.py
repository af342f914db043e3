"""Decides which files of a folder or a dataset hold rows, and which split each belongs to."""

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import PurePosixPath

from tunelock.data.formats import format_of_name
from tunelock.errors import InputError, suggest

_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_USUAL_SPLITS = {
    "train": ("train",),
    "eval": ("test", "validation"),
    "validation": ("validation",),
}
_DESCRIPTIONS = re.compile(
    r"(readme|licen[cs]e|notice|changelog)(\.\w+)?|(dataset_(infos?|dict)|state)\.json", re.I
)


def is_hidden(relative: str) -> bool:
    """Return whether a path is a file that a system, an editor or Spark leaves beside data."""
    return any(part.startswith((".", "_", "~$")) for part in PurePosixPath(relative).parts)


def data_files(relative_names: Sequence[str], any_suffix: bool) -> list[str]:
    """Return, in order, the names in a folder that hold rows."""
    names = sorted(
        name
        for name in relative_names
        if not is_hidden(name) and not _DESCRIPTIONS.fullmatch(PurePosixPath(name).name)
    )
    tables = [name for name in names if format_of_name(name) not in (None, "text")]
    # Beside tables, a .txt file is someone's notes.
    return tables or [name for name in names if any_suffix or format_of_name(name)]


def split_of(relative: str) -> str | None:
    """Return the split that a file's path names, the file's own name counting most."""
    for part in reversed(PurePosixPath(relative).parts):
        words = re.findall(r"[a-z]+", part.lower())
        if found := [_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD]:
            return found[-1]
    return None


def choose_split(splits: Collection[str], wanted: str | None, role: str, where: str) -> str:
    """Return the split that was asked for, or else the usual one for the role."""
    if wanted is not None:
        for name in (wanted, _SPLIT_OF_WORD.get(wanted)):
            if name is not None and name in splits:
                return name
        raise InputError(f"{where} has no split '{wanted}'.", suggest(wanted, splits))
    for name in _USUAL_SPLITS[role]:
        if name in splits:
            return name
    if len(splits) == 1:
        return next(iter(splits))
    raise InputError(
        f"{where} has the splits {', '.join(sorted(splits))}.", f"Name one as `data.{role}.split`."
    )


def of_split(
    names: list[str], wanted: str | None, role: str, where: str, warn: Callable[[str], None]
) -> list[str]:
    """Return the files of the wanted split, so that test files are never trained on."""
    splits = set(filter(None, map(split_of, names)))
    if wanted is not None:
        word = re.compile(rf"(?<![a-z]){re.escape(wanted)}(?![a-z])", re.IGNORECASE)
        if named := [name for name in names if word.search(PurePosixPath(name).name)]:
            return named
        if named := [name for name in names if wanted in PurePosixPath(name).parts]:
            return named
    elif splits and "train" not in splits and (unnamed := [n for n in names if not split_of(n)]):
        # As in data.jsonl beside test.jsonl.
        if role == "train":
            others = ", ".join(name for name in names if split_of(name))
            warn(f"{where} holds {others}, left out of training as held-out rows.")
            return unnamed
    elif len(splits) < 2:
        return names
    split = choose_split(splits, wanted, role, where)
    if wanted is None:
        warn(
            f"{where} holds several splits, and only the files of '{split}' were read as "
            f"{role} rows. Set `split` to choose."
        )
    return [name for name in names if split_of(name) == split]


def warn_of_mixed_splits(names: list[str], where: str, warn: Callable[[str], None]) -> None:
    """Warn if a glob matches the files of several splits."""
    if len(splits := set(filter(None, map(split_of, names)))) > 1:
        warn(f"{where} matches files of the splits {', '.join(sorted(splits))}; all were read.")
