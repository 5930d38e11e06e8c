"""The driver with the real CNI plugins and the real hook, on links in a namespace of the test's own."""

import asyncio
import os

import pytest

from moorline_common.errors import SettingsError
from moorline_common.subjects import token
from moorline_model import kinds, names
from moorline_model.network.devices import attribute
from moorline_model.node_support import Bridge, support_in
from moorline_node_driver.cni.binaries import Binaries
from moorline_node_driver.cni.runtime import CniError, Sandbox
from moorline_node_driver.discovery import netlink
from moorline_node_driver.hook.installer import PROGRAM
from moorline_node_driver.uninstall import uninstall
from tests.support import objects as o
from tests.support.fleet import moorline
from tests.support.namespaces import Namespace, addresses_of, cached_mac, inside, interfaces, ip, neighbour
from tests.support.planning import read
from tests.support.waiting import eventually

NET = "10.1.0.0/24"


async def placed(host, *configs, name="p"):
    wanted = [o.template("t", o.network(*configs)), o.pod(name, "t")]
    return await host.place(read(o.subnet("net", NET, gateway="10.1.0.254"), wanted))


async def prepared(host, *configs, name="p"):
    pod, claim = await placed(host, *configs, name=name)
    return pod.uid, claim, await host.call("Prepare", claim)


async def support(host):
    return support_in((await host.port.list(kinds.SLICE)).objects[0])


def static(*addresses):
    return {"ipam": {"type": "static", "addresses": [{"address": each} for each in addresses]}}


async def test_several_interfaces_of_each_kind_come_and_go(host, sandbox):
    before = interfaces(os.getpid()).keys()
    tuned = {"plugins": [o.macvlan(NET, routes=[{"dst": "192.0.2.0/24"}]), {"type": "tuning", "mtu": 1400}]}
    bridged = {"type": "bridge", "bridge": "br-a", "ipam": o.whereabouts(NET)}
    uid, claim, error = await prepared(
        host, tuned, bridged, {"type": "host-device", "device": "eth1", "ipam": o.whereabouts(NET)}
    )
    assert error == await host.start(uid, "s", sandbox.path) == ""
    links = interfaces(sandbox.pid)
    assert [addresses_of(links[f"net{n}"]) for n in (1, 2, 3)] == [[f"10.1.0.{n}/24"] for n in (1, 2, 3)]
    assert links["net1"]["mtu"] == 1400 and "192.0.2.0/24 via 10.1.0.254 dev net1" in inside(sandbox.pid, "ip", "route")
    assert "eth1" not in interfaces(os.getpid())
    assert await host.stop(uid, "s") == await host.call("Unprepare", claim) == ""
    assert not interfaces(sandbox.pid) and interfaces(os.getpid()).keys() == before
    assert "UP" in interfaces(os.getpid())["eth1"]["flags"]


async def test_the_harmless_chained_plugins_work_and_a_pod_stops_after_its_sandbox_has_gone(host):
    routed = {"plugins": [o.macvlan(NET), {"type": "sbr"}]}
    shaping = {"type": "bandwidth", "ingressRate": 8_000_000, "ingressBurst": 800_000}
    shaped = {"plugins": [{"type": "bridge", "bridge": "br-a"}, shaping]}
    uid, claim, error = await prepared(host, routed, shaped)
    with Namespace() as sandbox:
        assert error == await host.start(uid, "s", sandbox.path) == ""
        assert "from 10.1.0.1 lookup 100" in inside(sandbox.pid, "ip", "rule")
        assert "rate 8Mbit" in inside(os.getpid(), "tc", "qdisc")
    assert await host.call("Unprepare", claim) == ""


@pytest.mark.parametrize("change", ["link del eth0", "link set eth0 mtu 1300"])
async def test_a_pod_can_stop_after_its_parent_changed_or_went(host, sandbox, change):
    uid, claim, _ = await prepared(host, {"plugins": [o.macvlan(NET) | {"mtu": 1400}, {"type": "sbr"}]})
    assert await host.start(uid, "s", sandbox.path) == ""
    ip(change)
    assert await host.call("Unprepare", claim) == "" and not interfaces(sandbox.pid)


async def test_a_nic_that_came_back_from_a_destroyed_sandbox_gets_its_name_again(sandbox):
    ip("link add net1 type veth peer name wire1")  # as the kernel leaves a physical NIC
    ip("link set net1 alias eth1")
    await asyncio.to_thread(netlink.take_back, "eth1")
    nic = interfaces(os.getpid())["eth1"]
    assert "UP" in nic["flags"] and "ifalias" not in nic


