"""Puts the agent together: opens the cluster, wins its lead, and runs one term after another."""

import asyncio
import contextlib
import functools
import gc
import logging
import socket
import uuid
from collections.abc import AsyncIterator

from moorline_agent import attachments, holders, metrics
from moorline_agent.addressing import Addressing
from moorline_agent.binding import FINALIZERS
from moorline_agent.cluster import Cluster, fence
from moorline_agent.committing import Committing
from moorline_agent.diagnosing import Diagnosing
from moorline_agent.fencing import Fence
from moorline_agent.heartbeats import Heartbeats
from moorline_agent.leading import Leadership
from moorline_agent.local import LocalScheduler
from moorline_agent.membership import Membership
from moorline_agent.overview import Overview
from moorline_agent.releasing import Releasing
from moorline_agent.run_history import RunHistory
from moorline_agent.sampling import Sampling
from moorline_agent.scaling.scaler import Scaler
from moorline_agent.settings import Settings, Simulation
from moorline_agent.tracking import Tracking
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.about import telling
from moorline_common.bus import Bus
from moorline_common.errors import SettingsError, Unavailable
from moorline_common.service import Health
from moorline_common.tasks import first, owned
from moorline_kube.journal import Journal
from moorline_kube.kubernetes import KubernetesCluster
from moorline_kube.port import CONFLICT, FAILURES, NOT_FOUND, ApiError, ClusterPort
from moorline_kube.simulated import SimulatedCluster
from moorline_kube.simulated_api import SimulatedApi
from moorline_kube.simulated_machines import SimulatedMachines
from moorline_model import kinds

_DISCOVERY_SECONDS = 30
log = logging.getLogger(__name__)


async def main(bus: Bus, health: Health, *, settings: Settings) -> None:
    # A simulated cluster's lock on its folder already shuts out a second agent, so a restart need not wait.
    identity = (
        "simulation" if isinstance(settings.source, Simulation) else f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}"
    )
    async with _open(bus, settings) as port, contextlib.AsyncExitStack() as others:
        management = None
        if (scaling := settings.scaling) and scaling.management:
            opening = KubernetesCluster.open(scaling.management, namespace=scaling.capi_cluster[0])
            management = await others.enter_async_context(opening)
        await lead(bus, health, settings, port, identity, management)


async def lead(
    bus: Bus,
    health: Health,
    settings: Settings,
    port: ClusterPort,
    identity: str,
    management: ClusterPort | None = None,
) -> None:
    leadership = Leadership(port, settings.namespace, identity, settings.lease_seconds)

    async def term(uid: str) -> None:
        cluster = Cluster(port, settings, leadership.check, await port.served(kinds.TAINT_RULE))
        membership = Membership(bus, settings.cluster, uid, leadership.annotations, leadership.renew_now)
        await first(_term(bus, health, cluster, management or port, membership), _outdated(cluster))

    try:
        while True:
            try:
                uid = await _prepare(port, settings.namespace)
                await leadership.win()
                await first(leadership.keep(), term(uid))
            except FAILURES as error:
                log.warning("cannot work with the cluster: %s", error)
                await asyncio.sleep(1)
            health.ready = False
            gc.collect()  # the term's cache is full of cycles, and the collector seldom runs by itself
    finally:
        await leadership.resign()


@contextlib.asynccontextmanager
async def _open(bus: Bus, settings: Settings) -> AsyncIterator[ClusterPort]:
    if not isinstance(source := settings.source, Simulation):
        async with KubernetesCluster.open(source) as port:
            yield port
        return

    async def share(api: SimulatedApi) -> None:
        async with bus.serving(subjects.SIMULATED_API, api, settings.cluster, drained=False):  # its watches never end
            await asyncio.Future()

    with Journal.open(source.folder) if source.folder else contextlib.nullcontext() as journal:
        api = SimulatedApi(journal, source.contents)
        async with owned() as tasks:
            tasks.create_task(share(api))
            tasks.create_task(SimulatedMachines(SimulatedCluster(api)).run())
            yield SimulatedCluster(api)


