"""Asks clusters how many replicas they have room for."""

import asyncio
import heapq
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import NoResponder, RemoteError, Unavailable
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference
from moorline_model.applications.records import Version
from moorline_model.applications.room import Room
from moorline_model.applications.workloads import WorkloadSpec
from moorline_model.network.subnets import Subnet
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import blocked
from moorline_scheduler.applications import needs
from moorline_scheduler.applications.states import SiteStates
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.store.catalog import Catalog

_MOST_PROMISED = 200
_READ_BY_THE_ENGINE = (
    *needs.NETWORK_SOURCES,
    objects.NAMESPACE,
    objects.VOLUME_CLAIM,
    "StorageClass.storage.k8s.io",
    "PriorityClass.scheduling.k8s.io",
)
"""Only these travel with a question. So a cluster that is asked, and then not chosen, sees no Secret or ConfigMap."""


class Asked(NamedTuple):
    spec: WorkloadSpec
    replicas: int


class RoomAsker:
    def __init__(
        self, bus: Bus, catalog: Catalog, states: SiteStates, clusters: ClusterHealth, subnets: Sequence[Subnet] = ()
    ) -> None:
        """The clusters are to answer as if the `subnets` had been declared."""
        self._bus = bus
        self._catalog = catalog
        self._states = states
        self._clusters = clusters
        self._subnets = tuple(subnets)

    async def ask(
        self, questions: Mapping[str, Sequence[Asked]], *, with_help: bool = False, stops_first: bool = False
    ) -> dict[str, Room]:
        async def ask_one(cluster: str) -> Room:
            request = self._request(cluster, questions[cluster], with_help=with_help, stops_first=stops_first)
            try:
                return await self._bus.call(subjects.FIND_ROOM, request, cluster)
            except NoResponder:
                return Room(
                    verdict=blocked(ReasonCode.CLUSTER_REFUSED, f"the agent of {cluster} takes no workloads now")
                )
            except RemoteError as error:
                if isinstance(error, Unavailable):
                    self._clusters.mark_silent(cluster)
                return Room(verdict=blocked(ReasonCode.CLUSTER_SILENT, cluster))

        return dict(zip(questions, await asyncio.gather(*map(ask_one, questions)), strict=True))

    def _request(self, cluster: str, asked: Sequence[Asked], *, with_help: bool, stops_first: bool) -> m.FindRoom:
        catalog = self._catalog
        own = {spec.reference for spec, _ in asked}
        promised = self._promised(cluster, own) if any(replicas for _, replicas in asked) else []
        named = catalog.with_what_they_name({name for spec, _ in (*asked, *promised) for name in spec.names})
        required = own.union(*(needs.required_by(catalog, spec, cluster) for spec, _ in asked))
        return m.FindRoom(
            wanted=tuple(map(_wanted, asked)),
            promised=tuple(map(_wanted, promised)),
            objects=tuple(record.body for reference, record in named.items() if reference.kind in _READ_BY_THE_ENGINE),
            required=tuple(sorted(required)) if any(not self._runs(cluster, one) for one in own) else (),
            with_help=with_help,
            stops_first=stops_first,
            subnets=self._subnets,
        )

    def _runs(self, cluster: str, workload: Reference) -> bool:
        state = self._states.last(cluster, workload)
        return state is not None and state.phase == "applied"

    def _promised(self, cluster: str, own: set[Reference]) -> list[Asked]:
        """Returns the latest of the workloads that the cluster has been given, and whose pods may have no node yet."""
        found = []
        for reference in self._catalog.in_cluster(cluster) - own:
            share = self._catalog.records[reference].shares[cluster]
            if (
                reference.kind in (objects.DEPLOYMENT, objects.STATEFUL_SET, objects.JOB)
                and share.target
                and not share.ended
            ):
                progress = self._states.progress(cluster, reference, share)
                if progress is None or not (progress.is_complete or progress.is_scheduled):
                    found.append((share.serial, reference, progress.desired if progress else share.target))
        latest = heapq.nlargest(_MOST_PROMISED, found)
        return [Asked(self._catalog.spec(reference), replicas) for _, reference, replicas in reversed(latest)]


def _wanted(asked: Asked) -> m.Wanted:
    return m.Wanted(Version(asked.spec.body, translated=asked.spec.translated), asked.replicas)