async def test_a_partial_add_is_rolled_back(host, sandbox):
    broken = {"type": "tuning", "sysctl": {"net.absent": "1"}}
    uid, claim, _ = await prepared(host, o.macvlan(NET), {"plugins": [o.macvlan(NET), broken]})
    assert "tuning ADD of net2" in await host.start(uid, "s", sandbox.path)
    assert await host.call("Unprepare", claim) == "" and not interfaces(sandbox.pid)


async def test_someone_else_s_interface_of_the_same_name_is_left_alone(host, sandbox):
    uid, claim, _ = await prepared(host, o.macvlan(NET))
    ip(f"link add link eth1 name net1 netns {sandbox.pid} type macvlan")
    assert "already has an interface net1, which Moorline did not make" in await host.start(uid, "s", sandbox.path)
    assert await host.call("Unprepare", claim) == "" and "net1" in interfaces(sandbox.pid)


async def test_a_new_sandbox_gets_the_same_addresses_and_a_late_stop_frees_nothing(host, sandbox):
    uid, claim, _ = await prepared(host, o.macvlan(NET))
    with Namespace() as old:
        assert await host.start(uid, "old", old.path) == ""
    assert await host.start(uid, "new", sandbox.path) == await host.stop(uid, "old") == ""
    assert addresses_of(interfaces(sandbox.pid)["net1"]) == ["10.1.0.1/24"]
    assert await host.call("Unprepare", claim) == "" and not interfaces(sandbox.pid)


async def test_the_link_of_an_earlier_sandbox_is_not_taken_for_another_host(host, sandbox):
    uid, _, _ = await prepared(host, o.macvlan(NET))
    with Namespace() as old:
        assert await host.start(uid, "old", old.path) == ""
        lingering = os.open(old.path, os.O_RDONLY)
    try:
        assert "the net1 of the pod's earlier sandbox still has 10.1.0.1" in await host.start(uid, "new", sandbox.path)
    finally:
        os.close(lingering)
    assert await host.start(uid, "new", sandbox.path) == ""
    assert addresses_of(interfaces(sandbox.pid)["net1"]) == ["10.1.0.1/24"]


async def test_a_pod_that_is_marked_as_ours_needs_every_interface(host, sandbox):
    def start(uid, annotations):
        return asyncio.to_thread(host.runtime.start_sandbox, "s", uid, sandbox.path, annotations)

    assert await start("stranger", {"a": names.INTERFACES}) == ""
    assert "for the pod's net1" in await start("stranger", {names.INTERFACES: "net1"})
    uid, _, _ = await prepared(host, o.macvlan(NET))
    assert "for the pod's net2" in await host.start(uid, "s", sandbox.path, {names.INTERFACES: "net1,net2"})
    assert not interfaces(sandbox.pid)


async def test_an_allowed_ipam_is_passed_through_and_its_address_is_probed_too(host, sandbox):
    (host.paths.cni_bin_dir / "host-local").unlink()  # the real one would write to /var/lib
    (host.paths.cni_bin_dir / "host-local").symlink_to("static")
    uid, _, error = await prepared(
        host, o.macvlan() | {"ipam": {"type": "host-local", "addresses": [{"address": "192.0.2.7/24"}]}}
    )
    with neighbour("192.0.2.7/24") as other:
        assert error == "" and f"with MAC address {other.mac}" in await host.start(uid, "s", sandbox.path)
    assert await host.start(uid, "s", sandbox.path) == ""
    assert addresses_of(interfaces(sandbox.pid)["net1"]) == ["192.0.2.7/24"]


@pytest.mark.parametrize("address", ["192.0.2.7/24", "fd00::7/64"])
@pytest.mark.parametrize(
    ("config", "wire"),
    [
        (o.macvlan(), "wire"),
        (o.macvlan(), "eth0"),
        ({"type": "bridge", "bridge": "br-a"}, "wire2"),
        ({"type": "host-device", "device": "eth1"}, "wire1"),
    ],
    ids=["macvlan", "macvlan beside it", "bridge", "host-device"],
)
async def test_an_address_in_use_is_found_before_it_is_set_and_a_free_one_is_announced(
    host, sandbox, config, wire, address
):
    bare, before = address.partition("/")[0], interfaces(os.getpid()).keys()
    with neighbour(address, wire=wire) as other:
        uid, claim, error = await prepared(host, config | static(address))
        assert f"address {bare} of net1 is in use by another host, with MAC address {other.mac}" in error
        assert interfaces(os.getpid()).keys() == before
        inside(other.pid, "ip", "address", "replace", "192.0.2.200/32", "dev", "lan")
        inside(other.pid, "ip", "address", "delete", address, "dev", "lan")
        inside(other.pid, "ip", "neighbour", "add", bare, "dev", "lan", "lladdr", other.mac, "nud", "stale")
        assert await host.call("Prepare", claim) == await host.start(uid, "s", sandbox.path) == ""
        link = interfaces(sandbox.pid)["net1"]
        assert not any(each.get("tentative") for each in link["addr_info"] if each["local"] == bare)
        await eventually(lambda: cached_mac(other, bare) == link["address"])


