"""What the simulated controllers share: the cluster's objects, and writes that keep their cache current."""

import datetime
import secrets
from collections.abc import Iterable
from typing import Any, TypeVar

from moorline_common.runtime.clock import Clock
from moorline_kube.client import KubeClient
from moorline_kube.informer import Informer
from moorline_model import kinds
from moorline_model.applications import objects
from moorline_model.applications.objects import LiveObject, live_kind
from moorline_model.codec import Json, digest
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod
from moorline_model.kinds import Kind

T = TypeVar("T", bound=Object)
REPLICA_SET = live_kind("ReplicaSet", "apps/v1", "replicasets")
JOB = objects.WORKLOAD_KINDS[objects.JOB]
OWNER_KINDS: dict[str, Kind[Any]] = {**objects.WORKLOAD_KINDS, REPLICA_SET.name: REPLICA_SET, kinds.POD.name: kinds.POD}
OWNED_KINDS: tuple[Kind[Any], ...] = (REPLICA_SET, JOB, kinds.POD, kinds.CLAIM)
MADE_HERE = "simulator.moorline.dev/controlled"
"""Annotation on what these controllers make. A dump's pods name owners too, and must not be collected."""
REVISION_LABEL = "controller-revision-hash"


def owner_keys(value: Object) -> list[Key]:
    owner = value.controller if MADE_HERE in value.metadata.annotations else None
    return [(value.namespace, f"{owner.kind}/{owner.name}")] if owner else []


def template_hash(workload: LiveObject) -> str:
    return digest(workload.spec["template"])[:10]


def seconds_of(timestamp: str | None) -> float:
    return datetime.datetime.fromisoformat(timestamp).timestamp() if timestamp else 0


def active(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if not pod.finished and not pod.metadata.deletion_timestamp]


class ClusterObjects:
    def __init__(self, client: KubeClient, clock: Clock) -> None:
        self.client = client
        self.clock = clock
        self.informer = Informer(client, {*OWNER_KINDS.values(), *OWNED_KINDS, kinds.NODE, kinds.TEMPLATE}, clock)
        self._owned = {kind: self.informer.index(kind, owner_keys) for kind in OWNED_KINDS}

    def owned(self, kind: Kind[T], owner_kind: str, owner: Key) -> list[T]:
        keys = self._owned[kind][owner[0], f"{owner_kind}/{owner[1]}"]
        return [self.informer.of(kind)[key] for key in sorted(keys)]

    def available(self, pods: Iterable[Pod], workload: LiveObject) -> list[Pod]:
        """Returns the pods that have been Ready for the workload's `minReadySeconds`."""
        latest = self.clock.time() - workload.spec.get("minReadySeconds", 0)
        ready = ((pod, pod.condition("Ready")) for pod in pods if pod.is_ready)
        return [pod for pod, condition in ready if condition and seconds_of(condition.last_transition_time) <= latest]

    async def make(self, kind: Kind[T], owner_kind: Kind[Any], owner: Object, template: Json, name: str = "") -> T:
        """Creates an object from a template, under a generated name unless one is given."""
        written = template.get("metadata", {})
        reference = {"apiVersion": owner_kind.api_version, "kind": owner_kind.name, "name": owner.name}
        metadata = {
            "name": name or f"{owner.name}-{secrets.token_hex(3)}",
            "namespace": owner.namespace,
            "labels": written.get("labels", {}),
            "annotations": written.get("annotations", {}) | {MADE_HERE: ""},
            "ownerReferences": [reference | {"uid": owner.uid, "controller": True}],
        }
        return self.informer.put(kind, await self.client.create(kind, {"metadata": metadata, "spec": template["spec"]}))

    async def delete(self, kind: Kind[T], values: Iterable[T]) -> None:
        for value in values:
            if not value.metadata.deletion_timestamp:
                await self.client.delete(kind, value)
                if (left := await self.client.get(kind, value.key)) is None:
                    self.informer.drop(kind, value)
                else:
                    self.informer.put(kind, left)

    async def update(self, kind: Kind[T], value: T, patch: Json, *, status: bool = False) -> T:
        return self.informer.put(kind, await self.client.update(kind, value.key, patch, status=status))

    async def set_status(self, kind: Kind[LiveObject], workload: LiveObject, **status: object) -> None:
        if any((workload.status or {}).get(key) != value for key, value in status.items()):
            await self.update(kind, workload, {"status": status}, status=True)


def labelled(template: Json, labels: dict[str, str]) -> Json:
    metadata = template.get("metadata", {})
    return template | {"metadata": metadata | {"labels": metadata.get("labels", {}) | labels}}
