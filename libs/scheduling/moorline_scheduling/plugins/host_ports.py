"""Two pods of a node cannot listen on the same host port, protocol and address."""

from collections.abc import Iterator

from moorline_scheduling.cache.pods import HostPort
from moorline_scheduling.framework.interface import CycleState, Rejection, rejection


def _clash(a: HostPort, b: HostPort) -> bool:
    return (a.protocol, a.port) == (b.protocol, b.port) and (
        a.address == b.address or "0.0.0.0" in (a.address, b.address)
    )


def check(cycle: CycleState) -> Iterator[Rejection]:
    for port in cycle.pod_info.ports:
        holders = [r for r in cycle.state.pods.with_port(port) if any(_clash(port, held) for held in r.ports)]
        yield rejection(cycle.per_node(holders) > 0, "host-port", f"{port.port}/{port.protocol}")
