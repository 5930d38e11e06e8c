"""The real driver, with real links and plugins, in this process. The test plays the kubelet and the runtime."""

import asyncio
import contextlib
import json
import os
import subprocess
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
from moorline_node_driver.cni.installer import CONFLIST, PLUGIN, CniInstaller
from moorline_node_driver.config import DriverConfig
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
from tests.support.waiting import eventually

PRIMARY_RESULT = {"cniVersion": "1.0.0", "ips": [{"address": "198.18.0.2/24"}]}


async def call_driver(channel, verb, claim):
    request, response = (getattr(dra, f"Node{verb}Resources{side}") for side in ("Request", "Response"))
    method = channel.unary_unary(f"/{SERVICE}/Node{verb}Resources", request.SerializeToString, response.FromString)
    answers = (await method(request(claims=[dra.Claim(namespace="default", name=claim.name, uid=claim.uid)]))).claims
    assert list(answers) == [claim.uid]
    return answers[claim.uid]


class Host:
    def __init__(self, folder, port):
        self.folder, self.port = folder, port
        self.paths, self.state = CniInstaller(*cni_folders(folder), folder / "state"), None

    @staticmethod
    @contextlib.asynccontextmanager
    async def running(policy):
        with tempfile.TemporaryDirectory(prefix="host") as short:
            host, health = Host(Path(short), SimulatedClient(SimulatedApi())), Health()
            settings = DriverConfig("site", "n1", host.paths, host.folder, policy)
            async with task_scope() as tasks:
                tasks.create_task(
                    main.serve(Bus("nats://127.0.0.1:1"), health, Clock(), settings, host.port)
                )  # never connected
                await eventually(lambda: health.ready)
                async with host.connected():
                    yield host

    @contextlib.asynccontextmanager
    async def connected(self):
        async with grpc.aio.insecure_channel(f"unix:{self.folder}/plugins/{names.DRIVER}/dra.sock") as self.channel:
            yield

    async def nics(self):
        return {d.name: d for each in (await self.port.list(kinds.SLICE)).objects for d in each.spec.devices}

    async def place(self, manifests):
        """Places the manifests' pod as the agent would, on the published NICs. Returns it and its claim."""
        fleet = fleet_of(manifests)
        if self.state is None:
            self.state = ClusterState("default", address_cache=AddressCache.owning(fleet.subnets))
            for each in (convert(o.node("n1"), Node), *(await self.port.list(kinds.SLICE)).objects):
                self.state.put(each)
        pod = await self.port.create(kinds.POD, manifests.of(kinds.POD)[0].body)
        defined = [item.value for item in manifests.items]
        claims, templates = (
            [each for each in defined if isinstance(each, kind)] for kind in (ResourceClaim, ResourceClaimTemplate)
        )
        ask = resolve(pod, by_key(claims), by_key(templates))
        outcome = evaluate(self.state, ask)
        assert isinstance(outcome, Feasible), outcome
        (planned,) = reserve(self.state, ask, outcome.fits[0], 0).claims
        await self.port.create(kinds.CLAIM, plain(planned))
        await self.port.bind(pod, "n1")
        return pod, await self.port.update(kinds.CLAIM, planned.key, {"status": plain(planned.status)}, status=True)

    async def call(self, verb, claim):
        return (await call_driver(self.channel, verb, claim)).error

    def chained(self, command, pod_uid, sandbox, netns, annotations=None):
        """The arguments of `subprocess.run` with which a runtime would run the chained plugin."""
        entry = json.loads((self.paths.conf_dir / CONFLIST).read_text())["plugins"][-1]
        entry |= {"cniVersion": "1.0.0", "name": "primary", "prevResult": PRIMARY_RESULT}
        entry["runtimeConfig"] = {"io.kubernetes.cri.pod-annotations": annotations or {}}
        variables = {
            "COMMAND": command,
            "CONTAINERID": sandbox,
            "NETNS": netns,
            "IFNAME": "eth0",
            "PATH": self.paths.bin_dir,
        }
        variables["ARGS"] = f"IgnoreUnknown=1;K8S_POD_UID={pod_uid};K8S_POD_NAME=p"
        settings = {f"CNI_{name}": os.fspath(value) for name, value in variables.items()}
        return {
            "args": [self.paths.bin_dir / PLUGIN],
            "input": json.dumps(entry).encode(),
            "env": settings,
            "capture_output": True,
        }

    async def cni(self, command, *arguments, **more):
        """The plugin's error, or nothing."""
        result = await asyncio.to_thread(subprocess.run, **self.chained(command, *arguments, **more))
        if result.returncode:
            return json.loads(result.stdout)["msg"]
        assert command != "ADD" or json.loads(result.stdout) == PRIMARY_RESULT
        return ""
