"""What `.ci/rigs` installs, and images made of it. No image can be pulled in a test."""

import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.needs import needs

RIGS = Path(__file__).resolve().parents[2] / ".rigs"

_UNUSED = re.compile(
    r"/(tests?|idlelib|tkinter|turtledemo|lib2to3|site-packages|config-3[^/]*)$"
    r"|\.opt-\d\.pyc$|/_(tkinter|test\w*|curses\w*|codecs_\w+)\.cpython[^/]*$"
)


def rig(name):
    needs((RIGS / name).exists(), f"{name}, which .ci/rigs installs")
    return RIGS / name


def program(name):
    needs(shutil.which(name), f"{name}, which .ci/rigs installs")
    return shutil.which(name)


@pytest.fixture
def mlflow_on_path(tmp_path, monkeypatch):
    """Return the variables with which a job imports MLflow, and logs to a new database."""
    folder = rig("mlflow/ready").parent
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    return {"PYTHONPATH": str(folder), "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}


def buildah(*arguments, **variables):
    done = subprocess.run(
        [program("buildah"), *map(str, arguments)],
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def private_storage(folder):
    """Return the variables under which buildah keeps its images in `folder`."""
    needs(os.geteuid() == 0, "root, to run containers in a chroot")
    variables = {"BUILDAH_ISOLATION": "chroot", "TUNELOCK_ENGINE": "buildah"}
    variables["CONTAINERS_STORAGE_CONF"] = str(folder / "storage.conf")
    # overlay does not work on every file system, and vfs copies each layer whole.
    for driver in ("overlay", "vfs"):
        (folder / "storage.conf").write_text(
            f'[storage]\ndriver = "{driver}"\n'
            f'graphroot = "{folder / driver}"\nrunroot = "{folder / driver}-run"\n'
            '[storage.options.overlay]\nskip_mount_home = "true"\n'
        )
        probe = [program("buildah"), "info"]
        if not subprocess.run(probe, env=os.environ | variables, capture_output=True).returncode:
            break
    return variables


def make_image(name, folder, *, python=False, **variables):
    """Make an image of busybox, and perhaps a Python 3.8 with no package at all, not even pip."""
    archive, settings = folder / "root.tar", ["--env=PATH=/usr/local/bin:/bin"]
    with tarfile.open(archive, "w", dereference=True) as root:
        _add_busybox(root)
        if python:
            _add_python(root)
            settings += ["--env=PIP_NO_INDEX=1", "--env=PIP_FIND_LINKS=/wheels"]
            settings += ["--env=PIP_COMPILE=0"]
    container = buildah("from", "scratch", **variables)
    buildah("add", container, archive, "/", **variables)
    buildah("config", *settings, container, **variables)
    buildah("commit", "--rm", "--format=docker", container, name, **variables)
    archive.unlink()
    return name


def _add_busybox(root):
    busybox = rig("bin/busybox")
    root.add(busybox, "bin/busybox")
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    for applet in sorted({*applets} - {"busybox"}):
        _add_entry(root, f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
    _add_entry(root, "tmp", type=tarfile.DIRTYPE, mode=0o1777)


def _add_python(root):
    python = rig("python3.8/bin/python3.8").resolve()
    library = python.parents[1] / "lib" / "python3.8"
    root.add(python, "usr/local/bin/python3")
    root.add(library, "usr/local/lib/python3.8", filter=_if_used)
    root.add(rig("wheels/ready").parent, "wheels")
    modules = [file for file in library.glob("lib-dynload/*.so") if not _UNUSED.search(str(file))]
    listing = subprocess.run(["ldd", python, *modules], capture_output=True, text=True).stdout
    for name, path in dict(re.findall(r"(\S+) => (/\S+)", listing)).items():
        root.add(path, f"usr/lib/{Path(name).name}")
    for loader in set(re.findall(r"^\s+(/\S+) \(", listing, re.MULTILINE)):
        root.add(loader)
    # glibc loads it by name when a thread exits.
    libc = Path(re.search(r"libc\.so\.6 => (\S+)", listing)[1])
    root.add(libc.with_name("libgcc_s.so.1"), "usr/lib/libgcc_s.so.1")


def _if_used(entry):
    return None if _UNUSED.search(entry.name) else entry


def _add_entry(root, name, **fields):
    entry = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(entry, field, value)
    root.addfile(entry)
