"""Asks the hub about one pod, and words the answer. `moorline explain` and the page both show it."""

import contextlib
from typing import NamedTuple

from moorline_cli.client import HubClient
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import Unavailable
from moorline_model.explain.advice import next_steps
from moorline_model.explain.findings import ClusterVerdict, Scarcity
from moorline_model.explain.situation import Situation, conclude
from moorline_model.explain.text import cluster_lines, headline, scarcity_lines


class Section(NamedTuple):
    """What one cluster says about the pod, or who has the addresses that it lacks."""

    title: str
    lines: list[str]
    verdict: ClusterVerdict | None = None
    scarcity: Scarcity | None = None


class Answer(NamedTuple):
    explanation: m.Explanation
    situation: Situation
    headline: str
    sections: list[Section]
    steps: list[str]
    """What to do."""


async def answer_for(hub: HubClient, request: m.Explain) -> Answer:
    """Raises Rejected if there is no such pod, and Unavailable."""
    explanation = await hub.call(subjects.EXPLAIN, request)
    subnets: tuple[m.SubnetReport, ...] = ()
    if explanation.clusters:
        with contextlib.suppress(Unavailable):
            subnets = (await hub.bus.call(subjects.LIST_SUBNETS, m.Empty())).subnets
    conclusion = conclude(explanation, subnets, await hub.clusters() if subnets else ())
    sections = [
        Section(f"Cluster {verdict.cluster}", list(cluster_lines(verdict, explanation)), verdict=verdict)
        for verdict in explanation.clusters
    ]
    sections += [
        Section(f"Who has {scarcity.what}", list(scarcity_lines(scarcity)), scarcity=scarcity)
        for scarcity in explanation.addresses
    ]
    return Answer(
        explanation=explanation,
        situation=conclusion.situation,
        headline=headline(conclusion, explanation),
        sections=sections,
        steps=next_steps(conclusion, explanation),
    )
