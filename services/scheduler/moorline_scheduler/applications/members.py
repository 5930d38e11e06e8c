"""A workload's record while its targets are being decided."""

from dataclasses import dataclass

from msgspec.structs import replace

from moorline_model.applications.objects import Reference
from moorline_model.applications.records import Applied, Share
from moorline_model.applications.workloads import WorkloadSpec
from moorline_model.reasons.verdicts import Verdict
from moorline_scheduler.applications import steps
from moorline_scheduling.fleet.affinity import allows_workload


@dataclass
class Member:
    record: Applied
    spec: WorkloadSpec
    previous: WorkloadSpec | None

    @property
    def reference(self) -> Reference:
        return self.spec.reference

    @property
    def held_by(self) -> str:
        return steps.held_by(self.spec, self.record)

    @property
    def is_movable(self) -> bool:
        """Whether it may start elsewhere without an operator's word."""
        return not (self.held_by or self.spec.has_volumes)

    @property
    def started_in(self) -> list[str]:
        """The clusters that are to keep it, and have been sent it. The oldest is first."""
        shares = self.record.shares
        started = (cluster for cluster, share in shares.items() if share.is_wanted and share.phase == "active")
        return sorted(started, key=lambda cluster: (shares[cluster].since, cluster))

    @property
    def may_be_in(self) -> set[str]:
        """The clusters that have it, are to get it, or have yet to confirm its removal."""
        return {cluster for cluster, share in self.record.shares.items() if not share.is_abandoned}

    def allows(self, cluster: str, labels: dict[str, str] | None) -> bool:
        confined_to = self.record.confined_to
        return (not confined_to or cluster in confined_to) and allows_workload(self.spec, cluster, labels)

    def spec_for(self, cluster: str, labels: dict[str, str] | None) -> WorkloadSpec:
        """Returns the version that further replicas in the cluster get.

        Until a rollout has succeeded, that is the one before it, so a failover does not spread a broken template.
        """
        share = self.record.shares.get(cluster)
        if self.previous is None or not self.record.targets or (share and share.revision == self.spec.revision):
            return self.spec
        return self.previous if allows_workload(self.previous, cluster, labels) else self.spec

    def set_target(self, cluster: str, target: int, spec: WorkloadSpec | None = None, *, waits: bool = False) -> None:
        """Sets the replicas that a cluster is to end with. `spec` is the version for a cluster that has none yet."""
        share = self.record.shares.get(cluster)
        if share is None:
            is_previous = spec is self.previous and self.record.previous
            generation = (
                self.record.previous.generation if is_previous and self.record.previous else self.record.generation
            )
            share = Share(generation, revision=(spec or self.spec).revision, phase="waiting" if waits else "active")
        self._set(cluster, replace(share, is_wanted=True, target=target, replicas=max(target, share.replicas)))

    def hand_off(self, cluster: str, count: int, *, keeps_running: bool) -> None:
        """Lowers a cluster's target. The cluster is left if that reaches zero."""
        share = self.record.shares[cluster]
        target = share.target - count
        replicas = share.replicas if keeps_running else share.replicas - count
        is_dropped = share.phase == "waiting" and not target
        self._set(
            cluster, None if is_dropped else replace(share, is_wanted=target > 0, target=target, replicas=replicas)
        )

    def cap_replicas(self) -> None:
        """After a scale-down, no cluster keeps a surplus that is larger than the whole workload."""
        for cluster, share in self.record.shares.items():
            if share.replicas > self.spec.count:
                self._set(cluster, replace(share, replicas=self.spec.count))

    def explain(self, verdict: Verdict | None) -> None:
        self.record = replace(self.record, verdict=verdict)

    def _set(self, cluster: str, share: Share | None) -> None:
        others = {name: other for name, other in self.record.shares.items() if name != cluster}
        self.record = replace(self.record, shares=others | {cluster: share} if share else others)
