"""Which Machines and nodes belong to which group."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorline_model.k8s.clusterapi import Machine, NodeGroup
from moorline_model.k8s.nodes import Node

_LABELS = {"MachineDeployment": "deployment-name", "MachinePool": "pool-name", "MachineSet": "set-name"}
_REVISION = "machinedeployment.clusters.x-k8s.io/revision"


class GroupMember(NamedTuple):
    """A Machine may have no node yet. A MachinePool's node may have no Machine at all."""

    machine: Machine | None
    node: Node | None


def short_id(provider_id: str) -> str:
    """Providers and kubelets spell an id's prefix differently. In an Azure scale set the last part is only a number."""
    in_scale_set = re.match(r"azure://.*/virtualMachineScaleSets/", provider_id, re.IGNORECASE)
    return provider_id if in_scale_set else provider_id.rpartition("/")[2]


def members_of(
    sets: Sequence[NodeGroup], machines: Iterable[Machine], nodes: Iterable[Node]
) -> dict[str, list[GroupMember]]:
    """By group. `sets` has the MachineSets of MachineDeployments too. A Machine that is being deleted is left out."""
    members: dict[str, list[GroupMember]] = {each.id: [] for each in sets if not each.is_owned}
    if not sets:
        return members
    key = sets[0].own_key
    by_name = {node.name: node for node in nodes}
    by_id = {short_id(node.spec.provider_id): node for node in by_name.values() if node.spec.provider_id}
    by_machine = {
        (node.metadata.annotations.get(key("cluster-namespace")), node.metadata.annotations.get(key("machine"))): node
        for node in by_name.values()
    }
    tops = {each.id: f"MachineDeployment/{each.namespace}/{each.owner}" for each in sets if each.is_owned}
    matched: set[str] = set()
    for machine in machines:
        owners = [(each.kind, each.name) for each in machine.metadata.owner_references]
        owners += [(kind, machine.metadata.labels.get(key(label), "")) for kind, label in _LABELS.items()]
        ids = (f"{kind}/{machine.namespace}/{name}" for kind, name in owners)
        group = next((top for each in ids if (top := tops.get(each, each)) in members), None)
        node = by_name.get(machine.status.node_ref.name) or by_machine.get(machine.key)
        node = node or by_id.get(short_id(machine.spec.provider_id))
        matched.add(node.name if node else "")
        if group and not machine.metadata.deletion_timestamp:
            members[group].append(GroupMember(machine, node))
    for pool in sets:
        listed = (by_id.get(short_id(each)) for each in pool.spec.provider_ids)
        for node in (node for node in listed if node and node.name not in matched):
            members[pool.id].append(GroupMember(None, node))
    return members


def rolling_out(group: NodeGroup, sets: Iterable[NodeGroup]) -> bool:
    """Whether a MachineSet other than a MachineDeployment's newest still has replicas."""

    def revision(each: NodeGroup) -> int:
        text = each.metadata.annotations.get(_REVISION, "")
        return int(text) if text.isdecimal() else 0

    own = [s for s in sets if f"MachineDeployment/{s.namespace}/{s.owner}" == group.id and s.is_owned]
    return any(each.spec.replicas or each.status.replicas for each in sorted(own, key=revision)[:-1])
