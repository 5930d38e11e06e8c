"""A group's standing as `get groups` shows it. Pure."""

from typing import Literal

from moorline_agent.autoscaler.node_group import NodeGroupStatus
from moorline_model import names
from moorline_model.api.reports import GroupReport
from moorline_model.network.devices import parent_name
from moorline_model.node_groups.templates import UnusableGroup


def report(cluster: str, standing: NodeGroupStatus) -> GroupReport:
    template, offer = standing.template, standing.offer
    state: Literal["ready", "growing", "shrinking", "rolling-out", "backing-off", "unusable"]
    if isinstance(offer, UnusableGroup):
        state = "backing-off" if standing.now < standing.memory.resting_until else "unusable"
    elif standing.rolling_out:
        state = "rolling-out"
    else:
        state = "shrinking" if standing.removing else "growing" if standing.arriving else "ready"
    reason = offer.reason if isinstance(offer, UnusableGroup) else "; ".join(offer.notices) or None
    head = (
        cluster,
        standing.group.id,
        state,
        reason,
        standing.group.spec.replicas,
        standing.ready,
        len(standing.arriving),
    )
    if isinstance(template, UnusableGroup):
        return GroupReport(*head)
    devices = {names.DRIVER: tuple(map(parent_name, template.nics))} if template.nics else {}
    for _, each in template.slices:
        devices[each.driver] = (*devices.get(each.driver, ()), *(device.name for device in each.devices))
    resources = {name: amount.to_json() for name, amount in template.capacity.items()}
    node = resources, template.labels, tuple(map(str, template.taints)), devices, template.sources
    return GroupReport(*head, template.minimum, template.maximum, template.priority, *node)
