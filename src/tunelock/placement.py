"""Decides how a model is spread over a machine's GPUs to be evaluated.

The evaluation's job follows this rule, and `plan` applies it to its estimate of the weights.
"""

from __future__ import annotations

from dataclasses import dataclass

NF4_BYTES = 0.516
"""For each weight of a linear layer: four bits, and the scales of double quantization."""


@dataclass(frozen=True)
class Placement:
    """Where the weights go. The default is one whole copy on the CPU."""

    replicas: int = 1
    """How many copies of the model share the rows."""
    gpus: int = 0
    """How many GPUs hold the layers of each copy."""
    is_4bit: bool = False
    offloads: bool = False
    """Whether the layers that the GPUs have no room for stay in RAM."""

    def describe(self) -> str:
        """Return a sentence that says where a model on GPUs lies."""
        copies = "One copy" if self.replicas == 1 else f"Each of {self.replicas} copies"
        bits = ", in 4 bits" if self.is_4bit else ", and RAM for the rest" if self.offloads else ""
        return f"{copies} of the model takes {self.gpus} GPU{'s' * (self.gpus > 1)}{bits}."


def room_for_weights(gpu_bytes: float) -> float:
    """Return the bytes of a GPU that weights may take. The rest is for CUDA and the KV cache."""
    return 0.9 * gpu_bytes - 1.5 * 2**30


def place(whole: float, packed: float, gpus: int, gpu_bytes: float) -> Placement:
    """Return the placement with the highest precision that fits, and then the most copies.

    `whole` is the bytes of the weights, and `packed` their bytes in 4 bits. The rule knows nothing
    of the training, so that all models of one size are compared at one precision.
    """
    for size, is_4bit in ((whole, False), (packed, True)):
        for each in range(1, gpus + 1):
            if gpus % each == 0 and size <= each * room_for_weights(gpu_bytes):
                return Placement(gpus // each, each, is_4bit)
    return Placement(1, gpus, offloads=gpus > 0)
