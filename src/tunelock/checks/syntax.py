"""Checks the syntax of the Python files that a job starts from."""

import posixpath
import sys
import warnings
from collections.abc import Iterator

from packaging.version import Version

from tunelock.checks.environment import Environment
from tunelock.checks.subject import Subject
from tunelock.findings import Finding
from tunelock.runs.references import unpack_source
from tunelock.runs.scratch import scratch_folder
from tunelock.store.records import Record


def has_program(check: str, subject: Subject) -> bool:
    """Return whether the job has a stored program for `entry`, `rewards` or `evaluation`."""
    tree, files = _program(check, subject)
    return bool(tree and files) and subject.checklist.has("source", check)


def check_syntax(check: str, subject: Subject) -> Iterator[Finding]:
    """Compile the program's files, and yield a finding for each syntax error."""
    environment, (tree, files) = subject.environment, _program(check, subject)
    with scratch_folder() as folder:
        source = unpack_source(environment.context.store, tree, folder)
        texts = {name: (source / name).read_bytes() for name in files if (source / name).is_file()}
    for name, text in texts.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(text, name, "exec", dont_inherit=True)
        except SyntaxError as error:
            yield _finding(environment, check, f"{name}, line {error.lineno or 1}: {error.msg}.")


def _program(check: str, subject: Subject) -> tuple[str, list[str]]:
    """Return a stored source, and the files in it that may be the program."""
    job = subject.job
    if check == "entry":
        return job.source or "", _files_of(job.entry, job.workdir)
    if check == "rewards":
        names = [reward["name"] for reward in job.config.get("rewards", [])]
        files = {name.rpartition(":")[0] for name in (*names, *job.config.get("tools", []))}
        return job.source or "", sorted(files - {""})
    own = subject.staged.evaluation.get("entry")
    return (own["tree"], _files_of(own["entry"], job.workdir)) if own else ("", [])


def _finding(environment: Environment, check: str, problem: str) -> Finding:
    python, here = environment.contents.versions.get("python"), sys.version_info[:2]
    if python and Version(python).release[:2] <= here:
        return Finding(check, "failed", f"Python cannot read {problem}", "Fix that line.")
    return Finding(
        check,
        "warning",
        f"Python {here[0]}.{here[1]} cannot read {problem}",
        f"Fix that line, unless it is written for a newer Python in {environment.place}.",
    )


def _files_of(entry: Record, workdir: str) -> list[str]:
    if entry["kind"] not in ("python", "function", "module"):
        return []
    target = entry["target"].partition(":")[0]
    if entry["kind"] == "python" or target.endswith(".py"):
        return [posixpath.normpath(posixpath.join(workdir, target))]
    stem = posixpath.normpath(posixpath.join(workdir, *target.split(".")))
    return [f"{stem}.py", f"{stem}/__init__.py", f"{stem}/__main__.py"]
