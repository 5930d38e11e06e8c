"""How one group stands: what its next node would be, which nodes are on their way, and which are overdue. Pure.

Whether a node is on its way follows from the replicas, the Machines and the nodes, so a restart changes no answer.
"""

import datetime
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from moorline_agent.config import AutoscalerConfig
from moorline_model import names
from moorline_model.codec import Record
from moorline_model.k8s.clusterapi import NodeGroup
from moorline_model.k8s.nodes import Node
from moorline_model.node_groups.members import GroupMember
from moorline_model.node_groups.observed_template import ObservedNode, ObservedTemplate, observe_template, with_observed
from moorline_model.node_groups.templates import NodeTemplate, UnusableGroup, complete

_LABEL_SECONDS = 180
_OWN = ("annotation", "machine template")
_LONGEST_BACKOFF = 6
"""As a multiple of the first."""


class NodeGroupCheckpoint(Record, frozen=True, omit_defaults=False):
    """What is kept of a group. Times are in seconds since 1970."""

    uid: str
    learned: ObservedTemplate | None = None
    asked: float | None = None
    """When the replicas that have no Machine yet were asked for."""
    judged: float | None = None
    """Set while nodes are awaited. One that was asked for before this time is never called overdue."""
    written_off: tuple[str, ...] = ()
    """Overdue members that could not be taken back, as `NodeGroupStatus.identity` names them."""
    failures: int = 0
    failure: str = ""
    resting_until: float = 0
    version: Literal[1] = 1

    def failed(self, failure: str, config: AutoscalerConfig, now: float) -> "NodeGroupCheckpoint":
        if now < self.resting_until:
            return self
        rest = config.backoff_seconds * min(2 ** min(self.failures, 8), _LONGEST_BACKOFF)
        return replace(self, failures=self.failures + 1, failure=failure, resting_until=now + rest)


class NodeGroupStatus(NamedTuple):
    group: NodeGroup
    template: NodeTemplate | UnusableGroup
    members: list[GroupMember]
    memory: NodeGroupCheckpoint
    now: float
    rolling_out: bool
    ready: int = 0
    arriving: tuple[GroupMember, ...] = ()
    overdue: tuple[GroupMember, ...] = ()
    """A replica that never became a Machine is a Member with nothing in it."""
    patience: float = 0

    def born(self, member: GroupMember) -> float:
        eldest = member.machine or member.node
        return seconds(eldest.metadata.creation_timestamp, 0) if eldest else self.memory.asked or self.now

    def identity(self, member: GroupMember) -> str:
        eldest = member.machine or member.node
        return eldest.uid if eldest else f"asked at {self.memory.asked}"

    @property
    def removing(self) -> list[GroupMember]:
        """The members that were cordoned or marked in order to remove them."""
        return list(filter(_is_marked, self.members))

    @property
    def offer(self) -> NodeTemplate | UnusableGroup:
        """The template, if the group may grow now."""
        if isinstance(self.template, NodeTemplate) and self.now < self.memory.resting_until:
            until = datetime.datetime.fromtimestamp(self.memory.resting_until, datetime.UTC)
            return UnusableGroup(
                self.group.id, f"{self.memory.failure}, so it is left alone until {until:%H:%M:%S} UTC"
            )
        for each in (each for member in self.removing for each in member if each):
            if self.now - seconds(each.metadata.annotations.get(names.REMOVING), self.now) > self.patience:
                return UnusableGroup(self.group.id, f"it is still waiting for Cluster API to remove {each.name}")
        if not any(node for _, node in self.members):
            for member in self.members:
                if (
                    member.machine
                    and member.machine.status.node_ref.name
                    and self.now - self.born(member) > self.patience
                ):
                    problem = (
                        f"the node of Machine {member.machine.name} is not in this cluster: is --capi-cluster right?"
                    )
                    return UnusableGroup(self.group.id, problem)
        return complete(self.template)


