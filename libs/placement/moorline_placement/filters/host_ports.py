"""Two pods of a node cannot listen on the same host port, protocol and address."""

from collections.abc import Iterator

from moorline_placement.filters.base import Question, Rejection, rejection
from moorline_placement.residents import HostPort


def _clash(a: HostPort, b: HostPort) -> bool:
    return (a.protocol, a.port) == (b.protocol, b.port) and (
        a.address == b.address or "0.0.0.0" in (a.address, b.address)
    )


def check(question: Question) -> Iterator[Rejection]:
    for port in question.newcomer.ports:
        holders = [r for r in question.state.residents.with_port(port) if any(_clash(port, held) for held in r.ports)]
        yield rejection(question.per_node(holders) > 0, "host-port", f"{port.port}/{port.protocol}")
