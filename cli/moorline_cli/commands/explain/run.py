"""Asks the hub about one pod or workload, and prints its situation, what each cluster says, and what to do."""

import asyncio
from collections.abc import Iterable

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.commands.explain.answer import Answer, answer_for
from moorline_cli.options import Output
from moorline_cli.queries import kind_of_plural
from moorline_cli.resource_names import LISTED, WORKLOADS, plural_of
from moorline_cli.terminal import CommandError, say
from moorline_common import messages as m
from moorline_common.bus.endpoint import Endpoint
from moorline_model.api.reports import ObjectReport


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
    answer = asyncio.run(_ask(nats, request))
    explanation = answer.explanation
    document = {
        "summary": answer.headline,
        "situation": answer.situation,
        "pod": explanation.pod,
        "clusters": explanation.clusters,
        "addresses": explanation.addresses,
        "next": answer.steps,
    }
    if not printers.as_data(output, document | ({"workload": workload} if workload else {})):
        if workload:
            say()
        say(answer.headline, bold=True)
        for section in answer.sections:
            _section(section.title, section.lines)
        if explanation.pod.attachments:
            say()
            printers.pods([explanation.pod], wide=output is Output.WIDE)
        if answer.steps:
            _section("What to do", answer.steps)
    return 0 if explanation.pod.state in ("placed", "succeeded") else 1


async def _ask(nats: Endpoint, request: m.Explain) -> Answer:
    async with HubClient.at(nats) as hub:
        return await answer_for(hub, request)


def _section(title: str, lines: Iterable[str]) -> None:
    say()
    say(title)
    for line in lines:
        say(f"  {line}")
