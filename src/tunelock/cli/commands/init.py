"""`tunelock init`."""

import shlex
import shutil
from pathlib import Path
from typing import Literal

import tunelock
from tunelock.cli.options import Switch
from tunelock.cli.output import show, show_json
from tunelock.errors import InputError


def init(
    method: Literal["sft", "dpo", "grpo", "distill", "script"] = "sft",
    dir: Path = Path(),
    /,
    *,
    json: Switch = False,
) -> None:
    """Write a working example: a spec, with its data or program.

    Parameters
    ----------
    method
        Which example to write.
    dir
        Where to write it. No file is overwritten.
    json
        Print one JSON object.
    """
    template = Path(tunelock.__file__).parent / "templates" / method
    files = {dir / file.name: file for file in sorted(template.iterdir()) if file.is_file()}
    if dir.exists() and not dir.is_dir():
        raise InputError(f"{dir} is a file.", "Name a folder.")
    for copy, file in files.items():
        if copy.is_symlink() or (
            copy.exists() and not (copy.is_file() and copy.read_bytes() == file.read_bytes())
        ):
            raise InputError(f"{copy} already exists.", "Name another folder, or move it away.")
    dir.mkdir(parents=True, exist_ok=True)
    for copy, file in files.items():
        shutil.copyfile(file, copy)
    spec = str(dir / "spec.yaml")
    if json:
        show_json({"spec": spec, "files": [str(copy) for copy in files]})
    else:
        show(f"Wrote {copy}" for copy in files)
        own = "'source' and 'train.entry'" if method == "script" else "'model' and 'data'"
        show([f"To make it yours, change {own}, and 'name', by which its runs are found."])
        show([f"Next: tunelock run {shlex.quote(spec)}"])
