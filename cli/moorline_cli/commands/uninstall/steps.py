"""Runs the steps of an uninstall. A step does what it can, and returns what it still waits for."""

from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from moorline_cli.terminal import CommandError
from moorline_cli.wording import listed
from moorline_common.errors import Conflict, Unavailable
from moorline_common.runtime.clock import Clock
from moorline_kube.client import NOT_FOUND, ApiError, KubeClient, guarded
from moorline_model.k8s.meta import Key, Object
from moorline_model.kinds import Kind

T = TypeVar("T", bound=Object)
_PAUSE_SECONDS = 1
MOST_NAMED = 10


class Steps:
    def __init__(self, clock: Clock, seconds: float) -> None:
        self._clock = clock
        self._seconds = seconds
        self._deadline = clock.monotonic() + seconds

    async def finish(self, step: Callable[[], Awaitable[list[str]]]) -> None:
        """Repeats the step until it waits for nothing. Raises CommandError once the time for all steps is up."""
        while True:
            try:
                awaited = await step()
            except (Conflict, Unavailable) as error:
                awaited = [str(error)]
            except ApiError as error:
                if error.status != NOT_FOUND:  # the object went after it was listed
                    raise
                awaited = [str(error)]
            if not awaited:
                return
            if self._clock.monotonic() > self._deadline:
                raise CommandError(
                    f"not finished after {self._seconds:g} s: {listed(awaited, MOST_NAMED)}. "
                    "Moorline schedules nothing now. Mend that and uninstall again, or install it again."
                )
            await self._clock.sleep(_PAUSE_SECONDS)


async def objects_of(client: KubeClient, kind: Kind[T]) -> list[T]:
    """Lists a kind that the cluster may lack."""
    return list((await client.list(kind)).objects) if await client.served(kind) else []


async def remove(client: KubeClient, kind: Kind[T], key: Key) -> None:
    if present := await client.get(kind, key):
        await client.delete(kind, present)


async def drop_finalizers(client: KubeClient, kind: Kind[T], value: T, finalizers: Collection[str]) -> T:
    kept = [finalizer for finalizer in value.metadata.finalizers if finalizer not in finalizers]
    if len(kept) == len(value.metadata.finalizers):
        return value
    return await client.update(kind, value.key, guarded(value, {"metadata": {"finalizers": kept}}))
