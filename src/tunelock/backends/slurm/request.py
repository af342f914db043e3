"""Builds a job's `sbatch` command and its scripts. Every value in a script is quoted."""

import math
import shlex
from dataclasses import dataclass
from typing import Any

from tunelock.backends.slurm.options import SlurmOptions
from tunelock.hashing import digest_value
from tunelock.job.description import Job
from tunelock.job.machine import HOSTS_VARIABLE, RANK_VARIABLE
from tunelock.job.runtime import ARCHIVE
from tunelock.job.stage import STAGE_FLAG
from tunelock.job.stopping import LIMIT_VARIABLE, START_VARIABLE
from tunelock.spec.image import DOCKER_HUB, ImageName

# Slurm counts a restart as soon as it requeues a job, and its note in the log does not say so.
# The last trap keeps the shell alive while the runner, which gets its own SIGTERM, saves.
_MARK_START_AND_END = """\
: > started
rm -f requeued
mark_end() {
    : > ended
    restarts=$(squeue -h -j "$SLURM_JOB_ID" -O RestartCnt)
    if (( restarts > ${SLURM_RESTART_COUNT:-0} )); then : > requeued; fi
}
trap mark_end EXIT
trap : TERM"""
# Slurm is asked for the limit, since the partition's default or `time-min` may have set it.
_DESCRIBE_ALLOCATION = f"""\
hosts=$(scontrol show hostnames) || exit 1
export {HOSTS_VARIABLE}=$(paste -sd, - <<< "$hosts")
read -r start end <<< "$(SLURM_TIME_FORMAT=%s squeue -h -j "$SLURM_JOB_ID" -o '%S %e')"
[[ $end =~ ^[0-9]+$ ]] && export {START_VARIABLE}=$start {LIMIT_VARIABLE}=$((end - start))"""
_WITH_RANK = f"""sh -c '{RANK_VARIABLE}=$SLURM_PROCID exec "$@"' sh"""


