"""One node group's status: what its next node would be, which nodes are on their way, and which are overdue. Pure.

Whether a node is on its way follows from the replicas, the Machines and the nodes, so a restart changes no answer.
"""

import datetime
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec import field
from msgspec.structs import replace

from moorline_agent.config import AutoscalerConfig
from moorline_common.runtime.backoff import Backoff
from moorline_model import names
from moorline_model.codec import Record
from moorline_model.k8s.clusterapi import NodeGroup
from moorline_model.k8s.nodes import Node
from moorline_model.node_groups.members import GroupMember
from moorline_model.node_groups.observed_template import ObservedNode, ObservedTemplate, observe_template, with_observed
from moorline_model.node_groups.templates import NodeTemplate, UnusableGroup, complete

_LABEL_SECONDS = 180
_DECLARED_SOURCES = ("annotation", "machine template")
_LONGEST_BACKOFF = 6
"""As a multiple of the first."""


class NodeGroupCheckpoint(Record, frozen=True, omit_defaults=False):
    """What is stored about a group. Times are in seconds since 1970."""

    uid: str
    observed: ObservedTemplate | None = field(default=None, name="learned")
    requested_at: float | None = field(default=None, name="asked")
    """When the replicas that have no Machine yet were asked for."""
    overdue_from: float | None = field(default=None, name="judged")
    """Set while nodes are awaited. One that was asked for before this time is never called overdue."""
    written_off: tuple[str, ...] = ()
    """Overdue members that could not be taken back, as `NodeGroupStatus.identity` names them."""
    failures: int = 0
    failure: str = ""
    backoff_until: float = field(default=0, name="restingUntil")
    version: Literal[1] = 1

    def failed(self, failure: str, config: AutoscalerConfig, now: float) -> "NodeGroupCheckpoint":
        """Returns the checkpoint with a backoff begun, unless one is under way."""
        if now < self.backoff_until:
            return self
        backoff = Backoff(first=config.backoff_seconds, longest=_LONGEST_BACKOFF * config.backoff_seconds)
        failures = self.failures + 1
        return replace(self, failures=failures, failure=failure, backoff_until=now + backoff.delay(failures))


class NodeGroupStatus(NamedTuple):
    group: NodeGroup
    template: NodeTemplate | UnusableGroup
    members: list[GroupMember]
    checkpoint: NodeGroupCheckpoint
    now: float
    rolling_out: bool
    ready: int = 0
    arriving: tuple[GroupMember, ...] = ()
    overdue: tuple[GroupMember, ...] = ()
    """A replica that never became a Machine is a GroupMember with nothing in it."""
    provision_seconds: float = 0

    def created(self, member: GroupMember) -> float:
        first = member.machine or member.node
        return _seconds(first.metadata.creation_timestamp, 0) if first else self.checkpoint.requested_at or self.now

    def age(self, member: GroupMember) -> float:
        return self.now - self.created(member)

    def identity(self, member: GroupMember) -> str:
        first = member.machine or member.node
        return first.uid if first else f"asked at {self.checkpoint.requested_at}"

    @property
    def removing(self) -> list[GroupMember]:
        """The members that were cordoned or marked in order to remove them."""
        return list(filter(_is_marked, self.members))

    @property
    def has_surplus(self) -> bool:
        """Whether the group has more members than replicas, so that Cluster API is still to remove some."""
        return len(self.members) > (self.group.spec.replicas or 0)

    @property
    def offer(self) -> NodeTemplate | UnusableGroup:
        """The template if the group may grow now, and otherwise why it may not."""
        if obstacle := self._obstacle():
            return UnusableGroup(self.group.id, obstacle)
        return complete(self.template)

    def _obstacle(self) -> str | None:
        if isinstance(self.template, NodeTemplate) and self.now < self.checkpoint.backoff_until:
            until = datetime.datetime.fromtimestamp(self.checkpoint.backoff_until, datetime.UTC)
            return f"{self.checkpoint.failure}, so it is left alone until {until:%H:%M:%S} UTC"
        for marked in (value for member in self.removing for value in member if value):
            if self.now - _seconds(marked.metadata.annotations.get(names.REMOVING), self.now) > self.provision_seconds:
                return f"it is still waiting for Cluster API to remove {marked.name}"
        if any(member.node for member in self.members):
            return None
        for member in self.members:
            if member.machine and member.machine.status.node_ref.name and self.age(member) > self.provision_seconds:
                return f"the node of Machine {member.machine.name} is not in this cluster: is --capi-cluster right?"
        return None


