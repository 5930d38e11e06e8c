"""A node must match the pod's `nodeSelector` and one term of its required node affinity."""

from collections.abc import Iterator

from moorline_model.k8s.nodes import Node
from moorline_scheduling.cache.node_table import Mask
from moorline_scheduling.framework.interface import CycleState, Rejection, rejection


def selected(cycle: CycleState) -> Mask:
    labels, required = cycle.pod.spec.node_selector, cycle.pod.spec.affinity.node_affinity.required

    def matches(node: Node) -> bool:
        return labels.items() <= node.metadata.labels.items() and (required is None or required.matches(node))

    return cycle.nodes_where("node-affinity", (labels, required), matches)


def check(cycle: CycleState) -> Iterator[Rejection]:
    yield rejection(~selected(cycle), "node-affinity")
