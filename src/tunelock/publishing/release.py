"""Builds the files of a publication from a run in the store: outputs, card, lock and inputs."""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from tunelock.errors import DamagedError, InputError
from tunelock.home import hash_cache
from tunelock.job.description import ADAPTER_CONFIG, Job
from tunelock.publishing import portable
from tunelock.publishing.card import render_card
from tunelock.publishing.eligibility import require_publishable
from tunelock.publishing.inputs import refuse_secrets_in_inputs
from tunelock.publishing.lock import CARD, INPUTS, File, Lock, PublishedInputs, Tree, input_path
from tunelock.publishing.portable import anonymized, map_texts, without_secrets
from tunelock.reports.trained_rows import rows_trained_on
from tunelock.runs import events
from tunelock.runs.exports import Export
from tunelock.runs.references import read_listing
from tunelock.runs.registration import generation_of
from tunelock.runs.run import Run, output_folder
from tunelock.runs.verdicts import applied_gates, suite_digests
from tunelock.spec.publishing import LOCK, MARKER, Publish
from tunelock.store import Store, paths
from tunelock.store.trees import differing, get_files, require_manifest

_RESERVED = (CARD, LOCK, MARKER, INPUTS, ".git", ".gitattributes", ".gitignore")
"""An output with one of these names is renamed, since tunelock or the Hub uses the name."""
_STORED = rf"{paths.TREES}/[\w-]*[0-9a-f]{{64}}|{paths.RUNS}/\S+/attempts/\d+/job/\S+"


class Outputs:
    """A job's output files, under the names and with the contents that are published."""

    def __init__(self, store: Store, job: Job) -> None:
        self._store, self._job = store, job
        self.manifest = require_manifest(store, job.paths.output)
        # What a script wrote outside its output folder, such as preprocessed private data.
        unpublished = set(self.manifest.about.get("unpublished", []))
        self.stored_as = {
            f"output.{name}" if name.partition("/")[0] in _RESERVED else name: name
            for name in sorted(self.manifest.files.keys() - unpublished)
        }
        configs = (name for name in self.stored_as if Path(name).name == ADAPTER_CONFIG)
        self.rewritten = {name: data for name in configs if (data := self._with_base_named(name))}

    @property
    def files(self) -> dict[str, File]:
        stored = {name: File(**self.manifest.files[was]) for name, was in self.stored_as.items()}
        return stored | {n: File(size=len(d), sha256=_sha256(d)) for n, d in self.rewritten.items()}

    def _with_base_named(self, name: str) -> bytes | None:
        """Return an adapter config with its base's local path replaced, or None if it has none."""
        prefix, stored = self._job.paths.output, self.stored_as[name]
        data = self._store.read(paths.payload(prefix, stored))
        if data is None or _sha256(data) != self.manifest.files[stored]["sha256"]:
            raise DamagedError(f"{stored} in {self._store.url}/{prefix} fails its checksum.")
        try:
            config = json.loads(data)
            base = {"name": str(config["base_model_name_or_path"])}
        except (ValueError, KeyError, TypeError):
            return None
        if not re.match(r"[/~]|\w+://", base["name"]):
            return None
        model = self._job.models.get("model", {})
        # A script knows its model only as the folder that it was handed.
        is_given = model.get("commit", model.get("digest", "\0")[:16]) in base["name"]
        base = model if is_given else base
        config["base_model_name_or_path"] = base.get("hub") or portable.base_name(base)
        config["revision"] = base.get("commit")
        return f"{json.dumps(config, indent=2, sort_keys=True)}\n".encode()


