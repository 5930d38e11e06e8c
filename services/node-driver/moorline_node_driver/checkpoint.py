"""One node's durable memory.

It has a file for each prepared claim, for each attached sandbox, and for each pod that it has promised to refuse. The
folder `confirmed` has a marker for each sandbox whose interfaces are ready, which is all that the hook reads.
"""

import asyncio
import logging
import shutil
from pathlib import Path
from typing import Literal

from moorline_common.messages import AddressConflict, ClaimOnNode, Interface
from moorline_common.runtime.clock import Clock
from moorline_common.subjects import token, untoken
from moorline_model.codec import Json, Record, decode, encode
from moorline_model.k8s.meta import Key
from moorline_model.network import cni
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
    pod_interfaces: tuple[str, ...] = ()
    """The interfaces of all the pod's claims, as the bind has named them."""
    guarded: bool = False
    """All of the pod's containers run the hook."""
    conflict: AddressConflict | None = None
    """The agent may be replacing this address. Until it has answered, the lease here may be out of date."""
    version: Literal[1] = 1

    @property
    def subject(self) -> ClaimOnNode:
        return ClaimOnNode(self.claim, self.claim_uid, self.lease.pod_uid)

    @property
    def is_for_definitions(self) -> bool:
        """Returns whether the claim stands for its pod's Multus annotation."""
        return any(cni.DEFINITION in config for config in self.configs.values())

    def interface(self, name: str) -> cni.Interface:
        return cni.interface_of({"config": self.configs[name]})


class AttachedSandbox(Record, frozen=True, omit_defaults=False):
    """Written before any plugin runs, so that a DEL can always be replayed."""

    sandbox: Sandbox
    chains: tuple[Chain, ...]
    by_multus: tuple[Interface, ...] = ()
    """The interfaces that Multus has made, and removes."""
    primary: Interface | None = None
    rejection: str = ""
    """Why no container may ever start in this sandbox."""
    version: Literal[1] = 1

    @property
    def interfaces(self) -> set[str]:
        """Returns the names of the interfaces that have been made."""
        own = {chain.interface for chain in self.chains if chain.result is not None}
        return own | {interface.name for interface in self.by_multus}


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
        self._migrate()
        self._drop_old_refusals()

    def _migrate(self) -> None:
        """Takes over from version 0.1.0, which kept a marker in `pods` for each pod, and none for a sandbox."""
        if (self._folder / "pods").exists():
            for sandbox, attached in self.sandboxes.items():
                if all(chain.result is not None for chain in attached.chains):
                    self.confirm(sandbox)
            shutil.rmtree(self._folder / "pods")

    def of_pod(self, pod_uid: str) -> list[PreparedClaim]:
        return [record for record in self.prepared.values() if record.lease.pod_uid == pod_uid]

    async def add(self, record: PreparedClaim) -> None:
        await self._sync(f"{token(record.claim_uid)}.json", encode(record))
        self.prepared[record.claim_uid] = record
        self.damaged.pop(record.claim_uid, None)

    async def remove_damaged(self, claim_uid: str) -> None:
        await self._sync(f"{token(claim_uid)}.json", None)
        self.damaged.pop(claim_uid, None)

    async def remove(self, record: PreparedClaim) -> None:
        await self._sync(f"{token(record.claim_uid)}.json", None)
        del self.prepared[record.claim_uid]

    def note_sandbox(self, attached: AttachedSandbox) -> None:
        write(self._folder / "sandboxes" / attached.sandbox.id, encode(attached))
        self.sandboxes[attached.sandbox.id] = attached

    def confirm(self, sandbox: str) -> None:
        """Lets the sandbox's containers start from now on, with or without the driver."""
        write(self._folder / "confirmed" / sandbox, b"")

    def is_confirmed(self, sandbox: str) -> bool:
        return (self._folder / "confirmed" / sandbox).exists()

    def withdraw_confirmation(self, sandbox: str) -> None:
        write(self._folder / "confirmed" / sandbox, None)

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
