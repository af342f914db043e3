"""Lists a machine's NVIDIA GPUs, and works out which of them a job needs."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, Mapping

from tunelock.errors import InputError
from tunelock.job.description import Job

VISIBLE = "CUDA_VISIBLE_DEVICES"

_QUERY = ("--query-gpu=index,uuid", "--format=csv,noheader")
_SIZE_QUERY = ("--query-gpu=uuid,memory.total,name", "--format=csv,noheader,nounits")
_QUERY_SECONDS = 60


@dataclass(frozen=True)
class GpuRequest:
    """The GPUs that a job may use, and how many of them it needs."""

    gpus: dict[str, str]
    """Each GPU's name in CUDA_VISIBLE_DEVICES, and its UUID."""
    count: int


def visible_gpus(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the name and UUID of each GPU that a program with these variables sees."""
    if VISIBLE not in variables:
        return _installed(variables)
    # As CUDA reads it, the list ends at the first entry that names nothing, such as -1.
    entries = (entry.strip() for entry in variables[VISIBLE].split(","))
    names = list(takewhile(lambda n: n.isdecimal() or n.startswith(("GPU-", "MIG-")), entries))
    if not names or not _nvidia_smi(variables):
        return {name: name for name in names}
    installed = _installed(variables)

    def uuid(name: str) -> str:
        whole = next((found for found in installed.values() if found.startswith(name)), "")
        return name if name.startswith("MIG-") else installed.get(name, whole)

    return {name: uuid(name) for name in takewhile(uuid, names)}


def gpu_request_of(job: Job, variables: Mapping[str, str]) -> GpuRequest | None:
    """Return the GPUs that a job must wait for, or None for a job on the CPU."""
    if job.config.get("args", {}).get("use_cpu"):
        return None
    try:
        gpus = visible_gpus({**variables, **job.env})
    except InputError:
        return None  # If the program needs the broken driver, it will report that itself.
    # A script may use all that it sees, and a choice in `train.env` overrides ours.
    takes_all = not job.is_recipe or VISIBLE in job.env
    # The generation job is one process, which starts one more for each copy of the model.
    wanted = job.config.get("gpus", job.processes)
    count = len(gpus) if takes_all or not wanted else min(wanted, len(gpus))
    return GpuRequest(gpus, count) if gpus else None


def describe_machine(folder: Path, variables: Mapping[str, str]) -> dict[str, Any] | None:
    """Return the GPUs, the RAM and the free disk at `folder`. None: the driver is broken."""
    try:
        gpus = visible_gpus(variables)
    except InputError:
        return None
    described: dict[str, Any] = {"gpus": len(gpus)}
    sizes = _sizes(variables) if gpus else {}
    if gpus and all(uuid in sizes for uuid in gpus.values()):
        # The largest, so that nothing is refused which one of them could run.
        described["gpu_gib"], described["gpu"] = max(sizes[uuid] for uuid in gpus.values())
    with suppress(OSError, ValueError):
        ram = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        described["ram_gib"] = round(ram / 2**30, 1)
    with suppress(OSError):
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        described["disk_gb"] = round(shutil.disk_usage(nearest).free / 1e9, 1)
    return described


def _sizes(variables: Mapping[str, str]) -> dict[str, tuple[float, str]]:
    """Map each GPU's UUID to its GiB and its model. One that shares the host's RAM has no size."""
    sizes = {}
    if program := _nvidia_smi(variables):
        with suppress(OSError, subprocess.TimeoutExpired):
            for line in _run_query(program, _SIZE_QUERY).stdout.splitlines():
                with suppress(ValueError):
                    uuid, mebibytes, name = (part.strip() for part in line.split(",", 2))
                    model = re.sub(r"^(NVIDIA|Tesla) ", "", name)
                    sizes[uuid] = round(float(mebibytes) / 1024, 1), model
    return sizes


def _run_query(program: str, query: tuple[str, ...]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [program, *query],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=_QUERY_SECONDS,
    )


def _nvidia_smi(variables: Mapping[str, str]) -> str | None:
    return shutil.which("nvidia-smi", path=variables.get("PATH", os.defpath)) or shutil.which(
        "nvidia-smi"
    )


def _installed(variables: Mapping[str, str]) -> dict[str, str]:
    program = _nvidia_smi(variables)
    if program is None:
        return {}
    try:
        done = _run_query(program, _QUERY)
        output = (done.stdout + done.stderr).strip()
        if done.returncode == 0 or "No devices were found" in output:
            rows = (line.partition(",") for line in done.stdout.splitlines())
            return {index: uuid.strip() for index, _, uuid in rows if index.isdecimal()}
    except (OSError, subprocess.TimeoutExpired) as error:
        output = str(error)
    raise InputError(
        f"The GPUs cannot be counted, since nvidia-smi fails: {output[:300].rstrip('.')}.",
        "Fix the driver, or give 'train.processes' a number.",
    )
