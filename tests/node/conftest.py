import json

import pytest

from moorline_node_driver.policy import NodePolicy
from tests.node.site import Site
from tests.support import multus
from tests.support.host import Host
from tests.support.namespaces import Namespace, ip, private_network

PLUGINS = ("macvlan", "bridge", "host-device", "tuning", "sbr")


@pytest.fixture
def sandbox():
    with private_network(), Namespace() as namespace:
        yield namespace


@pytest.fixture
async def host(sandbox):
    """The driver in this process, on a node with the NICs eth0 and eth1, and a bridge br-a that has an uplink."""
    for nic, wire in (("eth1", "wire1"), ("uplink", "wire2")):
        ip(f"link add {nic} up type veth peer name {wire}")
        ip(f"link set {wire} up")
    ip("link add br-a up type bridge")
    ip("link set uplink master br-a")
    async with Host.running(NodePolicy(("eth*",), ("br-*",), plugins=PLUGINS, ipams=("host-local",))) as running:
        yield running


@pytest.fixture
async def bare_site(tmp_path):
    """A real control plane, kubelet, containerd and agent, with no driver yet."""
    async with Site.running(tmp_path) as running:
        yield running


@pytest.fixture
def site(bare_site):
    bare_site.start_driver()
    return bare_site


@pytest.fixture
async def multus_site(tmp_path):
    """A site with kube-scheduler, the CRDs of Multus and whereabouts and a default route in pods. No driver runs."""

    def prepare(plane):
        plane.start_scheduler()
        multus.install_crds(plane)

    async with Site.running(tmp_path, prepare) as running:
        primary = json.loads((path := running.node.configs / "10-primary.conflist").read_text())
        primary["plugins"][0]["ipam"]["routes"] = [{"dst": "0.0.0.0/0"}]
        path.write_text(json.dumps(primary))
        yield running
