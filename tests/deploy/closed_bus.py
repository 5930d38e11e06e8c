"""A hub and its sites' leaves on loopback, with the settings that deploy/ ships and fresh credentials."""

import contextlib
import re

from moorline_cli.commands.credentials import run
from moorline_cli.commands.credentials.roster import Confinement
from moorline_cli.local.processes import Child, stop
from moorline_cli.local.stack import nats_server
from moorline_common.bus.endpoint import Endpoint
from tests.support.programs import ROOT, free_ports, require
from tests.support.waiting import until


class ClosedBus:
    def __init__(self, folder):
        self.folder, self.keys = folder, folder / "keys"
        self.servers, self.ports = {}, {}
        (self.leaf_port,) = free_ports(1)

    @staticmethod
    @contextlib.contextmanager
    def running(folder, *clusters):
        require("nats-server", install="make nats")
        bus = ClosedBus(folder)
        bus.issue(cluster=clusters, operator=["olga"], submitter=["sam", "sue"], viewer=["vic"])
        bus.issue(submitter=["tina"], confinement=Confinement(namespaces=("shop",), clusters=("a",)))
        try:
            bus.start_hub()
            for cluster in clusters:
                bus.start_leaf(cluster)
            yield bus
        finally:
            stop(bus.servers.values())
            for name, server in bus.servers.items():
                print(f"--- {name}\n{server.log.read_text()[-2000:]}")

    def issue(self, revoke=(), confinement=None, **added):
        run.run(self.keys, added, revoke, ["127.0.0.1"], self.leaf_port, 30, confinement)

    def start_hub(self):
        """One server of the three."""
        settings = (ROOT / "deploy/chart/files/nats.conf").read_text().replace('include "routes.conf"', "")
        settings = settings.replace("$POD_NAME", "hub").replace('"/data"', f'"{self.folder}/data"')
        settings = settings.replace("port: 7422", f'listen: "127.0.0.1:{self.leaf_port}"')
        self._start("hub", settings, {"server": self.keys / "hub/nats"}, "Server is ready")

    def start_leaf(self, cluster, name=None, *, open_to_all=False):
        """With `open_to_all`, the site's owner has taken every restriction off the leaf."""
        settings, home = (ROOT / "deploy/chart/files/leaf.conf").read_text(), self.keys / "clusters" / cluster
        if open_to_all:
            settings = re.sub(r'(?ms)^tls \{.*?^\}|^include "[^\n]*', "", settings)
        mounts = {"server": home / "leaf", "uplink": home / "uplink"}
        joined = "JetStream Not Extended|JetStream using domains"  # as older and newer servers put it
        self._start(name or cluster, settings, mounts, joined)

    def _start(self, name, settings, mounts, ready):
        home = self.folder / "servers" / name
        if name not in self.ports:
            (home / "config").mkdir(parents=True)
            for mount, source in mounts.items():
                (home / mount).symlink_to(source)
            (self.ports[name],) = free_ports(1)
        settings = settings.replace("/etc/nats", str(home)).replace("http_port: 8222", "")
        (home / "config/nats.conf").write_text(
            settings.replace("port: 4222", f'listen: "127.0.0.1:{self.ports[name]}"')
        )
        (home / "log").unlink(missing_ok=True)
        server = self.servers[name] = Child(name, [nats_server(), "-c", str(home / "config/nats.conf")], home / "log")
        until(lambda: server.process.poll() is not None or re.search(ready, server.log.read_text()))
        assert server.process.returncode is None, server.log.read_text()

    def at(self, server, holder=None):
        return Endpoint(f"nats://127.0.0.1:{self.ports[server]}", holder and self.keys / holder)


@contextlib.asynccontextmanager
async def overhearing(bus, *patterns):
    """The subjects of whatever the server lets this client hear."""
    heard = []

    async def note(message):
        heard.append(message.subject)

    for pattern in patterns:
        await bus.client.subscribe(pattern, cb=note)
    await bus.client.flush()
    yield heard
