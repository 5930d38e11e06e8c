"""Many Subnets share a write of the ledger, and a fleet at rest writes none."""

import asyncio

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.kv.store import KvStore
from moorline_ipam.ledger import Ledger
from moorline_ipam.store import BUCKET
from moorline_model.codec import decode
from tests.support import growth
from tests.support import objects as o

FLEET = [o.host("a0", "a", labels={"rack": "r7"}), o.host("b0", "b")]
RACKS = [growth.rack_subnet(number) for number in range(300)]


async def until_repeated(fleet):
    """Waits until both clusters have twice only repeated a report, with no other between. Returns the largest size."""
    sizes = asyncio.Queue()

    async def overhear(message):
        is_repeat = decode(message.data, dict)["body"].get("repeats")
        sizes.put_nowait((message.subject, len(message.data)) if is_repeat else None)

    subscription = await fleet.bus.client.subscribe(subjects.REPORT.subject(), cb=overhear)
    repeats = []
    async with asyncio.timeout(60):
        while min(sum(subject == subjects.REPORT.subject(name) for subject, _ in repeats) for name in "ab") < 2:
            repeats = [*repeats, repeat] if (repeat := await sizes.get()) else []
    await subscription.unsubscribe()
    return max(size for _, size in repeats)


async def test_only_the_subnets_at_fault_are_refused_and_a_fleet_at_rest_writes_nothing(fleet_of):
    async with fleet_of(FLEET) as fleet:
        assert {receipt.result for receipt in await fleet.apply(RACKS)} == {"created"}
        store = await KvStore.open(fleet.bus, BUCKET, Ledger, 1)
        assert await until_repeated(fleet) < 200
        assert (revision := await store.latest_revision()) < 20
        await until_repeated(fleet)
        assert await store.latest_revision() == revision

        await fleet.apply(o.template("net", o.network(o.macvlan("10.0.0.0/8"))), o.pod("p", "net"))
        (attachment,) = (await fleet.running_pods(1))["p"].attachments
        address = attachment.addresses[0].removesuffix("/24")
        assert address.startswith("10.0.7.")
        names = [f"rack-{number}" for number in range(12)]
        receipts = await fleet.hub.delete([m.Reference("Subnet", "", name) for name in (*names, "none")])
        assert [receipt.result for receipt in receipts] == [*["deleted"] * 7, "refused", *["deleted"] * 4, "absent"]
        assert f"{address} is leased to pod default/p" in receipts[7].message
        assert len(await fleet.hub.subnets()) == 289


async def test_many_subnets_are_changed_and_deleted_in_few_writes_around_one_that_is_in_use(fleet_of):
    async with fleet_of(FLEET) as fleet:
        await fleet.apply(RACKS, o.template("net", o.network(o.macvlan("10.0.0.0/8"))), o.pod("p", "net"))
        await fleet.running_pods(1)
        store = await KvStore.open(fleet.bus, BUCKET, Ledger, 1)
        before = (await store.entries())[0].value.subnets_version
        changed = await fleet.apply([o.subnet(f"rack-{n}", f"11{growth.rack_cidr(n)[2:]}") for n in range(300)])
        deleted = await fleet.hub.delete([receipt.object for receipt in changed])
        for receipts, result in ((changed, "configured"), (deleted, "deleted")):
            assert [receipt.object.name for receipt in receipts] == [rack["metadata"]["name"] for rack in RACKS]
            assert [receipt.result for receipt in receipts] == [*[result] * 7, "refused", *[result] * 292]
            assert "is leased to pod default/p" in receipts[7].message
        assert [report.name for report in await fleet.hub.subnets()] == ["rack-7"]
        assert (await store.entries())[0].value.subnets_version - before < 30
