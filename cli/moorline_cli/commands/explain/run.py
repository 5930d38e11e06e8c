"""`moorline explain`."""

import asyncio
import contextlib
from collections.abc import Iterable

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.commands.explain.advice import next_steps
from moorline_cli.commands.explain.situation import Conclusion, cluster_lines, conclude, scarcity_lines
from moorline_cli.options import Output
from moorline_cli.resource_names import LISTED, plural_of
from moorline_cli.terminal import CommandError, say
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.endpoint import Endpoint
from moorline_common.errors import Unavailable


def run(nats: Endpoint, words: list[str], namespace: str, output: Output, cluster: str | None = None) -> int:
    *kind, pod = words
    if kind and not (len(kind) == 1 and plural_of(kind[0], LISTED) == "pods"):
        raise CommandError("explain takes one pod", 2)
    prefix, _, name = pod.rpartition("/")
    request = m.Explain((namespace if prefix in ("", "po", "pod", "pods") else prefix, name), cluster)
    told, finding = asyncio.run(_ask(nats, request))
    steps = next_steps(finding, told)
    document = {"summary": finding.sentence, "situation": finding.situation, "pod": told.pod}
    if not printers.as_data(
        output, {**document, "clusters": told.clusters, "addresses": told.addresses, "next": steps}
    ):
        say(finding.sentence, bold=True)
        for verdict in told.clusters:
            _section(f"Cluster {verdict.cluster}", cluster_lines(verdict, told))
        for scarcity in told.addresses:
            _section(f"Who has {scarcity.what}", scarcity_lines(scarcity))
        if told.pod.attachments:
            say()
            printers.pods([told.pod], wide=output is Output.WIDE)
        if steps:
            _section("What to do", steps)
    return 0 if told.pod.state in ("placed", "succeeded") else 1


async def _ask(nats: Endpoint, request: m.Explain) -> tuple[m.Explanation, Conclusion]:
    async with HubClient.at(nats) as hub:
        told, subnets = await hub.call(subjects.EXPLAIN, request), tuple[m.SubnetReport, ...]()
        if told.clusters:
            with contextlib.suppress(Unavailable):
                subnets = (await hub.bus.call(subjects.LIST_SUBNETS, m.Empty())).subnets
        return told, conclude(told, subnets, await hub.clusters() if subnets else ())


def _section(title: str, lines: Iterable[str]) -> None:
    say()
    say(title)
    for line in lines:
        say(f"  {line}")
