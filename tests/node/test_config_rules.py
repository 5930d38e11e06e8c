"""The rules for CNI configs agree with the real plugins: they refuse a config exactly if a plugin fails on it."""

import pytest

from moorline_model.network import cni
from moorline_model.network.config_rules import faults_of
from moorline_model.network.leases import Attachment
from moorline_node_driver.cni import runtime
from moorline_node_driver.cni.binaries import Binaries
from moorline_node_driver.cni.config import interface_in, render
from moorline_node_driver.cni.runtime import Chain, CniError, Sandbox
from tests.support.namespaces import CNI_PLUGINS, addresses_of, inside, interfaces

MACVLAN = {"type": "macvlan", "master": "eth0"}
BRIDGE = {"type": "bridge", "bridge": "br0"}
MAC = "02:00:00:00:33:44"
FAR = "192.0.2.0/24"
STRAY_GATEWAY = {"address": "10.1.0.5/32", "gateway": "10.1.0.1"}


def static(*routes, addresses=({"address": "10.1.0.5/24"},), **keys):
    return {"ipam": {"type": "static", "addresses": list(addresses), "routes": list(routes), **keys}}


def ipv6(*routes):
    return static(*routes, addresses=[{"address": "fd00::5/64"}])


def chain(first, kind, **keys):
    return {"plugins": [first, {"type": kind, **keys}]}


async def add(config, sandbox):
    interface = cni.interface_of({"config": config})
    plugins = render(config, Attachment("r", "net1", interface.plugin, interface.parent, "eth0"), "uid")
    return await runtime.add(Binaries(CNI_PLUGINS), Sandbox("s", "uid", sandbox.path), Chain("net1", plugins))


def problems(config):
    return [str(fault) for fault in faults_of(cni.interface_of({"config": config}))]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (MACVLAN | static({"dst": FAR, "gw": "10.9.9.1"}), "routes[0]: gateway 10.9.9.1 is in none"),
        (MACVLAN | static({"dst": FAR}, addresses=[STRAY_GATEWAY]), "gateway 10.1.0.1 is in none"),
        (MACVLAN | static({"dst": "10.9.9.1/32"}, {"dst": FAR, "gw": "10.9.9.1"}), "routes[1]: gateway 10.9.9.1"),
        (MACVLAN | static({"dst": "::/0", "gw": "fd00::1"}), "gateway fd00::1 is in none"),
        (MACVLAN | static({"dst": "::/0", "gw": "10.1.0.1"}), "needs an IPv6 gateway"),
        (MACVLAN | static({"dst": "192.0.2.1/24"}), "write it as 192.0.2.0/24"),
        (MACVLAN | static({"dst": FAR}, {"dst": FAR}), "is there twice"),
        (MACVLAN | static({"dst": FAR, "priority": "5"}), "priority: expected a whole number"),
        (MACVLAN | static(dns={"nameservers": "10.1.0.53"}), "nameservers: expected a list of texts"),
        (MACVLAN | {"ipam": {"type": "host-local", "routes": "all"}}, "routes: expected a list"),
        (MACVLAN | {"dns": ["10.1.0.53"]}, "dns: expected a mapping"),
        (MACVLAN | static() | {"args": {"cni": "x"}}, "args.cni: expected a mapping"),
        (chain(MACVLAN, "sbr"), "needs an ipam"),
        (chain(MACVLAN | static(addresses=[STRAY_GATEWAY]), "sbr"), "addresses[0].gateway: gateway 10.1.0.1"),
        (chain(MACVLAN, "tuning", promisc="true"), "promisc: expected true or false, got 'true'"),
        (chain(MACVLAN, "tuning", args={"cni": {"TXQLEN": "9"}}), "TXQLEN: expected a whole number"),
        (BRIDGE | {"isGateway": "false"}, "isGateway: expected true or false"),
        (BRIDGE | {"hairpinMode": True, "promiscMode": True}, "but not both"),
        (BRIDGE | {"disableContainerInterface": True} | static(), "cannot have an ipam"),
    ],
)
async def test_what_the_rules_refuse_fails_in_a_plugin(sandbox, config, words):
    (problem,) = problems(config)
    assert words in problem
    with pytest.raises(CniError):
        await add(config, sandbox)


@pytest.mark.parametrize(
    "config",
    [
        MACVLAN | static(addresses=[STRAY_GATEWAY]),
        MACVLAN | static({"dst": "10.9.9.1/32", "scope": 253}, {"dst": FAR, "gw": "10.9.9.1"}),
        MACVLAN | static({"dst": FAR, "gw": "10.1.0.1"}, {"dst": FAR, "gw": "10.1.0.2"}),
        MACVLAN | static({"dst": FAR}, {"dst": FAR, "priority": 5}, {"dst": FAR, "table": 5}),
        MACVLAN | static({"dst": "::/0", "gw": "fe80::1"}),
        MACVLAN | ipv6({"dst": "fd01::1/64"}, {"dst": "::/0", "gw": "fd01::9"}),
        MACVLAN | static(addresses=[{"address": "10.1.0.5/24"}, {"address": "10.2.0.5/24"}]) | {"cniVersion": "0.2.0"},
        chain(MACVLAN | static(), "sbr"),
        BRIDGE | {"hairpinMode": True, "promiscMode": None},
        BRIDGE | {"disableContainerInterface": True},
    ],
)
async def test_what_they_pass_is_made_and_its_addresses_are_read(sandbox, config):
    assert problems(config) == []
    made = interface_in(await add(config, sandbox), "net1")
    link = interfaces(sandbox.pid)["net1"]
    assert (made.hardware_address, list(made.addresses)) == (link["address"], addresses_of(link))


@pytest.mark.parametrize("keys", [{"mac": MAC}, {"args": {"cni": {"mac": MAC}}}], ids=["mac", "args"])
@pytest.mark.parametrize("plugin", [MACVLAN, BRIDGE], ids=["macvlan", "bridge"])
async def test_the_mac_that_is_leased_is_set(sandbox, plugin, keys):
    await add(plugin | keys, sandbox)
    assert interfaces(sandbox.pid)["net1"]["address"] == cni.interface_of({"config": plugin | keys}).mac == MAC


async def test_a_default_route_may_be_asked_for_in_both_ways(sandbox):
    await add(BRIDGE | {"isDefaultGateway": True} | static({"dst": "0.0.0.0/0"}), sandbox)
    assert "default via 10.1.0.1 dev net1" in inside(sandbox.pid, "ip", "route")
