"""Writes what a node says it attached into the claim's `status.devices` and the pod's network-status annotation."""

import asyncio
import contextlib
import json

from msgspec.structs import replace

from moorline_agent.cluster import Cluster
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Unavailable
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.retry import retry_on_conflict
from moorline_kube.client import ApiError
from moorline_model import kinds, names
from moorline_model.codec import Json
from moorline_model.k8s.claims import DeviceStatus, NetworkData, ResourceClaim
from moorline_model.k8s.meta import Condition
from moorline_model.k8s.pods import Pod
from moorline_model.network.holdings import wiring_of
from moorline_model.network.leases import NetworkLease, lease_of

_MOST_IPS = 16


class ClaimStatusWriter:
    def __init__(self, cluster: Cluster, bus: Bus, clock: Clock) -> None:
        self._cluster = cluster
        self._bus = bus
        self._clock = clock

    async def run(self) -> None:
        async with self._bus.serving(subjects.ATTACHED, self._record, self._cluster.name):
            await asyncio.Future()

    async def _record(self, notice: m.Attached, node: str) -> m.Empty:
        """Writes a notice, which the node repeats until that succeeds. One about a lease that has ended is ignored."""
        cluster = self._cluster
        cached = cluster.claim(notice.subject.claim)
        lease = lease_of(cached) if cached else None
        if lease is None or (lease.pod_uid, lease.node) != (notice.subject.pod_uid, node):
            return m.Empty()
        claim_key = notice.subject.claim
        pod_key = claim_key[0], lease.pod

        async def attempt(is_retry: bool) -> None:
            claim = await cluster.refresh(kinds.CLAIM, claim_key) if is_retry else cached
            if claim and lease.holds_the_same_as(lease_of(claim)):
                devices = _devices(claim, lease, notice, self._clock.timestamp())
                if devices != claim.status.devices:
                    await cluster.set_device_statuses(claim, devices)
            pod = await cluster.refresh(kinds.POD, pod_key) if is_retry else cluster.pod(pod_key)
            if claim and pod and pod.uid == lease.pod_uid and not notice.by_multus:
                text = _network_status(pod, claim, notice)
                if text != pod.metadata.annotations.get(names.NETWORK_STATUS):
                    await cluster.update(kinds.POD, pod, {"metadata": {"annotations": {names.NETWORK_STATUS: text}}})

        try:
            await retry_on_conflict(attempt, contended="the claim or the pod keeps changing")
        except ApiError as error:
            raise Unavailable(str(error)) from None
        return m.Empty()


def _devices(claim: ResourceClaim, lease: NetworkLease, notice: m.Attached, now: str) -> tuple[DeviceStatus, ...]:
    assert claim.status.allocation
    results = claim.status.allocation.devices.results
    entries = {(entry.driver, entry.pool, entry.device, entry.share_id): entry for entry in claim.status.devices}
    interfaces = {interface.name: interface for interface in notice.interfaces}
    ready = Condition("Ready", "True", "NetworkInterfaceReady", "The interface is in the pod.", now)
    for attachment in lease.attachments:
        if interface := interfaces.get(attachment.interface):
            result = next(result for result in results if result.request == attachment.request)
            device = result.driver, result.pool, result.device, result.share_id
            data = NetworkData(interface.name, interface.addresses[:_MOST_IPS], interface.hardware_address)
            entry = entries.get(device, DeviceStatus(*device))
            entries[device] = replace(entry, conditions=entry.conditions or (ready,), network_data=data)
    return tuple(entries.values())


def _network_status(pod: Pod, claim: ResourceClaim, notice: m.Attached) -> str:
    """Returns the annotation with the notice's interfaces. Entries for others stay, whoever wrote them.

    As under Multus, an entry is named after its definition, and the pod's primary interface comes first.
    """
    entries: dict[object, Json] = {}
    if primary := notice.primary:
        entries[primary.name] = _entry(primary.network, primary) | {"default": True, "dns": {}}
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        written = json.loads(pod.metadata.annotations.get(names.NETWORK_STATUS, "[]"))
        entries |= {entry.get("interface"): entry for entry in written if entry.get("interface") not in entries}
    configs = {attachment.interface: config for attachment, config in wiring_of(claim)}
    for interface in notice.interfaces:
        config = configs.get(interface.name)
        if config and config.definition:
            gateways = {"gateway": interface.gateways} if interface.gateways else {}
            entries[interface.name] = _entry(config.definition.name, interface) | {"dns": config.dns} | gateways
        else:
            entries[interface.name] = _entry("/".join(claim.key), interface)
    return json.dumps(list(entries.values()))


def _entry(name: str, interface: m.Interface) -> Json:
    addresses = [address.partition("/")[0] for address in interface.addresses]
    return {"name": name, "interface": interface.name, "ips": addresses, "mac": interface.hardware_address}
