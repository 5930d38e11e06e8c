"""A VM keeps its addresses, and shares them only between the two pods of its live migration."""

import pytest

from moorline_model import kinds
from tests.support import kubevirt
from tests.support import objects as o
from tests.support.multus import definition, using
from tests.unit.agent.site import Site
from tests.unit.agent.test_kept_addresses import KEPT, NET, OTHER, lan, redefine
from tests.unit.scheduling.test_definitions import node


class Vm:
    def __init__(self, site, body):
        self.site, self.body, self.networks, self.persistent = site, body, {"blue": "lan"}, ()

    def launcher(self, migration=None, on=None):
        return kubevirt.launcher(self.instance, self.networks, migration, self.persistent, **(o.on(on) if on else {}))

    async def start(self, on="n1"):
        self.instance = await self.site.create(kubevirt.make(kinds.VM_INSTANCE, "vm", self.body))
        self.pod = await self.site.create(self.launcher(on=on))
        await self.site.patch(self.instance, status={"phase": "Running", "nodeName": on})

    async def stop(self):
        await self.site.delete(self.pod, self.instance)

    async def migration(self, name="move", of="vm"):
        return await self.site.create(kubevirt.make(kinds.VM_MIGRATION, name, spec={"vmiName": of}))


@pytest.fixture
async def site(clock, background):
    site = Site(clock, background, node("n1"), node("n2"), node("n3"), node("m1", multus=True), lan(NET))
    await site.lead()
    return site


@pytest.fixture
async def vm(site):
    return Vm(site, await site.create(kubevirt.make(kinds.VM, "vm")))


async def test_a_vm_keeps_its_address_and_mac_while_it_is_stopped_and_frees_them_when_it_is_deleted(site, vm):
    await vm.start()
    identity = await site.identity(vm.pod)
    await vm.stop()
    await site.lead()
    await vm.start("n2")
    assert await site.identity(vm.pod) == identity
    await vm.stop()
    await site.delete(vm.body)
    assert not site.cluster.state.address_cache.space("").taken and await site.stored(KEPT) == []


async def test_a_target_shares_the_address_until_it_takes_over_and_a_failed_one_leaves_it(site, vm):
    await vm.start()
    identity = await site.identity(vm.pod)
    failing = await vm.migration("failing")
    target = await site.create(vm.launcher(failing, "n2"))
    assert await site.identity(target) == identity and (await site.attachments(target))[0].standby
    await site.patch(failing, status={"phase": "Failed"})
    site.bus.silent_nodes.add("n2")
    await site.delete(target)

    target = await site.create(vm.launcher(await vm.migration(), "n3"))
    assert "until node n2 confirms" in await site.reason(target)
    site.bus.silent_nodes.clear()
    await site.lead()
    assert await site.identity(target) == await site.identity(vm.pod) == identity

    await site.patch(vm.instance, status={"nodeName": "n3"})
    assert site.bus.took_over == []
    await site.patch(vm.pod, status={"phase": "Succeeded"})
    assert site.bus.took_over == ["n3"] and not (await site.attachments(target))[0].standby
    await site.delete(target, vm.instance)
    await vm.start()
    assert await site.identity(vm.pod) == identity


async def test_no_forged_launcher_gets_anything(site, vm):
    await vm.start()
    ended, elsewhere = await vm.migration("ended"), await vm.migration("elsewhere", of="another")
    await site.patch(ended, status={"phase": "Succeeded"})
    real = await vm.migration()
    unowned = vm.launcher(real)
    del unowned["metadata"]["ownerReferences"]
    stale = kubevirt.owned_by(vm.launcher(real), vm.instance | {"metadata": {"name": "vm", "uid": "earlier"}})
    for forged in (unowned, stale):
        assert "no live VirtualMachineInstance owns it" in await site.reason(await site.create(forged))
    for migration in (None, ended, elsewhere, {"metadata": {"name": "move", "uid": "made-up"}}):
        assert "nor the target of its migration" in await site.reason(await site.create(vm.launcher(migration)))
    beside_the_source = await site.create(kubevirt.launcher(vm.instance, vm.networks, real, affinity={}, **o.on("n1")))
    assert "it runs there already" in await site.reason(beside_the_source)
    assert await site.identity(await site.create(vm.launcher(real, "n2"))) == await site.identity(vm.pod)
    assert "until node n2 confirms" in await site.reason(await site.create(vm.launcher(real, "n3")))


@pytest.mark.parametrize(("source", "target", "words"), [("m1", "n1", "its source"), ("n1", "m1", "there")])
async def test_a_migration_on_whereabouts_is_refused_by_name(site, vm, source, target, words):
    await vm.start(source)
    reason = await site.reason(await site.create(vm.launcher(await vm.migration(), target)))
    assert f"cannot migrate: whereabouts gives an address to one pod only, and Multus attaches {words}" in reason


