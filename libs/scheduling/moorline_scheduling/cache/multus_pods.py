"""Counts what the annotations of pods that Moorline did not place take on their nodes: VLANs, NICs and fixed values."""

from collections.abc import Mapping
from typing import NamedTuple

from moorline_model import names
from moorline_model.k8s.meta import Key
from moorline_model.k8s.multus import NetworkAttachmentDefinition
from moorline_model.k8s.pods import Pod
from moorline_model.multus.interfaces import interface_for
from moorline_model.multus.managed_pods import MOST_NETWORKS, asks_for_networks, readable_selections
from moorline_model.network.cni import Interface
from moorline_model.network.devices import device_name, vlan_device_name
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.change_log import ChangeLog
from moorline_scheduling.cache.device_usage import DeviceUsage, link_uses
from moorline_scheduling.cache.node_table import NodeTable
from moorline_scheduling.events import ClusterEvent

_MOST_COUNTED = 8 * MOST_NETWORKS


class MultusPod(NamedTuple):
    pod: Pod
    interfaces: tuple[Interface, ...]
    missing: frozenset[Key]
    """The definitions that it names and that do not exist."""


class MultusPods:
    """A pod keeps the interfaces that it was first seen with, since editing a definition changes no running pod."""

    def __init__(
        self,
        changes: ChangeLog,
        table: NodeTable,
        usage: DeviceUsage,
        address_cache: AddressCache,
        definitions: Mapping[Key, NetworkAttachmentDefinition],
    ) -> None:
        self.by_uid: dict[str, MultusPod] = {}
        self._changes = changes
        self._table = table
        self._usage = usage
        self._address_cache = address_cache
        self._definitions = definitions

    def put(self, pod: Pod) -> None:
        """Takes in a bound pod."""
        known = self.by_uid.get(pod.uid)
        if not _is_attached_by_multus(pod):
            self.remove(pod.uid)
        elif known is None or _attachment_of(known.pod) != _attachment_of(pod):
            self._set(pod.uid, self._read(pod))

    def remove(self, uid: str) -> None:
        if uid in self.by_uid:
            self._set(uid, None)

    def define(self, key: Key) -> None:
        """Reads again the pods that lacked this definition."""
        for known in [known for known in self.by_uid.values() if key in known.missing]:
            self._set(known.pod.uid, self._read(known.pod))

    def _read(self, pod: Pod) -> MultusPod:
        selections = readable_selections(pod)[:_MOST_COUNTED]
        missing = frozenset(selection.definition for selection in selections) - self._definitions.keys()
        defined = (selection for selection in selections if selection.definition not in missing)
        interfaces = (interface_for(self._definitions[selection.definition], selection) for selection in defined)
        return MultusPod(pod, tuple(filter(None, interfaces)), frozenset(missing))

    def _set(self, uid: str, new: MultusPod | None) -> None:
        old = self.by_uid.pop(uid, None)
        self._changes.on_undo(self._set, uid, old)
        if new:
            self.by_uid[uid] = new
            self._count(new, +1)
        if old:
            self._count(old, -1)
            self._changes.emit(ClusterEvent.CLAIM_CHANGED)

    def _count(self, counted: MultusPod, sign: int) -> None:
        node = counted.pod.spec.node_name
        is_attached = _shows_networks(counted.pod)  # one that is stuck on a NIC's link mode must not block that NIC
        for interface in counted.interfaces:
            if interface.needs_nic and (parent := interface.parent):
                device = vlan_device_name(parent, interface.vlan) if interface.vlan else device_name(parent)
                whole = interface.plugin == "host-device"
                link_mode = interface.link_mode if is_attached else ""
                self._usage.apply(link_uses(node, device, whole=whole, link_mode=link_mode), sign)
                self._table.note_device_use(node, freed=sign < 0)
            if interface.mac:
                self._address_cache.hold(None, interface.mac, interface.segment_on(node), sign)
            if ipam := interface.ipam:
                for static in ipam.static:
                    self._address_cache.hold(ipam.known_network, static.address, interface.segment_on(node), sign)


def _is_attached_by_multus(pod: Pod) -> bool:
    """A pod that has started and shows no networks is on a node without Multus, where its annotation does nothing."""
    if not asks_for_networks(pod) or pod.networks_claim:
        return False
    return not pod.has_started or _shows_networks(pod)


def _shows_networks(pod: Pod) -> bool:
    return any(_attachment_of(pod)[1:])


def _attachment_of(pod: Pod) -> tuple[str | None, ...]:
    keys = names.MULTUS_NETWORKS, names.NETWORK_STATUS, names.OLDER_NETWORK_STATUS
    return tuple(map(pod.metadata.annotations.get, keys))
