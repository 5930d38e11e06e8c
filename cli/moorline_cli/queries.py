"""What `get` shows: one kind's reports from a running fleet, narrowed by name, namespace and labels."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from moorline_cli.client import HubClient
from moorline_cli.resource_names import Name
from moorline_cli.terminal import CommandError, complain, usage
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import Unavailable
from moorline_model import kinds
from moorline_model.api.reports import GroupReport, VlanPoolReport
from moorline_model.applications.objects import BUILT_IN_KINDS
from moorline_model.k8s.meta import LabelSelector
from moorline_model.network.addresses import AddressSet, parse_address, parse_block

_KINDS = (*BUILT_IN_KINDS.values(), kinds.POD, kinds.SUBNET, kinds.VLAN_POOL)
Identity = tuple[str, str, str]
"""Cluster, namespace and name, as far as a kind has them. A pod has a cluster only if it is a second copy."""


@dataclass(frozen=True)
class Query:
    plural: str
    names: Sequence[Name]
    namespace: str | None
    labels: LabelSelector

    def takes(self, namespace: str | None, name: str, labels: dict[str, str], kind: str = "") -> bool:
        """Returns whether the query selects an object. A name's own namespace wins over -n.

        A group's namespace may have its kind in front, as `get groups` prints it.
        """
        homes = (None, namespace, f"{kind}/{namespace}")
        return self.labels.matches(labels) and any(
            wanted.name in ("", name) and (namespace is None or (wanted.namespace or self.namespace) in homes)
            for wanted in self.names or [Name(None, "")]
        )


class Notice(NamedTuple):
    """Something that the user should know about a listing."""

    text: str
    silent_cluster: str | None = None
    """Set if that cluster's reports are missing from the listing."""


def _complain(notice: Notice) -> None:
    complain(notice.text)


async def listed(hub: HubClient, query: Query, notify: Callable[[Notice], None] = _complain) -> dict[Identity, Any]:
    """Returns the reports that the query selects."""
    if query.plural == "pods":
        return {identity: entry.report for identity, entry in (await pod_entries(hub, query, notify)).items()}
    if query.plural == "clusters":
        fleet = await hub.call(subjects.LIST_CLUSTERS, m.Empty())
        if fleet.awaited:
            notify(Notice(f"the hub is recovering, and waits to hear what these hold: {', '.join(fleet.awaited)}"))
        return {
            ("", "", cluster.name): cluster
            for cluster in fleet.clusters
            if query.takes(None, cluster.name, cluster.labels)
        }
    if query.plural == "subnets":
        labels = await hub.subnet_labels() if query.labels.match_expressions else {}
        subnets = await hub.subnets()
        return {
            ("", "", subnet.name): subnet
            for subnet in subnets
            if query.takes(None, subnet.name, labels.get(subnet.name, {}))
        }
    if query.plural == "vlanpools":
        pools = (await hub.call(subjects.BOOKS, m.Empty())).vlan_pools
        return {
            ("", "", pool.name): VlanPoolReport.of(pool)
            for pool in pools
            if query.takes(None, pool.name, pool.metadata.labels)
        }
    if query.plural != "groups":
        return {identity: entry.report for identity, entry in (await applied_objects(hub, query)).items()}
    found = {}
    for group in await groups_of(hub, notify):
        kind, namespace, name = group.group.split("/")
        if query.takes(namespace, name, group.labels, kind):
            found[group.cluster, f"{kind}/{namespace}", name] = group
    return found


def kind_of_plural(plural: str) -> str:
    return next((kind.name for kind in _KINDS if kind.plural == plural), plural)


async def applied_objects(
    hub: HubClient, query: Query, *, with_manifests: bool = False
) -> dict[Identity, m.ObjectEntry]:
    kind = kind_of_plural(query.plural)
    entries = await hub.objects(kinds=[kind], with_manifests=with_manifests)
    if not entries and kind not in BUILT_IN_KINDS and kind not in await hub.further_kinds():
        raise CommandError(f"cannot list {kind!r}: no site's agent has it in --allow-kind", 2)
    return {
        ("", *entry.reference.key): entry
        for entry in entries
        if query.takes(entry.report.namespace or None, entry.report.name, entry.labels)
    }


async def pod_entries(
    hub: HubClient, query: Query, notify: Callable[[Notice], None] = _complain
) -> dict[Identity, m.PodEntry]:
    keys = [(namespace, name.name) for name in query.names if (namespace := name.namespace or query.namespace)]
    found: dict[Identity, m.PodEntry] = {}
    for entry in await hub.pods(keys if keys and len(keys) == len(query.names) else None):
        pod = entry.report
        if query.takes(pod.namespace, pod.name, entry.labels):
            is_copy = ("", pod.namespace, pod.name) in found
            found[(pod.cluster or "") if is_copy else "", pod.namespace, pod.name] = entry
    for cluster in sorted(hub.silent):
        notify(Notice(f"cluster {cluster} does not answer, so its workloads' pods are missing", silent_cluster=cluster))
    return found


async def groups_of(hub: HubClient, notify: Callable[[Notice], None] = _complain) -> list[GroupReport]:
    """Returns the node groups of every cluster that answers."""

    async def ask(cluster: str) -> m.Groups:
        try:
            return await hub.bus.call(subjects.GROUPS, m.Empty(), cluster)
        except Unavailable:
            notify(Notice(f"cluster {cluster} does not answer, so its groups are missing", silent_cluster=cluster))
            return m.Groups(scaling=True)

    answers = await asyncio.gather(*map(ask, await hub.cluster_names()))
    if answers and not any(answer.scaling for answer in answers):
        notify(Notice("no agent runs with --scaling"))
    return [group for answer in answers for group in answer.groups]


def addresses_in(text: str) -> AddressSet:
    """Reads an argument that is an address, a range or a CIDR.

    `10.0.0.7/24`, as `get pods` prints an address, is that one address; `10.0.0.0/24` is all of them.
    """
    if not text.strip():
        raise CommandError("the address is empty: give an address, a range or a CIDR", 2)
    with usage():
        first, last = parse_block(text)
        host = parse_address(text.partition("/")[0]) if "/" in text else first
    return AddressSet([(first, last) if host == first else (host, host)])
