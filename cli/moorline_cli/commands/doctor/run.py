"""`moorline doctor` checks a cluster and a fleet's bus, and says how to mend each fault.

A part that the user named must be there. One that is only tried by default is skipped if it is not.
"""

import asyncio
import os
from collections import Counter
from pathlib import Path

import typer

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.commands.doctor import bus_checks, cluster_checks, gather_bus, gather_cluster
from moorline_cli.commands.doctor.results import Check
from moorline_cli.options import DEFAULT_NATS, DoctorPart, Output
from moorline_cli.terminal import printable, say
from moorline_cli.wording import counted
from moorline_common.bus.endpoint import Endpoint
from moorline_common.errors import RemoteError, SettingsError, Unavailable
from moorline_kube.rest import RestClient

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": None}


def run(
    kubeconfig: Path | None, nats: str | None, credentials: Path | None, parts: list[DoctorPart], output: Output
) -> int:
    async def examine() -> dict[DoctorPart, list[Check]]:
        found: dict[DoctorPart, list[Check]] = {part: [] for part in DoctorPart}
        if DoctorPart.CLUSTER in parts:
            found[DoctorPart.CLUSTER] = await examine_cluster(kubeconfig)
        if DoctorPart.BUS in parts:
            endpoint = Endpoint(nats or DEFAULT_NATS, credentials)
            found[DoctorPart.BUS] = await examine_bus(endpoint, named=bool(nats or credentials))
        return found

    found = asyncio.run(examine())
    tally = Counter(check.status for checks in found.values() for check in checks)
    healthy = bool(tally["ok"]) and not tally["failed"]
    if not printers.as_data(output, {"healthy": healthy, **{part.value: checks for part, checks in found.items()}}):
        for part in parts:
            _show(part, found[part])
        counts = f"{tally['ok']} ok, {counted(tally['warning'], 'warning')}, {tally['skipped']} skipped"
        if tally["failed"]:
            say(f"{counted(tally['failed'], 'check')} failed; {counts}.", bold=True)
        else:
            say(f"Healthy: {counts}." if healthy else "Found nothing to check: give --kubeconfig or --nats.", bold=True)
    return 0 if healthy else 1


async def examine_cluster(named: Path | None) -> list[Check]:
    """Checks the cluster of the named kubeconfig, or else of the default one."""
    default = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    if not named and not any(map(os.path.exists, default.split(os.pathsep))):
        return [Check("kubernetes", "skipped", f"there is no {default}; give --kubeconfig to check a cluster")]
    try:
        async with RestClient.open(named or Path(default)) as api:
            facts = await gather_cluster.gather(api)
    except (SettingsError, RemoteError) as error:
        if not named:
            return [Check("kubernetes", "skipped", f"the cluster of {default} is out of reach: {error}")]
        if isinstance(error, SettingsError):
            raise
        return [Check("kubernetes", "failed", str(error), f"See that `kubectl --kubeconfig {named} version` works.")]
    if not named and not cluster_checks.runs_moorline(facts):
        message = f"no Moorline is to be seen in the cluster of {default}; give --kubeconfig to check it anyway"
        return [Check("kubernetes", "skipped", message)]
    return list(cluster_checks.judge(facts))


async def examine_bus(where: Endpoint, named: bool) -> list[Check]:
    """Checks the fleet on a bus. A bus that is out of reach is a failure only if the user named it."""
    try:
        async with HubClient.at(where) as hub:
            return list(bus_checks.judge(await gather_bus.gather(hub)))
    except Unavailable as error:
        if not named:
            return [Check("nats", "skipped", f"{error}; give --nats to check a fleet")]
        remedy = (
            "See that NATS runs there, and give a closed bus --credentials. In Kubernetes, reach it through the "
            "gateway or `kubectl -n moorline-hub port-forward service/moorline-nats 4222`."
        )
        return [Check("nats", "failed", str(error), remedy)]


def _show(part: DoctorPart, checks: list[Check]) -> None:
    say(part.capitalize(), bold=True)
    for result in checks:
        status = typer.style(f"{result.status:8}", fg=_COLOURS[result.status])
        typer.echo(f"  {status} {result.check:15} {printable(result.message)}")
        if result.remedy:
            say(f"  {'':24} To mend: {result.remedy}")
    say()
