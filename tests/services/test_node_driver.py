"""The driver through its gRPC socket, as a kubelet calls it, on simulated links."""

import asyncio
import gc
import os
import tempfile
import time
import weakref
from pathlib import Path

import grpc
import pytest

from moorline_common import messages as m
from moorline_common.runtime.clock import Clock
from moorline_model import kinds, names
from moorline_model.codec import plain
from moorline_model.network.leases import Attachment, LeasedAddress, NetworkLease
from moorline_node_driver import dra_plugin
from moorline_node_driver.checkpoint import NodeCheckpoint
from moorline_node_driver.cni.runtime import CniError, Sandbox
from moorline_node_driver.driver import Driver, PodSandbox
from moorline_node_driver.reporter import AgentReporter
from moorline_simulator.apiserver import SimulatedApi
from moorline_simulator.client import SimulatedClient
from moorline_simulator.links import SimulatedLinks
from tests.support import objects as o
from tests.support.host import call_driver
from tests.support.waiting import eventually


class Node:
    def __init__(self, bus, folder):
        self.bus, self.folder, self.port = bus, folder, SimulatedClient(SimulatedApi())
        self.restart()

    def restart(self):
        self.links = SimulatedLinks("n1")
        self.links.nics = ["eth0"]
        self.driver = Driver(
            self.links,
            self.port,
            NodeCheckpoint(self.folder, Clock()),
            AgentReporter(self.bus, "c", Clock()),
            Clock(),
        )

    async def allocate(self, name, vlan=300, address="10.1.0.1/24", node="n1", consumer=None, config=None, leased=True):
        devices = o.network(config or o.vlan(vlan))
        claim = await self.port.create(kinds.CLAIM, o.claim(name, devices, "default"))
        pod = await self.port.create(kinds.POD, o.pod(name, namespace="default", nodeName="n1"))
        where = {"driver": names.DRIVER, "pool": "n1/nics", "device": f"eth0-vlan-{vlan}"}
        attachment = Attachment(
            "net1", "net1", "vlan", "eth0", where["device"], vlan, "", (LeasedAddress(address, "net"),)
        )
        status = {
            "allocation": {"devices": {"results": [where | {"request": "net1"}], "config": devices["config"]}},
            "reservedFor": [{"resource": "pods", "name": name, "uid": consumer or pod.uid}],
            "devices": [where | {"data": plain(NetworkLease(name, pod.uid, node, (attachment,)))}] * leased,
        }
        return await self.port.update(kinds.CLAIM, claim.key, {"status": status}, status=True)

    async def call(self, verb, claim):
        return await call_driver(self.channel, verb, claim)

    async def attach(self, sandbox, claim):
        await self.driver.confirm(PodSandbox(Sandbox(sandbox, claim.status.reserved_for[0].uid), claim.key))

    async def gone(self, claim):
        return (await self.driver.release(m.ClaimOnNode(claim.key, claim.uid, claim.status.reserved_for[0].uid))).gone


@pytest.fixture
async def node(bus, tmp_path):
    node = Node(bus, tmp_path / "records")
    with tempfile.TemporaryDirectory() as short:  # a socket's path has at most 107 bytes
        socket = Path(short) / "dra.sock"
        async with (
            dra_plugin.serving(socket, lambda _: node.driver),
            grpc.aio.insecure_channel(f"unix:{socket}") as node.channel,
        ):
            yield node


async def test_a_prepared_claim_is_held_across_restarts_until_it_is_unprepared(node):
    claim = await node.allocate("p")
    for _ in range(2):
        answer = await node.call("Prepare", claim)
        assert (answer.error, [each.device_name for each in answer.devices]) == ("", ["eth0-vlan-300"])
    node.restart()
    assert not await node.gone(claim)
    await node.attach("first", claim)
    await node.attach("second", claim)  # would clash on the VLAN id if the first were still there
    assert [(await node.call("Unprepare", claim)).error for _ in range(2)] == ["", ""]
    assert await node.gone(claim)