def assess(
    status: NodeGroupStatus, observe: Callable[[Node], ObservedNode], config: AutoscalerConfig
) -> NodeGroupStatus:
    """Completes a status that has only the declared template and the stored checkpoint."""
    declared = status.template
    if isinstance(declared, UnusableGroup):
        return status._replace(ready=sum(node is not None for _, node in status.members), provision_seconds=math.inf)
    missing = max(0, declared.replicas - len(status.members))
    requested_at = (status.checkpoint.requested_at or status.now) if missing else None
    status = status._replace(
        checkpoint=replace(status.checkpoint, requested_at=requested_at),
        provision_seconds=declared.provision_seconds or config.provision_seconds,
    )

    # 1. What the group's nodes show of its next one.
    nodes = {node.name: observe(node) for _, node in status.members if node}
    unlabelled = [member for member in status.members if _awaits_labels(member, declared, status.now)]
    observed = _observed_template(status, declared, nodes, unlabelled)
    template = with_observed(declared, observed)

    # 2. Which members are on their way, and which are late.
    unready = [
        member for member in status.members if not (member.node and nodes[member.node.name].has_arrived(template))
    ]
    awaited = unready + [GroupMember(None, None)] * missing
    late = [member for member in awaited if _is_late(status, member)]
    arriving = [member for member in awaited if not _is_late(status, member) and not _is_marked(member)]
    arriving += [member for member in unlabelled if member not in unready and not _is_marked(member)]

    # 3. A late member is overdue only if the group was waiting for nodes when it was made.
    checkpoint = status.checkpoint
    was_waiting = checkpoint.overdue_from is not None
    overdue_from = status.now - status.provision_seconds if checkpoint.overdue_from is None else checkpoint.overdue_from
    written_off = tuple(sorted(set(map(status.identity, late)).intersection(checkpoint.written_off)))
    late = [member for member in late if status.created(member) > overdue_from]
    late = [member for member in late if status.identity(member) not in written_off]
    overdue = tuple(late) if was_waiting or arriving else ()

    checkpoint = replace(
        checkpoint,
        observed=observed,
        overdue_from=overdue_from if arriving or overdue else None,
        written_off=written_off,
    )
    if overdue:
        checkpoint = checkpoint.failed(
            _failure(overdue[0], template, nodes, status.provision_seconds), config, status.now
        )
    elif was_waiting and not arriving and status.now >= checkpoint.backoff_until:
        checkpoint = replace(checkpoint, failures=0, failure="")
    return status._replace(
        template=template,
        checkpoint=checkpoint,
        ready=len(status.members) - len(unready),
        arriving=tuple(arriving),
        overdue=overdue,
    )


def _observed_template(
    status: NodeGroupStatus, declared: NodeTemplate, nodes: dict[str, ObservedNode], unlabelled: list[GroupMember]
) -> ObservedTemplate | None:
    """Learns from the nodes. One that lacks what others had is still starting if young, and shows a change if old."""
    stored = status.checkpoint.observed
    if status.rolling_out:
        return stored
    known = with_observed(declared, stored)
    examples = [
        nodes[member.node.name]
        for member in status.members
        if member.node
        and member not in unlabelled
        and (status.age(member) >= status.provision_seconds or nodes[member.node.name].has_arrived(known))
    ]
    return observe_template(declared, examples, stored) or stored


def _seconds(timestamp: str | None, otherwise: float) -> float:
    try:
        return datetime.datetime.fromisoformat(timestamp or "").timestamp()
    except ValueError:
        return otherwise


def _awaits_labels(member: GroupMember, declared: NodeTemplate, now: float) -> bool:
    """Returns whether a young node lacks a declared label. Some are put on a node only after it is Ready."""
    node = member.node
    if node is None or now - _seconds(node.metadata.creation_timestamp, 0) > _LABEL_SECONDS:
        return False
    missing = declared.labels.keys() - node.metadata.labels.keys()
    return any(declared.sources[f"label/{key}"] in _DECLARED_SOURCES for key in missing)


def _is_late(status: NodeGroupStatus, member: GroupMember) -> bool:
    return status.age(member) >= status.provision_seconds or _has_failed(member)


def _is_marked(member: GroupMember) -> bool:
    return any(value and names.REMOVING in value.metadata.annotations for value in member)


def _has_failed(member: GroupMember) -> bool:
    return member.machine is not None and member.machine.status.has_failed


def _failure(member: GroupMember, template: NodeTemplate, nodes: dict[str, ObservedNode], seconds: float) -> str:
    if member.machine and _has_failed(member):
        return f"Machine {member.machine.name} failed"
    if member.node is None:
        return f"a node did not come within {seconds:g} s"
    lacking = sorted(template.drivers - {pool.driver for pool in nodes[member.node.name].pools})
    what = f"published no devices of {', '.join(lacking)}" if lacking else "was not ready"
    return f"node {member.node.name} {what} within {seconds:g} s"
