"""Takes Moorline's entries out of whereabouts' IPPools and reservations. What whereabouts has come to use stays."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TypeVar

from moorline_agent.whereabouts.pools import is_made_here, is_ours
from moorline_cli.commands.uninstall.steps import drop_finalizers, objects_of
from moorline_kube.client import KubeClient, guarded
from moorline_model import kinds, names
from moorline_model.k8s.meta import Object
from moorline_model.k8s.multus import IPPool
from moorline_model.kinds import Kind
from moorline_model.multus.pools import address_at, reservation_name
from moorline_model.network.addresses import parse_cidr

T = TypeVar("T", bound=Object)


async def hand_back(client: KubeClient) -> list[str]:
    given: dict[str, set[str]] = defaultdict(set)
    for pool in await objects_of(client, kinds.IP_POOL):
        if ours := [offset for offset, entry in pool.spec.allocations.items() if is_ours(entry)]:
            patch = guarded(pool, {"spec": {"allocations": dict.fromkeys(ours)}})
            pool = await client.update(kinds.IP_POOL, pool.key, patch)
        await _give_up(client, kinds.IP_POOL, pool, is_used=bool(pool.spec.allocations))
        for podref, suffix in _given_out(pool):
            given[podref].add(suffix)
    for reservation in await objects_of(client, kinds.IP_RESERVATION):
        is_used = f"-{reservation.name}".endswith(tuple(given[reservation.spec.podref]))
        await _give_up(client, kinds.IP_RESERVATION, reservation, is_used=is_used)
    for reservation in await objects_of(client, kinds.IP_RESERVATION):
        await drop_finalizers(client, kinds.IP_RESERVATION, reservation, {names.LEASE_FINALIZER})
    return []


def _given_out(pool: IPPool) -> Iterator[tuple[str, str]]:
    """Yields each entry's pod, and how the name of its reservation ends in any network."""
    try:
        cidr = parse_cidr(pool.spec.range)
    except ValueError:
        return
    for offset, entry in pool.spec.allocations.items():
        if (address := address_at(cidr, offset)) is not None:
            yield entry.podref, f"-{reservation_name('', address)}"


async def _give_up(client: KubeClient, kind: Kind[T], value: T, *, is_used: bool) -> None:
    """Deletes an object that the agent made, or takes its label off if whereabouts uses it."""
    if is_made_here(value) and is_used:
        await client.update(kind, value.key, guarded(value, {"metadata": {"labels": {names.PUBLISHER_LABEL: None}}}))
    elif is_made_here(value):
        await client.delete(kind, value, unchanged=True)
