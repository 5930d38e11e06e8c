"""Evicts the pods whose VLANs have a `NoExecute` device taint that they do not tolerate.

Kubernetes does that for the devices in ResourceSlices. A VLAN's device is in none, since it is derived from its NIC.
"""

import math

from moorline_agent.cluster import Cluster, holds
from moorline_agent.controllers.eviction import Evictor
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_model import kinds
from moorline_model.k8s.claims import Result
from moorline_model.k8s.nodes import Taint
from moorline_model.k8s.pods import Pod
from moorline_model.k8s.taint_rules import DeviceTaintRule
from moorline_model.network.leases import lease_of
from moorline_scheduling.dra.taints import vlan_taints

_PERIOD_SECONDS = 2.0


class DeviceTaintEviction:
    def __init__(self, cluster: Cluster, evictor: Evictor, clock: Clock) -> None:
        self._cluster = cluster
        self._evictor = evictor
        self._clock = clock
        self._tainted_since: dict[tuple[str, Taint], float] = {}
        """By pod UID and taint."""

    async def run(self) -> None:
        await PeriodicController("the search for tainted VLANs", self._evict, self._clock, period=_PERIOD_SECONDS).run()

    async def _evict(self) -> None:
        now = self._clock.monotonic()
        tainted = self._tainted()
        self._tainted_since = {
            (pod.uid, taint): self._tainted_since.get((pod.uid, taint), now) for pod, taint, _ in tainted
        }
        due = {
            pod.uid: (pod, f"Device {result.device} has the taint {taint}.")
            for pod, taint, result in tainted
            if now - self._tainted_since[pod.uid, taint] >= _tolerated_seconds(taint, result)
        }
        for pod, message in due.values():
            await self._evictor.evict(pod, "DeletionByDeviceTaintManager", message)

    def _tainted(self) -> list[tuple[Pod, Taint, Result]]:
        cluster = self._cluster
        if all(rule.spec.taint.effect != "NoExecute" for rule in cluster.state.objects(DeviceTaintRule).values()):
            return []
        found = []
        for claim in cluster.informer.of(kinds.CLAIM).values():
            if (lease := lease_of(claim)) is None:
                continue
            pod = cluster.pod((claim.namespace, lease.pod))
            node = cluster.state.table.get(lease.node)
            if pod and node and holds(pod, lease) and pod.spec.node_name and not pod.metadata.deletion_timestamp:
                taints = vlan_taints(cluster.state, claim, node)
                found += [(pod, taint, result) for taint, result in taints if taint.effect == "NoExecute"]
        return found


def _tolerated_seconds(taint: Taint, result: Result) -> float:
    """Returns for how long the result tolerates the taint. As in Kubernetes, the shortest limit counts."""
    limits = [toleration.toleration_seconds for toleration in result.tolerations if toleration.tolerates(taint)]
    return min((limit for limit in limits if limit is not None), default=math.inf if limits else 0)
