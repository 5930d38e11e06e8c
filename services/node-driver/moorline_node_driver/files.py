"""Writes a file so that a reader sees all of it or none."""

import os
from pathlib import Path


def write(path: Path, content: bytes | None, *, sync: bool = False, mode: int = 0o600) -> None:
    """Replaces the file atomically, or removes it if `content` is None.

    With `sync`, the change survives a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        path.unlink(missing_ok=True)
    else:
        draft = path.with_name(f".{path.name}.draft")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    if sync:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
