"""Reproduces a run from its lock. Anyone may have written the lock, so all of it is verified."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tunelock.errors import InputError
from tunelock.hashing import digest_value
from tunelock.home import home_folder
from tunelock.publishing.destinations import Bucket, Destination, Folder
from tunelock.publishing.inputs import restore_inputs
from tunelock.publishing.lock import parse_lock
from tunelock.publishing.portable import pin_name, portable_sections, without_secrets
from tunelock.publishing.release import Outputs
from tunelock.runs import events
from tunelock.runs.attempts import Attempt
from tunelock.runs.catalog import all_runs
from tunelock.runs.changes import changes
from tunelock.runs.context import Context
from tunelock.runs.references import read_listing
from tunelock.runs.staged import Staged
from tunelock.runs.verdicts import suite_digests
from tunelock.secret_detection import MASK
from tunelock.source.bundle import Bundle
from tunelock.spec.data import DataSource
from tunelock.spec.evaluate import SuiteSettings
from tunelock.spec.loading import Draft
from tunelock.spec.publishing import LOCK, LOCK_SIGNATURE, hub_repo
from tunelock.spec.root import Spec
from tunelock.store import Store
from tunelock.store.records import Record
from tunelock.words import counted

_NAMES_SHOWN = 8
_EVALUATION_KEYS = ("evaluate", "data.eval")
_INPUT_KEYS = re.compile(r"\s*(model|data|source|train\.inputs)[.=]")


def find_lock(text: str) -> "Reproduction | None":
    """Open the lock that a file, a published folder, a bucket's URI or a Hub repository holds."""
    where, name = text, LOCK
    if text.endswith(".json"):
        where, _, name = text.rpartition("/")
    repository, _, revision = where.partition("@")
    if repo := hub_repo(repository):
        from tunelock.publishing.hub import HubRepo

        destination: Destination = HubRepo(repo, revision=revision or None)
        data = destination.read(name)
        if data is None:
            raise InputError(
                f"{destination.url} does not exist or holds no {name}.",
                "Check the name. If it is private, log in with `hf auth login`, or set HF_TOKEN.",
            )
        return Reproduction(destination, data, f"hf://{repo}@{destination.commit}/{name}")
    if text.startswith("s3://"):
        destination = Bucket(where)
    elif "://" in text:
        return None
    else:
        path = Path(text).expanduser().absolute()
        destination, name = (
            (Folder(path), LOCK) if path.is_dir() else (Folder(path.parent), path.name)
        )
    data = destination.read(name)
    if data is None or (name != LOCK and LOCK_SIGNATURE.encode() not in data):
        return None
    return Reproduction(destination, data, f"{destination.url}/{name}")


