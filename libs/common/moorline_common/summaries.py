"""Boils many pods or nodes down to what people are shown. Pure."""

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
from moorline_model.texts import cut

_MOST_REASONS, _MOST_EXAMPLES, _MOST_LABELS = 20, 3, 4
_LONGEST_REASON, _LONGEST_LABEL = 1000, 80

PodsByReason = dict[tuple[str, str], dict[Key, Mapping[str, str]]]
"""By state and reason: the pods that wait so, with their labels."""


def backlog(crowds: PodsByReason) -> m.Backlog:
    def example(key: Key, labels: Mapping[str, str]) -> m.WaitingPod:
        first = itertools.islice(labels.items(), _MOST_LABELS)
        shown = {cut(name, _LONGEST_LABEL): cut(value, _LONGEST_LABEL) for name, value in first}
        return m.WaitingPod(key, shown, len(labels) - len(shown))

    reasons = []
    for (state, reason), pods in heapq.nsmallest(_MOST_REASONS, crowds.items(), key=lambda e: (-len(e[1]), e[0])):
        examples = tuple(example(key, pods[key]) for key in heapq.nsmallest(_MOST_EXAMPLES, pods))
        reasons.append(m.Waiting(state, cut(reason, _LONGEST_REASON), len(pods), examples))
    return m.Backlog(sum(map(len, crowds.values())), tuple(reasons))


def node_entries(nodes: Iterable[Node], slices: Iterable[ResourceSlice]) -> list[m.NodeEntry]:
    """The nodes on which a driver could run, by name."""
    nics: Counter[str] = Counter()
    for spec in (each.spec for each in slices if each.spec.driver == names.DRIVER):
        nics[spec.node_name] += sum(not subnet_cidr(device) for device in spec.devices)

    def entry(node: Node) -> m.NodeEntry:
        if not node.status.node_info.kubelet_version:
            return m.NodeEntry(node.name, "no-kubelet", nics[node.name])
        ready = any((each.type, each.status) == ("Ready", "True") for each in node.status.conditions)
        return m.NodeEntry(node.name, "ready" if ready else "not-ready", nics[node.name])

    linux = (node for node in nodes if node.metadata.labels.get("kubernetes.io/os", "linux") == "linux")
    return sorted(map(entry, linux), key=lambda each: each.name)
