"""Stands in for the kubelets and container runtimes of simulated nodes.

It calls the driver as they would: prepare over gRPC, attach, report the pod running; later unprepare, and let it go.
"""

import logging
from collections.abc import Iterable
from typing import Any

import grpc

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, Requeue
from moorline_common.subjects import token
from moorline_kube.client import KubeClient, guarded
from moorline_kube.informer import Informer
from moorline_model import kinds, names
from moorline_model.codec import plain
from moorline_model.k8s.meta import Condition
from moorline_model.k8s.pods import Pod
from moorline_node_driver.cni.runtime import CniError, Sandbox
from moorline_node_driver.dra_plugin import SERVICE
from moorline_node_driver.driver import Driver, PodSandbox
from moorline_node_driver.protos import dra_pb2 as dra
from moorline_simulator.nodes import SimulatedNodes

NODE_KEY = "moorline-node"
_CALL_SECONDS = 45
_AWAIT_THE_END = {"foregroundDeletion", "batch.kubernetes.io/job-tracking"}
log = logging.getLogger(__name__)


class _Refused(Exception):
    pass


class SimulatedKubelet:
    def __init__(
        self, client: KubeClient, informer: Informer, nodes: SimulatedNodes, channel: grpc.aio.Channel, clock: Clock
    ) -> None:
        self._client = client
        self._informer = informer
        self._nodes = nodes
        self._clock = clock
        self._prepare: Any = channel.unary_unary(
            f"/{SERVICE}/NodePrepareResources",
            dra.NodePrepareResourcesRequest.SerializeToString,
            dra.NodePrepareResourcesResponse.FromString,
        )
        self._unprepare: Any = channel.unary_unary(
            f"/{SERVICE}/NodeUnprepareResources",
            dra.NodeUnprepareResourcesRequest.SerializeToString,
            dra.NodeUnprepareResourcesResponse.FromString,
        )
        self._controller = Controller("the simulated pod", self._reconcile, clock, workers=16)
        informer.listen(kinds.POD, self._on_pod)

    async def run(self) -> None:
        for _, node in self._informer.of(kinds.NODE):  # pods may have vanished while we were away
            if driver := self._nodes.driver(node):
                for record in driver.checkpoint.prepared.values():
                    self._controller.add((node, record.claim[0], record.lease.pod))
        await self._controller.run()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and pod.spec.node_name:
            self._controller.add((pod.spec.node_name, *pod.key))

    async def _reconcile(self, item: tuple[str, str, str]) -> Requeue | None:
        node, key = item[0], item[1:]
        pod = self._informer.of(kinds.POD).get(key)
        if (driver := self._nodes.driver(node)) is None:
            node_may_be_late = pod and ("", node) not in self._informer.of(kinds.NODE)
            return Requeue(1) if node_may_be_late else None
        pod = pod if pod and pod.spec.node_name == node else None
        running = pod.uid if pod and not pod.finished and not pod.metadata.deletion_timestamp else None
        stale = [
            dra.Claim(namespace=record.claim[0], name=record.claim[1], uid=record.claim_uid)
            for record in driver.checkpoint.prepared.values()
            if (record.claim[0], record.lease.pod) == key and record.lease.pod_uid != running
        ]
        try:
            if stale:
                await self._call(self._unprepare, dra.NodeUnprepareResourcesRequest(claims=stale), node)
            if pod and pod.metadata.deletion_timestamp:
                await self._end(pod)
            elif pod and pod.status.phase == "Pending":
                await self._start(pod, driver)
        except (_Refused, CniError, grpc.aio.AioRpcError) as error:
            log.warning("pod %s on %s: %s", "/".join(key), node, error)
            return Requeue(2)
        return None

    async def _start(self, pod: Pod, driver: Driver) -> None:
        if claims := await self._our_claims(pod):
            await self._call(self._prepare, dra.NodePrepareResourcesRequest(claims=claims), pod.spec.node_name)
            await driver.confirm(PodSandbox(Sandbox(token(pod.uid), pod.uid), pod.key))
        others = [condition for condition in pod.status.conditions if condition.type != "Ready"]
        met = {condition.type for condition in others if condition.status == "True"}
        is_ready = all(gate.condition_type in met for gate in pod.spec.readiness_gates)
        now = self._clock.timestamp()
        ready = Condition("Ready", str(is_ready), last_transition_time=now)
        patch = guarded(pod, {"status": {"phase": "Running", "startTime": now, "conditions": plain([*others, ready])}})
        self._informer.put(kinds.POD, await self._client.update(kinds.POD, pod.key, patch, status=True))

    async def _end(self, pod: Pod) -> None:
        """Kubernetes' own finalizers wait for the pod's last phase. Under any other, it stands for a slow stop."""
        if _AWAIT_THE_END.intersection(pod.metadata.finalizers) and not pod.finished:
            await self._client.update(kinds.POD, pod.key, guarded(pod, {"status": {"phase": "Failed"}}), status=True)
        await self._client.delete(kinds.POD, pod, force=True)

    async def _our_claims(self, pod: Pod) -> Iterable[dra.Claim]:
        ours = []
        for name in pod.claim_names:
            claim = await self._client.get(kinds.CLAIM, (pod.namespace, name))
            if not (
                claim and claim.status.allocation and any(user.uid == pod.uid for user in claim.status.reserved_for)
            ):
                raise _Refused(f"ResourceClaim {name} is not reserved for the pod")
            if any(result.driver == names.DRIVER for result in claim.status.allocation.devices.results):
                ours.append(dra.Claim(namespace=claim.namespace, name=name, uid=claim.uid))
        return ours

    async def _call(self, method: Any, request: object, node: str) -> None:
        response = await method(request, metadata=((NODE_KEY, node),), timeout=_CALL_SECONDS)
        if errors := [answer.error for answer in response.claims.values() if answer.error]:
            raise _Refused("; ".join(errors))
