"""What an earlier version stored still works.

Each folder is a whole fleet's state, with one pod running and one waiting.

Never regenerate a folder: add one when a format changes.
"""

import json
import shutil
from pathlib import Path

import pytest

from moorline_agent.autoscaler.node_group import NodeGroupCheckpoint
from moorline_agent.records import run_history, set_aside
from moorline_agent.records.nominations import Nomination
from moorline_agent.records.orders import HeldOrder
from moorline_cli.commands.credentials.issuer import ROSTER, roster_of
from moorline_cli.local.stack import Stack
from moorline_common.bus.client import Bus
from moorline_common.messages import Checkpoint
from moorline_common.sites import continuity
from moorline_common.sites.continuity import HubState
from moorline_ipam.history.api import Batch
from moorline_model.codec import convert, decode
from moorline_model.network.allocations import AddressAllocation
from moorline_model.network.history import Holding
from moorline_model.network.leases import lease_of
from moorline_scheduler.store.lifecycle import Stored
from tests.support.fleet import Fleet
from tests.support.planning import addresses, codes
from tests.support.programs import require


@pytest.mark.parametrize("saved", sorted(Path(__file__).parent.glob("v*")), ids=lambda path: path.name)
async def test_a_saved_fleet_carries_on(saved, tmp_path):
    require("nats-server", install="make nats")
    folder = shutil.copytree(saved, tmp_path / "fleet")
    with Stack.inside(folder) as stack:
        await stack.start_nats(0)
        async with Bus.connected(stack.url) as bus:
            for name, records in json.loads((saved / "hub.json").read_text()).items():
                bucket = await bus.client.jetstream().create_key_value(bucket=name, history=1)
                for key, value in records.items():
                    await bucket.put(key, json.dumps(value).encode())
    async with Fleet.running(folder) as fleet:
        await fleet.when(lambda pods: addresses(pods["p0"]) == ["10.1.0.2/24"] and codes(pods["p1"]) == {"vlan-taken"})
        audit = await fleet.command("audit")
        assert audit.stdout == "Compared 1 leases in 1 clusters with 1 nodes: no duplicates or orphans.\n"
        assert len(list(folder.glob("nodes/*/*/sandboxes/*"))) == 1
        await fleet.delete("p0")
        await fleet.when(lambda pods: list(pods) == ["p1"] and pods["p1"].phase == "Running")
        assert len(list(folder.glob("nodes/*/*/sandboxes/*"))) == 1
        await fleet.used("net", 1)


def test_a_saved_group_record_loads():
    memory = decode((Path(__file__).parent / "group.v1.json").read_bytes(), NodeGroupCheckpoint)
    assert (memory.failures, memory.observed.allocatable["cpu"].units, memory.observed.nics[0].name) == (1, 7, "eth0")


def test_a_saved_list_of_addresses_set_aside_loads():
    (entry,) = decode((Path(__file__).parent / "aside.v1.json").read_bytes(), set_aside._Entries).entries
    assert (entry.report.address, entry.holder.pod_uid, entry.probe.attachment.parent) == ("10.1.0.2", "p1", "eth0")


def test_a_saved_nomination_loads():
    saved = decode((Path(__file__).parent / "nomination.v1.json").read_bytes(), Nomination)
    assert (saved.node, saved.victims[0].pod, saved.volumes[0].claim) == ("n1", ("default", "low"), ("default", "data"))
    assert lease_of(saved.claims[0]).attachments[0].addresses[0].address == "10.1.0.1/24"


def test_a_saved_allocation_loads():
    saved = decode((Path(__file__).parent / "allocation.v1.json").read_bytes(), AddressAllocation)
    (held,) = saved.interfaces
    assert (str(saved.owner), held.segment.parent) == ("member peer-0 of StatefulSet peer", "eth0")
    assert (held.attachment.addresses[0].address, held.mac) == ("10.1.0.1/24", "02:5c:1e:07:aa:31")


def test_a_saved_message_of_the_history_loads():
    saved = decode((Path(__file__).parent / "history.v1.json").read_bytes(), Batch)
    holding = decode(saved.holdings[0], Holding)
    assert (saved.cluster, holding.pod, holding.vlan, holding.until - holding.since) == ("edge", "peer-0", 300, 60)
    assert holding.id == "b23b812ee252ffc9", "the records of a holding's start and end are joined by this"


def test_a_saved_workload_and_its_order_load():
    saved = json.loads((Path(__file__).parent / "workload.v1.json").read_text())
    record, held = convert(saved["hub"], Stored), convert(saved["cluster"], HeldOrder)
    assert (record.reference.path, record.targets) == ("Deployment/default/web", {"a": 2, "b": 1})
    assert (record.previous.generation, record.shares["a"].is_rolling) == (1000, True)
    assert (held.order.object, held.order.share) == (record.reference, record.shares["a"])


def test_a_saved_roster_with_a_confined_submitter_loads():
    roster = roster_of({ROSTER: (Path(__file__).parent / "roster.v2.json").read_text()})
    assert roster.confined["ci"].names == ("shop", "edge")


def test_a_saved_roster_loads():
    roster = roster_of({ROSTER: (Path(__file__).parent / "roster.v1.json").read_text()})
    assert (roster.named("cluster"), roster.leaf_url) == (["edge"], "tls://hub.example.com:7422")


def test_the_saved_records_of_a_hubs_continuity_load():
    saved = json.loads((Path(__file__).parent / "continuity.v1.json").read_text())
    hub, heard = convert(saved["hub"], HubState), convert(saved["checkpoint"], Checkpoint)
    assert (hub.awaits("pods"), hub.retired, heard.sites) == (("a",), ("b",), ("c",))
    assert not continuity.joined(hub, "a", heard, (), "next", 0).recovering
    assert convert(saved["runs"], run_history._Page).nonces == ("0123456789abcdef",)
