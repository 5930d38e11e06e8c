"""Which Machines and nodes belong to which group."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorline_model.k8s.clusterapi import Machine, NodeGroup
from moorline_model.k8s.nodes import Node

_LABELS = {"MachineDeployment": "deployment-name", "MachinePool": "pool-name", "MachineSet": "set-name"}
_REVISION = "machinedeployment.clusters.x-k8s.io/revision"


class GroupMember(NamedTuple):
    """One member of a node group. A Machine may have no node yet, and a MachinePool's node may have no Machine."""

    machine: Machine | None
    node: Node | None


def short_id(provider_id: str) -> str:
    """Returns a provider id without its prefix, which providers and kubelets spell differently.

    An id in an Azure scale set is kept whole, because its last part is only a number.
    """
    in_scale_set = re.match(r"azure://.*/virtualMachineScaleSets/", provider_id, re.IGNORECASE)
    return provider_id if in_scale_set else provider_id.rpartition("/")[2]


def members_of(
    sets: Sequence[NodeGroup], machines: Iterable[Machine], nodes: Iterable[Node]
) -> dict[str, list[GroupMember]]:
    """Returns the members of each group, by the group's id.

    `sets` has the MachineSets of MachineDeployments too. A Machine that is being deleted is left out.
    """
    members: dict[str, list[GroupMember]] = {group.id: [] for group in sets if not group.is_owned}
    if not sets:
        return members
    key = sets[0].own_key
    by_name = {node.name: node for node in nodes}
    by_id = {short_id(node.spec.provider_id): node for node in by_name.values() if node.spec.provider_id}
    by_machine = {
        (node.metadata.annotations.get(key("cluster-namespace")), node.metadata.annotations.get(key("machine"))): node
        for node in by_name.values()
    }
    deployments = {group.id: f"MachineDeployment/{group.namespace}/{group.owner}" for group in sets if group.is_owned}
    matched: set[str] = set()
    for machine in machines:
        owners = [(owner.kind, owner.name) for owner in machine.metadata.owner_references]
        owners += [(kind, machine.metadata.labels.get(key(label), "")) for kind, label in _LABELS.items()]
        owner_ids = (f"{kind}/{machine.namespace}/{name}" for kind, name in owners)
        candidates = (deployments.get(owner_id, owner_id) for owner_id in owner_ids)
        group_id = next((candidate for candidate in candidates if candidate in members), None)
        node = by_name.get(machine.status.node_ref.name) or by_machine.get(machine.key)
        node = node or by_id.get(short_id(machine.spec.provider_id))
        matched.add(node.name if node else "")
        if group_id and not machine.metadata.deletion_timestamp:
            members[group_id].append(GroupMember(machine, node))
    for pool in sets:
        for provider_id in pool.spec.provider_ids:
            node = by_id.get(short_id(provider_id))
            if node and node.name not in matched:
                members[pool.id].append(GroupMember(None, node))
    return members


def rolling_out(group: NodeGroup, sets: Iterable[NodeGroup]) -> bool:
    """Returns whether a MachineSet other than a MachineDeployment's newest still has replicas."""

    def revision(machine_set: NodeGroup) -> int:
        text = machine_set.metadata.annotations.get(_REVISION, "")
        return int(text) if text.isdecimal() else 0

    owned = [
        machine_set
        for machine_set in sets
        if machine_set.is_owned and f"MachineDeployment/{machine_set.namespace}/{machine_set.owner}" == group.id
    ]
    older = sorted(owned, key=revision)[:-1]
    return any(machine_set.spec.replicas or machine_set.status.replicas for machine_set in older)
