"""Runs a command as root of a user namespace, who is an unprivileged user outside it.

A kubelet that is really root would change the machine's sysctls and cgroups. The folders in
$READABLE and $WRITABLE appear under /run/host, since that user may not enter their parents.
"""

import ctypes
import os
import struct
import subprocess
import sys
from pathlib import Path

ROOT_ID = 200_000
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_FDCWD, _AT_EMPTY_PATH = -100, 0x1000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH, _MOUNT_ATTR_IDMAP = 1, 4, 0x100000
_MOUNT_ATTR_RDONLY = 1

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def make_user_namespace():
    """Return a descriptor of a new user namespace. Only a process outside it can map its ids."""
    holder = ["unshare", "--user", "sh", "-c", "echo; cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{process.pid}/{name}").write_text(f"0 {ROOT_ID} 65536")
        return os.open(f"/proc/{process.pid}/ns/user", os.O_RDONLY)


def share(folder, owner, flags=0):
    """Mount a folder under /run/host, where the root of the namespace `owner` owns what we own.

    So it can read a checkout that is closed to other users.
    """
    place = Path(f"/run/host{folder}")
    place.mkdir(parents=True, exist_ok=True)
    tree = checked(libc.syscall(_OPEN_TREE, _AT_FDCWD, os.fsencode(folder), _OPEN_TREE_CLONE))
    change = struct.pack("4Q", _MOUNT_ATTR_IDMAP | flags, 0, 0, owner)
    size = ctypes.c_size_t(len(change))
    checked(libc.syscall(_MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH, change, size))
    checked(libc.syscall(_MOVE_MOUNT, tree, b"", _AT_FDCWD, bytes(place), _MOVE_MOUNT_F_EMPTY_PATH))
    os.close(tree)


def main():
    os.umask(0o022)
    users = make_user_namespace()
    checked(libc.unshare(_CLONE_NEWNS))
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"uid={ROOT_ID}", "tmpfs", "/run"], check=True)
    for folder in sorted(os.environ["READABLE"].split(os.pathsep)):
        share(folder, users, _MOUNT_ATTR_RDONLY)
    share(os.environ["WRITABLE"], users)
    os.chdir("/")
    checked(libc.setns(users, _CLONE_NEWUSER))
    os.setgroups([])
    os.setgid(0)
    os.setuid(0)
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
