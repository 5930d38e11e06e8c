"""A cluster's objects in memory, fed by watches and by the replies to our own writes.

The two feeds race, so an object only ever moves to a higher `resourceVersion`, and one that was deleted stays deleted.
"""

import asyncio
import contextlib
import logging
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeAlias, TypeVar

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import task_scope, yield_to_others
from moorline_kube.client import ApiError, Change, KubeClient, Listing
from moorline_kube.fenced_client import fence
from moorline_kube.reflector import list_and_watch
from moorline_model.k8s.meta import Key, Object
from moorline_model.kinds import Kind

T = TypeVar("T", bound=Object)
Listener: TypeAlias = Callable[[Any, Any], object]
"""Gets an object before and after a change. It is None before its creation and after its deletion."""
_REMEMBERED_DELETIONS, _REMEMBERED_SECONDS = 10_000, 300.0
"""A deletion has to be remembered only while a reply or event from before it may still be on its way."""
_FEW_OBJECTS = 1000
"""Up to this many are listed again sooner than a watch shows that none has changed."""
log = logging.getLogger(__name__)


def _version(value: Object) -> int:
    return int(value.metadata.resource_version)


class Informer:
    """Caches the objects of some kinds, and tells its listeners of each change."""

    def __init__(self, client: KubeClient, kinds: Iterable[Kind[Any]], clock: Clock) -> None:
        self._clock = clock
        self._client = client
        self._objects: dict[Kind[Any], dict[Key, Any]] = {kind: {} for kind in kinds}
        self._listed = {kind: asyncio.Event() for kind in self._objects}
        self._listeners: dict[Kind[Any], list[Listener]] = {kind: [] for kind in self._objects}
        self._positions: dict[Kind[Any], str] = {}
        """How far each watch has come."""
        self._deleted: OrderedDict[str, float] = OrderedDict()

    def listen(self, kind: Kind[Any], listener: Listener, *, existing: bool = True) -> None:
        """Calls the listener for each change, and first for the `existing` objects."""
        self._listeners[kind].append(listener)
        for key, value in list(self._objects[kind].items()) if existing else ():
            _tell([listener], kind, key, None, value)

    def index(self, kind: Kind[T], targets: Callable[[T], list[Key]]) -> "Index[T]":
        """Returns an index of the kind's objects, which stays up to date."""
        index = Index(targets)
        self.listen(kind, index.update)
        return index

    def of(self, kind: Kind[T]) -> dict[Key, T]:
        return self._objects[kind]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for kind in self._objects:
                tasks.create_task(self._follow(kind))

    async def synced(self) -> None:
        """Waits until every kind has been listed once."""
        for listed in self._listed.values():
            await listed.wait()

    def put(self, kind: Kind[T], new: T) -> T:
        """Caches the object, unless a later version or its deletion has been seen. Returns it either way."""
        metadata = new.metadata
        objects = self._objects[kind]
        old = objects.get(key := (metadata.namespace, metadata.name))
        if old is not new and metadata.uid not in self._deleted and (old is None or _version(new) > _version(old)):
            if old and old.metadata.uid != metadata.uid:
                self.drop(kind, old)
                old = None
            objects[key] = new
            _tell(self._listeners[kind], kind, key, old, new)
        return new

    def drop(self, kind: Kind[T], gone: T) -> None:
        """Removes the object, and remembers that it is deleted."""
        deleted = self._deleted
        now = self._clock.monotonic()
        deleted[gone.uid] = now
        while len(deleted) > _REMEMBERED_DELETIONS or now - next(iter(deleted.values())) > _REMEMBERED_SECONDS:
            deleted.popitem(last=False)
        old = self._objects[kind].get(gone.key)
        if old and old.uid == gone.uid:
            del self._objects[kind][gone.key]
            _tell(self._listeners[kind], kind, gone.key, old, None)

    async def catch_up(self, markers: Mapping[Kind[Any], Key | None]) -> None:
        """Takes in what was stored before the call, however far behind the watches are. Raises RemoteError.

        The server's own watch cache may be behind too, and then a watch is quiet although it has missed something. So
        for each kind of `markers`, that object is written, and the kind is listed unless a watch shows the write.
        """
        await self.synced()
        async with task_scope() as tasks:
            await asyncio.wait([tasks.create_task(self._catch_up(kind, markers)) for kind in self._objects])

    async def _catch_up(self, kind: Kind[T], markers: Mapping[Kind[Any], Key | None]) -> None:
        if len(self._objects[kind]) > _FEW_OBJECTS:
            with contextlib.suppress(ApiError):  # the marker is gone, or the server no longer has the changes
                if kind not in markers:
                    await self._take_missed(kind)
                    return
                if marker := markers[kind]:
                    written = await self._client.update(kind, marker, fence())
                    if await self._take_missed(kind) >= _version(written):
                        return
        await self._replace(kind, await self._client.list(kind))

    async def _take_missed(self, kind: Kind[T]) -> int:
        """Returns the version up to which it has seen every change."""
        version = self._positions[kind]
        async for change in self._client.missed(kind, version):
            self._take(kind, change)
            version = change.version
        return int(version)

    async def _follow(self, kind: Kind[T]) -> None:
        async for news in list_and_watch(self._client, kind, self._clock):
            if isinstance(news, Listing):
                await self._replace(kind, news)
                self._listed[kind].set()
            else:
                self._take(kind, news)
            self._positions[kind] = news.version

    async def _replace(self, kind: Kind[T], listing: Listing[T]) -> None:
        present = {value.uid for value in listing.objects}
        for old in list(self._objects[kind].values()):
            if old.uid not in present and _version(old) <= int(listing.version):
                self.drop(kind, old)
        for number, value in enumerate(listing.objects, start=1):
            self.put(kind, value)
            if number % 1000 == 0 and not self._listed[kind].is_set():
                await yield_to_others()  # a leader has to renew its lease meanwhile

    def _take(self, kind: Kind[T], change: Change[T]) -> None:
        if change.object and change.deleted:
            self.drop(kind, change.object)
        elif change.object:
            self.put(kind, change.object)


def _tell(listeners: list[Listener], kind: Kind[T], key: Key, old: T | None, new: T | None) -> None:
    """Calls the listeners. An error in one concerns that object, and ends neither the watch nor the others' work."""
    for listener in listeners:
        try:
            listener(old, new)
        except Exception:
            log.exception("cannot take in %s %s", kind.name, "/".join(key))


class Index(Generic[T]):
    """Finds the objects that point to a key. `targets` returns the keys that one object points to."""

    def __init__(self, targets: Callable[[T], list[Key]]) -> None:
        self.targets = targets
        self._sources: dict[Key, set[Key]] = {}

    def __getitem__(self, target: Key) -> set[Key]:
        return self._sources.get(target, set())

    def update(self, old: T | None, new: T | None) -> None:
        before = self.targets(old) if old else []
        after = self.targets(new) if new else []
        if before == after:
            return
        if old:
            for target in set(before):
                self._sources[target].discard(old.key)
                if not self._sources[target]:
                    del self._sources[target]
        if new:
            for target in after:
                self._sources.setdefault(target, set()).add(new.key)
