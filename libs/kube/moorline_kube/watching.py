"""A watch that never ends: it hides listing, resuming and expired versions."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import TypeVar

from moorline_kube.port import EXPIRED, FAILURES, ApiError, Change, ClusterPort, Listing
from moorline_model.kinds import Kind
from moorline_model.meta import Object

T = TypeVar("T", bound=Object)
log = logging.getLogger(__name__)


async def follow(port: ClusterPort, kind: Kind[T]) -> AsyncIterator[Listing[T] | Change[T]]:
    """A listing, then changes. A later listing replaces all that came before."""
    version, failures = None, 0
    while True:
        try:
            if version is None:
                listing = await port.list(kind)
                version, failures = listing.version, 0
                yield listing
            async for change in port.watch(kind, version):
                version, failures = change.version, 0
                yield change
        except FAILURES as error:
            if (isinstance(error, ApiError) and error.status == EXPIRED) or failures >= 3:
                version = None
            if failures == 1:
                log.warning("cannot watch %s: %s", kind.plural, error)
            failures += 1
        await asyncio.sleep(min(0.05 * 2 ** min(failures, 6), 2))
