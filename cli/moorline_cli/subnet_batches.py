"""Sends many Subnets to ipam in few requests, since each costs ipam as much as all the Subnets of the network."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from moorline_common import messages as m
from moorline_common.bus.batching import batches

T = TypeVar("T")
MOST_JUDGED_APART = 20
"""Among so many, ipam finds each one that is at fault within the request's deadline."""
_MOST_ON_TRIAL = 1000
_PARTS = 7


async def send_all(
    items: Iterable[T], send: Callable[[tuple[T, ...], bool], Awaitable[m.Receipts]], most: int = _MOST_ON_TRIAL
) -> list[m.Receipt]:
    """Returns a receipt for each item. `send` gets some of them, and whether they are a trial.

    A large batch goes as a trial. What is refused in a trial is sent again in smaller batches.
    """
    receipts = []
    for batch in batches(items, most):
        is_trial = len(batch) > MOST_JUDGED_APART
        own = list((await send(batch, is_trial)).receipts)
        if is_trial:
            refused = [index for index, receipt in enumerate(own) if receipt.result == "refused"]
            fewer = max(len(batch) // _PARTS, MOST_JUDGED_APART)
            again = await send_all((batch[index] for index in refused), send, fewer)
            for index, receipt in zip(refused, again, strict=True):
                own[index] = receipt
        receipts += own
    return receipts
