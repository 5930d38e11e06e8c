"""One real node in a real cluster, and what its tests ask about it."""

import contextlib
import json
import os
import signal

from moorline_cli.commands.doctor.run import examine_bus
from moorline_common.bus.endpoint import Endpoint
from moorline_model import names
from tests.services.test_leases import phase
from tests.services.test_real_clusters import NET, leases
from tests.support import objects as o
from tests.support.control_plane import ControlPlane
from tests.support.fleet import Fleet
from tests.support.kubelet import IMAGE, Node
from tests.support.namespaces import addresses_of, inside, interfaces, private_network
from tests.support.waiting import eventually

NET6 = "fd00::/64"
RUNNABLE = {"containers": [{"name": "main", "image": IMAGE}], "terminationGracePeriodSeconds": 1}
RUNNABLE |= {"automountServiceAccountToken": False, "dnsPolicy": "Default"}


def pod(name, *templates, **spec):
    return o.pod(name, *templates, **{"schedulerName": names.SCHEDULER} | RUNNABLE | spec)


class Site:
    def __init__(self, plane, node, fleet):
        self.plane, self.node, self.fleet = plane, node, fleet

    @staticmethod
    @contextlib.asynccontextmanager
    async def running(folder, prepare=lambda _plane: None):
        with private_network(), ControlPlane.running(folder / "plane") as plane, Node.running(plane) as node:
            plane.apply(o.template("net", o.network(o.macvlan(NET, NET6))), o.template("v4", o.network(o.macvlan(NET))))
            prepare(plane)
            subnets = [o.subnet("net", NET), o.subnet("v6", NET6)]
            settings = {"real": {"site": plane.kubeconfig}, "simulate_nodes": False, "webhook_host": ""}
            async with Fleet.running(folder / "fleet", subnets, **settings) as fleet:
                yield Site(plane, node, fleet)
            assert "Traceback" not in node.log("driver")

    def start_driver(self, *flags, **settings):
        self.node.start_driver(self.fleet.stack.url, *flags, **settings)

    async def has_multus(self, expected=True):
        """Waits until the driver has published whether the node has Multus."""

        def look():
            (piece,) = (each for each in self.plane.get("resourceslices") if each["spec"].get("nodeName"))
            return json.loads(piece["metadata"]["annotations"][names.NODE_SUPPORT])["multus"] == expected

        await eventually(lambda: any(each["spec"].get("nodeName") for each in self.plane.get("resourceslices")))
        await eventually(look)

    async def running_pods(self, count, *selection):
        """Waits until exactly that many of the pods run, and returns those by name."""

        def look():
            found = [each for each in self.plane.get("pods", *selection) if "deletionTimestamp" not in each["metadata"]]
            running = {each["metadata"]["name"]: each for each in found if each["status"]["phase"] == "Running"}
            assert len(running) == count, self.plane.kubectl("get", "events", "-A", "--field-selector=type=Warning")
            return [running]

        return (await eventually(look, 120))[0]

    def network_of(self, name):
        """What the pod has in its network namespace, apart from its primary address and the MACs that are random."""
        pid = self.node.sandbox(name)[1]
        links = {
            name: (link["linkinfo"]["info_kind"], link["mtu"], addresses_of(link), link["address"])
            for name, link in interfaces(pid).items()
            if name != "eth0"
        }
        links = {name: (*rest, mac if mac.startswith("02:00:00") else None) for name, (*rest, mac) in links.items()}
        routes = json.loads(inside(pid, "ip", "-json", "route"))
        return links, [(route["dst"], route.get("gateway"), route["dev"]) for route in routes]

    def events(self, name):
        found = self.plane.get("events", "-A", f"--field-selector=involvedObject.name={name}")
        return " ".join(each["message"] for each in found)

    async def told(self, name, words):
        """Waits until the pod's events have these words."""

        def look():
            assert words in self.events(name)
            return True

        await eventually(look)

    async def runs(self, *pods, seconds=90):
        await eventually(lambda: all(phase(self.plane, name) == "Running" for name in pods), seconds)

    async def runs_in_a_new_sandbox(self, name):
        """Kills the pod's sandbox, and waits until its container runs again in another."""
        old, pid = self.node.sandbox(name)
        os.kill(pid, signal.SIGKILL)

        def look():
            (container,) = self.plane.get("pod", name)["status"]["containerStatuses"]
            return container["restartCount"] and "running" in container["state"]

        await eventually(look)
        assert self.node.sandbox(name)[0] != old

    def leased(self, name, number=0):
        return [each["address"] for each in leases(self.plane)[name]["attachments"][number]["addresses"]]

    def links(self, name):
        return interfaces(self.node.sandbox(name)[1])

    def has_its_addresses(self, name):
        count = len(leases(self.plane)[name]["attachments"])
        links = self.links(name)
        return all(addresses_of(links[f"net{n + 1}"]) == self.leased(name, n) for n in range(count))

    async def doctor_finds(self, expected):
        """Until the doctor's checks of the node have these outcomes. Returns what each says."""

        async def look():
            checks = {each.check: each for each in await examine_bus(Endpoint(self.fleet.stack.url), named=True)}
            assert {name: checks[name].status for name in expected} == expected, checks
            return {name: each.message for name, each in checks.items()}

        return await eventually(look)

    async def is_empty(self):
        """Waits until no claim, record or address is left."""
        await eventually(lambda: not self.plane.get("resourceclaims"))
        state = self.node.folder / "state"
        assert [path for pattern in ("*.json", "sandboxes/*", "confirmed/*") for path in state.glob(pattern)] == []
        await self.fleet.used("net", 0)
        assert (await self.fleet.command("audit")).returncode == 0
