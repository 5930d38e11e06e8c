"""From a cluster's diagnosis to the pod's situation, with no sentence in between."""

import pytest
from msgspec.structs import replace

from moorline_manifests.fleets import fleet_of
from moorline_model.api.reports import ClusterReport, PodReport, Share, SubnetReport
from moorline_model.explain.findings import ClusterVerdict, Explanation
from moorline_model.explain.situation import conclude
from moorline_model.network.addresses import AddressSet
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.diagnosis.diagnose import diagnose
from moorline_scheduling.scale_up.estimator import Estimator
from tests.support import objects as o
from tests.support.planning import read

SUBNETS = [
    o.subnet("net", "10.1.0.0/24"),
    o.subnet("other", "10.2.0.0/24"),
    o.subnet("red", "10.1.0.0/24", network="red"),
]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (o.macvlan("10.1.0.4/30"), ("b",)),
        (o.macvlan("10.0.0.0/8"), ("b",)),
        (o.macvlan("10.1.0.0/24"), ("b",)),
        (o.macvlan("10.2.0.0/30"), ()),
        (o.macvlan("10.1.0.4/30", network_name="red"), ()),
    ],
    ids=["a part", "a superset", "the whole", "another Subnet", "another network"],
)
def test_a_silent_cluster_is_named_for_any_range_that_meets_its_grant(config, expected):
    fleet = fleet_of(read(SUBNETS, o.host("n1"), o.template("net", o.network(config)), o.pod("p", "net")))
    state = ClusterState("a", address_cache=AddressCache.owning(fleet.subnets))
    for space in state.address_cache.spaces.values():
        space.grant(AddressSet())
        space.unobtainable = AddressSet.everything()
    for _, value in fleet.clusters["default"].objects:
        state.put(value)
    found = diagnose(state, state.resolve(fleet.pods[0]), (), lambda state: Estimator(state, (), ()))
    verdict = replace(ClusterVerdict.of("a", found.verdict), obstacles=found.obstacles, lasting=found.lasting)
    assert [shortage.code for shortage in verdict.shortages] == ["subnet-exhausted"]

    subnet = SubnetReport("net", "10.1.0.0/24", "", 254, 30, 0, 254, 0, (Share("b", 30, 0),), ())
    explanation = Explanation(PodReport("default", "p", "pending"), (verdict,))
    assert conclude(explanation, [subnet], [ClusterReport("b", "silent", None, None, {})]).silent == expected
