"""The custom resources of Multus and whereabouts."""

import re

from moorline_model import names
from moorline_model.k8s.meta import Object, Open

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
