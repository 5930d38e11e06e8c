"""Turns a node group's status into what `get groups` shows."""

from typing import Literal

from msgspec.structs import replace

from moorline_agent.autoscaler.node_group import NodeGroupStatus
from moorline_model import names
from moorline_model.api.reports import GroupReport
from moorline_model.network.devices import parent_name
from moorline_model.node_groups.templates import NodeTemplate, UnusableGroup


def group_report(cluster: str, status: NodeGroupStatus) -> GroupReport:
    offer = status.offer
    report = GroupReport(
        cluster=cluster,
        group=status.group.id,
        state=_state(status, offer),
        reason=offer.reason if isinstance(offer, UnusableGroup) else "; ".join(offer.notices) or None,
        replicas=status.group.spec.replicas,
        ready=status.ready,
        arriving=len(status.arriving),
    )
    template = status.template
    if isinstance(template, UnusableGroup):
        return report
    devices = {names.DRIVER: tuple(map(parent_name, template.nics))} if template.nics else {}
    for _, piece in template.slices:
        devices[piece.driver] = (*devices.get(piece.driver, ()), *(device.name for device in piece.devices))
    return replace(
        report,
        minimum=template.minimum,
        maximum=template.maximum,
        priority=template.priority,
        resources={name: amount.to_json() for name, amount in template.capacity.items()},
        labels=template.labels,
        taints=tuple(map(str, template.taints)),
        devices=devices,
        sources=template.sources,
    )


def _state(
    status: NodeGroupStatus, offer: NodeTemplate | UnusableGroup
) -> Literal["ready", "growing", "shrinking", "rolling-out", "backing-off", "unusable"]:
    if isinstance(offer, UnusableGroup):
        return "backing-off" if status.now < status.checkpoint.backoff_until else "unusable"
    if status.rolling_out:
        return "rolling-out"
    if status.removing:
        return "shrinking"
    return "growing" if status.arriving else "ready"
