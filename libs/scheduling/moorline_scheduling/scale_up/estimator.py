"""Finds the node group to grow for a pod: the ordinary fit, on a node that does not exist yet.

A node that is to be added joins the state under a name that no real node can have, so later pods pack onto it, and
what all nodes share (subnets, network-wide devices) is counted once. `plan` leaves such nodes in its state. The agent
adds them inside a simulation.
"""

import copy
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorline_model.api.reports import ScaleUp
from moorline_model.k8s.foreign_pods import for_estimate
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.node_groups.templates import MAX_SIZE, NodeTemplate, UnusableGroup
from moorline_model.reasons.text import why_no_new_node
from moorline_model.reasons.verdicts import GroupVerdict, Verdict
from moorline_scheduling.cache.reservation import Reservation
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.engine import evaluate, reserve
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.network.address_choice import AddressChoice
from moorline_scheduling.resolved_pod import ResolvedPod, Resolver

LOOK_AHEAD = 128
"""How many of the equal pods behind one count towards filling its new node."""


class ExpansionOption(NamedTuple):
    """One way to give a pod a node. The lowest is the best, within a cluster and among clusters."""

    rank: tuple[float, ...]
    """Whether a node has to be added, the pod's liking for the cluster, the group's priority, and the waste."""
    group: str
    node: str | None = None
    """Set for a node that is to be added anyway."""


class Estimator:
    """One cluster's node groups, and the nodes that are to be added to them."""

    def __init__(
        self, state: ClusterState, groups: Sequence[NodeTemplate | UnusableGroup], daemons: Sequence[Pod]
    ) -> None:
        self.state = state
        self.upcoming: dict[str, str] = {}
        """From the name of a node that is to be added to its group."""
        self.addresses: list[AddressChoice] = []
        """What `expand` has given to pods."""
        self._daemons = list(map(for_estimate, daemons))
        self._groups = {group.group: group for group in sorted(groups, key=lambda group: group.group)}
        self._added: Counter[str] = Counter()

    @property
    def has_groups(self) -> bool:
        return bool(self._groups)

    def fork(self) -> "Estimator":
        """Returns a copy for use inside a simulation, which undoes only what happens to the state."""
        other = copy.copy(self)
        other.upcoming, other.addresses, other._added = dict(self.upcoming), [], Counter(self._added)
        return other

    def existing_nodes(self) -> list[str] | None:
        """Returns the real nodes, or None if all are real."""
        return [node.name for node in self.state.table if node.name not in self.upcoming] if self.upcoming else None

    def upcoming_option(self, resolved: ResolvedPod) -> ExpansionOption | None:
        """Returns the first node that is to be added anyway and has room for the pod."""
        found = self._fit(resolved, list(self.upcoming))
        if found is None:
            return None
        node = found.fits[0].node
        return ExpansionOption(rank=(0, found.tier), group=self.upcoming[node], node=node)

    def best_option(
        self, resolved: ResolvedPod, similar: Sequence[Resolver]
    ) -> ExpansionOption | tuple[GroupVerdict, ...]:
        """Returns the best way to give the pod a node, or why each group has none."""
        if option := self.upcoming_option(resolved):
            return option
        answers = list(self.new_node_options(resolved, similar))
        options = [answer for answer in answers if isinstance(answer, ExpansionOption)]
        return min(options) if options else tuple(answer for answer in answers if isinstance(answer, GroupVerdict))

    def new_node_options(
        self, resolved: ResolvedPod, similar: Sequence[Resolver] = ()
    ) -> Iterator[ExpansionOption | GroupVerdict]:
        """Tries a new node of each group. What the `similar` pods behind this one would use of it is no waste."""
        for name, group in self._groups.items():
            if isinstance(group, UnusableGroup):
                yield GroupVerdict(name, self.state.name, group.reason)
            elif group.replicas + self._added[name] >= group.maximum:
                yield GroupVerdict(name, self.state.name, f"it is at its maximum of {group.maximum}, set by {MAX_SIZE}")
            else:
                yield self._try_group(group, resolved, similar)

    def expand(self, option: ExpansionOption, resolved: ResolvedPod, now: float) -> Reservation | None:
        """Adds the option's node if it is new, and reserves the pod there. Returns None if the budget ran out."""
        node = option.node
        if node is None:
            template = self._groups[option.group]
            assert isinstance(template, NodeTemplate)
            self._added[option.group] += 1
            node = self.expect(template)
        if (found := self._fit(resolved, [node])) is None:
            return None
        self.addresses += (choice for _, choice in found.fits[0].solution.addresses)
        return reserve(self.state, resolved, found.fits[0], now)

    def expect(self, template: NodeTemplate) -> str:
        """Adds a node that its group's replicas already count, and returns its name."""
        node = self._add_node(template)
        self.upcoming[node] = template.group
        return node

    def missing_daemons(self, running: Container[tuple[Key, str]]) -> Iterator[tuple[Pod, str]]:
        """Yields a pod of each DaemonSet for each node that is there, unless `running` has that DaemonSet and node."""
        for node in [node.name for node in self.state.table]:
            yield from ((_daemon_on(one, node), node) for one in self._daemons if (one.key, node) not in running)

    def scale_ups(self) -> Iterator[ScaleUp]:
        for name, group in self._groups.items():
            if isinstance(group, NodeTemplate) and self._added[name]:
                yield ScaleUp(
                    group=name, cluster=self.state.name, before=group.replicas, after=group.replicas + self._added[name]
                )

    def _try_group(
        self, group: NodeTemplate, resolved: ResolvedPod, similar: Sequence[Resolver]
    ) -> ExpansionOption | GroupVerdict:
        with self.state.simulate():
            node = self._add_node(group)
            outcome = evaluate(self.state, resolved, among=[node], weights={})
            if not isinstance(outcome, Feasible):
                return GroupVerdict(group.group, self.state.name, why_no_new_node(outcome))
            reserve(self.state, resolved, outcome.fits[0], 0)
            for resolver in similar[:LOOK_AHEAD]:
                if not self._place(resolver(), node):
                    break
            return ExpansionOption(rank=(1, outcome.tier, -group.priority, self._waste(node)), group=group.group)

    def _add_node(self, group: NodeTemplate) -> str:
        """Puts a new node of the group into the state, with its DaemonSet pods."""
        node = f"new:{len(self.upcoming) + 1:04}:{group.group.replace('/', ':')}"
        for value in group.instance(node):
            self.state.put(value)
        for daemon in self._daemons:
            self._place(self.state.resolve(_daemon_on(daemon, node)), node)
        return node

    def _fit(self, resolved: ResolvedPod, nodes: Sequence[str]) -> Feasible | None:
        """Fits the pod on the first of the nodes by name, so that pods are packed."""
        outcome = evaluate(self.state, resolved, among=nodes, weights={}) if nodes else None
        return outcome if isinstance(outcome, Feasible) else None

    def _place(self, resolved: ResolvedPod | Verdict, node: str) -> Reservation | None:
        if isinstance(resolved, ResolvedPod) and (found := self._fit(resolved, [node])):
            return reserve(self.state, resolved, found.fits[0], 0)
        return None

    def _waste(self, node: str) -> float:
        """Returns the unused share of CPU plus that of memory, as Cluster Autoscaler reckons it."""
        view = self.state.view(node)
        assert view
        return sum(view.free[resource] / view.total[resource] for resource in ("cpu", "memory"))


def _daemon_on(daemon: Pod, node: str) -> Pod:
    name = f"{daemon.name}-{node}"
    return replace(daemon, metadata=replace(daemon.metadata, name=name, uid=f"{daemon.namespace}/{name}"))
