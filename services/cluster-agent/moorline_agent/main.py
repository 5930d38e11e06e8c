"""Puts the agent together: opens the cluster, wins its lead, and runs one term after another."""

import asyncio
import contextlib
import functools
import gc
import logging
import socket
import uuid
from pathlib import Path

from moorline_agent import metrics
from moorline_agent.autoscaler.manager import Autoscaler
from moorline_agent.cluster import Cluster, fence
from moorline_agent.config import AgentConfig
from moorline_agent.controllers import claim_status
from moorline_agent.controllers.claim_gc import ClaimGc
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_agent.hub_api import holders
from moorline_agent.hub_api.commit import CommitApi
from moorline_agent.hub_api.diagnose import DiagnoseApi
from moorline_agent.hub_api.heartbeat import Heartbeats
from moorline_agent.hub_api.membership import HubMembership
from moorline_agent.hub_api.overview import OverviewApi
from moorline_agent.hub_api.pods import FleetPodApi
from moorline_agent.hub_api.sample import SampleApi
from moorline_agent.records.run_history import RunRecord
from moorline_agent.scheduler.binder import FINALIZERS
from moorline_agent.scheduler.cycle import Scheduler
from moorline_agent.scheduler.fencing import CommitFence
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.about import about_handler
from moorline_common.bus.client import Bus
from moorline_common.errors import SettingsError, Unavailable
from moorline_common.process import Health
from moorline_common.runtime.tasks import run_until_first, task_scope
from moorline_kube.client import API_ERRORS, CONFLICT, NOT_FOUND, ApiError, KubeClient
from moorline_kube.leader_election import LeaderElector
from moorline_kube.rest import RestClient
from moorline_model import kinds

_DISCOVERY_SECONDS = 30
log = logging.getLogger(__name__)


async def main(bus: Bus, health: Health, *, config: AgentConfig, kubeconfig: Path | None) -> None:
    """Runs the agent on the cluster of `kubeconfig`, or else on the one that it runs in."""
    async with RestClient.open(kubeconfig) as client:
        await run_agent(bus, health, config, client, f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}")


async def run_agent(bus: Bus, health: Health, config: AgentConfig, client: KubeClient, identity: str) -> None:
    async with contextlib.AsyncExitStack() as others:
        management = None
        if (scaling := config.scaling) and scaling.management:
            opening = RestClient.open(scaling.management, namespace=scaling.capi_cluster[0])
            management = await others.enter_async_context(opening)
        await lead(bus, health, config, client, identity, management)


async def lead(
    bus: Bus,
    health: Health,
    config: AgentConfig,
    client: KubeClient,
    identity: str,
    management: KubeClient | None = None,
) -> None:
    leadership = LeaderElector(client, config.namespace, identity, config.lease_seconds)

    async def term(uid: str) -> None:
        cluster = Cluster(client, config, leadership.check, await client.served(kinds.TAINT_RULE))
        membership = HubMembership(bus, config.cluster, uid, leadership.annotations, leadership.renew_now)
        await run_until_first(_term(bus, health, cluster, management or client, membership), _outdated(cluster))

    try:
        while True:
            try:
                uid = await _prepare(client, config.namespace)
                await leadership.win()
                await run_until_first(leadership.keep(), term(uid))
            except API_ERRORS as error:
                log.warning("cannot work with the cluster: %s", error)
                await asyncio.sleep(1)
            health.ready = False
            gc.collect()  # the term's cache is full of cycles, and the collector seldom runs by itself
    finally:
        await leadership.resign()


async def _prepare(client: KubeClient, namespace: str) -> str:
    """Returns the UID by which the cluster is known."""
    if not await client.get(kinds.NAMESPACE, ("", namespace)):
        await client.create(kinds.NAMESPACE, {"metadata": {"name": namespace}})
    system = await client.get(kinds.NAMESPACE, ("", "kube-system"))
    if system is None:
        raise Unavailable("the cluster has no kube-system namespace yet")
    return system.uid


async def _outdated(cluster: Cluster) -> None:
    """Returns once an upgrade or a feature gate has changed how DeviceTaintRules are served."""
    while True:
        await asyncio.sleep(_DISCOVERY_SECONDS)
        with contextlib.suppress(*API_ERRORS):
            now, then = await cluster.client.served(kinds.TAINT_RULE), cluster.taint_rules
            if (now and now.api_version) != (then and then.api_version):
                log.info("the cluster's DeviceTaintRule API has changed")
                return


