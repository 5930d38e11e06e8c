"""One object that is odd, huge or costly stops no other, on a real API server."""

import json

from moorline_model import names
from tests.services.test_real_clusters import NET, bound, leases, reason
from tests.support import objects as o
from tests.support.waiting import eventually

OURS = {"schedulerName": names.SCHEDULER}


async def test_pods_are_bound_beside_huge_and_costly_ones(plane, fleet_of):
    plane.apply(o.node("n1"))
    async with fleet_of(o.subnet("net", NET), real={"site": plane.kubeconfig}) as fleet:
        agent = fleet.child("agent-site").process
        bulky = o.pod("bulky", **OURS)
        bulky["spec"]["containers"][0]["args"] = ["<>" * 400_000]
        plane.kubectl("create", "--raw", "/api/v1/namespaces/default/pods", "-f", "-", text=json.dumps(bulky))
        loops = "[0,1,2,3,4,5,6,7,8,9].all(a, [0,1,2,3,4,5,6,7,8,9].all(b, a + b >= 0))"
        selector = f'{loops} && device.attributes["{names.DRIVER}"].vlanId > 5000'
        plane.apply(
            o.template("ranges", o.network(o.macvlan(*["10.1.0.0/24"] * 300))),
            o.template("slow", o.network(o.vlan(None), selectors=[selector])),
            o.template("net", o.network(o.macvlan(NET))),
            *(o.pod(name, name, **OURS) for name in ("ranges", "slow", "net")),
        )
        await eventually(lambda: bound(plane).keys() == {"bulky", "net"})
        await eventually(lambda: "an interface can have 16" in reason(plane, "ranges") and reason(plane, "slow"))
        assert agent.poll() is None


async def test_claims_that_a_python_client_posted_are_bound_and_released(plane, fleet_of):
    plane.apply(o.node("n1"))
    async with fleet_of(o.subnet("net", NET), real={"site": plane.kubeconfig}):
        path = f"/apis/{o.DRA}/namespaces/default/resourceclaimtemplates"
        plane.kubectl("create", "--raw", path, "-f", "-", text=json.dumps(o.template("t", o.network(o.macvlan(NET)))))
        plane.apply(*o.pods(40, "t", **OURS))
        await eventually(lambda: len(bound(plane)) == len(leases(plane)) == 40)
        plane.kubectl("delete", "pods", "--all", "--force")
        await eventually(lambda: not plane.get("resourceclaims"))