@dataclass(frozen=True)
class Request:
    options: SlurmOptions
    job: Job
    store: str
    """The store as the cluster's nodes open it."""
    python: str

    def to_json(self) -> dict[str, Any]:
        """Return the request. `--time` is added on the login node, which knows the partition's."""
        limit = min(filter(None, (self.options.max_runtime, self.job.time_limit)), default=None)
        return {
            "command": self._sbatch(),
            "minutes": limit and math.ceil(limit / 60),
            "partition": self.options.partition,
            "script": self._batch_script(),
            "staging": self._staging_script() if self.options.offline else None,
        }

    def _sbatch(self) -> list[str]:
        options, given = self.options, self.options.sbatch
        kind = f"gpu:{options.gpu_type}" if options.gpu_type else "gpu"
        gpus = options.gpus and f"{kind}:{options.gpus}"
        own: dict[str, Any] = {
            "job-name": self.job.name,
            "output": "log",
            "open-mode": "append",
            "export": "ALL",
            "nodes": self.job.nodes,
            "ntasks-per-node": 1,
            "partition": options.partition,
            "account": options.account,
            "qos": options.qos,
            "gres": ",".join(map(str, filter(None, (gpus, given.get("gres"))))) or None,
            "cpus-per-task": options.cpus,
            "mem": options.memory,
            # A requeued job gets its whole time limit again, which no budget has reserved.
            "no-requeue": options.price is not None or given.get("requeue") is False,
        }
        # Of two options that contradict each other, the later one counts.
        flags = [*{"requeue": not own["no-requeue"], **given}.items(), *own.items()]
        return [
            "sbatch",
            *(
                f"--{name}" if value is True else f"--{name}={value}"
                for name, value in flags
                if value is not None and value is not False
            ),
        ]

    def _batch_script(self) -> str:
        # One node's exit must not kill another that is still saving.
        srun = ["srun", "--mpi=none", "--kill-on-bad-exit=0", "--wait=0"]
        srun += [f"--cpus-per-task={self.options.cpus}"] if self.options.cpus else []
        if self.job.image and self.options.container == "pyxis":
            # Older Enroots take a digest only in the place of a tag.
            name = ImageName.parse(self.job.image)
            host = "registry-1.docker.io" if name.host == DOCKER_HUB else name.host
            mounts = ",".join(f"{folder}:{folder}" for folder in self._mounts())
            srun += [shlex.quote(f"--container-image={host}#{name.path}:{name.version}")]
            srun += [f"--container-mounts={mounts}", "--container-mount-home"]
        return _lines(
            _shell(self.options),
            f"cd {_quote(self._folder)} || exit 1",
            _MARK_START_AND_END,
            *self._setup(),
            _DESCRIBE_ALLOCATION,
            *(["export HF_HUB_OFFLINE=1"] if self.options.offline else []),
            *self._pull_image(),
            " ".join([*srun, _WITH_RANK, *self._runner()]),
        )

    def _staging_script(self) -> str:
        runner = " ".join([*self._runner(), STAGE_FLAG])
        return _lines(_shell(self.options), *self._setup(), *self._pull_image(), runner)

    def _setup(self) -> list[str]:
        # The host's packages are built for another Python than the image's.
        isolation = ["unset PYTHONHOME PYTHONPATH", "export PYTHONNOUSERSITE=1"]
        return [*_environment(self.options), *(isolation if self.job.image else [])]

    def _pull_image(self) -> list[str]:
        """Return the line that converts the image to Apptainer's format, once for all jobs."""
        if not (self.job.image and self.options.container == "apptainer"):
            return []
        home, source = _quote(self._home), shlex.quote(f"docker://{self.job.image}")
        insecure = " --no-https" * ImageName.parse(self.job.image).is_on_loopback
        draft, image = f'{home}/"$HOSTNAME-$$.sif"', f"{home}/image.sif"
        pull = f"mkdir -p {home} && apptainer pull{insecure} {draft} {source} && mv {draft} {image}"
        return [f"[ -e {image} ] || {{ {pull}; }} || exit 1"]

    def _runner(self) -> list[str]:
        job = self.job
        words = [self.python, f"{self._folder}/{ARCHIVE}", job.name, self.store, job.paths.claim]
        runner = [*map(_quote, words), _quote(self._home)]
        if not (job.image and self.options.container == "apptainer"):
            return runner
        flags = ["--no-eval", *["--nv"] * self.options.may_have_gpus]
        flags += [f"--bind {folder}" for folder in self._mounts()]
        return ["apptainer", "exec", *flags, _quote(f"{self._home}/image.sif"), *runner]

    def _mounts(self) -> list[str]:
        """Return the folders that a container needs, quoted."""
        store = [] if "://" in self.store else [self.store]
        inputs = [reference["node"] for reference in self.job.references if "node" in reference]
        return [_quote(path) for path in (self.options.home, *store, *inputs, *self.options.mounts)]

    @property
    def _folder(self) -> str:
        return f"{self.options.home}/jobs/{self.job.name}"

    @property
    def _home(self) -> str:
        """The runner's home. What it installs in one image suits no other."""
        image = self.job.image
        return self.options.home + (f"/images/{digest_value(image)[:16]}" if image else "")


def script_for(options: SlurmOptions, command: list[str]) -> str:
    """Return a script that runs a command with the modules and variables of a job."""
    return _lines(_shell(options), *_environment(options), " ".join(map(_quote, command)))


def _shell(options: SlurmOptions) -> str:
    """Return a script's first line. Only a login shell is sure to have `module`."""
    return "#!/bin/bash -l" if options.modules else "#!/bin/bash"


def _environment(options: SlurmOptions) -> list[str]:
    """Return a script's set-up. Modules add to the target's search paths, and lose to the rest."""
    load = [f"module load {shlex.join(options.modules)} || exit 1"] if options.modules else []
    exports = {k: f"export {k}={shlex.quote(v)}" for k, v in options.environment.items()}
    search_paths = [exports.pop(name) for name in options.environment if name.endswith("PATH")]
    return [*search_paths, *load, *exports.values()]


def _quote(word: str) -> str:
    """Quote a word for a shell, and let a path start with `~/`."""
    return f'"$HOME"/{shlex.quote(word[2:])}' if word.startswith("~/") else shlex.quote(word)


def _lines(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)
