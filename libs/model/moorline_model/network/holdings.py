"""Reads a pod's interfaces, addresses and MACs from its claims' leases or from its `network-status` annotation."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from moorline_model import names
from moorline_model.codec import decode, encode
from moorline_model.k8s.claims import NetworkData, ResourceClaim, applies
from moorline_model.k8s.meta import Key, comma_list
from moorline_model.k8s.pods import Pod
from moorline_model.network import cni
from moorline_model.network.addresses import format_address, parse_address
from moorline_model.network.devices import format_vlans
from moorline_model.network.leases import Attachment, lease_of
from moorline_model.network.mentions import Mention, interfaces_in
from moorline_model.network.segments import ANY_SEGMENT, UNTAGGED, FixedUse, Segment, parse_mac
from moorline_model.network.vlan_pools import wire_of

_MOST_SHOWN = 256
"""The limit on one pod's addresses and MACs. Whoever can write a pod can write the annotation."""
_ADDRESS_LIKE = re.compile(r'"([0-9a-fA-F:.]{3,45})(?:/\d+)?"')


class Wired(NamedTuple):
    """An attachment of a lease, with the config that it was made for if that can still be read."""

    attachment: Attachment
    interface: cni.Interface | None

    @property
    def segment(self) -> Segment:
        tag = self.interface.tag if self.interface else UNTAGGED
        return Segment.on(self.attachment.parent or None, self.attachment.vlan or tag)

    def described(self) -> Attachment:
        """Returns the attachment with the VLAN ids that only its config shows, as for a bridge's port or a trunk."""
        attachment, interface = self
        if interface is None:
            return attachment
        own = attachment.vlan_in_use or interface.segment.vlan or None
        tag = attachment.tag if attachment.vlan_in_use else own
        return msgspec.structs.replace(attachment, tag=tag, trunk=format_vlans(wire_of(interface)[1] - {own}))

    @property
    def has_own_ipam(self) -> bool:
        """Returns whether its plugin may give it addresses, of which the lease knows nothing."""
        interface = self.interface
        return not self.attachment.addresses and bool(interface and (interface.ipam_type or interface.needs_multus))


def wiring_of(claim: ResourceClaim) -> list[Wired]:
    """Pairs each attachment of the claim's lease with its config.

    The claim's config wins over its class's, which come first in the allocation.
    """
    lease = lease_of(claim)
    allocation = claim.status.allocation
    if not (lease and allocation):
        return []
    wiring = []
    for attachment in lease.attachments:
        last_first = reversed(allocation.devices.config)
        configs = (config for config in last_first if applies(config.requests, attachment.request))
        wiring.append(Wired(attachment, next(interfaces_in(configs), None)))
    return wiring


def reported_interfaces(claim: ResourceClaim) -> dict[str, NetworkData]:
    """Returns, by name, the claim's interfaces that their node has reported as made."""
    ours = (status.network_data for status in claim.status.devices if status.driver == names.DRIVER)
    return {data.interface_name: data for data in ours if data}


def fixed_uses_of(claims: Iterable[ResourceClaim]) -> tuple[FixedUse, ...]:
    """Returns the claims' static addresses and fixed MACs, and their addresses from a range that no Subnet has."""
    uses: list[FixedUse] = []
    for claim in claims:
        for wired in wiring_of(claim):
            attachment, interface = wired
            if interface:
                uses += interface.fixed_uses(wired.segment)
                pooled = (one.number for one in attachment.addresses if not (one.subnet or interface.fixes(one.number)))
                uses += (FixedUse("address", format_address(one), ANY_SEGMENT, attachment.network) for one in pooled)
    return tuple(uses)


def addresses_without_lease(claim: ResourceClaim) -> set[int]:
    """Returns every address in the status of Moorline's devices, for a claim whose lease is missing or unreadable."""
    statuses = [(status.data, status.network_data) for status in claim.status.devices if status.driver == names.DRIVER]
    return set(_addresses(_ADDRESS_LIKE.findall(encode(statuses).decode()))) if statuses else set()


class StatusEntry(msgspec.Struct):
    """One interface in a pod's `network-status`."""

    name: str = ""
    interface: str = ""
    ips: list[str] | None = None
    gateway: list[str] | None = None
    mac: str = ""
    default: bool = False

    @property
    def addresses(self) -> list[int]:
        return list(_addresses(self.ips or ()))

    def definition(self, pod_namespace: str) -> Key:
        namespace, _, name = self.name.rpartition("/")
        return namespace or pod_namespace, name


class Shown(NamedTuple):
    """One address, MAC or router in a pod's `network-status`."""

    definition: Key
    """The NetworkAttachmentDefinition that the entry names."""
    value: int | str | Mention
    node: str


def network_status(pod: Pod) -> str | None:
    """Returns the text of the pod's `network-status`, under either of its names."""
    annotations = pod.metadata.annotations
    return annotations.get(names.NETWORK_STATUS) or annotations.get(names.OLDER_NETWORK_STATUS)


def status_entries(pod: Pod) -> list[StatusEntry]:
    """Returns the secondary interfaces in the pod's `network-status`. One that cannot be read has none."""
    status = network_status(pod)
    try:
        entries = decode(status, list[StatusEntry]) if status else []
    except (msgspec.DecodeError, RecursionError):
        return []
    return [entry for entry in entries if not entry.default and entry.interface != "eth0"]


def unleased_entries(pod: Pod) -> list[StatusEntry]:
    """Returns what a running pod's secondary interfaces show beyond its leases."""
    if not pod.spec.node_name or pod.finished or not (entries := status_entries(pod)):
        return []
    leased = leased_interfaces(pod)
    own_ipam = comma_list(pod.metadata.annotations.get(names.OWN_IPAM, ""))
    return [
        msgspec.structs.replace(entry, mac="") if entry.interface in leased else entry
        for entry in entries
        if entry.interface not in leased or (entry.interface in own_ipam and entry.ips)
    ]


def leased_interfaces(pod: Pod) -> list[str]:
    return list(comma_list(pod.metadata.annotations.get(names.INTERFACES, ""))) if pod.spec.resource_claims else []


def shown_by(pod: Pod) -> tuple[Shown, ...]:
    """Returns what a running pod has on secondary networks that Moorline did not lease."""
    values = (value for entry in unleased_entries(pod) for value in _shown(pod, entry))
    return tuple(itertools.islice(values, _MOST_SHOWN))


def _shown(pod: Pod, entry: StatusEntry) -> Iterator[Shown]:
    definition, node = entry.definition(pod.namespace), pod.spec.node_name
    yield from (Shown(definition, address, node) for address in entry.addresses)
    for router in _addresses(entry.gateway or ()):
        yield Shown(definition, Mention("gateway", router, pod.namespace, network=None), node)
    with contextlib.suppress(ValueError):
        yield Shown(definition, parse_mac(entry.mac), node)


def _addresses(texts: Iterable[str]) -> Iterator[int]:
    for text in texts:
        with contextlib.suppress(ValueError):
            yield parse_address(text.partition("/")[0])
