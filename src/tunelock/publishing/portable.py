"""Removes what is specific to the publisher from a run's records: paths, accounts and secrets."""

import copy
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from tunelock.job.masking import Masker
from tunelock.runs.run import Invocation
from tunelock.secret_detection import mask_settings, token_variables
from tunelock.source.locations import is_network_url
from tunelock.spec.loading import section
from tunelock.store.records import Record

_ABSOLUTE = re.compile(r"(?:file://|(?<![\w./<}*…-])(?:~\w*)?)(?:/[\w.@+~…-]+)+/([\w.@+~-]+)/?")
_HOME = re.compile(r"(?<![\w.])/(home|Users)/[^/\s:]+")
_BUCKET = re.compile(r"\b(s3|gs|ssh)://\S+")
_ACCOUNT = re.compile(r"(?<![\w.])\d{12}(?!\w|\.\d)")
_PORTABLE_SECTIONS = ("name", "model", "data", "source", "image", "train", "evaluate", "recovery")
_PATH_KEYS = (
    *("model", "base", "baseline", "metric", "entry", "data"),
    *("path", "map", "overlay", "packages", "dockerfile", "context"),
)


def portable_sections(spec: Record) -> Record:
    """Return the parts of a spec that say how to train and evaluate, but not where or for whom."""
    kept = copy.deepcopy(
        {name: spec[name] for name in _PORTABLE_SECTIONS if spec.get(name) is not None}
    )
    section(kept, "image").pop("repository", None)
    section(kept, "evaluate").pop("target", None)
    return kept


def portable_spec(invocation: Invocation) -> Record:
    """Return a run's spec with relative paths, and with its model and git source pinned."""
    given, staged, project = invocation.spec, invocation.staged, invocation.folder
    image = section(given, "targets", given.get("target", "local")).get("image")
    spec = portable_sections({**given, "image": image or given.get("image")})
    train = spec.pop("train", {})
    spec = {**_with_portable_paths(spec, project), "train": train}
    if "inputs" in train:
        train["inputs"] = _with_portable_paths(train["inputs"], project)
    if train.get("processes") == "auto" or staged.auto_processes > 1:
        train["processes"] = staged.auto_processes
    model = staged.model.reference
    if "hub" in model:
        spec["model"] = f"{model['hub']}@{model['commit']}"
    elif spec.get("model", "").startswith("run:"):
        spec["model"] = f"run:{Path(model['name']).name}"
    if git := git_origin(invocation):
        rest = {key: value for key, value in spec["source"].items() if key != "path"}
        spec["source"] = {**rest, "git": git["url"], "ref": git["commit"]}
    return spec


def git_origin(invocation: Invocation) -> dict[str, str] | None:
    """Return the git URL and commit of a run's source, or None if it is not from git."""
    origin: dict[str, str] = invocation.staged.source.origin
    if "commit" not in origin:
        return None
    if is_network_url(origin["url"]):
        return origin
    folder = unquote(origin["url"].removeprefix("file://"))
    return {**origin, "url": portable_path(folder, invocation.folder)}


def portable_pins(invocation: Invocation) -> dict[str, str]:
    """Return a run's pins, except that of its git source, which the portable spec holds."""
    pins = sorted(invocation.pins.items())
    return {pin_name(name): pinned for name, pinned in pins if not name.startswith("git:")}


def pin_name(reference: str) -> str:
    """Return a pin's name without its backend, since an image is the same on all of them."""
    return re.sub(r"^(image \S+) here$", r"\1", reference)


def base_name(reference: Record) -> str:
    """Return `./name` for a model that is not on the Hub, which no loader takes for a Hub id."""
    return f"./{reference['name'].rstrip('/').rpartition('/')[2]}"


def portable_staged(staged: Record) -> Record:
    """Return a run's staged inputs without local paths, and without the target's image."""
    kept = {name: copy.deepcopy(value) for name, value in staged.items() if isinstance(value, dict)}
    del kept["image"]
    kept.pop("local_files", None)
    kept["source"].pop("origin", None)
    # The rest of the evaluation is staged again from these. A baseline model is not published.
    kept["judging"] = {"kept": dict(sorted(kept.get("judging", {}).get("kept", {}).items()))}
    _name_model(kept["model"].get("reference"))
    return kept


def without_secrets(value: Any, names: Iterable[str]) -> Any:
    """Mask the values of this environment's secrets, and settings that look like secrets."""
    masker = Masker([*names, *token_variables(os.environ)], inherited=False)
    return mask_settings(masker.value(value))


def anonymized(value: Any) -> Any:
    """Shorten absolute paths to their last part, and hide buckets and AWS account ids."""

    def hide(text: str) -> str:
        text = _ABSOLUTE.sub(r"…/\1", _BUCKET.sub(r"\1://…", _HOME.sub("/…", text)))
        return _ACCOUNT.sub("…", text)

    return map_texts(value, hide)


def portable_path(text: str, project: Path) -> str:
    """Make a path relative to the project. One that lies outside keeps only its name."""
    if not text.startswith(("/", "~")):
        return text
    path = PurePosixPath(text)
    return f"./{path.relative_to(project) if path.is_relative_to(project) else path.name}"


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every string in a JSON value."""
    if isinstance(value, dict):
        return {key: map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _name_model(reference: Record | None) -> None:
    if reference and "hub" not in reference:
        reference["name"] = base_name(reference)
        _name_model(reference.get("base"))


def _with_portable_paths(value: Any, project: Path, key: str = "") -> Any:
    if key == "where":
        # Its keys are the user's columns, whose values are no paths of this machine.
        return value
    if isinstance(value, dict) and key != "overlay":
        return {name: _with_portable_paths(item, project, name) for name, item in value.items()}
    if key in _PATH_KEYS:
        return map_texts(value, lambda text: portable_path(text, project))
    return value
