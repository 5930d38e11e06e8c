"""Starts the agent: opens the cluster, wins its lead, and runs one term after another."""

import contextlib
import gc
import logging
import socket
import uuid
from pathlib import Path
from typing import Any

from moorline_agent.cluster import Cluster
from moorline_agent.config import AgentConfig
from moorline_agent.membership import HubMembership
from moorline_agent.takeover import catch_up
from moorline_agent.term import run_term
from moorline_agent.webhooks.manager import Webhooks
from moorline_common.bus.client import Bus
from moorline_common.errors import RemoteError, SettingsError, Unavailable
from moorline_common.process import Health
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import run_until_first, task_scope
from moorline_kube.client import NOT_FOUND, ApiError, KubeClient
from moorline_kube.fenced_client import FencedClient
from moorline_kube.leader_election import LeaderElector
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.kinds import Kind

_DISCOVERY_SECONDS = 5
log = logging.getLogger(__name__)


async def main(bus: Bus, health: Health, clock: Clock, *, config: AgentConfig, kubeconfig: Path | None) -> None:
    """Runs the agent on the cluster of `kubeconfig`, or else on the one that it runs in."""
    identity = f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}"
    async with RestClient.open(kubeconfig) as client, contextlib.AsyncExitStack() as stack:
        webhooks = None
        if config.webhooks:
            webhooks = await stack.enter_async_context(Webhooks.serving(client, bus, config, config.webhooks, clock))
        await run_agent(bus, health, clock, config, client, identity, webhooks)


async def run_agent(
    bus: Bus,
    health: Health,
    clock: Clock,
    config: AgentConfig,
    client: KubeClient,
    identity: str,
    webhooks: Webhooks | None = None,
) -> None:
    elector = LeaderElector(client, clock, (config.namespace, names.AGENT), identity, config.lease_seconds)

    async def lead(cluster: Cluster, cluster_uid: str, *, has_stood_by: bool) -> None:
        await (catch_up(cluster) if has_stood_by else cluster.informer.synced())
        membership = HubMembership(bus, config.cluster, cluster_uid, elector, clock)
        await run_term(bus, health, clock, cluster, FencedClient(management, elector.check), membership, webhooks)

    async def stand_by_and_lead(cluster: Cluster, cluster_uid: str) -> None:
        """A standby keeps the cluster in memory, so that it can take over at once."""
        has_stood_by = not await elector.try_acquire()
        async with task_scope() as tasks:
            tasks.create_task(cluster.informer.run())
            if has_stood_by:
                await elector.acquire()
            await run_until_first(elector.renew(), lead(cluster, cluster_uid, has_stood_by=has_stood_by))

    async def serve() -> None:
        cluster_uid = await _prepare(client, config.namespace)
        optional = await _optional_kinds(client, config)
        await run_until_first(
            stand_by_and_lead(Cluster(client, config, clock, elector.check, optional), cluster_uid),
            _until_kinds_change(client, config, clock, optional),
        )

    async with contextlib.AsyncExitStack() as stack:
        management = client
        if config.scaling and config.scaling.management:
            opening = RestClient.open(config.scaling.management, namespace=config.scaling.capi_cluster[0])
            management = await stack.enter_async_context(opening)
        stack.push_async_callback(elector.release)
        while True:
            try:
                await serve()
            except RemoteError as error:
                log.warning("cannot work with the cluster: %s", error)
                await clock.sleep(1)
            health.ready = False
            gc.collect()  # the term's cache is full of cycles, and the collector seldom runs by itself


async def _prepare(client: KubeClient, namespace: str) -> str:
    """Makes the agent's namespace if it is missing, and returns the UID by which the cluster is known."""
    if not await client.get(kinds.NAMESPACE, ("", namespace)):
        await client.create(kinds.NAMESPACE, {"metadata": {"name": namespace}})
    try:
        await client.list(kinds.CLASS)
    except ApiError as error:
        if error.status == NOT_FOUND:
            raise SettingsError(f"the cluster does not serve {kinds.DRA}: Moorline needs Kubernetes 1.34") from None
        raise
    system = await client.get(kinds.NAMESPACE, ("", "kube-system"))
    if system is None:
        raise Unavailable("the cluster has no kube-system namespace yet")
    return system.uid


async def _optional_kinds(client: KubeClient, config: AgentConfig) -> list[Kind[Any]]:
    """Returns those of the kinds that come with a feature gate or a CRD which the cluster serves."""
    taint_rules = await client.served(kinds.TAINT_RULE)
    custom: list[Kind[Any]] = (
        []
        if config.simulated
        else [kinds.DEFINITION, kinds.IP_POOL, kinds.IP_RESERVATION, kinds.IPAM_CLAIM, kinds.VM_INSTANCE]
    )
    served = [kind for kind in custom if await client.served(kind)]
    if kinds.VM_INSTANCE in served:
        served += [kind for kind in (kinds.VM, kinds.VM_MIGRATION) if await client.served(kind)]
    return [taint_rules, *served] if taint_rules else served


async def _until_kinds_change(client: KubeClient, config: AgentConfig, clock: Clock, served: list[Kind[Any]]) -> None:
    """Returns once an upgrade, a feature gate or a CRD has changed which of the optional kinds are served."""
    before = [(kind.api_version, kind.name) for kind in served]
    while True:
        await clock.sleep(_DISCOVERY_SECONDS)
        with contextlib.suppress(RemoteError):
            current = [(kind.api_version, kind.name) for kind in await _optional_kinds(client, config)]
            if changed := sorted({name for _, name in set(current).symmetric_difference(before)}):
                log.info("the cluster's API for %s has changed", ", ".join(changed))
                return
