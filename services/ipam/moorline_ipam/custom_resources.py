"""Follows a cluster's Subnet or VlanPool objects: applies each, writes its status, and holds up a refused deletion."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, Protocol, TypeVar

from moorline_common import messages as m
from moorline_common.errors import Unavailable
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, Requeue
from moorline_common.runtime.tasks import run_until_first
from moorline_kube.client import ApiError, KubeClient, guarded
from moorline_kube.informer import Informer
from moorline_model.codec import Json, plain
from moorline_model.k8s.meta import Key
from moorline_model.k8s.readiness import ready_status
from moorline_model.kinds import Kind
from moorline_model.network.subnets import Subnet
from moorline_model.network.vlan_pools import VlanPool

T = TypeVar("T", Subnet, VlanPool)
T_contra = TypeVar("T_contra", contravariant=True)
RETRY_SECONDS = 2


class Declarations(Protocol[T_contra]):
    async def declare(self, value: T_contra, /) -> m.Receipt: ...

    async def withdraw(self, reference: m.Reference) -> m.Receipt: ...


class CustomResourceController(Generic[T]):
    def __init__(
        self, client: KubeClient, kind: Kind[T], finalizer: str, api: Declarations[T], clock: Clock, workers: int = 1
    ) -> None:
        self._client = client
        self._kind: Kind[T] = kind
        self._finalizer = finalizer
        self._declarations: Declarations[T] = api
        self._clock = clock
        self._informer = Informer(client, [kind], clock)
        self._controller = Controller(kind.name, self._reconcile, clock, workers=workers)
        self._informer.listen(kind, lambda old, new: self._controller.add((new or old).key))

    async def run(self) -> None:
        await run_until_first(self._informer.run(), self._controller.run())

    async def _counts(self, value: T, receipt: m.Receipt) -> Json:
        """Returns what the status has besides its conditions."""
        return {}

    async def _reconcile(self, key: Key) -> Requeue | None:
        return None if await self._sync(key) else Requeue(RETRY_SECONDS)

    async def _sync(self, key: Key) -> bool:
        """Declares or withdraws an object, and returns whether that was accepted.

        It reads the object afresh, so that an ipam process whose watch lags does not undo another's work.
        """
        value = await self._client.get(self._kind, key)
        if value is None:
            return True
        others: list[str] = [finalizer for finalizer in value.metadata.finalizers if finalizer != self._finalizer]
        if value.metadata.deletion_timestamp:
            receipt = await self._declarations.withdraw(m.Reference(self._kind.name, *value.key))
            if receipt.result != "refused":
                await self._patch(value, {"metadata": {"finalizers": others}})
                return True
        else:
            if self._finalizer not in value.metadata.finalizers:
                value = await self._patch(value, {"metadata": {"finalizers": [*others, self._finalizer]}})
            receipt = await self._declarations.declare(value)
        status = await self._counts(value, receipt) | self._readiness(value, receipt)
        if status != plain(value.status):
            await self._patch(value, {"status": status}, status=True)
        return receipt.result != "refused"

    async def _patch(self, value: T, patch: Json, *, status: bool = False) -> T:
        return await self._client.update(self._kind, value.key, guarded(value, patch), status=status)

    def _readiness(self, value: T, receipt: m.Receipt) -> Json:
        is_ready = receipt.result != "refused"
        reason = "Applied" if is_ready else "Refused"
        now = self._clock.timestamp()
        return ready_status(value, value.status, is_ready=is_ready, reason=reason, message=receipt.message, now=now)


async def withdraw_unless_followed(
    client: KubeClient | None,
    kind: Kind[T],
    request: m.Delete,
    withdraw: Callable[[Sequence[m.Reference]], Awaitable[Sequence[m.Receipt]]],
) -> m.Receipts:
    """Withdraws objects, but none that a custom resource declares, since that would declare it again."""
    refusals = {}
    for reference in request.objects:
        try:
            resource = await client.get(kind, ("", reference.name)) if client else None
        except ApiError as error:
            raise Unavailable(f"cannot look for a custom resource of {kind.name} {reference.name}: {error}") from None
        if resource and not resource.metadata.deletion_timestamp:
            remedy = f"kubectl delete {kind.name.lower()} {reference.name}"
            refusals[reference] = m.Receipt(reference, "refused", f"a custom resource declares it: run `{remedy}`")
    others = iter(await withdraw([reference for reference in request.objects if reference not in refusals]))
    return m.Receipts(tuple(refusals.get(reference) or next(others) for reference in request.objects))
