"""The driver with the real CNI plugins and the real chained plugin, on links in a namespace of the test's own."""

import json
import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorline_model import kinds, names
from moorline_model.network.devices import attribute
from moorline_node_driver.cni.binaries import Binaries
from moorline_node_driver.cni.installer import CONFLIST, PLUGIN, plugin_binary
from moorline_node_driver.cni.runtime import CniError, Sandbox
from moorline_node_driver.policy import NodePolicy
from tests.support import objects as o
from tests.support.fleet import moorline
from tests.support.host import Host
from tests.support.namespaces import Namespace, addresses_of, inside, interfaces, ip, private_network
from tests.support.planning import read
from tests.support.programs import require
from tests.support.waiting import eventually

NET = "10.1.0.0/24"
PLUGINS = ("macvlan", "bridge", "host-device", "tuning")


@pytest.fixture
def sandbox():
    with private_network(), Namespace() as namespace:
        yield namespace


@pytest.fixture
async def host(sandbox):
    ip("link add eth1 up type veth peer name wire1")
    async with Host.running(NodePolicy(("eth*",), ("br-*",), plugins=PLUGINS, ipams=("host-local",))) as running:
        yield running


async def prepared(host, *configs, name="p"):
    wanted = [o.template("t", o.network(*configs)), o.pod(name, "t")]
    pod, claim = await host.place(read(o.subnet("net", NET, gateway="10.1.0.254"), wanted))
    return pod.uid, claim, await host.call("Prepare", claim)


async def test_several_interfaces_of_each_kind_come_and_go(host, sandbox):
    before = interfaces(os.getpid()).keys()
    tuned = {"plugins": [o.macvlan(NET, routes=[{"dst": "192.0.2.0/24"}]), {"type": "tuning", "mtu": 1400}]}
    bridged = {"type": "bridge", "bridge": "br-a", "ipam": o.whereabouts(NET)}
    uid, claim, error = await prepared(
        host, tuned, bridged, {"type": "host-device", "device": "eth1", "ipam": o.whereabouts(NET)}
    )
    assert (
        error == await host.cni("ADD", uid, "s", sandbox.path) == await host.cni("CHECK", uid, "s", sandbox.path) == ""
    )
    links = interfaces(sandbox.pid)
    assert [addresses_of(links[f"net{n}"]) for n in (1, 2, 3)] == [[f"10.1.0.{n}/24"] for n in (1, 2, 3)]
    assert links["net1"]["mtu"] == 1400 and "192.0.2.0/24 via 10.1.0.254 dev net1" in inside(sandbox.pid, "ip", "route")
    assert "eth1" not in interfaces(os.getpid())
    inside(sandbox.pid, "ip", "address", "flush", "net2")
    assert "bridge CHECK of net2" in await host.cni("CHECK", uid, "s", sandbox.path)
    assert await host.cni("DEL", uid, "s", sandbox.path) == await host.call("Unprepare", claim) == ""
    assert not interfaces(sandbox.pid) and interfaces(os.getpid()).keys() == {*before, "br-a"}
    assert "UP" in interfaces(os.getpid())["eth1"]["flags"]


@pytest.mark.parametrize("change", ["link del eth0", "link set eth0 mtu 1300"])
async def test_a_pod_can_stop_after_its_parent_changed_or_went(host, sandbox, change):
    uid, claim, _ = await prepared(host, o.macvlan(NET) | {"mtu": 1400})
    assert await host.cni("ADD", uid, "s", sandbox.path) == ""
    ip(change)
    assert await host.call("Unprepare", claim) == "" and not interfaces(sandbox.pid)


async def test_a_partial_add_is_rolled_back(host, sandbox):
    uid, claim, _ = await prepared(
        host, o.macvlan(NET), {"plugins": [o.macvlan(NET), {"type": "tuning", "mtu": 99999}]}
    )
    assert "tuning ADD of net2" in await host.cni("ADD", uid, "s", sandbox.path)
    assert not interfaces(sandbox.pid) and await host.call("Unprepare", claim) == ""


async def test_a_new_sandbox_gets_the_same_addresses_and_a_late_del_frees_nothing(host, sandbox):
    uid, claim, _ = await prepared(host, o.macvlan(NET))
    with Namespace() as old:
        assert await host.cni("ADD", uid, "old", old.path) == ""
    assert await host.cni("ADD", uid, "new", sandbox.path) == await host.cni("DEL", uid, "old", sandbox.path) == ""
    assert addresses_of(interfaces(sandbox.pid)["net1"]) == ["10.1.0.1/24"]
    assert await host.call("Unprepare", claim) == "" and not interfaces(sandbox.pid)


async def test_a_pod_that_is_marked_as_ours_needs_every_interface(host, sandbox):
    assert await host.cni("ADD", "stranger", "s", sandbox.path, annotations={"a": names.INTERFACES}) == ""
    assert "for the pod's net1" in await host.cni(
        "ADD", "stranger", "s", sandbox.path, annotations={names.INTERFACES: "net1"}
    )
    uid, _, _ = await prepared(host, o.macvlan(NET))
    assert "for the pod's net2" in await host.cni(
        "ADD", uid, "s", sandbox.path, annotations={names.INTERFACES: "net1,net2"}
    )
    assert not interfaces(sandbox.pid)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (o.macvlan() | {"ipam": {"type": "dhcp"}}, "IPAM type 'dhcp' is not allowed"),
        (
            o.macvlan() | {"ipam": {"type": "host-local", "subnet": "192.0.2.0/24", "dataDir": "/etc"}},
            "'dataDir' is not allowed",
        ),
        (o.macvlan(NET) | {"runtimeConfig": {"ips": ["10.1.0.9/24"]}}, "'runtimeConfig' is not allowed"),
        (o.macvlan(NET) | {"args": {"cni": {"IPS": ["10.1.0.9/24"]}}}, "would replace the leased addresses"),
        ({"plugins": [o.macvlan(), {"type": "tuning", "TYPE": "x"}]}, "must be spelled 'type'"),
        (o.macvlan() | {"mode": "passthru"}, "passthru"),
        ({"type": "bridge", "bridge": "br-a", "vlan": 1}, "VLAN 1 is not allowed"),
        ({"type": "bridge", "bridge": "br-a", "vlanTrunk": [{"minID": 1, "maxID": 9}]}, "VLAN 1 is not allowed"),
    ],
)
async def test_configs_that_would_get_round_the_allocation(host, config, words):
    assert words in (await prepared(host, config))[2]


