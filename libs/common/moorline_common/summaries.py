"""Summarises many pods or nodes for display. It does no I/O."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping

from moorline_common import messages as m
from moorline_model import names
from moorline_model.k8s.meta import Key
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.slices import ResourceSlice
from moorline_model.network.devices import subnet_cidr
from moorline_model.node_support import support_in
from moorline_model.texts import cut

_MOST_REASONS = 20
_MOST_EXAMPLES = 3
_MOST_LABELS = 4
_LONGEST_REASON = 1000
_LONGEST_LABEL = 80

PodsByReason = dict[tuple[str, str], dict[Key, Mapping[str, str]]]
"""The waiting pods and their labels, by state and reason."""


def backlog(waiting: PodsByReason) -> m.Backlog:
    """Returns the number of waiting pods and their commonest reasons, cut short so that it fits one message."""
    commonest = heapq.nsmallest(_MOST_REASONS, waiting, key=lambda cause: (-len(waiting[cause]), cause))
    reasons = []
    for state, reason in commonest:
        pods = waiting[state, reason]
        examples = tuple(_example(key, pods[key]) for key in heapq.nsmallest(_MOST_EXAMPLES, pods))
        reasons.append(m.Waiting(state=state, reason=cut(reason, _LONGEST_REASON), count=len(pods), examples=examples))
    return m.Backlog(sum(map(len, waiting.values())), tuple(reasons))


def _example(pod: Key, labels: Mapping[str, str]) -> m.WaitingPod:
    first_labels = itertools.islice(labels.items(), _MOST_LABELS)
    shown = {cut(name, _LONGEST_LABEL): cut(value, _LONGEST_LABEL) for name, value in first_labels}
    return m.WaitingPod(pod, shown, more_labels=len(labels) - len(shown))


def node_entries(nodes: Iterable[Node], slices: Iterable[ResourceSlice]) -> list[m.NodeEntry]:
    """Returns the nodes on which a driver could run, sorted by name, each with its state and its number of NICs."""
    nics: Counter[str] = Counter()
    for resource_slice in slices:
        spec = resource_slice.spec
        if spec.driver == names.DRIVER:
            nics[spec.node_name] += sum(not subnet_cidr(device) for device in spec.devices)
            if (support := support_in(resource_slice)) and not spec.devices:  # definitions may still have a parent
                nics[spec.node_name] += len(support.host_nics) if support.multus or support.host_nic_plugins else 0

    def entry(node: Node) -> m.NodeEntry:
        if not node.status.node_info.kubelet_version:
            return m.NodeEntry(node.name, "no-kubelet", nics[node.name])
        ready = any(condition.type == "Ready" and condition.status == "True" for condition in node.status.conditions)
        return m.NodeEntry(node.name, "ready" if ready else "not-ready", nics[node.name])

    linux_nodes = (node for node in nodes if node.metadata.labels.get("kubernetes.io/os", "linux") == "linux")
    return [entry(node) for node in sorted(linux_nodes, key=lambda node: node.name)]
