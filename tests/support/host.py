"""The real driver, with real links and plugins, in this process. The test plays the kubelet and the runtime."""

import asyncio
import contextlib
import copy
import tempfile
from pathlib import Path

import grpc

from moorline_common.bus.client import Bus
from moorline_common.process import Health
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import task_scope
from moorline_manifests.fleets import fleet_of
from moorline_model import kinds, names
from moorline_model.codec import convert, plain
from moorline_model.k8s.claims import ResourceClaim, ResourceClaimTemplate
from moorline_model.k8s.nodes import Node
from moorline_node_driver import main
from moorline_node_driver.config import DriverConfig, NodePaths
from moorline_node_driver.dra_plugin import SERVICE
from moorline_node_driver.protos import dra_pb2 as dra
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.engine import evaluate, reserve
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.resolved_pod import by_key, resolve
from moorline_simulator.apiserver import SimulatedApi
from moorline_simulator.client import SimulatedClient
from tests.support import objects as o
from tests.support.namespaces import cni_folders
from tests.support.runtime import Runtime
from tests.support.waiting import eventually


async def call_driver(channel, verb, claim):
    request, response = (getattr(dra, f"Node{verb}Resources{side}") for side in ("Request", "Response"))
    method = channel.unary_unary(f"/{SERVICE}/Node{verb}Resources", request.SerializeToString, response.FromString)
    answers = (await method(request(claims=[dra.Claim(namespace="default", name=claim.name, uid=claim.uid)]))).claims
    assert list(answers) == [claim.uid]
    return answers[claim.uid]


class Host:
    def __init__(self, folder, port):
        self.folder, self.port = folder, port
        binaries, configs = cni_folders(folder)
        self.paths = NodePaths(
            state_dir=folder / "state",
            kubelet_dir=folder,
            cni_bin_dir=binaries,
            cni_conf_dir=configs,
            cdi_dir=folder / "cdi",
            nri_socket=folder / "nri.sock",
            tuning_allowlist=folder / "allowlist.conf",
        )
        self.runtime, self.state, self.health = Runtime(self.paths.nri_socket, self.paths.cdi_dir), None, Health()

    @staticmethod
    @contextlib.asynccontextmanager
    async def running(policy, probe_seconds=0.15):
        with tempfile.TemporaryDirectory(prefix="host") as short:
            host = Host(Path(short), SimulatedClient(SimulatedApi()))
            host.settings = DriverConfig("site", "n1", host.paths, policy, probe_seconds)
            with host.runtime:
                async with task_scope() as host._tasks, host.connected():
                    await host.start_driver()
                    yield host

    async def start_driver(self):
        self.health, never_connected = Health(), Bus("nats://127.0.0.1:1")
        self._driver = self._tasks.create_task(
            main.serve(never_connected, self.health, Clock(), self.settings, self.port)
        )
        await eventually(lambda: self.health.ready)
        await self.channel.channel_ready()

    async def stop_driver(self):
        self._driver.cancel()
        await asyncio.wait([self._driver])

    @contextlib.asynccontextmanager
    async def connected(self):
        async with grpc.aio.insecure_channel(f"unix:{self.folder}/plugins/{names.DRIVER}/dra.sock") as self.channel:
            yield

    async def nics(self):
        return {d.name: d for each in (await self.port.list(kinds.SLICE)).objects for d in each.spec.devices}

    async def place(self, manifests, **leased):
        """Places the manifests' pod as the agent would, on the published NICs. Returns it and its claim.

        `leased` has further fields for the lease's attachment.
        """
        fleet = fleet_of(manifests)
        if self.state is None:
            self.state = ClusterState("default", address_cache=AddressCache.owning(fleet.subnets))
            for each in (convert(o.node("n1"), Node), *(await self.port.list(kinds.SLICE)).objects):
                self.state.put(each)
        body = copy.deepcopy(manifests.of(kinds.POD)[0].body)
        references = [{"name": entry["name"]} for entry in body["spec"]["resourceClaims"]]
        body["spec"]["containers"][0].setdefault("resources", {})["claims"] = references
        pod = await self.port.create(kinds.POD, body)
        defined = [item.value for item in manifests.items]
        claims, templates = (
            [each for each in defined if isinstance(each, kind)] for kind in (ResourceClaim, ResourceClaimTemplate)
        )
        ask = resolve(pod, by_key(claims), by_key(templates))
        outcome = evaluate(self.state, ask)
        assert isinstance(outcome, Feasible), outcome
        (planned,) = reserve(self.state, ask, outcome.fits[0], 0).claims
        await self.port.create(kinds.CLAIM, plain(planned))
        made = {"resourceClaimStatuses": [{"name": ask.claims[0].entry, "resourceClaimName": planned.name}]}
        await self.port.bind(await self.port.update(kinds.POD, pod.key, {"status": made}, status=True), "n1")
        status = plain(planned.status)
        status["devices"][0]["data"]["attachments"][0] |= leased
        return pod, await self.port.update(kinds.CLAIM, planned.key, {"status": status}, status=True)

    async def call(self, verb, claim):
        return (await call_driver(self.channel, verb, claim)).error

    async def start(self, pod_uid, sandbox, netns, annotations=None):
        """Starts a sandbox and then a container, as a runtime would. Returns the first error, or nothing."""
        error = await asyncio.to_thread(self.runtime.start_sandbox, sandbox, pod_uid, netns, annotations)
        return error or await asyncio.to_thread(self.runtime.start_container, sandbox)

    async def stop(self, pod_uid, sandbox):
        return await asyncio.to_thread(self.runtime.stop_sandbox, sandbox, pod_uid)
