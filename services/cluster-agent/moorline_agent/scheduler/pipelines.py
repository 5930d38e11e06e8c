"""Limits the commits that are in flight at once, for fleet pods and the cluster's own together."""

import asyncio


class Pipeline:
    """One commit's place. It is given up at the end of a `with` block, or sooner by a commit that has to wait."""

    def __init__(self, places: asyncio.Semaphore) -> None:
        self._places: asyncio.Semaphore | None = places

    def give_up(self) -> None:
        if self._places:
            self._places.release()
            self._places = None

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *_: object) -> None:
        self.give_up()


class Pipelines:
    def __init__(self, count: int) -> None:
        self._places = asyncio.Semaphore(count)

    async def take(self) -> Pipeline:
        await self._places.acquire()
        return Pipeline(self._places)
