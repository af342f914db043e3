"""Describes, stores and fetches the files that a job needs.

A reference is a JSON object that says where files are: on the Hub (`hub` and `commit`), in the
store (`tree`), in the user's bucket (`uri`) or on the training machine (`node`).
"""

import json
import time
from collections.abc import Callable
from pathlib import Path

from tunelock.errors import InputError, TransientError
from tunelock.home import hash_cache
from tunelock.job.description import SOURCE_ARCHIVE
from tunelock.job.fetch import unpack
from tunelock.runs.scratch import scratch_folder
from tunelock.store import Store, paths
from tunelock.store.objects import digest_objects, list_objects
from tunelock.store.overlay import OverlayStore
from tunelock.store.records import Record
from tunelock.store.trees import (
    describe,
    files_under,
    get_files,
    is_stored,
    keep_tree,
    put_tree,
    remove_if_damaged,
    require_manifest,
)

SOURCE_LISTING = "listing.json"

_IDENTIFYING = ("hub", "commit", "digest", "node")


def identity(reference: Record) -> Record:
    """Return the part of a reference that says what the files are, and not where."""
    found = {key: value for key, value in reference.items() if key in _IDENTIFYING}
    return {**found, "base": identity(reference["base"])} if reference.get("base") else found


def is_available(store: Store, reference: Record) -> bool:
    """Return whether the trees of a reference, and of its base model, are in the store."""
    return ("tree" not in reference or is_stored(store, reference["tree"])) and (
        not reference.get("base") or is_available(store, reference["base"])
    )


def local_files(path: Path, key: str) -> dict[str, Path]:
    """List a file, or a folder's files without those of version control and download caches."""
    if path.is_file():
        return {path.name: path}
    files = files_under(path, follow_links=True, skip=(".git", ".cache", ".DS_Store"))
    if not files:
        problem = "is empty" if path.is_dir() else "does not exist"
        raise InputError(f"{key}: {path} {problem}.", "Paths are relative to the spec.")
    return files


def refer_to_files(files: dict[str, Path]) -> Record:
    """Return the reference that local files will have once `keep_files` has stored them."""
    digest = describe(files, hash_cache()).digest
    return {"tree": paths.tree(digest), "digest": digest}


def keep_files(store: Store, files: dict[str, Path], reference: Record) -> None:
    """Store local files as the tree of `reference`, and raise if they have changed since."""
    if keep_tree(store, files, hash_cache()) != reference["tree"]:
        raise TransientError(f"{next(iter(files.values())).parent} changed while being stored.")


def refer_to_objects(uri: str) -> Record:
    """Return the reference to a file or a folder in the user's bucket."""
    objects = list_objects(uri)
    name = uri.rstrip("/").rpartition("/")[2]
    is_single = list(objects) == [name] and uri.endswith(objects[name]["Key"])
    return {"uri": uri, "digest": digest_objects(objects), **({"file": name} if is_single else {})}


def copy_tree(source: Store, prefix: str, store: Store, destination: str) -> str:
    """Make a tree of some store reachable in `store`, and return its prefix there."""
    if source.url == store.url:
        return prefix
    if is_stored(store, destination):
        return destination
    if isinstance(store, OverlayStore):
        require_manifest(source, prefix)
        store.borrow(source, prefix, destination)
        return destination
    manifest = require_manifest(source, prefix)
    with scratch_folder() as folder:
        get_files(source, prefix, manifest, folder)
        about = {**manifest.about, "stored_at": time.time()}
        put_tree(store, destination, files_under(folder), about)
    return destination


def fetch_staged(
    store: Store, tree: str, folder: Path, is_wanted: Callable[[str], bool] = lambda _: True
) -> None:
    """Download and verify a staged tree. A damaged one is removed, to be staged again."""
    with remove_if_damaged(store, tree):
        manifest = require_manifest(store, tree)
        get_files(store, tree, manifest.only(filter(is_wanted, manifest.files)), folder)


def unpack_source(store: Store, tree: str, folder: Path) -> Path:
    """Return the folder below `folder` that holds a stored bundle's files."""
    fetch_staged(store, tree, folder, lambda name: name == SOURCE_ARCHIVE)
    (folder / "source").mkdir()
    unpack(folder / SOURCE_ARCHIVE, folder / "source")
    return folder / "source"


def read_listing(store: Store, tree: str | None) -> dict[str, str]:
    """Return the hash of each file of a staged source, or `{}` if `gc` has deleted it."""
    data = store.read(paths.payload(tree, SOURCE_LISTING)) if tree else None
    return dict(json.loads(data)) if data else {}