class Release:
    """The files that publishing a run sends. The same run always gives the same bytes.

    The constructor raises if the run may not be published.
    """

    def __init__(self, run: Run, options: Publish, exports: Sequence[Export] = ()) -> None:
        self.run = run
        self._attempt, self._verdict = require_publishable(run)
        self._invocation = run.invocation()
        self.gates = applied_gates(run)
        self._outputs = Outputs(run.store, self._attempt.job)
        if not self._outputs.stored_as:
            raise InputError(
                f"{run.id} has no output to publish.",
                "Have its program write to TUNELOCK_OUTPUT_DIR.",
            )
        self._sources: dict[str, str] = {}
        """Where each published input tree lies in the store."""
        self._exported: dict[str, Path] = {}
        """Where each published file of an export lies on this machine."""
        lock = self._build_lock(self._describe_inputs() if options.with_inputs else None)
        included = []
        for export in exports:
            if export.format == "merged" and lock.spec["train"].get("merge"):
                # `merge: true` publishes the merged model in the adapter's place.
                lock = lock.model_copy(update={"outputs": self._add_export(export, "")})
            elif options.with_exports:
                files = self._add_export(export, f"{export.format}/")
                lock = lock.model_copy(update={"exports": lock.exports | files})
                included += [export] if files else []
        if both := sorted(lock.exports.keys() & lock.outputs.keys()):
            raise InputError(f"{both[0]} is both an output and an export.", "Rename the output.")
        staged = self._invocation.staged.to_json()
        text = render_card(lock, staged, self.gates, rows_trained_on(run), included)
        card = text.encode(errors="replace")
        self.lock = lock.model_copy(update={"card": _sha256(card)})
        self._written = {**self._outputs.rewritten, CARD: card, LOCK: self.lock.to_bytes()}

    @cached_property
    def digests(self) -> dict[str, str]:
        """The SHA-256 of every file, by its published name."""
        return {**self.lock.files, LOCK: _sha256(self._written[LOCK])}

    def gather(self, names: list[str], folder: Path) -> dict[str, Path]:
        """Return verified local copies of the named files. Missing ones are fetched to `folder`."""
        found = {name: self._exported[name] for name in names if name in self._exported}
        for number, name in enumerate(name for name in names if name in self._written):
            found[name] = folder / f"written-{number}"
            found[name].write_bytes(self._written[name])
        job, wanted = self._attempt.job, set(names) - found.keys()
        stored = {name: was for name, was in self._outputs.stored_as.items() if name in wanted}
        manifest = self._outputs.manifest.only(stored.values())
        downloaded = output_folder(self.run.id)
        absent = set(differing(manifest, downloaded, hash_cache()))
        get_files(self.run.store, job.paths.output, manifest.only(absent), folder / "output")
        for name, was in stored.items():
            found[name] = (folder / "output" if was in absent else downloaded) / was
        for tree, prefix in self._sources.items():
            manifest = require_manifest(self.run.store, prefix)
            manifest = manifest.only(n for n in manifest.files if input_path(tree, n) in wanted)
            get_files(self.run.store, prefix, manifest, folder / tree)
            found |= {input_path(tree, name): folder / tree / name for name in manifest.files}
        return found

    def warn_of_private_settings(self) -> None:
        """Warn if the lock has to name a path, a bucket or a cloud account."""
        lock = self.lock
        settings = {**lock.spec, "requirements": lock.inputs.get("requirements")}
        if keys := [name for name, value in settings.items() if anonymized(value) != value]:
            events.warn(
                f"The lock names a path, a bucket or an account under '{', '.join(keys)}', "
                "since the run cannot be reproduced without it. The card does not."
            )

    def _add_export(self, export: Export, prefix: str) -> dict[str, File]:
        """Return an export's files by their published names. A file that failed is not listed."""
        self._exported |= {prefix + name: Path(export.folder, name) for name in export.files}
        return {prefix + name: File(**file) for name, file in export.files.items()}

    def _build_lock(self, carried: PublishedInputs | None) -> Lock:
        invocation, record, result = self._invocation, self.run.record, self._attempt.result
        staged, secrets = invocation.staged, invocation.spec.get("secrets", [])
        rows, image = staged.rows, self._attempt.job.image or ""
        verdict = self._verdict.model_dump(mode="json") if self._verdict else None
        return Lock(
            run=self.run.id,
            key=record["key"],
            generation=generation_of(self.run),
            spec=without_secrets(portable.portable_spec(invocation), secrets),
            inputs=without_secrets(record["inputs"], secrets),
            pins=portable.portable_pins(invocation),
            data={
                role: {"rows": rows.counts[role], "sha256": digest}
                for role, digest in rows.digests.items()
            },
            suites=suite_digests(self.run.store, staged.evaluation),
            source=read_listing(self.run.store, staged.source.tree),
            git=portable.git_origin(invocation),
            image=image.rpartition("@")[2] or None,
            secrets=secrets,
            versions=result.versions,
            metrics=anonymized(result.metrics),
            evaluation=anonymized(verdict),
            outputs=self._outputs.files,
            carried=carried,
        )

    def _describe_inputs(self) -> PublishedInputs:
        trees: dict[str, Tree] = {}

        def add_tree(text: str) -> str:
            if not re.fullmatch(_STORED, text):
                return text
            manifest = require_manifest(self.run.store, text)
            # A checkpoint's manifest says where it belongs, so it gets a name of its own.
            about = {key: value for key, value in manifest.about.items() if key != "stored_at"}
            name = paths.tree(f"resume-{manifest.digest}" if about else manifest.digest)
            trees[name] = Tree.model_validate({"files": manifest.files, "about": about})
            self._sources[name] = text
            return name

        staged = map_texts(portable.portable_staged(self._invocation.staged.to_json()), add_tree)
        refuse_secrets_in_inputs(self.run, self._sources.values())
        return PublishedInputs(staged=staged, trees=trees)


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
