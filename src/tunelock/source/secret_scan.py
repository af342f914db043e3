"""Refuses to ship or publish a file that holds a token, a password or a private key."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from tunelock import secret_detection
from tunelock.errors import InputError
from tunelock.hashing import CHUNK_BYTES, digest_file
from tunelock.home import hash_cache
from tunelock.source.bundle import BundleFile, hash_files
from tunelock.source.ignore import IgnoreFiles, deciding_rule, extended, is_ignored
from tunelock.source.repository import private_rules

_PLACES_SHOWN = 10
_OVERLAP_BYTES = 4096
_SETTINGS_SUFFIXES = {
    *("", ".env", ".pem", ".key", ".py", ".sh", ".ipynb"),
    *(".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf"),
}
_BY_NAME = "Remove it and hand it to the job by name, under 'secrets'."
_SOURCE_REMEDY = f"{_BY_NAME} If the job does not need the file, name it in .tunelockignore."


def refuse_secrets(
    files: Mapping[str, BundleFile],
    folders: Iterable[Path],
    *,
    holder: str = "The source",
    remedy: str = _SOURCE_REMEDY,
) -> list[str]:
    """Raise InputError if a file holds a secret, and return a warning for each that is allowed to.

    The line `!NAME` in a `.tunelockignore` allows it. That may stand above the file itself, or in
    one of `folders`, from which the names in `files` count. The error suggests the first folder.
    If git ignores the file, `!NAME` only asks to ship it, and it takes `!!NAME` to allow a secret.
    """
    folders = [folder.resolve() for folder in folders]
    refused: dict[str, list[str]] = {}
    warnings, allowing_lines = [], []
    for name, places in _find(files):
        paths = (files[name].path, *(folder / name for folder in folders))
        git_ignores = any(map(_git_ignores, paths))
        if any(_is_allowed(path, git_ignores) for path in paths):
            warnings.append(f"{places[0]}. It is included, since .tunelockignore names the file.")
        else:
            refused[name] = places
            allowing_lines.append(("!!" if git_ignores else "!") + _escaped(name))
    if not refused:
        return warnings
    places = [place for found in refused.values() for place in found[:3]]
    lines = [f"{holder} holds what looks like a secret:"]
    lines += [f"  {place}" for place in places[:_PLACES_SHOWN]]
    if hidden := sum(map(len, refused.values())) - (len(lines) - 1):
        lines.append(f"  and {hidden} more")
    raise InputError(
        "\n".join(lines),
        f"{remedy} If it is no secret, add the line '{allowing_lines[0]}' to "
        f"{folders[0] / '.tunelockignore'}.",
    )


def refuse_secrets_in_input(files: Mapping[str, Path], folder: Path, key: str) -> list[str]:
    """Do as `refuse_secrets` does for the settings and code among an input's files."""
    chosen = {n: path for n, path in files.items() if may_hold_settings(n, path.stat().st_size)}
    return refuse_secrets(hash_files(chosen), [folder], holder=key, remedy=_BY_NAME)


def may_hold_settings(name: str, size: int) -> bool:
    """Return whether an input's file is a config or code. Data is too large to scan."""
    return size <= CHUNK_BYTES and PurePosixPath(name).suffix.lower() in _SETTINGS_SUFFIXES


def is_known_clean(sha256: str) -> bool:
    """Return whether a file with this hash has been read here, and held no secret."""
    return _cached_scan(_cache_folder() / sha256) == []


def _find(files: Mapping[str, BundleFile]) -> Iterator[tuple[str, list[str]]]:
    """Yield each file that holds secrets, with their places. The same bytes are read only once."""
    cache_folder = _cache_folder()
    for name, file in sorted(files.items()):
        places = _cached_scan(cache_folder / file.sha256)
        if places is None:
            places = [f"line {line}: {kind}" for line, kind in dict(_scan(file.path)).items()]
            # The file may have changed since it was hashed.
            if digest_file(file.path) == file.sha256:
                with suppress(OSError):
                    cache_folder.mkdir(exist_ok=True)
                    (cache_folder / file.sha256).write_text(json.dumps(places))
        if places:
            yield name, [f"{name}, {place}" for place in places]


def _cache_folder() -> Path:
    return hash_cache() / f"secret-scan-{_detector_version()}"


def _cached_scan(entry: Path) -> list[str] | None:
    try:
        return list(json.loads(entry.read_bytes()))
    except (OSError, ValueError):
        return None


def _scan(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the line and kind of each secret in a file."""
    lines_before, carried = 0, b""
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            data = carried + chunk
            # Without its zero bytes, UTF-16 reads as ASCII, and so do the strings in a pickle.
            text = data.replace(b"\0", b"").decode(errors="replace")
            for secret in secret_detection.find_secrets(text):
                yield lines_before + secret.line, secret.kind
            if b"\0" in chunk:
                return  # The rest of a large binary file is weights or compressed data.
            carried = data[-_OVERLAP_BYTES:]
            lines_before += data.count(b"\n") - carried.count(b"\n")


def _is_allowed(path: Path, git_ignores: bool) -> bool:
    rules: IgnoreFiles = ()
    for folder in reversed(path.parents):
        rules = extended(rules, folder / ".tunelockignore", str(folder))
    rule = deciding_rule(rules, str(path), is_folder=False)
    # A broad `!*.json` must not let a secret through.
    if rule is None or rule.ignores or not rule.names_one_file:
        return False
    return rule.allows_secrets or not git_ignores


def _git_ignores(path: Path) -> bool:
    """Return whether one of git's rules matches the file itself, which only `!NAME` can undo."""
    rules: IgnoreFiles = ()
    for folder in reversed(path.parents):
        rules = extended((*rules, *private_rules(folder)), folder / ".gitignore", str(folder))
    return is_ignored(rules, str(path), is_folder=False)


def _escaped(name: str) -> str:
    return "".join(f"\\{letter}" if letter in "!*?[\\" else letter for letter in name)


@cache
def _detector_version() -> str:
    return digest_file(Path(secret_detection.__file__))[:16]
