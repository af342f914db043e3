"""The functions that the Slurm backend calls on a login node.

Slurm's job names are not unique, and it forgets a job minutes after its end. So each job also has
a folder, in which its id, its log and a few marker files stay.
"""

from __future__ import annotations

import math
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterable, NamedTuple

from tunelock.errors import BusyError, ElsewhereError, InputError, TransientError
from tunelock.file_locks import is_held, try_lock
from tunelock.job import processes
from tunelock.job.description import JOB_NAME
from tunelock.job.host import node
from tunelock.job.host.detached import detach
from tunelock.store.folder import FolderStore

_ANSWER_SECONDS = 120
_LOG_TAIL_BYTES = 1 << 20
# These would filter our listings, or bind a job to the allocation in which tunelock itself runs.
_FOREIGN_VARIABLE = re.compile(r"(SQUEUE|SCANCEL|SRUN)_|SLURM_(?!CONF|JWT|CLUSTERS)")
_OUTAGE = re.compile(r"Unable to contact|timed out|Zero Bytes|temporarily|try again", re.IGNORECASE)
_NO_ROOM = re.compile(r"Max\w*Submit|GrpSubmit")
_KILL_NOTICE = re.compile(r"\*\*\* JOB \d+ ON \S+ CANCELLED AT \S+(?: DUE TO (\w+))?")
_STATE_BY_NOTICE = {
    "": "CANCELLED",
    "TIME": "TIMEOUT",
    "PREEMPTION": "PREEMPTED",
    "JOB": "PREEMPTED",
    "NODE": "NODE_FAIL",
}
# Detached, since it may take hours. If it dies, the job stays held, and `submit` repeats it.
_STAGE_THEN_RELEASE = """{
    if "$@"; then scontrol release "$0" && : > submitted
    else : > unstaged; : > submitted; scancel "$0"; fi
} &"""


class Listed(NamedTuple):
    """A line of `squeue`."""

    id: str
    state: str
    start: str
    nodes: str
    reason: str

    @property
    def is_held(self) -> bool:
        return (self.state, self.reason) == ("PENDING", "JobHeldUser")


def settings(environment: dict[str, str]) -> dict[str, str]:
    """Return the cluster's configuration, such as its `ClusterName`."""
    listing = _run(environment, "scontrol", "show", "config")
    return dict(re.findall(r"(?m)^(\w+) *= (.*)$", listing))


def try_script(script: str, environment: dict[str, str]) -> str:
    """Run a script as a job would, and return its last line. Raise `InputError` if it fails."""
    done = _execute(environment, _bash(script))
    if done.returncode:
        raise InputError(
            f"The jobs' Python does not start: {_one_line(done.stdout + done.stderr)}",
            "Correct the target's 'modules' or 'python'.",
        )
    return done.stdout.strip().rpartition("\n")[2]


def test_only(request: dict[str, Any], environment: dict[str, str]) -> str:
    """Ask whether a job would be accepted, and return Slurm's words on its expected start."""
    return _one_line(_sbatch(request, environment, "--test-only", cwd="/").stderr)


def submit(request: dict[str, Any], secrets: dict[str, str], runtime: Iterable[bytes]) -> None:
    """Start a job once, however many commands submit it.

    Each submits a held copy. The one with the lowest id is released, and the others are cancelled.
    """
    name, environment = request["job"]["name"], request["environment"]
    folder = _folder(request["home"], name)
    if has_job(request["home"], name, environment):
        return
    node.put_runtime(request, runtime)
    # Secrets travel only here: sbatch hands its environment to the job.
    variables, own = node.job_variables(request, secrets), None
    if not ((folder / "id").exists() or _listed(name, environment)):
        done = _sbatch(request, variables, "--hold", "--parsable", cwd=str(folder))
        own = done.stdout.split()[-1].partition(";")[0]
    copies = _listed(name, environment)
    if copies:
        FolderStore(folder).create("id", copies[0].id.encode())
    chosen = _chosen(folder, copies)
    if own and (chosen is None or chosen.id != own):
        _run(environment, "scancel", own)
    if chosen and chosen.is_held and request["staging"]:
        _start_staging(folder, chosen.id, request["staging"], variables)
    else:
        if chosen and chosen.is_held:
            _run(environment, "scontrol", "release", chosen.id)
        (folder / "submitted").touch()


def has_job(home: str, name: str, environment: dict[str, str]) -> bool:
    """Return whether a job was submitted. One that an interrupted `submit` left held was not."""
    folder = _folder(home, name)
    if is_held(folder / "staging") or (folder / "submitted").exists() or _has_started(folder):
        return True
    # A colleague who shares the store has submitted it, from another `home`.
    chosen = _chosen(folder, _listed(name, environment))
    return chosen is not None and not chosen.is_held


def describe(home: str, name: str, environment: dict[str, str]) -> dict[str, Any]:
    """Return the fields of `Listed`, from Slurm or else from the job's folder, and a few more."""
    folder = _folder(home, name)
    job = _chosen(folder, _listed(name, environment))
    if job is None:
        job = Listed(_read(folder / "id"), _state_of_forgotten(folder), "", "", "")
    seconds = None
    with suppress(FileNotFoundError):
        started, ended = ((folder / marker).stat().st_mtime for marker in ("started", "ended"))
        seconds = max(math.ceil(ended - started), 0)
    return {
        **job._asdict(),
        "seconds": seconds,
        "never_started": (folder / "id").exists() and not _has_started(folder),
        "is_staging": job.is_held and is_held(folder / "staging"),
        "is_unstaged": (folder / "unstaged").exists(),
    }


