"""Checks that the platform can pull the user's image, and run it on its machine."""

import re
from collections.abc import Iterator

from tunelock.backends.local.engines.base import PLATFORM
from tunelock.checks.environment import Environment
from tunelock.checks.subject import Subject
from tunelock.errors import AccessDeniedError
from tunelock.findings import Finding
from tunelock.images.registry import Repository
from tunelock.spec.image import ImageName

_ARM = "linux/arm64"
_SPACES = ("hf.co", "huggingface.co", "registry.hf.space")
_BLACKWELL = re.compile(r"\b(G?B\d{2,3}|RTX (PRO|50\d\d))\b")
_BEFORE_TURING = re.compile(r"\b(V100S?|P100|P40?|M60|GTX 10\d\d|TITAN [VX]p?)\b")


def check_platform(subject: Subject) -> Iterator[Finding]:
    """Check that the image is built for the machine's processor, and can use its GPUs."""
    environment = subject.environment
    backend, name = environment.context.backend, environment.name
    hardware = backend.hardware() if backend.is_paid else None
    if environment.contents.is_cpu_only and hardware and hardware.gpus:
        yield Finding(
            "platform",
            "warning",
            f"{name} has torch for CPUs, so the GPUs of {hardware.name} would be billed and idle.",
            "Name the image's CUDA tag, or a machine without a GPU.",
        )
    if environment.description is None:
        yield Finding(
            "platform",
            "could_not_check",
            f"Its registry did not say which processors {name} is for.",
            f"See that it is built for {PLATFORM}.",
        )
        return
    platforms = environment.description.platforms
    # NVIDIA's Grace is the one ARM processor beside a GPU that can be rented.
    wanted = _ARM if hardware and (hardware.gpu or "").startswith(("GB", "GH")) else PLATFORM
    if wanted in platforms:
        yield Finding("platform", "ok", f"{name} is built for {wanted}.")
    else:
        yield Finding(
            "platform",
            "failed" if backend.is_paid else "warning",
            f"{name} is built for {', '.join(platforms)}, not {wanted}.",
            f"Build it with `--platform {wanted}`, push it, and run with --refresh.",
        )


def check_cuda(subject: Subject) -> Iterator[Finding]:
    """Check that the image's torch has kernels for the GPU, and for each fallback's."""
    environment, backend = subject.environment, subject.context.backend
    cuda, name = environment.contents.cuda, environment.name
    machines = [m for m in (backend.hardware(), *backend.fallback_hardware()) if m and m.gpu]
    brings_torch = any(given.name == "torch" for given in environment.requirements)
    if not (cuda and machines) or subject.job.config.get("args", {}).get("use_cpu"):
        return
    # Blackwell came with CUDA 12.8. Volta left with CUDA 13, and from torch 2.11 on with 12.8.
    torch = tuple(map(int, environment.contents.versions["torch"].split(".")))
    drops_volta = cuda >= ((12, 8) if torch >= (2, 11) else (13, 0))
    built = f"{name} is built for CUDA {cuda[0]}.{cuda[1]}"
    for machine in machines:
        if cuda < (12, 8) and _BLACKWELL.search(machine.gpu or ""):
            needed = "12.8 or newer"
        elif drops_volta and _BEFORE_TURING.search(machine.gpu or ""):
            needed = "12.6"
        else:
            continue
        yield Finding(
            "cuda",
            "warning" if brings_torch or subject.job.setup else "failed",
            f"{built}, which cannot run the {machine.gpu} of {machine.name}.",
            f"Name an 'image' for CUDA {needed}, or another machine.",
        )
        return
    yield Finding("cuda", "ok", f"{built}, which runs the {machines[0].gpu}.")


def check_registry(subject: Subject) -> Iterator[Finding]:
    """Check that the platform can pull from the image's registry."""
    environment = subject.environment
    name, check = environment.pulled, _BY_BACKEND.get(environment.context.target.backend)
    if name and check:
        yield check(environment, name)


def _on_sagemaker(environment: Environment, name: ImageName) -> Finding:
    from tunelock.backends.sagemaker.images import ecr_region

    context = environment.context
    if ecr_region(name.host) or context.backend.registry_login(name.host):
        return Finding("registry", "ok", f"{name.host} is ECR, from which SageMaker pulls.")
    fields = str(context.target.options.get("request", {})).lower().replace("_", "")
    if "trainingimageconfig" in fields or name.is_on_loopback or name.host == "public.ecr.aws":
        return Finding(
            "registry",
            "could_not_check",
            f"Only a job can tell whether SageMaker reaches {name.host}.",
            "An image in your own ECR is sure to be reached.",
        )
    return Finding(
        "registry",
        "failed",
        f"SageMaker pulls from ECR, and cannot pull from {name.host}.",
        "Write 'image: {base: NAME}' to have it copied there, or push it to ECR yourself.",
    )


def _on_hf_jobs(environment: Environment, name: ImageName) -> Finding:
    try:
        if name.host in _SPACES or not Repository(name, None).manifest(name.version):
            return Finding(
                "registry",
                "could_not_check",
                f"{name.host} does not show {name} without a login yet.",
                "See that it is public.",
            )
    except AccessDeniedError:
        return Finding(
            "registry",
            "failed",
            f"{name.host} wants a login for {name.path}, and Hugging Face Jobs has none.",
            "Make the image public, or write 'image: stock' with 'requirements'.",
        )
    return Finding("registry", "ok", f"{name.host} gives the image out without a login.")


_BY_BACKEND = {"sagemaker": _on_sagemaker, "hf_jobs": _on_hf_jobs}
