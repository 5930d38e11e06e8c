"""`moorline up` runs NATS and the services on this machine, for simulated or real clusters, until it is stopped."""

import asyncio
import itertools
import re
import shutil
import time
from collections.abc import Sequence
from importlib.resources import files as packaged
from pathlib import Path

import yaml

from moorline_cli.client import HubClient
from moorline_cli.local.processes import run_until_signalled
from moorline_cli.local.stack import Stack, nats_server
from moorline_cli.manifest_files import show_receipts
from moorline_cli.submission import IPAM_KINDS
from moorline_cli.terminal import CommandError, complain, say, table, usage
from moorline_manifests.contents import Manifests
from moorline_manifests.findings import InputError
from moorline_manifests.fleets import fleet_of
from moorline_manifests.reader import read_texts
from moorline_manifests.yaml.files import texts
from moorline_model.k8s.meta import check_name
from moorline_model.nested import dig, mappings

_FIRST_GRANT_SECONDS = 3


def demo_file(name: str) -> tuple[str, str]:
    """Returns the name and the text of a packaged demo file."""
    return name, packaged("moorline_cli").joinpath("demo_files", name).read_text()


def run(
    files: list[str],
    kubeconfigs: list[str],
    state_dir: Path | None,
    port: int,
    schedulers: int,
    *,
    metrics_port: int,
    simulate_nodes: bool,
    scaling: bool,
    webhook_host: str | None,
    log_level: str,
    failover_seconds: float,
) -> None:
    real = _real_clusters(kubeconfigs)
    sources = list(texts(files))
    read_texts(sources)  # so that a bad file is reported before anything starts
    nats_server()

    async def main() -> None:
        with Stack.inside(state_dir) as stack:
            stack.first_metrics_port = metrics_port
            has_fleet = sources or real or (stack.folder / "fleet").exists()
            fleet = sources if has_fleet else [demo_file("fleet.yaml")]
            await bring_up(
                stack,
                fleet,
                real,
                port,
                schedulers,
                simulate_nodes=simulate_nodes,
                scaling=scaling,
                webhook_host=webhook_host,
                log_level=log_level,
                scheduler_flags=["--failover-seconds", str(failover_seconds)],
            )
            rows = (
                (name, child.process.pid, f"http://{stack.address(name)}/metrics")
                for name, child in stack.services.items()
            )
            table(["SERVICE", "PID", "METRICS"], rows)
            say()
            if real and simulate_nodes:
                say("Nodes that have no kubelet are simulated; --real-nodes-only turns that off.")
            for name in real:
                logged = stack.services[f"agent-{name}"].logged()
                if found := re.search(r'running without admission webhooks[^"]*', logged):
                    complain(f"the agent of {name} is {found[0]}. See --webhook-host")
            say(f"Logs are in {stack.folder / 'logs'}. Stop with Ctrl-C.")
            say(f"Moorline is ready at {stack.url}", bold=True)
            await _supervise(stack)

    run_until_signalled(main())


async def bring_up(
    stack: Stack,
    sources: list[tuple[str, str]],
    real: dict[str, Path],
    port: int = 0,
    schedulers: int = 1,
    *,
    simulate_nodes: bool = True,
    scaling: bool = False,
    webhook_host: str | None = None,
    log_level: str = "info",
    scheduler_flags: Sequence[str] = (),
) -> None:
    """Starts a fleet on the stack, applies its Subnets, and waits a moment for their first grants.

    With no sources, a state folder's earlier fleet comes back. With real clusters, the sources give only ipam's kinds.
    Their agents serve webhooks at `webhook_host`, at an address of their own choice if that is empty, or not at all.
    """
    saved = stack.folder / "fleet"
    manifests = read_texts(sources)
    for notice in (*manifests.notices, *manifests.skipped):
        complain(notice)
    if sources and not real:
        shutil.rmtree(saved, ignore_errors=True)
        saved.mkdir()
        for number, (_, text) in enumerate(sources):
            (saved / f"{number:05}.yaml").write_text(text, encoding="utf-8")
    fleet = fleet_of(manifests if sources or real else read_texts(texts([str(saved)])))
    if sources and fleet.pods:
        complain(f"not submitting the {len(fleet.pods)} unbound pod(s) in the files: `moorline apply` does that")
    if real and any(contents.objects for contents in fleet.clusters.values()):
        complain("with --kubeconfig, only the Subnets and VlanPools in the files are used")
    stack.log_level = log_level
    await stack.start_nats(port)
    stack.start_hub(schedulers, next(iter(real.values()), None), scheduler_flags)
    for name, kubeconfig in real.items():
        stack.start_real(name, kubeconfig, simulate_nodes=simulate_nodes, scaling=scaling, webhook_host=webhook_host)
    if not real:
        for name in fleet.clusters:
            stack.start_simulated(name, saved)
    await stack.ready()
    async with HubClient.at(stack.url) as hub:
        show_receipts(
            await hub.apply(Manifests([item for item in manifests.items if item.kind in IPAM_KINDS])), quiet=True
        )
        deadline = time.monotonic() + _FIRST_GRANT_SECONDS
        while time.monotonic() < deadline:
            if all(subnet.granted for subnet in await hub.subnets() if subnet.total):
                break
            await asyncio.sleep(0.05)


async def _supervise(stack: Stack) -> None:
    """Restarts each child that ends. Status 2 means input that cannot be read, so that ends the command."""
    assert stack.nats
    while True:
        await asyncio.sleep(1)
        for child in (stack.nats, *stack.services.values()):
            if child.process.poll() == 2:
                raise CommandError(f"{child.name} stopped: {child.last_words()}")
            if child.process.returncode is not None:
                complain(f"{child.name} ended with status {child.process.returncode}; starting it again")
                child.start()


def _real_clusters(arguments: list[str]) -> dict[str, Path]:
    """Returns the kubeconfig of each `[NAME=]FILE` argument, by cluster name.

    A cluster that is not given a name gets its kubeconfig's name for it, numbered if that is taken.
    """
    clusters: dict[str, Path] = {}
    for argument in arguments:
        name, _, file = ("", "", argument) if Path(argument).exists() else argument.rpartition("=")
        try:
            settings = yaml.safe_load(next(texts([file]))[1])
        except yaml.YAMLError as error:
            raise InputError(file, None, f"not a kubeconfig: {error}") from None
        contexts = (context for _, context in mappings(dig(settings, "contexts")))
        current = next(
            (context for context in contexts if context.get("name") == settings.get("current-context")), None
        )
        own_name = dig(current, "context", "cluster")
        if not own_name:
            raise InputError(file, None, "not a kubeconfig with a current context")
        if name in clusters:
            raise CommandError(f"two clusters are named {name}", 2)
        base = re.sub(r"[^a-z0-9]+", "-", str(own_name).lower())[-60:].strip("-") or "cluster"
        candidates = itertools.chain([base], (f"{base}-{number}" for number in itertools.count(2)))
        name = name or next(candidate for candidate in candidates if candidate not in clusters)
        with usage():
            clusters[check_name(name)] = Path(file).absolute()
    return clusters
