"""A node must match the pod's `nodeSelector` and one term of its required node affinity."""

from collections.abc import Iterator

from moorline_model.nodes import Node
from moorline_placement.filters.base import Question, Rejection, rejection
from moorline_placement.table import Mask


def selected(question: Question) -> Mask:
    labels, required = question.pod.spec.node_selector, question.pod.spec.affinity.node_affinity.required

    def matches(node: Node) -> bool:
        return labels.items() <= node.metadata.labels.items() and (required is None or required.matches(node))

    return question.nodes_where("node-affinity", (labels, required), matches)


def check(question: Question) -> Iterator[Rejection]:
    yield rejection(~selected(question), "node-affinity")
