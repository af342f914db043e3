"""Checks that each package that the spec calls for will be installed."""

import re
from collections.abc import Iterator

from tunelock.checks.environment import INSTALL_TRAINING, Environment
from tunelock.checks.subject import Subject
from tunelock.errors import MissingExtraError
from tunelock.findings import Finding
from tunelock.job.description import Job
from tunelock.matching import NEED_MATH_VERIFY
from tunelock.source.libraries import MATH_VERIFY, optional_libraries, rewards_of

_CHECK = "packages"
_OF_RECIPES = ("torch", "transformers", "trl", "peft")
_NEED_A_GPU = ("vllm", "flash-attn")
_BITSANDBYTES_OPTIMIZER = re.compile(r"paged_.*|(?!adamw_torch|galore).*(8bit|32bit|bnb)")
_BROUGHT_BY = {
    "torch": ("trl", "peft", "accelerate", "vllm", "deepspeed", "torchvision", "torchaudio"),
    "transformers": ("trl", "peft", "vllm"),
    # transformers then takes the kernel from the Hub.
    "flash-attn": ("kernels",),
    "bitsandbytes": ("unsloth",),
    "mlflow": ("mlflow-skinny",),
}
_EXTRAS = {"bitsandbytes": "quantization", "liger-kernel": "liger"}


def wanted_packages(job: Job) -> dict[str, str]:
    """Return the packages that a job will import, each with what calls for it."""
    if not job.is_recipe:
        return {"torch": "train.processes"} if job.has_runner and job.uses_torchrun else {}
    args = job.config.get("args", {})
    wanted = dict.fromkeys(_OF_RECIPES, f"the {job.entry['target']} recipe")
    for reward in rewards_of(job):
        if reward in NEED_MATH_VERIFY:
            wanted[MATH_VERIFY] = f"the reward {reward}"
    for key, package in (
        ("use_vllm", "vllm"),
        ("deepspeed", "deepspeed"),
        ("use_liger_kernel", "liger-kernel"),
    ):
        if args.get(key):
            wanted[package] = f"train.args.{key}"
    if _BITSANDBYTES_OPTIMIZER.fullmatch(str(args.get("optim"))):
        wanted["bitsandbytes"] = "train.args.optim"
    wanted |= optional_libraries(job.config)
    loading = args.get("model_init_kwargs")
    attention = str(loading.get("attn_implementation")) if isinstance(loading, dict) else ""
    if attention == "flash_attention_2" or "/" in attention:
        package = "kernels" if "/" in attention else "flash-attn"
        wanted[package] = f"attn_implementation: {attention}"
    trackers = args.get("report_to")
    for tracker in trackers if isinstance(trackers, list) else [trackers]:
        if tracker in ("wandb", "mlflow"):
            wanted[tracker] = "train.args.report_to"
    return wanted


def check_packages(subject: Subject) -> Iterator[Finding]:
    environment = subject.environment
    wanted, place = wanted_packages(environment.job), environment.place
    if need_gpu := [package for package in _NEED_A_GPU if package in wanted]:
        backend = environment.context.backend
        machines = filter(None, (backend.hardware(), *backend.fallback_hardware()))
        bare = next((machine.name for machine in machines if not machine.gpus), None)
        for package in need_gpu if bare else ():
            yield Finding(
                _CHECK,
                "failed",
                f"{wanted.pop(package)} needs a GPU for {package}, and {bare} has none.",
                "Choose a machine with one, or take the setting out.",
            )
    there = {package: will_have(environment, package) for package in wanted}
    for reason in dict.fromkeys(wanted.values()):
        needed = [package for package in wanted if wanted[package] == reason]
        if absent := [package for package in needed if there[package] is False]:
            yield Finding(
                _CHECK,
                "failed",
                f"{', '.join(absent)}, which {reason} needs, is neither in {place} nor in the "
                "requirements.",
                INSTALL_TRAINING
                if environment.is_this_python and {*_OF_RECIPES} & {*absent}
                else "Add it to 'requirements', or name an 'image' that has it.",
            )
    if unknown := [package for package in wanted if there[package] is None]:
        yield Finding(
            _CHECK,
            "could_not_check",
            f"It is not known whether {place} will have {', '.join(unknown)}.",
            "If in doubt, name them in 'requirements'.",
        )
    elif wanted and all(there.values()):
        yield Finding(_CHECK, "ok", f"The job will have {', '.join(wanted)}.")


def will_have(environment: Environment, package: str) -> bool | None:
    """Return whether the job will have a package. None means that it is not known."""
    names = {package, *_BROUGHT_BY.get(package, ())}
    extras = {package, _EXTRAS.get(package)}
    if any(given.name in names or given.extras & extras for given in environment.requirements):
        return True
    if package in environment.contents.versions:
        return True
    if environment.is_own_python:
        try:
            environment.context.backend.check_packages([package.replace("-", "_")])
            return True
        except MissingExtraError:
            pass
    elif package not in environment.contents.absent:
        return None
    # A command, a folder or a URL may install anything.
    is_opaque = any(re.match(r"(-e |[./]|[\w+]+:|\S+\.whl)", ln) for ln in environment.installed)
    return None if environment.job.setup or is_opaque else False
