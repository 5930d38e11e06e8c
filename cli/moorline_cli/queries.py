"""What `get` shows: one kind's reports from a running fleet, narrowed by name, namespace and labels."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from moorline_cli.client import HubClient
from moorline_cli.resource_names import Name
from moorline_cli.terminal import complain
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import Unavailable
from moorline_model.api.reports import GroupReport
from moorline_model.k8s.meta import LabelSelector

Identity = tuple[str, str, str]
"""Cluster, namespace and name, as far as a kind has them. A pod has a cluster only if it is a second copy."""


@dataclass(frozen=True)
class Query:
    plural: str
    names: Sequence[Name]
    namespace: str | None
    labels: LabelSelector

    def takes(self, namespace: str | None, name: str, labels: dict[str, str], kind: str = "") -> bool:
        """A name's own namespace wins over -n. A group's may have its kind in front, as `get groups` prints it."""
        homes = (None, namespace, f"{kind}/{namespace}")
        return self.labels.matches(labels) and any(
            wanted.name in ("", name) and (namespace is None or (wanted.namespace or self.namespace) in homes)
            for wanted in self.names or [Name(None, "")]
        )


async def listed(hub: HubClient, query: Query, notice: Callable[[str], None] = complain) -> dict[Identity, Any]:
    if query.plural == "pods":
        keys = [(home, each.name) for each in query.names if (home := each.namespace or query.namespace)]
        entries = await hub.pods(keys if keys and len(keys) == len(query.names) else None)
        pods = (e.report for e in entries if query.takes(e.report.namespace, e.report.name, e.labels))
        found: dict[Identity, Any] = {}
        for pod in pods:
            is_copy = ("", pod.namespace, pod.name) in found
            found[(pod.cluster or "") if is_copy else "", pod.namespace, pod.name] = pod
        return found
    if query.plural == "clusters":
        fleet = await hub.call(subjects.LIST_CLUSTERS, m.Empty())
        if fleet.awaited:
            notice(f"the hub is recovering, and waits to hear what these hold: {', '.join(fleet.awaited)}")
        return {("", "", c.name): c for c in fleet.clusters if query.takes(None, c.name, c.labels)}
    if query.plural == "subnets":
        labels = await hub.subnet_labels() if query.labels.match_expressions else {}
        return {("", "", s.name): s for s in await hub.subnets() if query.takes(None, s.name, labels.get(s.name, {}))}
    groups = ((group, group.group.split("/")) for group in await groups_of(hub, notice))
    return {
        (group.cluster, f"{kind}/{namespace}", name): group
        for group, (kind, namespace, name) in groups
        if query.takes(namespace, name, group.labels, kind)
    }


async def groups_of(hub: HubClient, notice: Callable[[str], None] = complain) -> list[GroupReport]:
    async def of(cluster: str) -> m.Groups:
        try:
            return await hub.bus.call(subjects.GROUPS, m.Empty(), cluster)
        except Unavailable:
            notice(silence_of(cluster))
            return m.Groups(scaling=True)

    answers = await asyncio.gather(*map(of, await hub.cluster_names()))
    if answers and not any(answer.scaling for answer in answers):
        notice("no agent runs with --scaling")
    return [group for answer in answers for group in answer.groups]


def silence_of(cluster: str) -> str:
    return f"cluster {cluster} does not answer, so its groups are missing"
