"""Finds the files of a local lm-eval task: its YAML, and the YAML, code and rows that it names."""

import glob
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from tunelock.errors import InputError
from tunelock.source.imports import bundle_path, collect_imports


def task_files(task: str, folder: Path) -> dict[str, Path]:
    """Return the files by their path in a copy of `folder`, in which lm-eval then runs.

    As in lm-eval, `include` and `!function` are relative to their YAML file, and `data_files` to
    the working directory.
    """
    files: dict[str, Path] = {}
    pending = [posixpath.normpath(os.path.expanduser(task))]  # noqa: PTH111
    while pending:
        name = pending.pop()
        if bundle_path(name) in files:
            continue
        files[bundle_path(name)] = folder / name
        for keys, node in _scalars(_parse(folder / name, name), ()):
            beside = posixpath.join(posixpath.dirname(name), node.value)
            if keys[:1] == ("include",):
                _refuse_outside(node.value, ("/", "~"), name, "its own folder")
                pending.append(posixpath.normpath(beside))
            elif "data_files" in keys and "://" not in node.value:
                _refuse_outside(node.value, ("/", "~", "../"), name, "the spec's folder")
                files |= _rows(node.value, folder)
            elif node.tag == "!function":
                module = node.value.rpartition(".")[0].replace(".", "/")
                file = posixpath.join(posixpath.dirname(name), f"{module}.py")
                # Any other is a module of an installed package.
                if (folder / file).is_file():
                    code = collect_imports([file], folder).files
                    files |= {path: each.path for path, each in code.items()}
    return files


def _parse(path: Path, name: str) -> Node | None:
    try:
        root: Node | None = YAML(typ="safe", pure=True).compose(path.read_bytes())
    except OSError as error:
        hint = "Paths are relative to the spec."
        raise InputError(f"The task file {name} cannot be read: {error.strerror}.", hint) from None
    except YAMLError as error:
        cause = " ".join(str(error).split())
        raise InputError(f"The task file {name} is not YAML: {cause}", "Correct it.") from None
    return root


def _scalars(node: Node | None, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Node]]:
    """Yield each single value below a node, with the keys that lead to it."""
    if isinstance(node, ScalarNode):
        yield keys, node
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            yield from _scalars(value, (*keys, str(key.value)))
    elif node:
        for item in node.value:
            yield from _scalars(item, keys)


def _refuse_outside(path: str, starts: tuple[str, ...], task: str, relative_to: str) -> None:
    if posixpath.normpath(path).startswith(starts):
        raise InputError(
            f"{task} reads {path}, which the evaluation's job would not have.",
            f"Put it below {relative_to}, and name it relative to that.",
        )


def _rows(pattern: str, folder: Path) -> dict[str, Path]:
    """Return the files of an entry of `data_files`. One of a Hub data set matches none."""
    names = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    return {posixpath.normpath(name): folder / name for name in names if (folder / name).is_file()}
