"""Shares a PodDisruptionBudget among the clusters that run its pods, so that it holds for all of them together.

Each cluster's copy tolerates its part of the whole. A part grows only once every cluster has confirmed its own.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from moorline_model.applications.records import Applied, Share
from moorline_model.codec import convert
from moorline_model.k8s.deployments import scaled
from moorline_model.k8s.disruption import BudgetSpec, PodDisruptionBudget
from moorline_scheduler.applications.states import SiteStates
from moorline_scheduler.store.catalog import Catalog

_TURN_SECONDS = 30


class Site(NamedTuple):
    """The pods that a budget selects in one cluster."""

    size: int
    lacking: int = 0
    wants_eviction: bool = False
    """One of them is on a cordoned node, or their workload is not at rest."""


def parts_of(tolerated: int, sites: Mapping[str, Site], turn: int) -> dict[str, int]:
    """Divides the pods that may be unavailable: first to those that are, and the rest by the clusters' sizes.

    What does not divide goes to the clusters that want an eviction, and `turn` says which of them is first.
    """
    parts = {}
    for cluster in sorted(sites):
        parts[cluster] = min(sites[cluster].lacking, max(0, tolerated))
        tolerated -= parts[cluster]
    total = sum(site.size for site in sites.values())
    even = {cluster: tolerated * site.size // total for cluster, site in sites.items()}
    wanting = [cluster for cluster in parts if sites[cluster].wants_eviction]
    first = turn % len(wanting) if wanting else 0
    order = [*wanting[first:], *wanting[:first], *(cluster for cluster in parts if cluster not in wanting)]
    favoured = order[: tolerated - sum(even.values())]
    return {cluster: part + even[cluster] + (cluster in favoured) for cluster, part in parts.items()}


def shared(
    catalog: Catalog, states: SiteStates, record: Applied, shares: dict[str, Share], now: float
) -> tuple[dict[str, Share], bool]:
    """Returns a budget's shares with their parts, and whether time alone may change those."""
    budget = convert(record.body, PodDisruptionBudget)
    sites = {name: site for name, site in _sites(catalog, states, record, budget).items() if name in shares}
    whole = {cluster: replace(share, min_available=None, max_unavailable=None) for cluster, share in shares.items()}
    tolerated = _tolerated(budget.spec, sum(site.size for site in sites.values()))
    if tolerated is None or len(sites) < 2:
        return whole, False
    goals = parts_of(tolerated, sites, int(now // _TURN_SECONDS))
    held = {cluster: _part_in(shares[cluster], site, goals[cluster]) for cluster, site in sites.items()}
    may_grow = all(
        held[cluster] <= goals[cluster] and _is_confirmed(states, record, cluster, shares[cluster]) for cluster in sites
    )
    parts = goals if may_grow else {cluster: min(held[cluster], goals[cluster]) for cluster in sites}
    for cluster, part in parts.items():
        if budget.spec.min_available is None:
            whole[cluster] = replace(whole[cluster], max_unavailable=max(0, part))
        else:
            whole[cluster] = replace(whole[cluster], min_available=max(0, sites[cluster].size - part))
    return whole, parts != goals or sum(site.wants_eviction for site in sites.values()) > 1


def _sites(catalog: Catalog, states: SiteStates, record: Applied, budget: PodDisruptionBudget) -> dict[str, Site]:
    """Goes by what each cluster said last, so that silence moves no part."""
    sizes: Counter[str] = Counter()
    wanting = set()
    selector = budget.spec.selector
    for spec in map(catalog.spec, catalog.workloads_in(budget.namespace)):
        if spec.placement == "each" or not (selector and selector.matches(spec.pod.metadata.labels)):
            continue
        for cluster, share in catalog.records[spec.reference].shares.items():
            state = states.last(cluster, spec.reference)
            progress = state.progress if state else None
            if share.phase == "active":
                sizes[cluster] += progress.desired if progress and progress.is_autoscaled else share.replicas
            if progress and (progress.is_on_cordoned_node or not progress.is_complete):
                wanting.add(cluster)
    sites = {}
    for cluster, size in (+sizes).items():
        state = states.last(cluster, record.reference)
        healthy = state.progress.ready if state and state.progress else size
        sites[cluster] = Site(size, max(0, size - healthy), cluster in wanting)
    return sites


def _tolerated(spec: BudgetSpec, total: int) -> int | None:
    """Returns how many of all pods may be unavailable, rounded as Kubernetes does. It can be below zero."""
    if spec.min_available is not None:
        return total - scaled(spec.min_available, total, round_up=True)
    return None if spec.max_unavailable is None else scaled(spec.max_unavailable, total, round_up=True)


def _part_in(share: Share, site: Site, if_undivided: int) -> int:
    if share.min_available is not None:
        return site.size - share.min_available
    return if_undivided if share.max_unavailable is None else share.max_unavailable


def _is_confirmed(states: SiteStates, record: Applied, cluster: str, share: Share) -> bool:
    """Returns whether the cluster enforces its latest part, and has counted the evictions under the one before."""
    state = states.current(cluster, record.reference, share)
    return state is not None and state.phase == "applied" and (state.progress is None or state.progress.is_complete)
