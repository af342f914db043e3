"""Collects the bundle that a spec's `source` describes, and warns of what it leaves out."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from tunelock.errors import InputError
from tunelock.home import home_folder
from tunelock.source import exclusions
from tunelock.source.additions import add_overlay, add_package
from tunelock.source.archives import unpack
from tunelock.source.buckets import fetch_bucket
from tunelock.source.bundle import Bundle, check_size, first_line, hash_files
from tunelock.source.folder import LINK_OUT, Selection, select_folder
from tunelock.source.git_checkout import checkout
from tunelock.source.git_refs import COMMIT, moved_to, resolve_commit
from tunelock.source.locations import ARCHIVE_SUFFIXES, BucketLocation, GitLocation, locate
from tunelock.source.mentions import find_mentions
from tunelock.source.snapshots import snapshot
from tunelock.spec.source import Pin, Source
from tunelock.words import listed

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LFS_POINTER_SIZES = range(120, 200)
_NAMES_SHOWN = 5


def collect_source(
    source: Source,
    base: Path,
    *,
    exclude: Sequence[Path],
    pin: Pin,
    settings: str = "",
    whole_packages: bool = False,
) -> Bundle:
    """Choose and hash the files of `source`, whose paths are relative to the folder `base`.

    `exclude` holds absolute files and folders that reach the job in another way, or not at all.
    `settings` is the text of the program's arguments and variables, which may mention files too.
    With `whole_packages`, the `.tunelockignore` in `base` does not apply to `source.packages`.
    """
    location = locate(source, base)
    if isinstance(location, GitLocation):
        selection, origin = _select_commit(location, pin)
    elif isinstance(location, BucketLocation):
        selection = select_folder(fetch_bucket(location.uri, source.max_megabytes), gitignore=False)
        origin = {"uri": location.uri}
    else:
        selection = _select_local(location, exclude, source.max_megabytes)
        origin = {"path": str(location.resolve())}
    for package in source.packages:
        add_package(selection, package, base, exclude, is_whole=whole_packages)
    for name, local in source.overlay.items():
        add_overlay(selection, name, local, base, exclude)
    check_size(selection.sizes, source.max_megabytes)
    files = hash_files(selection.paths)
    notes = [
        *selection.notes,
        *_mention_warnings(selection, settings),
        *_selection_warnings(selection),
    ]
    left_out = dict(sorted(selection.left_out.items()))
    return Bundle(files, left_out, list(dict.fromkeys(notes)), origin)


def _select_commit(location: GitLocation, pin: Pin) -> tuple[Selection, dict[str, str]]:
    ref = location.ref or "HEAD"
    is_current = bool(COMMIT.fullmatch(ref))

    def resolve() -> str:
        nonlocal is_current
        is_current = True
        return resolve_commit(location)

    commit = ref.lower() if is_current else pin(f"git:{location.url}@{ref}", resolve)
    selection = select_folder(checkout(location.url, commit), gitignore=False)
    if not is_current and (current := moved_to(location, commit)):
        selection.notes.append(
            f"{location.ref or 'The default branch'} of {location.url} has moved to "
            f"{current[:12]} since it was pinned at {commit[:12]}. "
            "Run with --refresh to use the new commit."
        )
    return selection, {"url": location.url, "ref": ref, "commit": commit}


def _select_local(path: Path, exclude: Sequence[Path], max_megabytes: float) -> Selection:
    if path.is_file() and path.name.endswith(ARCHIVE_SUFFIXES):
        digest = hash_files({path.name: path})[path.name].sha256
        tree = snapshot(
            home_folder("sources") / digest,
            lambda tree, _: unpack(path, tree, str(path), max_megabytes),
        )
        return select_folder(tree, gitignore=False)
    if not path.is_dir():
        raise InputError(
            f"source: {path} is not a folder or an archive.",
            "Name the folder that holds the code, and the program as 'train.entry'.",
        )
    if kind := exclusions.written_by_tunelock(path):
        raise InputError(
            f"source: {path} is also {kind}, so every run would change the source.",
            "Give TUNELOCK_HOME and the store folders of their own.",
        )
    return select_folder(path, exclude=exclude)


def _mention_warnings(selection: Selection, settings: str) -> Iterable[str]:
    """Warn of files that are left out although shipped code or the spec mentions them."""
    absent = {
        name: path
        for name, path in selection.unconfirmed.items()
        # An ignored package has a warning of its own.
        if name in selection.left_out and not os.path.lexists(path / "__init__.py")
    }
    found = sorted(find_mentions(selection.paths, settings, absent).items())
    for name, reader in found[:_NAMES_SHOWN]:
        # A rule cannot bring back a file without the ignored folder around it.
        entry = next(one for one in absent if _covers(one, name))
        remedy = f"Write '!{entry}' in .tunelockignore to ship it, or '{entry}' to confirm."
        if _is_credential(absent[entry]):
            remedy = (
                "Hand its values to the job by name, under 'secrets', and write "
                f"'{entry}' in .tunelockignore to confirm."
            )
        yield (
            f"{reader} mentions {name}, which is not shipped ({selection.left_out[entry]}). "
            f"{remedy}"
        )
    if more := [name for name, _ in found[_NAMES_SHOWN:]]:
        yield f"Also mentioned, and not shipped: {_list(more)}."


def _is_credential(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and exclusions.looks_secret(path, path.stat().st_size)
    return False


def _covers(entry: str, name: str) -> bool:
    return name == entry or (entry.endswith("/") and name.startswith(entry))


def _selection_warnings(selection: Selection) -> Iterable[str]:
    """Warn of files that the program may need and not get, or that may break it."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in selection.left_out.items():
        by_reason.setdefault(reason, []).append(name)
    if names := by_reason.get(exclusions.SECRET):
        yield (
            f"Left out, as they look like secrets: {_list(names)}. Hand secrets over by name, "
            "under 'secrets'. In .tunelockignore, 'NAME' confirms this and '!NAME' ships the file."
        )
    if names := by_reason.get(LINK_OUT):
        yield (
            f"Left out, as they link out of the source: {_list(names)}. If the job needs them, "
            "name them under 'source.overlay', 'source.packages' or 'train.inputs'."
        )
    # They are shipped all the same, since a log may be a program's input.
    if names := [name for name in selection.paths if name.endswith(".log") and "/" not in name]:
        yield (
            f"Logs are shipped, so each change to them retrains: {_list(names)}. "
            "Unless the job reads them, write '*.log' in .tunelockignore."
        )
    if names := [
        name
        for name, path in selection.paths.items()
        if selection.sizes[name] in _LFS_POINTER_SIZES
        and path.read_bytes().startswith(_LFS_POINTER)
    ]:
        yield (
            f"Shipped as Git LFS pointers, without their content: {_list(names)}. If the job "
            "needs them, run 'git lfs pull' in a clone and name them under 'train.inputs'."
        )
    if names := [
        name
        for name, path in selection.paths.items()
        if name.endswith((".sh", ".bash")) and first_line(path).endswith(b"\r\n")
    ]:
        yield (
            f"Shell scripts with Windows line ends: {_list(names)}. A shell takes the carriage "
            "return as part of each line's last word. Save them with LF line ends."
        )


def _list(names: list[str]) -> str:
    return listed(sorted(names), _NAMES_SHOWN)
