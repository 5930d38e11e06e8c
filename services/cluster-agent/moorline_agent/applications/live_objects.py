"""Reads and watches the objects that the agent has applied. A kind is watched once there is an order for it.

Secrets are never listed or watched, since RBAC could not keep those rights out of the system namespaces.
"""

import asyncio
from collections.abc import Callable

from moorline_agent.cluster import Cluster
from moorline_common.errors import Unavailable
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_common.runtime.tasks import task_scope
from moorline_kube.client import NOT_FOUND, ApiError, Listing
from moorline_kube.informer import Informer
from moorline_kube.reflector import list_and_watch
from moorline_model import kinds
from moorline_model.applications import objects
from moorline_model.applications.objects import BUILT_IN_KINDS, LiveObject, Reference, live_kind
from moorline_model.kinds import Kind
from moorline_model.nested import dig

_AUTOSCALER = Kind("HorizontalPodAutoscaler", "autoscaling/v2", "horizontalpodautoscalers", True, LiveObject)
_DISCOVERY_SECONDS = 10
_SYNC_SECONDS = 5


class LiveObjects:
    def __init__(self, cluster: Cluster, clock: Clock) -> None:
        self._cluster = cluster
        self._clock = clock
        self.further: dict[str, Kind[LiveObject]] = {}
        """The kinds that the site's operator has allowed, as far as the cluster serves them."""
        self._cache: dict[str, dict[Reference, LiveObject]] = {}
        self._unwatched: asyncio.Queue[tuple[str, Kind[LiveObject]]] = asyncio.Queue()
        self._listeners: list[Callable[[Reference, LiveObject | None], None]] = []
        self._autoscalers = Informer(cluster.client, [_AUTOSCALER], clock)
        self._autoscalers_of = self._autoscalers.index(_AUTOSCALER, _scale_target)
        self._autoscalers.listen(_AUTOSCALER, self._on_autoscaler)
        self._wants_autoscalers = asyncio.Event()

    def on_change(self, listener: Callable[[Reference, LiveObject | None], None]) -> None:
        """The listener also gets the last version of an object that is deleted."""
        self._listeners.append(listener)

    async def load(self) -> None:
        for name in set(self._cluster.config.further_kinds).difference(self.further, BUILT_IN_KINDS):
            kind, _, group = name.partition(".")
            if served := await self._cluster.client.served(live_kind(kind, f"{group}/v1".lstrip("/"), "")):
                self.further[name] = served

    async def run(self) -> None:
        async with task_scope() as tasks:
            tasks.create_task(PeriodicController("discovery", self.load, self._clock, period=_DISCOVERY_SECONDS).run())
            tasks.create_task(self._follow_autoscalers())
            while True:
                tasks.create_task(self._follow(*await self._unwatched.get()))

    def kind(self, name: str) -> Kind[LiveObject] | None:
        """Returns a kind that may be applied here, and that the cluster serves."""
        if name == objects.DEFINITION and not self._cluster.has(kinds.DEFINITION):
            return None
        return BUILT_IN_KINDS.get(name) or self.further.get(name)

    def watch(self, name: str) -> None:
        if name not in self._cache and name != objects.SECRET and (kind := self.kind(name)):
            self._cache[name] = {}
            self._unwatched.put_nowait((name, kind))

    def cached(self, reference: Reference) -> LiveObject | None:
        return self._cache.get(reference.kind, {}).get(reference)

    async def read(self, kind: Kind[LiveObject], reference: Reference) -> LiveObject | None:
        """Reads past the cache. A Secret is read with an empty patch, which admission policies can refuse."""
        if reference.kind != objects.SECRET:
            return await self._cluster.client.get(kind, reference.key)
        try:
            return await self._cluster.client.update(kind, reference.key, {})
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
        return None

    def is_autoscaled(self, workload: Reference) -> bool:
        return bool(self._autoscalers_of[workload.namespace, f"{workload.kind}/{workload.name}"])

    async def know_autoscalers(self) -> None:
        """Returns once `is_autoscaled` can be trusted. Raises Unavailable."""
        self._wants_autoscalers.set()
        try:
            async with asyncio.timeout(_SYNC_SECONDS):
                await self._autoscalers.synced()
        except TimeoutError:
            raise Unavailable("the HorizontalPodAutoscalers cannot be listed") from None

    async def _follow_autoscalers(self) -> None:
        await self._wants_autoscalers.wait()
        await self._autoscalers.run()

    def _on_autoscaler(self, old: LiveObject | None, new: LiveObject | None) -> None:
        before, after = (set(_scale_target(one) if one else ()) for one in (old, new))
        for namespace, target in before ^ after:
            kind, _, name = target.partition("/")
            self._tell(Reference(kind, namespace, name), None)

    async def _follow(self, name: str, kind: Kind[LiveObject]) -> None:
        cache = self._cache[name]
        async for news in list_and_watch(self._cluster.client, kind, self._clock):
            if isinstance(news, Listing):
                before = set(cache)
                cache.clear()
                cache.update({Reference(name, *value.key): value for value in news.objects})
                for reference in before.union(cache):
                    self._tell(reference, cache.get(reference))
            elif news.object:
                reference = Reference(name, *news.object.key)
                cache[reference] = news.object
                if news.deleted:
                    del cache[reference]
                self._tell(reference, news.object)

    def _tell(self, reference: Reference, value: LiveObject | None) -> None:
        for listener in self._listeners:
            listener(reference, value)


def _scale_target(autoscaler: LiveObject) -> list[tuple[str, str]]:
    target = dig(autoscaler.spec, "scaleTargetRef")
    return [(autoscaler.namespace, f"{dig(target, 'kind')}/{dig(target, 'name')}")]
