"""One real node in a real cluster, and what its tests ask about it."""

import contextlib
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
from tests.support.namespaces import addresses_of, interfaces, private_network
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
    async def running(folder):
        with private_network(), ControlPlane.running(folder / "plane") as plane, Node.running(plane) as node:
            plane.apply(o.template("net", o.network(o.macvlan(NET, NET6))), o.template("v4", o.network(o.macvlan(NET))))
            subnets = [o.subnet("net", NET), o.subnet("v6", NET6)]
            settings = {"real": {"site": plane.kubeconfig}, "simulate_nodes": False, "webhook_host": ""}
            async with Fleet.running(folder / "fleet", subnets, **settings) as fleet:
                yield Site(plane, node, fleet)
            assert "Traceback" not in node.log("driver")

    def start_driver(self, *flags, **settings):
        self.node.start_driver(self.fleet.stack.url, *flags, **settings)

    def events(self, name):
        found = self.plane.get("events", f"--field-selector=involvedObject.name={name}")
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
