"""Two pods of a node cannot listen on the same host port, protocol and address."""

from collections.abc import Iterator

from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Filter, Plugin, Rejection, rejection


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    for port in cycle.pod_info.ports:
        holders = [pod for pod in cycle.state.pods.with_port(port) if any(map(port.clashes, pod.ports))]
        yield rejection(cycle.per_node(holders) > 0, ReasonCode.HOST_PORT, port.name)


PLUGIN = Plugin(
    name="HostPorts",
    filter=Filter(_filter, applies=lambda cycle: cycle.pod_info.ports),
    wakes_on={ReasonCode.HOST_PORT: {ClusterEvent.POD_REMOVED, ClusterEvent.NODE_CHANGED}},
)
