"""Infers an image's packages from its name, labels and variables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from tunelock.spec.image import DOCKER_HUB, ImageName

_RELEASE = r"(\d+\.\d+(?:\.\d+)?)"
_OF_TORCH = ("pytorch", "pytorch-training", "huggingface-pytorch-training")
_TRAINING = frozenset({"transformers", "trl", "peft"})
_OPTIONAL = frozenset({"vllm", "bitsandbytes", "liger-kernel", "kernels", "wandb", "mlflow"})
_COMPILED = frozenset({"deepspeed", "flash-attn"})
_SETTINGS = {
    "python": ("PYTHON_VERSION", "python.version", "PYTHON_SHORT_VERSION"),
    "torch": ("PYTORCH_VERSION", "TORCH_VERSION", "com.nvidia.pytorch.version", "torch.version"),
    "transformers": ("TRANSFORMERS_VERSION",),
    "vllm": ("VLLM_VERSION",),
}


@dataclass(frozen=True)
class Contents:
    """What is known of an image's packages. One in neither field may or may not be there."""

    versions: dict[str, str] = field(default_factory=dict)
    """The version of each package, and of `python`. It may be partial, like `2.8`."""
    absent: frozenset[str] = frozenset()
    is_cpu_only: bool = False
    cuda: tuple[int, int] | None = None
    """The CUDA that its torch is built for."""


def read_contents(name: ImageName, settings: Mapping[str, str]) -> Contents:
    tag, repository = name.tag or "", name.path.rpartition("/")[2]
    leading = rf"^{_RELEASE}(?:-|$)"
    # NVIDIA's tags, such as 25.01-py3, are dates. One that spells out torch leads with its own.
    leads_with_torch = repository in _OF_TORCH and tag[:2] in ("1.", "2.") and "torch" not in tag
    in_tag = {
        "python": leading if repository == "python" else r"(?:^|[-_])py(?:thon)?-?(3\.?\d\d?)\b",
        "torch": leading if leads_with_torch else rf"torch-?{_RELEASE}",
        "transformers": rf"transformers-?{_RELEASE}",
        "vllm": rf"^v?{_RELEASE}" if repository.startswith("vllm") else rf"vllm-?{_RELEASE}",
    }
    versions = {}
    for package, pattern in in_tag.items():
        declared = (re.match(_RELEASE, settings.get(key, "")) for key in _SETTINGS[package])
        if found := next(filter(None, (*declared, re.search(pattern, tag))), None):
            versions[package] = found[1] if "." in found[1] else f"3.{found[1][1:]}"
    is_cpu_only = "torch" in versions and "cpu" in tag.split("-")
    # Only the tag: CUDA_VERSION names the toolkit, and pip's torch brings a CUDA of its own.
    built_for = re.search(r"\bcu(?:da-?)?(1\d)\.?(\d)", tag) if "torch" in versions else None
    cuda = (int(built_for[1]), int(built_for[2])) if built_for else None
    return Contents(versions, _absent(name, repository), is_cpu_only, cuda)


def _absent(name: ImageName, repository: str) -> frozenset[str]:
    """Return the packages that an image surely lacks. That is known only of official images."""
    if name.host == DOCKER_HUB and name.path == "library/python":
        return frozenset({"torch", *_TRAINING, *_OPTIONAL, *_COMPILED})
    if name.host == DOCKER_HUB and name.path == "pytorch/pytorch":
        return _TRAINING | _OPTIONAL | _COMPILED
    if repository in ("pytorch", "pytorch-training") and "-sagemaker" in (name.tag or ""):
        return frozenset({"trl", "peft", "vllm", "liger-kernel"})
    return frozenset()
