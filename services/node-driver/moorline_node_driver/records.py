"""One node's durable memory.

Beside a file for each prepared claim and each pod that it has promised to refuse, it keeps the two folders that the
chained plugin looks in: `pods`, with a marker for each pod that has a prepared claim, and `sandboxes`.
"""

import asyncio
import time
from pathlib import Path
from typing import Literal

from moorline_common.subjects import token
from moorline_model.codec import Json, Record, decode, encode
from moorline_model.leases import Lease
from moorline_model.meta import Key
from moorline_node_driver.cni.runtime import Chain, Sandbox
from moorline_node_driver.files import write

_REFUSAL_SECONDS = 7 * 24 * 3600
"""A refusal has to outlast only the lease itself: once that is cleared, preparing fails for want of one."""
_TIDY_SECONDS = 3600


class Prepared(Record, frozen=True, omit_defaults=False):
    claim: Key
    claim_uid: str
    lease: Lease
    configs: dict[str, Json]
    """The CNI config of each interface, by its name."""
    version: Literal[1] = 1


class Attaching(Record, frozen=True, omit_defaults=False):
    """Written before any plugin runs, so that a DEL can always be replayed."""

    sandbox: Sandbox
    chains: tuple[Chain, ...]
    version: Literal[1] = 1


class Records:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.prepared = {r.claim_uid: r for path in folder.glob("*.json") if (r := decode(path.read_bytes(), Prepared))}
        # A sandbox's file is not synced, since no sandbox survives a loss of power. That may leave it empty.
        self.sandboxes: dict[str, Attaching] = {}
        for path in folder.glob("sandboxes/[!.]*"):
            if content := path.read_bytes().strip(b"\0"):
                self.sandboxes[path.name] = decode(content, Attaching)
            else:
                path.unlink()
        self._drop_old_refusals()

    def of_pod(self, pod_uid: str) -> list[Prepared]:
        return [record for record in self.prepared.values() if record.lease.pod_uid == pod_uid]

    async def add(self, record: Prepared) -> None:
        await self._sync(f"pods/{token(record.lease.pod_uid)}", b"")
        await self._sync(f"{token(record.claim_uid)}.json", encode(record))
        self.prepared[record.claim_uid] = record

    async def remove(self, record: Prepared) -> None:
        await self._sync(f"{token(record.claim_uid)}.json", None)
        del self.prepared[record.claim_uid]
        if not self.of_pod(record.lease.pod_uid):
            write(self._folder / "pods" / token(record.lease.pod_uid), None)

    def note_sandbox(self, attaching: Attaching) -> None:
        write(self._folder / "sandboxes" / attaching.sandbox.id, encode(attaching))
        self.sandboxes[attaching.sandbox.id] = attaching

    def forget_sandbox(self, sandbox: str) -> None:
        write(self._folder / "sandboxes" / sandbox, None)
        del self.sandboxes[sandbox]

    async def refuse(self, pod_uid: str) -> None:
        if self.refuses(pod_uid):  # its lease is still there, so its week starts again
            (self._folder / f"{token(pod_uid)}.refused").touch()
        else:
            await self._sync(f"{token(pod_uid)}.refused", b"")
        if time.monotonic() - self._tidied > _TIDY_SECONDS:
            await asyncio.to_thread(self._drop_old_refusals)

    def refuses(self, pod_uid: str) -> bool:
        return (self._folder / f"{token(pod_uid)}.refused").exists()

    def _drop_old_refusals(self) -> None:
        self._tidied = time.monotonic()
        for path in self._folder.glob("*.refused"):
            if time.time() - path.stat().st_mtime > _REFUSAL_SECONDS:
                path.unlink()

    async def _sync(self, name: str, content: bytes | None) -> None:
        await asyncio.to_thread(write, self._folder / name, content, sync=True)
