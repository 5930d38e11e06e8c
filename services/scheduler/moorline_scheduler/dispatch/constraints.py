"""The rules on a bare pod that span clusters, which no agent can check.

One claim, fixed address or MAC is in one cluster only, and so are the pods that a required rule ties together.
"""

from collections.abc import Iterable

from moorline_common.sites.continuity import HubState
from moorline_model.codec import convert
from moorline_model.k8s.meta import Object
from moorline_model.network.segments import FixedUse
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Shortage, Unschedulable, blocked, tally
from moorline_scheduler.applications.fleet_view import taken
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.dispatch.cluster_backoff import ClusterBackoff
from moorline_scheduler.store.catalog import bare_pod
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduler.store.workloads import WorkloadStore
from moorline_scheduling.fleet.affinity import allows
from moorline_scheduling.fleet.choice import claim_conflict
from moorline_scheduling.fleet.groups import closed_to_pod
from moorline_scheduling.fleet.ties import PodClass


def awaited_homes(record: Workload | None, hub: HubState) -> list[str]:
    """Returns the clusters that a recovering hub waits for, and that may be running a pod of this record's name.

    A record from before the recovery rules none out. Since the snapshot, its pod may have been edited, placed
    elsewhere, or deleted and submitted again.
    """
    awaited = list(hub.awaits("pods"))
    if not awaited or record is None or record.submitted < hub.began:
        return awaited
    if record.is_dispatched:
        return []
    metadata = convert(record.pod, Object).metadata
    return [cluster for cluster in awaited if allows(metadata, cluster, None)]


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
        verdicts |= {cluster: blocked(ReasonCode.CLUSTER_CORDONED, cluster) for cluster in self._cordoned(workload)}
        verdicts |= self._closed_by_ties(workload)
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
            of_workloads = (home for _, home in self._store.catalog.holders_of(use))
            if {*of_workloads, *self._store.clusters_holding(use)} - {cluster}:
                return taken(use)
            if awaited := self._clusters.hub.awaits("pods"):
                return blocked(ReasonCode.HUB_RECOVERING, awaited[0])
        return None

    def has_rival(self, workload: Workload) -> bool:
        """Returns whether a pod that is about to be committed has a claim, address, MAC or tie in another cluster."""
        cluster = workload.cluster or ""
        conflict = claim_conflict(cluster, self._claim_homes(workload)) or self.fixed_conflict(cluster, workload.fixed)
        if conflict or not self.is_tied(workload):
            return conflict is not None
        if self._store.workloads.get(workload.key) != workload:  # the mirror has moved on, and does not count it there
            return True
        pod_class = bare_pod(workload).pod_class
        if self._is_closed_without([pod_class], workload, cluster):
            return True
        # Another target in this cluster may be just as mistaken, so it does not make the cluster a home.
        has_other_home = bool(self._homes(pod_class) - {cluster})
        return has_other_home and self._is_closed_without(self._store.catalog.unanswered_in(cluster), workload, cluster)

    def is_tied(self, workload: Workload) -> bool:
        """Returns whether other pods' clusters may bear on this one's."""
        return not self._store.catalog.ties.is_free(bare_pod(workload).pod_class)

    def tie_of(self, workload: Workload) -> str | None:
        """Returns a key that is equal for pods whose clusters have to be chosen one after another."""
        ties, pod_class = self._store.catalog.ties, bare_pod(workload).pod_class
        if ties.is_free(pod_class):
            return None
        is_first = not self._homes(pod_class) and (
            pod_class.has_rules or ties.is_together(pod_class.namespace, pod_class.application)
        )
        return f"ties of {pod_class.namespace}" if is_first or ties.spread_of(pod_class) else None

    def _cordoned(self, workload: Workload) -> set[str]:
        """Returns the cordoned clusters, less those that the pod rules out anyway."""
        return (
            set(self._clusters.hub.cordoned).intersection(self._allowed(workload))
            if self._clusters.hub.cordoned
            else set()
        )

    def _allowed(self, workload: Workload) -> list[str]:
        metadata = convert(workload.pod, Object).metadata
        return [name for name in self._clusters.known() if allows(metadata, name, self._clusters.labels(name))]

    def _homes(self, pod_class: PodClass) -> set[str]:
        ties = self._store.catalog.ties
        return ties.homes_for(pod_class)[0] or ties.home_of_application(pod_class)

    def _is_closed_without(self, absent: list[PodClass], workload: Workload, cluster: str) -> bool:
        """Returns whether the pod's ties would rule the cluster out if these pods were not there."""
        ties = self._store.catalog.ties
        for pod_class in absent:
            ties.count_pod(pod_class, cluster, -1)
        closed = self._closed_by_ties(workload)
        for pod_class in absent:
            ties.count_pod(pod_class, cluster, +1)
        return cluster in closed

    def _closed_by_ties(self, workload: Workload) -> dict[str, Unschedulable]:
        if not self.is_tied(workload):
            return {}
        allowed = self._allowed(workload)
        domains = set(allowed).difference(self._clusters.hub.cordoned)
        return closed_to_pod(self._store.catalog.ties, bare_pod(workload).pod_class, allowed, domains)

    def _ruled_out_everywhere(self, workload: Workload) -> Unschedulable | None:
        if homes := self._copy_homes(workload):
            reason = f"another pod of this name runs in {homes[0]}: delete both, and apply again"
            return blocked(ReasonCode.CLUSTER_REFUSED, reason)
        hub = self._clusters.hub
        if unheard := (hub.awaits("pods") if workload.named_claims else awaited_homes(workload, hub)):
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
