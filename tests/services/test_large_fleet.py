"""A fleet that is large enough for placements to overlap. Its simulated sites share two processes."""

from collections import Counter

from bench.applications import many_sites
from moorline_model.applications.objects import DEPLOYMENT
from tests.support.applications import deployment, shares
from tests.support.waiting import eventually


async def test_a_burst_of_deployments_fills_every_cluster_and_overfills_none():
    """Each of the ten nodes of a cluster has the VLAN once."""
    async with many_sites(20) as fleet:
        await fleet.submit([deployment(f"d{number}", "vlan-100", replicas=10) for number in range(20)])

        async def first_placements():
            given = Counter()
            for entry in await fleet.hub.objects(kinds=[DEPLOYMENT]):
                given.update(shares(entry.report))
            return given.total() == 200 and given

        assert await eventually(first_placements) == dict.fromkeys(fleet.stack.clusters, 10)
