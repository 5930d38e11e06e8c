"""Asks the hub about one pod, and prints its situation, what each cluster says, and what to do."""

import asyncio
import contextlib
from collections.abc import Iterable

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.options import Output
from moorline_cli.resource_names import LISTED, plural_of
from moorline_cli.terminal import CommandError, say
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.endpoint import Endpoint
from moorline_common.errors import Unavailable
from moorline_model.explain.advice import next_steps
from moorline_model.explain.situation import Conclusion, conclude
from moorline_model.explain.text import cluster_lines, headline, scarcity_lines


def run(nats: Endpoint, words: list[str], namespace: str, output: Output, cluster: str | None = None) -> int:
    *kind, pod = words
    if kind and not (len(kind) == 1 and plural_of(kind[0], LISTED) == "pods"):
        raise CommandError("explain takes one pod", 2)
    prefix, _, name = pod.rpartition("/")
    request = m.Explain((namespace if prefix in ("", "po", "pod", "pods") else prefix, name), cluster)
    explanation, conclusion = asyncio.run(_ask(nats, request))
    steps = next_steps(conclusion, explanation)
    first_line = headline(conclusion, explanation)
    document = {
        "summary": first_line,
        "situation": conclusion.situation,
        "pod": explanation.pod,
        "clusters": explanation.clusters,
        "addresses": explanation.addresses,
        "next": steps,
    }
    if not printers.as_data(output, document):
        say(first_line, bold=True)
        for verdict in explanation.clusters:
            _section(f"Cluster {verdict.cluster}", cluster_lines(verdict, explanation))
        for scarcity in explanation.addresses:
            _section(f"Who has {scarcity.what}", scarcity_lines(scarcity))
        if explanation.pod.attachments:
            say()
            printers.pods([explanation.pod], wide=output is Output.WIDE)
        if steps:
            _section("What to do", steps)
    return 0 if explanation.pod.state in ("placed", "succeeded") else 1


async def _ask(nats: Endpoint, request: m.Explain) -> tuple[m.Explanation, Conclusion]:
    async with HubClient.at(nats) as hub:
        explanation = await hub.call(subjects.EXPLAIN, request)
        subnets: tuple[m.SubnetReport, ...] = ()
        if explanation.clusters:
            with contextlib.suppress(Unavailable):
                subnets = (await hub.bus.call(subjects.LIST_SUBNETS, m.Empty())).subnets
        return explanation, conclude(explanation, subnets, await hub.clusters() if subnets else ())


def _section(title: str, lines: Iterable[str]) -> None:
    say()
    say(title)
    for line in lines:
        say(f"  {line}")
