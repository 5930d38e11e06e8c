"""Nodes, and the selectors, taints and tolerations that say who may use one."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import field

from moorline_model import names
from moorline_model.k8s.meta import Api, Object, Open
from moorline_model.k8s.quantity import Quantity

ANY_FEATURE = "*"
"""Stands for the `declaredFeatures` of a node that has yet to be made."""
_INTEGER = re.compile(r"[+-]?\d{1,19}", re.ASCII)


class NodeRequirement(Api, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        if value is None or len(self.values) != 1 or not all(map(_INTEGER.fullmatch, (value, *self.values))):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])


class NodeSelectorTerm(Api, frozen=True):
    match_expressions: tuple[NodeRequirement, ...] = ()
    match_fields: tuple[NodeRequirement, ...] = ()

    def matches(self, node: "Node") -> bool:
        """Returns whether the node meets every requirement. An empty term matches no node."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(requirement.matches(node.metadata.labels) for requirement in self.match_expressions)
            and all(requirement.matches({"metadata.name": node.name}) for requirement in self.match_fields)
        )


class NodeSelector(Api, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    @staticmethod
    def named(node: str) -> "NodeSelector":
        """Returns a selector for the one node of that name."""
        requirement = NodeRequirement("metadata.name", "In", (node,))
        return NodeSelector((NodeSelectorTerm(match_fields=(requirement,)),))

    def matches(self, node: "Node") -> bool:
        return any(term.matches(node) for term in self.node_selector_terms)

    @property
    def only_node(self) -> str | None:
        """Returns the node's name, if this selector has the form that `named` gives."""
        match self.node_selector_terms:
            case (NodeSelectorTerm(match_fields=(NodeRequirement("metadata.name", "In", (str(name),)),)),):
                return name
        return None


class Taint(Api, frozen=True):
    UNREAD = "timeAdded"
    key: str
    effect: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(Api, frozen=True):
    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute", "None"] = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return NodeRequirement(taint.key, self.operator, (self.value,)).matches({taint.key: taint.value})
        return self.operator == "Exists" or self.value == taint.value


def untolerated(
    taints: Iterable[Taint], tolerations: tuple[Toleration, ...], effects: tuple[str, ...] = ("NoSchedule", "NoExecute")
) -> list[Taint]:
    """Returns the taints with one of the `effects` that no toleration covers."""
    return [
        taint
        for taint in taints
        if taint.effect in effects and not any(toleration.tolerates(taint) for toleration in tolerations)
    ]


class NodeSpec(Api, frozen=True):
    UNREAD = "podCIDR podCIDRs configSource externalID"
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    provider_id: str = field(default="", name="providerID")


class NodeCondition(Open, frozen=True):
    type: str = ""
    status: str = ""
    last_heartbeat_time: str | None = None
    last_transition_time: str | None = None


class NodeInfo(Open, frozen=True):
    kubelet_version: str = ""


class NodeStatus(Open, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] | None = None
    node_info: NodeInfo = NodeInfo()
    conditions: tuple[NodeCondition, ...] = ()
    declared_features: tuple[str, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def has_kubelet(self) -> bool:
        """Returns whether pods really run on the node. In a real cluster, only another node may be simulated."""
        return bool(self.status.node_info.kubelet_version) and names.SIMULATED_LINKS not in self.metadata.annotations

    @property
    def is_ready(self) -> bool:
        return any(condition.type == "Ready" and condition.status == "True" for condition in self.status.conditions)

    @property
    def allocatable(self) -> dict[str, Quantity]:
        return self.status.capacity if self.status.allocatable is None else self.status.allocatable
