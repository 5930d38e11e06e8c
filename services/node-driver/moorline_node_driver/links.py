"""The two things in which a simulated node differs from a real one: finding NICs, and making interfaces."""

from typing import Protocol

from moorline_common.messages import Interface
from moorline_model.cni import PARENT_KEYS
from moorline_model.codec import Json, digest
from moorline_model.leases import Attachment
from moorline_model.network_devices import nic
from moorline_model.slices import Device


class LinkError(Exception):
    pass


class Links(Protocol):
    def discover(self) -> list[Device]: ...

    async def add(self, sandbox: str, attachment: Attachment, config: Json) -> Interface:
        """Raises LinkError."""

    async def delete(self, sandbox: str, attachment: Attachment, config: Json) -> None:
        """Succeeds if the interface is already gone."""


class SimulatedLinks:
    """Keeps the kernel's rules: a parent must exist, and carries each VLAN id once."""

    def __init__(self) -> None:
        self.nics: list[str] = []
        self._made: dict[tuple[str, str], Attachment] = {}

    def discover(self) -> list[Device]:
        return [nic(name, PARENT_KEYS) for name in self.nics]

    async def add(self, sandbox: str, attachment: Attachment, config: Json) -> Interface:
        if attachment.plugin != "bridge" and attachment.parent not in self.nics:
            raise LinkError(f"no link named {attachment.parent}")
        clash = attachment.vlan and any(
            (a.parent, a.vlan) == (attachment.parent, attachment.vlan) for a in self._made.values()
        )
        if clash or (sandbox, attachment.interface) in self._made:
            raise LinkError(f"cannot create {attachment.interface}: file exists")
        self._made[sandbox, attachment.interface] = attachment
        address = bytes.fromhex("02" + digest((sandbox, attachment.interface))[:10]).hex(":")
        return Interface(attachment.interface, address, tuple(leased.address for leased in attachment.addresses))

    async def delete(self, sandbox: str, attachment: Attachment, config: Json) -> None:
        self._made.pop((sandbox, attachment.interface), None)