@pytest.mark.parametrize("managed", [True, False])
async def test_under_multus_a_vm_with_a_fixed_address_and_mac_migrates(site, vm, managed):
    for body in node("m2", multus=True):
        await site.create(body)
    static = {"type": "static", "addresses": [{"address": "10.9.0.1/24"}]}
    await redefine(
        site, definition("lan", o.macvlan() | {"mac": "02:00:00:00:00:01", "ipam": static}, namespace="default")
    )
    if managed:
        await vm.start("m1")
    else:
        vm.instance = await site.create(kubevirt.make(kinds.VM_INSTANCE, "vm", vm.body))
        await site.client.create(kinds.POD, kubevirt.launcher(vm.instance, vm.networks, nodeName="m1"))
        await site.patch(vm.instance, status={"phase": "Running", "nodeName": "m1"})
    assert "is taken" in await site.reason(await site.create(using("lan", "rival")))
    target = await site.create(vm.launcher(await vm.migration(), "m2"))
    assert await site.identity(target) == [(["10.9.0.1/24"], "")]


async def test_a_vm_does_not_migrate_onto_a_range_that_lacks_its_address(site, vm):
    await vm.start()
    await redefine(site, lan(OTHER))
    reason = await site.reason(await site.create(vm.launcher(await vm.migration(), "n2")))
    assert "the guest has 10.1.0.1, which its network no longer gives" in reason


async def test_an_ipam_claim_takes_over_the_vms_address_shows_it_and_serves_no_other_pod(site, vm):
    await vm.start()
    identity = await site.identity(vm.pod)
    await vm.stop()
    vm.persistent = ["blue"]
    vm.instance = await site.create(kubevirt.make(kinds.VM_INSTANCE, "vm", vm.body))
    vm.pod = await site.create(vm.launcher(on="n1"))
    assert "IPAMClaim vm.blue does not exist" in await site.reason(vm.pod)
    claim = await site.create(kubevirt.ipam_claim(vm.body, "blue", "lan"))
    await site.patch(vm.instance, status={"phase": "Running", "nodeName": "n1"})
    status = (await site.get(claim)).status
    assert await site.identity(vm.pod) == identity and len(await site.stored(KEPT)) == 1
    assert (status.ips, status.owner_pod) == (("10.1.0.1/24",), {"name": vm.pod["metadata"]["name"]})

    await vm.stop()
    status = (await site.get(claim)).status
    assert (status.ips, status.owner_pod) == (("10.1.0.1/24",), None)
    thief = await site.create(using([{"name": "lan", "ipam-claim-reference": "vm.blue"}], "thief"))
    assert "belongs to VirtualMachine vm, which this pod does not run" in await site.reason(thief)
    await site.delete(claim)
    assert not site.cluster.state.address_cache.space("").taken


async def test_any_pod_can_have_an_ipam_claim_one_at_a_time_and_gets_what_its_status_shows(site):
    claim = await site.create(kubevirt.make(kinds.IPAM_CLAIM, "mine", spec={"network": "lan", "interface": "net1"}))
    await site.patch(claim, status={"ips": ["10.1.0.77/24"]})
    item = {"name": "lan", "ipam-claim-reference": "mine"}
    first, second = [await site.create(using([item], name)) for name in ("first", "second")]
    identity = await site.identity(first)
    assert identity[0][0] == ["10.1.0.77/24"] and "are with pod first" in await site.reason(second)
    misnamed = await site.create(using([item | {"interface": "other"}], "misnamed"))
    assert "is not for interface other on network lan" in await site.reason(misnamed)
    await site.delete(first)
    assert await site.identity(second) == identity


async def test_a_restored_ipam_claim_keeps_its_address_from_other_pods_until_its_own_comes(site):
    claims = []
    for name, network, address in (("mine", "lan", 1), ("dropped", "lan", 2), ("foreign", "overlay", 3)):
        claims.append(await site.create(kubevirt.make(kinds.IPAM_CLAIM, name, spec={"network": network})))
        await site.patch(claims[-1], status={"ips": [f"10.1.0.{address}/24"]})
    await redefine(site, lan({"range": NET, "range_end": "10.1.0.3"}))
    first, second = [await site.create(using("lan", name)) for name in ("first", "second")]
    assert (await site.identity(first))[0][0] == ["10.1.0.3/24"] and "is exhausted" in await site.reason(second)
    await site.delete(claims[1])
    assert (await site.identity(second))[0][0] == ["10.1.0.2/24"]
    own = await site.create(using([{"name": "lan", "ipam-claim-reference": "mine"}], "own"))
    assert (await site.identity(own))[0][0] == ["10.1.0.1/24"]
