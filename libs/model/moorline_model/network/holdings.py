"""What a pod has on the wire, read from its claims' leases or from its `network-status` annotation."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from moorline_model import names
from moorline_model.codec import decode, encode
from moorline_model.k8s.claims import ResourceClaim, applies
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.network import cni
from moorline_model.network.addresses import parse_address
from moorline_model.network.leases import Attachment, lease_of
from moorline_model.network.mentions import Mention, interfaces_in
from moorline_model.network.segments import UNTAGGED, FixedUse, Segment, parse_mac

_MOST_SHOWN = 256
"""Of one pod's addresses and MACs. Whoever can write a pod can write the annotation."""
_ADDRESS_LIKE = re.compile(r'"([0-9a-fA-F:.]{3,45})(?:/\d+)?"')


class Wired(NamedTuple):
    """An attachment of a lease, with the config that it was made for if that can still be read."""

    attachment: Attachment
    interface: cni.Interface | None

    @property
    def segment(self) -> Segment:
        tag = self.interface.tag if self.interface else UNTAGGED
        return Segment.on(self.attachment.parent, self.attachment.vlan or tag)


def wiring_of(claim: ResourceClaim) -> list[Wired]:
    """The claim's config wins over its class's, which come first in the allocation."""
    lease, allocation = lease_of(claim), claim.status.allocation
    if not (lease and allocation):
        return []
    wired = []
    for attachment in lease.attachments:
        own = (each for each in reversed(allocation.devices.config) if applies(each.requests, attachment.request))
        wired.append(Wired(attachment, next(interfaces_in(own), None)))
    return wired


def fixed_uses_of(claims: Iterable[ResourceClaim]) -> tuple[FixedUse, ...]:
    wiring = (each for claim in claims for each in wiring_of(claim))
    return tuple(use for each in wiring if each.interface for use in each.interface.fixed_uses(each.segment))


def addresses_without_lease(claim: ResourceClaim) -> set[int]:
    """Every address in the status of our devices. It is for a claim whose lease is missing or cannot be read."""
    ours = [(each.data, each.network_data) for each in claim.status.devices if each.driver == names.DRIVER]
    return set(_addresses(_ADDRESS_LIKE.findall(encode(ours).decode()))) if ours else set()


class _StatusEntry(msgspec.Struct):
    name: str = ""
    interface: str = ""
    ips: list[str] | None = None
    gateway: list[str] | None = None
    mac: str = ""
    default: bool = False


class Shown(NamedTuple):
    """One address, MAC or router in a pod's `network-status`."""

    definition: Key
    """The NetworkAttachmentDefinition that the entry names."""
    value: int | str | Mention


def shown_by(pod: Pod) -> tuple[Shown, ...]:
    """What a running pod has on secondary networks that Moorline did not lease."""
    annotations = pod.metadata.annotations
    status = annotations.get(names.NETWORK_STATUS) or annotations.get(names.OLDER_NETWORK_STATUS)
    if not status or not pod.spec.node_name or pod.finished:
        return ()
    leased = annotations.get(names.INTERFACES, "").split(",") if pod.spec.resource_claims else []
    try:
        entries = decode(status, list[_StatusEntry])
    except (msgspec.DecodeError, RecursionError):
        return ()
    secondary = (each for each in entries if not each.default and each.interface not in ("eth0", *filter(None, leased)))
    return tuple(itertools.islice((shown for each in secondary for shown in _shown(pod, each)), _MOST_SHOWN))


def _shown(pod: Pod, entry: _StatusEntry) -> Iterator[Shown]:
    namespace, _, name = entry.name.rpartition("/")
    definition = namespace or pod.namespace, name
    yield from (Shown(definition, address) for address in _addresses(entry.ips or ()))
    for router in _addresses(entry.gateway or ()):
        yield Shown(definition, Mention("gateway", router, pod.namespace, None))
    with contextlib.suppress(ValueError):
        yield Shown(definition, parse_mac(entry.mac))


def _addresses(texts: Iterable[str]) -> Iterator[int]:
    for text in texts:
        with contextlib.suppress(ValueError):
            yield parse_address(text.partition("/")[0])
