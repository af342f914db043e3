"""Fingerprints the local files that a run's key covers although they are not staged.

That is the content of each file or data folder that a setting names by its absolute path, which a
local job reads where it lies, and the executable bits of `train.inputs`.

A program may also write at such a path, and a file does not tell who changed it. A change during
one of the name's jobs is taken for that job's write if the path was new, is a folder or is named
like an output. The path then keeps the fingerprint that it had before that job.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from tunelock.errors import ElsewhereError
from tunelock.hashing import digest_file, digest_value
from tunelock.home import hash_cache, home
from tunelock.runs import events
from tunelock.runs.attempts import Attempts
from tunelock.runs.catalog import newest, runs_in
from tunelock.runs.context import Context
from tunelock.runs.jobs import command_line
from tunelock.runs.keys import run_inputs
from tunelock.runs.run import Run, evaluation_name
from tunelock.runs.same_training import similar_runs, training_inputs
from tunelock.runs.staged import LocalFiles, Staged
from tunelock.source.entries import option_files
from tunelock.source.exclusions import looks_secret, unwanted_file
from tunelock.spec.image import STOCK
from tunelock.store import Store
from tunelock.store.records import Record, peek_record
from tunelock.store.trees import in_parallel, read_manifest

_ABSOLUTE = re.compile(r"~/|/(?!/[^/])")
"""The `//host/...` of a URL is no path."""
_SEPARATORS = re.compile(r"""[\s=,;:@"'\[\]]+""")
_SYSTEM = re.compile(r"/+(proc|sys|dev(?!/shm/))/")
_MOST_FOLDER_ENTRIES = 10_000
_OUTPUT_WORD = re.compile(
    r"(?<![a-z])(out(put|file|dir)?|save[d]?|log(file|dir|ging)?|result|metric|report|score"
    r"|pred(iction)?|export|dest(ination)?|cache|te?mp|pid|lock|db|sqlite)s?(?![a-z])",
    re.IGNORECASE,
)
_DATA_WORD = re.compile(
    r"(?<![a-z])(data(set)?(dir|root|path)?|corpus|input|conf(ig)?|pretrained|name.or.path"
    r"|train|val(id(ation)?)?|eval|test)s?(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Mention:
    """An absolute path in a setting."""

    setting: str
    """`train.args`, `train.env` or `evaluate.args`."""
    option: str
    """The flag or variable that it is the value of. `--save` and `--load` are two uses."""
    text: str

    @property
    def path(self) -> Path:
        return Path(self.text).expanduser()

    @property
    def is_named_like_output(self) -> bool:
        return bool(_OUTPUT_WORD.search(f"{self.option} {self.path.name}"))

    @property
    def is_data_folder(self) -> bool:
        """Whether the program reads this folder. Others may be caches or hold other runs."""
        is_data = _DATA_WORD.search(self.option) and not _OUTPUT_WORD.search(self.option)
        return bool(is_data) and self.setting != "train.env" and _is_folder(self.path)


@dataclass(frozen=True)
class _PastJob:
    """A local job that was given paths, and the fingerprints that they had before it."""

    run: str
    mentions: list[_Mention]
    before: dict[str, str | None]
    start: float
    end: float


def fingerprint_local_files(context: Context, staged: Staged) -> LocalFiles:
    """Return `Staged.local_files`, once the other inputs of the training have been staged."""
    references = staged.inputs.references
    bits = {
        name: given.get("executable", []) for name, given in references.items() if "tree" in given
    }
    files = _NamedFiles(context).fingerprints("train")
    if context.lock:
        locked = context.lock.inputs
        executable = {name: bits.get(name, []) for name in locked.get("executable", {})}
        return LocalFiles(files=files if "files" in locked else {}, executable=executable)
    executable = {name: names for name, names in bits.items() if names}
    was_executable = any(_executables(context.store, references[name]) for name in bits)
    if not (any(files.values()) or executable or was_executable):
        return LocalFiles(files=files) if files else LocalFiles()
    # Version 0.1.0 keyed neither. Its run is reused if it is known to have had the same files.
    if run := _run_without_local_files(context, staged):
        claim = run.training.claim(1)
        given = claim.job.inputs
        got = {n: given[n].get("executable", _executables(run.store, given[n])) for n in bits}
        if got == bits and _has_read_the_same(run, files, claim.claimed_at):
            return run.staged().local_files
        if got != bits and run.name == context.spec.name:
            # With no executable file left, the empty lists tell the new run from that one.
            executable = executable or bits
    return LocalFiles(files=files, executable=executable)


def evaluation_files(context: Context) -> dict[str, str | None]:
    """Return the fingerprint of each path in `evaluate.args`."""
    return _NamedFiles(context).fingerprints("evaluate")


def written_files(context: Context) -> list[Path]:
    """Return the files that the spec names by path and that one of its jobs has written."""
    named = _NamedFiles(context)
    return [each.path for each in named.mentions if _is_readable(each.path) and named.writer(each)]


class _NamedFiles:
    def __init__(self, context: Context) -> None:
        self._context = context
        spec = context.spec
        shipped = option_files(spec).values() if spec.train.method != "script" else ()
        values = spec.model_dump(mode="json", include={"train", "evaluate"})
        self.mentions = [each for each in _mentions(values) if each.text not in shipped]

    def fingerprints(self, section: str) -> dict[str, str | None]:
        """Map each path in a section of the spec to its file's hash, or None if it has no file."""
        context = self._context
        mentions = [each for each in self.mentions if each.setting.startswith(section)]
        name = (section == "evaluate" and context.spec.evaluate.target) or context.spec.target
        target = context.spec.targets.get(name, context.target)
        if target.backend == "local" and (target.image or context.spec.image).uri == STOCK:
            return {each.text: self._fingerprint(each) for each in mentions}
        for each in mentions:
            if each.setting != "train.env" and _is_readable(each.path):
                events.warn(
                    f"{each.setting} names {each.text}, a file on this machine. It is not sent to "
                    f"the target '{name}', and an edit to it makes no new run. If the program "
                    "reads it, name it under 'train.inputs'."
                )
        return {}

    def writer(self, mention: _Mention) -> _PastJob | None:
        """Return the job that is taken to have made the last change at a path, if there is one."""
        job = self._running_at_last_change(mention)
        is_new = job and job.before.get(mention.text) is None
        return job if is_new or mention.is_named_like_output or mention.is_data_folder else None

    def _running_at_last_change(self, mention: _Mention) -> _PastJob | None:
        changed = _changed_at(mention.path)
        jobs = (job for job in reversed(self._jobs) if mention in job.mentions)
        return next((job for job in jobs if job.start <= changed <= job.end), None)

    def _fingerprint(self, mention: _Mention) -> str | None:
        now = self._hash(mention)
        if now is None:
            if mention.setting != "train.env" and _is_folder(mention.path):
                self._warn_if_folder_changed(mention)
            return None
        job = self._running_at_last_change(mention)
        if job is None:
            return now
        before = job.before.get(mention.text)
        if before in (None, now):
            return before
        changed = f"{mention.text} changed while {job.run} was running"
        if self.writer(mention):
            events.warn(
                f"{changed}, so it is taken for that program's output, and the change does not "
                "count. If you edited it, `touch` it once the job has ended, and run again."
            )
            return before
        events.warn(
            f"{changed}, and that counts as an edit. If the program writes it, move the file away "
            "or have it written under {output_dir}: otherwise each run is followed by a new one."
        )
        return now

    def _hash(self, mention: _Mention) -> str | None:
        if not mention.is_data_folder:
            return _hash_file(mention.path)
        # The spec and tunelock's own files change without changing the data.
        ours = (self._context.folder, home())
        holds_ours = any(each.resolve().is_relative_to(mention.path.resolve()) for each in ours)
        return None if holds_ours else _hash_folder(mention.path)

    def _warn_if_folder_changed(self, mention: _Mention) -> None:
        """Say that a folder which is no part of the key has changed since the last job."""
        jobs = [job for job in self._jobs if mention in job.mentions]
        if not jobs:
            return
        last = max(jobs, key=lambda job: job.end)
        if _changed_at(mention.path) > last.end:
            events.warn(
                f"The folder {mention.text} has changed since {last.run}, which makes no new run. "
                "If the program reads it, name it under 'train.inputs'."
            )

    @cached_property
    def _jobs(self) -> list[_PastJob]:
        """The name's local jobs that were given any of these paths, oldest first."""
        store, name = self._context.store, self._context.spec.name
        trainings = runs_in(store, name) or self._runs_under_other_names()
        found = []
        for run in (*trainings, *runs_in(store, evaluation_name(name))):
            if (saved := run.find_invocation()) is None:
                continue
            mentions = [each for each in _mentions(saved.spec) if each in self.mentions]
            if mentions:
                staged = saved.staged
                before = {**staged.evaluation.get("files", {}), **staged.local_files.files}
                for work in run.work():
                    is_training = work.work == run.training.work
                    # The training gets no `evaluate.args`, and an evaluation no `train.args`.
                    other = "evaluate.args" if is_training else "train.args"
                    given = [each for each in mentions if each.setting != other]
                    found += [_PastJob(run.id, given, before, *span) for span in _local_spans(work)]
        starts = sorted(job.start for job in found)
        # Nobody recorded when a killed job died. The next job's start is taken for it.
        jobs = (
            replace(job, end=job.end or next((at for at in starts if at > job.start), math.inf))
            for job in found
        )
        return sorted(jobs, key=lambda job: job.start)

    def _runs_under_other_names(self) -> list[Run]:
        """Return the runs that a spec may have had before it was renamed."""
        train = self._context.spec.model_dump(mode="json", exclude_unset=True).get("train")
        runs = runs_in(self._context.store)
        saved = in_parallel(lambda run: run.find_invocation() if run.find_record() else None, runs)
        pairs = zip(runs, saved, strict=True)
        return [run for run, each in pairs if each and each.spec.get("train") == train]


def _local_spans(work: Attempts) -> Iterator[tuple[float, float]]:
    """Yield when each attempt on this machine began and ended. 0 is an end that is unknown."""
    for number in range(1, work.count() + 1):
        claim, at = work.claim(number), work.paths(number)
        if claim.backend_name != "local" or work.store.read(at.started) is None:
            continue
        ended = peek_record(work.store, at.result) or peek_record(work.store, at.ending)
        if ended:
            yield claim.claimed_at, ended.get("ended_at", 0)
        else:
            with suppress(ElsewhereError):
                yield claim.claimed_at, math.inf if work.inspect(number).is_live else 0


def _mentions(spec: Record) -> Iterator[_Mention]:
    """Yield the absolute paths in a spec's arguments and variables."""
    train, evaluate = spec.get("train") or {}, spec.get("evaluate") or {}
    arguments = {
        "train.args": [*command_line(train.get("args") or []), *train.get("extra_args", [])],
        "evaluate.args": evaluate.get("args") or [],
    }
    for setting, words in arguments.items():
        flag = ""
        for word in map(str, words):
            flag = word.partition("=")[0] if word.startswith("-") else flag
            yield from (_Mention(setting, flag, text) for text in _paths_in(word))
    for name, value in (train.get("env") or {}).items():
        yield from (_Mention("train.env", name, text) for text in _paths_in(str(value)))


def _paths_in(word: str) -> list[str]:
    """Return what may be a path in one value: all of it, what follows `=`, or a part of a list."""
    parts = dict.fromkeys([word, word.partition("=")[2], *_SEPARATORS.split(word)])
    return [part for part in parts if _ABSOLUTE.match(part) and not _SYSTEM.match(part)]


def _is_readable(path: Path) -> bool:
    """Return whether a path is a file to hash. A credential is not: it changes no model."""
    with suppress(OSError, ValueError):
        is_file = path.is_file() and os.access(path, os.R_OK)
        return is_file and not looks_secret(path, path.stat().st_size)
    return False


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112  (`Path.is_dir` raises for a name that is too long.)


def _hash_file(path: Path) -> str | None:
    if not _is_readable(path):
        return None
    return digest_file(path, hash_cache()) + ("+x" if path.stat().st_mode & 0o100 else "")


def _hash_folder(folder: Path) -> str | None:
    """Hash the files in a folder, or return None if it has none or too many to read each run."""
    entries = _entries(folder)
    if len(entries) > _MOST_FOLDER_ENTRIES:
        return None
    hashes = {str(entry.relative_to(folder)): _hash_file(entry) for entry in entries}
    files = {name: content for name, content in hashes.items() if content}
    return digest_value(files) if files else None


def _entries(folder: Path) -> list[Path]:
    """List what is below a folder, without hidden files and caches, to just past the limit."""

    def walk() -> Iterator[Path]:
        for parent, folders, files in os.walk(folder, followlinks=True):
            folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
            names = (name for name in files if not (name.startswith(".") or unwanted_file(name)))
            yield from (Path(parent, name) for name in (*folders, *names))

    return list(islice(walk(), _MOST_FOLDER_ENTRIES + 1))


def _changed_at(path: Path) -> float:
    """Return when a file, a link to it or a folder's content last changed.

    No program can set this time back.
    """
    times = [0.0]
    for entry in (path, *_entries(path)):
        with suppress(OSError):
            times += [entry.lstat().st_ctime, entry.stat().st_ctime]
    return max(times)


def _executables(store: Store, reference: Record) -> list[str]:
    """Return the files that were executable when an input's bytes were first stored."""
    manifest = read_manifest(store, reference["tree"])
    files = manifest.files if manifest else {}
    return sorted(name for name, entry in files.items() if entry.get("executable"))


def _run_without_local_files(context: Context, staged: Staged) -> Run | None:
    """Return the newest begun run that has these inputs, with no local files in its key."""
    inputs, local = run_inputs(context.spec, staged), ("files", "executable")
    runs = similar_runs(context.store, context.spec, inputs, (*local, "resume_from"))
    unkeyed = (
        run for run in runs if training_inputs(run.record["inputs"]).keys().isdisjoint(local)
    )
    return newest([run for run in unkeyed if run.training.count()])


def _has_read_the_same(run: Run, files: dict[str, str | None], began_at: float) -> bool:
    """Return whether a run with no files in its key began after their last change."""
    present = [Path(text).expanduser() for text, content in files.items() if content]
    if run.staged().local_files.files:
        # It has looked for them, and there were none.
        return not present
    return all(_changed_at(path) < began_at for path in present)