@pytest.mark.parametrize(
    ("config", "wire", "cut", "dead"),
    [
        (o.macvlan(), "wire", "wire", "eth0"),
        ({"type": "host-device", "device": "eth1"}, "wire1", "wire1", "eth1"),
        ({"type": "bridge", "bridge": "br-a"}, "wire2", "wire2", "uplink"),
        ({"type": "bridge", "bridge": "br-a"}, "wire2", "br-a", "br-a"),
    ],
    ids=["macvlan", "host-device", "uplink", "bridge"],
)
async def test_silence_on_a_dead_link_does_not_make_an_address_free(host, sandbox, config, wire, cut, dead):
    async def is_published():
        bridge, nics = (await support(host)).bridges["br-a"], await host.nics()
        return not (bridge.carrier and attribute(nics["eth0"], "carrier") and attribute(nics["eth1"], "carrier"))

    with neighbour("192.0.2.7/24", wire=wire):
        uid, claim, error = await prepared(host, config | static("192.0.2.7/24"))
        assert "is in use by another host" in error
        ip(f"link set {cut} down")
        await eventually(is_published)
        assert f"there is no carrier on {dead}, so it is not known" in await host.call("Prepare", claim)
        assert f"no carrier on {dead}" in await host.start(uid, "s", sandbox.path) and not interfaces(sandbox.pid)
    ip(f"link set {cut} up")

    async def starts():
        return not (await host.call("Prepare", claim) or await host.start(uid, "s", sandbox.path))

    await eventually(starts)


async def test_a_bridge_takes_its_gateway_only_if_no_other_host_has_that(host, sandbox):
    routed = {"type": "bridge", "bridge": "br-a", "isGateway": True, "ipam": o.whereabouts(NET)}
    with neighbour("10.1.0.254/24", wire="wire2") as router:
        uid, claim, error = await prepared(host, routed)
        assert f"gateway address 10.1.0.254 of net1 is in use by another host, with MAC address {router.mac}" in error
    assert await host.call("Prepare", claim) == await host.start(uid, "s", sandbox.path) == ""
    assert (await prepared(host, routed, name="next"))[2] == ""

    async def is_published():
        return (await support(host)).bridges["br-a"].addresses == ("10.1.0.254/24",)

    await eventually(is_published)

    # The node's own answer for its gateway says nothing about the pod's address.
    assert await host.stop(uid, "s") == ""
    ip("link set wire2 down")
    assert "there is no carrier on uplink" in await host.call("Prepare", claim)


async def test_a_host_that_appears_after_the_probe_is_found_by_duplicate_address_detection(host, sandbox):
    uid, claim, error = await prepared(host, o.macvlan() | static("fd00::7/64"))
    with neighbour("fd00::7/64") as other:
        assert error == "" and f"with MAC address {other.mac}" in await host.start(uid, "s", sandbox.path)
    assert await host.call("Unprepare", claim) == "" and not interfaces(sandbox.pid)


async def test_the_nodes_own_address_is_in_use(host):
    ip("address add 192.0.2.7/24 dev eth0")

    async def is_seen():
        return not attribute((await host.nics())["eth0"], "supportsHostDevice")

    await eventually(is_seen)
    _, _, error = await prepared(host, o.macvlan() | static("192.0.2.7/24"))
    assert f"with MAC address {interfaces(os.getpid())['eth0']['address']}" in error


async def test_the_tuning_allowlist_is_published_and_holds_at_prepare(host):
    def setting(name):
        return {"plugins": [o.macvlan(), {"type": "tuning", "sysctl": {name: "1"}}]}

    assert (await support(host)).sysctls is None
    _, claim = await placed(host, setting("net.ipv4.ip_forward"))
    host.paths.tuning_allowlist.write_bytes(b" ^net.ipv4.conf.IFNAME.[a-z_]*$ \r\n\r\n")
    assert "does not allow sysctl net.ipv4.ip_forward" in await host.call("Prepare", claim)
    assert (await prepared(host, setting("net.ipv4.conf.IFNAME.arp_filter"), name="q"))[2] == ""

    async def is_published():
        return (await support(host)).sysctls == ("^net.ipv4.conf.IFNAME.[a-z_]*$",)

    await eventually(is_published)


