"""Writes an ordered object to the cluster, and tells when it has to be written again."""

import dataclasses
from typing import NamedTuple

from msgspec.structs import replace

from moorline_agent.applications import bodies, ownership
from moorline_agent.applications.live_objects import LiveObjects
from moorline_agent.applications.namespaces import Namespaces
from moorline_agent.cluster import Cluster
from moorline_agent.records.orders import HeldOrder, OrderRecord
from moorline_common import messages as m
from moorline_common.runtime.clock import Clock
from moorline_kube.client import INVALID, ApiError, guarded
from moorline_model import kinds
from moorline_model.applications import objects
from moorline_model.applications.objects import LiveObject, Reference
from moorline_model.applications.records import Version
from moorline_model.codec import Json
from moorline_model.k8s.deployments import REVISION
from moorline_model.kinds import Kind

_REST_SECONDS = 1.0
"""An object is put back at most this often, in case a controller keeps changing it."""
_KEEP_ADDITIONS = (objects.NAMESPACE, objects.VOLUME_CLAIM, objects.JOB)
"""What a site's administrator adds to these stays."""


class _Written(NamedTuple):
    serial: int
    is_autoscaled: bool
    result: LiveObject
    at: float


class ObjectWriter:
    def __init__(
        self, cluster: Cluster, record: OrderRecord, live: LiveObjects, namespaces: Namespaces, clock: Clock
    ) -> None:
        self._cluster = cluster
        self._record = record
        self._live = live
        self._namespaces = namespaces
        self._clock = clock
        self._written: dict[Reference, _Written] = {}

    def has_written(self, order: m.Order) -> bool:
        written = self._written.get(order.object)
        return written is not None and written.serial == order.share.serial

    def forget(self, reference: Reference) -> None:
        self._written.pop(reference, None)

    async def current(self, kind: Kind[LiveObject], reference: Reference) -> LiveObject | None:
        """Returns the object from the cache, unless that may be older than our own last write."""
        cached, written = self._live.cached(reference), self._written.get(reference)
        if cached and written and _version(cached) >= _version(written.result):
            return cached
        return await self._live.read(kind, reference)

    def seconds_until_due(self, order: m.Order, live: LiveObject | None) -> float | None:
        """Returns when the object is to be written, or None if it is as it should be."""
        if not self.has_written(order):
            return 0
        written = self._written[order.object]
        is_same = live and not _differs(written.result, live)
        if is_same and written.is_autoscaled == self._live.is_autoscaled(order.object):
            return None
        return max(0, written.at + _REST_SECONDS - self._clock.monotonic())

    async def write(
        self, held: HeldOrder, version: Version, kind: Kind[LiveObject], live: LiveObject | None
    ) -> LiveObject:
        client, reference = self._cluster.client, held.order.object
        if reference.kind in (objects.DEPLOYMENT, objects.STATEFUL_SET):
            await self._live.know_autoscalers()
        if live is None and reference.namespace:
            await self._namespaces.ensure(reference.namespace)
        body = bodies.body_for(self._cluster, held.order, version)
        kind = dataclasses.replace(kind, api_version=body["apiVersion"])
        if reference.kind == objects.JOB:
            live = await self._make_job(held, kind, body, live)
        if live and reference.kind not in _KEEP_ADDITIONS and (managers := ownership.with_kubectl_fields(live)):
            live = await client.update(kind, live.key, guarded(live, {"metadata": {"managedFields": managers}}))
        is_autoscaled = self._live.is_autoscaled(reference)
        result = await self._apply(
            reference, kind, bodies.with_own_replicas(body, live) if live and is_autoscaled else body, live
        )
        if reference.kind == objects.NAMESPACE:
            await self._cluster.refresh(kinds.NAMESPACE, reference.key)
        self._written[reference] = _Written(held.order.share.serial, is_autoscaled, result, self._clock.monotonic())
        return result

    async def _make_job(
        self, held: HeldOrder, kind: Kind[LiveObject], body: Json, live: LiveObject | None
    ) -> LiveObject:
        """Creates the Job suspended, and then records that. So no crash can make it run twice, or never."""
        live = live or await self._cluster.client.apply(kind, bodies.suspended(body), None)
        self._record.put(replace(held, is_made=True))
        await self._record.flush()
        return live

    async def _apply(
        self, reference: Reference, kind: Kind[LiveObject], body: Json, live: LiveObject | None
    ) -> LiveObject:
        client = self._cluster.client
        try:
            return await client.apply(kind, body, live)
        except ApiError as error:
            if not (live and error.status == INVALID and reference.kind == objects.TEMPLATE):
                raise
            if ownership.asks_the_same(reference, body, live):
                return live
            await client.delete(kind, live)  # its spec cannot change, and the claims that were made from it stay
            return await client.apply(kind, body, None)


def _version(value: LiveObject) -> int:
    return int(value.metadata.resource_version)


def _differs(written: LiveObject, live: LiveObject) -> bool:
    """Returns whether anything but its status may have changed in an object since it was written."""
    if live.spec is None or live.uid != written.uid:
        return _version(live) != _version(written)
    before, now = (
        (one.spec, one.metadata.labels, one.metadata.annotations | {REVISION: ""}) for one in (written, live)
    )
    return before != now
