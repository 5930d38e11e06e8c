"""Which node group to grow for a pod: the ordinary fit, on a node that does not exist yet.

A node that is to be added joins the state under a name that no real node can have, so later pods pack onto it, and
what all nodes share (subnets, network-wide devices) is counted once.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from moorline_model.api.reports import GroupVerdict, ScaleUp
from moorline_model.k8s.pods import Pod
from moorline_model.node_groups.templates import CAPACITY, MAX_SIZE, NodeTemplate, UnusableGroup
from moorline_model.reasons.verdicts import Invalid, Unschedulable
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.framework.runtime import Feasible, evaluate, reserve
from moorline_scheduling.resolved_pod import ResolvedPod

PodResolver: TypeAlias = Callable[[], ResolvedPod | Unschedulable | Invalid]
"""Finds a pod's claims as they are when its turn comes."""

LOOK_AHEAD = 128
_NO_DEVICES = f"describe its nodes' devices in a DeviceTemplate, or with {CAPACITY}dra-driver and gpu-count"
_REMEDIES = {
    "no-parent": "list its nodes' interfaces in a DeviceTemplate of the same name",
    "insufficient-devices": _NO_DEVICES,
    "node-affinity": f"if its nodes have other labels, name them in {CAPACITY}labels",
    "subnet-unreachable": f"if its nodes have other labels, name them in {CAPACITY}labels",
    "insufficient-resource": f"if its nodes have it, name it in {CAPACITY}gpu-type and gpu-count",
}


class ExpansionOption(NamedTuple):
    """Lower is better."""

    tier: int
    urgency: int
    waste: float
    cluster: str
    group: str


class Estimator:
    """One cluster's groups, and the nodes that are to be added to them."""

    def __init__(
        self, state: ClusterState, groups: Sequence[NodeTemplate | UnusableGroup], daemons: Sequence[Pod]
    ) -> None:
        self.state, self._daemons = state, daemons
        self._groups = {group.group: group for group in sorted(groups, key=lambda group: group.group)}
        self._added: Counter[str] = Counter()
        self.coming: dict[str, str] = {}
        """From the name of a node that is to be added to its group."""
        self.undo = contextlib.ExitStack()
        """Closing it takes those nodes out of the state again."""

    @property
    def has_groups(self) -> bool:
        return bool(self._groups)

    def existing(self) -> list[str] | None:
        """The real nodes, or None if all are."""
        return [node.name for node in self.state.table if node.name not in self.coming] if self.coming else None

    def fit(self, resolved: ResolvedPod, nodes: Sequence[str]) -> Feasible | None:
        """On the first of the nodes by name, so that pods are packed."""
        outcome = evaluate(self.state, resolved, among=nodes, weights={}) if nodes else None
        return outcome if isinstance(outcome, Feasible) else None

    def options(
        self, resolved: ResolvedPod, alike: Sequence[PodResolver] = ()
    ) -> Iterator[ExpansionOption | GroupVerdict]:
        """`alike` are the pods like this one that wait behind it. What they would use of a node is not waste."""
        for group in self._groups.values():
            if isinstance(group, UnusableGroup):
                why = group.reason
            elif group.replicas + self._added[group.group] >= group.maximum:
                why = f"it is at its maximum of {group.maximum}, set by {MAX_SIZE}"
            else:
                with self._trial(group) as (name, undo):
                    outcome = evaluate(self.state, resolved, among=[name], weights={})
                    waste = (
                        self._waste(name, [lambda: resolved, *alike[:LOOK_AHEAD]], undo)
                        if isinstance(outcome, Feasible)
                        else 0
                    )
                if isinstance(outcome, Feasible):
                    yield ExpansionOption(outcome.tier, -group.priority, waste, self.state.name, group.group)
                    continue
                why = _why_not(outcome)
            yield GroupVerdict(group.group, self.state.name, why)

    def add(self, group: str) -> str:
        """Returns the new node's name."""
        template = self._groups[group]
        assert isinstance(template, NodeTemplate)
        self._added[group] += 1
        return self.expect(template)

    def expect(self, template: NodeTemplate) -> str:
        """A node that its group's replicas already count, and that has yet to arrive."""
        with self._trial(template) as (name, undo):
            self.undo.enter_context(undo.pop_all())
        self.coming[name] = template.group
        return name

    def scale_ups(self) -> Iterator[ScaleUp]:
        for name, group in self._groups.items():
            if isinstance(group, NodeTemplate) and self._added[name]:
                yield ScaleUp(name, self.state.name, group.replicas, group.replicas + self._added[name])

    @contextlib.contextmanager
    def _trial(self, group: NodeTemplate) -> Iterator[tuple[str, contextlib.ExitStack]]:
        """A new node with its DaemonSet pods, which goes again unless the stack is emptied."""
        state, name = self.state, f"new:{len(self.coming) + 1:04}:{group.group.replace('/', ':')}"
        with contextlib.ExitStack() as undo:
            for each in group.instance(name):
                state.put(each)
                undo.callback(state.remove, each)
            for daemon in self._daemons:
                identity = f"{daemon.name}-{name}"
                pod = replace(
                    daemon, metadata=replace(daemon.metadata, name=identity, uid=f"{daemon.namespace}/{identity}")
                )
                self._seat(state.resolve(pod), name, undo)
            yield name, undo

    def _seat(self, resolved: ResolvedPod | Unschedulable | Invalid, node: str, undo: contextlib.ExitStack) -> bool:
        if isinstance(resolved, ResolvedPod) and (found := self.fit(resolved, [node])):
            undo.enter_context(reserve(self.state, resolved, found.fits[0], 0))
            return True
        return False

    def _waste(self, name: str, askers: list[PodResolver], undo: contextlib.ExitStack) -> float:
        """The unused share of CPU plus that of memory, as Cluster Autoscaler reckons it."""
        undo.enter_context(self.state.address_cache.bookmarked())
        all(self._seat(asker(), name, undo) for asker in askers)
        view = self.state.view(name)
        assert view
        return sum(view.free[each] / view.total[each] for each in ("cpu", "memory"))


def _why_not(outcome: Unschedulable | Invalid) -> str:
    if isinstance(outcome, Invalid):
        return f"on a new node, {outcome.reason}; {_NO_DEVICES}"
    remedies = dict.fromkeys(_REMEDIES[each.code] for each in outcome.shortages if each.code in _REMEDIES)
    bare = replace(outcome, shortages=tuple(replace(each, nodes=0) for each in outcome.shortages))
    return "; ".join([f"on a new node, {bare.summary}", *remedies])
