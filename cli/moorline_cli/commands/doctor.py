"""`moorline doctor`. A part that was named must be there; one that is only tried by default is skipped if it is not."""

import asyncio
import os
from collections import Counter
from pathlib import Path

import typer

from moorline_cli import showing
from moorline_cli.doctoring import asking_bus, asking_cluster, judging_bus, judging_cluster
from moorline_cli.doctoring.checks import Check, counted
from moorline_cli.hub import Hub
from moorline_cli.looking import Part
from moorline_cli.options import DEFAULT_NATS, Output
from moorline_cli.terminal import printable, say
from moorline_common.endpoint import Endpoint
from moorline_common.errors import SettingsError, Unavailable
from moorline_kube.kubernetes import KubernetesCluster
from moorline_kube.port import FAILURES

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": None}


def run(kubeconfig: Path | None, nats: str | None, credentials: Path | None, parts: list[Part], output: Output) -> int:
    async def look() -> dict[Part, list[Check]]:
        found: dict[Part, list[Check]] = {part: [] for part in Part}
        if Part.CLUSTER in parts:
            found[Part.CLUSTER] = await examine_cluster(kubeconfig)
        if Part.BUS in parts:
            found[Part.BUS] = await examine_bus(Endpoint(nats or DEFAULT_NATS, credentials), bool(nats or credentials))
        return found

    found = asyncio.run(look())
    tally = Counter(check.status for checks in found.values() for check in checks)
    healthy = bool(tally["ok"]) and not tally["failed"]
    if not showing.as_data(output, {"healthy": healthy, **{part.value: checks for part, checks in found.items()}}):
        for part in parts:
            _show(part, found[part])
        counts = f"{tally['ok']} ok, {counted(tally['warning'], 'warning')}, {tally['skipped']} skipped"
        if tally["failed"]:
            say(f"{counted(tally['failed'], 'check')} failed; {counts}.", bold=True)
        else:
            say(f"Healthy: {counts}." if healthy else "Found nothing to check: give --kubeconfig or --nats.", bold=True)
    return 0 if healthy else 1


async def examine_cluster(named: Path | None) -> list[Check]:
    usual = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    if not named and not any(map(os.path.exists, usual.split(os.pathsep))):
        return [Check("kubernetes", "skipped", f"there is no {usual}; give --kubeconfig to check a cluster")]
    try:
        async with KubernetesCluster.open(named or Path(usual)) as api:
            facts = await asking_cluster.gather(api)
    except (SettingsError, *FAILURES) as error:
        if not named:
            return [Check("kubernetes", "skipped", f"the cluster of {usual} is out of reach: {error}")]
        if isinstance(error, SettingsError):
            raise
        return [Check("kubernetes", "failed", str(error), f"See that `kubectl --kubeconfig {named} version` works.")]
    if not named and not judging_cluster.runs_moorline(facts):
        message = f"no Moorline is to be seen in the cluster of {usual}; give --kubeconfig to check it anyway"
        return [Check("kubernetes", "skipped", message)]
    return list(judging_cluster.judge(facts))


async def examine_bus(where: Endpoint, named: bool) -> list[Check]:
    try:
        async with Hub.at(where) as hub:
            return list(judging_bus.judge(await asking_bus.gather(hub)))
    except Unavailable as error:
        if not named:
            return [Check("nats", "skipped", f"{error}; give --nats to check a fleet")]
        remedy = (
            "See that NATS runs there, and give a closed bus --credentials. In Kubernetes, reach it through the "
            "gateway or `kubectl -n moorline-hub port-forward service/moorline-nats 4222`."
        )
        return [Check("nats", "failed", str(error), remedy)]


def _show(part: Part, checks: list[Check]) -> None:
    say(part.capitalize(), bold=True)
    for each in checks:
        status = typer.style(f"{each.status:8}", fg=_COLOURS[each.status])
        typer.echo(f"  {status} {each.check:15} {printable(each.message)}")
        if each.remedy:
            say(f"  {'':24} To mend: {each.remedy}")
    say()
