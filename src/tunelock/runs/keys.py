"""Lists the inputs that a run's key covers.

Their form must never change: a different key retrains a finished run.
"""

from typing import Any

from tunelock.errors import InputError
from tunelock.runs.endpoints import reward_identity
from tunelock.runs.references import identity
from tunelock.runs.staged import Staged
from tunelock.source.entries import option_files
from tunelock.source.imports import bundle_path
from tunelock.spec.root import Spec
from tunelock.store.records import Record

RECIPE_VERSIONS = {"sft": 1, "dpo": 1, "kto": 1, "grpo": 1}
"""Raise one only to correct a recipe's results: it retrains every run of that method."""

UNKEYED_SECTIONS = (
    "target",
    "targets",
    "secrets",
    "endpoints",
    "evaluate",
    "recovery",
    "download",
    "backup",
    "notify",
    "smoke",
    "budget",
    "export",
    "publish",
)
"""Placement, limits, secrets and evaluation. A change to these never makes a new run."""

_KEYED_BY_CONTENT = ("model", "data", "source", "image", "requirements")
UNKEYED_TRAIN = ("checkpoints", "progress")
"""These only tell the runner how to watch the program."""


def process_count(spec: Spec, staged: Staged) -> int:
    wanted = spec.train.wanted_processes
    return staged.auto_processes if wanted == "auto" else wanted


def run_inputs(spec: Spec, staged: Staged) -> Record:
    """Return all that a run's key covers. Every setting counts, unless it is left out by name.

    Defaults are left out, so a new setting in a later version changes no key.
    """
    left_out = {"name", "train", *UNKEYED_SECTIONS, *_KEYED_BY_CONTENT}
    references = staged.inputs.references
    files = staged.local_files.files
    # `auto` is keyed as its number, so that `auto` and that number give one run.
    train = {name: value for name, value in train_settings(spec).items() if name != "processes"}
    if (processes := process_count(spec, staged)) != 1:
        train["processes"] = processes
    inputs = {
        **spec.model_dump(mode="json", exclude_defaults=True, exclude=left_out),
        "method": spec.train.method,
        "recipe": RECIPE_VERSIONS.get(spec.train.method),
        "train": train,
        **staged.image.declared,
        "nodes": staged.nodes > 1 and staged.nodes,
        "source": staged.source.digest,
        "data": {
            name: staged.rows.digests[role] for name, role in shipped_rows(spec, staged).items()
        },
        # Empty values are dropped below, so a run that needs no repair keeps its key.
        "template_repairs": staged.rows.template_repairs,
        "judge": reward_identity(spec),
        "model": identity(staged.model.reference),
        "inputs": {name: identity(reference) for name, reference in references.items()},
        "files": {path: content for path, content in files.items() if content},
        "executable": staged.local_files.executable,
        "resume_from": staged.resume.digest,
    }
    return {name: value for name, value in inputs.items() if value}


def train_settings(spec: Spec) -> dict[str, Any]:
    """Return the `train` section less its defaults, with files named as the job will see them."""
    left_out = {"method", "inputs", *UNKEYED_TRAIN}
    settings = spec.train.model_dump(mode="json", exclude_defaults=True, exclude=left_out)
    for reward in settings.get("rewards", []):
        file, _, function = reward["name"].rpartition(":")
        reward["name"] = f"{bundle_path(file)}:{function}" if file else function
    if spec.train.tools:
        parts = (name.rpartition(":") for name in spec.train.tools)
        settings["tools"] = [f"{bundle_path(file)}:{function}" for file, _, function in parts]
    if spec.train.method != "script":
        for name, file in option_files(spec).items():
            settings["args"][name] = bundle_path(file)
    return settings


def shipped_rows(spec: Spec, staged: Staged) -> dict[str, str]:
    """Map each data file that the program gets to the role whose rows it holds.

    A recipe that picks its best checkpoint never gets the held-out rows, which then score that
    checkpoint. Without other rows to validate on, it sets some training rows aside.
    """
    roles = staged.rows.digests
    if spec.train.method == "script" or not roles:
        return {role: role for role in roles}
    shipped = {role: role for role in roles if role != "eval"}
    args = spec.train.args
    if picks_best_checkpoint(spec):
        if roles.get("validation") == roles.get("eval"):
            shipped.pop("validation", None)
        if "validation" not in shipped and staged.rows.counts["train"] < 2:
            raise InputError(
                "'keep_best' needs rows to validate on, and there is one training row.",
                "Add 'data.validation'.",
            )
    elif "validation" not in roles and (
        args.get("eval_strategy", "no") != "no" or args.get("eval_steps") is not None
    ):
        if "eval" not in roles:
            raise InputError("'eval_strategy' needs rows to validate on.", "Add 'data.validation'.")
        shipped["validation"] = "eval"
    return shipped


def picks_best_checkpoint(spec: Spec) -> bool:
    """Return whether a recipe exports the checkpoint that validates best, and not the last."""
    if spec.train.method == "script":
        return False
    return bool(spec.train.keep_best or spec.train.args.get("load_best_model_at_end"))
