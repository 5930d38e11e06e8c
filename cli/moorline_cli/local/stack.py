"""Runs NATS and the four services as child processes on loopback, for `up`, `demo` and the tests."""

import asyncio
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from moorline_cli.client import HubClient
from moorline_cli.local.processes import Child, stop
from moorline_cli.terminal import CommandError
from moorline_common.kv.nats_versions import how_to_install, too_old
from moorline_common.runtime import folder_lock

_CHECKOUT_TOOLS = Path(__file__).parents[3] / ".tools" / "bin"
"""Where `make nats` puts the server."""
_LAST_PORT = 65535


def nats_server() -> str:
    """Finds a server that is recent enough. Debian puts it in /usr/sbin, which is not on an ordinary user's PATH."""
    problem = f"nats-server is not installed. {how_to_install()}"
    for folder in (*os.get_exec_path(), "/usr/sbin", str(_CHECKOUT_TOOLS)):
        if found := shutil.which("nats-server", path=folder):
            version = subprocess.run([found, "--version"], capture_output=True, text=True).stdout.rpartition(" v")[2]
            objection = too_old(version.strip())
            if not objection:
                return found
            problem = f"{found}: {objection}"
    raise CommandError(problem)


class Stack:
    """The child processes of one local fleet, and the folder that holds their state and logs."""

    def __init__(self, folder: Path, *, lasting: bool) -> None:
        self.log_level = "info"
        """Of the services."""
        self.first_metrics_port = 0
        """The services take consecutive ports from here, in the order of their starts. With 0, each picks its own."""
        self.folder = folder
        self.url = ""
        self.program = [sys.executable, "-P", "-m", "moorline_cli"]
        self._lasting = lasting
        self.nats: Child | None = None
        self.services: dict[str, Child] = {}
        self.clusters: list[str] = []

    @staticmethod
    @contextlib.contextmanager
    def inside(folder: Path | None) -> Iterator["Stack"]:
        """Yields an empty stack in the folder, and stops its processes at the end.

        With no folder, state and logs go to a temporary one.
        """
        with contextlib.ExitStack() as cleanup:
            home = (folder or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="moorline-")))).absolute()
            try:
                (home / "logs").mkdir(parents=True, exist_ok=True)
                cleanup.enter_context(folder_lock.locked(home, CommandError(f"another `moorline up` is using {home}")))
            except OSError as error:
                raise CommandError(f"cannot use {home}: {error.strerror}") from None
            stack = Stack(home, lasting=folder is not None)
            try:
                yield stack
            finally:
                stop(stack.services.values())
                stop([stack.nats] if stack.nats else [])

    async def start_nats(self, port: int) -> None:
        """Starts NATS and waits until it listens. Port 0 picks a free port."""
        ports = self.folder / "ports"
        shutil.rmtree(ports, ignore_errors=True)
        ports.mkdir()
        store = ["--jetstream", "--store_dir", str(self.folder / "nats"), "--ports_file_dir", str(ports)]
        command = [nats_server(), "--addr", "127.0.0.1", "--port", str(port or -1), *store]
        if self._lasting:
            settings = self.folder / "nats.conf"
            settings.write_text("jetstream { sync_interval: always }\n")
            command += ["--config", str(settings)]
        self.nats = Child("nats-server", command, self.folder / "logs" / "nats-server.log")

        async def listening() -> str | None:
            with contextlib.suppress(ValueError, StopIteration):
                return str(json.loads(next(ports.iterdir()).read_text())["nats"][0])
            return None

        self.url = await self.nats.until(listening)
        command[command.index("--port") + 1] = self.url.rpartition(":")[2]  # a restart must not move it

    def start(self, name: str, *arguments: str | Path) -> Child:
        """Starts one service, given its `moorline` arguments."""
        address = self._address_file(name)
        address.unlink(missing_ok=True)
        common = [
            "--nats",
            self.url,
            "--listen",
            f"127.0.0.1:{self._metrics_port(name)}",
            "--address-file",
            str(address),
        ]
        if self.log_level != "info":  # `program` may be a release without this flag
            common += ["--log-level", self.log_level]
        command = [*self.program, *map(str, arguments), *common]
        self.services[name] = Child(name, command, self.folder / "logs" / f"{name}.log")
        return self.services[name]

    def start_hub(self, schedulers: int, follow: Path | None, scheduler_flags: Sequence[str] = ()) -> None:
        """Starts the ipam service and the schedulers. `follow` is the kubeconfig that the ipam service gets."""
        flags = ("--kubeconfig", follow) if follow else ()
        self.start("ipam", "ipam", *flags)
        for number in range(1, schedulers + 1):
            self.start(f"scheduler-{number}", "scheduler", *scheduler_flags)

    def start_simulated(self, cluster: str, fleet: Path) -> None:
        """Starts the agent and the node driver of a simulated cluster."""
        home = self.folder / "clusters" / cluster
        flags = ("--simulate", "--scaling", "-f", fleet, "--state-dir", home)
        self.start(f"agent-{cluster}", "agent", "--cluster", cluster, *flags)
        self._start_driver(cluster)
        self.clusters.append(cluster)

    def start_real(
        self,
        cluster: str,
        kubeconfig: Path,
        *,
        simulate_nodes: bool,
        scaling: bool = False,
        webhook_host: str | None = None,
    ) -> None:
        """Starts the agent of a real cluster and, if asked, a driver that simulates its nodes."""
        flags = ["--scaling"] if scaling else []
        if webhook_host is not None:
            flags += ["--register-webhooks", "--webhook-listen", f"{webhook_host}:0"]
        self.start(f"agent-{cluster}", "agent", "--cluster", cluster, "--kubeconfig", kubeconfig, *flags)
        if simulate_nodes:
            self._start_driver(cluster, "--kubeconfig", kubeconfig, "--link", "eth0")
        self.clusters.append(cluster)

    async def ready(self) -> None:
        """Waits until every service is ready, and the hub has heard from every cluster."""
        for name, child in self.services.items():
            await child.until(lambda name=name: self._is_ready(name))  # type: ignore[misc]
        async with HubClient.at(self.url) as hub:
            for cluster in self.clusters:

                async def has_joined(cluster: str = cluster) -> bool:
                    return any(report.name == cluster and report.state == "ready" for report in await hub.clusters())

                await self.services[f"agent-{cluster}"].until(has_joined)

    def address(self, name: str) -> str:
        """Returns the host and port at which a service serves its health and metrics."""
        return self._address_file(name).read_text().strip()

    def _start_driver(self, cluster: str, *arguments: str | Path) -> None:
        home = self.folder / "nodes" / cluster
        self.start(
            f"node-driver-{cluster}", "node-driver", "--cluster", cluster, "--simulate", "--state-dir", home, *arguments
        )

    def _metrics_port(self, name: str) -> int:
        if not self.first_metrics_port:
            return 0
        port = self.first_metrics_port + [*self.services, name].index(name)
        if port > _LAST_PORT:
            raise CommandError(f"--metrics-port {self.first_metrics_port} leaves no port for {name}", 2)
        return port

    def _address_file(self, name: str) -> Path:
        return self.folder / f"{name}.address"

    async def _is_ready(self, name: str) -> bool:
        try:
            host, _, port = self.address(name).rpartition(":")
            reader, writer = await asyncio.open_connection(host, int(port))
            with contextlib.closing(writer):
                writer.write(b"GET /readyz HTTP/1.0\r\n\r\n")
                return b" 200 " in await reader.readline()
        except (OSError, ValueError):
            return False
