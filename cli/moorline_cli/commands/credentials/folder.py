"""Keeps a fleet's credentials in a folder that only its owner can read."""

import contextlib
import fcntl
import os
from collections.abc import Callable
from pathlib import Path

import yaml

from moorline_cli.commands.credentials.issuer import ROSTER, Files, roster_of, secrets_of

_SUBFOLDERS = ("authorities", "hub", "clusters", "operators", "submitters", "viewers")
_FILE_PATTERNS = ("*.crt", "*.key", "*.conf", "cluster", "secrets.yaml")
_LOCK = ".gitignore"


def update(folder: Path, change: Callable[[Files], Files]) -> list[str]:
    """Applies a change to the folder's files, under a lock.

    Returns the paths that were written or removed. Raises OSError or ValueError.
    """
    change(_read(folder))  # so that wrong arguments leave nothing behind
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / _LOCK).open("w") as lock:
        lock.write("*\n")
        fcntl.flock(lock, fcntl.LOCK_EX)
        old = _read(folder)
        new = _with_manifests(change(old))
        written = [path for path in new if old.get(path) != new[path]]
        for path in sorted(written, key=lambda path: path == ROSTER):  # the roster vouches for the rest
            _write(folder / path, new[path])
        removed = sorted(old.keys() - new.keys())
        for path in removed:
            (folder / path).unlink()
            with contextlib.suppress(OSError):
                os.removedirs((folder / path).parent)
    return written + removed


def _read(folder: Path) -> Files:
    if not (folder / ROSTER).exists():
        if folder.exists() and not all(map(_is_lock, folder.iterdir())):
            raise ValueError(f"{folder} has other files and no {ROSTER}: give an empty folder or a fleet's own")
        return {}
    paths = [
        path
        for top in _SUBFOLDERS
        for pattern in _FILE_PATTERNS
        for path in (folder / top).rglob(pattern)
        if path.is_file()
    ]
    return {path.relative_to(folder).as_posix(): path.read_text(errors="replace") for path in (folder / ROSTER, *paths)}


def _is_lock(path: Path) -> bool:
    return path.name == _LOCK and path.read_text() in ("", "*\n")


def _with_manifests(files: Files) -> Files:
    """Adds a `secrets.yaml` for the hub and for each cluster."""
    homes = ["hub", *(f"clusters/{name}" for name in roster_of(files).named("cluster"))]
    return {**files, **{f"{home}/secrets.yaml": yaml.safe_dump_all(secrets_of(files, home)) for home in homes}}


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.new")
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
