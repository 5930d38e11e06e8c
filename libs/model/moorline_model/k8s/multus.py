"""The custom resources of Multus and whereabouts, and the IPAMClaim."""

import re
from typing import Any

from moorline_model import names
from moorline_model.k8s.meta import Condition, Object, Open

_EXTENDED_RESOURCE = re.compile(r"[a-z0-9.-]{1,253}/[\w.-]{1,63}", re.ASCII)


def resource_name_of(definition: Object) -> str:
    """Returns the definition's `resourceName`, or nothing unless a pod could request that."""
    name = definition.metadata.annotations.get(names.RESOURCE_NAME, "")
    return name if _EXTENDED_RESOURCE.fullmatch(name) else ""


class DefinitionSpec(Open, frozen=True):
    config: str = ""


class NetworkAttachmentDefinition(Object, frozen=True):
    spec: DefinitionSpec = DefinitionSpec()

    @property
    def resource_name(self) -> str:
        return resource_name_of(self)


class IpamClaimSpec(Open, frozen=True):
    network: str = ""
    """The `name` in the CNI config."""
    interface: str = ""


class IpamClaimStatus(Open, frozen=True):
    ips: tuple[str, ...] = ()
    owner_pod: Any = None
    conditions: tuple[Condition, ...] = ()


class IPAMClaim(Object, frozen=True):
    spec: IpamClaimSpec = IpamClaimSpec()
    status: IpamClaimStatus = IpamClaimStatus()


class PoolEntry(Open, frozen=True, omit_defaults=False):
    id: str = ""
    """The sandbox that has the address."""
    podref: str = ""
    ifname: str = ""


class PoolSpec(Open, frozen=True):
    range: str = ""
    allocations: dict[str, PoolEntry] = {}
    """By the address's offset into the range."""


class IPPool(Object, frozen=True):
    spec: PoolSpec = PoolSpec()


class ReservationSpec(Open, frozen=True):
    podref: str = ""


class OverlappingRangeIPReservation(Object, frozen=True):
    spec: ReservationSpec = ReservationSpec()
