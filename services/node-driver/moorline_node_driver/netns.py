"""Works inside other network namespaces. A socket stays in the namespace where it was made."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

_CLONE_NEWNET = 0x40000000
_CURRENT = "/proc/thread-self/ns/net"
_libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def entered(path: str) -> Iterator[None]:
    """Moves this thread into a namespace for the block, which must not await. Raises OSError."""
    with open(path, "rb") as target, _returning():
        _check(_libc.setns(target.fileno(), _CLONE_NEWNET), f"cannot enter {path}")
        yield


def create() -> int:
    """Makes a namespace, which lasts until the returned descriptor is closed. Raises OSError without root."""
    with _returning():
        _check(_libc.unshare(_CLONE_NEWNET), "cannot make a network namespace")
        return os.open(_CURRENT, os.O_RDONLY)


def mounted_at(inode: int) -> str | None:
    """Returns the path at which the namespace with this inode number is mounted, if it is."""
    mounts = (line.split() for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines())
    return next((path for _, _, _, root, path, *_ in mounts if root == f"net:[{inode}]"), None)


def path_of(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"


@contextlib.contextmanager
def _returning() -> Iterator[None]:
    with open(_CURRENT, "rb") as home:
        try:
            yield
        finally:
            _check(_libc.setns(home.fileno(), _CLONE_NEWNET), "cannot return to the node's network namespace")


def _check(result: int, problem: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{problem}: {os.strerror(ctypes.get_errno())}")