async def test_nics_follow_the_host_and_come_back_when_wiped(host):
    async def offered(check):
        return check(await host.nics(), await support(host))

    nics = await host.nics()
    assert attribute(nics["eth0"], "mac") == interfaces(os.getpid())["eth0"]["address"]
    assert list(nics) == ["eth0", "eth1", "br-a"] and not attribute(nics["br-a"], "supportsMacvlan")
    assert attribute(nics["eth0"], "supportsMacvlan") and not attribute(nics["eth0"], "supportsIpvlan")
    assert await offered(lambda _, s: (s.plugins, s.ipams) == (("bandwidth", "sbr", "tuning"), ("host-local",)))
    for words in ("eth0 mtu 1300", "eth1 down", "wire down", "uplink mtu 9000", "wire2 down"):
        ip(f"link set {words}")
    for plugin in ("macvlan", "sbr", "host-local"):
        (host.paths.cni_bin_dir / plugin).unlink()

    def has_followed(nics, support):
        assert list(nics) == ["eth0", "br-a"]
        assert support.bridges == {"br-a": Bridge(9000, carrier=False, filters_vlans=False)}
        assert [attribute(nics["eth0"], name) for name in ("mtu", "carrier", "supportsMacvlan")] == [1300, False, False]
        return (support.plugins, support.ipams) == (("bandwidth", "tuning"), ())

    await eventually(lambda: offered(has_followed))
    await host.port.delete(kinds.SLICE, (await host.port.list(kinds.SLICE)).objects[0])
    await eventually(host.nics)


async def test_no_nic_is_offered_and_no_claim_prepared_unless_the_runtime_can_run_the_hook(host, caplog):
    async def is_withdrawn():
        return not await host.nics()

    _, claim = await placed(host, o.macvlan(NET))
    host.runtime.version = "1.7.27"
    host.runtime.hang_up()
    await eventually(is_withdrawn)
    assert "containerd 1.7.27 may ignore CDI hooks" in await host.call("Prepare", claim)
    assert "offering no NICs: the container runtime" in caplog.text and not host.health.ready
    host.runtime.version = "2.0.0"
    await eventually(host.nics)
    assert await host.call("Prepare", claim) == ""
    (spec,) = host.paths.cdi_dir.iterdir()
    spec.unlink()
    await eventually(spec.exists)
    assert await host.call("Unprepare", claim) == "" and not spec.exists()


async def test_uninstalling_removes_the_hook_and_what_the_first_release_installed(host):
    await prepared(host, o.macvlan())
    await host.stop_driver()
    paths = host.paths
    ours = [paths.cni_conf_dir / "0-moorline.conflist", paths.cni_bin_dir / "moorline-cni"]
    for path in ours:
        path.touch()
    ours += [paths.cdi_dir / "moorline.json", paths.state_dir / "bin" / PROGRAM]
    assert all(path.exists() for path in ours)
    folders = {
        "cni-bin": paths.cni_bin_dir,
        "cni-conf": paths.cni_conf_dir,
        "cdi": paths.cdi_dir,
        "state": paths.state_dir,
    }
    assert (
        moorline("node-driver", "--uninstall", *(f"--{name}-dir={path}" for name, path in folders.items())).returncode
        == 0
    )
    assert not any(path.exists() for path in ours) and (paths.cni_conf_dir / "10-primary.conflist").exists()


async def test_a_plugin_that_hangs_is_stopped(tmp_path):
    (tmp_path / "slow").write_text("#!/bin/sh\nsleep 600\n")
    (tmp_path / "slow").chmod(0o755)
    with pytest.raises(CniError, match=r"slow ADD of net1: no answer within 0\.1 s"):
        await Binaries(tmp_path, seconds=0.1)("ADD", Sandbox("s", "u"), "net1", {"type": "slow"})


async def test_uninstalling_spares_a_running_driver_and_the_records_of_a_prepared_claim(host):
    _, claim, _ = await prepared(host, o.macvlan())
    paths = host.paths
    folders = paths.state_dir, paths.cdi_dir, paths.cni_conf_dir, paths.cni_bin_dir
    with pytest.raises(SettingsError, match="stop it first"):
        uninstall(*folders)
    assert (paths.state_dir / "bin" / PROGRAM).exists()
    await host.stop_driver()
    uninstall(*folders)
    assert [path.name for path in paths.state_dir.glob("*.json")] == [f"{token(claim.uid)}.json"]
