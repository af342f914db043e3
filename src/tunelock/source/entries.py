"""Resolves the entry point and reward files that a spec names, and checks that they are shipped."""

import posixpath
import re
from difflib import get_close_matches

from tunelock.errors import InputError, nearest_word, suggest
from tunelock.source.bundle import Bundle, first_line
from tunelock.source.imports import bundle_path, defines
from tunelock.spec.root import Spec

_FILE_OPTIONS = ("deepspeed", "fsdp_config", "accelerator_config", "chat_template_path")
_MODULE = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*")
_SHELL_SUFFIXES = (".sh", ".bash")


def option_files(spec: Spec) -> dict[str, str]:
    """Return the trainer's options that name a local file, which must travel with the job."""
    return {
        name: value
        for name in _FILE_OPTIONS
        if isinstance(value := spec.train.args.get(name), str)
        and value.endswith((".json", ".jinja", ".j2"))
        and not value.startswith("{")
    }


def own_functions(spec: Spec) -> list[tuple[str, str, str]]:
    """Return the key, the file and the function of each tool, and of the user's own rewards."""
    named = [("train.rewards", reward.name) for reward in spec.train.rewards]
    named += [("train.tools", name) for name in spec.train.tools]
    parts = ((key, *name.rpartition(":")) for key, name in named)
    return [(key, file, function) for key, file, _, function in parts if file]


def resolve_entry(spec: Spec, bundle: Bundle, key: str = "train.entry") -> dict[str, str]:
    """Return the job's entry: its kind, and its target as seen from the working folder."""
    train = spec.train
    if train.entry is None:
        for setting, path, function in own_functions(spec):
            shipped = _require_file(bundle, bundle_path(path), setting)
            _require_function(bundle, shipped, function)
        return {"kind": "recipe", "target": train.method}
    workdir = posixpath.normpath(train.workdir or ".")
    # Setup commands may create what the bundle lacks.
    is_checked = not train.setup
    if is_checked and workdir != "." and not any(n.startswith(f"{workdir}/") for n in bundle.files):
        folders = {posixpath.dirname(name) for name in bundle.files} - {""}
        raise InputError(
            f"train.workdir: the source has no folder '{workdir}'.", suggest(workdir, folders)
        )
    target, colon, function = train.entry.partition(":")
    places = [posixpath.normpath(posixpath.join(folder, target)) for folder in (workdir, ".")]
    file = next((place for place in places if place in bundle.files), None)
    if file is None and not target.endswith((".py", *_SHELL_SUFFIXES)) and "/" not in target:
        if not _MODULE.fullmatch(target):
            raise InputError(
                f"{key}: '{train.entry}' is not a file, a module or module:function.",
                "Name the program alone, and put its arguments under 'train.args'.",
            )
        _check_module(bundle, workdir, target, function)
        return {"kind": "function" if colon else "module", "target": train.entry}
    if file is None:
        is_typo = " " in target or get_close_matches(places[0], bundle.files, cutoff=0.85)
        file = _require_file(bundle, places[0], key) if is_checked or is_typo else places[0]
    target = posixpath.relpath(f"/{file}", f"/{workdir}")
    target = f"./{target}" if target.startswith("-") else target
    if colon:
        _require_function(bundle, file, function)
        return {"kind": "function", "target": f"{target}:{function}"}
    if not _is_shell(bundle, file):
        return {"kind": "python", "target": target}
    if _first_line(bundle, file).endswith(b"\r\n"):
        raise InputError(
            f"{key}: {file} has Windows line ends, and a shell would add a carriage return "
            "to each line's last word.",
            "Save it with LF line ends.",
        )
    return {"kind": "shell", "target": target}


def _check_module(bundle: Bundle, workdir: str, module: str, function: str) -> None:
    """Check that a shipped module has the function. One that is not shipped may be installed."""
    for folder in (workdir, "."):
        stem = posixpath.normpath(posixpath.join(folder, *module.split(".")))
        for file in (f"{stem}.py", f"{stem}/__init__.py"):
            if function and file in bundle.files:
                _require_function(bundle, file, function)
                return


def _require_file(bundle: Bundle, file: str, key: str) -> str:
    if file in bundle.files:
        return file
    for name, reason in bundle.left_out.items():
        if file == name or (name.endswith("/") and file.startswith(name)):
            raise InputError(
                f"{key}: {file} is left out of the source ({reason}).",
                "Move it, or add it with 'source.overlay'.",
            )
    programs = [name for name in bundle.files if name.endswith((".py", *_SHELL_SUFFIXES))]
    hint = "Paths count from 'source' and 'train.workdir'."
    if nearest_word(file, programs):
        hint = suggest(file, programs)
    raise InputError(f"{key}: the source has no file {file}.", hint)


def _require_function(bundle: Bundle, file: str, function: str) -> None:
    name = function.partition(".")[0]
    if file in bundle.files and defines(bundle.files[file].path, name) is False:
        raise InputError(f"{file} has no function '{function}'.", "Check the name after the colon.")


def _is_shell(bundle: Bundle, file: str) -> bool:
    if file.endswith((".py", *_SHELL_SUFFIXES)) or file not in bundle.files:
        return not file.endswith(".py")
    return b"python" not in _first_line(bundle, file)


def _first_line(bundle: Bundle, file: str) -> bytes:
    return first_line(bundle.files[file].path) if file in bundle.files else b""
