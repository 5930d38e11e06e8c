"""Finds the pods that have what another pod is short of."""

import itertools
from collections.abc import Container, Iterator

from moorline_model.explain.findings import Occupant, link_of
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.network.leases import NetworkLease, lease_of
from moorline_model.reasons import codes
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.text import readable
from moorline_model.reasons.verdicts import Shortage
from moorline_scheduling.cache.pods import PodInfo
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.dra.candidates import candidates
from moorline_scheduling.dra.demand import ClaimDemand
from moorline_scheduling.resolved_pod import ResolvedPod

_MOST_LINKS = 256
_LARGEST_SHOWN = 2


class OccupantFinder:
    def __init__(
        self, state: ClusterState, resolved: ResolvedPod, demand: ClaimDemand | None, daemon_pods: Container[str]
    ) -> None:
        self._state = state
        self._resolved = resolved
        self._subrequests = list(itertools.chain.from_iterable(demand.requests)) if demand else []
        self._daemon_pods = daemon_pods

    def find(self, shortage: Shortage, nodes: list[str]) -> Iterator[Occupant]:
        """Yields who causes the shortage: anywhere for a claim or volume, and otherwise on the given nodes."""
        code, what = shortage.code, shortage.what
        if code == ReasonCode.CLAIM_IN_USE:
            for _, _, claim in self._resolved.claims:
                if claim.name == what:
                    yield from self._consumers(claim, f"claim {what}")
        elif code == ReasonCode.VOLUME_IN_USE:
            users = self._state.pods.with_volume_claim(self._resolved.pod.namespace, what)
            yield from (self._occupant(pod, f"volume claim {what}") for pod in users)
        for node in nodes:
            pods = [pod for pod in self._state.pods.on_node(node) if pod.uid not in self._daemon_pods]
            if code in codes.SHORT_OF_RESOURCES:
                largest = sorted((pod for pod in pods if pod.requests.get(what)), key=lambda pod: -pod.requests[what])
                yield from (self._occupant(pod, _amount(what, pod.requests[what])) for pod in largest[:_LARGEST_SHOWN])
            elif code == ReasonCode.HOST_PORT:
                listening = (pod for pod in pods if any(port.name == what for port in pod.ports))
                yield from (self._occupant(pod, f"port {what}") for pod in listening)
            elif code in codes.SHORT_OF_LINKS:
                yield from self._on_links(node)
            elif code in codes.SHORT_OF_DEVICES:
                yield from self._on_devices(node)

    def _on_links(self, node: str) -> Iterator[Occupant]:
        """Yields whoever has one of the VLAN ids, and where none is taken, whoever else uses one of the NICs."""
        row = self._state.table.rows[node]
        links = {
            (candidate.link.trunk or candidate.link.parent, candidate.link.vlan or candidate.link.shared_vlan)
            for subrequest in self._subrequests
            for candidate in itertools.islice(candidates(self._state, subrequest, row), _MOST_LINKS)
            if candidate.link
        }
        parents = {parent for parent, _ in links}
        on_vlans, on_parents = [], []
        for claim in self._state.objects(ResourceClaim).values():
            lease = lease_of(claim)
            if lease is None or lease.node != node:
                continue
            for attachment in lease.attachments:
                occupant = self._leaseholder(claim, lease, link_of(attachment))
                parent, vlan = attachment.subinterface or (attachment.parent, attachment.vlan)
                if vlan and (parent, vlan) in links:
                    on_vlans.append(occupant)
                elif parent in parents:
                    on_parents.append(occupant)
        yield from on_vlans or on_parents

    def _on_devices(self, node: str) -> Iterator[Occupant]:
        row = self._state.table.rows[node]
        wanted = {
            candidate.published.id
            for subrequest in self._subrequests
            if not subrequest.interface
            for candidate in candidates(self._state, subrequest, row)
        }
        for claim in self._state.objects(ResourceClaim).values():
            results = claim.status.allocation.devices.results if claim.status.allocation else ()
            if held := [result.device for result in results if (result.driver, result.pool, result.device) in wanted]:
                yield from self._consumers(claim, ", ".join(held))

    def _consumers(self, claim: ResourceClaim, holds: str) -> Iterator[Occupant]:
        if lease := lease_of(claim):
            yield self._leaseholder(claim, lease, holds)
            return
        for consumer in claim.status.reserved_for:
            if pod := self._state.pods.by_uid.get(consumer.uid):
                yield self._occupant(pod, holds)

    def _leaseholder(self, claim: ResourceClaim, lease: NetworkLease, holds: str) -> Occupant:
        ended = lease.pod_uid not in self._state.pods.by_uid
        return Occupant.leasing(self._state.name, claim.namespace, lease, holds, ended=ended)

    def _occupant(self, pod: PodInfo, holds: str) -> Occupant:
        return Occupant(cluster=self._state.name, node=pod.node, namespace=pod.namespace, pod=pod.name, holds=holds)


def _amount(resource: str, amount: int) -> str:
    if resource == "pods":
        return "a pod slot"
    return f"{amount / 1000:g} CPU" if resource == "cpu" else f"{readable(resource, amount)} of {resource}"
