"""Bundles Python files with the local modules that they import, without running any code."""

import ast
import os
import posixpath
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tunelock.errors import InputError
from tunelock.source.bundle import Bundle, hash_files
from tunelock.source.folder import NAMED_ELSEWHERE, excluded_paths
from tunelock.source.secret_scan import refuse_secrets

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LONGEST_FILE_NAME = 200


def bundle_path(entry: str) -> str:
    """Return a file's path in the bundle: `../shared/r.py` becomes `_up1/shared/r.py`."""
    path = _normalised(entry)
    if path.startswith("/"):
        return f"_root/{path.lstrip('/')}"
    parts = path.split("/")
    levels = parts.count("..")
    return "/".join([f"_up{levels}", *parts[levels:]]) if levels else path


def collect_imports(entries: Sequence[str], base: Path, *, exclude: Sequence[Path] = ()) -> Bundle:
    """Bundle the Python files `entries`, and all they import from their folders or from `base`."""
    pending = [_normalised(entry) for entry in entries]
    for entry in pending:
        if not (base / entry).is_file():
            raise InputError(
                f"There is no file {entry} in {base}.", "Paths are relative to the spec."
            )
    # Any of these may come first on `sys.path`, so a module is taken from each that has it.
    roots = {".", *(posixpath.dirname(entry) or "." for entry in pending)}
    excluded = excluded_paths(exclude, *((base / root).resolve() for root in roots))
    shipped: dict[str, Path] = {}
    left_out: dict[str, str] = {}
    notes: set[str] = set()

    def is_excluded(name: str) -> bool:
        path = (base / name).resolve()
        return not excluded.isdisjoint((path, *path.parents))

    while pending:
        name = pending.pop()
        if bundle_path(name) in shipped:
            continue
        shipped[bundle_path(name)] = (base / name).resolve()
        tree = _parse(base / name, name)
        for module in _imported_files(tree, name, roots, base):
            if is_excluded(module):
                left_out[bundle_path(module)] = NAMED_ELSEWHERE
                notes.add(
                    f"{name} imports {module}, which is not shipped: it lies among the data, "
                    "the model or the inputs. Move it beside the spec."
                )
            else:
                pending.append(module)
        notes |= {
            f"{name} mentions the file {file}, but only imported Python files are shipped. "
            "If the job reads it, name it under 'train.inputs'."
            for file in _mentioned_files(tree, name, base)
            if not is_excluded(file)
        }
    files = hash_files(shipped)
    return Bundle(files, left_out, [*sorted(notes), *refuse_secrets(files, [base])])


def code_digest(entry: str, base: Path) -> str:
    """Hash a Python file, the local modules that it imports, and the files that they name."""
    files = {name: file.path for name, file in collect_imports([entry], base).files.items()}
    for name, path in list(files.items()):
        mentioned = _mentioned_files(_parse(path, name), str(path), base)
        files |= {f"{name} {number}": base / file for number, file in enumerate(mentioned)}
    return Bundle(hash_files(files), {}, []).digest


def add_files(bundle: Bundle, files: Mapping[str, Path]) -> Bundle:
    """Return `bundle` with further files, given as `path in the bundle: local path`."""
    for path in files.values():
        if not path.is_file():
            raise InputError(f"There is no file {path}.", "Paths are relative to the spec.")
    added = hash_files({bundle_path(name): path for name, path in files.items()})
    return replace(bundle, files=dict(sorted((bundle.files | added).items())))


def defines(path: Path, name: str) -> bool | None:
    """Return whether a file binds `name` at its top level, or None if only running it can tell."""
    tree = _parse(path, str(path))
    names = set(_bound_names(tree))
    if name in names:
        return True
    is_dynamic = any(
        (isinstance(node, ast.Global) and name in node.names)
        or (isinstance(node, ast.Name) and node.id in ("globals", "locals", "vars", "exec"))
        or (isinstance(node, ast.Attribute) and ast.unparse(node) == "sys.modules")
        for node in ast.walk(tree)
    )
    return None if is_dynamic or names & {"*", "__getattr__"} else False


def _normalised(entry: str) -> str:
    return posixpath.normpath(os.path.expanduser(entry))  # noqa: PTH111


def _parse(path: Path, shown_as: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes(), shown_as)
    except OSError as error:
        raise InputError(f"Cannot read {shown_as}: {error.strerror}.", "Check the path.") from None
    except (SyntaxError, ValueError, RecursionError) as error:
        line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", str(error))
        remedy = "Save it as UTF-8" if "null bytes" in cause or "decode" in cause else "Correct it"
        raise InputError(
            f"{shown_as}, line {line}, is not valid Python: {cause}.", f"{remedy} and run again."
        ) from None


def _imported_files(tree: ast.Module, name: str, roots: set[str], base: Path) -> Iterator[str]:
    for level, module, members in _imports(tree):
        starts = roots
        if level:
            package = posixpath.normpath(posixpath.join(name, *[".."] * level))
            starts = {package}
            yield from _package_markers(posixpath.dirname(name) or ".", base)
            yield from _package_markers(package, base)
        for start in starts:
            parts = [part for part in module.split(".") if part]
            yield from _module_files(start, parts, base)
            if "*" in members:
                members = [*members, *_exported(base.joinpath(start, *parts, "__init__.py"))]
            for member in members:
                yield from _module_files(start, [*parts, member], base)


def _imports(tree: ast.Module) -> Iterator[tuple[int, str, list[str]]]:
    """Yield each import as its number of leading dots, its module and the names taken from it."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from ((0, alias.name, []) for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                yield level, module or "", [alias.name for alias in names]
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__")
                | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(module)), *_],
            ):
                yield len(module) - len(module.lstrip(".")), module, []


def _module_files(folder: str, parts: list[str], base: Path) -> Iterator[str]:
    """Yield the files that importing a dotted name from `folder` runs."""
    for part in parts:
        folder = posixpath.normpath(f"{folder}/{part}")
        if (base / folder / "__init__.py").is_file():
            yield f"{folder}/__init__.py"
        elif (base / f"{folder}.py").is_file():
            yield f"{folder}.py"
            return


def _package_markers(folder: str, base: Path) -> Iterator[str]:
    """Yield the `__init__.py` of `folder` and of the packages around it, inside `base`."""
    while posixpath.basename(folder) not in ("", ".", ".."):
        if (base / folder / "__init__.py").is_file():
            yield f"{folder}/__init__.py"
        folder = posixpath.dirname(folder)


def _exported(marker: Path) -> list[str]:
    """List the names in a package's `__all__`, of which `import *` loads any that are modules."""
    statements = _parse(marker, str(marker)).body if marker.is_file() else []
    return [
        text
        for statement in statements
        if "__all__" in _bound_names(ast.Module([statement], []))
        for text in _strings(statement)
        if text.isidentifier()
    ]


def _mentioned_files(tree: ast.Module, name: str, base: Path) -> Iterator[str]:
    for text in _strings(tree):
        is_name = len(text) < _LONGEST_FILE_NAME and text.isprintable() and "." in text
        if is_name and not text.endswith(".py") and not text.startswith("/"):
            places = (posixpath.join(posixpath.dirname(name), text), text)
            yield from [file for file in places if os.path.isfile(base / file)][:1]  # noqa: PTH113


def _strings(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def _bound_names(module: ast.Module) -> Iterator[str]:
    pending: list[ast.AST] = [module]
    while pending:
        node = pending.pop()
        if isinstance(node, _SCOPES):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        else:
            pending.extend(ast.iter_child_nodes(node))
