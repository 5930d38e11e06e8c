"""Writes what a node says it attached into the claim's `status.devices` and the pod's network-status annotation."""

import contextlib
import json

from msgspec.structs import replace

from moorline_agent.cluster import Cluster
from moorline_common import messages as m
from moorline_common.errors import Unavailable
from moorline_kube.client import CONFLICT, ApiError, timestamp
from moorline_model import kinds, names
from moorline_model.codec import Json, plain
from moorline_model.k8s.claims import DeviceStatus, NetworkData, ResourceClaim
from moorline_model.k8s.meta import Condition
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import NetworkLease, lease_of

_TRIES = 4
_MOST_IPS = 16


async def record(cluster: Cluster, notice: m.Attached, node: str) -> m.Empty:
    """The node repeats a notice until this succeeds. One about a lease that has ended is ignored."""
    claim = cluster.informer.of(kinds.CLAIM).get(notice.subject.claim)
    lease = lease_of(claim) if claim else None
    if not (claim and lease) or (lease.pod_uid, lease.node) != (notice.subject.pod_uid, node):
        return m.Empty()
    pod = cluster.informer.of(kinds.POD).get((claim.namespace, lease.pod))
    for _ in range(_TRIES):
        try:
            if (
                claim
                and lease_of(claim) == lease
                and (devices := _devices(claim, lease, notice)) != claim.status.devices
            ):
                claim = await cluster.update(kinds.CLAIM, claim, {"status": {"devices": plain(devices)}}, status=True)
            if (
                pod
                and pod.uid == lease.pod_uid
                and (text := _network_status(pod, notice)) != pod.metadata.annotations.get(names.NETWORK_STATUS)
            ):
                await cluster.update(kinds.POD, pod, {"metadata": {"annotations": {names.NETWORK_STATUS: text}}})
            return m.Empty()
        except ApiError as error:
            if error.status != CONFLICT:
                raise Unavailable(str(error)) from None
        with contextlib.suppress(ApiError):
            claim = await cluster.refresh(kinds.CLAIM, notice.subject.claim)
            pod = await cluster.refresh(kinds.POD, (notice.subject.claim[0], lease.pod))
    raise Unavailable("the claim or the pod keeps changing")


def _devices(claim: ResourceClaim, lease: NetworkLease, notice: m.Attached) -> tuple[DeviceStatus, ...]:
    assert claim.status.allocation
    entries = {(s.driver, s.pool, s.device, s.share_id): s for s in claim.status.devices}
    made = {interface.name: interface for interface in notice.interfaces}
    for attachment in (each for each in lease.attachments if each.interface in made):
        result = next(r for r in claim.status.allocation.devices.results if r.request == attachment.request)
        identity, interface = (result.driver, result.pool, result.device, result.share_id), made[attachment.interface]
        data = NetworkData(interface.name, interface.addresses[:_MOST_IPS], interface.hardware_address)
        entry = entries.get(identity, DeviceStatus(*identity))
        ready = Condition("Ready", "True", "NetworkInterfaceReady", "The interface is in the pod.", timestamp())
        entries[identity] = replace(entry, conditions=entry.conditions or (ready,), network_data=data)
    return tuple(entries.values())


def _network_status(pod: Pod, notice: m.Attached) -> str:
    """Entries for other interfaces stay, whoever wrote them."""
    entries: dict[object, Json] = {}
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        entries = {
            each.get("interface"): each for each in json.loads(pod.metadata.annotations.get(names.NETWORK_STATUS, "[]"))
        }
    for each in notice.interfaces:
        ips = [address.partition("/")[0] for address in each.addresses]
        entries[each.name] = {
            "name": "/".join(notice.subject.claim),
            "interface": each.name,
            "ips": ips,
            "mac": each.hardware_address,
        }
    return json.dumps(list(entries.values()))
