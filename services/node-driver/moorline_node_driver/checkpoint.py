"""One node's durable memory.

Beside a file for each prepared claim and each pod that it has promised to refuse, it keeps the two folders that the
chained plugin looks in: `pods`, with a marker for each pod that has a prepared claim, and `sandboxes`.
"""

import asyncio
import logging
from pathlib import Path
from typing import Literal

from moorline_common.runtime.clock import Clock
from moorline_common.subjects import token, untoken
from moorline_model.codec import Json, Record, decode, encode
from moorline_model.k8s.meta import Key
from moorline_model.network.leases import NetworkLease
from moorline_node_driver.cni.runtime import Chain, Sandbox
from moorline_node_driver.files import write

_REFUSAL_SECONDS = 7 * 24 * 3600
"""A refusal has to outlast only the lease itself: once that is cleared, preparing fails for want of one."""
_TIDY_SECONDS = 3600
log = logging.getLogger(__name__)


class PreparedClaim(Record, frozen=True, omit_defaults=False):
    claim: Key
    claim_uid: str
    lease: NetworkLease
    configs: dict[str, Json]
    """The CNI config of each interface, by its name."""
    version: Literal[1] = 1


class AttachedSandbox(Record, frozen=True, omit_defaults=False):
    """Written before any plugin runs, so that a DEL can always be replayed."""

    sandbox: Sandbox
    chains: tuple[Chain, ...]
    version: Literal[1] = 1


class NodeCheckpoint:
    def __init__(self, folder: Path, clock: Clock) -> None:
        self._clock = clock
        self._folder = folder
        self.prepared: dict[str, PreparedClaim] = {}
        self.damaged: dict[str, str] = {}
        """By claim UID, the files that cannot be read. Each goes when its claim is prepared again or released."""
        for path in folder.glob("*.json"):
            try:
                record = decode(path.read_bytes(), PreparedClaim)
                _ = record.lease.addresses, [record.configs[link.interface] for link in record.lease.attachments]
                self.prepared[record.claim_uid] = record
            except (KeyError, ValueError, OSError) as error:
                log.error("cannot read %s, so its pod keeps its lease until it ends: %s", path, error)
                self.damaged[untoken(path.stem)] = str(path)
        self.sandboxes: dict[str, AttachedSandbox] = {}
        for path in folder.glob("sandboxes/[!.]*"):
            try:
                self.sandboxes[path.name] = decode(path.read_bytes(), AttachedSandbox)
            except (ValueError, OSError) as error:  # it is not synced, since no sandbox survives a loss of power
                log.warning("dropping %s, which cannot be read; its interfaces go with the sandbox: %s", path, error)
                path.unlink()
        self._drop_old_refusals()

    def of_pod(self, pod_uid: str) -> list[PreparedClaim]:
        return [record for record in self.prepared.values() if record.lease.pod_uid == pod_uid]

    async def add(self, record: PreparedClaim) -> None:
        await self._sync(f"pods/{token(record.lease.pod_uid)}", b"")
        await self._sync(f"{token(record.claim_uid)}.json", encode(record))
        self.prepared[record.claim_uid] = record
        self.damaged.pop(record.claim_uid, None)

    async def remove_damaged(self, claim_uid: str) -> None:
        """Removes an unreadable record. With the last of those go the markers of the pods that have no other."""
        await self._sync(f"{token(claim_uid)}.json", None)
        self.damaged.pop(claim_uid, None)
        if not self.damaged:
            for marker in self._folder.glob("pods/*"):
                if not self.of_pod(untoken(marker.name)):
                    marker.unlink()

    async def remove(self, record: PreparedClaim) -> None:
        await self._sync(f"{token(record.claim_uid)}.json", None)
        del self.prepared[record.claim_uid]
        if not self.of_pod(record.lease.pod_uid):
            write(self._folder / "pods" / token(record.lease.pod_uid), None)

    def note_sandbox(self, attached: AttachedSandbox) -> None:
        write(self._folder / "sandboxes" / attached.sandbox.id, encode(attached))
        self.sandboxes[attached.sandbox.id] = attached

    def forget_sandbox(self, sandbox: str) -> None:
        write(self._folder / "sandboxes" / sandbox, None)
        del self.sandboxes[sandbox]

    async def refuse(self, pod_uid: str) -> None:
        if self.refuses(pod_uid):  # its lease is still there, so its week starts again
            (self._folder / f"{token(pod_uid)}.refused").touch()
        else:
            await self._sync(f"{token(pod_uid)}.refused", b"")
        if self._clock.monotonic() - self._tidied > _TIDY_SECONDS:
            await asyncio.to_thread(self._drop_old_refusals)

    def refuses(self, pod_uid: str) -> bool:
        return (self._folder / f"{token(pod_uid)}.refused").exists()

    def _drop_old_refusals(self) -> None:
        self._tidied = self._clock.monotonic()
        for path in self._folder.glob("*.refused"):
            if self._clock.time() - path.stat().st_mtime > _REFUSAL_SECONDS:
                path.unlink()

    async def _sync(self, name: str, content: bytes | None) -> None:
        await asyncio.to_thread(write, self._folder / name, content, sync=True)
