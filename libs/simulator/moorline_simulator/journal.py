"""The file in which a simulated cluster outlives its agent: one line for each write."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from moorline_common.errors import SettingsError
from moorline_common.runtime import folder_lock
from moorline_common.runtime.tasks import yield_to_others
from moorline_model.codec import Json, decode, encode

_LEAST_BYTES = 64 << 20


class Journal:
    """A write survives the process being killed at once, and a loss of power once `sync` has returned."""

    def __init__(self, path: Path, files: contextlib.ExitStack) -> None:
        self._path, self._files = path, files
        self._file: BinaryIO | None = None
        self._rewritten_bytes = 0
        self._unsynced = False

    @staticmethod
    @contextlib.contextmanager
    def open(folder: Path) -> Iterator["Journal"]:
        folder.mkdir(parents=True, exist_ok=True)
        taken = SettingsError(f"another agent is running the simulated cluster in {folder}")
        with folder_lock.locked(folder, taken), contextlib.ExitStack() as files:
            yield Journal(folder / "cluster.v1.jsonl", files)

    def read(self) -> Iterator[tuple[Json, bool]]:
        """Each object as written, and whether that write deleted it. A last line that was cut short never happened."""
        if self._path.exists():
            with self._path.open("rb") as file:
                yield from (decode(line, tuple[Json, bool]) for line in file if line.endswith(b"\n"))

    def rewrite(self, objects: Iterable[Json]) -> None:
        draft = self._path.with_suffix(".new")
        with draft.open("wb") as file:
            file.writelines(encode((value, False)) + b"\n" for value in objects)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)
        folder = os.open(self._path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
        self._files.close()
        self._file = self._files.enter_context(self._path.open("ab"))
        self._rewritten_bytes = self._file.tell()

    @property
    def is_overgrown(self) -> bool:
        return self._file is not None and self._file.tell() > max(_LEAST_BYTES, 4 * self._rewritten_bytes)

    def append(self, value: Json, *, deleted: bool) -> None:
        assert self._file, "rewrite comes first"
        self._file.write(encode((value, deleted)) + b"\n")
        self._file.flush()
        self._unsynced = True

    async def sync(self) -> None:
        """Lets the other writers of this turn of the event loop append first, so that one sync serves them all."""
        if self._unsynced:
            await yield_to_others()
        if self._unsynced and self._file:
            self._unsynced = False
            os.fdatasync(self._file.fileno())