async def test_gone_means_refused_from_then_on(node):
    claim = await node.allocate("p")
    assert await node.gone(claim)
    node.restart()
    assert "has been released" in (await node.call("Prepare", claim)).error
    with pytest.raises(CniError, match="no claim is prepared"):
        await node.attach("first", claim)


@pytest.mark.parametrize("restarted", [True, False])
async def test_a_refusal_is_dropped_a_week_after_it_was_last_asked_for(node, monkeypatch, restarted):
    for pod, days in (("old", 7.1), ("young", 6.9), ("again", 7.1)):
        await node.driver.checkpoint.refuse(pod)
        os.utime(node.folder / f"{pod}.refused", (time.time() - days * 86400,) * 2)
    if restarted:
        node.restart()
    else:
        monkeypatch.setattr("moorline_node_driver.checkpoint._TIDY_SECONDS", 0)
    await node.driver.checkpoint.refuse("again")
    assert [node.driver.checkpoint.refuses(pod) for pod in ("old", "young", "again")] == [False, True, True]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"leased": False}, "has no lease"),
        ({"node": "n2"}, "is for node n2"),
        ({"consumer": "another"}, "is for pod q alone"),
        ({"config": o.vlan(5)}, "differs from what was allocated"),
        ({"vlan": 300}, "VLAN 300 on eth0 is still held"),
        ({"address": "10.1.0.1/16"}, "address 10.1.0.1 is still held"),
    ],
)
async def test_claims_that_are_refused(node, settings, words):
    await node.call("Prepare", await node.allocate("p"))
    claim = await node.allocate("q", **{"vlan": 301, "address": "10.1.0.2/24"} | settings)
    assert words in (await node.call("Prepare", claim)).error and await node.gone(claim)


@pytest.mark.parametrize("driver_stops_first", [False, True])
async def test_a_refusal_that_nobody_waits_for_any_longer_is_not_an_error(node, caplog, driver_stops_first):
    claim, read = await node.allocate("p", leased=False), node.port.get
    reading, may_go_on, working = asyncio.Event(), asyncio.Event(), weakref.WeakSet()

    async def slow_read(*what):
        working.add(asyncio.current_task())
        reading.set()
        await may_go_on.wait()
        return await read(*what)

    async def is_over():
        gc.collect()  # asyncio reports an error that was never fetched when it collects the task
        return not working

    node.port.get = slow_read
    with tempfile.TemporaryDirectory() as short:
        path = Path(short) / "dra.sock"
        async with (
            grpc.aio.insecure_channel(f"unix:{path}") as channel,
            dra_plugin.serving(path, lambda _: node.driver),
        ):
            asking = asyncio.create_task(call_driver(channel, "Prepare", claim))
            await reading.wait()
            asking.cancel()
            if not driver_stops_first:
                await asyncio.wait([asking])
                may_go_on.set()
                await eventually(is_over)
    assert all(task.done() for task in working), "it would go on with a client that is being closed"
    may_go_on.set()
    await eventually(is_over)
    assert [each.getMessage() for each in caplog.records if each.levelname == "ERROR"] == []


@pytest.mark.parametrize("content", [b"", b'{"claimUid": ', b"\xff"])
async def test_a_damaged_record_stops_no_other_pod_and_is_released(node, content, caplog):
    damaged, sound = await node.allocate("p"), await node.allocate("q", 301, "10.1.0.2/24")
    for claim in (damaged, sound):
        assert not (await node.call("Prepare", claim)).error
    (file := node.folder / f"{damaged.uid}.json").write_bytes(content)
    node.restart()
    assert str(file) in caplog.text and node.driver.checkpoint.prepared.keys() == {sound.uid}
    assert not (await node.call("Prepare", await node.allocate("r", 302, "10.1.0.3/24"))).error
    assert await node.gone(damaged) and not file.exists()