class Reproduction:
    """A published run that `tunelock run LOCK` trains again. It implements `LockedRun`."""

    def __init__(self, destination: Destination, data: bytes, reference: str) -> None:
        self.lock = parse_lock(data, reference)
        self.run, self.generation = self.lock.run, self.lock.generation
        self.key, self.inputs = self.lock.key, self.lock.inputs
        self.reference = reference
        self._destination = destination

    def draft(self) -> Draft:
        """Return the spec. Its paths count from the current folder, or else from the lock's."""
        values, folder = portable_sections(self.lock.spec), Path.cwd()
        if requirements := self.lock.inputs.get("requirements"):
            values["requirements"] = str(_write_requirements(requirements))
        if self.lock.inputs.get("method") != "script":
            # Left unset, a recipe would take all the GPUs that it finds here.
            values["train"] = {"processes": 1, **values.get("train", {})}
        draft = Draft.from_values(values, folder, self.reference)
        if isinstance(self._destination, Folder) and not self._has_inputs:
            spec, beside = (
                Draft.from_values(values, folder, LOCK).validate(),
                self._destination.root,
            )
            if len([*self._missing(spec, beside)]) < len([*self._missing(spec, folder)]):
                draft.folder = beside.resolve()
        return draft

    def pinned(self, reference: str) -> str | None:
        return self.lock.pins.get(pin_name(reference))

    def own_files(self, bundle: Bundle) -> Bundle:
        return replace(
            bundle, files={n: f for n, f in bundle.files.items() if n in self.lock.source}
        )

    def stage(self, context: Context) -> Staged | None:
        """Store the inputs that were published with the run. Return None if there are none."""
        if absent := [name for name in self.lock.secrets if name not in context.spec.secrets]:
            events.note(
                f"The original job was given {', '.join(absent)}. A lock cannot ask for your "
                f"secrets; to hand them over, add --set 'secrets=[{', '.join(absent)}]'."
            )
        if self._has_inputs and not any(map(_INPUT_KEYS.match, context.options.overrides)):
            assert self.lock.carried is not None
            return restore_inputs(self._destination, self.lock.carried, context)
        if missing := list(self._missing(context.spec, context.folder)):
            lines = [f"{self.lock.run} needs inputs that were not published with it:"]
            lines += [f"  {line}" for line in missing[:_NAMES_SHOWN]]
            lines += [f"  and {len(missing) - _NAMES_SHOWN} more"] * (len(missing) > _NAMES_SHOWN)
            raise InputError(
                "\n".join(lines),
                f"Put them in {context.folder}, run this where they are, or point to them with "
                "--set KEY=PATH. Their owner can include them with `publish --with-inputs`.",
            )
        return None

    def check(self, context: Context, staged: Staged, inputs: Record) -> None:
        """Refuse inputs that are not the lock's, and say how they differ."""
        lock = self.lock
        lines: list[str] = []
        if digest_value(inputs) != lock.key:
            lines += _source_changes(lock.source, read_listing(context.store, staged.source.tree))
            ours, theirs = without_secrets(inputs, lock.secrets), lock.inputs
            records = ({"inputs": {**values, "source": None}} for values in (theirs, ours))
            lines += changes(context.store, *records)
            if not lines and MASK in str(theirs):
                lines.append(
                    f"a setting that the lock shows as {MASK}: give it with --set, or if it is a "
                    "secret, write a spec and list it under 'secrets'"
                )
            lines = lines or ["the lock's key is not that of its own inputs: it was edited"]
        for role, was in lock.data.items():
            is_chosen = any(text.startswith(f"data.{role}") for text in context.options.overrides)
            digest, vague = staged.rows.digests.get(role), f"data.{role}: changed"
            if digest and digest != was.get("sha256") and (vague in lines or not is_chosen):
                now = f"{counted(staged.rows.counts[role])} ({digest[:12]})"
                then = f"{was.get('rows')} rows ({str(was.get('sha256'))[:12]})"
                lines = [line for line in lines if line != vague]
                lines.append(f"data.{role}: {then} -> {now}")
        if not (
            lines or any(text.startswith(_EVALUATION_KEYS) for text in context.options.overrides)
        ):
            lines += [
                f"evaluate: the suite '{name}' has other {part}"
                for name, parts in suite_digests(context.store, staged.evaluation).items()
                for part, digest in parts.items()
                if lock.suites.get(name, {}).get(part, digest) != digest
            ]
        if lines:
            hint = "Restore them. To train on other inputs, write a spec."
            if "resume_from" in lock.inputs and not staged.resume:
                hint = "It continued another run's checkpoint: name that run with --resume-from."
            head = f"These are not the inputs of {lock.run} (the lock's -> yours):"
            raise InputError("\n".join([head, *(f"  {line}" for line in lines)]), hint)

    def compare(self, store: Store, attempt: Attempt) -> bool:
        """Tell the user whether the outputs have the published checksums, and return it."""
        theirs = {name: file.sha256 for name, file in self.lock.outputs.items()}
        ours = {name: file.sha256 for name, file in Outputs(store, attempt.job).files.items()}
        names = sorted(name for name in theirs | ours if theirs.get(name) != ours.get(name))
        if not names:
            events.note(f"Reproduced: {counted(len(ours), 'output')} with the lock's checksums.")
            return True
        versions = attempt.result.versions
        moved = [
            f"{name} {was} -> {versions.get(name, 'none')}"
            for name, was in self.lock.versions.items()
            if versions.get(name) != was
        ]
        cause = f"So do these versions: {', '.join(moved)}."
        if not moved:
            cause = "The versions do not; hardware, thread counts or unseeded randomness may."
        shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
        events.warn(f"The inputs are the lock's, but these outputs differ: {shown}. {cause}")
        return False

    @property
    def _has_inputs(self) -> bool:
        """Whether the inputs lie with the lock. They do not if the lock was copied alone."""
        if isinstance(self._destination, Folder) and self.lock.carried:
            return all((self._destination.root / name).is_file() for name in self.lock.input_files)
        return self.lock.carried is not None

    def _missing(self, spec: Spec, folder: Path) -> Iterator[str]:
        """Yield each local input that the spec names and `folder` lacks."""
        named = {
            "model": [spec.model or ""] if "digest" in self.lock.inputs.get("model", {}) else []
        }
        for role in self.lock.data:
            source = getattr(spec.data, role, None)
            named[f"data.{role}"] = _files_of(source)
        for name, given in spec.train.inputs.items():
            named[f"train.inputs.{name}"] = [given.path or ""]
        if spec.source and spec.source.path not in (None, "."):
            named["source"] = [spec.source.path or ""]
        elif spec.source and (spec.source.git or "").startswith("./"):
            named["source.git"] = [spec.source.git or ""]
        elif not (spec.source and (spec.source.git or spec.source.overlay or spec.source.packages)):
            named["source"] = [name for name in self.lock.source if not name.startswith("_")]
        suites: dict[str, SuiteSettings] = {"evaluate": spec.evaluate}
        suites |= {f"evaluate.suites.{name}": it for name, it in spec.evaluate.suites.items()}
        for key, suite in suites.items():
            named[f"{key}.data"] = _files_of(suite.data)
        if (spec.model or "").startswith("run:") and not _is_known(str(spec.model)[4:]):
            yield f"model: {spec.model}, which its own lock reproduces"
        for key, paths in named.items():
            for path in paths:
                is_plain = not re.search(r"://|^run:|[*?\[~]", path)
                if is_plain and not (folder / path).exists():
                    yield f"{key}: {path}"


def _files_of(source: DataSource | None) -> list[str]:
    parts = source.parts if source else []
    return [path for part in parts for path in (*part.path, part.map_file) if path]


def _is_known(run_id: str) -> bool:
    return any(run.id.startswith(run_id) for run in all_runs(run_id))


def _source_changes(theirs: dict[str, str], ours: dict[str, str]) -> Iterator[str]:
    for name in sorted(theirs | ours):
        if theirs.get(name) != ours.get(name):
            how = "is missing" if name not in ours else "changed" if name in theirs else "added"
            yield f"source: {name} {how}"


def _write_requirements(requirements: Record) -> Path:
    folder = home_folder("sources") / f"requirements-{digest_value(requirements)[:16]}"
    folder.mkdir(exist_ok=True)
    texts = {
        "constraints.txt": str(requirements.get("constraints", "")),
        "requirements.txt": f"{requirements.get('text', '')}-c constraints.txt\n",
    }
    for name, text in texts.items():
        if not (folder / name).is_file() or (folder / name).read_text() != text:
            (folder / name).write_text(text)
    return folder / "requirements.txt"
