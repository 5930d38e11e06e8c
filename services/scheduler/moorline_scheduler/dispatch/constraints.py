"""The rules that span clusters, which no agent can check: one claim, fixed address or MAC is in one cluster only."""

from collections.abc import Iterable

from moorline_model.codec import convert
from moorline_model.k8s.meta import Object
from moorline_model.network.segments import FixedUse
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Shortage, Unschedulable, blocked, tally
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.dispatch.cluster_backoff import ClusterBackoff
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduler.store.workloads import WorkloadStore
from moorline_scheduling.fleet.affinity import allows
from moorline_scheduling.fleet.choice import claim_conflict

_TAKEN = {"address": ReasonCode.ADDRESS_TAKEN, "mac": ReasonCode.MAC_TAKEN}


class FleetConstraints:
    def __init__(self, store: WorkloadStore, clusters: ClusterHealth, backoff: ClusterBackoff) -> None:
        self._store = store
        self._clusters = clusters
        self._backoff = backoff

    def ruled_out(self, workload: Workload) -> dict[str, Unschedulable]:
        """Returns the clusters that are not to be asked about the pod, and why."""
        if everywhere := self._ruled_out_everywhere(workload):
            return dict.fromkeys(self._clusters.known(), everywhere)
        refusing = self._backoff.refusing(workload)
        verdicts = {cluster: blocked(ReasonCode.CLUSTER_REFUSED, reason) for cluster, reason in refusing.items()}
        if homes := self._claim_homes(workload):
            for cluster in self._clusters.known():
                if conflict := claim_conflict(cluster, homes):
                    verdicts[cluster] = conflict
        return verdicts

    def signature(self, workload: Workload) -> object:
        """Returns what `ruled_out` depends on and pods of one spec can differ in."""
        return self._backoff.refusing(workload), self._copy_homes(workload)

    def fixed_conflict(self, cluster: str, fixed: Iterable[FixedUse]) -> Unschedulable | None:
        """Rules the cluster out if a submitted pod has, or may have, one of the addresses or MACs in another."""
        for use in fixed:
            if any(holder.cluster != cluster for holder in self._store.holders_of(use)):
                return blocked(_TAKEN[use.kind], use.label)
            if awaited := self._clusters.hub.awaits("pods"):
                return blocked(ReasonCode.HUB_RECOVERING, awaited[0])
        return None

    def has_rival(self, workload: Workload) -> bool:
        """Returns whether a claim, address or MAC of a pod that is about to be committed is in another cluster."""
        cluster = workload.cluster or ""
        conflict = claim_conflict(cluster, self._claim_homes(workload)) or self.fixed_conflict(cluster, workload.fixed)
        return conflict is not None

    def unheard_clusters(self, workload: Workload) -> list[str]:
        """Returns the clusters that a recovering hub waits for, and that may be running the pod or using its claims."""
        if not (awaited := self._clusters.hub.awaits("pods")):
            return []
        metadata = convert(workload.pod, Object).metadata
        return [cluster for cluster in awaited if workload.named_claims or allows(metadata, cluster, None)]

    def _ruled_out_everywhere(self, workload: Workload) -> Unschedulable | None:
        if homes := self._copy_homes(workload):
            reason = f"another pod of this name runs in {homes[0]}: delete both, and apply again"
            return blocked(ReasonCode.CLUSTER_REFUSED, reason)
        if unheard := self.unheard_clusters(workload):
            shortages = tally(Shortage(ReasonCode.HUB_RECOVERING, what=cluster) for cluster in unheard)
            return Unschedulable(shortages, more_nodes_help=False)
        return None

    def _claim_homes(self, workload: Workload) -> list[tuple[str, set[str]]]:
        """Returns a claim once for each cluster that may have it, so one that is in two rules out both."""
        homes = []
        for claim in workload.named_claims:
            clusters = {user.cluster or "" for user in self._store.users_of(claim)}
            homes += [(claim[1], {cluster}) for cluster in sorted(clusters)]
        return homes

    def _copy_homes(self, workload: Workload) -> list[str | None]:
        if workload.key not in self._store.copies:
            return []
        return [record.cluster for record in self._store.named(workload.key) if record.is_copy]
