"""When a cluster has been silent for long enough to be retired. NATS is real, and the time is virtual."""

import pytest

from moorline_common import messages as m
from moorline_common.errors import Rejected
from moorline_common.sites.registry import SiteRegistry
from moorline_scheduler.api.clusters import ClustersApi
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.store.workloads import WorkloadStore
from tests.support.clock import VirtualClock


async def test_a_scheduler_that_never_heard_a_cluster_allows_for_the_time_between_its_joins(bus, background):
    clock = VirtualClock()
    registry = await SiteRegistry.open(bus, clock, 1)
    store = await WorkloadStore.open(bus, clock, 1)
    background(store.run())
    api = ClustersApi(store, ClusterHealth(clock, lambda: registry.state), registry, clock)
    await registry.join(m.Join("uid"), "a")
    clock.now = 329
    with pytest.raises(Rejected, match="may still be running"):
        await api.retire(m.Retire("a"))
    clock.now = 330
    await api.retire(m.Retire("a"))
    assert registry.state.retired == ("a",)
