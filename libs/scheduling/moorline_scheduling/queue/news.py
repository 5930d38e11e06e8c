"""Gathers a cluster's events, with what they have freed, until they are passed on to a queue."""

from collections.abc import Set
from typing import NamedTuple

from moorline_model import names
from moorline_model.api.openings import Release, Vacancy
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.network.addresses import AddressSet
from moorline_model.network.leases import lease_of
from moorline_model.network.mentions import mentions_in
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.events import ClusterEvent

_MOST_SUBJECTS = 1024
"""Of more events of one kind, only the kind is kept."""
_MOST_BLOCKS = 32


class News(NamedTuple):
    events: Set[ClusterEvent]
    vacancy: Vacancy | None = None
    """For POD_REMOVED. Without it, any node may have any room."""
    release: Release | None = None
    """For CLAIM_RELEASED. Without it, anything may have been given back."""


class NewsCollector:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._subjects: dict[ClusterEvent, list[object] | None] = {}
        state.changes.subscribe_to_subjects(self._note)

    def __bool__(self) -> bool:
        return bool(self._subjects)

    def take(self) -> News:
        """Returns what has happened since the last call."""
        subjects, self._subjects = self._subjects, {}
        nodes, released = subjects.get(ClusterEvent.POD_REMOVED), subjects.get(ClusterEvent.CLAIM_RELEASED)
        vacancy = self._vacancy(set(map(str, nodes))) if nodes else None
        return News(frozenset(subjects), vacancy, _release(released) if released else None)

    def _note(self, event: ClusterEvent, subject: object) -> None:
        subjects = self._subjects.setdefault(event, [])
        if subject is None or subjects is None or len(subjects) == _MOST_SUBJECTS:
            self._subjects[event] = None
        else:
            subjects.append(subject)

    def _vacancy(self, nodes: Set[str]) -> Vacancy:
        table = self._state.table
        rows = table.mask_of(nodes).nonzero()[0]
        totals = {resource: table.total(resource)[rows] for resource in table.resources()}
        return Vacancy(
            free={name: int((total - table.used(name)[rows]).max(initial=0)) for name, total in totals.items()},
            allocatable={name: int(total.max(initial=0)) for name, total in totals.items()},
            lowest_priority=min(
                (pod.priority for node in nodes for pod in self._state.pods.on_node(node)), default=None
            ),
        )


def _release(subjects: list[object]) -> Release:
    """Each subject is a claim as it was before, or the addresses that another cluster has given back."""
    blocks: list[tuple[int, int]] = []
    links = devices = False
    for subject in subjects:
        if isinstance(subject, AddressSet):
            blocks += subject.blocks()
        elif isinstance(subject, ResourceClaim):
            results = subject.status.allocation.devices.results if subject.status.allocation else ()
            mentions = list(mentions_in(subject))
            lease = lease_of(subject)
            is_ours = any(result.driver == names.DRIVER for result in results)
            links |= is_ours or any(mention.is_vlan for mention in mentions)
            devices |= any(result.driver != names.DRIVER for result in results)
            blocks += ((mention.number, mention.number) for mention in mentions if not mention.is_vlan)
            if lease:
                blocks += ((address, address) for _, address in lease.addresses)
            elif is_ours:
                blocks += AddressSet.everything().blocks()
    return Release(AddressSet(blocks).coarse(_MOST_BLOCKS), links=links, devices=devices)
