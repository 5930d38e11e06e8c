"""`moorline get`."""

import asyncio

from moorline_cli import showing
from moorline_cli.hub import Hub
from moorline_cli.options import Output
from moorline_cli.terminal import Failure, complain, usage
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.endpoint import Endpoint
from moorline_common.errors import Unavailable
from moorline_model.meta import LabelSelector, parse_selector
from moorline_model.reports import GroupReport

_LISTS = ("pods", "clusters", "subnets", "groups")


def run(nats: Endpoint, what: str, names: list[str], namespace: str | None, selector: str, output: Output) -> int:
    listed = what.lower().removesuffix("s") + "s"
    if listed not in _LISTS:
        raise Failure(f"cannot list {what!r}: use {', '.join(_LISTS)}", 2)
    if selector and listed in ("subnets", "groups"):
        raise Failure(f"-l selects pods and clusters, not {listed}", 2)
    with usage():
        labels = parse_selector(selector)
    found = asyncio.run(_show(nats, listed, set(names), namespace, labels, output))
    for name in sorted(set(names) - found):
        complain(f"{listed[:-1]}/{name} not found")
    return 0 if found >= set(names) else 1


async def _show(
    nats: Endpoint, listed: str, names: set[str], namespace: str | None, labels: LabelSelector, output: Output
) -> set[str]:
    async with Hub.at(nats) as hub:
        if listed == "pods":
            pods = [
                e.report
                for e in await hub.pods()
                if labels.matches(e.labels) and namespace in (None, e.report.namespace)
            ]
            pods = [pod for pod in pods if not names or pod.name in names]
            if not showing.as_data(output, {listed: pods}):
                showing.pods(pods, wide=output is Output.WIDE)
            return {pod.name for pod in pods}
        if listed == "clusters":
            clusters = [c for c in await hub.clusters() if labels.matches(c.labels) and (not names or c.name in names)]
            if not showing.as_data(output, {listed: clusters}):
                showing.clusters(clusters)
            return {cluster.name for cluster in clusters}
        if listed == "groups":
            groups = [each for each in await groups_of(hub) if not names or not names.isdisjoint(_names(each.group))]
            groups = [each for each in groups if namespace in (None, each.group.split("/")[1])]
            if not showing.as_data(output, {listed: groups}):
                showing.groups(groups, wide=output is Output.WIDE)
            return {name for each in groups for name in _names(each.group)}
        subnets = [subnet for subnet in await hub.subnets() if not names or subnet.name in names]
        if not showing.as_data(output, {listed: subnets}):
            showing.subnets(subnets)
        return {subnet.name for subnet in subnets}


def _names(group: str) -> set[str]:
    return {group, group.rpartition("/")[2]}


async def groups_of(hub: Hub) -> list[GroupReport]:
    async def of(cluster: str) -> m.Groups:
        try:
            return await hub.bus.call(subjects.GROUPS, m.Empty(), cluster)
        except Unavailable:
            complain(f"cluster {cluster} does not answer, so its groups are missing")
            return m.Groups(scaling=True)

    answers = await asyncio.gather(*map(of, await hub.cluster_names()))
    if answers and not any(answer.scaling for answer in answers):
        complain("no agent runs with --scaling")
    return [group for answer in answers for group in answer.groups]
