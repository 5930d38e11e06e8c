"""What placement knows of the clusters: which a workload may go to, which it has to leave, and what room they have."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from moorline_model.applications import objects
from moorline_model.applications.objects import Reference
from moorline_model.applications.records import Traits
from moorline_model.applications.room import Room
from moorline_model.applications.workloads import WorkloadSpec
from moorline_model.network.segments import FixedUse
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Unschedulable, Verdict, blocked, combine
from moorline_scheduler.applications import needs
from moorline_scheduler.applications.members import Member
from moorline_scheduler.applications.reachability import Reachability
from moorline_scheduler.applications.states import SiteStates
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.store.catalog import Catalog
from moorline_scheduling.fleet.division import domains_among
from moorline_scheduling.fleet.groups import Group, group_of
from moorline_scheduling.fleet.spread import ClusterSpread

_TAKEN = {"address": ReasonCode.ADDRESS_TAKEN, "mac": ReasonCode.MAC_TAKEN}


class FleetView:
    def __init__(
        self,
        catalog: Catalog,
        states: SiteStates,
        clusters: ClusterHealth,
        reachability: Reachability,
        bare_holders: Callable[[FixedUse], Iterable[str]],
    ) -> None:
        """`bare_holders` gives the clusters of the bare pods that may hold a fixed address or MAC."""
        self.catalog = catalog
        self.states = states
        self.clusters = clusters
        self.reachability = reachability
        self.bare_holders = bare_holders

    def on(self, catalog: Catalog) -> "FleetView":
        """Returns the same fleet with other records."""
        return FleetView(catalog, self.states, self.clusters, self.reachability, self.bare_holders)

    def member(self, reference: Reference) -> Member:
        return Member(
            self.catalog.records[reference], self.catalog.spec(reference), self.catalog.previous_spec(reference)
        )

    def group_of(self, reference: Reference) -> Group:
        """One that is placed as `each`, is being deleted or has ended is a group of its own."""
        if reference not in self.catalog.ties.workloads:
            return Group([reference], is_together=False, is_whole=False, pod_homes=set())
        return group_of(self.catalog.ties, reference, lambda other: self.allowed(self.member(other)))

    def allowed(self, member: Member) -> frozenset[str]:
        return frozenset(name for name in self.clusters.known() if member.allows(name, self.clusters.labels(name)))

    def spec_for(self, member: Member, cluster: str) -> WorkloadSpec:
        return member.spec_for(cluster, self.clusters.labels(cluster))

    def is_unheard(self, member: Member) -> bool:
        """Returns whether a recovering hub waits for a cluster that may be running the workload.

        One from before the recovery that no cluster keeps may have moved anywhere, whatever its record allows.
        """
        hub, record = self.clusters.hub, member.record
        may_have_moved = record.created < 1000 * hub.began and not record.targets
        return any(
            may_have_moved or cluster in record.shares or member.allows(cluster, None) for cluster in hub.awaits("pods")
        )

    def closed(self, members: Sequence[Member]) -> dict[str, Verdict | None]:
        """Returns every cluster, each with why it cannot be given more of these workloads if it cannot."""
        hub, live = self.clusters.hub, set(self.clusters.live())

        def objection(cluster: str) -> Verdict | None:
            if not all(member.allows(cluster, self.clusters.labels(cluster)) for member in members):
                return blocked(ReasonCode.CLUSTER_EXCLUDED, cluster)
            if cluster not in live:
                return blocked(ReasonCode.CLUSTER_SILENT, cluster)
            if cluster in hub.cordoned:
                return blocked(ReasonCode.CLUSTER_CORDONED, cluster)
            shares = (member.record.shares.get(cluster) for member in members)
            if any(share and share.phase == "removing" for share in shares):
                return blocked(ReasonCode.CLUSTER_REFUSED, f"an earlier copy is still being removed from {cluster}")
            return None

        return {cluster: objection(cluster) for cluster in self.clusters.known()}

    def must_leave(self, member: Member, cluster: str, *, is_movable: bool) -> bool:
        """A drain, and a change of the clusters that a workload names, are an operator's word."""
        if member.spec.kind == objects.JOB:
            state = self.states.last(cluster, member.reference)
            if member.record.shares[cluster].ended or (state and state.progress and state.progress.succeeded):
                return False
        is_free = is_movable or member.record.shares[cluster].phase == "waiting"
        if member.held_by and not is_free and not self.clusters.is_live(cluster):
            return False  # it could not be stopped yet, and until then the operator can take the word back
        if cluster in self.clusters.hub.draining or not member.allows(cluster, None):
            return True
        return is_free and (
            cluster in self.reachability.lost or not member.allows(cluster, self.clusters.labels(cluster))
        )

    def spread(self, member: Member, rooms: Mapping[str, Room]) -> ClusterSpread | None:
        spread = self.catalog.ties.spread_of(self.catalog.ties.class_of(member.reference))
        if spread is None:
            return None
        usable = self.allowed(member).difference(self.clusters.hub.cordoned, self.reachability.lost)
        return spread._replace(domains=domains_among(usable, rooms))

    def clash(self, member: Member, fixed: Iterable[FixedUse], cluster: str) -> Unschedulable | None:
        """Rules the cluster out if something else that was submitted may hold an address or MAC in another."""
        for use in fixed:
            others = (home for holder, home in self.catalog.holders_of(use) if holder != member.reference)
            if {*others, *self.bare_holders(use)} - {cluster}:
                return taken(use)
            if awaited := self.clusters.hub.awaits("pods"):
                return blocked(ReasonCode.HUB_RECOVERING, awaited[0])
        return None

    def without_clashes(self, members: Sequence[Member], rooms: Mapping[str, Room]) -> dict[str, Room]:
        def clashes(cluster: str, room: Room) -> Iterator[Unschedulable]:
            pairs = zip(members, room.traits, strict=False)
            return filter(None, (self.clash(member, traits.fixed, cluster) for member, traits in pairs))

        found = {cluster: next(clashes(cluster, room), None) for cluster, room in rooms.items()}
        return {cluster: Room(verdict=found[cluster]) if found[cluster] else room for cluster, room in rooms.items()}

    def note_traits(self, member: Member, found: Traits) -> None:
        """Stores what a cluster has found out about the workload's latest version.

        What earlier pods hold counts until a rollout has replaced them.
        """
        old, is_rolling = member.record.traits, member.record.previous is not None
        if old and member.record.shares and (is_rolling or not old.during_rollout):
            fixed = tuple(dict.fromkeys((*found.fixed, *old.fixed)))
            found = Traits(fixed, found.has_own_range or old.has_own_range)
        traits = replace(found, inputs=needs.network_inputs(self.catalog, member.reference), during_rollout=is_rolling)
        member.record = replace(member.record, traits=traits)


def taken(use: FixedUse) -> Unschedulable:
    return blocked(_TAKEN[use.kind], use.label)


def verdict_of(
    closed: Mapping[str, Verdict | None], rooms: Mapping[str, Room], otherwise: Verdict | None = None
) -> Verdict:
    """Returns why replicas fit nowhere. `otherwise` is for a cluster that had room, and still could not have them."""
    verdicts = (
        closed[cluster] or (rooms[cluster].verdict or otherwise if cluster in rooms else None) for cluster in closed
    )
    return combine(filter(None, verdicts))
