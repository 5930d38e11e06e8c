"""What a plugin declares, what its hooks are given, and what they return.

For one pod the engine calls, in this order: `pre_filter`, `node_filter`, `filter`, the `scores`, and the device
allocator on the best nodes. If no node fits, it calls `post_filter`. The agent calls `pre_bind` before the bind.
Hooks do no I/O and leave the state as it was. Any hook before `post_filter` may raise PodRejected.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from moorline_model.codec import encode
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import ExtendedClaimStatus, Pod
from moorline_model.network.segments import FixedUse
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Shortage, Unschedulable
from moorline_scheduling.cache.node_table import Floats, Integers, Mask
from moorline_scheduling.cache.pods import PodInfo
from moorline_scheduling.cache.reservation import Reservation
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.dra.allocator import Solution
from moorline_scheduling.dra.demand import ClaimDemand, demand_of
from moorline_scheduling.dra.subrequest import SubRequest
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.network.address_choice import AddressChoice, pick_apart
from moorline_scheduling.resolved_pod import ResolvedPod

Addresses: TypeAlias = tuple[tuple[SubRequest, AddressChoice], ...]


class CycleState:
    """One attempt to fit one pod. A hook answers for all nodes at once, with an array indexed like `state.table`."""

    __slots__ = ("_addresses", "_demand", "has_deferred", "is_thorough", "pod", "pod_info", "resolved", "state")

    def __init__(
        self, state: ClusterState, resolved: ResolvedPod, pod_info: PodInfo, demand: ClaimDemand | None = None
    ) -> None:
        self.state = state
        self.resolved = resolved
        self.pod = resolved.pod
        self.pod_info = pod_info
        self.has_deferred = False
        """Set by a filter that leaves a costly check to the search, and so cannot say why a node fails it."""
        self.is_thorough = False
        """Set when the filters run again because no node fits. Then none of them defers."""
        self._demand = demand
        self._addresses: list[Addresses | None] = []

    @property
    def demand(self) -> ClaimDemand:
        """The devices and addresses that the pod's unallocated claims ask for."""
        if self._demand is None:
            self._demand = demand_of(self.state, self.resolved)
        return self._demand

    @property
    def addresses(self) -> Addresses | None:
        """The addresses that the pod gets on whichever node. None if they are short, or depend on the node."""
        if not self._addresses:
            demand = self.demand
            choices = pick_apart(demand.needs) if demand.simple else None
            self._addresses.append(None if choices is None else tuple(zip(demand.owners, choices, strict=True)))
        return self._addresses[0]

    def nodes_where(self, rule: str, inputs: object, test: Callable[[Node], bool]) -> Mask:
        """Returns `test` for every node. The answers are kept, so they may depend only on the node and `inputs`."""
        key: Hashable = rule, encode(inputs)
        return self.state.table.column(key, test, np.bool_)

    def per_node(self, pods: Iterable[PodInfo]) -> Integers:
        """Returns how many of the pods are on each node."""
        table = self.state.table
        self.state.budget.check()
        rows = np.fromiter((table.rows[pod.node] for pod in pods), np.int64)
        return np.bincount(rows, minlength=len(table)) * table.live

    def per_domain(self, label: str, counts: Integers) -> Integers:
        """Returns for each node the sum of `counts` over the nodes with its value of the label, or 0 if it has none."""
        domains = self.state.table.topology(label)
        return sums_by_domain(domains, counts, self.state.table.live).take(domains)


def sums_by_domain(domains: Integers, counts: Integers, counted: Mask) -> Integers:
    """Returns for each domain's number the sum of `counts` over its counted nodes. Domain 0, for no label, has none."""
    rows = (counts != 0).nonzero()[0]
    sums = np.zeros(domains.max(initial=0) + 1, np.int64)
    np.add.at(sums, domains[rows], counts[rows] * counted[rows])
    sums[0] = 0
    return sums