async def _prepare(port: ClusterPort, namespace: str) -> str:
    """Returns the UID by which the cluster is known."""
    if not await port.get(kinds.NAMESPACE, ("", namespace)):
        await port.create(kinds.NAMESPACE, {"metadata": {"name": namespace}})
    system = await port.get(kinds.NAMESPACE, ("", "kube-system"))
    if system is None:
        raise Unavailable("the cluster has no kube-system namespace yet")
    return system.uid


async def _outdated(cluster: Cluster) -> None:
    """Returns once an upgrade or a feature gate has changed how DeviceTaintRules are served."""
    while True:
        await asyncio.sleep(_DISCOVERY_SECONDS)
        with contextlib.suppress(*FAILURES):
            now, then = await cluster.port.served(kinds.TAINT_RULE), cluster.taint_rules
            if (now and now.api_version) != (then and then.api_version):
                log.info("the cluster's DeviceTaintRule API has changed")
                return


async def _fence_claims(port: ClusterPort) -> None:
    """An earlier leader's allocation may still be on its way. It can only be to a claim that has a finalizer."""
    try:
        claims = (await port.list(kinds.CLAIM)).objects
    except ApiError as error:
        if error.status == NOT_FOUND:
            raise SettingsError(f"the cluster does not serve {kinds.DRA}: Moorline needs Kubernetes 1.34") from None
        raise
    for claim in claims:
        if not claim.status.allocation and FINALIZERS & set(claim.metadata.finalizers):
            try:
                await port.update(kinds.CLAIM, claim.key, fence())
            except ApiError as error:
                if error.status not in (NOT_FOUND, CONFLICT):  # a claim that nobody can change must not stop the rest
                    log.warning("cannot fence ResourceClaim %s: %s", "/".join(claim.key), error)


async def _term(bus: Bus, health: Health, cluster: Cluster, management: ClusterPort, membership: Membership) -> None:
    name, attempts = cluster.settings.cluster, Fence()
    releasing = Releasing(cluster, bus)
    addressing = Addressing(cluster, bus, membership, releasing.stranded)
    history = RunHistory(cluster)
    local, scaling = LocalScheduler(cluster, addressing), cluster.settings.scaling
    scaler = Scaler(cluster, management, local, releasing, scaling) if scaling else None
    heartbeats = Heartbeats(cluster, bus, attempts.term, membership, scaler.count if scaler else int)

    async def schedule_own_pods() -> None:
        await addressing.confirmed()
        await local.run()

    await _fence_claims(cluster.port)
    await addressing.load()
    await history.load()
    async with owned() as tasks, contextlib.AsyncExitStack() as subscriptions:
        tasks.create_task(cluster.cache.run())
        await cluster.cache.filled()
        for activity in (schedule_own_pods(), releasing.run(), addressing.publish()):
            tasks.create_task(activity)
        if scaler:
            tasks.create_task(scaler.run())
        subscriptions.enter_context(metrics.counting(local.waiting))
        health.ready = True
        log.info("leading cluster %s", name)

        await subscriptions.enter_async_context(bus.listening(subjects.RELEASED, releasing.released, name))
        record = functools.partial(attachments.record, cluster)
        await subscriptions.enter_async_context(bus.serving(subjects.ATTACHED, record, name))
        await membership.join()
        tracking = Tracking(cluster, attempts, history)
        diagnosing = Diagnosing(cluster, local, scaler.growing.growth if scaler else None)
        for subscription in (
            bus.serving(subjects.SAMPLE, Sampling(cluster, attempts, addressing).sample, name),
            bus.serving(subjects.COMMIT, Committing(cluster, attempts, tasks).commit, name),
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
            Overview(cluster).serving(bus),
            bus.serving(subjects.ABOUT_AGENT, telling(bus), name),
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
    bus: Bus, name: str, scaler: Scaler | None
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
