"""One node's durable memory: a file for each prepared claim, and one for each pod that it has promised to refuse."""

import asyncio
import os
import time
from pathlib import Path
from typing import Literal

from moorline_common.subjects import token
from moorline_model.codec import Json, Record, decode, encode
from moorline_model.leases import Lease
from moorline_model.meta import Key

_REFUSAL_SECONDS = 7 * 24 * 3600
"""A refusal has to outlast only the lease itself: once that is cleared, preparing fails for want of one."""


class Prepared(Record, frozen=True, omit_defaults=False):
    claim: Key
    claim_uid: str
    lease: Lease
    configs: dict[str, Json]
    """The CNI config of each interface, by its name."""
    version: Literal[1] = 1


class Records:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.prepared = {r.claim_uid: r for path in folder.glob("*.json") if (r := decode(path.read_bytes(), Prepared))}
        for path in folder.glob("*.refused"):
            if time.time() - path.stat().st_mtime > _REFUSAL_SECONDS:
                path.unlink()

    async def add(self, record: Prepared) -> None:
        await asyncio.to_thread(self._write, f"{token(record.claim_uid)}.json", encode(record))
        self.prepared[record.claim_uid] = record

    async def remove(self, claim_uid: str) -> None:
        await asyncio.to_thread(self._write, f"{token(claim_uid)}.json", None)
        del self.prepared[claim_uid]

    async def refuse(self, pod_uid: str) -> None:
        if not self.refuses(pod_uid):
            await asyncio.to_thread(self._write, f"{token(pod_uid)}.refused", b"")

    def refuses(self, pod_uid: str) -> bool:
        return (self._folder / f"{token(pod_uid)}.refused").exists()

    def _write(self, name: str, content: bytes | None) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if content is None:
            (self._folder / name).unlink(missing_ok=True)
        else:
            with (draft := self._folder / "draft").open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._folder / name)
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
