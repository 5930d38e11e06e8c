"""`moorline demo` runs the real services on a simulated fleet."""

import asyncio
import statistics
from collections.abc import Callable

import msgspec
import typer

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.commands.up.run import bring_up, demo_file
from moorline_cli.local.processes import Child, run_until_signalled, stop
from moorline_cli.local.stack import Stack, nats_server
from moorline_cli.queries import groups_of
from moorline_cli.terminal import CommandError, say, table
from moorline_common.messages import ObjectEntry, PodEntry, Reference
from moorline_manifests.reader import read_texts
from moorline_model.api.reports import ObjectReport, Timings
from moorline_model.applications.objects import DEPLOYMENT
from moorline_model.k8s.meta import Key

_TIMEOUT_SECONDS = 30
_ROUTER, _RADIO = (Reference(DEPLOYMENT, "default", name) for name in ("router", "radio"))


def run() -> None:
    nats_server()
    if signal_number := run_until_signalled(_demo()):
        raise typer.Exit(128 + signal_number)


async def _demo() -> None:
    say(
        "Starting NATS, a scheduler, the ipam service, and three simulated clusters with their agents and node drivers."
    )
    with Stack.inside(None) as stack:
        await bring_up(stack, [demo_file("fleet.yaml")], {}, scheduler_flags=["--failover-seconds", "1"])
        async with HubClient.at(stack.url) as hub:
            say()
            printers.clusters(await hub.clusters())
            await _tour(hub)
            await _roll_and_fail_over(hub, stack.services["agent-edge-a"])
    say()
    say("Everything is stopped again. `moorline up` keeps this fleet running for your own manifests.")


async def _tour(hub: HubClient) -> None:
    _step("1. A Deployment of six routers, each with a VLAN and two addresses, is divided over the fleet.")
    await _submit(hub, "routers.yaml")
    await _show_pods_of(hub, _ROUTER)

    _step(
        "2. Two gateways want VLAN 300 and prefer node edge-a-1. A NIC carries a VLAN id once, so the second moves on."
    )
    await _show(hub, await _submit(hub, "gateways.yaml"), _running)

    _step("3. Four probes want an address from a subnet that has three.")
    probes = await _submit(hub, "probes.yaml")
    entries = await _show(hub, probes, lambda entry: _running(entry) or _exhausted(entry))
    leaving = next(entry.report for entry in entries if _running(entry))

    _step(f"4. {leaving.name} is deleted. Once its node confirms, its address goes to the probe that waited.")
    await hub.delete([Reference(kind="Pod", namespace=leaving.namespace, name=leaving.name)])
    await _show(hub, [key for key in probes if key[1] != leaving.name], _running)
    say()
    printers.subnets(await hub.subnets())

    _step("5. Two radios need eth1, which no node has. A node group's template has it, so the group wakes from zero.")
    printers.groups(await groups_of(hub))
    say()
    await _submit(hub, "radios.yaml")
    await _show_pods_of(hub, _RADIO)

    timings = [entry.timings for entry in await hub.pods() if entry.timings]
    _step(f"6. The phases of {len(timings)} commits in the cluster agents, in milliseconds.")
    rows = []
    for phase in msgspec.structs.fields(Timings):
        milliseconds = [getattr(timing, phase.name) for timing in timings]
        rows.append((phase.encode_name, f"{statistics.median(milliseconds):.3f}", f"{max(milliseconds):.3f}"))
    table(["PHASE", "MEDIAN", "MAX"], rows)


async def _roll_and_fail_over(hub: HubClient, agent: Child) -> None:
    _step("7. The routers are applied again, with three replicas and a new image. One cluster rolls at a time.")
    name, text = demo_file("routers.yaml")
    await hub.apply(read_texts([(name, text.replace("replicas: 6", "replicas: 3").replace(":1.37", ":1.38"))]))
    printers.applied([await _until(hub, _ROUTER, _ready)])

    _step("8. Cluster edge-a stops answering. After the failover time, here a second, its router starts elsewhere.")
    await asyncio.to_thread(stop, [agent])
    printers.applied([await _until(hub, _ROUTER, lambda report: _ready(report) and bool(report.reason))])

    _step("9. edge-a is back. Its router is one too many, and is removed.")
    agent.start()
    printers.applied([await _until(hub, _ROUTER, lambda report: _ready(report) and not report.reason)])


def _ready(report: ObjectReport) -> bool:
    return report.state == "ready"


async def _until(hub: HubClient, workload: Reference, settled: Callable[[ObjectReport], bool]) -> ObjectReport:
    def is_done(entry: ObjectEntry) -> bool:
        return settled(entry.report)

    (entry,) = await hub.wait_for_objects([workload], is_done, _TIMEOUT_SECONDS)
    if not is_done(entry):
        raise CommandError(f"{workload} is still {entry.report.state} after {_TIMEOUT_SECONDS} s")
    return entry.report


async def _show_pods_of(hub: HubClient, workload: Reference) -> None:
    await _until(hub, workload, _ready)
    printers.pods([entry.report for entry in await hub.pods(workloads=[workload])])


def _step(text: str) -> None:
    say()
    say(text, bold=True)


def _running(entry: PodEntry) -> bool:
    return entry.report.phase == "Running"


def _exhausted(entry: PodEntry) -> bool:
    return {shortage.code for shortage in entry.report.shortages} == {"subnet-exhausted"}


async def _submit(hub: HubClient, name: str) -> list[Key]:
    receipts = await hub.apply(read_texts([demo_file(name)]))
    return [(receipt.object.namespace, receipt.object.name) for receipt in receipts if receipt.object.kind == "Pod"]


async def _show(hub: HubClient, pods: list[Key], settled: Callable[[PodEntry], bool]) -> list[PodEntry]:
    """Waits for the pods to settle, then prints and returns them."""
    entries = await hub.wait(pods, settled, _TIMEOUT_SECONDS)
    printers.pods([entry.report for entry in entries])
    if len(entries) < len(pods) or not all(map(settled, entries)):
        raise CommandError(f"the pods did not settle within {_TIMEOUT_SECONDS} s")
    return entries