def seconds(timestamp: str | None, otherwise: float) -> float:
    try:
        return datetime.datetime.fromisoformat(timestamp or "").timestamp()
    except ValueError:
        return otherwise


def assess(
    first: NodeGroupStatus, host_of: Callable[[Node], ObservedNode], config: AutoscalerConfig
) -> NodeGroupStatus:
    """`first` has the declared template and the stored memory."""
    declared, members, memory, now = first.template, first.members, first.memory, first.now
    if isinstance(declared, UnusableGroup):
        return first._replace(ready=sum(node is not None for _, node in members), patience=math.inf)
    patience = declared.provision_seconds or config.provision_seconds
    was_waiting, missing = memory.judged is not None, max(0, declared.replicas - len(members))
    asked = (memory.asked or now) if missing else None
    first = first._replace(memory=replace(memory, asked=asked))
    born = first.born
    unlabelled = [member for member in members if _awaits_labels(member, declared, now)]
    hosts, known = {node.name: host_of(node) for _, node in members if node}, with_observed(declared, memory.learned)
    # A young node that lacks what its elders had is still starting. An old one shows that the group has changed.
    teachers = [
        hosts[member.node.name]
        for member in members
        if member.node
        and member not in unlabelled
        and (now - born(member) >= patience or hosts[member.node.name].has_arrived(known))
    ]
    learned = (None if first.rolling_out else observe_template(declared, teachers, memory.learned)) or memory.learned
    template = with_observed(declared, learned)
    unready = [member for member in members if not (member.node and hosts[member.node.name].has_arrived(template))]
    awaited = unready + [GroupMember(None, None)] * missing
    young = [member for member in awaited if now - born(member) < patience and not _has_failed(member)]
    arriving = [member for member in young if not _is_marked(member)]
    arriving += [member for member in unlabelled if member not in unready and not _is_marked(member)]
    judged = now - patience if memory.judged is None else memory.judged
    late = [member for member in awaited if now - born(member) >= patience or _has_failed(member)]
    written_off = tuple(sorted(set(map(first.identity, late)).intersection(memory.written_off)))
    late = [member for member in late if born(member) > judged and first.identity(member) not in written_off]
    overdue = tuple(late) if memory.judged is not None or arriving else ()
    waiting = judged if arriving or overdue else None
    memory = replace(memory, learned=learned, asked=asked, judged=waiting, written_off=written_off)
    if overdue:
        memory = memory.failed(_failure(overdue[0], template, hosts, patience), config, now)
    elif was_waiting and not arriving and now >= memory.resting_until:
        memory = replace(memory, failures=0, failure="")
    counts = len(members) - len(unready), tuple(arriving), overdue, patience
    return NodeGroupStatus(first.group, template, members, memory, now, first.rolling_out, *counts)


def _awaits_labels(member: GroupMember, declared: NodeTemplate, now: float) -> bool:
    """Some labels are put on a node only after it is Ready. One that is still missing then was declared wrongly."""
    if (node := member.node) is None or now - seconds(node.metadata.creation_timestamp, 0) > _LABEL_SECONDS:
        return False
    return any(key not in node.metadata.labels and declared.sources[f"label/{key}"] in _OWN for key in declared.labels)


def _is_marked(member: GroupMember) -> bool:
    return any(each and names.REMOVING in each.metadata.annotations for each in member)


def _has_failed(member: GroupMember) -> bool:
    return member.machine is not None and member.machine.status.phase == "Failed"


def _failure(member: GroupMember, template: NodeTemplate, hosts: dict[str, ObservedNode], patience: float) -> str:
    if member.machine and _has_failed(member):
        return f"Machine {member.machine.name} failed"
    if member.node is None:
        return f"a node did not come within {patience:g} s"
    lacking = sorted(template.drivers - {pool.driver for pool in hosts[member.node.name].pools})
    what = f"published no devices of {', '.join(lacking)}" if lacking else "was not ready"
    return f"node {member.node.name} {what} within {patience:g} s"