async def test_an_allowed_ipam_is_passed_through(host, sandbox):
    (host.paths.bin_dir / "host-local").unlink()  # the real one would write to /var/lib
    (host.paths.bin_dir / "host-local").symlink_to("static")
    uid, _, error = await prepared(
        host, o.macvlan() | {"ipam": {"type": "host-local", "addresses": [{"address": "192.0.2.7/24"}]}}
    )
    assert error == await host.cni("ADD", uid, "s", sandbox.path) == ""
    assert addresses_of(interfaces(sandbox.pid)["net1"]) == ["192.0.2.7/24"]


async def test_nics_follow_the_host_and_come_back_when_wiped(host):
    async def offered(check):
        return check(await host.nics())

    nics = await host.nics()
    assert attribute(nics["eth0"], "mac") == interfaces(os.getpid())["eth0"]["address"] and list(nics) == [
        "eth0",
        "eth1",
    ]
    assert attribute(nics["eth0"], "supportsMacvlan") and not attribute(nics["eth0"], "supportsIpvlan")
    ip("link set eth0 mtu 1300")
    ip("link set eth1 down")
    (host.paths.bin_dir / "macvlan").unlink()
    await eventually(
        lambda: offered(
            lambda n: (
                list(n) == ["eth0"]
                and attribute(n["eth0"], "mtu") == 1300
                and not attribute(n["eth0"], "supportsMacvlan")
            )
        )
    )
    await host.port.delete(kinds.SLICE, (await host.port.list(kinds.SLICE)).objects[0])
    await eventually(lambda: offered(bool))


async def test_the_chain_follows_the_primary_cni_and_is_removed_on_uninstall(host, tmp_path):
    def active():
        return [
            each["type"] for each in json.loads(min(host.paths.conf_dir.glob("[!.]*")).read_text()).get("plugins", ())
        ]

    primary = host.paths.conf_dir / "10-primary.conflist"
    primary.write_text(
        json.dumps({"cniVersion": "1.0.0", "name": "p", "plugins": [{"type": "ptp"}, {"type": "portmap"}]})
    )
    assert PLUGIN in active()
    await eventually(lambda: active() == ["ptp", "portmap", PLUGIN])
    primary.unlink()

    async def withdrawn():
        return not await host.nics()

    await eventually(withdrawn)
    assert PLUGIN in active()
    (host.paths.conf_dir / "00-single.conf").write_text(
        json.dumps({"cniVersion": "0.4.0", "name": "m", "type": "multus"})
    )
    await eventually(lambda: active() == ["multus", PLUGIN])
    (host.paths.conf_dir / CONFLIST).unlink()
    await eventually(lambda: active() == ["multus", PLUGIN])
    # On copies, since the driver here is still running and would put everything back.
    binaries, configs = (
        shutil.copytree(each, tmp_path / each.name, symlinks=True) for each in (host.paths.bin_dir, host.paths.conf_dir)
    )
    assert (binaries / PLUGIN).exists() and (configs / CONFLIST).exists()
    assert moorline("node-driver", "--uninstall", "--cni-bin-dir", binaries, "--cni-conf-dir", configs).returncode == 0
    assert [each.name for each in configs.iterdir()] == ["00-single.conf"] and not (binaries / PLUGIN).exists()


async def test_a_plugin_that_hangs_is_stopped(tmp_path):
    (tmp_path / "slow").write_text("#!/bin/sh\nsleep 600\n")
    (tmp_path / "slow").chmod(0o755)
    with pytest.raises(CniError, match=r"slow ADD of net1: no answer within 0\.1 s"):
        await Binaries(tmp_path, seconds=0.1)("ADD", Sandbox("s", "u"), "net1", {"type": "slow"})


@pytest.fixture(scope="module")
def chained(tmp_path_factory):
    require("cc", install="apt-get install gcc")
    (path := tmp_path_factory.mktemp("cni") / PLUGIN).write_bytes(plugin_binary(None))
    path.chmod(0o755)
    return lambda data: subprocess.run([path], input=data, env={"CNI_COMMAND": "ADD"}, capture_output=True, timeout=30)


values = st.recursive(
    st.none() | st.integers() | st.text('"\\{}[],: a\n'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('"\\}a'), inner),
    max_leaves=8,
)


@settings(max_examples=150)
@given(values, values, st.sampled_from([None, 1]), st.integers(0, 300))
def test_the_chained_plugin_reads_any_json_and_fails_cleanly_on_the_rest(chained, result, noise, indent, cut):
    config = {
        "noise": noise,
        "nested": {"prevResult": 1},
        "prevResult": {"x": result},
        "stateDir": "/absent",
        "cniVersion": "1.0.0",
    }
    data = json.dumps(config, indent=indent).encode()
    assert json.loads(chained(data).stdout) == {"x": result}
    broken = chained(data[: min(cut, len(data) - 1)])
    assert broken.returncode == 1 and json.loads(broken.stdout)["code"] == 6