class Rejection(NamedTuple):
    """The nodes that a filter rules out."""

    nodes: Mask
    """True for each node that is rejected."""
    explain: Callable[[Mask], Iterable[Shortage]]
    """Called only if no node fits, with those of the nodes that no earlier filter has rejected."""
    resolvable: bool = True
    """False if one more node could not help."""
    always_named: bool = False
    """Its nodes also count under the reasons of later filters, where otherwise a node counts under its first only."""


def rejection(nodes: Mask, code: ReasonCode, what: str = "") -> Rejection:
    """Returns the usual Rejection, which has one reason for all its nodes."""
    return Rejection(nodes, lambda blamed: [Shortage(code, int(blamed.sum()), what=what)])


class Fit(NamedTuple):
    node: str
    score: float
    solution: Solution
    variant: ResolvedPod | None = None
    """The pod with the claim that stands for its extended resources on this node, if it has any that a class backs."""


class Feasible(NamedTuple):
    """Where a pod fits, best first. Equal scores go by node name."""

    fits: tuple[Fit, ...]
    tier: int
    """How much the pod likes this cluster; lower is better."""
    fixed: tuple[FixedUse, ...] = ()


class Filter(NamedTuple):
    """A rule that is checked on every attempt, since it depends on more than the node itself."""

    run: Callable[[CycleState], Iterable[Rejection]]
    applies: Callable[[CycleState], object] = lambda _: True
    """An optional shortcut: if it is false, the rule has nothing to say about the pod."""
    passes: Callable[[CycleState, int], bool] = lambda _cycle, _row: False
    """An optional shortcut: if it is true, the node in that row passes. Otherwise `run` decides."""


class Score(NamedTuple):
    """Ranks the nodes that fit, from 0 to 1 on a fixed scale, so that clusters can be compared."""

    name: str
    """As in `--score NAME=WEIGHT`."""
    run: Callable[[CycleState], Floats | float]
    weight: float
    """The default."""
    is_asked_for: Callable[[Pod], object] = lambda _: False
    """Whether the pod itself states this preference. Such a pod always gets the fleet's best node."""


class AllocateClaim(NamedTuple):
    """Asks the binder to write this claim's allocation and consumer."""

    claim: ResourceClaim


class AnnotatePod(NamedTuple):
    """Asks the binder to add these annotations in the bind itself."""

    annotations: dict[str, str]


class NameExtendedClaim(NamedTuple):
    """Asks the binder to set the pod's `status.extendedResourceClaimStatus`, or to clear it."""

    status: ExtendedClaimStatus | None


PreBindWrite: TypeAlias = AllocateClaim | AnnotatePod | NameExtendedClaim
Retry: TypeAlias = Callable[[], Feasible | Unschedulable]
"""Runs the filters and the allocator again, on the state as it is then."""


@dataclass(frozen=True)
class Plugin:
    """One scheduling rule. It sets only the hooks that it has."""

    name: str
    wakes_on: Mapping[ReasonCode, Set[ClusterEvent]] = field(default_factory=dict)
    """For each reason that the plugin gives, the events after which such a pod is tried again."""
    pre_filter: Callable[[CycleState], None] | None = None
    """Raises PodRejected for a pod that no node can take. Its result is kept like that of `node_filter`."""
    node_filter: Callable[[CycleState], Iterable[Rejection]] | None = None
    """Rules out the nodes that could not take the pod even if they were empty.

    Its result is shared by equal pods, and kept until a node or a DeviceClass changes. Of a node, it may read only
    what `_scheduling_fields` in `cache/node_table.py` lists, since no other change counts.
    """
    reads_objects: Callable[[ResolvedPod], object] | None = None
    """Whether `node_filter` reads other objects for this pod, such as its volumes. Its result is then not kept."""
    filter: Filter | None = None
    """Rules out nodes by what is on them, or by anything else that changes."""
    scores: tuple[Score, ...] = ()
    post_filter: Callable[[CycleState, Unschedulable, Retry], Unschedulable | None] | None = None
    """Runs if no node fits, and may return a better verdict. It can try things with `state.simulate()` and Retry."""
    pre_bind: Callable[[Reservation], Iterable[PreBindWrite]] | None = None
    """Returns what must be written before the pod is bound. The binder writes it, and undoes it if the bind fails."""
