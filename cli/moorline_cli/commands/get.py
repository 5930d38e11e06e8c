"""`moorline get`."""

import asyncio

from moorline_cli import showing
from moorline_cli.hub import Hub
from moorline_cli.options import Output
from moorline_cli.terminal import Failure, complain, usage
from moorline_model.meta import LabelSelector, parse_selector

_LISTS = ("pods", "clusters", "subnets")


def run(url: str, what: str, names: list[str], namespace: str | None, selector: str, output: Output) -> int:
    listed = what.lower().removesuffix("s") + "s"
    if listed not in _LISTS:
        raise Failure(f"cannot list {what!r}: use {', '.join(_LISTS)}", 2)
    if selector and listed == "subnets":
        raise Failure("-l selects pods and clusters, not subnets", 2)
    with usage():
        labels = parse_selector(selector)
    found = asyncio.run(_show(url, listed, set(names), namespace, labels, output))
    for name in sorted(set(names) - found):
        complain(f"{listed[:-1]}/{name} not found")
    return 0 if found >= set(names) else 1


async def _show(
    url: str, listed: str, names: set[str], namespace: str | None, labels: LabelSelector, output: Output
) -> set[str]:
    async with Hub.at(url) as hub:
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
        subnets = [subnet for subnet in await hub.subnets() if not names or subnet.name in names]
        if not showing.as_data(output, {listed: subnets}):
            showing.subnets(subnets)
        return {subnet.name for subnet in subnets}
