"""A Subnet's status on a real API server, where two ipam processes write it."""

from moorline_common import messages as m
from moorline_common.runtime.clock import Clock
from moorline_ipam.subnet_controller import SubnetController
from moorline_kube.rest import RestClient
from moorline_model import kinds
from tests.support import objects as o
from tests.support.programs import ROOT
from tests.support.waiting import eventually


class Ledger:
    """Stands in for the store that the processes share."""

    used = 0
    declared = 0

    async def declare(self, subnet):
        self.declared += 1
        return m.Receipt(m.Reference("Subnet", "", subnet.name), "unchanged")

    async def subnets(self, _):
        counts = {"total": 9, "granted": 9, "used": self.used, "free": 0, "held": 0}
        return m.Subnets((m.SubnetReport("net", "10.1.0.0/24", "", **counts, clusters=(), waiting_for=()),))


async def test_one_process_does_not_undo_the_other_s_newer_count(own_plane, background):
    plane, ledger = own_plane, Ledger()
    plane.kubectl("apply", "-f", ROOT / "deploy/cluster/subnet-crd.yaml")
    plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    plane.apply(o.subnet("net", "10.1.0.0/24"))
    async with RestClient.open(plane.kubeconfig) as client:
        running = background(SubnetController(client, ledger, Clock()).run())
        await eventually(lambda: plane.get("subnet", "net")["status"].get("total") == 9)
        ledger.used, declared = 3, ledger.declared
        newer = await client.update(kinds.SUBNET, ("", "net"), {"status": {"used": 3}}, status=True)
        await eventually(lambda: ledger.declared > declared)
        ledger.used = 4
        counts = []
        async for change in client.watch(kinds.SUBNET, newer.metadata.resource_version):
            counts += [change.object.status.used] if change.object else []
            if 4 in counts:
                break
        running.cancel()
    assert counts == [4]