def cancel(name: str, environment: dict[str, str]) -> None:
    """Cancel the user's jobs of this name, held copies included, and end their staging."""
    processes.end_workers(f"staging/{name}")
    _run(environment, "scancel", f"--name={name}", f"--user={os.getuid()}")


def live_jobs(environment: dict[str, str]) -> list[str]:
    """Return the names of the user's own jobs of tunelock. Others' are no strays of theirs."""
    own = f"--user={os.getuid()}"
    names = _run(environment, "squeue", "--noheader", "--all", own, "--format=%j").splitlines()
    return sorted({*filter(JOB_NAME.fullmatch, names)})


def _folder(home: str, name: str) -> Path:
    return Path(home, "jobs", name).expanduser()


def _has_started(folder: Path) -> bool:
    return (folder / "started").exists()


def _read(file: Path) -> str:
    with suppress(FileNotFoundError):
        return file.read_text()
    return ""


def _listed(name: str, environment: dict[str, str]) -> list[Listed]:
    """Return the jobs of this name that Slurm remembers, the first submitted first."""
    options = ["--noheader", "--all", "--states=all", "--sort=i", "--format=%i|%T|%S|%N|%r"]
    lines = _run(environment, "squeue", *options, f"--name={name}").splitlines()
    return [Listed(*line.split("|", 4)) for line in lines if line.count("|") >= 4]


def _chosen(folder: Path, copies: list[Listed]) -> Listed | None:
    recorded = _read(folder / "id")
    return next((job for job in copies if job.id == recorded or not recorded), None)


def _state_of_forgotten(folder: Path) -> str:
    """Return how a forgotten job ended if Slurm ended it, since it then notes that in the log."""
    # It went back to the queue and never started again, so it was cancelled there.
    if (folder / "requeued").exists():
        return "CANCELLED"
    with suppress(FileNotFoundError), (folder / "log").open("rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
        if notices := _KILL_NOTICE.findall(log.read().decode(errors="replace")):
            return _STATE_BY_NOTICE.get(notices[-1], "")
    return ""


def _sbatch(
    request: dict[str, Any], variables: dict[str, str], *flags: str, cwd: str
) -> subprocess.CompletedProcess[str]:
    # Slurm would accept a longer limit than the partition's, and let the job wait for ever.
    inherited = {**os.environ, **variables}.get("SBATCH_PARTITION")
    longest = _partition_minutes(request["partition"] or inherited, variables)
    minutes = request["minutes"] and min(request["minutes"], longest)
    limit = [f"--time={minutes}"] if minutes else []
    done = _execute(variables, [*request["command"], *limit, *flags], request["script"], cwd)
    if done.returncode == 0:
        return done
    said = _one_line(done.stderr)
    if _OUTAGE.search(said):
        raise TransientError(f"Slurm does not answer: {said}")
    if _NO_ROOM.search(said):
        raise BusyError(f"Slurm takes no more jobs now: {said}")
    raise InputError(
        f"Slurm refuses the job: {said}",
        "Correct the target. `sinfo -o '%P %l %c %m %G'` lists what each partition has.",
    )


def _partition_minutes(names: str | None, environment: dict[str, str]) -> float:
    """Return the longest time limit that all of these partitions allow, or else the default one."""
    limits = [math.inf]
    listing = _run(environment, "scontrol", "--oneliner", "--all", "show", "partition")
    for line in listing.splitlines():
        fields = dict(re.findall(r"(\w+)=(\S+)", line))
        name, is_default = fields.get("PartitionName"), fields.get("Default") == "YES"
        found = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):\d+", fields.get("MaxTime", ""))
        if found and (name in names.split(",") if names else is_default):
            days, hours, minutes = map(int, found.groups("0"))
            limits.append((days * 24 + hours) * 60 + minutes)
    return min(limits)


def _start_staging(folder: Path, job_id: str, script: str, variables: dict[str, str]) -> None:
    lock = try_lock(folder / "staging")
    if lock is None:
        return
    marked = {**_cleaned(variables), processes.MARKER: f"staging/{folder.name}"}
    with lock:
        detach(_STAGE_THEN_RELEASE, [job_id, *_bash(script)], folder, marked, lock)


def _bash(script: str) -> list[str]:
    """Return the command that runs a script with the shell of its first line."""
    return [*script.partition("\n")[0][2:].split(), "-c", script]


def _run(environment: dict[str, str], *command: str) -> str:
    done = _execute(environment, list(command))
    if done.returncode:
        raise TransientError(f"`{command[0]}` failed: {_one_line(done.stderr)}")
    return done.stdout


def _execute(
    environment: dict[str, str], command: list[str], script: str = "", cwd: str = "/"
) -> subprocess.CompletedProcess[str]:
    variables = _cleaned({**node.inherited_variables(), **environment})
    try:
        return subprocess.run(
            command,
            input=script,
            cwd=cwd,
            env=variables,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
    except FileNotFoundError:
        raise ElsewhereError(
            f"There is no `{command[0]}` on the PATH.",
            "Name a login node as the target's 'host', or set PATH in its 'environment'.",
        ) from None
    except subprocess.TimeoutExpired:
        raise TransientError(f"`{command[0]}` gave no answer in {_ANSWER_SECONDS} s.") from None


def _cleaned(variables: dict[str, str]) -> dict[str, str]:
    return {name: text for name, text in variables.items() if not _FOREIGN_VARIABLE.match(name)}


def _one_line(output: str) -> str:
    lines = (re.sub(r"^sbatch: (error: )?", "", line).strip(" .") for line in output.splitlines())
    return " ".join(f"{line}." for line in list(filter(None, lines))[-5:])