async def _fence_claims(client: KubeClient) -> None:
    """An earlier leader's allocation may still be on its way. It can only be to a claim that has a finalizer."""
    try:
        claims = (await client.list(kinds.CLAIM)).objects
    except ApiError as error:
        if error.status == NOT_FOUND:
            raise SettingsError(f"the cluster does not serve {kinds.DRA}: Moorline needs Kubernetes 1.34") from None
        raise
    for claim in claims:
        if not claim.status.allocation and FINALIZERS & set(claim.metadata.finalizers):
            try:
                await client.update(kinds.CLAIM, claim.key, fence())
            except ApiError as error:
                if error.status not in (NOT_FOUND, CONFLICT):  # a claim that nobody can change must not stop the rest
                    log.warning("cannot fence ResourceClaim %s: %s", "/".join(claim.key), error)


async def _term(bus: Bus, health: Health, cluster: Cluster, management: KubeClient, membership: HubMembership) -> None:
    name, attempts = cluster.config.cluster, CommitFence()
    releasing = ClaimGc(cluster, bus)
    addressing = GrantSync(cluster, bus, membership, releasing.stranded)
    history = RunRecord(cluster)
    local, scaling = Scheduler(cluster, addressing), cluster.config.scaling
    scaler = Autoscaler(cluster, management, local, releasing, scaling) if scaling else None
    heartbeats = Heartbeats(cluster, bus, attempts.term, membership, scaler.count if scaler else int)

    async def schedule_own_pods() -> None:
        await addressing.confirmed()
        await local.run()

    await _fence_claims(cluster.client)
    await addressing.load()
    await history.load()
    async with task_scope() as tasks, contextlib.AsyncExitStack() as subscriptions:
        tasks.create_task(cluster.informer.run())
        await cluster.informer.filled()
        for activity in (schedule_own_pods(), releasing.run(), addressing.publish()):
            tasks.create_task(activity)
        if scaler:
            tasks.create_task(scaler.run())
        subscriptions.enter_context(metrics.counting(local.waiting))
        health.ready = True
        log.info("leading cluster %s", name)

        await subscriptions.enter_async_context(bus.listening(subjects.RELEASED, releasing.released, name))
        record = functools.partial(claim_status.record, cluster)
        await subscriptions.enter_async_context(bus.serving(subjects.ATTACHED, record, name))
        await membership.join()
        tracking = FleetPodApi(cluster, attempts, history)
        diagnosing = DiagnoseApi(cluster, local, scaler.growing.growth if scaler else None)
        for subscription in (
            bus.serving(subjects.SAMPLE, SampleApi(cluster, attempts, addressing).sample, name),
            bus.serving(subjects.COMMIT, CommitApi(cluster, attempts, tasks).commit, name),
            bus.serving(subjects.SETTLE, tracking.settle, name),
            bus.serving(subjects.RECORDED, tracking.recorded, name),
            bus.serving(subjects.INSPECT, tracking.inspect, name),
            bus.serving(subjects.TENANTS, tracking.tenants, name),
            bus.serving(subjects.REMOVE, tracking.remove, name),
            bus.serving(subjects.DIAGNOSE, diagnosing.answer, name),
            bus.serving(subjects.HOLDERS, functools.partial(holders.find, cluster), name),
            bus.serving(subjects.SURVEY, functools.partial(holders.survey, cluster), name),
            bus.serving(subjects.HAS_NAMESPACE, functools.partial(holders.has_namespace, cluster), name),
            bus.serving(subjects.RELEASE_NODE, releasing.release_node, name),
            OverviewApi(cluster).serving(bus),
            bus.serving(subjects.ABOUT_AGENT, about_handler(bus), name),
            *_scaling_subscriptions(bus, name, scaler),
            bus.listening(subjects.CAPACITY, addressing.capacity_changed),
            bus.listening(subjects.ROUTERS, addressing.routers_announced),
            bus.listening(subjects.ROLL_CALL, lambda _: heartbeats.beat_now()),
            bus.listening(subjects.CHECKPOINT, membership.announced),
        ):
            await subscriptions.enter_async_context(subscription)
        tasks.create_task(addressing.report())
        tasks.create_task(heartbeats.run())
        await membership.run(heartbeats.beat_now, addressing.rejoined)


def _scaling_subscriptions(
    bus: Bus, name: str, scaler: Autoscaler | None
) -> list[contextlib.AbstractAsyncContextManager[None]]:
    async def no_groups(_: m.Empty) -> m.Groups:
        return m.Groups()

    if scaler is None:
        return [bus.serving(subjects.GROUPS, no_groups, name)]
    return [
        bus.serving(subjects.GROUPS, scaler.groups, name),
        bus.serving(subjects.OFFER, scaler.growing.offer, name),
        bus.serving(subjects.GROW, scaler.growing.grow, name),
    ]
