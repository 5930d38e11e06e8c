"""`moorline explain`."""

import asyncio

from moorline_cli import showing
from moorline_cli.explaining import findings, sentence
from moorline_cli.hub import Hub
from moorline_cli.options import Output
from moorline_cli.terminal import say
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.endpoint import Endpoint


def run(nats: Endpoint, pod: str, namespace: str, output: Output) -> int:
    prefix, _, name = pod.rpartition("/")
    request = m.Explain((namespace if prefix in ("", "pod", "pods") else prefix, name))

    async def ask() -> m.Explanation:
        async with Hub.at(nats) as hub:
            return await hub.call(subjects.EXPLAIN, request)

    told = asyncio.run(ask())
    if not showing.as_data(output, {"summary": sentence(told), "pod": told.pod, "clusters": told.clusters}):
        say(sentence(told), bold=True)
        for verdict in told.clusters:
            say()
            say(verdict.cluster)
            for line in findings(verdict):
                say(f"  {line}")
        if told.pod.attachments:
            say()
            showing.pods([told.pod], wide=output is Output.WIDE)
    return 0 if told.pod.state in ("placed", "succeeded") else 1
