"""Makes sure that a job's machine has the packages that its program imports."""

from dataclasses import replace

from tunelock.backends.base import Backend
from tunelock.job.description import Job
from tunelock.source.libraries import (
    benchmark_libraries,
    optional_libraries,
    reward_libraries,
    rewards_of,
    with_training_libraries,
)


def with_recipe_libraries(job: Job, backend: Backend) -> Job:
    """Add to a recipe's requirements the libraries that its machine or its image may lack."""
    if not job.is_recipe or (backend.has_training_libraries and not job.image):
        return job
    given = job.requirements or {"text": "", "constraints": "", "local_paths": []}
    text = given["text"]
    if not job.image:
        text = with_training_libraries(text, torch=not backend.has_torch)
        text += "".join(f"{name}\n" for name in optional_libraries(job.config))
    # pip takes no line without a hash beside lines with one. Unpinned, an image's own copy will do.
    if "--hash" not in text:
        added = reward_libraries(rewards_of(job), text, pinned=not job.image)
        added += benchmark_libraries(job)
        text += "".join(f"{line}\n" for line in added)
    return job if text == given["text"] else replace(job, requirements={**given, "text": text})


def check_environment(job: Job, backend: Backend) -> None:
    """Refuse a job whose packages are missing, unless it brings an environment of its own."""
    if job.image or job.requirements or job.setup:
        return
    if job.is_recipe:
        backend.check_packages(["torch", "transformers", "trl", "peft"])
    elif job.uses_torchrun:
        backend.check_packages(["torch"])
