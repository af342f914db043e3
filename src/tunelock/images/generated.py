"""Generates the build context of an image that is a base plus requirements."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from tunelock.errors import InputError
from tunelock.images.context import BuildContext
from tunelock.images.dockerfile import read_dependencies
from tunelock.source.libraries import RUNNER_NEEDS, reward_libraries, with_training_libraries
from tunelock.source.requirements import Requirements

_FOLDER = "/opt/tunelock"
_INSTALL = (
    "python3 -m pip install --no-cache-dir --no-input --disable-pip-version-check "
    f"-c {_FOLDER}/constraints.txt"
)


def split_requirements(given: Requirements) -> tuple[Requirements, Requirements | None]:
    """Split requirements into those to bake in and the user's local packages.

    Local packages are part of the source, so the job installs them.
    """
    shipped = [path for path in given.local_paths if not path.startswith("/")]
    lines = given.text.splitlines()
    for line in lines:
        links = re.fullmatch(r"(?:-f|--find-links)[= ]?(.*)", line)
        if links and links[1].strip("\"'") in shipped:
            raise InputError(
                f"requirements: '{line}' names a folder of the source, which 'image.base' cannot "
                "see.",
                "Name the wheels themselves, or copy them with 'image.dockerfile'.",
            )
    own = [line for line in lines if any(_installs(line, path) for path in shipped)]
    baked = Requirements(_text([line for line in lines if line not in own]), given.constraints)
    later = _text([line for line in lines if line in own or line.startswith("-")])
    return baked, Requirements(later, given.constraints, shipped) if own else None


def generate_context(
    base: str,
    baked: Requirements,
    *,
    is_recipe: bool,
    optional: Iterable[str] = (),
    rewards: Iterable[str] = (),
) -> BuildContext:
    lines = baked.text.splitlines()
    added = [*RUNNER_NEEDS, *optional]
    if is_recipe:
        added += with_training_libraries(baked.text).splitlines()[len(lines) :]
        added += reward_libraries(rewards, baked.text, pinned=True)
    # pip resolves all in one go, unless the user's lines have hashes and ours have none.
    rounds = (
        [["added"], ["requirements"]] if "--hash" in baked.text else [["requirements", "added"]]
    )
    installs = [" ".join([_INSTALL, *(f"-r {_FOLDER}/{n}.txt" for n in names)]) for names in rounds]
    secrets = sorted(set(re.findall(r"\$\{([A-Z0-9_]+)\}", baked.text + baked.constraints)))
    mounts = "".join(f"--mount=type=secret,id={name},mode=0444 " for name in secrets)
    steps = [
        "export PIP_BREAK_SYSTEM_PACKAGES=1",
        *(f'{{ ! [ -e {_at(n)} ] || export {n}="$(cat {_at(n)})"; }}' for n in secrets),
        "{ python3 -m pip --version || python3 -m ensurepip; }",
        *installs,
    ]
    texts = {
        "requirements.txt": baked.text,
        "constraints.txt": baked.constraints,
        "added.txt": _text(added),
    }
    dockerfile = _text(
        [f"FROM {base}", f"COPY {' '.join(texts)} {_FOLDER}/", f"RUN {mounts}{' && '.join(steps)}"]
    )
    return BuildContext(dockerfile, read_dependencies(dockerfile, {}, "image.base"), texts=texts)


def _installs(line: str, path: str) -> bool:
    place = rf"([\w.-]+ ?(\[[^\]]*\])? ?@ ?)?(\./|file:(//)?)?{re.escape(path)}($|[\[ ;#])"
    return bool(re.match(place, unquote(line)))


def _at(secret: str) -> str:
    return f"/run/secrets/{secret}"


def _text(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
