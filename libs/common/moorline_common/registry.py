"""The hub's list of clusters. A name belongs to the first cluster that joins with it, known by its kube-system UID."""

import contextlib

from moorline_common.bus import Bus
from moorline_common.errors import Rejected
from moorline_common.messages import Empty, Join
from moorline_common.store import Conflict, Store, key_of
from moorline_common.subjects import untoken


class Registry:
    def __init__(self, store: Store[Join]) -> None:
        self._store = store

    @staticmethod
    async def open(bus: Bus, replicas: int) -> "Registry":
        return Registry(await Store.open(bus, "moorline-clusters", Join, replicas))

    async def join(self, request: Join, cluster: str) -> Empty:
        entry = await self._store.get(key_of(cluster))
        if entry.value is None:
            with contextlib.suppress(Conflict):
                await self._store.put(entry.key, request, entry.revision)
            entry = await self._store.get(entry.key)
        if entry.value and entry.value.uid != request.uid:
            raise Rejected(
                f"the name {cluster!r} belongs to the cluster whose kube-system UID is {entry.value.uid}, "
                f"and this one's is {request.uid}: give it a name of its own"
            )
        return Empty()

    async def remove(self, cluster: str) -> None:
        if (entry := await self._store.get(key_of(cluster))).value:
            with contextlib.suppress(Conflict):
                await self._store.delete(entry.key, entry.revision)

    async def names(self) -> list[str]:
        return [untoken(entry.key) for entry in await self._store.entries()]
