"""Asks the agents where the pods of one cycle fit: a share of the clusters first, and all before giving up."""

import asyncio
import functools
from collections.abc import Container
from dataclasses import dataclass, field

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import batches
from moorline_common.bus.client import Bus
from moorline_common.errors import RemoteError
from moorline_model.api.bundles import PodBundle
from moorline_model.codec import convert
from moorline_model.k8s.pods import Pod
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Verdict, blocked, codes_of, combine
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.dispatch.constraints import FleetConstraints
from moorline_scheduling.fleet.affinity import has_preference
from moorline_scheduling.fleet.choice import FALLBACKS, preferred_clusters
from moorline_scheduling.plugins import REGISTRY
from moorline_scheduling.sampler import Sampler

_SIGNATURES_PER_MESSAGE = 32
_PODS_PER_CLUSTER = 4
_MANY_SIGNATURES = 64
"""In a cycle with more, a signature on the fast path asks one cluster and not two."""
_MOST_COMPETITORS = 8
"""Pods of other signatures may take a pod's best nodes, so it asks for up to this many in their place."""


@dataclass
class Sample:
    """What the clusters say about the pods of one signature."""

    bundle: PodBundle
    pods: int
    verdicts: dict[str, Verdict]
    """By cluster. It starts with the clusters that are not to be asked."""
    offers: dict[str, m.Candidates] = field(default_factory=dict)
    preemptions: dict[str, m.Preemptible] = field(default_factory=dict)
    """From the clusters that could make room. Each also has a verdict."""
    tickets: dict[str, m.Ticket] = field(default_factory=dict)
    """Has each cluster that answered."""
    limit: int = 1
    """The most nodes that a cluster is to offer."""
    is_fast_path: bool = False
    """A few clusters are asked, for a few nodes each, where otherwise the fleet's very best would be found."""

    @functools.cached_property
    def preferred_clusters(self) -> frozenset[str]:
        return preferred_clusters(self.offers)

    @functools.cached_property
    def fixed_values(self) -> set[str]:
        """The addresses and MACs that the pods ask for by number."""
        answers: list[m.Candidates | m.Preemptible] = [*self.offers.values(), *self.preemptions.values()]
        return {use.value for answer in answers for use in answer.fixed}

    @functools.cached_property
    def preempting_cluster(self) -> str | None:
        """The cluster in which preemption costs least, if none has room. One that only awaits a grant has room."""
        has_room = self.offers or any(ReasonCode.GRANT_PENDING in codes_of(one) for one in self.verdicts.values())
        cheapest = min(sorted(self.preemptions), key=lambda cluster: self.preemptions[cluster].cost, default=None)
        return None if has_room else cheapest

    def verdict(self, members: list[str]) -> Verdict:
        """Returns why the pods fit nowhere. A member that gave no answer is named as silent."""
        clusters = sorted({*members, *self.verdicts})
        return combine(self.verdicts.get(name) or blocked(ReasonCode.CLUSTER_SILENT, name) for name in clusters)


class ClusterSampler:
    def __init__(self, bus: Bus, clusters: ClusterHealth, constraints: FleetConstraints, sampler: Sampler) -> None:
        self._bus = bus
        self._clusters = clusters
        self._constraints = constraints
        self._sampler = sampler
        self._next_turn = 0

    async def fill(self, samples: list[Sample], *, is_burst: bool, busy: Container[str]) -> None:
        """Gets the answers. In a burst, pods without a preference take the fast path to clusters not `busy`."""
        live = self._clusters.live()
        share = [live[index] for index in self._sampler.take(len(live))]
        competitors = min(sum(sample.pods for sample in samples), _MOST_COMPETITORS)
        open_to = [set(live) - sample.verdicts.keys() for sample in samples]

        first = []
        for sample, allowed in zip(samples, open_to, strict=True):
            pod = convert(sample.bundle.pod, Pod)
            prefers_clusters = has_preference(pod.metadata)
            chosen = sorted(allowed) if prefers_clusters else [name for name in share if name in allowed]
            sample.limit = max(sample.pods, competitors) + FALLBACKS
            if is_burst and chosen and not prefers_clusters and not REGISTRY.has_node_preference(pod):
                idle = [name for name in chosen if name not in busy]
                chosen = self._take_fast_path(sample, idle or chosen, len(samples))
            first.append((sample, set(chosen)))
        await self._ask(first, exhaustive=False)

        second = []
        for sample, allowed in zip(samples, open_to, strict=True):
            if sample.is_fast_path and sum(len(offer.nodes) for offer in sample.offers.values()) < sample.pods:
                _leave_fast_path(sample, limit=max(sample.pods, competitors) + FALLBACKS)
            if not sample.offers:
                second.append((sample, allowed))
        if second:
            await self._ask(second, exhaustive=True)

    def _take_fast_path(self, sample: Sample, clusters: list[str], signatures: int) -> list[str]:
        """Returns the few clusters whose turn it is, and asks each for a quarter more nodes than its share."""
        fewest = 2 if signatures <= _MANY_SIGNATURES else 1
        count = min(len(clusters), max(fewest, sample.pods // _PODS_PER_CLUSTER))
        chosen = [clusters[(self._next_turn + step) % len(clusters)] for step in range(count)]
        self._next_turn += count
        sample.is_fast_path = True
        sample.limit = 1 + sample.pods * 5 // (4 * count)
        return chosen

    async def _ask(self, questions: list[tuple[Sample, set[str]]], *, exhaustive: bool) -> None:
        async with asyncio.TaskGroup() as tasks:
            for cluster in self._clusters.live():
                if samples := [sample for sample, clusters in questions if cluster in clusters]:
                    tasks.create_task(self._ask_cluster(cluster, samples, exhaustive))

    async def _ask_cluster(self, cluster: str, samples: list[Sample], exhaustive: bool) -> None:
        """Asks until the agent has answered for all. Each time it answers for as many as it has time for."""
        while samples:
            wanted = (m.Shape(bundle=one.bundle, limit=one.limit, hurried=one.is_fast_path) for one in samples)
            shapes = next(batches(wanted, _SIGNATURES_PER_MESSAGE))
            request = m.Sample(shapes=shapes, exhaustive=exhaustive, preempting=exhaustive)
            try:
                reply = await self._bus.call(subjects.SAMPLE, request, cluster)
            except RemoteError:
                self._clusters.mark_silent(cluster)
                return
            for answer, sample in zip(reply.answers, samples, strict=False):
                sample.tickets[cluster] = reply.ticket
                if not isinstance(answer, m.Candidates | m.Preemptible):
                    sample.verdicts[cluster] = answer
                elif conflict := self._constraints.fixed_conflict(cluster, answer.fixed):
                    sample.verdicts[cluster] = conflict
                elif isinstance(answer, m.Preemptible):
                    sample.verdicts[cluster] = answer.verdict
                    sample.preemptions[cluster] = answer
                else:
                    sample.offers[cluster] = answer
            samples = samples[max(1, len(reply.answers)) :]


def _leave_fast_path(sample: Sample, limit: int) -> None:
    """Drops the answers so far, because pods that few clusters can take need all the nodes that those have."""
    sample.is_fast_path = False
    sample.limit = limit
    sample.offers.clear()
    for cluster in sample.tickets:
        sample.verdicts.pop(cluster, None)
