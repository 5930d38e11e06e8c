"""Asks the hub about one pod or workload, and prints its situation, what each cluster says, and what to do."""

import asyncio
import contextlib
from collections.abc import Iterable

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.options import Output
from moorline_cli.queries import kind_of_plural
from moorline_cli.resource_names import LISTED, WORKLOADS, plural_of
from moorline_cli.terminal import CommandError, say
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.endpoint import Endpoint
from moorline_common.errors import Unavailable
from moorline_model.api.reports import ObjectReport
from moorline_model.explain.advice import next_steps
from moorline_model.explain.situation import Conclusion, conclude
from moorline_model.explain.text import cluster_lines, headline, scarcity_lines


def run(nats: Endpoint, words: list[str], namespace: str, output: Output, cluster: str | None = None) -> int:
    *kind, subject = words
    prefix, _, name = subject.rpartition("/")
    plural = plural_of(kind[0] if kind else prefix.partition("/")[0], LISTED)
    if len(kind) <= 1 and plural in WORKLOADS:
        own_namespace = prefix if kind else prefix.partition("/")[2]
        return _explain_workload(nats, m.Reference(kind_of_plural(plural), own_namespace or namespace, name), output)
    if kind and not (len(kind) == 1 and plural == "pods"):
        raise CommandError("explain takes one pod or workload", 2)
    return _explain_pod(
        nats, m.Explain((namespace if prefix in ("", "po", "pod", "pods") else prefix, name), cluster), output
    )


def _explain_workload(nats: Endpoint, workload: m.Reference, output: Output) -> int:
    """Prints how far the workload has come, and explains the first of its pods that waits."""

    async def ask() -> tuple[list[m.ObjectEntry], list[m.PodEntry]]:
        async with HubClient.at(nats) as hub:
            return await hub.objects([workload]), await hub.pods(workloads=[workload])

    entries, pods = asyncio.run(ask())
    if not entries:
        raise CommandError(f"no {workload} was applied in namespace {workload.namespace}")
    report = entries[0].report
    waiting = next((pod.report for pod in pods if pod.report.state in ("pending", "scaling", "invalid")), None)
    if output not in (Output.JSON, Output.YAML):
        printers.applied([report], with_kind=True)
    if waiting:
        cluster = waiting.cluster if waiting.cluster in {share.cluster for share in report.clusters} else None
        _explain_pod(nats, m.Explain((waiting.namespace, waiting.name), cluster), output, report)
    else:
        printers.as_data(output, {"workload": report})
    return 0 if report.state in ("ready", "complete") else 1


def _explain_pod(nats: Endpoint, request: m.Explain, output: Output, workload: ObjectReport | None = None) -> int:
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
    if not printers.as_data(output, document | ({"workload": workload} if workload else {})):
        if workload:
            say()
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
